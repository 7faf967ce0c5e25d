-- One key has so many rows that each kind of collection keeps them in pages.
CREATE TABLE events (
  n INT, k AS n / 10000, pad AS LPAD(CAST(n AS STRING), 70, 'x'), ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts
) WITH (
  'connector' = 'datagen', 'rows-per-second' = '1000',
  'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '2000'
);
CREATE TABLE totals (operator STRING, row_count BIGINT, total BIGINT) WITH ('connector' = 'print');

CREATE VIEW last_event AS SELECT k, n FROM events WHERE n = 2000;
CREATE VIEW latest AS SELECT * FROM events QUALIFY ROW_NUMBER() OVER (PARTITION BY MOD(n, 1500) ORDER BY ts DESC) = 1;
CREATE VIEW results (operator, x) AS
SELECT 'appended rows', CHAR_LENGTH(pad) + e.n FROM events e JOIN last_event l ON e.k = l.k
UNION ALL SELECT 'searched rows', CHAR_LENGTH(pad) + e.n FROM latest e JOIN last_event l ON e.k = l.k
UNION ALL SELECT 'set', COUNT(DISTINCT RIGHT(LPAD(CAST(MOD(n, 1500) AS STRING), 70, 'x'), 70)) FROM events GROUP BY k
UNION ALL SELECT 'sorted map', MIN(n) FROM latest GROUP BY k
UNION ALL SELECT 'queue', SUM(n) OVER (PARTITION BY k ORDER BY ts ROWS 1200 PRECEDING) FROM events;

INSERT INTO totals SELECT operator, COUNT(*), SUM(x) FROM results GROUP BY operator;

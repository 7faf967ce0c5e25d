-- With more.sql, it has every stateful operator. Folder N is a savepoint of it, from about halfway, in format version N.
CREATE TABLE events (
  n INT, k AS CAST(MOD(n, 4) AS STRING), v AS MOD(n * 7, 11), ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts
) WITH (
  'connector' = 'datagen', 'rows-per-second' = '100',
  'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '200'
);
CREATE TABLE totals (operator STRING, row_count BIGINT, total BIGINT) WITH ('connector' = 'print');

CREATE VIEW latest AS SELECT * FROM events QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) = 1;
CREATE VIEW windowed AS SELECT * FROM TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' MINUTE);
CREATE VIEW results (operator, x) AS
SELECT 'group', SUM(n) + COUNT(DISTINCT v) + MIN(n) + CAST(AVG(n * 1.5) AS INT) FROM events GROUP BY k
UNION ALL SELECT 'retract', MAX(n) + COUNT(*) FROM latest GROUP BY v
UNION ALL SELECT 'hop', SUM(n) FROM events GROUP BY k, HOP(ts, INTERVAL '30' SECOND, INTERVAL '90' SECOND)
UNION ALL SELECT 'session', SUM(n) FROM events GROUP BY k, SESSION(ts, INTERVAL '9' SECOND)
UNION ALL SELECT 'over', SUM(n) OVER (PARTITION BY k ORDER BY ts ROWS 3 PRECEDING) FROM events
UNION ALL SELECT 'first', n FROM events QUALIFY ROW_NUMBER() OVER (PARTITION BY v ORDER BY ts) = 1
UNION ALL SELECT 'top', n FROM events QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY v, n DESC) <= 2
UNION ALL SELECT 'window top', n FROM windowed
  QUALIFY ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY v, n) <= 2
UNION ALL SELECT 'join', a.n + b.n FROM events a LEFT JOIN events b ON a.n = 201 - b.n AND a.v <> b.v
UNION ALL SELECT 'interval join', a.n + b.n FROM events a JOIN events b
  ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '20' SECOND
UNION ALL SELECT 'window join', a.n + b.n FROM windowed a JOIN windowed b
  ON a.v = b.v AND a.window_start = b.window_start AND a.window_end = b.window_end
UNION ALL SELECT 'temporal join', l.n FROM events e JOIN latest FOR SYSTEM_TIME AS OF e.ts AS l ON CAST(e.v AS STRING) = l.k
UNION ALL SELECT 'pattern', x FROM events MATCH_RECOGNIZE (
  PARTITION BY k ORDER BY ts MEASURES SUM(a.n) AS x PATTERN (a+ b) DEFINE a AS a.v > 1, b AS b.v <= 1);

INSERT INTO totals SELECT operator, COUNT(*), SUM(x) FROM results GROUP BY operator;

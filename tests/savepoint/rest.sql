-- Has the kinds of state that job.sql and more.sql lack. The folders named N-folder are its state folder after a crash
-- at about halfway. Their checkpoint is incremental: it also removes keys and drops windows.
SET 'table.exec.state.ttl' = '36500 d';
CREATE TABLE events (
  n INT, k AS CAST(MOD(n, 4) AS STRING), v AS MOD(n * 7, 11), now AS PROCTIME(),
  ts AS TIMESTAMPADD(SECOND, n, TIMESTAMP '2026-03-01 10:00:00'), WATERMARK FOR ts AS ts
) WITH (
  'connector' = 'datagen', 'rows-per-second' = '100',
  'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '200'
);
CREATE TABLE totals (operator STRING, row_count BIGINT, total BIGINT) WITH ('connector' = 'print');

CREATE VIEW windowed AS SELECT * FROM TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '20' SECOND);
CREATE VIEW arrivals AS SELECT MOD(n, 150) AS g, now FROM events;
CREATE VIEW counts AS SELECT MOD(n, 23) AS g, COUNT(*) AS c FROM events GROUP BY MOD(n, 23);
CREATE VIEW results (operator, x) AS
SELECT 'tumble', SUM(n) FROM windowed GROUP BY k, window_start, window_end
UNION ALL SELECT 'assigned windows', SUM(n + SECOND(window_start)) FROM windowed GROUP BY window_start, window_end
UNION ALL SELECT 'by the clock', SUM(n) FROM (SELECT SUM(n) AS n FROM events GROUP BY k, TUMBLE(now, INTERVAL '1' DAY))
UNION ALL SELECT 'first arrival', g FROM arrivals QUALIFY ROW_NUMBER() OVER (PARTITION BY g ORDER BY now) = 1
UNION ALL SELECT 'last arrival', g FROM arrivals QUALIFY ROW_NUMBER() OVER (PARTITION BY g ORDER BY now DESC) = 1
UNION ALL SELECT 'ranks', n * r FROM (SELECT n, DENSE_RANK() OVER (ORDER BY v DESC) AS r FROM events) WHERE r <= 2
UNION ALL SELECT 'emptied groups', c * COUNT(*) FROM counts GROUP BY c
UNION ALL SELECT 'right join of values', n + COALESCE(m, 0) FROM (VALUES (3), (170)) AS t (m) RIGHT JOIN events ON m = n;

INSERT INTO totals SELECT operator, COUNT(*), SUM(x) FROM results GROUP BY operator;

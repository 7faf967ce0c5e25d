-- Has the kinds of state that job.sql lacks. The folders named N-more are savepoints of it, from about halfway.
CREATE TABLE events (
  n INT, k AS CAST(MOD(n, 4) AS STRING), v AS MOD(n * 7, 11), ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts - INTERVAL '9' SECOND
) WITH (
  'connector' = 'datagen', 'rows-per-second' = '100',
  'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '200'
);
CREATE TABLE totals (operator STRING PRIMARY KEY NOT ENFORCED, row_count BIGINT, total BIGINT) WITH ('connector' = 'print');

CREATE VIEW sums AS SELECT MOD(n, 23) AS g, SUM(n) AS n, MAX(v) AS v FROM events GROUP BY MOD(n, 23);
CREATE VIEW sessions AS SELECT * FROM SESSION(TABLE events PARTITION BY v, DESCRIPTOR(ts), INTERVAL '20' SECOND);
CREATE VIEW results (operator, x) AS
SELECT 'lists', CARDINALITY(ARRAY_AGG(n)) + CARDINALITY(COLLECT(v)) + CHAR_LENGTH(LISTAGG(k) || JSON_ARRAYAGG(n))
  + CHAR_LENGTH(JSON_OBJECTAGG(CAST(n AS STRING) VALUE v)) FROM events GROUP BY k
UNION ALL SELECT 'statistics', CAST(ROUND(VAR_POP(n * 1e0) + STDDEV_SAMP(n) + PERCENTILE(n, 0.5) + SUM(n * 5e-1)) AS INT)
  + APPROX_COUNT_DISTINCT(v) FROM events GROUP BY k
UNION ALL SELECT 'picks', CHAR_LENGTH(FIRST_VALUE(k) || LAST_VALUE(k) || MAX(k)) + COUNT(*) FROM events GROUP BY k
UNION ALL SELECT 'retracted lists', CARDINALITY(ARRAY_AGG(n)) + CHAR_LENGTH(LISTAGG(CAST(n AS STRING))) + FIRST_VALUE(v)
  + LAST_VALUE(v) + SUM(DISTINCT n) + MIN(n) FROM sums GROUP BY v
UNION ALL SELECT 'every type', COUNT(*) FROM events
  GROUP BY MOD(n, 2) = 0, v * 1.5, v * 5e-1, ENCODE(k, 'UTF-8'), CAST(ts AS DATE), ARRAY[v], MAP[k, v], ROW(k, v)
UNION ALL SELECT 'cumulate', SUM(n) FROM CUMULATE(TABLE events, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '150' SECOND)
  GROUP BY k, window_start, window_end
UNION ALL SELECT 'session rows', n + TIMESTAMPDIFF(SECOND, window_start, window_end) FROM sessions
UNION ALL SELECT 'range', MAX(n) OVER w + SUM(n) OVER w FROM events WINDOW w AS (PARTITION BY k ORDER BY ts RANGE INTERVAL '30' SECOND PRECEDING)
UNION ALL SELECT 'lag', LAG(n, 2) OVER w + SUM(n) OVER w FROM events WINDOW w AS (PARTITION BY k ORDER BY ts)
UNION ALL SELECT 'retracted top', n FROM sums QUALIFY RANK() OVER (ORDER BY n DESC) <= 5
UNION ALL SELECT 'sort and limit', n FROM (SELECT n, ts FROM events ORDER BY ts LIMIT 150 OFFSET 20)
UNION ALL SELECT 'semi join', n FROM events WHERE n IN (SELECT 201 - n FROM events WHERE v > 3)
UNION ALL SELECT 'anti join', n FROM events WHERE n NOT IN (SELECT n FROM sums)
UNION ALL SELECT 'full join', COALESCE(a.n, 0) + COALESCE(b.n, 0) FROM sums a FULL JOIN sums b ON a.g = b.v
UNION ALL SELECT 'outer interval join', a.n + COALESCE(b.n, 0) FROM events a LEFT JOIN events b
  ON a.v = b.v + 5 AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '20' SECOND
UNION ALL SELECT 'scalar', n + (SELECT n FROM events WHERE n = 7) FROM events
UNION ALL SELECT 'except all', v FROM (SELECT v FROM events EXCEPT ALL SELECT MOD(n, 9) FROM events);

-- The sink's key is not the stream's, so its rows are materialized.
INSERT INTO totals SELECT UPPER(operator), COUNT(*), SUM(x) FROM results GROUP BY operator;

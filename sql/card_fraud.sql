-- Flags card payments by three rules: fast spending, a sudden change of country,
-- and tiny test payments before a large one.
-- Run it from the project's root. Its data is made up.

CREATE TABLE payments (
  id BIGINT, card STRING, amount DECIMAL(12, 2), country CHAR(2), merchant ROW<name STRING, mcc INT>,
  paid_at TIMESTAMP(3),
  WATERMARK FOR paid_at AS paid_at - INTERVAL '5' SECONDS
) WITH ('connector' = 'filesystem', 'path' = 'tests/conformance/data/jobs/payments.json', 'format' = 'json',
      'json.timestamp-format.standard' = 'ISO-8601');

CREATE VIEW with_history AS
SELECT *, COUNT(*) OVER recent AS recent_count, SUM(amount) OVER recent AS recent_total
FROM payments
WINDOW recent AS (PARTITION BY card ORDER BY paid_at RANGE BETWEEN INTERVAL '2' MINUTE PRECEDING AND CURRENT ROW);

CREATE VIEW moves AS
SELECT id, card, country, paid_at, LAG(country) OVER w AS last_country, LAG(paid_at) OVER w AS last_paid_at
FROM payments
WINDOW w AS (PARTITION BY card ORDER BY paid_at);

CREATE VIEW probes AS
SELECT * FROM payments MATCH_RECOGNIZE (
  PARTITION BY card ORDER BY paid_at
  MEASURES big.id AS id, COUNT(tiny.id) AS tries
  ONE ROW PER MATCH AFTER MATCH SKIP PAST LAST ROW
  PATTERN (tiny+ big) WITHIN INTERVAL '10' MINUTE
  DEFINE tiny AS tiny.amount < 1.00, big AS big.amount > 500) AS m;

CREATE VIEW alerts (payment, card, reason) AS
SELECT id, card, CONCAT('spent ', CAST(recent_total AS VARCHAR), ' at ', h.merchant.name)
FROM with_history h WHERE recent_count >= 3 AND recent_total > 1000
UNION ALL
SELECT id, card, last_country || ' to ' || country
FROM moves WHERE country <> last_country AND TIMESTAMPDIFF(SECOND, last_paid_at, paid_at) < 30
UNION ALL
SELECT id, card, 'card tested ' || CAST(tries AS STRING) || ' times' FROM probes;

SELECT * FROM alerts;

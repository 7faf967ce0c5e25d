-- Converts trades to dollars at the rate of their moment, and makes 30-second candles.
-- Run it from the project's root. Its data is made up.

CREATE TABLE trades (
  symbol STRING, currency STRING, price DECIMAL(18, 4), volume INT, traded TIMESTAMP(3),
  WATERMARK FOR traded AS traded
) WITH ('connector' = 'filesystem', 'path' = 'tests/conformance/data/jobs/trades.csv', 'format' = 'csv');

CREATE TABLE fx (currency STRING, usd DECIMAL(12, 6), quoted TIMESTAMP(3), WATERMARK FOR quoted AS quoted)
WITH ('connector' = 'filesystem', 'path' = 'tests/conformance/data/jobs/fx.csv', 'format' = 'csv');

CREATE VIEW rates AS
SELECT currency, usd, quoted
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY currency ORDER BY quoted DESC) AS n FROM fx)
WHERE n = 1;

CREATE VIEW in_dollars AS
SELECT t.symbol, CAST(t.price * r.usd AS DECIMAL(18, 4)) AS price, t.volume, t.traded
FROM trades AS t JOIN rates FOR SYSTEM_TIME AS OF t.traded AS r ON r.currency = t.currency;

CREATE VIEW candles AS
SELECT symbol, window_time AS closed, MAX(price) AS high, MIN(price) AS low,
       SUM(price * volume) / SUM(volume) AS vwap, SUM(volume) AS volume
FROM TABLE(TUMBLE(TABLE in_dollars, DESCRIPTOR(traded), INTERVAL '30' SECONDS))
GROUP BY symbol, window_start, window_end, window_time;

SELECT * FROM candles;

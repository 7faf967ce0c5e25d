-- Made-up orders, a thousand a second.
CREATE TABLE orders (
  shop INT,
  city AS ARRAY['Lagos', 'Lima', 'Oslo', '東京'][shop],
  amount DECIMAL(6, 2),
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts
) WITH (
  'connector' = 'datagen', 'rows-per-second' = '1000',
  'fields.shop.min' = '1', 'fields.shop.max' = '4', 'fields.amount.max' = '100'
);

-- Each city's sales in the last ten seconds, ranked anew every second.
SELECT window_end, city, COUNT(*) AS orders, SUM(amount) AS revenue
FROM HOP(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '10' SECOND)
GROUP BY window_start, window_end, city
ORDER BY window_end DESC, revenue DESC
LIMIT 4;

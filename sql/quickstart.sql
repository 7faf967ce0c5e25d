-- Made-up orders arrive for six seconds. Each two-second window is printed as soon as it closes.
CREATE TABLE orders (
  shop INT,
  amount DECIMAL(6, 2),
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts
) WITH (
  'connector' = 'datagen',
  'rows-per-second' = '1000',
  'number-of-rows' = '6000',
  'fields.shop.min' = '1',
  'fields.shop.max' = '3',
  'fields.amount.max' = '100'
);

SELECT window_start, shop, COUNT(*) AS orders, SUM(amount) AS revenue
FROM TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '2' SECOND)
GROUP BY window_start, window_end, shop;

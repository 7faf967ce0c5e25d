-- Plain queries on a backlog. All three engines read this text, with the start of a time bucket in their own words.
-- Every answer is settled: no order has ties, and no floats are summed.

-- q1: a filter that keeps 1%
SELECT id, user_id, url, amount FROM sales WHERE product_id < 2000;
-- q2: a filter on a string and a number
SELECT id, ts, url FROM sales WHERE country = 'SE' AND quantity > 8;
-- q3: one hour
SELECT id, user_id, status, amount FROM sales
WHERE ts >= TIMESTAMP '2026-03-04 12:00:00' AND ts < TIMESTAMP '2026-03-04 13:00:00';
-- q4: a search in text
SELECT id, url FROM sales WHERE url LIKE '%/garden/%77?%';
-- q5: COUNT and SUM with no key
SELECT COUNT(*) AS n, SUM(amount) AS total FROM sales;
-- q6: several aggregates with no key
SELECT MIN(ts) AS earliest, MAX(ts) AS latest, MAX(score) AS best, SUM(price * quantity) AS revenue, COUNT(coupon) AS n
FROM sales;
-- q7: a filter, then a sum
SELECT SUM(amount * quantity) AS total FROM sales WHERE status = 'returned' AND score BETWEEN 0.2 AND 0.6;
-- q8: COUNT(DISTINCT) with no key
SELECT COUNT(DISTINCT user_id) AS users FROM sales;
-- q9: COUNT(DISTINCT), 90% on one key
SELECT shop_id, COUNT(DISTINCT user_id) AS users FROM sales GROUP BY shop_id;
-- q10: SUM, 90% on one key
SELECT shop_id, COUNT(*) AS n, SUM(amount) AS total FROM sales GROUP BY shop_id;
-- q11: SUM over 2 million keys
SELECT user_id, SUM(amount) AS total FROM sales GROUP BY user_id;
-- q12: a few string keys
SELECT country, COUNT(*) AS n, SUM(price) AS total, MAX(amount) AS most FROM sales GROUP BY country;
-- q13: a million string keys
SELECT url, COUNT(*) AS n FROM sales GROUP BY url;
-- q14: a compound key of strings
SELECT country, status, COUNT(*) AS n, SUM(CASE WHEN coupon IS NULL THEN 0 ELSE amount END) AS reduced
FROM sales GROUP BY country, status;
-- q15: a million compound keys
SELECT product_id, status, SUM(amount) AS total, MIN(score) AS worst FROM sales GROUP BY product_id, status;
-- q16: HAVING
SELECT user_id, COUNT(*) AS n FROM sales GROUP BY user_id HAVING COUNT(*) > 10;
-- q17: join with a 200,000-row table, then GROUP BY
SELECT category, COUNT(*) AS n, SUM(amount) AS total FROM sales JOIN products ON product_id = products.id
GROUP BY category;
-- q18: join with a filtered table
SELECT sales.id, name, amount FROM sales JOIN products ON product_id = products.id WHERE brand = 'brand 7';
-- q19: the top 100 rows
SELECT id, user_id, amount FROM sales ORDER BY amount DESC, id LIMIT 100;
-- q20: the top 3 rows of each key
SELECT country, id, amount FROM (
  SELECT country, id, amount, ROW_NUMBER() OVER (PARTITION BY country ORDER BY amount DESC, id) AS place FROM sales)
WHERE place <= 3;
-- q21: the top 10 groups
SELECT product_id, SUM(amount) AS total FROM sales GROUP BY product_id ORDER BY total DESC, product_id LIMIT 10;
-- q22: buckets of a minute
SELECT FLOOR(ts TO MINUTE) AS bucket, COUNT(*) AS n, SUM(amount) AS total FROM sales GROUP BY FLOOR(ts TO MINUTE);
-- q23: buckets of an hour, by a string key
SELECT FLOOR(ts TO HOUR) AS bucket, country, MAX(amount) AS most FROM sales GROUP BY FLOOR(ts TO HOUR), country;

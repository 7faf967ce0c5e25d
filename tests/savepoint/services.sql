-- It is planned and never run. N-parts/identities.json has what its state is found by in format version N.
CREATE TABLE orders (id BIGINT, shop INT, tags ARRAY<STRING>, place ROW<city STRING>, at_offset BIGINT METADATA FROM 'offset') WITH (
  'connector' = 'kafka', 'topic' = 'orders;returns', 'properties.bootstrap.servers' = 'b.invalid:9092,a.invalid:9092', 'format' = 'json');
CREATE TABLE owners (shop INT PRIMARY KEY NOT ENFORCED, owner STRING) WITH (
  'connector' = 'upsert-kafka', 'topic' = 'owners', 'properties.bootstrap.servers' = 'a.invalid:9092',
  'key.format' = 'json', 'value.format' = 'json');
CREATE TABLE shops (shop INT PRIMARY KEY NOT ENFORCED, owner STRING) WITH (
  'connector' = 'jdbc', 'url' = 'jdbc:postgresql://db.invalid/sales', 'table-name' = 'public.shops');
CREATE TABLE copies WITH ('url' = 'jdbc:mysql://db.invalid/sales', 'table-name' = 'copies') LIKE shops;
CREATE TABLE archive (shop INT, owner STRING) WITH ('connector' = 'filesystem', 'path' = '/weir-archive', 'format' = 'csv');

EXECUTE STATEMENT SET BEGIN
INSERT INTO copies SELECT o.shop, s.owner
  FROM owners o LEFT JOIN shops FOR SYSTEM_TIME AS OF PROCTIME() s ON s.shop = o.shop AND s.owner <> o.owner || '"é';
INSERT INTO archive SELECT * FROM shops /*+ OPTIONS('scan.fetch-size' = '10') */;
-- Each way in which an expression is spelt.
INSERT INTO owners SELECT shop, MAX(CASE
    WHEN NOT id IN (1, 2) OR -id BETWEEN 3 AND at_offset OR tags[1] LIKE 'it''s%' THEN place.city
    WHEN tags IS NULL OR id * 1.5 > 2e0 OR ENCODE(place.city, 'UTF-8') = x'FF' THEN CAST(DATE '2026-03-01' AS STRING)
    WHEN tags = ARRAY['a', 'b'] OR TRY_CAST(place.city AS TIMESTAMP(3)) + INTERVAL '1' DAY > TIMESTAMP '2026-03-01 10:00:00'
      THEN MAP['k', 'v'][place.city] END)
  FROM orders GROUP BY shop;
INSERT INTO copies TABLE archive;
END;

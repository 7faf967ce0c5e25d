-- string and hash functions
SELECT UPPER(extra), SUBSTRING(url, 9, 20), CONCAT_WS('-', channel, TRIM(extra)), MD5(extra), PARSE_URL(url, 'HOST'),
       REGEXP_REPLACE(extra, '[aeiou]+', '_') FROM bids;

-- time and decimal functions
SELECT DATE_FORMAT(ts + INTERVAL '1' MONTH, 'dd MMM yyyy'), FLOOR(ts TO HOUR), UNIX_TIMESTAMP(CAST(ts AS STRING)),
       ROUND(price / 7.0, 2), LN(price) FROM bids;

-- JSON functions
SELECT JSON_VALUE(JSON_OBJECT('price' VALUE price, 'extra' VALUE extra), '$.price') FROM bids;

-- casts and conditions
SELECT CAST(price AS STRING), TRY_CAST(SUBSTRING(channel, 9) AS INT), COALESCE(NULLIF(channel, 'Apple'), 'none'),
       CASE WHEN url LIKE '%channel_id=1%' THEN GREATEST(price, bidder) WHEN auction IN (7, 1100, 1200) THEN 0 END FROM bids;

-- array and map functions
SELECT ARRAY_CONTAINS(ARRAY[auction, bidder], 1100), ARRAY_JOIN(ARRAY_SORT(SPLIT(extra, ' ')), '-'),
       STR_TO_MAP(url, '&', '=')['channel_id'] FROM bids;

-- UNNEST
SELECT auction, part FROM bids, UNNEST(SPLIT(url, '/')) AS parts (part);

-- GROUP BY long strings
SELECT url, extra, COUNT(*), MAX(price) FROM bids GROUP BY url, extra;

-- ROLLUP
SELECT channel, MOD(bidder, 20), SUM(price) FROM bids GROUP BY ROLLUP (channel, MOD(bidder, 20));

-- CUMULATE
SELECT window_end, channel, SUM(price)
FROM CUMULATE(TABLE bids, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '20' SECOND) GROUP BY window_start, window_end, channel;

-- window Top-N
SELECT auction, price FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, auction ORDER BY price DESC) AS n
  FROM TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '10' SECOND)) WHERE n <= 3;

-- first row of each key
SELECT url, bidder FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY url, bidder ORDER BY ts) AS n FROM bids) WHERE n = 1;

-- ORDER BY time
SELECT * FROM bids ORDER BY ts, price;

-- semi join and EXCEPT
SELECT auction FROM bids WHERE bidder IN (SELECT bidder FROM bids WHERE price > 90000000)
EXCEPT SELECT auction FROM bids WHERE price < 110;

-- one hot key
SELECT window_end, COUNT(*), SUM(price), COUNT(DISTINCT bidder)
FROM TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '10' SECOND) GROUP BY window_start, window_end;

-- HOP of 1,000 slices
SELECT window_end, MOD(bidder, 20) AS k, MAX(price)
FROM HOP(TABLE bids, DESCRIPTOR(ts), INTERVAL '0.1' SECOND, INTERVAL '100' SECOND(3))
GROUP BY window_start, window_end, MOD(bidder, 20);

-- OVER
SELECT auction, AVG(price) OVER (PARTITION BY auction ORDER BY ts ROWS BETWEEN 10 PRECEDING AND CURRENT ROW) FROM bids;

-- interval join
SELECT a.price, b.price FROM bids a JOIN bids b
ON a.auction = b.auction AND a.channel = b.channel AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '0.005' SECOND;

-- temporal join
CREATE VIEW latest AS SELECT auction, price, ts
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY ts DESC) AS n FROM bids) WHERE n = 1;
SELECT b.bidder, l.price FROM bids b JOIN latest FOR SYSTEM_TIME AS OF b.ts AS l ON b.auction = l.auction;

-- outer join under retraction
SELECT * FROM (SELECT auction, MAX(price) AS highest FROM bids GROUP BY auction) a
FULL JOIN (SELECT bidder, COUNT(*) AS n FROM bids GROUP BY bidder) b ON a.auction = b.bidder;

-- MATCH_RECOGNIZE
SELECT * FROM bids MATCH_RECOGNIZE (
  PARTITION BY auction ORDER BY ts MEASURES a.price AS low, c.price AS high AFTER MATCH SKIP PAST LAST ROW
  PATTERN (a b+ c) WITHIN INTERVAL '5' SECOND DEFINE b AS b.price < a.price, c AS c.price > a.price);

-- heavy disorder
CREATE TABLE jumbled (at_time AS TIMESTAMPADD(SECOND, CAST(MOD(price, 50) AS INT), ts),
  WATERMARK FOR at_time AS at_time - INTERVAL '55' SECOND) LIKE bids (EXCLUDING WATERMARKS);
SELECT bidder, COUNT(*) FROM SESSION(TABLE jumbled PARTITION BY bidder, DESCRIPTOR(at_time), INTERVAL '1' SECOND)
GROUP BY bidder, window_start, window_end;

-- ten million keys
SELECT n, COUNT(*) FROM numbers GROUP BY n;

-- 200 columns
SELECT * FROM wide;

-- nesting 12 deep
SELECT * FROM deep;

-- keys in changing order
SELECT * FROM shuffled;

-- Credits each ad with its first click within 30 seconds, and gives each campaign's click rate by the minute.
-- Run it from the project's root. Its data is made up.

CREATE TABLE impressions (
  id STRING, campaign STRING, cost_micros BIGINT, shown TIMESTAMP(3),
  WATERMARK FOR shown AS shown - INTERVAL '2' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'tests/conformance/data/jobs/impressions.json', 'format' = 'json');

CREATE TABLE ad_clicks (impression STRING, clicked TIMESTAMP(3), WATERMARK FOR clicked AS clicked - INTERVAL '1' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'tests/conformance/data/jobs/ad_clicks.json', 'format' = 'json');

CREATE VIEW first_clicks AS
SELECT impression, clicked
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY impression ORDER BY clicked ASC) AS rownum FROM ad_clicks)
WHERE rownum = 1;

CREATE VIEW attributed AS
SELECT i.id, i.campaign, i.cost_micros, i.shown, c.impression IS NOT NULL AS was_clicked
FROM impressions i LEFT JOIN first_clicks c
ON i.id = c.impression AND c.clicked >= i.shown AND c.clicked <= TIMESTAMPADD(SECOND, 30, i.shown);

CREATE VIEW per_minute AS
SELECT window_start, window_end, campaign, COUNT(*) AS shown, COUNT(*) FILTER (WHERE was_clicked) AS clicks,
       SUM(cost_micros) / 1e6 AS cost
FROM TABLE(TUMBLE(TABLE attributed, DESCRIPTOR(shown), INTERVAL '1' MINUTE))
GROUP BY window_start, window_end, campaign;

SELECT window_start, campaign, CAST(100.0 * clicks / shown AS DECIMAL(5, 1)) AS ctr,
       cost / NULLIF(clicks, 0) AS cost_per_click
FROM per_minute;

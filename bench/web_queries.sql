-- Each query is valid in PostgreSQL and in DuckDB, and gives one row or rows in a total order.

-- name: totals
SELECT count(*), count(account_id), count(referrer), sum(bytes_sent), avg(load_ms), sum(revenue),
       min(hit_time), max(hit_time)
FROM hits;

-- name: errors by country
SELECT country, device, count(*) AS n, count(*) FILTER (WHERE status >= 400) AS errors,
       avg(scroll_depth) AS depth, max(load_ms) AS slowest
FROM hits GROUP BY country, device ORDER BY country NULLS FIRST, device;

-- name: top sites
SELECT site_id, count(*) AS n, avg(length(url)) AS url_length, coalesce(sum(revenue), 0) AS takings
FROM hits WHERE status = 200 GROUP BY site_id HAVING count(*) > 100 ORDER BY n DESC, site_id LIMIT 25;

-- name: top pages
SELECT url, count(*) AS n FROM hits GROUP BY url ORDER BY n DESC, url LIMIT 20;

-- name: top visitors
SELECT visitor_id, count(*) AS n, sum(bytes_sent) AS sent, max(hit_time) AS last_seen
FROM hits GROUP BY visitor_id ORDER BY sent DESC, visitor_id LIMIT 20;

-- name: busiest minutes
SELECT address, date_trunc('minute', hit_time) AS bucket, count(*) AS n
FROM hits GROUP BY 1, 2 ORDER BY n DESC, 1, 2 LIMIT 20;

-- name: session lengths
SELECT least(n, 12) AS hit_count, count(*) AS sessions, sum(purchases) AS purchases
FROM (
    SELECT count(*) AS n, sum(CASE WHEN event = 'purchase' THEN 1 ELSE 0 END) AS purchases
    FROM hits GROUP BY session_id
) per_session
GROUP BY 1 ORDER BY 1;

-- name: unique visitors
SELECT count(DISTINCT visitor_id) FROM hits;

-- name: daily uniques
SELECT CAST(hit_time AS date) AS hit_date, count(*) AS n, count(DISTINCT visitor_id) AS visitors,
       count(DISTINCT session_id) AS sessions, count(DISTINCT account_id) AS accounts
FROM hits GROUP BY 1 ORDER BY 1;

-- name: search phrases
SELECT search_phrase, count(DISTINCT visitor_id) AS visitors, min(title) AS first_title
FROM hits WHERE search_phrase IS NOT NULL
GROUP BY search_phrase ORDER BY visitors DESC, search_phrase LIMIT 20;

-- name: distinct rows
SELECT DISTINCT country, device, status FROM hits
WHERE referrer IS NULL AND NOT is_new AND status <> 200
ORDER BY country NULLS LAST, device, status;

-- name: like
SELECT count(*), sum(bytes_sent) FROM hits
WHERE url LIKE '%/products/%camera%' AND url NOT LIKE '%?utm%';

-- name: ilike
SELECT title, count(*) AS n FROM hits
WHERE title ILIKE '%Vintage%' AND user_agent NOT ILIKE '%bot%'
GROUP BY title ORDER BY n DESC, title LIMIT 20;

-- name: regex filter
-- DuckDB's ~ matches the whole string and PostgreSQL's any part, so the pattern is anchored.
SELECT device, count(*) AS n FROM hits
WHERE user_agent ~ '^.*(Bot|crawler)/1[01][0-9]\.[0-9.]+$' GROUP BY device ORDER BY device;

-- name: regex replace
SELECT regexp_replace(referrer, '^https?://(www\.)?|/.*$', '', 'g') AS host, count(*) AS n,
       avg(length(referrer)) AS mean_length
FROM hits WHERE referrer IS NOT NULL GROUP BY 1 ORDER BY n DESC, 1 LIMIT 20;

-- name: sections
SELECT upper(split_part(url, '/', 4)) AS section, count(*) AS n, max(length(url)) AS longest
FROM hits GROUP BY 1 ORDER BY 1;

-- name: slowest hits
SELECT * FROM hits WHERE load_ms IS NOT NULL ORDER BY load_ms DESC, hit_id LIMIT 50;

-- name: deep page
SELECT hit_id, title, hit_time FROM hits WHERE event = 'click' AND title IS NOT NULL
ORDER BY title, hit_id LIMIT 50 OFFSET 5000;

-- name: top per country
SELECT country, site_id, n, place
FROM (
    SELECT country, site_id, count(*) AS n,
           row_number() OVER (PARTITION BY country ORDER BY count(*) DESC, site_id) AS place
    FROM hits WHERE country IS NOT NULL GROUP BY country, site_id
) ranked
WHERE place <= 3 ORDER BY country, place;

-- name: next events
SELECT previous, event, count(*) AS n
FROM (
    SELECT event, lag(event) OVER (PARTITION BY visitor_id ORDER BY hit_time, hit_id) AS previous
    FROM hits
) steps
GROUP BY previous, event ORDER BY previous NULLS FIRST, event;

-- name: moving average
SELECT bucket, takings, sum(takings) OVER (ORDER BY bucket) AS so_far,
       avg(n) OVER (ORDER BY bucket ROWS BETWEEN 23 PRECEDING AND CURRENT ROW) AS daily_mean
FROM (
    SELECT date_trunc('hour', hit_time) AS bucket, count(*) AS n, sum(revenue) AS takings
    FROM hits GROUP BY 1
) hourly
ORDER BY bucket;

-- name: percentiles
SELECT device, percentile_cont(0.5) WITHIN GROUP (ORDER BY load_ms) AS p50,
       percentile_cont(0.95) WITHIN GROUP (ORDER BY load_ms) AS p95,
       percentile_disc(0.99) WITHIN GROUP (ORDER BY load_ms) AS p99
FROM hits GROUP BY device ORDER BY device;

-- name: hours of the week
SELECT extract(dow FROM hit_time) AS weekday, extract(hour FROM hit_time) AS hour_of_day,
       count(*) AS n, stddev_samp(CAST(load_ms AS double precision)) AS spread
FROM hits WHERE country IN ('DE', 'FR', 'GB') GROUP BY 1, 2 ORDER BY 1, 2;

-- name: one day
SELECT date_trunc('minute', hit_time) AS bucket, count(*) AS n, avg(load_ms) AS mean_load
FROM hits
WHERE site_id = 3 AND hit_time >= TIMESTAMP '2024-03-14 00:00:00'
  AND hit_time < TIMESTAMP '2024-03-15 00:00:00'
GROUP BY 1 ORDER BY 1;

-- name: campaigns
SELECT channel, count(*) AS n, count(DISTINCT session_id) AS sessions, sum(revenue) AS takings
FROM hits JOIN campaigns USING (campaign_id) WHERE budget > 10000 GROUP BY channel ORDER BY channel;

-- name: abandoned carts
SELECT country, count(*) AS n FROM hits cart
WHERE event = 'add to cart' AND NOT EXISTS (
    SELECT 1 FROM hits sale
    WHERE sale.event = 'purchase' AND sale.visitor_id = cart.visitor_id
      AND sale.hit_time > cart.hit_time)
GROUP BY country ORDER BY country NULLS LAST;

-- name: one hit
SELECT * FROM hits WHERE hit_id = 54321;

-- name: one visitor
SELECT hit_time, event, url FROM hits WHERE visitor_id = 8408735818539023810 ORDER BY hit_time, hit_id;

-- name: one session
SELECT hit_id, event, title FROM hits WHERE session_id = '986d48e56a28ef22f9c4c1ebeed930e0'
ORDER BY hit_id;

-- The web-analytics tables, in DuckDB's SQL. Every value is a hash of the seed and a row's number,
-- so the data is the same on any number of threads. `web.py` defines seed() and hit_count().

-- Each `stream`, below 64, is an independent random number for the same `n`.
CREATE MACRO bits(n, stream) AS hash((n::BIGINT * 64 + stream) + (seed()::BIGINT << 36));
CREATE MACRO unit(n, stream) AS (bits(n, stream) >> 11)::DOUBLE / (1::BIGINT << 53);
CREATE MACRO uniform(n, stream, size) AS floor(unit(n, stream) * size)::BIGINT;
-- From 1 to `size`, with the chance of each about in inverse proportion to it, as in Zipf's law.
CREATE MACRO zipf(n, stream, size) AS floor(pow(size + 1, unit(n, stream)))::BIGINT;
CREATE MACRO pick(n, stream, choices) AS choices[zipf(n, stream, len(choices))];
CREATE MACRO token(n, stream) AS lower(hex(bits(n, stream)));
CREATE MACRO word(n, stream) AS pick(n, stream, [
    'best', 'guide', 'review', 'cheap', 'garden', 'travel', 'recipe', 'camera', 'winter', 'kitchen',
    'bicycle', 'weather', 'laptop', 'coffee', 'running', 'history', 'repair', 'museum', 'organic',
    'wireless', 'mountain', 'insurance', 'festival', 'vintage', 'tutorial', 'furniture', 'island',
    'football', 'battery', 'wedding', 'compare', 'lantern', 'harbour', 'telescope', 'pottery',
    'café', 'straße', 'jalapeño', 'погода', '東京']);

CREATE VIEW campaigns AS
SELECT n::INTEGER AS campaign_id,
       word(n, 0) || '-' || word(n, 1) || '-' || n AS name,
       pick(n, 2, ['search', 'social', 'email', 'display', 'affiliate', 'video']) AS channel,
       (uniform(n, 3, 5000000) / 100)::DECIMAL(12, 2) AS budget
FROM range(1, 2001) numbers(n);

CREATE VIEW hits AS
WITH visits AS (
    -- About six hits make a session, and they lie among those of hundreds of others.
    SELECT n, (n + uniform(n, 4, 3000)) // 6 AS visit FROM range(1, hit_count() + 1) numbers(n)
), visitors AS (
    -- A fifth of the sessions are those of regulars and robots.
    SELECT *,
           CASE WHEN unit(visit, 5) < 0.2 THEN zipf(visit, 6, hit_count() // 100)
                ELSE uniform(visit, 6, hit_count() // 5) END AS visitor,
           zipf(visit, 7, 5000) AS site
    FROM visits
), pages AS (
    SELECT *, site * 2000 + zipf(n, 8, 1999) AS page, zipf(visitor, 9, 3000) AS agent,
           CASE WHEN unit(visit, 10) < 0.15 THEN zipf(visit, 11, 2000) END AS campaign,
           CASE WHEN unit(visit, 12) < 0.12
                THEN concat_ws(' ', word(visit, 13), word(visit, 14),
                               CASE WHEN unit(visit, 15) < 0.6 THEN word(visit, 16) END) END AS phrase,
           CASE WHEN unit(n, 17) < 0.01 THEN 'purchase'
                ELSE pick(n, 18, ['view', 'scroll', 'click', 'play', 'add to cart']) END AS event
    FROM visitors
)
SELECT n AS hit_id,
       -- Thirty days. Hits are logged up to five seconds late, so times are only nearly in order.
       TIMESTAMP '2024-03-01' + to_milliseconds(
           n * 2591990000 // hit_count() + uniform(n, 19, 5000)) AS hit_time,
       site::INTEGER AS site_id,
       (bits(visitor, 20) >> 1)::BIGINT AS visitor_id,
       token(visit, 21) || token(visit, 22) AS session_id,
       CASE WHEN unit(visitor, 23) < 0.3 THEN visitor::INTEGER END AS account_id,
       event,
       concat('https://www.', word(site, 24), site, pick(site, 25, ['.example', '.test']), '/',
              pick(page, 26, ['articles', 'products', 'forum', 'help', 'videos', 'checkout']), '/',
              word(page, 27), '-', word(page, 28), '-', word(page, 29), '/', page % 2000,
              '?utm_campaign=' || campaign || '&click=' || token(visit, 30),
              CASE WHEN unit(n, 31) < 0.01
                   THEN '#state=' || repeat(token(n, 32), 5 + uniform(n, 33, 40)) END) AS url,
       CASE WHEN unit(page, 34) < 0.97
            THEN concat_ws(' ', upper(word(page, 27)), word(page, 28), word(page, 29), 'and',
                           word(page, 35), '| The', word(site, 24), 'site') END AS title,
       CASE WHEN phrase IS NOT NULL
            THEN concat('https://', pick(visit, 36, ['www.seek', 'find', 'www.lookup']),
                        '.example/search?q=', replace(phrase, ' ', '+'))
            WHEN unit(visit, 37) < 0.5
            THEN concat(pick(visit, 38, ['https://www.', 'https://', 'http://']), 'blog',
                        zipf(visit, 39, 50000), '.example/', word(visit, 40), '/',
                        uniform(visit, 41, 100)) END AS referrer,
       phrase AS search_phrase,
       campaign::INTEGER AS campaign_id,
       concat('Mozilla/5.0 (',
              pick(agent, 42, ['Windows NT 10.0; Win64; x64', 'Linux; Android 14; Mobile',
                               'iPhone; CPU iPhone OS 17_3 like Mac OS X', 'X11; Linux x86_64']),
              ') AppleWebKit/537.36 (KHTML, like Gecko) ',
              pick(agent, 43, ['Chrome', 'Safari', 'Firefox', 'Edge', 'Opera', 'IndexBot',
                               'link-crawler']),
              '/', 90 + uniform(agent, 44, 35), '.0.', agent) AS user_agent,
       CASE WHEN unit(visitor, 45) < 0.98 THEN pick(visitor, 46, [
           'US', 'IN', 'DE', 'BR', 'GB', 'JP', 'FR', 'ID', 'CA', 'MX', 'ES', 'IT', 'KR', 'AU', 'NL',
           'PL', 'TR', 'NG', 'SE', 'AR', 'VN', 'ZA', 'EG', 'CH', 'NO', 'NZ', 'KE', 'IS']) END AS country,
       pick(agent, 42, ['desktop', 'phone', 'tablet', 'other']) AS device,
       concat_ws('.', 10, uniform(visitor, 47, 256), uniform(visitor, 48, 256),
                 uniform(visit, 49, 256)) AS address,
       (CASE WHEN unit(n, 50) < 0.93 THEN 200
             ELSE pick(n, 51, [304, 404, 301, 500, 403, 503]) END)::SMALLINT AS status,
       CASE WHEN unit(n, 52) < 0.9
            THEN exp(3 + 2 * (unit(n, 53) + unit(n, 54) + unit(page, 55)))::INTEGER END AS load_ms,
       200 + zipf(n, 56, 5000000) AS bytes_sent,
       CASE WHEN event = 'scroll' THEN unit(n, 57) END AS scroll_depth,
       CASE WHEN event = 'purchase'
            THEN ((99 + zipf(n, 58, 200000)) / 100)::DECIMAL(10, 2) END AS revenue,
       unit(visit, 59) < 0.35 AS is_new
FROM pages;

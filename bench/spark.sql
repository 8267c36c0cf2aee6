-- Each statement runs on both engines. One marked as differing must give different answers.
SET spark.sql.shuffle.partitions = 4;

-- Partition hints
SELECT count(DISTINCT p), count(*), sum(v) FROM (
    SELECT spark_partition_id() AS p, v FROM (SELECT /*+ REPARTITION(7) */ * FROM t) x) y;
SELECT count(DISTINCT p), count(*), sum(v) FROM (
    SELECT spark_partition_id() AS p, v FROM (SELECT /*+ REPARTITION(5, id) */ * FROM t) x) y;
SELECT count(DISTINCT p), count(*), sum(v) FROM (
    SELECT spark_partition_id() AS p, v FROM (SELECT /*+ REPARTITION_BY_RANGE(4, id) */ * FROM t) x) y;
SELECT count(DISTINCT p), count(*), sum(v) FROM (
    SELECT spark_partition_id() AS p, v FROM (SELECT /*+ COALESCE(3) */ * FROM t) x) y;
SELECT count(DISTINCT p), count(*), sum(v) FROM (
    SELECT spark_partition_id() AS p, v FROM (SELECT /*+ REPARTITION(3), COALESCE(1) */ * FROM t) x) y;
SELECT count(DISTINCT p), count(*), sum(v) FROM (
    SELECT spark_partition_id() AS p, v FROM (SELECT /*+ COALESCE(2), REPARTITION(5) */ * FROM t) x) y;
SELECT count(DISTINCT p), count(*), sum(v) FROM (
    SELECT spark_partition_id() AS p, v FROM (SELECT /*+ REBALANCE */ * FROM t) x) y;
SELECT count(DISTINCT p), count(*), sum(v) FROM (
    SELECT spark_partition_id() AS p, v FROM (SELECT /*+ REBALANCE(k) */ * FROM t) x) y;
SELECT min(n) >= 142 AND max(n) <= 144 FROM (
    SELECT count(*) AS n FROM (
        SELECT spark_partition_id() AS p FROM (SELECT /*+ REPARTITION(7) */ * FROM t) x) y
    GROUP BY p) z;
SELECT count(*) FROM (
    SELECT DISTINCT k, spark_partition_id() FROM (SELECT * FROM t DISTRIBUTE BY k) x) y;
SELECT count(*), sum(v) FROM (SELECT * FROM t CLUSTER BY k) x;
SELECT count(*), sum(v) FROM (SELECT * FROM t SORT BY v) x;

-- differs: the hash function is not Spark's
SELECT id, spark_partition_id() FROM (SELECT /*+ REPARTITION(5, id) */ * FROM t) x ORDER BY id;

-- Join hints
SELECT /*+ BROADCAST(d) */ name, count(*), sum(v)
FROM t JOIN d ON t.k = d.k GROUP BY name ORDER BY name NULLS LAST;
SELECT /*+ BROADCAST(d) */ name, count(*), sum(v)
FROM t FULL JOIN d ON t.k = d.k GROUP BY name ORDER BY name NULLS LAST;
SELECT /*+ MERGE(t) */ name, count(*), sum(v)
FROM t JOIN d ON t.k = d.k GROUP BY name ORDER BY name NULLS LAST;
SELECT /*+ MERGE(t) */ name, count(*), sum(v)
FROM t FULL JOIN d ON t.k = d.k GROUP BY name ORDER BY name NULLS LAST;
SELECT /*+ SHUFFLE_HASH(d) */ name, count(*), sum(v)
FROM t JOIN d ON t.k = d.k GROUP BY name ORDER BY name NULLS LAST;
SELECT /*+ SHUFFLE_HASH(d) */ name, count(*), sum(v)
FROM t FULL JOIN d ON t.k = d.k GROUP BY name ORDER BY name NULLS LAST;
SELECT /*+ SHUFFLE_REPLICATE_NL(d) */ name, count(*), sum(v)
FROM t JOIN d ON t.k = d.k GROUP BY name ORDER BY name NULLS LAST;
SELECT /*+ SHUFFLE_REPLICATE_NL(d) */ name, count(*), sum(v)
FROM t FULL JOIN d ON t.k = d.k GROUP BY name ORDER BY name NULLS LAST;

-- The cache
CACHE TABLE t OPTIONS ('storageLevel' 'MEMORY_ONLY');
SELECT k, count(*), sum(v) FROM t WHERE id > 100 GROUP BY k ORDER BY k;
UNCACHE TABLE t;
CACHE TABLE t OPTIONS ('storageLevel' 'MEMORY_AND_DISK_SER');
SELECT k, count(*), sum(v) FROM t WHERE id > 100 GROUP BY k ORDER BY k;
UNCACHE TABLE t;
CACHE TABLE t OPTIONS ('storageLevel' 'DISK_ONLY');
SELECT k, count(*), sum(v) FROM t WHERE id > 100 GROUP BY k ORDER BY k;
UNCACHE TABLE t;
CACHE TABLE t OPTIONS ('storageLevel' 'NONE');
SELECT k, count(*), sum(v) FROM t WHERE id > 100 GROUP BY k ORDER BY k;
UNCACHE TABLE t;
CACHE TABLE dealt AS SELECT /*+ REPARTITION(6) */ * FROM t WHERE k > 2;
SELECT count(DISTINCT p), count(*), sum(v) FROM (
    SELECT spark_partition_id() AS p, v FROM dealt) y;
SELECT count(DISTINCT p), count(*), sum(v) FROM (
    SELECT spark_partition_id() AS p, v FROM (SELECT /*+ COALESCE(2) */ * FROM dealt) x) y;
CACHE LAZY TABLE sums AS SELECT k, sum(v) AS total FROM t GROUP BY k;
SELECT * FROM sums ORDER BY k;
SELECT k, sum(v) FROM t GROUP BY k ORDER BY k;
REFRESH TABLE t;
SELECT name, total FROM sums JOIN d USING (k) ORDER BY name;
UNCACHE TABLE sums;
SELECT count(*) FROM sums;
UNCACHE TABLE IF EXISTS nothing;
CLEAR CACHE;
SELECT count(DISTINCT p), count(*) FROM (
    SELECT spark_partition_id() AS p, v FROM dealt) y;

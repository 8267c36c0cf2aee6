"""Queries of our own on TPC-H's tables."""

# Single-table filters and aggregates, one for each kind of key, filter and argument.
SCANS = {
    "by mode": """
        SELECT l_shipmode, count(*), sum(l_extendedprice), max(l_quantity) FROM lineitem
        WHERE l_shipinstruct IN ('COLLECT COD', 'NONE') AND l_quantity > 10
        GROUP BY 1 ORDER BY 1""",
    "by month": """
        SELECT date_trunc('month', CAST(l_shipdate AS timestamp)), avg(l_discount),
               sum(l_extendedprice * (1 - l_discount))
        FROM lineitem WHERE l_returnflag <> 'R' GROUP BY 1 ORDER BY 1""",
    "late share": """
        SELECT l_linenumber, count(*) FILTER (WHERE l_receiptdate > l_commitdate),
               sum(CASE WHEN l_shipmode LIKE '%AIR' THEN l_quantity ELSE 0 END)
        FROM lineitem WHERE l_shipdate < l_commitdate GROUP BY 1 ORDER BY 1""",
    "top suppliers": """
        SELECT l_suppkey, sum(l_extendedprice) AS total, min(l_shipdate) FROM lineitem
        WHERE l_tax BETWEEN 0.02 AND 0.06 GROUP BY 1 ORDER BY total DESC, 1 LIMIT 10""",
    "by clerk": """
        SELECT o_clerk, o_orderpriority, count(*), avg(o_totalprice) AS mean FROM orders
        WHERE o_orderdate >= DATE '1994-01-01' AND o_orderstatus <> 'P'
        GROUP BY 1, 2 ORDER BY mean DESC, 1, 2 LIMIT 20""",
}

# Shapes that the tuned path serves less well, so that its gaps are measured too.
HARD_SCANS = {
    "many groups": """
        SELECT l_partkey, sum(l_quantity) AS total FROM lineitem
        GROUP BY 1 ORDER BY total DESC, 1 LIMIT 10""",
    "sorted key": """
        SELECT l_orderkey, sum(l_quantity) AS total FROM lineitem
        GROUP BY 1 ORDER BY total DESC, 1 LIMIT 10""",
    "count distinct": """
        SELECT l_shipmode, count(DISTINCT l_suppkey) FROM lineitem GROUP BY 1 ORDER BY 1""",
    "text search": """
        SELECT count(*), sum(l_quantity) FROM lineitem WHERE l_comment LIKE '%ironic%theod%'""",
    "floats": """
        SELECT l_linestatus, sum(CAST(l_extendedprice AS float8) * CAST(l_tax AS float8))
        FROM lineitem GROUP BY 1 ORDER BY 1""",
}

# Statements whose time goes to planning, or to delivering the rows.
ROUND_TRIPS = {
    "constant": "SELECT 1",
    "small table": "SELECT n_name FROM nation WHERE n_regionkey = 2 ORDER BY 1",
    "one row": "SELECT o_custkey, o_totalprice FROM orders WHERE o_orderkey = 400001",
    "many rows": """
        SELECT o_orderkey, o_totalprice, o_orderdate, o_comment FROM orders
        WHERE o_orderkey < 400000 ORDER BY 1""",
}

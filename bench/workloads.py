"""The data and the queries. Both are made on first use, and kept outside the checkout."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

HOME = Path(os.environ["FIRESTEEL_BENCH_DIR"])

# The newest DuckDB that has a TPC-H extension on PyPI. It is used only for texts and answers.
TPCH_EXTENSION_VERSION = "1.5.5"
DUMP_TPCH = """
import duckdb, json, pathlib, duckdb_extension_tpch as package
extension = next(pathlib.Path(package.__file__).parent.rglob("tpch.duckdb_extension"))
duckdb.load_extension(str(extension))
print(json.dumps({
    "queries": duckdb.sql("FROM tpch_queries() ORDER BY query_nr").fetchall(),
    "answers": duckdb.sql("FROM tpch_answers() WHERE scale_factor = 1").fetchall(),
}))
"""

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


@dataclass
class Workload:
    name: str
    queries: dict[str, str]
    # The published answers, as rows of text, for the queries that have them.
    answers: dict[str, list[list[str]]] = field(default_factory=dict)


def tpch_data(scale: float) -> Path:
    folder = HOME / f"tpch-sf{scale:g}"
    if not folder.exists():
        staging = folder.with_name(folder.name + "-partial")
        generator = Path(sys.executable).with_name("tpchgen-cli")
        command = [generator, "parquet", "--scale-factor", str(scale), "--output-dir", staging]
        subprocess.run([str(word) for word in command], check=True)
        staging.rename(folder)
    return folder


def tpch(scale: float) -> Workload:
    texts = HOME / "tpch-texts.json"
    if not texts.exists():
        packages = HOME / "tpch-extension"
        wanted = [f"duckdb{name}=={TPCH_EXTENSION_VERSION}" for name in ("", "-extension-tpch")]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade"]
        subprocess.run([*pip, "--target", str(packages), *wanted], check=True)
        environment = os.environ | {"PYTHONPATH": str(packages)}
        dump = subprocess.check_output([sys.executable, "-c", DUMP_TPCH], env=environment)
        texts.write_bytes(dump)
    dumped = json.loads(texts.read_text())
    answers = {
        f"Q{number}": [line.split("|") for line in answer.splitlines()[1:]]
        for number, _, answer in dumped["answers"]
        if scale == 1
    }
    return Workload("TPC-H", {f"Q{number}": sql for number, sql in dumped["queries"]}, answers)


def load(name: str, scale: float) -> Workload:
    if name == "tpch":
        return tpch(scale)
    return Workload("Scans", SCANS) if name == "scans" else Workload("Hard scans", HARD_SCANS)

"""Runs one script of cache statements and hints on Spark and on Firesteel, and compares them."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path

from answers import difference
from engines import Firesteel, Rows, Runner, build_firesteel

SCRIPT = Path(__file__).with_name("spark.sql")
DIFFERS = "-- differs:"
TABLES = {
    "t": "SELECT id, id % 10 AS k, id * id % 97 AS v FROM range(1000)",
    "d": "SELECT id AS k, concat('name ', id) AS name FROM range(3, 13)",
}


@contextmanager
def open_spark(folder: Path) -> Iterator[Runner]:
    """Spark in local mode, with the tables written to `folder`/tables."""
    settings = {
        "spark.master": "local[2]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.log.level": "ERROR",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    # By name, so that checking the types here does not need a package of half a gigabyte.
    session = import_module("pyspark.sql").SparkSession.builder.config(map=settings).getOrCreate()
    try:
        for name, query in TABLES.items():
            path = str(folder / "tables" / name)
            session.sql(query).coalesce(1).write.parquet(path)
            session.sql(f"CREATE TABLE {name} USING parquet LOCATION '{path}'")
        yield lambda sql: [tuple(row) for row in session.sql(sql).collect()]
    finally:
        session.stop()


def compare(sql: str, ours: Rows, theirs: Rows) -> str | None:
    found = difference(ours, theirs)
    if DIFFERS in sql:
        return None if found else "the answers were expected to differ"
    return found


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run spark", description=__doc__)
    parser.add_argument("--binary", type=Path, help="by default, a release build is made")
    binary = parser.parse_args().binary or build_firesteel()
    statements = [sql.strip() for sql in SCRIPT.read_text().split(";\n") if sql.strip()]
    faults, queries = [], 0
    with (
        tempfile.TemporaryDirectory() as folder,
        open_spark(Path(folder)) as spark,
        closing(Firesteel(binary, Path(folder) / "tables", "parquet", False)) as firesteel,
    ):
        for sql in statements:
            (_, ours), theirs = firesteel.run(sql), spark(sql)
            # Spark's SET gives a row.
            if "SET " not in sql and (ours or theirs):
                queries += 1
                faults += [f"{sql}\n    {fault}" for fault in [compare(sql, ours, theirs)] if fault]
    print("\n".join(faults) or f"All {queries} answers agree, or differ as documented.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

"""TPC-DS. The data and the 99 texts are those of DuckDB's extension."""

from functools import partial
from pathlib import Path

import generated

WRITE_TABLES = """
duckdb.execute("CALL dsdgen(sf = {scale})")
for (table,) in duckdb.sql("SHOW TABLES").fetchall():
    duckdb.table(table).write_parquet(table + ".parquet")
"""


def data(scale: float) -> Path:
    write = partial(generated.run_with_extension, "tpcds", WRITE_TABLES.format(scale=scale))
    return generated.folder(f"tpcds-sf{scale:g}", write)


def queries() -> dict[str, str]:
    return generated.queries_of("tpcds")

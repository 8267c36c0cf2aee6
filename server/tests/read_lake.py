"""Attaches a catalog in DuckDB, and answers the queries on stdin, one a line.

An answer is the number of rows and then the rows, each ended by a NUL, which no stored text has.
"""

import importlib.resources
import sys
from pathlib import Path

import duckdb

connection = duckdb.connect(config={"autoinstall_known_extensions": False})
for name in ["sqlite_scanner", "ducklake"]:
    package = Path(str(importlib.resources.files(f"duckdb_extension_{name}")))
    connection.load_extension(str(next(package.rglob("*.duckdb_extension"))))
connection.execute("SET TimeZone = 'UTC'")
connection.execute(f"ATTACH 'ducklake:sqlite:{sys.argv[1]}' AS lake (READ_ONLY)")
connection.execute("USE lake.public")
for sql in sys.stdin:
    rows = connection.sql(sql).project("coalesce(COLUMNS(*)::VARCHAR, 'NULL')").fetchall()
    for record in [str(len(rows)), *map("|".join, rows)]:
        sys.stdout.buffer.write(record.encode() + b"\0")
    sys.stdout.flush()

"""Web analytics: a log of 10 million hits at scale 1, and the questions that are asked of one."""

import re
from functools import partial
from pathlib import Path

import generated

HITS = 10_000_000
SEED = 20240301
GENERATOR = Path(__file__).with_name("web_data.sql")
QUERIES = Path(__file__).with_name("web_queries.sql")


def write_tables(hits: int, folder: Path) -> None:
    import duckdb

    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(f"CREATE MACRO hit_count() AS {hits}; CREATE MACRO seed() AS {SEED}")
        connection.execute(GENERATOR.read_text())
        for table in ["hits", "campaigns"]:
            connection.table(table).write_parquet(str(folder / f"{table}.parquet"))


def data(scale: float) -> Path:
    return generated.folder(f"web-sf{scale:g}", partial(write_tables, round(HITS * scale)))


def queries() -> dict[str, str]:
    _, *parts = re.split(r"^-- name: (.+)\n", QUERIES.read_text(), flags=re.MULTILINE)
    return dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))

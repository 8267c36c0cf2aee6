"""CSV, JSON and many small files, against DuckDB: scans, loads and exports."""

import os
import shutil
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import generated
import tpch
import web
from engines import Firesteel, Server
from peers import Peer
from report import print_header, print_row, print_times, print_times_header, ratio
from writes import LINEITEM, LINEITEM_SUMMARY, best, disagreements, seconds_of

SMALL_FILES = 5000
PRICES = """
    SELECT l_returnflag, count(*), sum(l_quantity), max(l_extendedprice), min(l_shipdate)
    FROM {} WHERE l_discount > 0.02 GROUP BY 1 ORDER BY 1"""
ORDERS = "SELECT o_orderstatus, count(*), max(o_totalprice) FROM {} GROUP BY 1 ORDER BY 1"
EVERY_COLUMN = "every column"
# Each file, with the function that reads it and a query.
SCANS = [
    ("lineitem.csv", "read_csv", PRICES),
    ("lineitem.csv", "read_csv", EVERY_COLUMN),
    ("hits.csv", "read_csv", EVERY_COLUMN),
    ("orders.csv.gz", "read_csv", ORDERS),
    ("lineitem.json", "read_json", PRICES),
    ("hits.json", "read_json", EVERY_COLUMN),
    ("orders.json.zst", "read_json", ORDERS),
    ("small-parquet/*.parquet", "read_parquet", ORDERS),
    ("small-csv/*.csv", "read_csv", ORDERS),
    ("small-json/*.json", "read_json", ORDERS),
]
EXPORTS = {
    "Parquet": "(FORMAT parquet)",
    "CSV": "(FORMAT csv, HEADER)",
    "JSON": "(FORMAT json)",
    "Parquet, by l_shipmode": "(FORMAT parquet, PARTITION_BY (l_shipmode))",
}


def write_files(scale: float, folder: Path) -> None:
    import duckdb

    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        for table in ["lineitem", "orders"]:
            connection.read_parquet(str(tpch.data(scale) / f"{table}.parquet")).create(table)
        hits = connection.read_parquet(str(web.data(scale) / "hits.parquet"))
        hits.limit(round(1_000_000 * scale)).create("hits")
        for name in {name for name, _, _ in SCANS if "/" not in name}:
            connection.execute(f"COPY {name.split('.')[0]} TO '{folder / name}'")
        rows = round(1_500_000 * scale) // SMALL_FILES
        for form in ["parquet", "csv", "json"]:
            (folder / f"small-{form}").mkdir()
            for number in range(SMALL_FILES):
                some = (
                    f"FROM orders WHERE rowid >= {number * rows} AND rowid < {(number + 1) * rows}"
                )
                connection.execute(f"COPY ({some}) TO '{folder}/small-{form}/{number}.{form}'")


def query_of(template: str, source: str, server: Server) -> str:
    if template != EVERY_COLUMN:
        return template.format(source)
    server.run(f"SELECT * FROM {source} LIMIT 0")
    flags = {"bool": "::int"}
    values = [
        f'max("{own.name}"{flags.get(own.type_display, "")})'
        for own in server.cursor.description or []
    ]
    return f"SELECT {', '.join(values)} FROM {source}"


def run_after(server: Server, setup: str, sql: str) -> float:
    server.run(setup)
    return server.run(sql)[0]


def measure_scans(ours: Server, theirs: Peer, data: Path, runs: int) -> list[str]:
    """A first read includes the survey of every row. DuckDB keeps nothing of these files."""
    stages = ["First read", "Surveyed", "Read again"]
    print_header("Scans of files", ["DuckDB ms", *stages])
    faults = []
    for name, function, template in SCANS:
        sql = query_of(template, f"{function}('{data / name}')", ours)
        uncached = "SET firesteel.storage_cache = off"
        setups = [f"{uncached}; REFRESH '{data}'", uncached, f"RESET ALL; {sql}; {sql}"]
        trials = [partial(run_after, ours, setup, sql) for setup in setups]
        peer, *own = best(runs, [partial(time_of, theirs, sql), *trials])
        label = f"`{name}`" + (f", {template}" if template == EVERY_COLUMN else "")
        print_row(label, [f"{peer * 1000:.0f}", *(ratio(seconds, peer) for seconds in own)])
        faults += disagreements(label, [ours, theirs], sql)
    return faults


def time_of(engine: Server | Peer, sql: str) -> float:
    return engine.run(sql)[0]


def export(engine: Server | Peer, query: str, target: Path, options: str) -> float:
    """DuckDB's time includes a sync, as Firesteel's does."""
    shutil.rmtree(target, ignore_errors=True)
    target.unlink(missing_ok=True)
    os.sync()
    seconds = time_of(engine, f"COPY ({query}) TO '{target}' {options}")
    return seconds + (seconds_of(os.sync) if isinstance(engine, Peer) else 0)


def measure_writes(ours: Server, theirs: Peer, data: Path, runs: int) -> list[str]:
    print_times_header("Loads and exports of lineitem", [ours.name, theirs.name])
    faults = []
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "out")
        for name in ["lineitem.csv", "lineitem.json"]:
            setup = f"CREATE OR REPLACE TABLE loaded {LINEITEM}"
            trials = [
                partial(run_after, ours, setup, f"COPY INTO loaded FROM '{data / name}'"),
                partial(export, theirs, f"FROM '{data / name}'", target, EXPORTS["Parquet"]),
            ]
            print_times(f"COPY INTO, `{name}`", best(runs, [*trials]))
            summaries = map(LINEITEM_SUMMARY.format, ["loaded", "lineitem"])
            faults += disagreements(f"COPY INTO, {name}", [ours, theirs], *summaries)
        for label, options in EXPORTS.items():
            engines: list[Server | Peer] = [theirs, ours]
            trials = [partial(export, own, "TABLE lineitem", target, options) for own in engines]
            print_times(f"COPY TO, {label}", best(runs, [*trials])[::-1])
            source = f"read_{label.split(',')[0].lower()}('{target}')"
            summaries = map(LINEITEM_SUMMARY.format, [source, "lineitem"])
            faults += disagreements(f"COPY TO, {label}", [ours, theirs], *summaries)
    return faults


def measure(binary: Path, scale: float, runs: int) -> list[str]:
    """Prints the tables, and gives the disagreements."""
    data = generated.folder(f"files-sf{scale:g}", partial(write_files, scale))
    with (
        closing(Firesteel(binary, tpch.data(scale), "parquet", extended=False)) as ours,
        closing(Peer("DuckDB", tpch.data(scale), False)) as theirs,
    ):
        faults = measure_writes(ours, theirs, data, runs)
        return faults + measure_scans(ours, theirs, data, runs)

"""Writes, with every commit synced: against PostgreSQL, and against DuckDB writing Parquet."""

import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from answers import difference
from engines import Firesteel, PostgreSQL, Server, postgresql_program
from peers import Peer
from report import print_header, print_row, print_times, print_times_header

LINEITEM = """(
    l_orderkey bigint, l_partkey bigint, l_suppkey bigint, l_linenumber int,
    l_quantity numeric(15, 2), l_extendedprice numeric(15, 2), l_discount numeric(15, 2),
    l_tax numeric(15, 2), l_returnflag text, l_linestatus text, l_shipdate date, l_commitdate date,
    l_receiptdate date, l_shipinstruct text, l_shipmode text, l_comment text)"""
LINEITEM_SUMMARY = """
    SELECT count(*), sum(l_quantity), sum(l_extendedprice), max(l_shipdate), sum(length(l_comment))
    FROM {}"""
ACCOUNTS = "(id bigint {}, balance int, note text)"
ACCOUNTS_SUMMARY = "SELECT count(*), sum(id), sum(balance) FROM {}"
TURN_COMMITS = 200
FORMATS = ["csv", "text", "binary"]
BULK = {
    "UPDATE a seventh": "UPDATE loaded SET l_quantity = l_quantity + 1 WHERE l_shipmode = 'AIR'",
    "DELETE a seventh": "DELETE FROM loaded WHERE l_shipmode = 'MAIL'",
}
# On a keyed table as long as lineitem, whose keys are even. Each is given a random one.
POINTS = {
    "INSERT": "INSERT INTO large VALUES ($1::bigint + 1, 0, 'new')",
    "UPDATE": "UPDATE large SET balance = balance + 1 WHERE id = $1",
    "Upsert": """
        INSERT INTO large VALUES ($1, 1, 'new')
        ON CONFLICT (id) DO UPDATE SET balance = large.balance + 1""",
}


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def best(runs: int, trials: list[Callable[[], float]]) -> list[float]:
    """The least seconds of each trial. They take turns, so that a slow spell hits them all."""
    rounds = [[trial() for trial in trials] for _ in range(runs)]
    return [min(own) for own in zip(*rounds, strict=True)]


def disagreements(label: str, engines: Iterable[Server | Peer], *queries: str) -> list[str]:
    """Each of two engines answers its own query, or both the only one."""
    ours, theirs = engines
    found = difference(ours.run(queries[0])[1], theirs.run(queries[-1])[1])
    return [f"{label}, against {theirs.name}: {found}"] if found else []


def copy(server: Server, clause: str) -> float:
    """Through psql, as Python would be slower than either server."""
    command = [postgresql_program("psql"), "-Xq", "-c", f"\\copy {clause}", server.url]
    return seconds_of(partial(subprocess.check_call, command))


def load(source: Path, form: str, server: Server) -> float:
    server.run(f"DROP TABLE IF EXISTS loaded; CREATE TABLE loaded {LINEITEM}")
    # The last load's writes must not slow this one.
    os.sync()
    return copy(server, f"loaded FROM '{source}' (FORMAT {form})")


def measure_bulk(servers: list[Server], runs: int) -> list[str]:
    print_times_header("Bulk writes of lineitem", [server.name for server in servers])
    faults, summary = [], LINEITEM_SUMMARY.format("loaded")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "lineitem")
        for form in FORMATS:
            copy(servers[0], f"(SELECT * FROM lineitem) TO '{source}' (FORMAT {form})")
            loads = best(runs, [partial(load, source, form, server) for server in servers])
            print_times(f"COPY in, {form}", loads)
            faults += disagreements(f"COPY in, {form}", servers, summary)
    for form in FORMATS:
        clause = f"loaded TO '{os.devnull}' (FORMAT {form})"
        print_times(f"COPY out, {form}", best(runs, [partial(copy, s, clause) for s in servers]))
    # Once each, as a second run would meet another table.
    for label, sql in BULK.items():
        print_times(label, [server.run(sql)[0] for server in servers])
        faults += disagreements(label, servers, summary)
    return faults


def commit_seconds(server: Server, sql: str, keys: Iterable[int], prepared: bool) -> float:
    """It calls libpq itself, so that little of the time is the client's."""
    libpq, text = server.connection.pgconn, sql.encode()
    values = [str(key).encode() for key in keys]
    if prepared:
        libpq.prepare(b"", text)
    start = time.perf_counter()
    for value in values:
        result = (
            libpq.exec_prepared(b"", [value])
            if prepared
            else libpq.exec_(text.replace(b"$1", value))
        )
        if result.command_tuples != 1:
            raise RuntimeError(f"{server.name} failed in {sql}: {result.error_message!r}")
    return time.perf_counter() - start


def commit_rates(
    servers: list[Server], sql: str, keys: Sequence[int], prepared: bool
) -> list[float]:
    """Commits a second. The servers take turns, so that a slow spell of the disk hits them all."""
    turns = [keys[start : start + TURN_COMMITS] for start in range(0, len(keys), TURN_COMMITS)]
    seconds = [[commit_seconds(own, sql, turn, prepared) for own in servers] for turn in turns]
    return [len(keys) / sum(own) for own in zip(*seconds, strict=True)]


def print_rates(label: str, rates: list[float]) -> None:
    print_row(label, [f"{rate:,.0f}" for rate in rates] + [f"{rates[0] / rates[1]:.2f}x"])


def measure_commits(servers: list[Server], commits: int) -> list[str]:
    names = [server.name for server in servers]
    print_header("Single-row commits a second", [*names, f"Against {names[1]}"])
    faults = []
    # The last span is long, so that it pays its share of moving rows into files.
    marks = [0, commits // 1000, commits // 100, commits - commits // 10, commits]
    spans = list(map(range, marks, marks[1:]))
    for key, prepared in [(key, own) for key in ["", "PRIMARY KEY"] for own in [False, True]]:
        label = f"INSERT, {'prepared' if prepared else 'simple'}, {'keyed' if key else 'no key'}"
        for server in servers:
            server.run(f"DROP TABLE IF EXISTS small; CREATE TABLE small {ACCOUNTS.format(key)}")
        os.sync()
        for span in spans:
            sql = "INSERT INTO small VALUES ($1, 100, 'a short note')"
            rates = commit_rates(servers, sql, span, prepared)
            if span in spans[1::2] and span:
                print_rates(f"{label}, {span.start:,} to {span.stop:,}", rates)
        faults += disagreements(label, servers, ACCOUNTS_SUMMARY.format("small"))

    rows = int(str(servers[0].rows("SELECT count(*) FROM lineitem")[0][0]))
    for server in servers:
        server.run(f"CREATE TABLE large {ACCOUNTS.format('PRIMARY KEY')}")
        server.run(f"INSERT INTO large SELECT 2 * n, 100, 'old' FROM generate_series(1, {rows}) n")
    os.sync()
    for seed, (label, sql) in enumerate(POINTS.items()):
        keys = random.Random(seed).sample(range(2, 2 * rows, 2), min(commits // 50 + 1, rows - 1))
        rates = commit_rates(servers, sql, keys, prepared=True)
        print_rates(f"{label}, prepared, among {rows:,} keys", rates)
        faults += disagreements(label, servers, ACCOUNTS_SUMMARY.format("large"))
    return faults


def measure(binary: Path, data: Path, runs: int, commits: int) -> list[str]:
    """Prints the tables against PostgreSQL, and gives the disagreements."""
    with (
        closing(Firesteel(binary, data, "parquet-again", extended=False)) as ours,
        closing(PostgreSQL()) as theirs,
    ):
        # Commits come first, while PostgreSQL has no dead rows to vacuum.
        return measure_commits([ours, theirs], commits) + measure_bulk([ours, theirs], runs)


def create_table(server: Server) -> float:
    server.run("DROP TABLE IF EXISTS written")
    return server.run("CREATE TABLE written AS SELECT * FROM lineitem")[0]


def write_parquet(duckdb: Peer, path: Path) -> float:
    path.unlink(missing_ok=True)
    seconds, _ = duckdb.run(f"COPY lineitem TO '{path}'")
    with path.open("rb") as file:
        return seconds + seconds_of(partial(os.fsync, file))


def measure_create_table_as(binary: Path, data: Path, runs: int, modes: list[str]) -> list[str]:
    print_times_header("CREATE TABLE AS, of lineitem", [Firesteel.name, "DuckDB"])
    faults = []
    for mode in modes:
        with (
            closing(Firesteel(binary, data, mode, extended=False)) as ours,
            closing(Peer("DuckDB", data, mode == "cached")) as theirs,
            tempfile.TemporaryDirectory() as folder,
        ):
            path = Path(folder, "written.parquet")
            times = best(runs, [partial(create_table, ours), partial(write_parquet, theirs, path)])
            print_times(f"From {mode}", times)
            queries = [LINEITEM_SUMMARY.format(table) for table in ["written", f"'{path}'"]]
            faults += disagreements(f"CREATE TABLE AS, {mode}", [ours, theirs], *queries)
    return faults

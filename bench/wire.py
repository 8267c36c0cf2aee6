"""What drivers and BI tools wait for, against PostgreSQL: results, round trips and reflection."""

import os
import random
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import sqlalchemy
from psycopg import pq

from engines import Firesteel, PostgreSQL, Server
from report import print_header, print_times, print_times_header
from writes import best, disagreements, print_rates, seconds_of

ROWS = 1_000_000
TABLES = 2000
CALLS = 5000
ORDERS = f"""
    CREATE TABLE orders (id bigint PRIMARY KEY, customer int, amount numeric(12, 2),
        weight float8, placed timestamptz, due date, status text, note text);
    INSERT INTO orders
    SELECT n, n * 7919 % 50000, n * 104729 % 1000000 / 100.0, n % 9973 / 8.0,
        timestamptz '2024-01-01 00:00Z' + n * interval '31 seconds',
        date '2024-01-01' + (n % 700)::int,
        (ARRAY['new', 'paid', 'shipped'])[1 + n % 3], md5(n::text)
    FROM generate_series(1::bigint, {ROWS}) n"""
PREPARED = {
    "SELECT $1 + 1": "SELECT $1 + 1",
    "Look-up by key": "SELECT customer, amount, status FROM orders WHERE id = $1",
}


def fetch_seconds(server: Server, form: pq.Format) -> float:
    """It calls libpq itself, and makes no Python values, so that the client costs little."""
    start = time.perf_counter()
    result = server.connection.pgconn.exec_params(b"SELECT * FROM orders", [], result_format=form)
    seconds = time.perf_counter() - start
    if result.ntuples != ROWS:
        raise RuntimeError(f"{server.name} gave {result.ntuples} rows: {result.error_message!r}")
    return seconds


def stream_seconds(server: Server, form: pq.Format) -> float:
    """The same in parts, so that the client need not find memory for the whole result."""
    libpq, rows, start = server.connection.pgconn, 0, time.perf_counter()
    libpq.send_query_params(b"SELECT * FROM orders", [], result_format=form)
    libpq.set_chunked_rows_mode(1000)
    while result := libpq.get_result():
        rows += result.ntuples
    if rows != ROWS:
        raise RuntimeError(f"{server.name} gave {rows} rows")
    return time.perf_counter() - start


def call_seconds(server: Server, sql: str, values: Sequence[bytes]) -> float:
    libpq = server.connection.pgconn
    libpq.prepare(b"", sql.encode())
    start = time.perf_counter()
    for value in values:
        if libpq.exec_prepared(b"", [value]).ntuples != 1:
            raise RuntimeError(f"{server.name} failed in {sql}")
    return time.perf_counter() - start


def reflect(server: Server, one_by_one: bool) -> None:
    engine = sqlalchemy.create_engine(server.url, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        metadata = sqlalchemy.MetaData(schema="many")
        if one_by_one:
            for number in range(0, TABLES, 20):
                sqlalchemy.Table(f"t{number}", metadata, autoload_with=connection)
        else:
            metadata.reflect(connection)
    columns = sum(len(table.columns) for table in metadata.tables.values())
    if columns != 5 * (TABLES // 20 if one_by_one else TABLES):
        raise RuntimeError(f"{server.name} left out some columns")


def measure(binary: Path, runs: int) -> list[str]:
    """Prints the tables, and gives the disagreements."""
    with (
        closing(Firesteel(binary, None, "cached", extended=False)) as ours,
        closing(PostgreSQL()) as theirs,
    ):
        # PostgreSQL offers no TLS by default, and Firesteel does.
        ours.connection.close()
        Server.__init__(ours, f"{ours.url}?sslmode=disable", extended=False)
        servers: list[Server] = [ours, theirs]
        names = [server.name for server in servers]
        for server in servers:
            server.run(ORDERS)
            server.run("CREATE SCHEMA many")
            for number in range(TABLES):
                columns = "id int PRIMARY KEY, name text NOT NULL, made date, n bigint DEFAULT 0"
                server.run(f"CREATE TABLE many.t{number} ({columns}, amount numeric(10, 2))")
        ours.run("CACHE TABLE orders")
        theirs.run("VACUUM ANALYZE")
        os.sync()

        print_times_header("Results and reflection", names)
        for how, fetch in [("whole", fetch_seconds), ("streamed", stream_seconds)]:
            for form in pq.Format:
                trials = [partial(fetch, server, form) for server in servers]
                print_times(f"{ROWS:,} rows, {form.name.lower()}, {how}", best(runs, [*trials]))
        for label, one_by_one in [("all at once", False), ("100 one by one", True)]:
            trials = [partial(seconds_of, partial(reflect, own, one_by_one)) for own in servers]
            print_times(f"Reflecting {TABLES:,} tables, {label}", best(runs, [*trials]))

        print_header("Prepared statements a second", [*names, f"Against {theirs.name}"])
        keys = [str(key).encode() for key in random.Random(0).sample(range(1, ROWS), CALLS)]
        for label, sql in PREPARED.items():
            times = best(runs, [partial(call_seconds, server, sql, keys) for server in servers])
            print_rates(label, [CALLS / seconds for seconds in times])
        return disagreements(
            "The orders", servers, "SELECT * FROM orders WHERE id < 99 ORDER BY id"
        )

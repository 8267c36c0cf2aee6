"""Firesteel alone under pressure: short of memory, beside heavy queries, and being interrupted."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

import tpch
from answers import difference
from engines import Firesteel, Server, peak_bytes
from peers import Peer
from report import print_header, print_row

MEGABYTE = 1 << 20
PAIRS = "lineitem a JOIN lineitem b USING (l_orderkey)"
# Each holds most of the largest table at once.
SPILLING = {
    "large join": f"SELECT count(*), max(a.l_comment || b.l_comment) FROM {PAIRS}",
    "skewed join": """
        SELECT /*+ BROADCAST(a) */ count(*), max(l_comment) FROM (SELECT least(l_orderkey, 2) k,
        l_comment FROM lineitem) a FULL JOIN orders ON k = o_orderkey""",
    "many groups": "SELECT max(n) FROM (SELECT count(*) n FROM lineitem GROUP BY l_comment) g",
    "large sort": """
        SELECT l_comment FROM lineitem ORDER BY l_comment, l_orderkey LIMIT 3 OFFSET 5000000""",
    "many windows": """
        SELECT sum(r), max(l_comment) FROM (SELECT l_comment,
        rank() OVER (PARTITION BY l_partkey ORDER BY l_comment) r FROM lineitem) w""",
    "skewed window": """
        SELECT sum(r), max(l_comment) FROM (SELECT l_comment,
        rank() OVER (PARTITION BY l_returnflag ORDER BY l_comment) r FROM lineitem) w""",
    "one window": """
        SELECT max(total), max(l_comment) FROM (SELECT l_comment,
        sum(l_quantity) OVER () total FROM lineitem) w""",
}
SHORT = "SELECT n_name, count(*) FROM supplier JOIN nation ON s_nationkey = n_nationkey GROUP BY 1"
ENDLESS = f"SELECT sum(a.l_quantity * b.l_tax) FROM {PAIRS.replace('l_orderkey', 'l_suppkey')}"
INTERRUPTED = {
    "scan": "SELECT max(md5(md5(l_comment))) FROM lineitem",
    "hash join": ENDLESS,
    "join's table": f"SELECT max(a.l_comment) FROM {PAIRS.replace('l_orderkey', 'l_comment')}",
    "cross join": "SELECT count(*) FROM lineitem, orders",
    "nested loop": "SELECT count(*) FROM orders, part WHERE o_totalprice + p_retailprice < 0",
    "merge join": ENDLESS.replace("SELECT", "SELECT /*+ MERGE(a) */"),
    "aggregate": "SELECT count(*) FROM (SELECT DISTINCT l_comment, l_shipdate FROM lineitem) g",
    "ordered aggregate": "SELECT length(string_agg(l_comment, '' ORDER BY l_tax)) FROM lineitem",
    "sort": SPILLING["large sort"],
    "window": SPILLING["skewed window"],
    "window frame": """
        SELECT max(s) FROM (SELECT sum(l_tax::float8) OVER (ORDER BY l_orderkey
        ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) s FROM lineitem WHERE l_tax = 0) w""",
    "recursion": "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT max(n) FROM r",
    "slow function": "SELECT max(length(md5(repeat(l_comment, 200)))) FROM lineitem",
    "planning": "WITH t0 AS (SELECT 1 a), "
    + ", ".join(f"t{n + 1} AS NOT MATERIALIZED (SELECT x.a FROM t{n} x, t{n} y)" for n in range(14))
    + " SELECT * FROM t14",
}


def memory(
    binary: Path, scale: float, limit: str, queries: dict[str, str], modes: list[str]
) -> list[str]:
    """Runs each query twice, so that the storage cache has its part."""
    data, faults = tpch.data(scale), []
    with closing(Peer("DuckDB", data, cached=False)) as duckdb:
        expected = {label: duckdb.run(sql)[1] for label, sql in queries.items()}
    for mode in modes:
        print_header(f"TPC-H SF{scale:g} under {limit}, {mode}", ["First s", "Second s", "Peak MB"])
        with closing(Firesteel(binary, data, mode, False, ["--memory-limit", limit])) as engine:
            print_row("Loading", ["", "", f"{peak_bytes(engine.pid) / MEGABYTE:.0f}"])
            for label, sql in queries.items():
                runs = [engine.run(sql) for _ in range(2)]
                found = (difference(rows, expected[label]) for _, rows in runs)
                faults += [f"{label}, {mode}, under {limit}: {own}" for own in found if own]
                peak = f"{peak_bytes(engine.pid) / MEGABYTE:.0f}"
                print_row(label, [*(f"{seconds:.2f}" for seconds, _ in runs), peak])
    return faults


@contextmanager
def beside(url: str, sql: str, count: int) -> Iterator[None]:
    """Keeps `count` clients running `sql`."""
    import psycopg

    def run(client: Server) -> None:
        with closing(client.connection), suppress(psycopg.errors.QueryCanceled):
            while True:
                client.rows(sql)

    clients = [Server(url, False) for _ in range(count)]
    with ThreadPoolExecutor(max(count, 1)) as pool:
        running = [pool.submit(run, client) for client in clients]
        time.sleep(1 if count else 0)
        yield
        for client, task in zip(clients, running, strict=True):
            while not task.done():
                with suppress(psycopg.OperationalError):
                    client.connection.cancel_safe()
                time.sleep(0.05)
            task.result()


def percentiles(action: Callable[[], object], count: int) -> list[str]:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        action()
        times.append((time.perf_counter() - start) * 1000)
    cuts = statistics.quantiles(times, n=100)
    return [f"{cuts[49]:.1f}", f"{cuts[98]:.1f}"]


def latency(engine: Firesteel) -> None:
    print_header("Beside heavy queries, ms", ["Query p50", "Query p99", "Login p50", "Login p99"])
    heavy = {"nothing": (ENDLESS, 0), "a join": (ENDLESS, 1), "32 joins": (ENDLESS, 32)}
    heavy |= {f"a {label}": (INTERRUPTED[label], 1) for label in ["scan", "sort", "slow function"]}
    for label, (sql, count) in heavy.items():
        with beside(engine.url, sql, count):
            queries = percentiles(lambda: engine.rows(SHORT), 1000)
            logins = percentiles(lambda: Server(engine.url, False).connection.close(), 100)
        print_row(label, queries + logins)


def throughput(engine: Firesteel) -> None:
    """The same 704 queries, shared between the clients."""
    queries = list(tpch.queries().values())

    def run(rounds: range) -> None:
        client = Server(engine.url, False)
        with closing(client.connection):
            for number in rounds:
                for step in range(len(queries)):
                    client.rows(queries[(number + step) % len(queries)])

    print_header("TPC-H throughput", ["Queries a second"])
    for clients in [1, 32]:
        start = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(run, [range(first, 32, clients) for first in range(clients)]))
        rate = 32 * len(queries) / (time.perf_counter() - start)
        print_row(f"{clients} at once", [f"{rate:.1f}"])


def interrupt(engine: Firesteel, sql: str, delay: float) -> tuple[float, float]:
    """The seconds from a cancel to its error, and the processor time that the server used since."""
    import psycopg

    process, sent = psutil.Process(engine.pid), []

    def cancel() -> None:
        sent.append((time.perf_counter(), sum(process.cpu_times()[:2])))
        engine.connection.cancel_safe()

    timer = threading.Timer(delay, cancel)
    timer.start()
    with suppress(psycopg.errors.QueryCanceled):
        engine.rows(sql)
    answered = time.perf_counter()
    timer.join()
    time.sleep(0.5)
    return max(answered - sent[0][0], 0), sum(process.cpu_times()[:2]) - sent[0][1]


def interruptions(engine: Firesteel) -> None:
    print_header("Cancelling, worst of four moments", ["Answer ms", "CPU ms after"])
    for label, sql in INTERRUPTED.items():
        tries = [interrupt(engine, sql, delay) for delay in [0.1, 0.25, 0.5, 1]]
        print_row(label, [f"{max(own) * 1000:.0f}" for own in zip(*tries, strict=True)])


def sharing(binary: Path, scale: float) -> None:
    with closing(Firesteel(binary, tpch.data(scale), "cached", False)) as engine:
        interruptions(engine)
        latency(engine)
        throughput(engine)

"""Times each query on Firesteel and its peers in turn, and checks that the answers agree."""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

import workloads
import writes
from answers import difference
from engines import PEERS, Engine, Firesteel, Peer, build_firesteel, peak_bytes
from report import print_header, print_row, print_times, print_times_header

MEGABYTE = 1 << 20
WORKLOADS = [*workloads.LOADERS, "writes"]
# Only in the last is the storage cache on, which serves a query from its third run.
MODES = ["cached", "parquet", "parquet-again"]
EXPENSIVE = "SELECT /*+ COALESCE(1) */ md5(md5(md5(l_comment))) AS digest FROM lineitem"


def measure(workload: workloads.Workload, mode: str, engines: list[Engine], runs: int) -> list[str]:
    """Prints a table of each engine's best times, and gives the disagreements."""
    names = [engine.name for engine in engines]
    print_times_header(f"{workload.name}, {mode}", names)
    faults: list[str] = []
    table: list[list[float]] = []
    for label, sql in workload.queries.items():
        rounds = [[engine.run(sql) for engine in engines] for _ in range(runs)]
        table.append([min(seconds for seconds, _ in own) for own in zip(*rounds, strict=True)])
        print_times(label, table[-1])
        for name, (_, theirs) in zip(names[1:], rounds[0][1:], strict=True):
            found = {difference(results[0][1], theirs) for results in rounds} - {None}
            faults += [f"{label}, {mode}, against {name}: {fault}" for fault in found]
    by_engine = list(zip(*table, strict=True))
    print_times("**Total**", [sum(times) for times in by_engine])
    print_times("**Geometric mean**", [statistics.geometric_mean(times) for times in by_engine])
    return faults


def busy_cores(engine: Engine, sql: str) -> float:
    """CPU time over wall time."""
    process = psutil.Process(engine.pid)
    before = process.cpu_times()
    seconds, _ = engine.run(sql)
    after = process.cpu_times()
    return (after.user + after.system - before.user - before.system) / seconds


def run_mode(mode: str, binary: Path, options: argparse.Namespace) -> list[str]:
    data, cached = workloads.tpch_data(options.scale), mode == "cached"
    with ExitStack() as stack:
        engines: list[Engine] = []
        starts, loaded = [], []
        for name in [Firesteel.name, *options.peers]:
            start = time.perf_counter()
            engine: Engine = (
                Peer(name, data, cached)
                if name in PEERS
                else Firesteel(binary, data, mode, options.extended)
            )
            engines.append(stack.enter_context(closing(engine)))
            starts.append(f"{time.perf_counter() - start:.2f}")
            loaded.append(f"{peak_bytes(engine.pid) / MEGABYTE:.0f}")
        faults = []
        for load in filter(None, map(workloads.LOADERS.get, options.workloads)):
            faults += measure(load(), mode, engines, options.runs)
        print_header(f"Resources, {mode}", [engine.name for engine in engines])
        print_row("Seconds to start and load", starts)
        print_row("Peak MB while loading", loaded)
        print_row("Peak MB in all", [f"{peak_bytes(e.pid) / MEGABYTE:.0f}" for e in engines])
        if cached:
            _, [[held]] = engines[0].run("SELECT sum(memory_bytes) FROM system.cache")
            print(f"\nFiresteel's cache holds {int(str(held)) / MEGABYTE:.0f} MB.")
            busy = busy_cores(engines[0], f"SELECT max(digest) FROM ({EXPENSIVE}) one")
            print(f"COALESCE(1) over an expensive projection keeps {busy:.2f} cores busy.")
        return faults


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="TPC-H scale factor (default: 1)")
    parser.add_argument("--runs", type=int, default=5, help="the best is shown (default: 5)")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument(
        "--extended", action="store_true", help="use prepared statements and binary results"
    )
    parser.add_argument(
        "--commits", type=int, default=100_000, help="single-row commits a table (default: 100000)"
    )
    parser.add_argument("--binary", type=Path, help="measure this, and build nothing")
    options = parser.parse_args()
    binary = options.binary or build_firesteel()
    faults = []
    if options.workloads != ["writes"]:
        faults += [fault for mode in options.modes for fault in run_mode(mode, binary, options)]
    if "writes" in options.workloads:
        data = workloads.tpch_data(options.scale)
        faults += writes.measure(binary, data, options.runs, options.commits)
        faults += writes.measure_create_table_as(binary, data, options.runs, options.modes)
    print("\n" + ("\n".join(faults) or "All answers agree."))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

"""Times each query on Firesteel and its peers in turn, and checks that the answers agree."""

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import psutil

import files
import pressure
import results
import tpch
import wire
import workloads
import writes
from engines import Engine, Firesteel, build_firesteel, cores
from measure import measure
from peers import PEERS, Peer, install_spark
from report import print_header, print_row
from results import Timings
from supervisor import Supervisor

MEGABYTE = 1 << 20
WORKLOADS = [*workloads.WORKLOADS, "files", "writes", "wire", "memory", "spilling", "sharing"]
# Only in the last is the storage cache on, which serves a query from its third run.
MODES = ["cached", "parquet", "parquet-again"]
EXPENSIVE = "SELECT /*+ COALESCE(1) */ md5(md5(md5(l_comment))) AS digest FROM lineitem"


def busy_cores(engine: Engine, sql: str) -> float:
    """CPU time over wall time."""
    process = psutil.Process(engine.pid)
    before = process.cpu_times()
    seconds, _ = engine.run(sql)
    after = process.cpu_times()
    return (after.user + after.system - before.user - before.system) / seconds


def print_resources(title: str, engines: list[Supervisor]) -> None:
    print_header(f"Resources, {title}", [engine.name for engine in engines])
    print_row("Seconds to start and load", [f"{e.start_seconds:.2f}" for e in engines])
    print_row("Peak MB while loading", [f"{e.loaded_bytes / MEGABYTE:.0f}" for e in engines])
    print_row("Peak MB in all", [f"{e.peak_bytes / MEGABYTE:.0f}" for e in engines])


def print_cache(firesteel: Engine, with_coalesce: bool) -> None:
    _, [[held]] = firesteel.run("SELECT sum(memory_bytes) FROM system.cache")
    print(f"\nFiresteel's cache holds {int(str(held)) / MEGABYTE:.0f} MB.")
    if with_coalesce:
        busy = busy_cores(firesteel, f"SELECT max(digest) FROM ({EXPENSIVE}) one")
        print(f"COALESCE(1) over an expensive projection keeps {busy:.2f} cores busy.")


def run_mode(
    mode: str, data: Path, work: dict[str, dict[str, str]], options: argparse.Namespace
) -> list[Timings]:
    """Loads one data set into every engine, and runs the workloads that read it."""
    cached = mode == "cached"
    starts: list[Callable[[], Engine]] = [
        partial(Firesteel, options.binary, data, mode, options.extended),
        *(partial(Peer, name, data, cached) for name in options.peers),
    ]
    with ExitStack() as stack:
        engines = [
            stack.enter_context(closing(Supervisor(start, options.time_limit))) for start in starts
        ]
        measured = [Timings(name, mode, options.scale, cores()) for name in work]
        for timings in measured:
            measure(timings, work[timings.workload], engines, options.runs)
        for engine in engines:
            engine.note_memory()
        for timings in measured:
            timings.peak_bytes = {engine.name: engine.peak_bytes for engine in engines}
        print_resources(f"{data.name}, {mode}", engines)
        if cached and engines[0].is_up:
            print_cache(engines[0].engine, with_coalesce="Scans" in work and not options.queries)
        return measured


def confine(parser: argparse.ArgumentParser, threads: int) -> None:
    """Keeps this process, and so every engine that it starts, to the same few cores."""
    if not hasattr(os, "sched_setaffinity"):
        parser.error("--threads needs Linux")
    if not 1 <= threads <= cores():
        parser.error(f"--threads must be from 1 to {cores()}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add(
        "--scale", type=float, default=1, help="TPC scale, or tens of millions of hits (default: 1)"
    )
    add("--runs", type=int, default=5, help="the best is shown (default: 5)")
    add("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    add("--queries", nargs="+", metavar="LABEL", help="run only these, such as Q1 or 'top pages'")
    add("--modes", nargs="+", choices=MODES, default=MODES)
    add("--peers", nargs="*", choices=list(PEERS), default=["DuckDB"], help="(default: DuckDB)")
    add("--threads", type=int, help="keep every engine to this many cores (default: all)")
    add("--time-limit", type=float, default=120, help="seconds a query may take (default: 120)")
    add("--extended", action="store_true", help="use prepared statements and binary results")
    add("--commits", type=int, default=100_000, help="single-row commits a table (default: 100000)")
    add("--memory-limit", default="256MB", help="for memory and spilling (default: 256MB)")
    add("--binary", type=Path, help="measure this, and build nothing")
    add("--json", type=Path, metavar="PATH", help="save the queries' times, for bench/chart.py")
    return parser


def main() -> int:
    parser = argument_parser()
    options = parser.parse_args()
    reads = [key for key in options.workloads if key in workloads.WORKLOADS]
    try:
        selection = workloads.select(reads, options.queries)
    except LookupError as error:
        parser.error(str(error))
    if "Spark" in options.peers:
        install_spark()
    binary = options.binary = options.binary or build_firesteel()
    folders = {data_set: data_set(options.scale) for data_set in selection}
    if options.threads is not None:
        confine(parser, options.threads)

    measured: list[Timings] = []
    for data_set, work in selection.items():
        for mode in options.modes:
            measured += run_mode(mode, folders[data_set], work, options)
            # As it goes, so that a long run that is interrupted leaves what it had.
            if options.json:
                results.save(options.json, measured)
    faults = [fault for timings in measured for fault in timings.faults]
    if "files" in options.workloads and not options.queries:
        faults += files.measure(binary, options.scale, options.runs)
    if "writes" in options.workloads and not options.queries:
        data = tpch.data(options.scale)
        faults += writes.measure(binary, data, options.runs, options.commits)
        faults += writes.measure_create_table_as(binary, data, options.runs, options.modes)
    if "wire" in options.workloads and not options.queries:
        faults += wire.measure(binary, options.runs)
    for key, queries in [("memory", tpch.queries), ("spilling", pressure.SPILLING.copy)]:
        if key in options.workloads and not options.queries:
            limit = options.memory_limit
            faults += pressure.memory(binary, options.scale, limit, queries(), options.modes)
    if "sharing" in options.workloads and not options.queries:
        pressure.sharing(binary, options.scale)
    print("\n" + ("\n".join(faults) or "All answers agree."))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

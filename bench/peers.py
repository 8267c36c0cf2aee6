"""Peers that are libraries. Each runs in a process of its own, so that its memory is its own."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from engines import Rows, Runner, cores, kill_family, tables, timed

PYSPARK = "pyspark==4.3.0"


def open_duckdb(data: Path, cached: bool) -> Runner:
    import duckdb

    # These two give PostgreSQL's answers.
    connection = duckdb.connect(config={"integer_division": True, "default_null_order": "postgres"})
    connection.execute("SET enable_progress_bar = false")
    # It would count the machine's cores, whichever of them it may use.
    connection.execute(f"SET threads = least({cores()}, current_setting('threads'))")
    for table in tables(data):
        relation = connection.read_parquet(str(table))
        if cached:
            relation.create(table.stem)
        else:
            relation.create_view(table.stem)
    return lambda sql: list(connection.execute(sql).fetchall())


def open_datafusion(data: Path, cached: bool) -> Runner:
    import datafusion

    # Otherwise 0.06 - 0.01 is a float, and TPC-H's answers are wrong.
    config = datafusion.SessionConfig({"datafusion.sql_parser.parse_float_as_decimal": "true"})
    context = datafusion.SessionContext(config)
    for table in tables(data):
        if cached:
            partitions = context.read_parquet(str(table)).collect_partitioned()
            context.register_record_batches(table.stem, [part for part in partitions if part])
        else:
            context.register_parquet(table.stem, str(table))

    def run(sql: str) -> Rows:
        batches = context.sql(sql).collect()
        columns = [[column.to_pylist() for column in batch.columns] for batch in batches]
        return [row for batch in columns for row in zip(*batch, strict=True)]

    return run


def install_spark() -> None:
    """It is half a gigabyte, so it is not among the requirements."""
    if not shutil.which("java") and "JAVA_HOME" not in os.environ:
        sys.exit("Spark needs Java 17 or later, such as Debian's default-jre-headless.")
    subprocess.check_call([sys.executable, "-m", "pip", "install", "--quiet", PYSPARK])


def open_spark(data: Path, cached: bool) -> Runner:
    """Spark in local mode, on loopback. Its planner and its shuffles have their defaults."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.master": "local[*]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        # The default, 1 GB, would leave most of a cached table on disk.
        "spark.driver.memory": f"{psutil.virtual_memory().total // 2 >> 20}m",
        "spark.log.level": "OFF",
        "spark.sql.ansi.doubleQuotedIdentifiers": "true",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    # By name, so that checking the types does not need the package.
    session = import_module("pyspark.sql").SparkSession.builder.config(map=settings).getOrCreate()
    for table in tables(data):
        session.read.parquet(str(table)).createTempView(table.stem)
        if cached:
            session.sql(f"CACHE TABLE {table.stem}")
    return lambda sql: [tuple(row) for row in session.sql(sql).collect()]


PEERS = {"DuckDB": open_duckdb, "DataFusion": open_datafusion, "Spark": open_spark}


def serve_peer(name: str, data: Path, cached: bool, scratch: str, pipe: Connection) -> None:
    """Answers each query with its time and rows, or with the text of its error."""
    os.chdir(scratch)
    os.environ["TMPDIR"] = os.environ["SPARK_LOCAL_DIRS"] = scratch
    runner = PEERS[name](data, cached)
    pipe.send(None)
    while (sql := pipe.recv()) is not None:
        try:
            pipe.send(timed(runner, sql))
        except Exception as error:
            pipe.send(str(error))


class Peer:
    """A library, timed inside the process that holds it."""

    def __init__(self, name: str, data: Path, cached: bool) -> None:
        self.name = name
        # What it spills goes here, as a process that is killed cannot clean up.
        self.scratch = tempfile.TemporaryDirectory()
        self.pipe, theirs = multiprocessing.Pipe()
        arguments = (name, data.resolve(), cached, self.scratch.name, theirs)
        spawn = multiprocessing.get_context("spawn")
        self.process = spawn.Process(target=serve_peer, args=arguments)
        self.process.start()
        self.pid = self.process.pid or 0
        theirs.close()
        self.pipe.recv()

    def run(self, sql: str) -> tuple[float, Rows]:
        self.pipe.send(sql)
        reply = self.pipe.recv()
        if isinstance(reply, str):
            raise RuntimeError(reply)
        seconds, rows = reply
        return seconds, rows

    def close(self) -> None:
        if self.process.is_alive():
            kill_family(self.pid)
        self.process.join()
        self.scratch.cleanup()

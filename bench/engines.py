"""What an engine under test is, and those that are reached over the wire."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import psutil

Rows = list[Sequence[object]]
Runner = Callable[[str], Rows]


class Engine(Protocol):
    name: str
    pid: int

    def run(self, sql: str) -> tuple[float, Rows]:
        """The seconds until all rows are Python values, and the rows."""

    def close(self) -> None: ...


def timed(runner: Runner, sql: str) -> tuple[float, Rows]:
    start = time.perf_counter()
    rows = runner(sql)
    return time.perf_counter() - start, rows


def peak_bytes(pid: int) -> int:
    """The most resident memory that a process has had; without /proc, what it has now."""
    status = Path(f"/proc/{pid}/status")
    found = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else int(psutil.Process(pid).memory_info().rss)


def cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def family(pid: int) -> list[psutil.Process]:
    """A process and its descendants, such as Spark's JVM."""
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def kill_family(pid: int) -> None:
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def tables(data: Path) -> list[Path]:
    return sorted(data.glob("*.parquet"))


def build_firesteel(how: str = "build --release") -> Path:
    command = ["cargo", *how.split(), "--locked", "--message-format=json-render-diagnostics"]
    output = subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)
    artifacts = [Path(json.loads(line).get("executable") or "") for line in output.splitlines()]
    return next(path for path in artifacts if path.stem == "firesteel")


class Server:
    """An engine that is reached over the wire."""

    name: str

    def __init__(self, url: str, extended: bool) -> None:
        import psycopg

        self.url = url
        self.connection = psycopg.connect(
            url, autocommit=True, prepare_threshold=0 if extended else None
        )
        self.cursor = self.connection.cursor(binary=extended)

    def rows(self, sql: str) -> Rows:
        self.cursor.execute(sql.encode())
        return list(self.cursor.fetchall()) if self.cursor.rownumber is not None else []

    def run(self, sql: str) -> tuple[float, Rows]:
        return timed(self.rows, sql)


class Firesteel(Server):
    """The release binary, over the wire. Only the Parquet mode changes a setting."""

    name = "Firesteel"

    def __init__(
        self, binary: Path, data: Path | None, mode: str, extended: bool, flags: Sequence[str] = ()
    ) -> None:
        password = secrets.token_hex(16)
        self.data_dir = tempfile.TemporaryDirectory()
        command = [
            binary,
            "serve",
            *([data] if data else []),
            "--listen",
            "127.0.0.1:0",
            "--data-dir",
            self.data_dir.name,
            *flags,
        ]
        environment = {"FIRESTEEL_PASSWORD": password, "FIRESTEEL_LOG": "warn"}
        self.server = subprocess.Popen(
            [str(word) for word in command], env=environment, stdout=subprocess.PIPE, text=True
        )
        self.pid = self.server.pid
        found = re.search(
            r"on (\S+:\d+)", self.server.stdout.readline() if self.server.stdout else ""
        )
        if not found:
            raise RuntimeError("Firesteel did not start")
        super().__init__(f"postgresql://firesteel:{password}@{found[1]}/firesteel", extended)
        if mode == "parquet":
            self.connection.execute("SET firesteel.storage_cache = off")
        for table in tables(data) if data and mode == "cached" else []:
            self.connection.execute(f"CACHE TABLE {table.stem}".encode())

    def close(self) -> None:
        self.connection.close()
        self.server.terminate()
        self.server.wait()
        self.data_dir.cleanup()


def postgresql_program(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    found = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=shutil.which(name))
    if not found:
        raise RuntimeError(f"this needs PostgreSQL's {name}")
    return str(found)


class PostgreSQL(Server):
    """A new cluster with default settings, so that each commit is synced."""

    name = "PostgreSQL"

    def __init__(self) -> None:
        password = secrets.token_hex(16)
        self.folder = tempfile.TemporaryDirectory()
        Path(self.folder.name, "password").write_text(password)
        # It refuses to run as root.
        self.user = "nobody" if os.getuid() == 0 else None
        if self.user:
            shutil.chown(self.folder.name, self.user)
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        login = ["--username=firesteel", "--auth=scram-sha-256", "--pwfile=password"]
        self.control("initdb", "--locale=C", "--encoding=UTF8", *login)
        self.control("pg_ctl", "start", "--log=log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        super().__init__(f"postgresql://firesteel:{password}@127.0.0.1:{port}/postgres", False)

    def control(self, program: str, *arguments: str) -> None:
        command = [postgresql_program(program), "--pgdata=data", *arguments]
        subprocess.check_output(command, cwd=self.folder.name, user=self.user)

    def close(self) -> None:
        self.connection.close()
        self.control("pg_ctl", "stop", "--mode=immediate")
        self.folder.cleanup()

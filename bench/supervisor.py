"""Keeps a run going when a query fails, takes too long, or brings its engine down."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from engines import Engine, Rows, family, kill_family, peak_bytes


@dataclass
class Answer:
    seconds: float
    rows: Rows


@dataclass
class Failure:
    reason: str
    timed_out: bool = False


class Supervisor:
    """An engine with a time limit.

    At the limit the engine is killed, since not every one can be relied on to cancel. It is
    started and loaded again for the next query, which thus meets it cold.
    """

    def __init__(self, start: Callable[[], Engine], limit: float) -> None:
        self.start, self.limit = start, limit
        began = time.perf_counter()
        self.engine = start()
        self.start_seconds = time.perf_counter() - began
        self.name = self.engine.name
        self.is_up = True
        self.peak_bytes = 0
        self.note_memory()
        self.loaded_bytes = self.peak_bytes

    def run(self, sql: str) -> Answer | Failure:
        if not self.is_up:
            self.engine, self.is_up = self.start(), True
        expired = threading.Event()
        watchdog = threading.Timer(self.limit, self.expire, [expired])
        watchdog.start()
        outcome: Answer | Failure
        try:
            outcome = Answer(*self.engine.run(sql))
        except Exception as error:
            outcome = Failure(str(error).strip().partition("\n")[0] or "the engine died")
        finally:
            watchdog.cancel()
            watchdog.join()
        if expired.is_set():
            self.close()
            return Failure(f"no answer in {self.limit:g} s", timed_out=True)
        if isinstance(outcome, Failure) and not self.responds():
            self.close()
        return outcome

    def expire(self, expired: threading.Event) -> None:
        expired.set()
        self.note_memory()
        kill_family(self.engine.pid)

    def responds(self) -> bool:
        try:
            self.engine.run("SELECT 1")
        except Exception:
            return False
        return True

    def note_memory(self) -> None:
        """Brings `peak_bytes` up to date. It spans restarts."""
        if self.is_up:
            with suppress(psutil.NoSuchProcess):
                held = sum(peak_bytes(process.pid) for process in family(self.engine.pid))
                self.peak_bytes = max(self.peak_bytes, held)

    def close(self) -> None:
        if self.is_up:
            self.is_up = False
            self.engine.close()

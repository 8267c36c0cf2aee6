"""Measured times, as `--json` saves them and `chart.py` reads them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Timings:
    """One workload in one mode."""

    workload: str
    mode: str
    scale: float
    threads: int
    # By query and then by engine, the time of every run. None stands for a failure.
    seconds: dict[str, dict[str, list[float] | None]] = field(default_factory=dict)
    # By engine, over all the workloads that ran on this data set in this mode.
    peak_bytes: dict[str, int] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def finished_by(self, engines: list[str]) -> list[list[float]]:
        """For each query that all of `engines` finished, the best time of each."""
        queries = [[query.get(name) for name in engines] for query in self.seconds.values()]
        return [[min(runs) for runs in query if runs] for query in queries if all(query)]


def save(path: Path, results: list[Timings]) -> None:
    path.write_text(json.dumps(list(map(asdict, results)), indent=1) + "\n")


def load(path: Path) -> list[Timings]:
    return [Timings(**fields) for fields in json.loads(path.read_text())]

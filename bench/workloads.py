"""The workloads. Each is a set of labelled queries, and the data that they read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import scans
import tpcds
import tpch
import web

# Gives a folder with a Parquet file for each table, at a scale.
DataSet = Callable[[float], Path]


@dataclass
class Workload:
    name: str
    data: DataSet
    queries: Callable[[], dict[str, str]]


WORKLOADS = {
    "tpch": Workload("TPC-H", tpch.data, tpch.queries),
    "tpch-params": Workload("TPC-H with other parameters", tpch.data, tpch.other_queries),
    "scans": Workload("Scans", tpch.data, lambda: scans.SCANS),
    "hard-scans": Workload("Hard scans", tpch.data, lambda: scans.HARD_SCANS),
    "round-trips": Workload("Round trips", tpch.data, lambda: scans.ROUND_TRIPS),
    "tpch-shuffled": Workload("TPC-H shuffled", tpch.shuffled_data, tpch.queries),
    "tpcds": Workload("TPC-DS", tpcds.data, tpcds.queries),
    "web": Workload("Web analytics", web.data, web.queries),
}

# By data set and then by the workload's name, the queries to run.
Selection = dict[DataSet, dict[str, dict[str, str]]]


def select(keys: list[str], labels: list[str] | None) -> Selection:
    """Those workloads' queries, or only those with `labels`, so that each data set loads once."""
    selection: Selection = {}
    unmatched = set(labels or [])
    for workload in [WORKLOADS[key] for key in keys]:
        queries = workload.queries()
        unmatched -= queries.keys()
        if wanted := {name: sql for name, sql in queries.items() if not labels or name in labels}:
            selection.setdefault(workload.data, {})[workload.name] = wanted
    if unmatched:
        raise LookupError(f"no query is labelled {', '.join(sorted(unmatched))}")
    return selection

"""Data sets and others' query texts are made on first use, and kept outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

HOME = Path(os.environ["FIRESTEEL_BENCH_DIR"])

# The newest DuckDB for which PyPI has each extension. It is older than the one that is timed.
EXTENSION_VERSIONS = {"tpch": "1.5.5", "tpcds": "2.0.0"}
LOAD_EXTENSION = """
import duckdb, json, pathlib, duckdb_extension_{0} as package
extension = next(pathlib.Path(package.__file__).parent.rglob("{0}.duckdb_extension"))
duckdb.load_extension(str(extension))
duckdb.execute("SET enable_progress_bar = false")
"""


def folder(name: str, fill: Callable[[Path], object]) -> Path:
    """The folder of that name. It appears only when whole, so a broken run leaves no half set."""
    whole, staging = HOME / name, HOME / f"{name}-partial"
    if not whole.exists():
        print(f"Making {whole}", file=sys.stderr)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        fill(staging)
        staging.rename(whole)
    return whole


def run_with_extension(extension: str, script: str, directory: Path = HOME) -> bytes:
    """Runs Python in `directory` with a DuckDB that has the extension, and gives its output."""
    version = EXTENSION_VERSIONS[extension]
    wanted = [f"duckdb=={version}", f"duckdb-extension-{extension}=={version}"]
    install = [sys.executable, "-m", "pip", "install", "--quiet", *wanted, "--target"]
    packages = folder(f"{extension}-extension", lambda to: subprocess.check_call([*install, to]))
    return subprocess.check_output(
        [sys.executable, "-c", LOAD_EXTENSION.format(extension) + script],
        env=os.environ | {"PYTHONPATH": str(packages.resolve())},
        cwd=directory,
    )


def queries_of(extension: str) -> dict[str, str]:
    """The texts that one of DuckDB's TPC extensions holds, labelled from Q1."""
    texts = HOME / f"{extension}-queries.json"
    if not texts.exists():
        query = f"FROM {extension}_queries() ORDER BY query_nr"
        script = f"print(json.dumps(duckdb.sql({query!r}).fetchall()))"
        texts.write_bytes(run_with_extension(extension, script))
    return {f"Q{number}": sql for number, sql in json.loads(texts.read_text())}

"""TPC-H, and two variants that show whether a speed-up holds beyond the usual data and values."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import generated
from engines import tables

# For each query, the validation run's parameters and others from the specification's ranges.
OTHER_PARAMETERS = {
    "Q1": {"1998-09-02": "1998-08-11"},
    "Q2": {"p_size = 15": "p_size = 38", "BRASS": "STEEL", "EUROPE": "ASIA"},
    "Q3": {"BUILDING": "MACHINERY", "1995-03-15": "1995-03-27"},
    "Q4": {"1993-07-01": "1996-02-01", "1993-10-01": "1996-05-01"},
    "Q5": {"ASIA": "AFRICA", "1994-01-01": "1996-01-01", "1995-01-01": "1997-01-01"},
    "Q6": {
        "1994-01-01": "1997-01-01",
        "1995-01-01": "1998-01-01",
        "0.05": "0.02",
        "0.07": "0.04",
        "< 24": "< 25",
    },
    "Q7": {"FRANCE": "JAPAN", "GERMANY": "PERU"},
    "Q8": {"BRAZIL": "INDIA", "AMERICA": "ASIA", "ECONOMY ANODIZED STEEL": "SMALL PLATED COPPER"},
    "Q9": {"green": "orchid"},
    "Q10": {"1993-10-01": "1994-06-01", "1994-01-01": "1994-09-01"},
    "Q11": {"GERMANY": "KENYA"},
    "Q12": {"MAIL": "RAIL", "SHIP": "FOB", "1994-01-01": "1996-01-01", "1995-01-01": "1997-01-01"},
    "Q13": {"special": "pending", "requests": "accounts"},
    "Q14": {"1995-09-01": "1993-04-01", "1995-10-01": "1993-05-01"},
    "Q15": {"1996-01-01": "1994-08-01", "1996-04-01": "1994-11-01"},
    "Q16": {
        "Brand#45": "Brand#21",
        "MEDIUM POLISHED": "LARGE BRUSHED",
        "49, 14, 23, 45, 19, 3, 36, 9": "7, 41, 28, 12, 50, 33, 2, 20",
    },
    "Q17": {"Brand#23": "Brand#51", "MED BOX": "JUMBO CAN"},
    "Q18": {"> 300": "> 313"},
    "Q19": {
        "Brand#12": "Brand#43",
        "Brand#23": "Brand#15",
        "Brand#34": "Brand#52",
        ">= 1": ">= 7",
        "1 + 10": "7 + 10",
        ">= 10": ">= 16",
        "10 + 10": "16 + 10",
        ">= 20": ">= 27",
        "20 + 10": "27 + 10",
    },
    "Q20": {
        "forest": "lemon",
        "1994-01-01": "1996-01-01",
        "1995-01-01": "1997-01-01",
        "CANADA": "EGYPT",
    },
    "Q21": {"SAUDI ARABIA": "VIETNAM"},
    "Q22": {"'13', '31', '23', '29', '30', '18', '17'": "'24', '11', '33', '16', '27', '20', '14'"},
}

# Multiplying by an odd number, and folding the high bits into the low, are both one-to-one on
# 60 bits. So distinct keys stay distinct, and no constant stride is left between them.
SPREAD = """
    CREATE MACRO times(n, odd) AS (n::HUGEINT * odd & (1::BIGINT << 60) - 1)::BIGINT;
    CREATE MACRO fold(n) AS xor(n, n >> 29);
    CREATE MACRO spread(n) AS times(fold(times(n + 1, 712544676207699905)), 861827449283740387)"""


def write_tables(scale: float, folder: Path) -> None:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.check_call([generator, "parquet", f"--scale-factor={scale}", "--output-dir", folder])


def data(scale: float) -> Path:
    return generated.folder(f"tpch-sf{scale:g}", partial(write_tables, scale))


def write_shuffled(scale: float, folder: Path) -> None:
    import duckdb

    spill = str(folder / "spill")
    with duckdb.connect(config={"memory_limit": "4GB", "temp_directory": spill}) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(SPREAD)
        for table in tables(data(scale)):
            source = str(table).replace("'", "''")
            shuffled = connection.sql(f"FROM '{source}' ORDER BY hash(file_row_number)")
            keys = [name for name in shuffled.columns if name.endswith("key")]
            spread = ", ".join(f"spread({key}) AS {key}" for key in keys)
            shuffled.select(f"* REPLACE ({spread})").write_parquet(str(folder / table.name))


def shuffled_data(scale: float) -> Path:
    """The same rows in a random order, with every key spread over 60 bits."""
    return generated.folder(f"tpch-shuffled-sf{scale:g}", partial(write_shuffled, scale))


def queries() -> dict[str, str]:
    # Only the texts are the extension's: its answers are those of another data generator.
    return generated.queries_of("tpch")


def substitute(sql: str, changes: dict[str, str]) -> str:
    """Makes all the changes at once, as one's new value may be another's old one."""
    pattern = re.compile("|".join(rf"(?<!\d){re.escape(old)}(?!\d)" for old in changes))
    text = " ".join(sql.split())
    if missing := changes.keys() - pattern.findall(text):
        raise ValueError(f"{missing} not found in {text}")
    return pattern.sub(lambda found: changes[found[0]], text)


def other_queries() -> dict[str, str]:
    return {label: substitute(sql, OTHER_PARAMETERS[label]) for label, sql in queries().items()}

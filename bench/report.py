"""Markdown tables. Firesteel comes first, and a ratio above 1 favours it."""

from collections.abc import Sequence


def print_row(label: str, cells: list[str]) -> None:
    print("| " + " | ".join([label, *cells]) + " |", flush=True)


def print_header(title: str, columns: list[str]) -> None:
    print()
    print_row(title, columns)
    print("|---|" + "--:|" * len(columns))


def milliseconds(seconds: float | str) -> str:
    if isinstance(seconds, str):
        return seconds
    return f"{seconds * 1000:.{1 if seconds >= 0.001 else 2}f}"


def ratio(ours: float | str, theirs: float | str) -> str:
    return "" if isinstance(ours, str) or isinstance(theirs, str) else f"{theirs / ours:.2f}x"


def print_times(label: str, seconds: Sequence[float | str]) -> None:
    """A word in place of a time says why there is none."""
    ratios = [ratio(seconds[0], peer) for peer in seconds[1:]]
    print_row(label, [*map(milliseconds, seconds), *ratios])


def print_times_header(title: str, names: list[str]) -> None:
    print_header(title, [f"{name} ms" for name in names] + [f"Against {n}" for n in names[1:]])

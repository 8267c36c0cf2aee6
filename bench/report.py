"""Markdown tables. Firesteel comes first, and a ratio above 1 favours it."""


def print_row(label: str, cells: list[str]) -> None:
    print("| " + " | ".join([label, *cells]) + " |", flush=True)


def print_header(title: str, columns: list[str]) -> None:
    print()
    print_row(title, columns)
    print("|---|" + "--:|" * len(columns))


def print_times(label: str, seconds: list[float]) -> None:
    ratios = [f"{peer / seconds[0]:.2f}x" for peer in seconds[1:]]
    print_row(
        label, [f"{value * 1000:.{1 if value >= 0.001 else 2}f}" for value in seconds] + ratios
    )


def print_times_header(title: str, names: list[str]) -> None:
    print_header(title, [f"{name} ms" for name in names] + [f"Against {n}" for n in names[1:]])

"""Draws Firesteel's speed against its peers as an SVG chart, from files that `--json` saved."""

import argparse
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

import results
from results import Timings

CHARACTER, PLOT, ROW, TOP, RIGHT = 7, 380, 30, 50, 56
BAR = 10
SERIES = {"Geometric mean": "#c2410c", "Total": "#64748b"}
# Powers of two alone would crowd the axis once Spark is on it.
MOST_TICKS = 8


@dataclass
class Row:
    label: str
    # One for each of SERIES: the peer's time over Firesteel's.
    ratios: tuple[float, float]


def rows_of(timings: Timings, peers: list[str] | None, with_threads: bool) -> Iterator[Row]:
    """A row for each peer. Its label owns up to queries that either engine did not finish."""
    ours, *others = next(iter(timings.seconds.values()))
    for peer in others:
        pairs = timings.finished_by([ours, peer])
        if not pairs or (peers and peer not in peers):
            continue
        words = [f"{timings.workload} at scale {timings.scale:g}", timings.mode]
        if with_threads:
            words.append(f"{timings.threads} core{'s' * (timings.threads > 1)}")
        label = f"{', '.join(words)}, against {peer}"
        if len(pairs) < len(timings.seconds):
            label += f" ({len(pairs)} of {len(timings.seconds)} queries)"
        mean = statistics.geometric_mean(theirs / own for own, theirs in pairs)
        own_total, their_total = map(sum, zip(*pairs, strict=True))
        yield Row(label, (mean, their_total / own_total))


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} font-size="{size}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def draw(rows: list[Row]) -> str:
    """Bars start at 1x on a logarithmic axis, so twice and half as fast are equally long."""
    powers = [math.log2(ratio) for row in rows for ratio in row.ratios]
    low, high = math.floor(min(0, *powers)), math.ceil(max(1, *powers))
    left = CHARACTER * max(len(row.label) for row in rows) + 16
    width, bottom = left + PLOT + RIGHT, TOP + ROW * len(rows)

    def x_of(power: float) -> float:
        return left + PLOT * (power - low) / (high - low)

    # The background is opaque, so that the chart can be read on a dark page.
    shapes = [box(0, 0, width, bottom + 26, "white")]
    shapes.append(text(8, 20, "Firesteel's speed, as a multiple of the peer's", size=14))
    for index, (name, colour) in enumerate(SERIES.items()):
        x = left + 140 * index
        shapes += [box(x, 30, BAR, BAR, colour), text(x + BAR + 4, 39, name)]
    step = math.ceil((high - low) / MOST_TICKS)
    for power in range(low + -low % step, high + 1, step):
        shapes.append(box(x_of(power), TOP, 1, bottom - TOP, "#ddd" if power else "black"))
        shapes.append(text(x_of(power), bottom + 16, f"{2.0**power:g}x", "middle"))
    for number, row in enumerate(rows):
        top = TOP + ROW * number + 4
        shapes.append(text(left - 8, top + BAR + 4, row.label, "end"))
        for index, (ratio, colour) in enumerate(zip(row.ratios, SERIES.values(), strict=True)):
            start, end = sorted([x_of(0), x_of(math.log2(ratio))])
            y = top + (BAR + 1) * index
            shapes.append(box(start, y, end - start, BAR, colour))
            shapes.append(text(end + 4, y + BAR - 1, f"{ratio:.2f}x", size=10))
    size = f'width="{width}" height="{bottom + 26}" viewBox="0 0 {width} {bottom + 26}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    return "\n".join([opening, *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/chart.py", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--output", type=Path, required=True, metavar="SVG")
    parser.add_argument("--peers", nargs="+", help="draw only these (default: all)")
    options = parser.parse_args()
    measured = [timings for path in options.files for timings in results.load(path)]
    with_threads = len({timings.threads for timings in measured}) > 1
    rows = [row for timings in measured for row in rows_of(timings, options.peers, with_threads)]
    if not rows:
        parser.error("the files hold no times of such a peer")
    options.output.write_text(draw(rows))


if __name__ == "__main__":
    main()

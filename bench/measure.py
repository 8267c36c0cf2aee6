"""Times a workload's queries on each engine in turn, and checks that the answers agree."""

import statistics
from collections.abc import Iterator

from answers import difference
from report import print_times, print_times_header
from results import Timings
from supervisor import Answer, Failure, Supervisor


def repeat(sql: str, engines: list[Supervisor], runs: int) -> list[list[Answer] | Failure]:
    """Each engine's answers, or its first failure. They take turns, so a slow spell hits all."""
    outcomes: list[list[Answer] | Failure] = [[] for _ in engines]
    for _ in range(runs):
        for index, (engine, answers) in enumerate(zip(engines, outcomes, strict=True)):
            if not isinstance(answers, Failure):
                outcome = engine.run(sql)
                outcomes[index] = outcome if isinstance(outcome, Failure) else [*answers, outcome]
    return outcomes


def faults_of(outcomes: dict[str, list[Answer] | Failure]) -> Iterator[str]:
    """The failures, and where any answer of the first engine differs from a peer's."""
    ours = next(iter(outcomes.values()))
    for name, theirs in outcomes.items():
        if isinstance(theirs, Failure):
            yield f"{name} failed: {theirs.reason}"
        elif theirs is not ours and not isinstance(ours, Failure):
            found = {difference(own.rows, theirs[0].rows) for own in ours}
            yield from (f"against {name}: {fault}" for fault in found if fault)


def best(outcome: list[Answer] | Failure) -> float | str:
    if isinstance(outcome, Failure):
        return "timed out" if outcome.timed_out else "failed"
    return min(answer.seconds for answer in outcome)


def print_summary(timings: Timings, names: list[str]) -> None:
    finished, count = timings.finished_by(names), len(timings.seconds)
    if not finished:
        return
    share = f" of the {len(finished)} that all finished" if len(finished) < count else ""
    by_engine = list(zip(*finished, strict=True))
    print_times(f"**Total**{share}", [sum(times) for times in by_engine])
    print_times(f"**Geometric mean**{share}", list(map(statistics.geometric_mean, by_engine)))


def measure(
    timings: Timings, queries: dict[str, str], engines: list[Supervisor], runs: int
) -> None:
    """Prints a table of each engine's best times, and adds the times and faults to `timings`."""
    names = [engine.name for engine in engines]
    title = f"{timings.workload}, {timings.mode}"
    print_times_header(title, names)
    for label, sql in queries.items():
        outcomes = dict(zip(names, repeat(sql, engines, runs), strict=True))
        print_times(label, list(map(best, outcomes.values())))
        timings.seconds[label] = {
            name: None if isinstance(own, Failure) else [answer.seconds for answer in own]
            for name, own in outcomes.items()
        }
        timings.faults += [f"{title}, {label}, {fault}" for fault in faults_of(outcomes)]
    print_summary(timings, names)

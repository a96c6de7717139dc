"""Contests as Markdown tables, made of columns."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bench.contest import Contest
from bench.report import machine, markdown
from bench.runners import ENGINES, PRODUCTS


@dataclass(frozen=True)
class Column:
    title: str
    cell: Callable[[Contest], str]
    mean: Callable[[Sequence[Contest]], str] = lambda _: ""


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{4 if seconds < 1e-4 else 3 if seconds < 1e-3 else 2 if seconds < 0.01 else 1}f}"


def figures(title: str, value: Callable[[Contest], float | None], show: Callable[[float], str]) -> Column:
    """A column with a geometric mean, unless a figure is missing."""

    def mean(contests: Sequence[Contest]) -> str:
        values = [figure for contest in contests if (figure := value(contest))]
        return show(statistics.geometric_mean(values)) if len(values) == len(contests) else "-"

    return Column(title, lambda contest: "-" if (figure := value(contest)) is None else show(figure), mean)


def times(engine: str, title: str = "") -> Column:
    column = figures(title or ENGINES[engine].title, lambda contest: contest.seconds(engine), milliseconds)
    return Column(
        column.title, lambda contest: "failed" if engine in contest.failures else column.cell(contest), column.mean
    )


def errors(engine: str) -> Column:
    return figures(f"Error, {ENGINES[engine].title}", lambda contest: contest.errors.get(engine), "{:.1e}".format)


def mean_speed_up(contests: Sequence[Contest], subject: str, rivals: Sequence[str]) -> tuple[float | None, str]:
    """The geometric mean and its text, which says if some contest gave no ratio."""
    values = [ratio.speed_up for contest in contests if (ratio := contest.ratio(subject, rivals))]
    if not values:
        return None, "-"
    mean = statistics.geometric_mean(values)
    return mean, f"{mean:.2f}x" + ("" if len(values) == len(contests) else f" on {len(values)} of {len(contests)}")


def speed_ups(subject: str, rivals: Sequence[str], title: str = "") -> Column:
    def cell(contest: Contest) -> str:
        if not (ratio := contest.ratio(subject, rivals)):
            return "-"
        remark = "" if ratio.verdict == "faster" else f" {ratio.verdict}"
        return f"{ratio.speed_up:.2f}x ({1 / ratio.high:.2f} to {1 / ratio.low:.2f}){remark}"

    rival = ENGINES[rivals[0]].title if len(rivals) == 1 else "the faster"
    return Column(title or f"Over {rival}", cell, lambda contests: mean_speed_up(contests, subject, rivals)[1])


def each_engine(subject: str, *rivals: str) -> list[Column]:
    """Every engine's time, and the subject's speed-up over each rival."""
    return [*map(times, [subject, *rivals]), *(speed_ups(subject, [rival]) for rival in rivals)]


def by_model(title: str, cells: Mapping[str, str]) -> Column:
    return Column(title, lambda contest: cells.get(contest.name, "-"))


def table(contests: Sequence[Contest], columns: Sequence[Column]) -> str:
    rows = [["Model", *(column.title for column in columns)]]
    rows += [[contest.name, *(column.cell(contest) for column in columns)] for contest in contests]
    if len(contests) > 1:
        rows.append(["Geometric mean", *(column.mean(contests) for column in columns)])
    return markdown(rows, numeric=range(1, len(rows[0])))


def setting(contests: Sequence[Contest], threads: int, rounds: int) -> str:
    versions = {module: version for contest in contests for module, version in contest.versions.items()}
    software = ", ".join(f"{PRODUCTS[module]} {version.split('-')[0]}" for module, version in versions.items())
    timing = f"{threads} thread{'s' * (threads > 1)}; times are medians of {rounds} rounds, in milliseconds."
    return f"{machine()}. {software}.\n{timing}"

"""The results of the contests as Markdown, and their place in the docs."""

import os
import platform
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.contest import Contest
from bench.runners import ENGINES


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{2 if seconds < 0.01 else 1}f}"


def row(contest: Contest, engines: Sequence[str], floor: float | None) -> list[str]:
    """`floor` is in seconds on one core."""
    cells = [contest.model.name, milliseconds(floor / contest.threads) if floor else "-"]
    for engine in engines:
        latencies = contest.latencies.get(engine)
        cells.append(milliseconds(statistics.median(latencies)) if latencies else "failed")
    for rival in engines[1:]:
        ratio = contest.ratio(engines[0], rival)
        cells.append(f"{ratio.median:.2f} ({ratio.low:.2f} to {ratio.high:.2f}) {ratio.verdict}" if ratio else "-")
    return cells


def mean_row(contests: Sequence[Contest], engines: Sequence[str]) -> list[str]:
    """Over the models that every engine ran, so that all columns cover the same ones."""
    complete = [contest for contest in contests if not contest.failures]
    if not complete:
        return []
    cells = [f"Geometric mean of {len(complete)}", ""]
    for engine in engines:
        medians = [statistics.median(contest.latencies[engine]) for contest in complete]
        cells.append(milliseconds(statistics.geometric_mean(medians)))
    for rival in engines[1:]:
        ratios = [ratio.median for contest in complete if (ratio := contest.ratio(engines[0], rival))]
        cells.append(f"{statistics.geometric_mean(ratios):.2f}")
    return cells


def table(contests: Sequence[Contest], engines: Sequence[str], floors: Mapping[str, float]) -> str:
    titles = [ENGINES[engine].title for engine in engines]
    header = ["Model", "FLOP floor", *titles, *(f"{titles[0]} / {rival}" for rival in titles[1:])]
    rows = [row(contest, engines, floors.get(contest.model.name)) for contest in contests]
    rows = [cells for cells in [header, *rows, mean_row(contests, engines)] if cells]
    return markdown(rows, numeric=range(1, 2 + len(engines)))


def markdown(rows: Sequence[list[str]], numeric: range) -> str:
    """The first row is the header. The `numeric` columns are aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + (":" if i in numeric else "-") for i, width in enumerate(widths)]

    def line(cells: list[str]) -> str:
        padded = (cell.rjust(widths[i]) if i in numeric else cell.ljust(widths[i]) for i, cell in enumerate(cells))
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [rows[0], rule, *rows[1:]]))


def machine() -> str:
    name = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} logical CPUs"


def render(
    contests: Sequence[Contest], engines: Sequence[str], rounds: int, floors: Mapping[str, float], peak: float | None
) -> str:
    versions = {engine: version for contest in contests for engine, version in contest.versions.items()}
    software = ", ".join(f"{ENGINES[engine].title} {version.split('-')[0]}" for engine, version in versions.items())
    speed = f", {peak / 1e9:.0f} GFLOP/s a core" if peak else ""
    parts = [f"{machine()}{speed}. {software}.\nTimes are medians of {rounds} rounds, in milliseconds."]
    for threads in dict.fromkeys(contest.threads for contest in contests):
        parts.append(f"### {threads} thread{'s' if threads > 1 else ''}")
        parts.append(table([contest for contest in contests if contest.threads == threads], engines, floors))
    return "\n\n".join(parts)


def replace_section(page: Path, name: str, text: str) -> None:
    """Puts `text` between the comments `<!-- name -->` and `<!-- /name -->`."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = page.read_text().partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise ValueError(f"{page} needs {opening} and then {closing}")
    page.write_text(f"{before}{opening}\n{text}\n{closing}{after}")

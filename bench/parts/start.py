"""From an imported engine to its first result, in a new process: the time, and the peak of memory."""

import statistics
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field, replace

from bench import targets
from bench.contest import Contest, rotated, start_alone
from bench.parts.request import Request, Result, show_progress
from bench.runners import ORACLE
from bench.suite.catalog import SUITE
from bench.suite.model import cache_folder
from bench.tables import Column, figures, speed_ups, table, times
from bench.worker import EngineError, Task

MOST_ROUNDS = 3
CACHED = "strop-cached"
TITLES = {"strop": "Strop", CACHED: "Strop with the cache", ORACLE: "ONNX Runtime"}


@dataclass
class Starts(Contest):
    peaks: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    def peak(self, entrant: str) -> float | None:
        return statistics.median(self.peaks[entrant]) if entrant in self.latencies else None

    def memory_share(self) -> float | None:
        ours, theirs = self.peak("strop"), self.peak(ORACLE)
        return ours / theirs if ours and theirs else None


def hold(task: Task, rounds: int) -> Starts:
    contest = Starts(task.name, latencies={entrant: [] for entrant in TITLES})
    expected = start_alone(ORACLE, task).outputs  # Also brings the file into the page cache.
    with tempfile.TemporaryDirectory(dir=cache_folder()) as cache:
        entries = {entrant: (entrant, task) for entrant in TITLES}
        entries[CACHED] = "strop", replace(task, options={"cache": cache})
        order = [entrant for index in range(rounds) for entrant in rotated(list(TITLES), index)]
        for turn, entrant in enumerate([CACHED, *order]):
            if entrant in contest.failures:
                continue
            try:
                engine, own_task = entries[entrant]
                start, check = start_alone(engine, own_task), Contest(task.name, versions=contest.versions)
                check.judge({engine: start}, expected)
                if check.failures:
                    raise EngineError(check.failures[engine])
            except EngineError as error:
                contest.failures[entrant] = str(error)
                del contest.latencies[entrant]
                continue
            if turn > 0:  # The first only fills the cache.
                contest.latencies[entrant].append(start.seconds)
                contest.peaks[entrant].append(start.peak_bytes)
    show_progress(contest)
    return contest


def start(request: Request) -> Result | None:
    request = replace(request, rounds=min(request.rounds, MOST_ROUNDS))
    starts = {model.name: hold(request.task(model), request.rounds) for model in request.select(SUITE)}
    if not (contests := list(starts.values())):
        return None

    def peaks(entrant: str) -> Column:
        title = f"{TITLES[entrant]}, MB"
        return figures(title, lambda contest: starts[contest.name].peak(entrant), lambda size: f"{size / 1e6:.0f}")

    timing = [
        *(times(entrant, title) for entrant, title in TITLES.items()),
        speed_ups("strop", [ORACLE], "Sooner"),
        speed_ups(CACHED, [ORACLE], "Sooner with the cache"),
    ]
    share = figures("Strop / ONNX Runtime", lambda contest: starts[contest.name].memory_share(), "{:.2f}".format)
    shares = [value for contest in contests if (value := contest.memory_share())]
    lean = len(shares) == len(contests) and statistics.geometric_mean(shares) <= targets.MEMORY_LIMIT
    findings = [
        targets.speed_up("First result over ONNX Runtime", contests, "strop", ORACLE),
        targets.speed_up("First result with the cache over ONNX Runtime", contests, CACHED, ORACLE),
        targets.Finding(targets.MEMORY, share.mean(contests), lean),
    ]
    text = request.text(contests, table(contests, timing), table(contests, [*map(peaks, TITLES), share]))
    return Result(text, contests, findings)

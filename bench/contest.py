"""Checks and times several engines on one model."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from bench.accuracy import TOLERANCE, worst_output
from bench.ratio import Ratio
from bench.runners import ENGINES, ORACLE
from bench.suite.model import Tensors
from bench.worker import EngineError, Start, Task, Worker

# The reduced precisions' limits only keep nonsense from being timed. Their errors are reported.
LIMITS = {"f32": TOLERANCE, "i16": 0.05, "bf16": 0.25}

Limit = Callable[[str, Mapping[str, float]], float]
"""The largest error that an engine may have, given every engine's."""


def limit_of_precision(engine: str, _errors: Mapping[str, float]) -> float:
    return LIMITS[ENGINES[engine].precision]


@dataclass
class Contest:
    name: str
    latencies: dict[str, list[float]] = field(default_factory=dict)
    """Seconds in each round, for the engines that ran and gave the right outputs."""
    failures: dict[str, str] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    """The relative L2 error of each engine's worst output."""
    versions: dict[str, str] = field(default_factory=dict)
    """By Python module."""

    def seconds(self, engine: str) -> float | None:
        return statistics.median(self.latencies[engine]) if engine in self.latencies else None

    def ratio(self, subject: str, rivals: Sequence[str]) -> Ratio | None:
        """Against the fastest of the rivals that ran."""
        timed = [rival for rival in rivals if rival in self.latencies]
        if subject not in self.latencies or not timed:
            return None
        fastest = min(timed, key=lambda rival: statistics.median(self.latencies[rival]))
        return Ratio.paired(self.latencies[subject], self.latencies[fastest])

    def judge(self, starts: Mapping[str, Start], expected: Tensors | None, limit: Limit = limit_of_precision) -> None:
        """Fails the engines whose outputs are too far from `expected`, or by default from the oracle's."""
        self.versions |= {ENGINES[engine].module: start.version for engine, start in starts.items()}
        if expected is None and ORACLE not in starts:
            self.failures |= dict.fromkeys(starts, "there are no reference outputs to check against")
            return
        worst = {
            engine: worst_output(start.outputs, expected or starts[ORACLE].outputs) for engine, start in starts.items()
        }
        self.errors |= {engine: error for engine, (_, error) in worst.items()}
        for engine, (output, error) in worst.items():
            if error > limit(engine, self.errors):
                self.failures[engine] = f"output {output} has a relative L2 error of {error:.1e}"


def rotated(items: Sequence[str], steps: int) -> list[str]:
    return [items[(index + steps) % len(items)] for index in range(len(items))]


def time_rounds(contest: Contest, workers: Mapping[str, Worker], rounds: int) -> None:
    contest.latencies = {engine: [] for engine in workers}
    for index in range(rounds):
        for engine in filter(contest.latencies.__contains__, rotated(list(workers), index)):
            try:
                contest.latencies[engine].append(workers[engine].time(index))
            except EngineError as error:
                contest.failures[engine] = str(error)
                del contest.latencies[engine]


def start_alone(engine: str, task: Task) -> Start:
    with closing(Worker(engine, task)) as worker:
        return worker.started()


def hold(
    task: Task, engines: Sequence[str], rounds: int, expected: Tensors | None = None, limit: Limit = limit_of_precision
) -> Contest:
    contest = Contest(task.name)
    with ExitStack() as stack:
        workers = {
            engine: stack.enter_context(closing(Worker(engine, task))) for engine in dict.fromkeys([*engines, ORACLE])
        }
        starts = {}
        for engine, worker in workers.items():
            try:
                starts[engine] = worker.started()
            except EngineError as error:
                contest.failures[engine] = str(error)
        contest.judge(starts, expected, limit)
        time_rounds(contest, {engine: workers[engine] for engine in engines if engine not in contest.failures}, rounds)
    return contest

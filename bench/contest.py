"""Checks and times several engines on one model."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from bench.accuracy import TOLERANCE, worst_output
from bench.ratio import Ratio
from bench.runners import ORACLE
from bench.suite.model import Model, Size, Tensors
from bench.worker import EngineError, Worker

TURN_SECONDS = 0.1


@dataclass
class Contest:
    model: Model
    size: Size
    threads: int
    latencies: dict[str, list[float]] = field(default_factory=dict)
    """Seconds in each round, for the engines that ran and gave the right outputs."""
    failures: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    def ratio(self, subject: str, rival: str) -> Ratio | None:
        if subject not in self.latencies or rival not in self.latencies:
            return None
        return Ratio.paired(self.latencies[subject], self.latencies[rival])


def check_outputs(contest: Contest, workers: dict[str, Worker]) -> None:
    outputs: dict[str, Tensors] = {}
    for engine, worker in workers.items():
        try:
            contest.versions[engine], outputs[engine] = worker.first_reply()
        except EngineError as error:
            contest.failures[engine] = str(error)
    for engine, actual in outputs.items():
        if ORACLE not in outputs:
            contest.failures[engine] = "there are no reference outputs to check against"
            continue
        name, distance = worst_output(actual, outputs[ORACLE])
        if distance > TOLERANCE:
            contest.failures[engine] = f"output {name} has a relative L2 error of {distance:.1e}"


def time_rounds(contest: Contest, workers: dict[str, Worker], rounds: int) -> None:
    contest.latencies = {engine: [] for engine in workers}
    order = list(workers)
    for _ in range(rounds):
        for engine in filter(contest.latencies.__contains__, order):
            try:
                contest.latencies[engine].append(workers[engine].time(TURN_SECONDS))
            except EngineError as error:
                contest.failures[engine] = str(error)
                del contest.latencies[engine]
        order = order[1:] + order[:1]


def hold(model: Model, size: Size, threads: int, engines: Sequence[str], rounds: int) -> Contest:
    contest = Contest(model, size, threads)
    feed = model.feed(size)
    with ExitStack() as stack:
        workers = {
            engine: stack.enter_context(closing(Worker(engine, model.path, threads, feed)))
            for engine in dict.fromkeys([*engines, ORACLE])
        }
        check_outputs(contest, workers)
        time_rounds(contest, {engine: workers[engine] for engine in engines if engine not in contest.failures}, rounds)
    return contest

"""What the parts have in common."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import tables
from bench.contest import Contest, Limit, hold, limit_of_precision
from bench.suite.catalog import MODELS
from bench.suite.export import exported
from bench.suite.model import Model, Size, Tensors
from bench.targets import Finding
from bench.worker import Task


@dataclass(frozen=True)
class Result:
    text: str
    contests: Sequence[Contest]
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Request:
    models: Sequence[str] | None
    """Narrows each part to these, as `engines` does."""
    engines: Sequence[str]
    threads: int
    size_index: int
    rounds: int
    cases: Sequence[Path]

    def wants(self, name: str) -> bool:
        return self.models is None or name in self.models

    def select(self, names: Iterable[str]) -> list[Model]:
        return [MODELS[name] for name in names if self.wants(name)]

    def size(self, model: Model) -> Size:
        return model.sizes[self.size_index]

    def task(self, model: Model, **dims: int) -> Task:
        return Task(model.name, exported(model), model.feed({**self.size(model), **dims}), self.threads)

    def hold(
        self, task: Task, engines: Sequence[str], expected: Tensors | None = None, limit: Limit = limit_of_precision
    ) -> Contest:
        contest = hold(task, [engine for engine in engines if engine in self.engines], self.rounds, expected, limit)
        show_progress(contest)
        return contest

    def text(self, contests: Sequence[Contest], *blocks: str) -> str:
        return "\n\n".join([tables.setting(contests, self.threads, self.rounds), *blocks])


def show_progress(contest: Contest) -> None:
    times = (f"{engine} {tables.milliseconds(contest.seconds(engine) or 0)}" for engine in contest.latencies)
    print(f"{contest.name}: {', '.join(times)} ms", file=sys.stderr)
    for engine, reason in contest.failures.items():
        print(f"  {engine} failed: {reason}", file=sys.stderr)

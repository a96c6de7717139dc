"""An engine in a process of its own, which is stopped whenever it is not being timed."""

import importlib
import multiprocessing
import os
import re
import signal
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench.avx2 import hold_to_avx2
from bench.runners import ENGINES, Run
from bench.suite.model import Tensors

LONG_RUN_SECONDS = 0.25
"""Beside a run this long, cold caches and sleeping threads cost nothing."""


class EngineError(Exception):
    """An engine could not load or run a model."""


@dataclass(frozen=True)
class Task:
    """What every engine in a contest is given."""

    name: str
    path: Path
    feed: Tensors
    threads: int
    turn_seconds: float = 0.05
    avx2: bool = False
    fresh_feeds: Sequence[Sequence[Tensors]] = ()
    """For each round, inputs of shapes not seen before. They are timed once each, in place of `feed`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """For the engine's loader."""


@dataclass(frozen=True)
class Start:
    version: str
    outputs: Tensors
    seconds: float
    """From the engine being imported to its first result."""
    peak_bytes: int
    """The most resident memory in that time, above what there was before."""


def memory_status(key: str) -> int:
    return int(re.findall(rf"^{key}:\s*(\d+) kB", Path("/proc/self/status").read_text(), re.MULTILINE)[0]) * 1024


def load(engine: str, task: Task) -> tuple[Run, Start]:
    if task.avx2:
        hold_to_avx2(ENGINES[engine].module)
    version = importlib.import_module(ENGINES[engine].module).__version__
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    resident, start = memory_status("VmRSS"), time.perf_counter()
    run = ENGINES[engine].load(task.path, task.threads, None if task.fresh_feeds else task.feed, **task.options)
    run.call(task.feed)
    seconds, peak = time.perf_counter() - start, memory_status("VmHWM") - resident
    # The outputs that are checked come from a repeated run, as the timed ones do.
    return run, Start(version, run(task.feed), seconds, peak)


def latency(run: Run, feed: Tensors) -> float:
    call, start = run.call, time.perf_counter()
    call(feed)
    return time.perf_counter() - start


def take_turn(run: Run, task: Task, index: int) -> float:
    # Wakes the threads, and refills the caches after the other engines' turns.
    warm_up = latency(run, task.feed)
    if task.fresh_feeds:
        return statistics.fmean(latency(run, feed) for feed in task.fresh_feeds[index])
    if warm_up > LONG_RUN_SECONDS:
        return warm_up
    latencies: list[float] = []
    deadline = time.perf_counter() + task.turn_seconds
    while not latencies or time.perf_counter() < deadline:
        latencies.append(latency(run, task.feed))
    return statistics.median(latencies)


def serve(parent: Connection, engine: str, task: Task) -> None:
    """Sends a `Start`, then answers each round's index with a latency."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    try:
        run, start = load(engine, task)
        parent.send(start)
        while True:
            parent.send(take_turn(run, task, parent.recv()))
    except Exception as error:
        parent.send(EngineError(f"{type(error).__name__}: {error}"))


class Worker:
    """Loads the model in the background. Call `started` once, then `time` for each round, then `close`."""

    def __init__(self, engine: str, task: Task) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, child = context.Pipe()
        self._process = context.Process(target=serve, args=(child, engine, task))
        self._process.start()
        child.close()
        assert self._process.pid is not None
        self._pid = self._process.pid

    def started(self) -> Start:
        start: Start = self._receive()
        return start

    def time(self, index: int) -> float:
        """The latency, in seconds, in the round of that index."""
        self._pipe.send(index)
        os.kill(self._pid, signal.SIGCONT)
        return float(self._receive())

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _receive(self) -> Any:
        try:
            reply = self._pipe.recv()
        except EOFError:
            self._process.join()
            raise EngineError(f"the process died with status {self._process.exitcode}") from None
        if isinstance(reply, EngineError):
            raise reply
        # Thread pools spin for a while after their last task, on the cores that the next engine needs.
        os.kill(self._pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self._pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return reply

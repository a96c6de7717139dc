"""An engine in a process of its own, which is stopped whenever it is not being timed."""

import importlib
import multiprocessing
import os
import signal
import statistics
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench.runners import ENGINES
from bench.suite.model import Tensors


class EngineError(Exception):
    """An engine could not load or run a model."""


def serve(parent: Connection, engine: str, path: Path, threads: int, feed: Tensors) -> None:
    """Sends the engine's version and outputs, then answers each duration with the median latency over that long."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    try:
        run = ENGINES[engine].load(path, threads, feed)
        run(feed)  # The outputs that are checked come from a repeated run, as the timed ones do.
        parent.send((importlib.import_module(engine).__version__, run(feed)))
        while True:
            seconds = parent.recv()
            run(feed)  # Wakes the threads, and refills the caches after the other engines' turns.
            latencies: list[float] = []
            deadline = time.perf_counter() + seconds
            while not latencies or time.perf_counter() < deadline:
                start = time.perf_counter()
                run(feed)
                latencies.append(time.perf_counter() - start)
            parent.send(statistics.median(latencies))
    except Exception as error:
        parent.send(EngineError(f"{type(error).__name__}: {error}"))


class Worker:
    """Loads the model in the background. Call `first_reply` once, then `time` for each round, then `close`."""

    def __init__(self, engine: str, path: Path, threads: int, feed: Tensors) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, child = context.Pipe()
        self._process = context.Process(target=serve, args=(child, engine, path, threads, feed))
        self._process.start()
        child.close()
        assert self._process.pid is not None
        self._pid = self._process.pid

    def first_reply(self) -> tuple[str, Tensors]:
        """The engine's version, and its outputs."""
        version, outputs = self._receive()
        return version, outputs

    def time(self, seconds: float) -> float:
        """The median latency, in seconds, of as many runs as start within `seconds`."""
        self._pipe.send(seconds)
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

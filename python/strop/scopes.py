"""Times scopes on the host, and writes a trace that `strop profile` and Perfetto read.

This file needs only the standard library, so it can be copied to another machine by itself.
"""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from time import perf_counter_ns


class Recorder:
    """Keeps the first `capacity` scopes.

    `synchronize` is called as each scope begins and ends, and returns once the device has finished what it was given.
    """

    def __init__(self, synchronize: Callable[[], object] | None = None, capacity: int = 1 << 20) -> None:
        self.dropped = 0
        self._synchronize = synchronize or (lambda: None)
        self._capacity = capacity
        self._first = perf_counter_ns()
        self._events: list[tuple[str, str | None, int, int, int]] = []

    def scope(self, name: str, op: str | None = None) -> AbstractContextManager[None]:
        """`op` is what the profile sums scopes by, such as `Conv` or `copy`. It defaults to `name`."""
        return self._timed(name, op or name)

    def run(self) -> AbstractContextManager[None]:
        """Goes round one whole inference. The profile gives means for one of these."""
        return self._timed("model_run", None)

    def write(self, path: str | os.PathLike[str]) -> None:
        events: list[dict[str, object]] = []
        for name, op, thread, start, end in self._events:
            span = {"ph": "X", "pid": 0, "tid": thread, "ts": (start - self._first) / 1e3, "dur": (end - start) / 1e3}
            if op is None:
                events.append({**span, "cat": "Session", "name": name, "args": {}})
            else:
                arguments = {"provider": "scope", "op_name": op}
                events.append({**span, "cat": "Node", "name": f"{name}_kernel_time", "args": arguments})
        if self.dropped:
            events.append({"ph": "M", "pid": 0, "tid": 0, "cat": "Session", "name": "scopes_dropped"})
        Path(path).write_text(json.dumps(events))

    @contextmanager
    def _timed(self, name: str, op: str | None) -> Iterator[None]:
        self._synchronize()
        start = perf_counter_ns()
        try:
            yield
        finally:
            self._synchronize()
            end = perf_counter_ns()
            if len(self._events) < self._capacity:
                self._events.append((name, op, threading.get_native_id(), start, end))
            else:
                self.dropped += 1

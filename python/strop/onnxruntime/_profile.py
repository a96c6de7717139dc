"""Runs, as a trace in ONNX Runtime's format."""

from __future__ import annotations

import json
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from strop import _core
from strop._source import Source, loadable
from strop.onnxruntime._errors import warn
from strop.onnxruntime._providers import CPU
from strop.onnxruntime._types import ARRAYS, ELEMENT_TYPES, FIRST_IN_ML_DTYPES, to_dtype, type_name

if TYPE_CHECKING:
    from strop._core import _Operand, _Span

MOST_EVENTS = 1_000_000

Shapes = tuple[tuple[str, tuple[int, ...]], ...]
Event = dict[str, Any]


class Run(NamedTuple):
    thread: int
    shapes: Shapes
    start: int
    end: int
    spans: list[_Span]


def type_shapes(operands: Sequence[_Operand]) -> list[dict[str, list[int]]]:
    """A size that depends on data is -1."""
    return [
        {type_name(number): [size if isinstance(size, int) else -1 for size in shape or ()]}
        for number, shape, _ in operands
    ]


def total_bytes(operands: Sequence[_Operand]) -> str:
    total = 0
    for number, shape, _ in operands:
        sizes = [size if isinstance(size, int) else 0 for size in shape] if shape is not None else [0]
        if number in ELEMENT_TYPES:
            narrow = 2 if type_name(number) == "bfloat16" else 1
            total += math.prod(sizes) * (to_dtype(number).itemsize if number < FIRST_IN_ML_DTYPES else narrow)
    return str(total)


class Profile:
    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self.provider = CPU
        self.start_time_ns = time.time_ns()
        self._origin = time.monotonic_ns()
        self._path = f"{os.fspath(prefix)}_{datetime.now().strftime('%Y-%m-%d_%H-%M-%S_%f')[:-3]}.json"
        self._process = os.getpid()
        self._start_up: list[Event] = []
        self._runs: list[Run] = []
        self._events = 0

    def _event(self, category: str, name: str, thread: int, start: int, end: int, args: dict[str, Any]) -> Event:
        first, last = ((moment - self._origin) // 1000 for moment in (start, end))
        place = {"cat": category, "pid": self._process, "tid": thread}
        return {**place, "dur": last - first, "ts": first, "ph": "X", "name": name, "args": args}

    def add_step(self, name: str, start: int, end: int) -> None:
        self._start_up.append(self._event("Session", name, threading.get_native_id(), start, end, {}))

    def run(self, feed: dict[str, Any], work: Callable[[list[_Span] | None], dict[str, Any]]) -> dict[str, Any]:
        if self._events >= MOST_EVENTS:
            warn(f"The profile has {MOST_EVENTS} events, which is the limit, so later runs are left out")
            return work(None)
        spans: list[_Span] = []
        start = time.monotonic_ns()
        outputs = work(spans)
        shapes = tuple((name, value.shape) for name, value in feed.items() if isinstance(value, ARRAYS))
        self._runs.append(Run(threading.get_native_id(), shapes, start, time.monotonic_ns(), spans))
        self._events += len(spans) + 2
        return outputs

    def write(self, source: Source) -> str:
        if os.getpid() != self._process:  # The file is the parent's.
            return ""
        with loadable(source.read()) as model:
            nodes = _core.source_nodes(model)
            operands = {shapes: _core.infer_nodes(model, dict(shapes)) for shapes in {run.shapes for run in self._runs}}
        with open(self._path, "w") as file:
            file.write("[\n" + ",\n".join(map(json.dumps, self._start_up)))
            for run in self._runs:
                file.writelines(
                    f",\n{json.dumps(event)}" for event in self._events_of(run, nodes, operands[run.shapes])
                )
            file.write("\n]\n")
        return self._path

    def _events_of(
        self, run: Run, nodes: list[tuple[str, str]], operands: Mapping[int, tuple[list[_Operand], list[_Operand]]]
    ) -> Iterator[Event]:
        for op, kernel, origins, output_shape, start, end in run.spans:
            # A fused kernel goes by the node that it is built round.
            index = next((origin for origin in origins if nodes[origin][1] == op), origins[-1] if origins else -1)
            inputs, outputs = operands.get(index, ([], []))
            if len(outputs) == 1 and not all(isinstance(size, int) for size in outputs[0][1] or [None]):
                outputs = [(outputs[0][0], list(output_shape), False)]
            args = {
                "op_name": op,
                "provider": self.provider,
                "node_index": str(index),
                "activation_size": total_bytes([operand for operand in inputs if not operand[2]]),
                "parameter_size": total_bytes([operand for operand in inputs if operand[2]]),
                "output_size": total_bytes(outputs),
                "input_type_shape": type_shapes(inputs),
                "output_type_shape": type_shapes(outputs),
                "thread_scheduling_stats": "",
                "kernel": kernel,
                "nodes": [nodes[origin][0] for origin in origins],
            }
            name = nodes[index][0] if origins else op
            yield self._event("Node", f"{name}_kernel_time", run.thread, start, end, args)
        first, last = (run.spans[0][4], run.spans[-1][5]) if run.spans else (run.start, run.end)
        yield self._event("Session", "SequentialExecutor::Execute", run.thread, first, last, {})
        yield self._event("Session", "model_run", run.thread, run.start, run.end, {})

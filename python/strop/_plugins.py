"""Plug-ins, custom operators, and the check of a worker."""

from __future__ import annotations

import atexit
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from strop import _core
from strop._measure import FilePath, Report, _parse


class TensorType(NamedTuple):
    """A size is None where it is not known before the run."""

    dtype: Any
    shape: Sequence[int | None]


@dataclass
class _Definition:
    """What the engine calls. To it, a type is an empty array and a list of sizes."""

    compute: Callable[..., Any]
    infer: Callable[..., Any] | None

    def types(self, inputs: list[Any], attributes: dict[str, Any], count: int) -> list[Any]:
        given = [each and TensorType(each[0].dtype, tuple(each[1])) for each in inputs]
        if self.infer is not None:
            results = self.infer(*given, **attributes)
        elif given and given[0]:
            results = given[:1] * count
        else:
            raise ValueError("an operator without a first input needs an infer function")
        return [
            (np.empty(0, dtype), [None if size is None else np.int64(operator.index(size)).item() for size in shape])
            for dtype, shape in _counted([results] if isinstance(results, TensorType) else results, count)
        ]

    def arrays(self, inputs: list[Any], attributes: dict[str, Any], count: int) -> list[Any]:
        results = self.compute(*inputs, **attributes)
        return [
            np.asarray(each) for each in _counted(results if isinstance(results, tuple | list) else [results], count)
        ]


def _counted(results: Sequence[Any], count: int) -> Sequence[Any]:
    if len(results) < count:
        raise ValueError(f"the node has {count} outputs, but the function gave {len(results)}")
    return results[:count]


def load_plugin(path: FilePath) -> None:
    """Adds the back ends and operators of a shared library to this process. A back end is then a `device`."""
    _core.load_plugin(path)


def register_operator(
    domain: str, op_type: str, compute: Callable[..., Any], infer: Callable[..., Any] | None = None
) -> None:
    """Defines an operator for the models that this process loads from now on.

    `compute(*inputs, **attributes)` takes arrays, with None for an input that was left out, and returns an array or a
    tuple of them. `infer` takes and returns `TensorType`s in the same way. Without it, outputs are like input 0.
    """
    if not callable(compute) or not (infer is None or callable(infer)):
        raise TypeError("compute and infer must be functions")
    definition = _Definition(compute, infer)
    _core.define_operator(domain, op_type, definition)
    # A session holds the functions, whose globals may hold the session, and the collector cannot see that circle.
    atexit.register(vars(definition).clear)


def check_worker(
    engine: str,
    model: FilePath | bytes | None = None,
    *,
    device: str = "cpu",
    precision: str = "f32",
    threads: int | None = None,
    tolerance: float = 0.01,
    timeout: float = 60,
) -> Report:
    """Tries each part of the protocol on a worker, as `strop worker --check` does. The verdict is `passed`."""
    return _parse(_core.check_worker(engine, model, device, precision, threads, tolerance, timeout))

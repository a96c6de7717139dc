"""What is known about a model without loading it: its origin, its interface, and valid inputs for it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Size = Mapping[str, int]
"""A value for each free dimension."""
Generator = Callable[[np.random.Generator, tuple[int, ...]], Array]
Exporter = Literal["torchscript", "dynamo"]


def cache_folder() -> Path:
    return Path(os.environ.get("STROP_CACHE") or "~/.cache/strop").expanduser()


def normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return rng.standard_normal(shape, dtype=np.float32)


def uniform(low: float, high: float) -> Generator:
    return lambda rng, shape: rng.uniform(low, high, shape).astype(np.float32)


def indices(count: int) -> Generator:
    return lambda rng, shape: rng.integers(0, count, shape, dtype=np.int64)


def padding_mask(_: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Row r ends in r padded positions, so batch 1 has no padding and a larger batch is ragged."""
    rows, length = shape
    return (np.arange(length) < length - np.arange(rows)[:, None]).astype(np.int64)


def ones(_: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.ones(shape, np.int64)


@dataclass(frozen=True)
class Input:
    name: str
    dims: tuple[int | str, ...]
    generate: Generator = normal

    def shape(self, size: Size) -> tuple[int, ...]:
        return tuple(size[dim] if isinstance(dim, str) else dim for dim in self.dims)

    @property
    def free_axes(self) -> dict[int, str]:
        return {axis: dim for axis, dim in enumerate(self.dims) if isinstance(dim, str)}


@dataclass(frozen=True)
class Model:
    name: str
    weights: str | None
    """A Hugging Face repository, or None for seeded weights."""
    network: str
    """The `module.function` under `bench.suite.networks` that builds it."""
    exporter: Exporter
    opset: int
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    sizes: tuple[Size, ...]
    """The first is benchmarked. The second is traced, so none of its values is 0 or 1, which dynamo would fix."""
    seeded: bool = False
    """Whether seeded weights take the place of the repository's, so that nothing is downloaded."""

    @property
    def path(self) -> Path:
        return cache_folder() / "suite" / f"{self.name}{'-seeded' if self.seeded else ''}.onnx"

    def feed(self, size: Size, seed: int = 0) -> Tensors:
        rng = np.random.default_rng(seed)
        return {input.name: input.generate(rng, input.shape(size)) for input in self.inputs}


def describe(size: Size) -> str:
    return ",".join(f"{dim}={value}" for dim, value in size.items())

"""How far one engine's outputs are from another's."""

import math

import numpy as np

from bench.suite.model import Array, Tensors

TOLERANCE = 1e-4


def relative_l2(actual: Array, expected: Array) -> float:
    """Infinite where the two cannot be compared, so that no such case passes a tolerance."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    exact = expected.astype(np.float64)
    difference, scale = float(np.linalg.norm(actual - exact)), float(np.linalg.norm(exact))
    if difference == 0:
        return 0.0
    return difference / scale if scale and math.isfinite(difference) else math.inf


def worst_output(actual: Tensors, expected: Tensors) -> tuple[str, float]:
    """The name and relative L2 error of the output that differs most."""
    errors = {
        name: relative_l2(actual[name], array) if name in actual else math.inf for name, array in expected.items()
    }
    return max(errors.items(), key=lambda item: item[1])

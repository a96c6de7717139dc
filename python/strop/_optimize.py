"""The jobs of `strop optimize` and `strop verify`. A report is the dict that the command's `--json` holds."""

import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from strop import _core
from strop._measure import FilePath, Inputs, Report, ShapeRanges, _parse

Shapes = Mapping[str, Sequence[int]] | None
Dims = Mapping[str, int] | None
Fill = Literal["random", "zeros", "ones", "arange"]

TOLERANCE = 1e-5


class CheckFailed(_core.Error):
    """The optimised model's answers differ and no rewrite explains why, so nothing was written."""


class Rule(NamedTuple):
    name: str
    level: str
    description: str


def list_rules(*, for_targets: bool = False) -> list[Rule]:
    """The names that `optimize` can skip, with the lowest level that runs each: the usual ones, or a target's."""
    return [Rule(*rule) for rule in _core.rules(for_targets)]


def optimize(
    model: FilePath | bytes,
    output: FilePath | None = None,
    *,
    level: Literal["none", "basic", "extended", "all"] = "all",
    skip: Sequence[str] = (),
    size_threshold: int | None = None,
    keep_weights: bool = False,
    opset: int | None = None,
    target: FilePath | None = None,
    engine: str | None = None,
    dtype: str | None = None,
    shapes: Shapes = None,
    dims: Dims = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    drop_outputs: Sequence[str] = (),
    freeze_defaults: bool = False,
    external_data: bool = False,
    verify: bool = True,
    check_inputs: Inputs = None,
    check_shapes: Shapes = None,
    check_dims: Dims = None,
    tolerance: float = TOLERANCE,
    runs: int = 2,
    seed: int = 0,
    fill: Fill = "random",
    threads: int | None = None,
) -> Report:
    """Writes a smaller, plain ONNX model to `output`, and checks that its answers are unchanged.

    The arguments are the command's options. The report also holds `text`, which is what the command prints, and without
    an `output` it holds the model's bytes as `model`.
    """
    check = _core.Check(model, check_inputs, check_shapes, check_dims, tolerance, runs, seed, fill, threads)
    settings = {
        "level": level,
        "skip": skip,
        "size_threshold": size_threshold,
        "keep_weights": bool(keep_weights),
        "opset": opset or 0,
        "target": target,
        "engine": engine,
        "dtype": dtype,
        "shapes": shapes,
        "dims": dims,
        "inputs": inputs,
        "outputs": outputs,
        "drop_outputs": drop_outputs,
        "freeze_defaults": bool(freeze_defaults),
        "external_data": bool(external_data),
        "verify": bool(verify),
    }
    encoded, text, result = check.optimize(output, settings)
    report: Report = {**json.loads(encoded), "text": text}
    if verify and report["check"]["verdict"] == "different":
        raise CheckFailed(f"the answers changed and no rule is at fault\n{text}")
    for warning in report["warnings"]:
        warnings.warn(warning, stacklevel=2)
    if target is not None and not report["target"]["accepted"]:
        warnings.warn(f"The target {report['target']['name']} still refuses the model.", stacklevel=2)
    if output is None:
        report["model"] = result
    return report


def verify(
    original: FilePath | bytes,
    candidate: FilePath | bytes | None = None,
    inputs: Inputs = None,
    *,
    shapes: Shapes = None,
    dims: Dims = None,
    tolerance: float = TOLERANCE,
    runs: int = 3,
    seed: int = 0,
    fill: Fill = "random",
    engine: str = "strop",
    device: str = "cpu",
    precision: str = "f32",
    threads: int | None = None,
    fallback: bool = True,
    max_device_memory: int | None = None,
    shape_ranges: ShapeRanges = None,
    html: FilePath | None = None,
) -> Report:
    """Compares two models, or one as Strop runs it against the same with every rewrite off.

    The report's `verdict` is `same`, `different` or `inconclusive`. Inputs that are not given are generated.
    `engine` runs the candidate, and `divergence` names the node at which a difference or a NaN starts.
    """
    check = _core.Check(original, inputs, shapes, dims, tolerance, runs, seed, fill, threads)
    return _parse(check.verify(candidate, device, precision, engine, fallback, max_device_memory, shape_ranges), html)

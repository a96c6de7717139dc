"""The jobs of `strop run`, `inspect` and `profile`. A report is the dict that the command's `--json` holds."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from strop import _core

if TYPE_CHECKING:
    from typing_extensions import Unpack

FilePath = str | os.PathLike[str]
Inputs = Mapping[str, Any] | FilePath | None
Report = dict[str, Any]
ShapeRanges = Mapping[str, Sequence[Sequence[int]]] | None

PAGES = ("strop.tune", "strop.bench", "strop.profile", "strop.compare", "strop.verify")


class Options(TypedDict, total=False):
    """The sizes and seed of generated inputs, and the arguments of the `Session`."""

    shapes: Mapping[str, Sequence[int]] | None
    dims: Mapping[str, int] | None
    seed: int
    device: str
    precision: str
    threads: int | None
    simplify: bool
    cache: FilePath | None
    recipe: FilePath | None
    fallback: bool
    max_device_memory: int | None
    shape_ranges: ShapeRanges


def write_html(report: Report, path: FilePath) -> None:
    """Writes a report of `tune`, `bench`, `profile`, `compare` or `verify` as one page that works offline."""
    if report.get("format") not in PAGES:
        raise _core.Error(f"a page needs a report whose format is one of {', '.join(PAGES)}")
    _core.write_html(json.dumps(report, allow_nan=False), path)


def range_arguments(ranges: ShapeRanges) -> list[str]:
    """As `--shape-range` takes them."""
    return [
        f"{name}:{'/'.join('x'.join(map(str, shape)) for shape in shapes)}" for name, shapes in (ranges or {}).items()
    ]


def _parse(text: str, html: FilePath | None = None) -> Report:
    if html is not None:
        _core.write_html(text, html)
    report: Report = json.loads(text)
    return report


def inspect(
    model: FilePath | bytes,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    target: FilePath | None = None,
    device: str | None = None,
) -> Report:
    """A model's interface, operators, weights, and FLOPs at the given sizes. The model need not be able to run.

    With a target's name or file, the report's `target` says what that rejects or leaves to the host, and why.
    With `cuda`, which needs no GPU, or the device of a plug-in, its `placement` says the same.
    """
    return _parse(_core.inspect(model, shapes, dims, target, device))


def run(
    model: FilePath | bytes, inputs: Inputs = None, *, outputs: Sequence[str] = (), **options: Unpack[Options]
) -> dict[str, Any]:
    """Runs a model, or the folder that `split` made, once, and returns its outputs by name.

    `inputs` maps names to arrays or `Path`s, or is the path of a `.npz` or a data set. Any left out are generated.
    `outputs` names tensors, which may be intermediate ones, to return in place of the model's outputs.
    """
    names = [outputs] if isinstance(outputs, str) else list(outputs)
    return _core.Workload(model, inputs, **options).run(names)


def profile(
    model: FilePath | bytes,
    inputs: Inputs = None,
    *,
    warmup: float = 0.5,
    seconds: float = 2,
    runs: int | None = None,
    engine: str = "strop",
    baseline: FilePath | bytes | None = None,
    overhead: bool = False,
    trace: FilePath | None = None,
    black_box: bool = False,
    budget: float = 60,
    compiles: int = 300,
    html: FilePath | None = None,
    **options: Unpack[Options],
) -> Report:
    """Time and memory by node and by operator type, and findings. The arguments are the command's options.

    `model` and `baseline` may each be a model, a trace of ONNX Runtime's, or the file of a saved profile.
    An engine without a profiler, or any with `black_box`, is timed on pieces of the model for about `budget` seconds.
    """
    workload = _core.Workload(model, inputs, **options)
    text = workload.profile(warmup, seconds, runs or 0, engine, baseline, overhead, trace, black_box, budget, compiles)
    return _parse(text, html)


def peak_flops() -> float:
    """Measures the f32 FLOP/s of one core."""
    return _core.peak_flops()

"""The jobs of `strop quantize` and `strop tune`. A report is the dict that the command's `--json` holds."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from strop import _core
from strop._measure import FilePath, Report
from strop._samples import Data, opened

if TYPE_CHECKING:
    from typing_extensions import Unpack


class BudgetNotMet(_core.Error):
    """No result keeps within the budget, so nothing was written. `report` says how close it came."""

    report: Report


class Trial(TypedDict, total=False):
    """The budget, and how the data is used. They are the commands' options, with `metric` and `progress` besides."""

    max_error: float | None
    min_agreement: float | None
    max_drop: float | None
    labels: Any
    metric: Callable[[list[dict[str, Any]], list[int]], float] | None
    """Scores the outputs for some samples, given with their positions in the data. Higher is better."""
    holdout: int | None
    seed: int
    exclude: Sequence[str]
    threads: int | None
    time_limit: float | None
    progress: Callable[[str], object] | None
    shapes: Mapping[str, Sequence[int]] | None
    dims: Mapping[str, int] | None
    image_resize: Literal["stretch", "crop", "pad"]
    image_scale: float
    image_mean: float | Sequence[float]
    image_std: float | Sequence[float]
    image_bgr: bool


_DEFAULTS: dict[str, Any] = dict.fromkeys(Trial.__annotations__) | {
    "seed": 0,
    "exclude": (),
    "image_resize": "stretch",
    "image_scale": 1 / 255,
    "image_mean": 0,
    "image_std": 1,
    "image_bgr": False,
}


@contextmanager
def _settings(data: Data, trial: Trial) -> Iterator[dict[str, Any]]:
    if unknown := trial.keys() - _DEFAULTS.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    settings: dict[str, Any] = {**_DEFAULTS, **trial}
    if isinstance(settings["exclude"], str):
        settings["exclude"] = [settings["exclude"]]
    if (settings["holdout"] or 0) < 0:
        raise _core.Error("the number of held-out samples cannot be negative")
    for name in ("image_mean", "image_std"):
        settings[name] = np.ravel(settings[name]).tolist()
    if not isinstance(settings["labels"], str | os.PathLike | None):
        labels = np.ravel(settings["labels"])
        if labels.dtype.kind not in "iub":
            raise _core.Error(f"labels must be whole numbers, not {labels.dtype}")
        settings["labels"] = labels.astype(np.int64).tolist()
    with opened(data) as samples:
        yield settings | {"samples": samples, "data": data if samples is None else None}


def _checked(encoded: str, text: str) -> Report:
    report: Report = {**json.loads(encoded), "text": text}
    if report["failure"] is not None:
        error = BudgetNotMet(f"the budget is not met: {report['failure']}")
        error.report = report
        raise error
    return report


def quantize(
    model: FilePath | bytes,
    output: FilePath | None = None,
    data: Data = None,
    *,
    mode: Literal["static", "dynamic", "int4", "f16"] = "static",
    form: Literal["portable", "strop", "tensorrt"] = "portable",
    method: Literal["minmax", "percentile", "entropy", "mse"] = "minmax",
    percentile: float = 99.999,
    block_size: int = 32,
    smoothing: bool = True,
    bias_correction: bool = True,
    reduce_range: bool = False,
    sensitivity: bool = False,
    verify: bool = True,
    calibration: FilePath | None = None,
    save_calibration: FilePath | None = None,
    external_data: bool = False,
    **trial: Unpack[Trial],
) -> Report:
    """Writes an INT8, 4-bit or float16 model to `output`, with as many layers quantised as the budget allows.

    `data` is a path, arrays with samples along their first axis, an iterable of samples, or an ONNX Runtime calibration
    reader. The report also holds `text`, and without an `output` it holds the model's bytes as `model`.
    """
    own = {
        "mode": mode,
        "form": form,
        "method": method,
        "percentile": percentile,
        "block_size": block_size,
        "smoothing": bool(smoothing),
        "bias_correction": bool(bias_correction),
        "reduce_range": bool(reduce_range),
        "sensitivity": bool(sensitivity),
        "verify": bool(verify),
        "calibration": calibration,
        "save_calibration": save_calibration,
        "external_data": bool(external_data),
    }
    with _settings(data, trial) as settings:
        encoded, text, result = _core.quantize(model, output, settings | own)
    report = _checked(encoded, text)
    for warning in report["warnings"]:
        warnings.warn(warning, stacklevel=2)
    if output is None:
        report["model"] = result
    return report


def tune(
    model: FilePath | bytes,
    output: FilePath | None = None,
    data: Data = None,
    *,
    device: str = "cpu",
    fallback: bool = True,
    max_device_memory: int | None = None,
    compare: bool = True,
    html: FilePath | None = None,
    **trial: Unpack[Trial],
) -> Report:
    """Simplifies a model, and finds its fastest precisions and threads within the budget.

    It writes the files `model_path`, `recipe_path` and `page_path` of the report. `data` is as for `quantize`.
    """
    own = {
        "device": device,
        "fallback": bool(fallback),
        "max_device_memory": max_device_memory,
        "compare": bool(compare),
    }
    with _settings(data, trial) as settings:
        encoded, text = _core.tune(model, output, settings | own)
    report = _checked(encoded, text)
    if html is not None:
        report["page_path"] = os.fspath(html)
    _core.write_html(encoded, report["page_path"])
    return report

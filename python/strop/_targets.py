"""The jobs of `strop targets` and `strop split`."""

import json
import warnings
from collections.abc import Sequence

from strop import _core
from strop._measure import FilePath, Report
from strop._optimize import Dims, Shapes


def targets() -> dict[str, str]:
    """The text of each target file that Strop ships, by name."""
    return _core.targets()


list_targets = targets


def split(
    model: FilePath | bytes,
    folder: FilePath,
    *,
    at: Sequence[str] = (),
    memory_limit: int | str | None = None,
    target: FilePath | None = None,
    shapes: Shapes = None,
    dims: Dims = None,
) -> Report:
    """Cuts a model into ONNX files in `folder`, which `run` takes in place of the model.

    It cuts after each tensor of `at`, between what `target` accelerates and the rest, and wherever else it must to stay
    within `memory_limit`, which is bytes or text such as `"200MB"`. The report also holds the command's `text`.
    """
    limit = None if memory_limit is None else str(memory_limit)
    encoded, text = _core.split(model, folder, at, limit, target, shapes, dims)
    report: Report = {**json.loads(encoded), "text": text}
    for warning in report["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return report

"""The job of `strop bench`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from strop import _core
from strop._measure import FilePath, Inputs, Options, Report, _parse

if TYPE_CHECKING:
    from typing_extensions import Unpack


def bench(
    model: FilePath | bytes,
    inputs: Inputs = None,
    *,
    warmup: float = 0.5,
    seconds: float = 2,
    runs: int | None = None,
    engine: str = "strop",
    streams: int = 1,
    sweep: Mapping[str, Sequence[int]] | None = None,
    p99_bound: float | None = None,
    calibrate: bool = True,
    baseline: FilePath | bytes | Report | None = None,
    max_regression: float = 5,
    csv: FilePath | None = None,
    markdown: FilePath | None = None,
    junit: FilePath | None = None,
    html: FilePath | None = None,
    **options: Unpack[Options],
) -> Report:
    """Latency, throughput, memory and the time to the first result, measured for `seconds` or over `runs` runs.

    `baseline` is a model, an earlier report, or the path of either. The report's `gate` then holds the verdict, and
    `max_regression` is in percent. `calibrate=False` saves time where the report will never be a baseline.
    """
    if baseline is None and (markdown is not None or junit is not None):
        raise _core.Error("markdown and junit report on a gate, so they need a baseline")
    settings = {
        "warmup": warmup,
        "seconds": seconds,
        "runs": runs or 0,
        "engine": engine,
        "streams": streams,
        "sweeps": [f"{name}={','.join(map(str, values))}" for name, values in (sweep or {}).items()],
        "p99_bound": p99_bound,
        "calibrate": calibrate,
        "baseline": baseline,
        "saved": json.dumps(baseline) if isinstance(baseline, dict) else None,
        "max_regression": max_regression,
    }
    text, *documents = _core.Workload(model, inputs, **options).bench(settings)
    for path, document in zip((csv, markdown, junit), documents, strict=True):
        if path is not None:
            Path(path).write_bytes(document.encode())
    return _parse(text, html)

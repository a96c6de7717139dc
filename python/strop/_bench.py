"""The job of `strop bench`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from strop import _core
from strop._bench_url import bench_url
from strop._measure import FilePath, Inputs, Options, Report, _parse, range_arguments

if TYPE_CHECKING:
    from typing_extensions import Unpack


def bench(
    model: FilePath | bytes | None = None,
    inputs: Inputs = None,
    *,
    url: str | None = None,
    token: str | None = None,
    ca: FilePath | None = None,
    timeout: float = 60,
    warmup: float = 0.5,
    seconds: float = 2,
    runs: int | None = None,
    engine: str = "strop",
    streams: int = 1,
    sweep: Mapping[str, Sequence[int]] | None = None,
    p99_bound: float | None = None,
    rates: Sequence[float] = (),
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

    With `url`, an inference server is measured. `model` is then the name of one of its models, and `baseline` may be
    another URL. `token` is its bearer token, and `ca` a PEM file of the authorities to trust.
    """
    if baseline is None and (markdown is not None or junit is not None):
        raise _core.Error("markdown and junit report on a gate, so they need a baseline")
    sweeps = [f"{name}={','.join(map(str, values))}" for name, values in (sweep or {}).items()]
    if url is not None:
        if not (model is None or isinstance(model, str)) or isinstance(baseline, bytes):
            raise _core.Error("with a url, the model is a name, and the baseline a URL or a report")
        rest: dict[str, Any] = dict(options)
        arguments = {
            "url": url,
            "ca": ca,
            "timeout": timeout,
            "warmup": warmup,
            "seconds": seconds,
            "runs": runs or None,
            "engine": engine,
            "streams": streams,
            "sweep": sweeps,
            "p99-bound": p99_bound,
            "rate": list(rates),
            "no-calibrate": not calibrate or None,
            "baseline": baseline,
            "max-regression": max_regression,
            "csv": csv,
            "markdown": markdown,
            "junit": junit,
            "html": html,
            "shape": [f"{name}:{'x'.join(map(str, sizes))}" for name, sizes in (rest.pop("shapes", {}) or {}).items()],
            "dim": [f"{name}={size}" for name, size in (rest.pop("dims", {}) or {}).items()],
            "no-simplify": not rest.pop("simplify", True) or None,
            "no-fallback": not rest.pop("fallback", True) or None,
            "max-device-memory": rest.pop("max_device_memory", None),
            "shape-range": range_arguments(rest.pop("shape_ranges", None)),
        }
        return bench_url(model, inputs, token, {**arguments, **rest})
    if model is None:
        raise _core.Error("bench needs a model or a url")
    settings = {
        "warmup": warmup,
        "seconds": seconds,
        "runs": runs or 0,
        "engine": engine,
        "streams": streams,
        "sweeps": sweeps,
        "rates": list(rates),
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

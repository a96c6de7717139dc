"""The job of `strop compare`, and how workers start from this interpreter."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from strop import _core
from strop._measure import FilePath, Inputs, Options, Report, _parse

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SERVE = "import sys; sys.path[0] = sys.argv[1]; from strop import _core; _core.serve_as_worker()"
_core.set_worker_programs(sys.executable, [sys.executable, "-c", _SERVE, Path(__file__).parent.parent])


def compare(
    model: FilePath | bytes,
    inputs: Inputs = None,
    *,
    engines: Sequence[str] = (),
    aim: Literal["latency", "throughput", "memory", "portability"] = "latency",
    max_error: float | None = None,
    timeout: float = 300,
    warmup: float = 0.5,
    seconds: float = 2,
    runs: int | None = None,
    html: FilePath | None = None,
    **options: Unpack[Options],
) -> Report:
    """Runs a model on each of `engines`, or on all that are installed, and recommends one for `aim`.

    An engine is `NAME[:PROVIDER][=FILE][ via COMMAND]`. One that fails has its `failure` in the report.
    """
    names = [engines] if isinstance(engines, str) else list(engines)
    workload = _core.Workload(model, inputs, **options)
    return _parse(_core.compare(workload, names, aim, max_error, timeout, warmup, seconds, runs or 0), html)

"""onnx-simplifier's settings, and what they are in Strop's terms."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import strop
from strop import _core
from strop._measure import FilePath, Report
from strop._optimize import TOLERANCE, Fill
from strop.onnxsim._passes import rules_to_skip

Shapes = Mapping[str, Sequence[int]] | Mapping[str | None, Sequence[int]] | None
"""`None` as a name stands for the only input."""

DEFAULT_THRESHOLD = "1.5GB"
DEFAULT_RTOL = 1e-4
DEFAULT_ATOL = 1e-5


def parse_bytes(text: str) -> int:
    """Takes sizes such as `512B`, `1KB` or `1.5GB`, in powers of 1024."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([KMGT]?)B?", text.strip().upper())
    if not match:
        raise strop.Error(f"'{text}' is not a size: write it as in 1KB or 1.5GB")
    return int(float(match[1]) * 1024 ** ["", "K", "M", "G", "T"].index(match[2]))


def _by_name(shapes: Shapes) -> dict[str, Sequence[int]]:
    return {name or "": shape for name, shape in (shapes or {}).items()}


@dataclass(frozen=True, kw_only=True)
class Request:
    check_n: int
    skipped_passes: Sequence[str] | None
    """None skips them all, which leaves constant folding."""
    skip_fuse_bn: bool
    skip_constant_folding: bool
    overwrite_input_shapes: Shapes
    test_input_shapes: Shapes
    input_data: Mapping[str, Any] | None
    unused_output: Sequence[str]
    tensor_size_threshold: str
    mutable_initializer: bool
    initializers_as_constants: bool
    inline_functions: bool
    target_opset: int | Literal["latest"] | None
    check_rtol: float
    check_atol: float
    input_fill: Fill
    external_data_threshold: str | None

    def run(self, source: FilePath | bytes, output: FilePath) -> Report:
        passes = self.skipped_passes
        if passes is not None and self.skip_fuse_bn:
            passes = [*passes, "fuse_bn_into_conv"]
        own_tolerance = (self.check_rtol, self.check_atol) != (DEFAULT_RTOL, DEFAULT_ATOL)
        own_threshold = self.tensor_size_threshold != DEFAULT_THRESHOLD
        size = len(source) if isinstance(source, bytes) else os.path.getsize(source)
        limit = self.external_data_threshold
        return strop.optimize(
            source,
            output,
            skip=rules_to_skip(passes, fold=not self.skip_constant_folding, inline=self.inline_functions),
            size_threshold=parse_bytes(self.tensor_size_threshold) if own_threshold else None,
            keep_weights=not self.initializers_as_constants,
            opset=_core.NEWEST_OPSET if self.target_opset == "latest" else self.target_opset,
            shapes=_by_name(self.overwrite_input_shapes),
            drop_outputs=self.unused_output,
            freeze_defaults=not self.mutable_initializer,
            external_data=limit is not None and size > parse_bytes(limit),
            check_inputs=self.input_data,
            check_shapes=_by_name(self.test_input_shapes),
            tolerance=max(self.check_rtol, self.check_atol) if own_tolerance else TOLERANCE,
            runs=max(self.check_n, 2),
            fill=self.input_fill,
        )

    def passed(self, report: Report) -> bool:
        return bool(self.check_n == 0 or report["check"]["verdict"] == "same")

    def again(self) -> "Request":
        """For a model that has been through this request once."""
        return replace(self, unused_output=(), overwrite_input_shapes=None)

"""ONNX Runtime's Python interface on Strop's engine: `import strop.onnxruntime as ort`."""

import strop
from strop.onnxruntime import capi
from strop.onnxruntime._errors import warn
from strop.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from strop.onnxruntime._providers import CPU, CUDA, can_run_cuda
from strop.onnxruntime._session import InferenceSession
from strop.onnxruntime._types import ModelMetadata, NodeArg
from strop.onnxruntime._values import IOBinding, OrtValue

__version__ = "1.32.0"
"""The release of ONNX Runtime whose interface this follows."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if can_run_cuda() else [CPU]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if can_run_cuda() else "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Strop {strop.__version__}, with the interface of ONNX Runtime {__version__}"


def set_default_logger_severity(severity: int, /) -> None:
    """From 0, verbose, to 4, fatal errors only."""
    if severity not in range(5):
        raise RuntimeError(f"the severity must be from 0 to 4, not {severity}")
    strop.set_log_level(("debug", "info", "warning", "error", "error")[severity])


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Strop's log has no finer steps than its levels."""


def set_seed(seed: int, /) -> None:
    warn("Strop ignores set_seed: a random operator follows only its own seed attribute")


def enable_telemetry_events() -> None:
    """Strop has no telemetry."""


def disable_telemetry_events() -> None:
    """Strop has no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Strop finds NVIDIA's libraries itself, when it needs them."""

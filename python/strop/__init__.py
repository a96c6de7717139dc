"""Strop simplifies ONNX models, checks that their answers are unchanged, and runs them."""

from strop._bench import bench
from strop._core import DeviceArray, Error, Port, __version__, set_log_level
from strop._engines import compare
from strop._installation import doctor, prefix
from strop._measure import inspect, peak_flops, profile, run, write_html
from strop._optimize import CheckFailed, list_rules, optimize, verify
from strop._plugins import TensorType, check_worker, load_plugin, register_operator
from strop._serve import Server, serve
from strop._session import Session
from strop._targets import list_targets, split, targets
from strop._tune import BudgetNotMet, quantize, tune
from strop.scopes import Recorder

__all__ = [
    "BudgetNotMet",
    "CheckFailed",
    "DeviceArray",
    "Error",
    "Port",
    "Recorder",
    "Server",
    "Session",
    "TensorType",
    "__version__",
    "bench",
    "check_worker",
    "compare",
    "doctor",
    "inspect",
    "list_rules",
    "list_targets",
    "load_plugin",
    "optimize",
    "peak_flops",
    "prefix",
    "profile",
    "quantize",
    "register_operator",
    "run",
    "serve",
    "set_log_level",
    "split",
    "targets",
    "tune",
    "verify",
    "write_html",
]

"""Strop simplifies ONNX models, checks that their answers are unchanged, and runs them."""

from strop._core import Error, Port, Session, __version__, set_log_level

__all__ = [
    "Error",
    "Port",
    "Session",
    "__version__",
    "set_log_level",
]

"""ONNX Runtime's exceptions, which of them a fault of Strop's stands for, and warnings."""

import os
import re
import sys
import warnings


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class NoSuchFile(Exception): ...


class NoModel(Exception): ...


class EngineError(Exception): ...


class RuntimeException(Exception): ...


class InvalidProtobuf(Exception): ...


class ModelLoaded(Exception): ...


class NotImplemented(Exception): ...


class InvalidGraph(Exception): ...


class EPFail(Exception): ...


class ModelLoadCanceled(Exception): ...


class ModelRequiresCompilation(Exception): ...


class NotFound(Exception): ...


# Programs look for these in a message.
STATUS: dict[type[Exception], str] = {
    Fail: "1 : FAIL",
    InvalidArgument: "2 : INVALID_ARGUMENT",
    NoSuchFile: "3 : NO_SUCHFILE",
    InvalidProtobuf: "7 : INVALID_PROTOBUF",
    NotImplemented: "9 : NOT_IMPLEMENTED",
    InvalidGraph: "10 : INVALID_GRAPH",
}


def warn(message: str) -> None:
    """Blames the first caller outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("strop.onnxruntime"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


def fault(kind: type[Exception], cause: object) -> Exception:
    return kind(f"[ONNXRuntimeError] : {STATUS[kind]} : {cause}")


def load_fault(error: Exception, model: str | bytes) -> Exception:
    if isinstance(model, str) and not os.path.exists(model):
        return fault(NoSuchFile, error)
    if "not an ONNX model" in str(error):
        return fault(InvalidProtobuf, error)
    return fault(InvalidGraph if "unsupported operators" in str(error) else Fail, error)


def run_fault(error: Exception) -> Exception:
    of_an_input = re.match(r"input '|the model has no input|.*index -?\d+ is out of range", str(error))
    return fault(InvalidArgument if of_an_input else Fail, error)

"""ONNX Runtime's exceptions, and which of them a fault of Strop's stands for."""

import os
import re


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

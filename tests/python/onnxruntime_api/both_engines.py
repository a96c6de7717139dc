"""A test that takes `ort` runs against ONNX Runtime and against Strop, so what it expects is what both do."""

import importlib

import numpy as np
import pytest
from support import parse


@pytest.fixture(params=["onnxruntime", "strop.onnxruntime"])
def ort(request):
    return importlib.import_module(request.param)


@pytest.fixture
def errors(ort):
    return importlib.import_module(f"{ort.__name__}.capi.onnxruntime_pybind11_state")


X = np.array([[1, -2], [-3, 4]], np.float32)
PAIR = "g (float[n, 2] x) => (float[n, 2] y, float[?, ?] z) { y = Relu(x)  z = Neg(x) }"


def model_of(text, constants=None):
    return parse(text, constants=constants, domains={"ai.onnx.ml": 3})


def start(ort, model=PAIR, options=None, **arguments):
    options = options or ort.SessionOptions()
    options.intra_op_num_threads = options.intra_op_num_threads or 1
    options.log_severity_level = 4
    model = model_of(model) if isinstance(model, str) else model
    return ort.InferenceSession(model.SerializeToString(), options, **arguments)


def described(arguments):
    return [(argument.name, argument.type, argument.shape) for argument in arguments]

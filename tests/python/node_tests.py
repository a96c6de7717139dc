"""ONNX's own node tests, and those that `backend_failures.txt` expects to fail."""

import functools
import warnings
from pathlib import Path
from types import SimpleNamespace

import onnx.backend.test
import pytest
import strop

# These expect one particular draw of NumPy's generator, which another can match by luck, or whatever the installed
# ml_dtypes makes of a cast that is undefined.
LEFT_TO_CHANCE = ("random:", "out of range, which ONNX leaves undefined")


def read_failures():
    lines = Path(__file__).with_name("backend_failures.txt").read_text().splitlines()
    return dict(line.split(maxsplit=1) for line in lines if line and not line.startswith("#"))


def collect_node_tests():
    """Each takes `prepare`, the function that prepares its model, and that function's options."""
    backend = SimpleNamespace(
        supports_device=lambda device: device == "CPU",
        prepare=lambda model, _device, prepare, **options: prepare(model, **options),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The cases overflow and divide by zero on purpose.
        cases = onnx.backend.test.BackendTest(backend, __name__).test_cases["OnnxBackendNodeModelTest"]
    names = [name for name in vars(cases) if name.startswith("test_") and name.endswith("_cpu")]
    return {name.removesuffix("_cpu"): functools.partial(getattr(cases, name), None) for name in names}


FAILURES = read_failures()
NODE_TESTS = collect_node_tests()


def expectation(name):
    if name not in FAILURES:
        return ()
    strict = not FAILURES[name].startswith(LEFT_TO_CHANCE)
    return pytest.mark.xfail(reason=FAILURES[name], strict=strict, raises=(strop.Error, AssertionError, TypeError))


def with_expectations():
    return [pytest.param(name, marks=expectation(name)) for name in NODE_TESTS]

"""ONNX's own node tests, run through `strop.backend`. `backend_failures.txt` lists those that fail, and why."""

import functools
import warnings
from pathlib import Path

import numpy as np
import onnx.backend.test
import pytest
import strop
import strop.backend
from onnx import helper
from support import parse

# These expect one particular draw of NumPy's generator, which another can match by luck, or whatever the installed
# ml_dtypes makes of a cast that is undefined.
LEFT_TO_CHANCE = ("random:", "out of range, which ONNX leaves undefined")


def read_failures():
    lines = Path(__file__).with_name("backend_failures.txt").read_text().splitlines()
    return dict(line.split(maxsplit=1) for line in lines if line and not line.startswith("#"))


def collect_node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The cases overflow and divide by zero on purpose.
        cases = onnx.backend.test.BackendTest(strop.backend, __name__).test_cases["OnnxBackendNodeModelTest"]
    names = [name for name in vars(cases) if name.startswith("test_") and name.endswith("_cpu")]
    return {name.removesuffix("_cpu"): functools.partial(getattr(cases, name), None) for name in names}


FAILURES = read_failures()
NODE_TESTS = collect_node_tests()


def expectation(name):
    if name not in FAILURES:
        return ()
    strict = not FAILURES[name].startswith(LEFT_TO_CHANCE)
    return pytest.mark.xfail(reason=FAILURES[name], strict=strict, raises=(strop.Error, AssertionError, TypeError))


@pytest.mark.parametrize("name", [pytest.param(name, marks=expectation(name)) for name in NODE_TESTS])
def test_node(name):
    NODE_TESTS[name](threads=1)


def test_at_least_95_percent_pass():
    assert FAILURES.keys() <= NODE_TESTS.keys()
    assert len(FAILURES) <= 0.05 * len(NODE_TESTS)


def test_inputs_come_as_a_list_a_dict_or_one_array():
    model = parse("g (float[2] x, float[2] bias) => (float[2] y) { y = Add(x, bias) }", constants={"bias": ones()})
    prepared = strop.backend.prepare(model)
    for inputs in ([ones()], {"x": ones()}, ones()):
        np.testing.assert_array_equal(prepared.run(inputs)["y"], [2, 2])
    np.testing.assert_array_equal(prepared.run([ones(), 2 * ones()])[0], [3, 3])
    with pytest.raises(strop.Error, match="takes 2 inputs, but got 3"):
        prepared.run([ones()] * 3)


def test_run_node_takes_an_opset():
    node = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert strop.backend.run_node(node, [ones()], opset_version=11)[0].shape == (1, 2)
    with pytest.raises(strop.Error, match="axes are required"):
        strop.backend.run_node(node, [ones()])


def ones():
    return np.ones(2, np.float32)

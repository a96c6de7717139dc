"""ONNX's own node tests, run through `strop.backend`. `backend_failures.txt` lists those that fail, and why."""

import numpy as np
import pytest
import strop
import strop.backend
from node_tests import FAILURES, NODE_TESTS, with_expectations
from onnx import helper
from support import parse


@pytest.mark.parametrize("name", with_expectations())
def test_node(name):
    NODE_TESTS[name](prepare=strop.backend.prepare, threads=1)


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

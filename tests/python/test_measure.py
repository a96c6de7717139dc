"""`inspect` and `profile`, from the program and from Python."""

import json
import re

import numpy as np
import onnx
import pytest
import strop
from support import parse, run_program

LAYER = """
g (float[batch, 64] x) => (float[batch, 32] y) {
  [dense] p = MatMul(x, w)
  [bias] q = Add(p, b)
  [squash] y = Softmax(q)
}"""
WEIGHTS = {"w": np.ones((64, 32), np.float32), "b": np.arange(32, dtype=np.float32)}
FLOPS_PER_ROW = 2 * 64 * 32
QUICK = ["--warmup", 0, "--runs", 12, "--threads", 1]


@pytest.fixture
def layer(tmp_path):
    path = tmp_path / "layer.onnx"
    onnx.save(parse(LAYER, constants=WEIGHTS), path)
    return path


def report_of(*arguments):
    return json.loads(run_program(*arguments, "--json", "-").stdout)


def inspect_text(text, constants=None, domains=None, **sizes):
    return strop.inspect(parse(text, constants=constants, domains=domains).SerializeToString(), **sizes)


def test_inspect(layer):
    report = strop.inspect(layer, dims={"batch": 8})
    assert report == report_of("inspect", layer, "--dim", "batch=8") == strop.inspect(layer, shapes={"x": (8, 64)})
    assert (report["format"], report["version"]) == ("strop.inspect", 1)
    assert [(port["name"], port["shape"]) for port in report["inputs"]] == [("x", ["batch", 64])]
    assert report["operators"][0] == {"op": "MatMul", "nodes": 1, "flops": 8 * FLOPS_PER_ROW}
    assert report["flops"] > report["matrix_flops"] == 8 * FLOPS_PER_ROW
    assert (report["nodes"], report["weight_elements"], report["weight_bytes"]) == (3, 65 * 32, 4 * 65 * 32)
    assert (report["assumed"], report["unsupported"], report["problem"]) == ({}, [], None)
    assert strop.inspect(layer)["assumed"] == {"batch": 1}


def test_inspect_carries_on_past_an_unsupported_operator():
    text = "g (float[1, 64] x) => (float[1, 32] y) { a = acme.Frob(x) p = MatMul(x, w) y = Add(p, a) }"
    report = inspect_text(text, WEIGHTS, {"acme": 1})
    assert (report["unsupported"], report["uncounted_nodes"]) == (["acme.Frob"], 2)
    assert report["matrix_flops"] == FLOPS_PER_ROW
    assert "acme.Frob" in report["problem"]


def test_inspect_carries_on_past_a_node_that_is_wrong():
    report = inspect_text("g (float[1, 7] x) => (float[1, 32] y) { [bad] p = MatMul(x, w) y = Relu(p) }", WEIGHTS)
    assert (report["nodes"], report["unsupported"]) == (2, [])
    assert "'bad'" in report["problem"]


def test_inspect_counts_the_costlier_branch():
    text = """
    g (float[1, 64] x, bool c) => (float[1, ?] y) {
      y = If<then_branch = t () => (float[1, 64] a) { a = Neg(x) },
             else_branch = e () => (float[1, 32] m) { m = MatMul(x, w) }>(c)
    }"""
    report = inspect_text(text, WEIGHTS)
    assert (report["nodes"], report["flops"]) == (3, FLOPS_PER_ROW)


def test_inspect_sees_into_local_functions():
    model = parse("g (float[1, 64] x) => (float[1, 32] y) { y = mine.Dense(x, w) }", 21, WEIGHTS, {"mine": 1})
    function = '<domain: "mine", opset_import: ["": 21]> Dense (a, b) => (c) { c = MatMul(a, b) }'
    model.functions.append(onnx.parser.parse_function(function))
    report = strop.inspect(model.SerializeToString())
    assert report["operators"] == [{"op": "mine.Dense", "nodes": 1, "flops": FLOPS_PER_ROW}]
    assert report["unsupported"] == []


def test_peak_flops_is_of_a_possible_size():
    assert 1e6 < strop.peak_flops() < 1e13


@pytest.mark.parametrize("command", [["run"], ["inspect"], ["bench", *QUICK], ["profile", *QUICK]], ids=lambda c: c[0])
def test_names_stay_text(tmp_path, command):
    name = b'\x1b[2J\n"{}\\\xff' + "层".encode()
    stand_in = "n" * len(name)
    model = parse(f"g (float[2] {stand_in}) => (float[2] y) {{ [{stand_in}] y = Exp({stand_in}) }}")
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString().replace(stand_in.encode(), name))

    text = run_program(*command, path).stdout
    assert '\\x1b[2J\\x0a"{}\\\\xff层' in text
    assert not re.search("[\0-\t\v-\x1f]", text)
    assert report_of(*command, path)["inputs"][0]["name"] == name.decode(errors="replace")

    session = strop.Session(path)
    assert session.run({session.inputs[0].name: [0, 0]})["y"].tolist() == [1, 1]
    with pytest.raises(strop.Error, match="层"):
        session.run({})

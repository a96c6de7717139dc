"""`strop verify` names the node at fault, and `strop run` reads any tensor."""

import subprocess

import numpy as np
import onnx
import pytest
import strop
from support import PROGRAM, parse

WEIGHTS = np.random.default_rng(0).standard_normal((3, 16, 16), np.float32) / 4
LAYERS = """g (float[4, 16] x) => (float[4, 16] y) {
    a = MatMul(x, w0)  b = Relu(a)
    c = MatMul(b, w1)  d = Add(c, bias)  e = Tanh(d)
    y = MatMul(e, w2) }"""


def layers(text=LAYERS, **changed):
    constants = {"w0": WEIGHTS[0], "w1": WEIGHTS[1], "w2": WEIGHTS[2], "bias": WEIGHTS[0, 0], **changed}
    return parse(text, constants=constants).SerializeToString()


def names(nodes):
    return [node["name"] for node in nodes]


@pytest.mark.parametrize("engine", ["strop", "onnxruntime"])
@pytest.mark.parametrize(("weight", "node"), [("w0", "a"), ("bias", "d"), ("w2", "y")])
def test_a_changed_weight_is_traced_to_its_node(engine, weight, node):
    changed = layers(**{weight: WEIGHTS[1, 0] if weight == "bias" else WEIGHTS[1]})
    report = strop.verify(layers(), changed, engine=engine, runs=1, threads=1)
    found = report["divergence"]
    assert (report["verdict"], found["kind"], names(found["nodes"])) == ("different", "difference", [node])
    assert found["input_error"] < 1e-5 < found["error"]


def test_an_engine_that_agrees_has_no_divergence():
    report = strop.verify(layers(), engine="onnxruntime", runs=1, threads=1)
    assert (report["verdict"], report["engine"], report["divergence"]) == ("same", "onnxruntime", None)


def test_an_engine_that_cannot_start_is_an_error_and_not_a_difference():
    with pytest.raises(strop.Error, match="provider 'nowhere'"):
        strop.verify(layers(), engine="onnxruntime:nowhere", runs=1, threads=1)


def test_nodes_without_shared_names_are_reported_as_a_group():
    renamed = LAYERS.replace("c = ", "p = ").replace("(c,", "(p,")
    found = strop.verify(layers(), layers(renamed, w1=WEIGHTS[0]), threads=1)["divergence"]
    assert names(found["nodes"]) == ["p", "d"]
    assert "share no tensor" in found["notes"][-1]


def test_a_difference_that_dies_out_is_not_blamed():
    # `b` is doubled and the next weights halved, so only the last layer is really changed.
    other = layers(w0=WEIGHTS[0] * 2, w1=WEIGHTS[1] / 2, w2=WEIGHTS[0])
    assert names(strop.verify(layers(), other, threads=1)["divergence"]["nodes"]) == ["y"]


def test_a_nan_is_traced_into_a_fused_kernel():
    model = layers(LAYERS.replace("e = Tanh(d)", "s = Sqrt(d)  e = Tanh(s)"))
    found = strop.verify(model, threads=1)["divergence"]
    assert (found["kind"], found["nodes"]) == ("nan", [{"name": "s", "op": "Sqrt"}])
    assert len(found["group"]) > 1


def test_a_nan_in_an_input_is_blamed_on_no_node():
    x = np.full((4, 16), np.nan, np.float32)
    found = strop.verify(layers(LAYERS.replace("Relu", "Tanh")), inputs={"x": x}, threads=1)["divergence"]
    assert (found["tensor"], found["nodes"]) == ("x", [])


def test_run_reads_intermediate_tensors():
    x = WEIGHTS[2, :4]
    outputs = strop.run(layers(), {"x": x}, outputs=["a", "x", "w1"], threads=1)
    assert list(outputs) == ["a", "x", "w1"]
    np.testing.assert_allclose(outputs["a"], x @ WEIGHTS[0], atol=1e-6)
    np.testing.assert_array_equal(outputs["w1"], WEIGHTS[1])
    with pytest.raises(strop.Error, match="no tensor 'z'"):
        strop.run(layers(), outputs=["z"])


def test_the_program_prints_the_node_and_saves_a_tensor(tmp_path):
    first, second = tmp_path / "a.onnx", tmp_path / "b.onnx"
    first.write_bytes(layers())
    changed = onnx.load_from_string(layers(w1=WEIGHTS[0]))
    changed.graph.node[2].name = "middle"
    onnx.save(changed, second)
    result = subprocess.run([PROGRAM, "verify", first, second], capture_output=True, text=True)
    assert result.returncode == 1
    assert "First difference  MatMul 'middle'" in result.stdout

    subprocess.run([PROGRAM, "run", first, "--output", "b", "--save", tmp_path / "b.npy"], check=True)
    assert np.load(tmp_path / "b.npy").min() == 0


def test_tensors_too_large_for_one_run_are_read_in_several():
    # Each Softmax gives 64 MB, so the five pass what one run may bring back.
    def chain(last):
        text = f"""g (float[1, 4096] x) => (float[1, 1] y) {{
            t = Transpose(x)  a = MatMul(t, x)  b = Softmax(a)  c = Softmax(b)  d = Softmax(c)
            e = {last}(d)  y = ReduceMax(e) }}"""
        return parse(text).SerializeToString()

    found = strop.verify(chain("Softmax"), chain("LogSoftmax"), runs=1, threads=1)["divergence"]
    assert (names(found["nodes"]), found["input_error"]) == (["e"], 0)

"""Two of the suite's models fit the rk3588 target, and the target agrees with Rockchip's compiler.

The compiler's tests need `STROP_RKNN_PYTHON`, an interpreter that has rknn-toolkit2. `make check-rknn` sets that up.
"""

import json
import os
import subprocess

import onnx
import pytest
import strop
from operator_probes import FORMULAS, probe
from real_models import assert_close, in_onnxruntime, obtain

from bench import rknn_toolkit
from bench.suite.catalog import SUITE

TOOLKIT = os.environ.get("STROP_RKNN_PYTHON")
needs_toolkit = pytest.mark.skipif(not TOOLKIT, reason="STROP_RKNN_PYTHON is not set")


def build(paths, folder):
    subprocess.run([TOOLKIT, rknn_toolkit.__file__, folder / "layers.json", *paths], check=True)
    return json.loads((folder / "layers.json").read_text())


@pytest.fixture(scope="module", params=["bev", "vit-base"])
def fitted(request, tmp_path_factory):
    model = SUITE[request.param]
    path = tmp_path_factory.mktemp(model.name) / "fitted.onnx"
    return model, path, strop.optimize(obtain(model), path, target="rk3588", dims=model.sizes[0])


def test_nothing_is_rejected_and_the_accelerator_does_the_work(fitted):
    model, _, report = fitted
    assert strop.inspect(model.path, target="rk3588", dims=model.sizes[0])["target"]["rejected"]["nodes"] > 0
    assert report["target"]["accepted"]
    assert report["target"]["accelerated"]["share"] >= 0.9


def test_the_answers_are_unchanged(fitted):
    model, path, report = fitted
    assert report["check"]["verdict"] == "same"
    onnx.checker.check_model(path, full_check=True)
    feed = model.feed(model.sizes[0])
    assert_close(in_onnxruntime(path)(feed), in_onnxruntime(model.path)(feed), model.name)


@needs_toolkit
def test_the_compiler_leaves_the_same_nodes_to_the_cpu(fitted, tmp_path):
    _, path, report = fitted
    result = build([path], tmp_path)["fitted"]
    assert result["built"] and result["layers"]
    names = {node.name for node in onnx.load(path).graph.node}
    # The compiler adds Reshapes of its own, to change layouts.
    on_cpu = [layer for layer in result["layers"] if layer["place"] != "NPU"]
    theirs = {layer["name"] for layer in on_cpu if layer["op"] != "Reshape" or layer["name"] in names}
    assert theirs == {node for miss in report["target"]["misses"] for node in miss["nodes"]}


@needs_toolkit
def test_the_compiler_places_each_operator_as_the_target_says(tmp_path):
    for name, formula in FORMULAS.items():
        onnx.save(probe(formula), tmp_path / f"{name}.onnx")
    theirs, ours = {}, {}
    for name, result in build(sorted(tmp_path.glob("*.onnx")), tmp_path).items():
        # A Cast on the CPU only turns the model's output into a bool.
        on_cpu = any(layer["place"] != "NPU" and layer["op"] != "Cast" for layer in result["layers"])
        theirs[name] = "rejected" if not result["built"] else "fallback" if on_cpu else "accelerated"
        misses = strop.inspect(tmp_path / f"{name}.onnx", target="rk3588")["target"]["misses"]
        ours[name] = misses[0]["placement"] if misses else "accelerated"
    assert theirs == ours and len(ours) == len(FORMULAS)

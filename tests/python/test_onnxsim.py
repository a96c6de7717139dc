"""The stand-in for onnx-simplifier."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import strop
from strop.onnxsim import simplify
from strop.onnxsim._passes import FOLDING, PASSES
from support import assert_same, parse, run_onnxruntime

RNG = np.random.default_rng(0)
WEIGHTS = {name: RNG.uniform(0.5, 1, 16).astype(np.float32) for name in "sbmv"}
MODEL = parse(
    """g (float[N, 3, 4, 4] "input:0") => (float[N, 16, 2, 2] y, float[N, 16, 2, 2] extra) {
        i = Identity("input:0") k = Sin(w) c = Conv(i, k) y = BatchNormalization(c, s, b, m, v) extra = Cos(y) }""",
    opset=13,
    constants={"w": RNG.standard_normal((16, 3, 3, 3)).astype(np.float32), **WEIGHTS},
)
FEED = {"input:0": RNG.standard_normal((2, 3, 4, 4)).astype(np.float32)}


def operators(model):
    return [node.op_type for node in model.graph.node]


def batch_of(model):
    dim = model.graph.input[0].type.tensor_type.shape.dim[0]
    return dim.dim_param or dim.dim_value


@pytest.fixture
def command(tmp_path):
    """Runs the command line on `MODEL`, and returns the process. The result is `out.onnx`."""
    onnx.save(MODEL, tmp_path / "in.onnx")
    environment = {**os.environ, "PYTHONPATH": str(Path(strop.__file__).parents[1])}

    def run(*flags, status=0):
        arguments = [sys.executable, "-m", "strop.onnxsim", "in.onnx", "out.onnx", *flags]
        process = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert process.returncode == status, process.stderr
        return process

    return run


def test_takes_a_model_or_a_path(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    result, passed = simplify(MODEL, 3)
    assert passed is True and operators(result) == ["Conv", "Cos"]
    assert_same(run_onnxruntime(result, FEED), run_onnxruntime(MODEL, FEED))
    assert simplify(str(tmp_path / "model.onnx")) == (result, True)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"skip_fuse_bn": True}, ["Conv", "BatchNormalization", "Cos"]),
        ({"skipped_optimizers": ["fuse_bn_into_conv", "no_such_pass"]}, ["Conv", "BatchNormalization", "Cos"]),
        ({"perform_optimization": False}, ["Identity", "Conv", "BatchNormalization", "Cos"]),
        ({"skip_constant_folding": True}, ["Sin", "Conv", "BatchNormalization", "Cos"]),
        ({"initializers_as_constants": False}, ["Sin", "Conv", "BatchNormalization", "Cos"]),
        ({"unused_output": ["extra"]}, ["Conv"]),
        ({"input_data": FEED, "skip_shape_inference": True, "include_subgraph": True}, ["Conv", "Cos"]),
        ({"input_fill": "arange", "check_rtol": 1e-3, "tensor_size_threshold": "1KB"}, ["Conv", "Cos"]),
    ],
)
def test_arguments(options, left):
    assert operators(simplify(MODEL, **options)[0]) == left


def test_shapes():
    shapes = {"input:0": [5, 3, 4, 4]}
    assert batch_of(simplify(MODEL, overwrite_input_shapes={None: [5, 3, 4, 4]})[0]) == 5
    assert batch_of(simplify(MODEL, test_input_shapes=shapes)[0]) == "N"
    with pytest.warns(UserWarning, match="overwrite_input_shapes"):
        assert batch_of(simplify(MODEL, input_shapes=shapes)[0]) == 5


def test_initializers_leave_the_inputs_unless_mutable():
    model = parse("g (float[16] x, float[16] s) => (float[16] y) { y = Add(x, s) }", constants={"s": WEIGHTS["s"]})
    assert len(simplify(model)[0].graph.input) == 1
    with pytest.warns(UserWarning, match="also an input"):
        assert len(simplify(model, mutable_initializer=True)[0].graph.input) == 2


def test_custom_rewriter_takes_turns_with_the_rules():
    def drop_cosine(model):
        cosines = [node for node in model.graph.node if node.op_type == "Cos"]
        for node in cosines:
            node.op_type = "Dropout"
        return None if cosines else False

    assert not {"Cos", "Dropout"} & set(operators(simplify(MODEL, custom_rewriter=drop_cosine)[0]))


def test_a_check_that_was_asked_for_and_cannot_run_does_not_pass():
    model = parse("g (float[2] x) => (float[2] y) { i = Identity(x) y = Mystery(i) }")
    with pytest.warns(UserWarning, match="could not be checked"):
        (result, unasked), (_, asked) = simplify(model), simplify(model, 1)
    assert (operators(result), unasked, asked) == (["Mystery"], True, False)


def test_every_pass_maps_to_rules_that_exist():
    assert {*FOLDING, *(rule for rules in PASSES.values() for rule in rules)} <= {r.name for r in strop.list_rules()}


def test_command_line(command, tmp_path):
    np.save(tmp_path / "x.npy", FEED["input:0"])
    process = command(
        *["2", "--overwrite-input-shape", "input:0:2,3,4,4", "--input-data-path", "input:0:x.npy"],
        *["--target-opset", "17", "--save-as-external-data", "--no-large-tensor"],
    )
    assert "BatchNormalization" in process.stdout and "Check: same in 1 run" in process.stdout
    result = onnx.load(tmp_path / "out.onnx")
    assert (batch_of(result), result.opset_import[0].version) == (2, 17)
    assert (tmp_path / "out.onnx.data").exists()


def test_old_spellings_work_with_a_warning(command, tmp_path):
    process = command("--input-shape", "1,3,4,4", "--skip-optimizer", "fuse_bn_into_conv", "--dynamic-input-shape")
    assert process.stderr.count("warning:") == 3
    result = onnx.load(tmp_path / "out.onnx")
    assert batch_of(result) == 1 and "BatchNormalization" in operators(result)


def test_bare_skip_optimization_still_folds(command, tmp_path):
    command("--skip-optimization")
    assert operators(onnx.load(tmp_path / "out.onnx")) == ["Identity", "Conv", "BatchNormalization", "Cos"]


def test_bad_usage_is_one_line(command):
    assert command("--overwrite-input-shape", "x:a,b", status=2).stderr.startswith("error: x:a,b is not a shape")

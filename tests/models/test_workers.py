"""Each worker against its real engine, on a small network that is written in every engine's own format."""

import flatbuffers
import numpy as np
import onnx
import onnx.parser
import pytest
import strop
import torch
from ai_edge_litert import schema_py_generated as schema

QUICK = {"threads": 1, "warmup": 0, "runs": 10}
SHAPE = (1, 3, 4, 5)
GAIN = np.array([0.5, -2, 3], np.float32)


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gain", torch.from_numpy(GAIN).reshape(3, 1, 1))

    def forward(self, pixels):
        return torch.relu(pixels * self.gain)


@pytest.fixture
def model(tmp_path):
    graph = onnx.parser.parse_graph("g (float[1, 3, 4, 5] x) => (float[1, 3, 4, 5] y) { h = Mul(x, gain) y = Relu(h) }")
    graph.initializer.append(onnx.numpy_helper.from_array(GAIN.reshape(3, 1, 1), "gain"))
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def fill(table, **fields):
    for name, value in fields.items():
        assert hasattr(table, name)
        setattr(table, name, value)
    return table


def write_tflite(path, gain):
    """The same network, channels-last, as converters write it."""
    shapes = {"in": [1, 4, 5, 3], "gain": [3], "out": [1, 4, 5, 3]}
    tensors = [
        fill(schema.TensorT(), name=name, shape=shape, buffer=int(name == "gain")) for name, shape in shapes.items()
    ]
    multiply = fill(
        schema.OperatorT(),
        inputs=[0, 1],
        outputs=[2],
        builtinOptionsType=schema.BuiltinOptions.MulOptions,
        builtinOptions=fill(schema.MulOptionsT(), fusedActivationFunction=schema.ActivationFunctionType.RELU),
    )
    code = schema.BuiltinOperator.MUL
    whole = fill(
        schema.ModelT(),
        version=3,
        operatorCodes=[fill(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=code)],
        subgraphs=[fill(schema.SubGraphT(), tensors=tensors, inputs=[0], outputs=[2], operators=[multiply])],
        buffers=[schema.BufferT(), fill(schema.BufferT(), data=gain.view(np.uint8))],
    )
    builder = flatbuffers.Builder()
    builder.Finish(whole.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())
    return f"litert={path}"


def assert_measured(row):
    assert row["failure"] is None
    assert row["error"] < 1e-6
    assert (row["runs"], row["threads"]) == (10, 1)
    assert row["memory_bytes"] > 0


def test_openvino_is_found_and_agrees(model):
    rows = {row["engine"]: row for row in strop.compare(model, **QUICK)["engines"]}
    assert_measured(rows["openvino"])
    assert strop.profile(model, engine="openvino", **QUICK)["nodes"]


def test_litert_agrees_only_with_the_same_weights(model, tmp_path):
    engines = [write_tflite(tmp_path / "same.tflite", GAIN), write_tflite(tmp_path / "other.tflite", -GAIN)]
    same, other = strop.compare(model, engines=engines, **QUICK)["engines"]
    assert_measured(same)
    assert "channels-last" in same["notes"][0]
    assert not other["accurate"]
    assert [strop.verify(model, engine=each, runs=1)["verdict"] for each in engines] == ["same", "different"]


def test_pytorch_agrees(model, tmp_path):
    torch.export.save(torch.export.export(Scale(), (torch.zeros(SHAPE),)), tmp_path / "model.pt2")
    (row,) = strop.compare(model, engines=[f"pytorch={tmp_path / 'model.pt2'}"], **QUICK)["engines"]
    assert_measured(row)
    operators = strop.profile(model, engine=row["engine"], **QUICK)["operators"]
    assert {"aten::mul", "aten::relu"} <= {each["op"] for each in operators}

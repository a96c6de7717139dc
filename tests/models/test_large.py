"""A model past protobuf's 2 GB. It needs 5 GB of disk and 3 GB of memory."""

import numpy as np
import onnx
import strop
from onnx import helper
from real_models import in_onnxruntime

SIDE = 8192
LAYERS = 9


def write_large_model(path):
    """A chain of matrix products of 268 MB each, with nodes between them that do nothing."""
    rng = np.random.default_rng(0)
    block = rng.standard_normal((SIDE, SIDE), np.float32) / np.float32(np.sqrt(SIDE))
    nodes, weights = [], []
    with path.with_name("weights.bin").open("wb") as file:
        for layer in range(LAYERS):
            weight = onnx.TensorProto(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=block.shape)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": file.tell(), "length": block.nbytes}.items():
                weight.external_data.add(key=key, value=str(value))
            np.roll(block, layer, axis=0).tofile(file)
            weights.append(weight)
            nodes.append(helper.make_node("Identity", [f"x{layer}"], [f"copy{layer}"]))
            nodes.append(helper.make_node("MatMul", [f"copy{layer}", weight.name], [f"product{layer}"]))
            nodes.append(helper.make_node("Tanh", [f"product{layer}"], [f"x{layer + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["batch", SIDE]) for i in (0, LAYERS))
    graph = helper.make_graph(nodes, "large", [x], [y], weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def test_model_over_two_gigabytes(tmp_path):
    source, result = tmp_path / "large.onnx", tmp_path / "result.onnx"
    write_large_model(source)
    report = strop.optimize(source, result)
    assert report["check"]["verdict"] == "same"
    assert report["after"]["operators"] == {"MatMul": LAYERS, "Tanh": LAYERS}
    assert result.with_name("result.onnx.data").stat().st_size > 2**31
    onnx.checker.check_model(result, full_check=True)
    feed = {"x0": np.random.default_rng(1).standard_normal((1, SIDE), np.float32)}
    np.testing.assert_equal(in_onnxruntime(result)(feed), in_onnxruntime(source)(feed))

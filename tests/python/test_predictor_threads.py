import numpy as np
import strop
from onnx import TensorProto, helper


def test_rows_shared_among_threads_keep_their_scores():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(3, 21)).astype(np.float32)
    node = helper.make_node(
        "LinearClassifier",
        ["x"],
        ["label", "scores"],
        domain="ai.onnx.ml",
        coefficients=weights.ravel().tolist(),
        intercepts=[0.0, 0.0, 0.0],
        classlabels_ints=[7, 8, 9],
    )
    graph = helper.make_graph(
        [node],
        "g",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 21])],
        [
            helper.make_tensor_value_info("label", TensorProto.INT64, ["n"]),
            helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["n", 3]),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("ai.onnx.ml", 1)])
    x = rng.normal(size=(5001, 21)).astype(np.float32)
    expected = x.astype(np.float64) @ weights.T
    result = strop.Session(model.SerializeToString(), threads=3).run({"x": x})
    np.testing.assert_allclose(result["scores"], expected, atol=1e-5)
    np.testing.assert_array_equal(result["label"], 7 + expected.argmax(axis=1))

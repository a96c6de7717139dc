"""The error that rounding to TF32 gives a model, which is the yardstick for i16."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.accuracy import worst_output
from bench.suite.model import Model, Size, Tensors, describe
from bench.suite.quantised import PRODUCTS

SPLITTER = "tf32.splitter"
DROPPED_BITS = 13


def round_operands(graph: onnx.GraphProto) -> None:
    """Rounds both operands of every product to 10 mantissa bits, by Veltkamp's splitting: c - (c - x), c = 8193 x."""
    graph.initializer.append(numpy_helper.from_array(np.array(2**DROPPED_BITS + 1, np.float32), SPLITTER))
    nodes = []
    for node in graph.node:
        for slot in range(2 if node.op_type in PRODUCTS else 0):
            scaled, excess, rounded = (f"tf32.{node.output[0]}.{slot}.{step}" for step in range(3))
            nodes += [
                helper.make_node("Mul", [node.input[slot], SPLITTER], [scaled]),
                helper.make_node("Sub", [scaled, node.input[slot]], [excess]),
                helper.make_node("Sub", [scaled, excess], [rounded]),
            ]
            node.input[slot] = rounded
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def run_as_written(model: onnx.ModelProto, feed: Tensors) -> Tensors:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))


def tf32_error(model: Model, size: Size) -> float:
    """The relative L2 error of the worst output. It is kept beside the model's file."""
    record = model.path.with_name(f"{model.name}-tf32.json")
    key = {"version": 1, "modified_ns": model.path.stat().st_mtime_ns, "size": describe(size)}
    if record.exists() and (kept := json.loads(record.read_text()))["key"] == key:
        return float(kept["error"])
    proto, feed = onnx.load(model.path), model.feed(size)
    expected = run_as_written(proto, feed)
    round_operands(proto.graph)
    _, error = worst_output(run_as_written(proto, feed), expected)
    record.write_text(json.dumps({"key": key, "error": error}))
    return error

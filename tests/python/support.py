"""What the tests share: small models, ONNX Runtime as the oracle, the stored cases and the `strop` program."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import strop
from onnx import helper, numpy_helper

# The newest versions that both `onnx` and ONNX Runtime accept without question.
IR_VERSION = 10
OPSET = 21

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("STROP_PROGRAM", ROOT / "build" / "strop"))


def _opset_imports(opset, domains):
    return [helper.make_opsetid(domain, version) for domain, version in {"": opset, **domains}.items()]


def parse(text, opset=OPSET, constants=None, domains=None):
    """A model from a graph in `onnx.parser` syntax. `constants` maps names to arrays, `domains` to versions."""
    graph = onnx.parser.parse_graph(text)
    graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items())
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=_opset_imports(opset, domains or {}))


def one_node(op_type, inputs, constants=(), outputs=1, opset=OPSET, domain="", **attributes):
    """A model of one node, and the inputs to run it on.

    `inputs` is a list of arrays, with None for one that is left out. Those at the positions in `constants` become
    initializers. The outputs are called y0, y1 and so on.
    """
    arrays = {f"x{i}": np.asarray(array) for i, array in enumerate(inputs) if array is not None}
    weights = {f"x{i}": arrays[f"x{i}"] for i in constants}
    feed = {name: array for name, array in arrays.items() if name not in weights}
    names = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], domain=domain, **attributes)
    graph = helper.make_graph(
        [node],
        op_type,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in feed.items()],
        [onnx.ValueInfoProto(name=name) for name in node.output],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = _opset_imports(OPSET, {domain: 1 if domain and opset == OPSET else opset})
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets), feed


def _source(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def load(model, **options):
    """A `strop.Session` of a `ModelProto`, a path or bytes, on one thread unless told otherwise."""
    return strop.Session(_source(model), **{"threads": 1, **options})


def run_strop(model, feed, **options):
    return load(model, **options).run(feed)


def run_onnxruntime(model, feed):
    """Outputs by name from ONNX Runtime, on one thread and with its optimiser off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(_source(model), options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def assert_same(actual, expected, rtol=1e-4, atol=1e-5, where="outputs"):
    """Names, types and shapes must be equal, floats close and all else exact. Takes arrays, lists and dicts."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), where
        for key in expected:
            assert_same(actual[key], expected[key], rtol, atol, f"{where}[{key!r}]")
    elif isinstance(expected, list):
        assert isinstance(actual, list), where
        assert_same(dict(enumerate(actual)), dict(enumerate(expected)), rtol, atol, where)
    else:
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol, err_msg=where)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=where)


def assert_matches_onnxruntime(model, feed, rtol=1e-4, atol=1e-5, **options):
    assert_same(run_strop(model, feed, **options), run_onnxruntime(model, feed), rtol, atol)


def relative_error(actual, expected):
    """The L2 norm of the difference over that of `expected`."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), np.finfo(float).tiny)


def find_cases():
    """Every folder with a `model.onnx` under the colon-separated folders of `STROP_CASES`."""
    roots = [Path(root) for root in os.environ.get("STROP_CASES", "").split(":") if root]
    return [model.parent for root in roots for model in sorted(root.rglob("model.onnx"))]


def read_data_sets(case):
    """The inputs and the expected outputs, both by name, of each `test_data_set_N` of a case."""
    graph = onnx.load(case / "model.onnx", load_external_data=False).graph
    defaults = {initializer.name for initializer in graph.initializer}

    def read(folder, kind, names):
        tensors = {int(path.stem.split("_")[1]): onnx.load_tensor(path) for path in folder.glob(f"{kind}_*.pb")}
        return {tensor.name or names[k]: numpy_helper.to_array(tensor) for k, tensor in sorted(tensors.items())}

    inputs = [value.name for value in graph.input if value.name not in defaults]
    outputs = [value.name for value in graph.output]
    folders = sorted(case.glob("test_data_set_*"))
    return [(read(folder, "input", inputs), read(folder, "output", outputs)) for folder in folders]


def run_program(*arguments, status=0):
    """Runs the `strop` program, checks its exit status and returns the finished process."""
    process = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=120, check=False)
    assert process.returncode == status, process.stderr
    return process

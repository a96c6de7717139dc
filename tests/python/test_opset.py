"""Raising the opset keeps what each node computes, as judged by ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import pytest
import strop
from support import assert_same, one_node, parse, run_onnxruntime

RNG = np.random.default_rng(0)
NEWEST_IN_ONNXRUNTIME = 21  # Some of these operators have no kernel there for later opsets.


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


X = floats(2, 4, 5, 6)
BOXES = np.float32([[0.5, 1, 4, 3.5]])
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]

# The operator, its opset, its inputs, and the other arguments of `one_node`.
CASES = [
    ("BatchNormalization", 7, [X, *np.abs(floats(4, 4))], {"spatial": 1}),
    ("Upsample", 7, [X], {"scales": [1.0, 1.0, 2.0, 1.5]}),
    ("Upsample", 9, [X, np.float32([1, 1, 2, 3])], {"mode": "linear", "constants": [1]}),
    ("Resize", 10, [X, np.float32([1, 1, 2.5, 2])], {"constants": [1]}),
    ("Resize", 10, [X, np.float32([1, 1, 0.6, 0.7])], {"constants": [1]}),
    ("Resize", 10, [X, np.float32([1, 1, 0.6, 1.5])], {"constants": [1]}),
    ("Resize", 10, [X, np.float32([1, 1, 0.6, 1.5])], {}),
    ("Resize", 10, [X, np.float32([1, 1, 0.6, 1.5])], {"mode": "linear", "constants": [1]}),
    ("Resize", 11, [X, floats(0), floats(0), np.int64([2, 4, 7, 3])], {"constants": [1, 2, 3]}),
    ("Slice", 9, [X], {"starts": [1, -4], "ends": [3, 99], "axes": [1, 3]}),
    ("Slice", 9, [X], {"starts": [1], "ends": [2]}),
    ("TopK", 9, [X], {"k": 2, "outputs": 2}),
    ("Dropout", 10, [X], {"ratio": 0.3}),
    ("Clip", 10, [X], {"min": -0.5, "max": 0.25}),
    ("Clip", 10, [X], {"max": 0.25}),
    ("Pad", 10, [X], {"pads": [0, 0, 1, 2, 0, 0, 2, -1], "value": 1.5}),
    ("Pad", 10, [X.astype(np.float64)], {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "mode": "reflect"}),
    ("Scatter", 9, [floats(3, 2), np.int64([[2, 0]]), floats(1, 2)], {"constants": [1]}),
    *[(op, 11, [X], more) for op in ("Softmax", "LogSoftmax", "Hardmax") for more in ({}, {"axis": -2}, {"axis": 3})],
    ("Softmax", 11, [floats(2, 3, 1, 1)], {}),
    ("Split", 11, [X], {"axis": 2, "split": [2, 3], "outputs": 2}),
    ("Split", 11, [X], {"axis": 3, "outputs": 3}),
    ("Squeeze", 11, [floats(1, 3, 1)], {"axes": [-1]}),
    ("Squeeze", 11, [floats(1, 3, 1)], {}),
    ("Unsqueeze", 11, [X], {"axes": [0, -1]}),
    *[(f"Reduce{kind}", 11, [np.abs(X)], {"axes": [1, -1], "keepdims": 0}) for kind in REDUCTIONS],
    ("ReduceMean", 11, [X], {}),
    ("RoiAlign", 10, [X, BOXES, np.int64([1])], {"output_height": 2, "output_width": 2, "constants": [1, 2]}),
    ("DFT", 17, [floats(2, 4, 8, 1)], {}),
    ("DFT", 17, [floats(2, 4, 8, 1)], {"axis": 2}),
    *[("GridSample", 16, [X, floats(2, 3, 3, 2)], {"mode": mode}) for mode in ("bilinear", "bicubic", "nearest")],
    ("GroupNormalization", 18, [X, floats(2), floats(2)], {"num_groups": 2, "constants": [1, 2]}),
]


def raised(model, opset, **options):
    report = strop.optimize(model.SerializeToString(), opset=opset, threads=1, **{"level": "none", **options})
    assert report["check"]["verdict"] == "same", report["text"]
    result = onnx.load_from_string(report["model"])
    assert {entry.version for entry in result.opset_import if not entry.domain} == {opset}
    return result


@pytest.mark.parametrize(("op_type", "opset", "inputs", "more"), CASES, ids=[f"{case[0]}-{case[1]}" for case in CASES])
def test_node_keeps_its_meaning(op_type, opset, inputs, more):
    model, feed = one_node(op_type, inputs, opset=opset, **more)
    expected = run_onnxruntime(model, feed)
    for output, array in zip(model.graph.output, expected.values(), strict=True):
        element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(element_type, [None] * array.ndim))
    for target in (target for target in (10, 11, 13, 18, NEWEST_IN_ONNXRUNTIME) if target > opset):
        result = raised(model, target, check_inputs=feed)
        onnx.checker.check_model(result, full_check=True)
        assert_same(run_onnxruntime(result, feed), expected)


def test_no_attribute_that_onnx_has_removed_is_missed():
    """Fails when a new ONNX release changes an operator in a way that needs a step."""
    schemas = [schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain]
    changed = {
        new.name
        for new in schemas
        for old in schemas
        if old.name == new.name
        and old.since_version == onnx.defs.get_schema(old.name, max(old.since_version, 7)).since_version
        and max(old.since_version, 7) < new.since_version
        and (set(old.attributes) - set(new.attributes) or new.deprecated)
    }
    assert changed <= {case[0] for case in CASES} | {"Scan"}


def test_subgraphs_are_raised():
    text = """g (float[2, 3, 4] x, bool c) => (float[2, 1, 4] y) {
        y = If(c) <then_branch = a () => (float[2, 1, 4] p) { s = Softmax(x) p = ReduceMax<axes = [1]>(s) },
                   else_branch = b () => (float[2, 1, 4] q) { q = ReduceSum<axes = [1]>(x) }> }"""
    model = parse(text, opset=11)
    for condition in (True, False):
        feed = {"x": floats(2, 3, 4), "c": np.array(condition)}
        assert_same(run_onnxruntime(raised(model, 18), feed), run_onnxruntime(model, feed))


@pytest.mark.parametrize(("axes", "functions_left"), [("axes = [1]", 1), ("axes: ints = @which", 0)])
def test_functions_are_raised_and_inlined_only_if_they_must_be(axes, functions_left):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 13, "local": 1]>
        g (float[2, 3] x) => (float[2, 1] y) {{ y = local.Mean<which = [1]>(x) }}
        <domain: "local", opset_import: ["": 13]> Mean <which> (a) => (b) {{ b = ReduceMean<{axes}>(a) }}""")
    result, feed = raised(model, 18), {"x": floats(2, 3)}
    onnx.checker.check_model(result, full_check=True)
    assert len(result.functions) == functions_left
    assert_same(run_onnxruntime(result, feed), run_onnxruntime(model, feed))


def test_ir_version_rises_with_the_opset():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset=9)
    model.ir_version = 4
    for opset in range(9, onnx.defs.onnx_opset_version() + 1):
        result = raised(model, opset)
        assert result.ir_version == onnx.helper.find_min_ir_version_for(result.opset_import)


@pytest.mark.parametrize(
    ("opset", "message"), [(10, "lowered as far as 11"), (999, "knows opsets up to"), (13, "is gone")]
)
def test_what_cannot_be_done_is_refused(opset, message):
    inputs = [X, floats(0), np.float32([1, 1, 2, 2])]
    model, _ = one_node("Resize", inputs, [1, 2], opset=11, coordinate_transformation_mode="tf_half_pixel_for_nn")
    with pytest.raises(strop.Error, match=message):
        raised(model, opset)

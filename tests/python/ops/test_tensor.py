"""The operators that move, generate and select elements, against ONNX Runtime and NumPy."""

import ml_dtypes
import numpy as np
import pytest
import strop
from support import assert_matches_onnxruntime, assert_same, load, one_node, parse, run_strop

LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def ints(*values):
    return np.array(values, np.int64)


def ramp(*shape, dtype=np.float32):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return values.astype(str).astype(object) if dtype is object else values.astype(dtype)


def case(op_type, *inputs, **attributes):
    return pytest.param(op_type, list(inputs), attributes, id=op_type)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        case("Slice", ramp(4, 5), opset=9, starts=[1, -3], ends=[100, -1], axes=[1, 0]),
        case("Pad", ramp(2, 3), opset=10, pads=[1, -1, 0, 2], value=1.5),
        case("Pad", ramp(4, 5), ints(2, -1, -1, 3), mode="reflect"),
        case("Pad", ramp(4, 5), ints(6, -1, -1, 3), mode="edge"),
        case("Pad", ramp(2, 3), ints(1, 7), None, ints(-1), mode="wrap"),
        case("Pad", ramp(0, 3), ints(1, 0, 1, 0), np.float32(7)),
        case("Squeeze", ramp(1, 3, 1), opset=11, axes=[-1]),
        case("Squeeze", ramp(1, 3, 1)),
        case("Unsqueeze", ramp(3), opset=11, axes=[-1, 0]),
        case("Split", ramp(2, 5), opset=11, outputs=3, axis=1, split=[2, 0, 3]),
        case("Split", ramp(7), outputs=3, num_outputs=3),
        case("Concat", ramp(2, 0), ramp(2, 3), ramp(2, 1), axis=-1),
        case("Reshape", ramp(2, 3, 4), ints(0, -1)),
        case("Reshape", ramp(0, 3), ints(3, 0), allowzero=1),
        case("Reshape", ramp(1), ints()),
        case("Flatten", ramp(), axis=0),
        case("Expand", ramp(3, 1), ints(2, 1, 0)),
        case("Expand", ramp(), ints()),
        case("Tile", ramp(2, 3), ints(0, 2)),
        case("Transpose", ramp(2, 0, 3)),
        case("Gather", ramp(3, 4), np.int32(-1), axis=1),
        case("Gather", ramp(3, 4), ints()),
        case("GatherElements", ramp(3, 4), ints([-1, 0], [3, 3]), axis=1),
        case("GatherND", ramp(2, 3, 4), ints([[1], [-1]], [[0], [2]]), batch_dims=1),
        case("Scatter", ramp(3, 3), ints([1, 0], [0, 2]), -ramp(2, 2), opset=9),
        case("ScatterElements", ramp(4, dtype=np.int64), ints(1, 1), ints(2**40, 2**20), reduction="mul"),
        case("ScatterND", ramp(3, 2), ints([-1], [2]), ramp(2, 2), reduction="add"),
        case("OneHot", ints([0, -1], [5, 2]), np.int64(3), np.float32([2, 7]), axis=1),
        case("Trilu", ramp(2, 3, 4), np.int64(-2), upper=0),
        case("EyeLike", ramp(3, 4), k=-1, dtype=7),
        case("DepthToSpace", ramp(2, 8, 1, 3), opset=11, blocksize=2, mode="CRD"),
        case("SpaceToDepth", ramp(2, 3, 4, 6), opset=7, blocksize=2),
        case("ReverseSequence", ramp(2, 4, 3), ints(3, 1), batch_axis=0, time_axis=1),
        case("Range", np.int32(7), np.int32(-2), np.int32(-3)),
        case("Range", np.float32(0), np.float32(1), np.float32(0.1)),
        case("Range", np.int64(5), np.int64(2), np.int64(1)),
        case("Shape", ramp(2, 3, 4), start=-100, end=-1),
        case("ConstantOfShape", ints(2, 0)),
        case("NonZero", np.float32([[0, -0.0], [np.nan, 2]])),
        case("Compress", ramp(3, 2), np.array([False, True]), axis=0),
        case("Unique", np.array(["b", "a", "", "b"], object), outputs=4),
        case("Unique", np.float32([[3, -1, 3], [0, 2, 0]]), outputs=4, axis=1, sorted=0),
    ],
)
@pytest.mark.parametrize("constant", [False, True])
def test_matches_onnxruntime(op_type, inputs, attributes, constant):
    constants = [i for i in range(1, len(inputs)) if constant and inputs[i] is not None]
    assert_matches_onnxruntime(*one_node(op_type, inputs, constants, **attributes))


@pytest.mark.parametrize("dtype", [np.bool_, np.uint16, np.complex128, object, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_every_type_moves(dtype):
    x = ramp(2, 3, dtype=dtype)
    for op_type, rest, attributes, expected in [
        ("Transpose", [], {}, x.T),
        ("Tile", [ints(2, 2)], {}, np.tile(x, (2, 2))),
        ("Concat", [x], {"axis": 1}, np.concatenate([x, x], 1)),
        ("Gather", [ints(2, 0)], {"axis": 1}, x[:, [2, 0]]),
        ("Slice", [ints(-1), ints(LOWEST), ints(1), ints(-2)], {}, x[:, ::-2]),
        ("Pad", [ints(0, 1, 1, 0)], {"mode": "edge"}, x[[0, 1, 1]][:, [0, 0, 1, 2]]),
    ]:
        assert_same(run_strop(*one_node(op_type, [x, *rest], **attributes))["y0"], expected)


def test_a_slice_of_a_free_size_has_the_length_that_it_reports():
    rng = np.random.default_rng(0)
    bounds = [LOWEST, -4, -2, -1, 0, 1, 2, 4, 2**31 - 1, HIGHEST]
    text = "g (float[n] x) => (y, shape) { y = Slice(x, start, end, axis, step) shape = Shape(y) }"
    for _ in range(150):
        start, end = map(int, rng.choice(bounds, 2))
        step = int(rng.choice([LOWEST, -2, -1, 1, 3, HIGHEST]))
        constants = {"start": ints(start), "end": ints(end), "axis": ints(0), "step": ints(step)}
        session = load(parse(text, constants=constants))
        for n in range(6):
            # Going backwards, ONNX clamps a start before the first element to it. Python gives nothing.
            expected = ramp(n)[max(start, -n) : end : step]
            assert_same(session.run({"x": ramp(n)}), {"y": expected, "shape": ints(len(expected))})


@pytest.mark.parametrize(
    "body",
    [
        "y = Reshape(x, keep_first)",
        "s = Shape(x) t = Gather(s, swapped) y = Reshape(x, t)",
        "s = Shape(x) a, b = Split<num_outputs = 2>(s) t = Concat<axis = 0>(b, a) y = ConstantOfShape(t)",
        "s = Shape(x) y = Tile(x, s)",
        "n = Size(x) y = Range(n, zero, minus_two)",
        "a, y = Split<axis = 2, num_outputs = 2>(x)",
        "y = DepthToSpace<blocksize = 2>(x)",
        "d = DepthToSpace<blocksize = 2>(x) y = SpaceToDepth<blocksize = 2>(d)",
    ],
)
def test_shapes_follow_free_sizes(body):
    constants = {"keep_first": ints(0, -1, 2), "swapped": ints(3, 1, 2, 0), "zero": 0, "minus_two": -2}
    model = parse(f"g (float[n, c, h, 2] x) => (y, shape) {{ {body} shape = Shape(y) }}", constants=constants)
    for shape in [(1, 4, 2, 2), (3, 8, 5, 2)]:
        assert_matches_onnxruntime(model, {"x": ramp(*shape)})


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        case("Reshape", ramp(2, 3), ints(4, -1)),
        case("Reshape", ramp(2, 3), ints(-1, -1)),
        case("Reshape", ramp(2, 3), ints(2**62, 4, -1)),
        case("Reshape", ramp(6), ints(6, 0)),
        case("Squeeze", ramp(2, 1), ints(0)),
        case("Unsqueeze", ramp(2), ints(0, -3)),
        case("Flatten", ramp(2), axis=LOWEST),
        case("Transpose", ramp(2, 3), perm=[0, 0]),
        case("Slice", ramp(4), ints(0), ints(4), ints(0), ints(0)),
        case("Split", ramp(5), ints(6, -1), outputs=2),
        case("Split", ramp(5), opset=13, outputs=2),
        case("Concat", ramp(2, 3), ramp(3, 3), axis=1),
        case("Concat", ramp(2), ints(1), axis=0),
        case("Expand", ramp(1), ints(-1)),
        case("Tile", ramp(4), ints(2**62)),
        case("ConstantOfShape", ints(2**40, 2**10)),
        case("Pad", ramp(3), ints(LOWEST, HIGHEST)),
        case("Pad", ramp(3), ints(3, 0), mode="reflect"),
        case("Pad", ramp(0), ints(1, 0), mode="edge"),
        case("Range", np.int64(LOWEST), np.int64(HIGHEST), np.int64(1)),
        case("Range", np.float32(0), np.float32(np.nan), np.float32(1)),
        case("Gather", ramp(3), ints(3)),
        case("Gather", ramp(0), ints(0)),
        case("GatherElements", ramp(2, 2), ints([0], [0], [0]), axis=1),
        case("GatherND", ramp(2, 2), ints([0, LOWEST])),
        case("ScatterND", ramp(2, 2), ints([0]), ramp(1, 3)),
        case("ScatterElements", ramp(2), ints(2), ramp(1)),
        case("TensorScatter", ramp(1, 4, 1), ramp(1, 2, 1), ints(3), opset=24),
        case("ReverseSequence", ramp(2, 2), ints(3, 1)),
        case("DepthToSpace", ramp(1, 3, 1, 1), blocksize=2),
    ],
)
def test_bad_operands_are_an_error_that_names_the_node(op_type, inputs, attributes):
    with pytest.raises(strop.Error, match=f"{op_type}|memory"):
        run_strop(*one_node(op_type, inputs, **attributes))

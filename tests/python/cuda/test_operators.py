"""Operators that index, generate, pad, interpolate, quantise, sort and recur, against their reference kernels."""

import ml_dtypes
import numpy as np
import pytest
import strop
from gpu import assert_matches_reference, assert_node_matches, on_gpu
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import normal
from support import one_node, parse, run_strop

slow = pytest.mark.slow


def integers(low, high, *shape, dtype=np.int64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def assert_exact(op_type, inputs, **node):
    return assert_node_matches(op_type, inputs, rtol=0, atol=0, **node)


@pytest.mark.parametrize(
    ("indices", "axis", "constants"),
    [
        (integers(-5, 5, 2, 3), 1, ()),
        (np.int32(-1), 0, ()),
        (np.int64([[4, 3], [2, 1]]), 1, (1,)),
        (np.int64(-2), 2, (1,)),
        (np.int64([3, 3, 0]), -1, (1,)),
    ],
)
def test_gather(indices, axis, constants):
    assert_exact("Gather", [normal(0, 3, 5, 4), indices], axis=axis, constants=constants)


def test_gathers_of_elements_tuples_and_reversed_sequences():
    x = normal(0, 3, 5, 4)
    assert_exact("GatherElements", [x, integers(-5, 5, 2, 7, 3)], axis=1)
    assert_exact("GatherND", [x, integers(-3, 3, 2, 6, 2)])
    assert_exact("GatherND", [x, integers(-4, 4, 3, 2, 2)], batch_dims=1)
    assert_exact("ReverseSequence", [x, np.int64([0, 5, 3])], batch_axis=0, time_axis=1)


@pytest.mark.parametrize(
    ("op_type", "inputs", "node"),
    [
        ("Gather", [normal(0, 3, 4), np.int64([0, 1 << 32])], {}),
        ("Gather", [normal(0, 3, 4), np.int64([2, 3])], {"constants": (1,)}),
        ("Gather", [normal(0, 0, 4), np.int64([0])], {}),
        ("GatherND", [normal(0, 3, 4), np.int64([[0, -5]])], {}),
        ("ScatterElements", [normal(0, 3), np.int64([1, 3]), normal(1, 2)], {}),
        ("ScatterND", [normal(0, 3, 2), np.int64([[-4]]), normal(1, 1, 2)], {"reduction": "add"}),
        ("MaxUnpool", [normal(0, 1, 1, 2), np.int64([[[1, 4]]])], {"kernel_shape": [2], "strides": [2]}),
        ("TensorScatter", [normal(0, 1, 4, 2), normal(1, 1, 2, 2), np.int64([3])], {"opset": 24}),
    ],
)
def test_a_bad_index_gives_the_error_that_the_cpu_does(op_type, inputs, node):
    model, feed = one_node(op_type, inputs, **node)
    with pytest.raises(strop.Error) as expected:
        run_strop(model, feed, reference_only=True)
    with pytest.raises(strop.Error) as actual:
        on_gpu(model, simplify=False).run(feed)
    assert str(actual.value) == str(expected.value)


def test_generators_too_large_to_compute_while_planning():
    text = """g (float[n, m] x, int64 k, int64[n] classes) => (y) {
        shape = Shape(x) size = Size(x) twos = ConstantOfShape<value = float[1] {2}>(shape)
        count = Range(zero, size, one) floats = Cast<to = 1>(count) ramp = Reshape(floats, shape)
        eye = EyeLike<k = -1>(x) below = Trilu<upper = 0>(x, k) hot = OneHot(classes, depth, values)
        kept, mask = Dropout(x) ones = Cast<to = 1>(mask) y = Sum(twos, ramp, eye, below, hot, kept, ones) }"""
    constants = {"zero": np.int64(0), "one": np.int64(1), "depth": np.int64(256), "values": np.float32([-3, 5])}
    feed = {"x": normal(0, 130, 256), "k": np.array(7), "classes": integers(-300, 300, 130)}
    assert_matches_reference(parse(text, constants=constants), feed, 1e-6, simplify=False)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    assert_exact("Pad", [normal(0, 3, 5, 4), np.int64([1, -1, 3, 2, 2, 0]), np.float32(7)], mode=mode, opset=19)


def test_padding_of_nothing_and_about_the_centre():
    assert_exact("Pad", [normal(0, 0, 4), np.int64([1, 0, 1, 4]), np.float32(7)])
    assert_exact("CenterCropPad", [normal(0, 7, 4), np.int64([4, 7])], opset=18)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.uint8, marks=slow)])
@pytest.mark.parametrize(
    ("sizes", "attributes"),
    [
        ((12, 24), {}),
        ((5, 11), {}),
        ((12, 5), {"mode": "linear"}),
        ((9, 13), {"mode": "cubic"}),
        ((2, 3), {"mode": "linear", "antialias": 1}),
        (
            (7, 7),
            {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0},
        ),
    ],
)
def test_resize(sizes, attributes, dtype):
    inputs = [integers(0, 256, 1, 2, 6, 8, dtype=dtype), np.float32([-0.2, 0.3, 0.9, 1.4]), None, np.int64(sizes)]
    assert_node_matches("Resize", inputs, atol=1e-4, axes=[2, 3], opset=19, **attributes)


@pytest.mark.parametrize(
    ("mode", "padding", "corners"), [("linear", "zeros", 0), ("nearest", "border", 1), ("cubic", "reflection", 0)]
)
def test_grid_sample(mode, padding, corners):
    grid = normal(1, 2, 4, 3, 2) * 2
    grid[0, 0] = [[np.nan, 0], [np.inf, 0], [0.2, 0.5]]
    assert_node_matches(
        "GridSample", [normal(0, 2, 3, 5, 6), grid], mode=mode, padding_mode=padding, align_corners=corners, opset=20
    )


@pytest.mark.parametrize(
    ("dtype", "scales", "attributes"),
    [
        (np.uint8, (), {}),
        (np.int8, (4,), {"axis": 0}),
        (ml_dtypes.int4, (4, 3), {"block_size": 4}),
        (np.int16, (1,), {}),
    ],
)
def test_quantizing_and_back(dtype, scales, attributes):
    x = integers(-600, 600, 4, 10, dtype=np.float32) / 4
    x[0, :3] = [np.nan, np.inf, -np.inf]
    parameters = [integers(1, 40, *scales, dtype=np.float32) / 2, integers(-3, 7, *scales, dtype=np.int8).astype(dtype)]
    assert_exact("QuantizeLinear", [x, *parameters], opset=21, **attributes)
    codes = integers(-128, 128, 4, 10, dtype=np.int8).astype(dtype)
    assert_exact("DequantizeLinear", [codes, *parameters], constants=(1, 2), opset=21, **attributes)


def test_eight_bit_floats_are_decoded():
    codes = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn)
    assert_exact("DequantizeLinear", [codes, np.float32(0.3)], opset=21)
    assert_exact("Cast", [codes], to=10, opset=21)


def test_large_quantized_weights_are_dequantized_before_the_run():
    constants = {"w": integers(-128, 128, 130, 256, dtype=np.int8), "s": normal(0, 130)}
    model = parse("g (float[256] x) => (y) { d = DequantizeLinear<axis=0>(w, s) y = Mul(x, d) }", constants=constants)
    assert_matches_reference(model, {"x": normal(1, 256)}, 0, 0, simplify=False)


@pytest.mark.parametrize("x", [normal(0, 70, 61), np.zeros(3, np.float32), np.zeros(0, np.float32)])
def test_dynamic_quantizing(x):
    assert_exact("DynamicQuantizeLinear", [x], outputs=3)


@pytest.mark.parametrize("reduction", ["none", "add", pytest.param("mul", marks=slow), pytest.param("max", marks=slow)])
def test_scatters_with_repeated_indices(reduction):
    x = normal(0, 3, 5, 4)
    updates = normal(1, 2, 9, 3)
    assert_exact("ScatterElements", [x, integers(-5, 5, 2, 9, 3), updates], axis=1, reduction=reduction, opset=18)
    assert_exact("ScatterND", [x, integers(-3, 3, 2, 9, 2), normal(2, 2, 9, 4)], reduction=reduction, opset=18)


def test_unpooling_and_affine_grids():
    assert_exact("MaxUnpool", [normal(0, 1, 2, 5), integers(0, 20, 1, 2, 5)], kernel_shape=[2], strides=[2])
    assert_node_matches("AffineGrid", [normal(0, 2, 2, 3), np.int64([2, 3, 1, 5])], align_corners=1, opset=20)


def test_a_circular_cache():
    inputs = [normal(0, 2, 5, 4), normal(1, 2, 3, 4), np.int64([1, 1 << 40 | 3])]
    assert_exact("TensorScatter", inputs, mode="circular", opset=24)


@pytest.mark.parametrize(
    ("shape", "axis", "k", "largest"),
    [((3, 7, 2), 1, 7, 0), ((2, 1100), -1, 3, 1), ((150,), 0, 100, 1), ((1,), 0, 1, 1)],
)
def test_top_k_with_ties_and_nans(shape, axis, k, largest):
    x = integers(-20, 400, *shape, dtype=np.float32) // 8
    x.flat[3::500] = np.nan
    assert_exact("TopK", [x, np.int64([k])], axis=axis, largest=largest, outputs=2)


@pytest.mark.parametrize(
    ("x", "attributes"),
    [(normal(0, 2, 9, 3), {"exclusive": 1}), (integers(-9, 9, 2, 333, dtype=np.int32), {"reverse": 1})],
)
def test_running_sums(x, attributes):
    assert_node_matches("CumSum", [x, np.int64(1)], constants=(1,), **attributes)


@pytest.mark.parametrize(
    ("a", "b", "zero_points"), [((2, 3, 301), (301, 5), ((3,), (5,))), ((7,), (2, 7, 3), ((), (2, 1, 3)))]
)
def test_products_of_bytes(a, b, zero_points):
    inputs = [integers(0, 256, *shape, dtype=np.uint8) for shape in (a, b, *zero_points)]
    assert_exact("MatMulInteger", inputs, constants=(1, 3))


@pytest.mark.parametrize(("channels", "group"), [(3, 1), (2, 2), pytest.param(9, 2, marks=slow)])
def test_convolutions_of_bytes(channels, group):
    x = integers(0, 256, 2, channels * group, 5, 6, dtype=np.uint8)
    weights = integers(-128, 128, 4, channels, 3, 2, dtype=np.int8)
    inputs = [x, weights, np.uint8(100), np.int8([0, 0, 0, 0] if group == 1 else [-3, 0, 9, 127])]
    assert_exact("ConvInteger", inputs, constants=(1, 3), group=group, pads=[1, 0, 2, 1], strides=[2, 1])


@pytest.mark.parametrize(("rows", "bits"), [(2, 4), (9, 4), pytest.param(1, 8, marks=slow)])
def test_products_with_coded_weights(rows, bits):
    inputs = [normal(0, 1, rows, 48), integers(0, 256, 6, 3, 2 * bits, dtype=np.uint8), normal(1, 6, 3) / 16]
    attributes = {"K": 48, "N": 6, "bits": bits, "block_size": 16}
    assert_node_matches("MatMulNBits", inputs, constants=(1, 2), domain="com.microsoft", atol=1e-4, **attributes)


def test_functions_between_codes_become_a_table():
    text = "g (int8[256] x) => (y) { f = DequantizeLinear(x, s, z) t = Tanh(f) y = QuantizeLinear(t, s, z) }"
    model = parse(text, constants={"s": np.float32(0.02), "z": np.int8(3)})
    assert_matches_reference(model, {"x": np.arange(-128, 128, dtype=np.int8)})


@pytest.mark.parametrize(
    ("op_type", "hidden", "attributes"),
    [
        ("LSTM", 5, {"direction": "bidirectional", "clip": 1.5}),
        ("GRU", 70, {"direction": "reverse", "layout": 1}),
        ("GRU", 150, {}),
        ("RNN", 3, {"direction": "bidirectional", "activations": ["Relu", "ScaledTanh"]}),
        pytest.param("GRU", 9, {"linear_before_reset": 1}, marks=slow),
        pytest.param("LSTM", 130, {"direction": "bidirectional", "input_forget": 1, "layout": 1}, marks=slow),
    ],
)
def test_recurrent_cells(op_type, hidden, attributes):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    width = {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type] * hidden
    x, state = normal(0, 5, 3, 6), normal(1, directions, 3, hidden)
    if attributes.get("layout"):
        x, state = (np.ascontiguousarray(each.swapaxes(0, 1)) for each in (x, state))
    weights = [normal(2, directions, width, 6), normal(3, directions, width, hidden) / hidden**0.5]
    inputs = [x, *weights, normal(4, directions, 2 * width), np.int32([5, 0, 2]), state]
    if op_type == "LSTM":
        inputs += [-state, normal(5, directions, 3 * hidden)]
    outputs = 3 if op_type == "LSTM" else 2
    assert_node_matches(op_type, inputs, constants=(1, 2, 3), outputs=outputs, hidden_size=hidden, **attributes)


@st.composite
def chains(draw):
    """Operators that compute positions, one inside another, and the shape of their input."""
    first = shape = draw(st.lists(st.sampled_from([1, 3, 4, 8]), min_size=2, max_size=3))
    nodes, constants = [], {}
    for i in range(draw(st.integers(2, 5))):
        axis = draw(st.integers(0, len(shape) - 1))
        size, shape = shape[axis], list(shape)
        kind = draw(
            st.sampled_from(["Pad", "Gather", "Resize", "ScatterElements", "CumSum", "TopK", "MatMul", "Transpose"])
        )
        if kind == "Pad":
            mode = draw(st.sampled_from(["constant", "edge", "wrap"]))
            pads = [draw(st.integers(-(size // 2), 4)), draw(st.sampled_from([0, 1, 4]))]
            step, operands = f'Pad<mode="{mode}">(v{i}, a{i}, , b{i})', [pads, [axis]]
            shape[axis] += sum(pads)
        elif kind == "Gather":
            shape[axis] = draw(st.integers(1, 6))
            step, operands = f"Gather<axis={axis}>(v{i}, a{i})", [integers(-size, size, shape[axis], seed=i)]
        elif kind == "Resize":
            shape[axis] = draw(st.sampled_from([2, 5, 2 * size]))
            mode = draw(st.sampled_from(["nearest", "linear"]))
            step, operands = f'Resize<mode="{mode}">(v{i}, , , a{i})', [shape]
        elif kind == "ScatterElements":
            reduction = draw(st.sampled_from(["none", "add"]))
            step = f'ScatterElements<axis={axis}, reduction="{reduction}">(v{i}, a{i}, v{i})'
            operands = [integers(-size, size, *shape, seed=i)]
        elif kind == "CumSum":
            step, operands = f"CumSum<reverse={i % 2}>(v{i}, a{i})", [axis]
        elif kind == "TopK":
            shape[axis] = draw(st.integers(1, size))
            step, operands = f"TopK<axis={axis}>(v{i}, a{i})", [[shape[axis]]]
        elif kind == "MatMul":
            step, operands = f"MatMul(v{i}, a{i})", [normal(i, shape[-1], shape[-1]) / shape[-1]]
        else:
            step, operands, shape = f"Transpose(v{i})", [], shape[::-1]
        constants |= {f"{name}{i}": np.array(operand) for name, operand in zip("ab", operands, strict=False)}
        nodes.append(f"v{i + 1}{f', unused{i}' if kind == 'TopK' else ''} = {step}")
    return parse(f"g (float{first} v0) => (v{len(nodes)}) {{ {' '.join(nodes)} }}", 19, constants), first


@slow
@settings(max_examples=60)
@given(chains(), st.sampled_from(["f32", "f16"]))
def test_any_chain(case, precision):
    model, shape = case
    tolerance = 1e-5 if precision == "f32" else 2e-2
    assert_matches_reference(
        model, {"v0": normal(0, *shape)}, tolerance, tolerance, simplify=False, precision=precision
    )


def test_a_quantized_convolution_runs_in_tiles_and_rounds_as_the_reference(capfd):
    random = np.random.default_rng(0)
    # Scales that are powers of two keep every sum exact.
    constants = {"w": random.integers(-8, 8, (16, 16, 3, 3), np.int8), "s": np.float32(1 / 16), "z": np.int8(3)}
    text = """g (float[1, 16, 6, 6] x) => (y) { q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
        b = DequantizeLinear(w, s) c = Conv(a, b) y = QuantizeLinear(c, s, z) }"""
    strop.set_log_level("info")
    try:
        assert_matches_reference(parse(text, constants=constants), {"x": normal(1, 1, 16, 6, 6)})
    finally:
        strop.set_log_level("warning")
    assert "runs as fma" in capfd.readouterr().err

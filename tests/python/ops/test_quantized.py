"""The quantised operators, against ONNX Runtime or else ONNX's reference."""

import ml_dtypes
import numpy as np
import pytest
import strop
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from support import (
    assert_matches_onnxruntime,
    assert_same,
    load,
    one_node,
    relative_error,
    run_onnxruntime,
    run_strop,
)

MICROSOFT = "com.microsoft"
f32, u8, i8 = np.float32, np.uint8, np.int8


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def codes(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def weights(rng, *shape):
    """Small enough that ONNX Runtime's 16-bit partial sums cannot saturate on any processor."""
    return rng.integers(-63, 64, shape, i8)


def scales(rng, *shape):
    return np.asarray(rng.uniform(0.01, 0.05, shape), f32)


def floats(rng, *shape):
    return rng.standard_normal(shape, f32)


def check(op_type, inputs, **options):
    assert_matches_onnxruntime(*one_node(op_type, inputs, **options))


def check_codes(op_type, inputs, **options):
    assert_codes_match(*one_node(op_type, inputs, domain=MICROSOFT, **options))


def assert_codes_match(model, feed):
    """ONNX Runtime rounds these in another order, so a code in a hundred may be off by one."""
    actual, expected = run_strop(model, feed)["y0"], run_onnxruntime(model, feed)["y0"]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    difference = np.abs(actual.astype(int) - expected)
    assert difference.max() <= 1
    assert difference.mean() <= 0.01


def check_with_reference(op_type, inputs, **options):
    model, feed = one_node(op_type, inputs, opset=29, **options)
    model.opset_import[0].version = 29
    expected = ReferenceEvaluator(model).run(None, feed)[0]
    assert_same(run_strop(model, feed)["y0"], expected, rtol=1e-6, atol=0)
    return expected


@pytest.mark.parametrize("dtype", [u8, i8, np.uint16, np.int16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((), {}), ((1,), {}), ((7,), {}), ((90,), {"axis": -1}), ((3, 3, 90), {"block_size": 3})],
)
def test_quantize_and_dequantize(rng, dtype, shape, attributes):
    parameters = [scales(rng, *shape), codes(rng, dtype, *shape)]
    check("QuantizeLinear", [3 * floats(rng, 3, 7, 90), *parameters], **attributes)
    check("DequantizeLinear", [codes(rng, dtype, 3, 7, 90), *parameters], **attributes)


def test_quantize_rounds_the_f32_quotient_to_even():
    scale = f32(0.1)
    ties = (np.arange(-300, 300, dtype=f32) + f32(0.5)) * scale
    x = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf), f32([np.inf, -np.inf])])
    expected = np.clip(np.rint(x / scale) + 3, -128, 127).astype(i8)
    assert_same(run_strop(*one_node("QuantizeLinear", [x, scale, i8(3)]))["y0"], expected)


def test_microsoft_quantize_and_dequantize(rng):
    check("QuantizeLinear", [floats(rng, 4, 5), scales(rng), u8(100)], domain=MICROSOFT)
    check("DequantizeLinear", [codes(rng, i8, 4, 5), scales(rng, 4), codes(rng, i8, 4)], domain=MICROSOFT, axis=0)


@pytest.mark.parametrize(("shift", "spread"), [(0, 1), (9, 1), (-9, 1), (0, 0)])
def test_dynamic_quantize(rng, shift, spread):
    model, feed = one_node("DynamicQuantizeLinear", [spread * floats(rng, 9, 50) + shift], outputs=3)
    assert_matches_onnxruntime(model, feed, rtol=0, atol=0)


@pytest.mark.parametrize("zero_shape", [(), (6,), (2, 1, 6)])
def test_matmul_integer(rng, zero_shape):
    b = weights(rng, *zero_shape[:-2], 9, 6)
    check("MatMulInteger", [codes(rng, u8, 2, 5, 9), b, u8(7), weights(rng, *zero_shape)])


def test_matmul_integer_with_a_zero_point_for_each_row(rng):
    a, b, zeros = codes(rng, u8, 5, 5), codes(rng, i8, 5, 5), codes(rng, u8, 5)
    expected = (a.astype(np.int32) - zeros[:, None]) @ b.astype(np.int32)
    assert_same(run_strop(*one_node("MatMulInteger", [a, b, zeros]))["y0"], expected)


WINDOWS = [{}, {"pads": [1, 0, 2, 1], "strides": [2, 1]}, {"auto_pad": "SAME_UPPER"}, {"dilations": [2, 2], "group": 2}]


@pytest.mark.parametrize("window", WINDOWS)
def test_convolutions(rng, window):
    x, shape = codes(rng, u8, 2, 4, 9, 8), (6, 4 // window.get("group", 1), 3, 3)
    check("ConvInteger", [x, codes(rng, u8, *shape), u8(120), u8(130)], **window)
    bias = rng.integers(-2000, 2000, 6, np.int32)
    inputs = [x, scales(rng), u8(120), weights(rng, *shape), scales(rng, 6), np.zeros(6, i8), f32(0.3), u8(99), bias]
    check("QLinearConv", inputs, constants=range(1, 9), **window)


@pytest.mark.parametrize("shape", [(), (6,)])
def test_quantized_products(rng, shape):
    a, b, scale, zero = codes(rng, u8, 5, 9), weights(rng, 9, 6), scales(rng, *shape), weights(rng, *shape)
    check("QLinearMatMul", [a, f32(0.02), u8(120), b, scale, zero, f32(0.2), u8(128)])
    check("MatMulIntegerToFloat", [a, b, f32(0.02), scale, u8(120), zero, floats(rng, 6)], domain=MICROSOFT)
    check("DynamicQuantizeMatMul", [floats(rng, 2, 5, 9), b, scale, zero, floats(rng, 6)], domain=MICROSOFT)
    bias = rng.integers(-2000, 2000, 6, np.int32)
    check("QGemm", [a, f32(0.02), u8(120), b, scale, zero, bias], domain=MICROSOFT, alpha=0.5)
    inputs = [a.T.copy(), f32(0.02), u8(120), b.T.copy(), scale, zero, bias, f32(0.2), u8(128)]
    check("QGemm", inputs, domain=MICROSOFT, transA=1, transB=1)


@pytest.mark.parametrize("dtype", [u8, i8])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.3}),
        ("QLinearSoftmax", {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", {"opset": 11, "axis": 2}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "count_include_pad": 1}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "strides": [2, 2], "channels_last": 1}),
    ],
)
def test_requantizing_unary(rng, dtype, op_type, attributes):
    low = np.iinfo(dtype).min
    output = [f32(1 / 256), dtype(low)] if "Soft" in op_type else [f32(0.0173), dtype(low + 110)]
    inputs = [codes(rng, dtype, 2, 6, 8, 7), f32(0.0311), dtype(low + 120), *output]
    model, feed = one_node(op_type, inputs, constants=range(1, 5), domain=MICROSOFT)
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    assert_codes_match(model, feed)


def test_requantizing_with_several_inputs(rng):
    a, b = [codes(rng, u8, 20, 30), scales(rng), u8(120)], [codes(rng, u8, 1, 30), scales(rng), u8(90)]
    output = [f32(0.0713), u8(130)]
    check_codes("QLinearAdd", [*a, *b, *output])
    check_codes("QLinearMul", [*a, *b, *output])
    check_codes("QLinearConcat", [*output, *a, *b], axis=0)
    check_codes("QLinearWhere", [rng.random((20, 30)) < 0.5, *a, *b, *output])


@pytest.mark.parametrize("shape", [(2,), (2, 32)])
def test_dynamic_quantize_lstm(rng, shape):
    parameters = [scales(rng, *shape) / 4, np.zeros(shape, i8)]
    inputs = [floats(rng, 5, 3, 7), weights(rng, 2, 7, 32), weights(rng, 2, 8, 32), floats(rng, 2, 64)]
    inputs += [None] * 4 + parameters * 2
    model, feed = one_node(
        "DynamicQuantizeLSTM", inputs, outputs=3, domain=MICROSOFT, hidden_size=8, direction="bidirectional"
    )
    actual, expected = run_strop(model, feed), run_onnxruntime(model, feed)
    for name in expected:  # ONNX Runtime also rounds the hidden state to one part in 255.
        assert relative_error(actual[name], expected[name]) < 1 / 255


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("depth", [64, 40])
@pytest.mark.parametrize("packed_zeros", [False, True])
def test_matmul_nbits(rng, bits, depth, packed_zeros):
    blocks = -(-depth // 16)
    zeros = codes(rng, u8, 6, -(-blocks * bits // 8)) if packed_zeros else None
    inputs = [floats(rng, 2, 3, depth), codes(rng, u8, 6, blocks, 2 * bits), scales(rng, 6, blocks), zeros, None]
    model, feed = one_node(
        "MatMulNBits", [*inputs, floats(rng, 6)], domain=MICROSOFT, K=depth, N=6, bits=bits, block_size=16
    )
    assert_matches_onnxruntime(model, feed, atol=1e-4)


@pytest.mark.parametrize("shuffled", [False, True])
def test_matmul_nbits_with_float_zero_points(rng, shuffled):
    groups = rng.permutation(np.arange(64, dtype=np.int32) // 16) if shuffled else None
    inputs = [floats(rng, 3, 64), codes(rng, u8, 6, 4, 8), scales(rng, 6, 4), 8 + floats(rng, 6, 4), groups]
    check("MatMulNBits", inputs, domain=MICROSOFT, K=64, N=6, block_size=16)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(rng, quant_type):
    inputs = [floats(rng, 3, 21), codes(rng, u8, 53), 20 * scales(rng, 7)]
    check("MatMulBnb4", inputs, domain=MICROSOFT, K=21, N=5, block_size=16, quant_type=quant_type)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("with_zeros", [False, True])
def test_gather_packed_blocks(rng, bits, with_zeros):
    zeros = codes(rng, u8, 9, bits // 2) if with_zeros else None
    inputs = [codes(rng, u8, 9, 8 * bits), np.array([[0, -1, 4], [8, 4, -9]]), scales(rng, 9, 4), zeros]
    check("GatherBlockQuantized", inputs, domain=MICROSOFT, bits=bits, block_size=16)


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 0), (1, 1)])
def test_gather_int4_blocks(rng, gather_axis, quantize_axis):
    shape = (2, 32) if quantize_axis == 0 else (32, 2)
    data, zeros = (rng.integers(-8, 8, size).astype(ml_dtypes.int4) for size in [(32, 32), shape])
    inputs = [data, np.array([[0, -1, 17]], np.int32), scales(rng, *shape), zeros]
    attributes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    check("GatherBlockQuantized", inputs, constants=[0, 2, 3], domain=MICROSOFT, **attributes)


def test_gather_blocks_gives_zeros_out_of_range(rng):
    inputs = [codes(rng, u8, 3, 8), np.array([3, 1, -4]), scales(rng, 3, 1)]
    y = run_strop(*one_node("GatherBlockQuantized", inputs, domain=MICROSOFT, block_size=16))["y0"]
    assert y.any(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("code", [{"bits": 3}, {"radix": 3, "group_size": 5}, {"radix": 5, "group_size": 27}])
def test_pack_and_unpack(rng, word, axis, code):
    x = rng.integers(0, code.get("radix", 8), (3, 61, 4), u8)
    packed = check_with_reference("Pack", [x], axis=axis, output_type=word, **code)
    assert_same(check_with_reference("Unpack", [packed, np.int64(x.shape[axis])], axis=axis, **code), x)


GGUF_FORMATS = {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24),
    "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176),
    "q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54),
    "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36),
}  # fmt: skip


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_dequantize_packed(rng, name):
    elements, size = GGUF_FORMATS[name]
    with np.errstate(all="ignore"):
        check_with_reference("DequantizePacked", [codes(rng, u8, 8 * size)], format=f"gguf:{name}", shape=[8, elements])


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "message"),
    [
        ("QuantizeLinear", [np.ones((2, 3), f32), np.ones(2, f32)], {}, "the scale must have shape"),
        ("QuantizeLinear", [np.ones((2, 3), f32), np.ones(3, f32), u8(0)], {}, "the zero point is"),
        ("DequantizeLinear", [np.ones((2, 8), u8), np.ones((2, 3), f32)], {"block_size": 4}, "the scale must"),
        ("MatMulInteger", [np.ones((2, 3), u8), np.ones((3, 4), u8), None, np.ones(3, u8)], {}, "the zero point must"),
        ("ConvInteger", [np.ones((1, 1, 3), f32), np.ones((1, 1, 3), u8)], {}, "int8 or uint8"),
    ],
)
def test_wrong_operands_are_refused_at_load(op_type, inputs, options, message):
    with pytest.raises(strop.Error, match=message):
        load(one_node(op_type, inputs, **options)[0])

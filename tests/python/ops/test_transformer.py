"""com.microsoft's fused and attention operators, against ONNX Runtime."""

import math

import numpy as np
import pytest
import strop
from onnx import TensorProto
from support import assert_matches_onnxruntime, assert_same, load, one_node, run_onnxruntime, run_strop

f32, i32 = np.float32, np.int32


@pytest.fixture
def draw():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape, f32)


def node(op_type, inputs, **options):
    return one_node(op_type, inputs, domain="com.microsoft", **options)


def check(op_type, inputs, **options):
    """With the stated sizes, and again with the first input's two leading sizes left free."""
    model, feed = node(op_type, inputs, **options)
    expected = run_onnxruntime(model, feed)
    assert_same(run_strop(model, feed), expected)
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim, ["batch", "length"], strict=False):
        dim.dim_param = name
    assert_same(run_strop(model, feed), expected)


def gelu(x):
    return (x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2).astype(f32)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Tanh", None), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 2.0]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(draw, activation, parameters):
    inputs = [draw(2, 3, 6, 5), draw(4, 3, 3, 3), draw(4), draw(2, 4, 6, 5)]
    for count in (2, 4):
        check("FusedConv", inputs[:count], pads=[1] * 4, activation=activation, activation_params=parameters)


def test_fused_gemm(draw):
    inputs = [draw(3, 5), draw(4, 5), draw(4)]
    check("FusedGemm", inputs, transB=1, alpha=0.5, beta=2.0, activation="LeakyRelu", activation_alpha=0.3)


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(draw, flags):
    names = ["transA", "transB", "transBatchA", "transBatchB"]
    attributes = {name: flags >> i & 1 for i, name in enumerate(names)}
    check("FusedMatMul", [draw(3, 3, 3, 3), draw(3, 3, 3, 3)], alpha=0.7, **attributes)


def test_activations(draw):
    x, bias = draw(2, 3, 8), draw(8)
    check("Gelu", [x])
    check("FastGelu", [x])
    check("FastGelu", [x, bias])
    check("BiasGelu", [x, bias])
    check("QuickGelu", [x])
    check("QuickGelu", [x], alpha=1.0)


def test_diffusion_operators_follow_their_formulas(draw):
    """ONNX Runtime has these only on GPUs."""
    x, bias, gain = draw(2, 3, 8), draw(8), draw(8)
    assert_same(run_strop(*node("BiasAdd", [x, bias, x]))["y0"], x + bias + x)
    left, right = np.split(x + bias, 2, axis=-1)
    assert_same(run_strop(*node("BiasSplitGelu", [x, bias]))["y0"], left * gelu(right))
    image = draw(2, 3, 5, 8)
    groups = image.reshape(2, 15, 2, 4)
    y = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + f32(1e-5))
    y = y.reshape(image.shape) * gain + bias
    actual = run_strop(*node("GroupNorm", [image, gain, bias], groups=2, activation=1))["y0"]
    assert_same(actual, y / (1 + np.exp(-y)))


@pytest.mark.parametrize("skip", [(2, 3, 8), (3, 8)])
@pytest.mark.parametrize(
    ("op_type", "vectors"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]
)
def test_skip_normalization(draw, op_type, vectors, skip):
    inputs = [draw(2, 3, 8), draw(*skip)] + [draw(8) for _ in range(vectors)]
    check(op_type, inputs[:3])
    check(op_type, inputs, outputs=4, epsilon=1e-3)


def test_embed_layer_normalization(draw):
    ids, segments, mask = i32([[1, 8, 3], [0, 2, 2]]), i32([[0, 0, 1], [0, 1, 1]]), i32([[1, 1, 1], [1, 0, 0]])
    words, places, gain, shift = draw(9, 8), draw(5, 8), draw(8), draw(8)
    check("EmbedLayerNormalization", [ids, None, words, places, None, gain, shift], outputs=2)
    inputs = [ids, segments, words, places, draw(2, 8), gain, shift, mask, i32([[4, 0, 1]])]
    check("EmbedLayerNormalization", inputs, outputs=3)


def padding_mask(kind, keys):
    flags = np.arange(keys) < np.array([[keys], [keys - 2]])
    masks = {
        "none": None,
        "ends": i32([keys, keys - 2]),
        "ends and starts": i32([keys, keys - 1, 1, 0]),
        "keys": flags.astype(i32),
        "pairs": (flags[:, None] & (np.arange(4)[:, None] + 1 != np.arange(keys))).astype(i32),
    }
    return masks[kind]


@pytest.mark.parametrize("mask", ["none", "ends", "ends and starts", "keys", "pairs"])
def test_attention(draw, mask):
    inputs = [draw(2, 4, 6), draw(6, 24) / 2, draw(24)]
    check("Attention", [*inputs, padding_mask(mask, 4), None, draw(1, 2, 4, 4)], num_heads=2, scale=0.3)
    check("Attention", [*inputs, padding_mask(mask, 4)], num_heads=2, qkv_hidden_sizes=[6, 6, 12])
    past = draw(2, 2, 2, 3, 4)
    check("Attention", [*inputs, padding_mask(mask, 7), past], outputs=2, num_heads=2, unidirectional=1)


def test_quantized_attention(draw):
    x, weights = (40 * draw(2, 4, 6) + 128).astype(np.uint8), (12 * draw(6, 24)).astype(np.int8)
    inputs = [x, weights, draw(24), f32(0.02), np.abs(draw(24)) / 30, padding_mask("keys", 7), np.uint8(128)]
    inputs += [np.zeros(24, np.int8), draw(2, 2, 2, 3, 4)]
    check("QAttention", inputs, outputs=2, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs"])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention(draw, mask, causal):
    inputs = [draw(2, 4, 8), draw(2, 4, 8), draw(2, 4, 8), draw(24), padding_mask(mask, 7), draw(2, 1, 4, 7)]
    inputs += [draw(2, 2, 3, 4), draw(2, 2, 3, 4)]
    check("MultiHeadAttention", inputs, outputs=3, num_heads=2, unidirectional=causal)


def test_multi_head_cross_attention(draw):
    check("MultiHeadAttention", [draw(2, 4, 8), draw(2, 5, 8), draw(2, 5, 12), draw(28)], num_heads=2)
    check("MultiHeadAttention", [draw(2, 4, 8), draw(2, 2, 5, 4), draw(2, 2, 5, 4), draw(24)], num_heads=2)
    check("MultiHeadAttention", [draw(2, 1, 8), draw(2, 5, 8), draw(2, 5, 8)], num_heads=2, unidirectional=1)
    inputs = [draw(2, 4, 8), draw(2, 5, 8), draw(2, 5, 8), None, None, draw(2, 2, 4, 5)]
    model, feed = node("MultiHeadAttention", inputs, outputs=4, num_heads=2)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT  # ONNX Runtime cannot infer it.
    assert_matches_onnxruntime(model, feed)


def test_packed_heads_equal_separate_ones(draw):
    packed = draw(2, 4, 2, 3, 4)
    q, k, v = (packed[:, :, :, i].reshape(2, 4, 8) for i in range(3))
    expected = run_onnxruntime(*node("MultiHeadAttention", [q, k, v], num_heads=2))
    assert_same(run_strop(*node("MultiHeadAttention", [packed], num_heads=2)), expected)
    assert_same(run_strop(*node("MultiHeadAttention", [q, packed[:, :, :, 1:].copy()], num_heads=2)), expected)


def group_query_inputs(draw, queries, capacity, lengths):
    batch = len(lengths)
    inputs = [draw(batch, queries, 64), draw(batch, queries, 32), draw(batch, queries, 32)]
    inputs += [draw(batch, 2, capacity, 16), draw(batch, 2, capacity, 16)]
    return [*inputs, i32(lengths) - 1, i32(max(lengths))]


# A prompt, a step, rows of different lengths, a later prompt, and a step into a cache with room to spare.
DECODING = [(4, 0, [4, 4]), (1, 5, [6, 6]), (1, 5, [6, 3]), (3, 4, [7]), (1, 9, [6, 4])]


@pytest.mark.parametrize("sizes", DECODING)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scale": 0.1, "softcap": 0.8},
        {"local_window_size": 2},
        {"smooth_softmax": 1},
        {"causal": 0},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
    ],
)
def test_group_query_attention(draw, sizes, attributes):
    inputs = group_query_inputs(draw, *sizes) + ([draw(12, 8), draw(12, 8)] if "do_rotary" in attributes else [])
    check("GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize("sizes", DECODING)
def test_group_query_attention_with_optional_inputs(draw, sizes):
    queries, _, lengths = sizes
    inputs = group_query_inputs(draw, *sizes)
    positions = np.tile(np.arange(2, 2 + queries), (len(lengths), 1))
    inputs[:3] = [np.concatenate(inputs[:3], axis=-1), None, None]
    inputs += [draw(12, 8), draw(12, 8), positions, draw(1, 4, queries, max(lengths)), draw(4)]
    check("GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1)


def test_group_query_attention_normalizes_heads(draw):
    inputs, gains = group_query_inputs(draw, 3, 4, [7]), [draw(16), draw(16)]
    actual = run_strop(*node("GroupQueryAttention", inputs + [None] * 7 + gains, num_heads=4, kv_num_heads=2))["y0"]
    for i, gain in enumerate(gains):
        heads = inputs[i].reshape(1, 3, -1, 16)
        inputs[i] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + f32(1e-6)) * gain).reshape(1, 3, -1)
    expected = run_onnxruntime(*node("GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2))["y0"]
    assert_same(actual, expected)


def test_group_query_attention_checks_lengths(draw):
    inputs = group_query_inputs(draw, 1, 5, [6])
    inputs[5] = i32([40])
    with pytest.raises(strop.Error, match="seqlens_k"):
        run_strop(*node("GroupQueryAttention", inputs, num_heads=4, kv_num_heads=2))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[2], [[0, 5, 1], [6, 2, 2]]])
@pytest.mark.parametrize("shape", [(2, 3, 16), (2, 2, 3, 8)])
def test_rotary_embedding(draw, shape, positions, interleaved):
    inputs = [draw(*shape), np.array(positions)]
    check("RotaryEmbedding", [*inputs, draw(7, 4), draw(7, 4)], interleaved=interleaved)
    partial = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
    check("RotaryEmbedding", [*inputs, draw(7, 2), draw(7, 2)], **partial)


@pytest.mark.parametrize("causal", [0, 1])
def test_standard_attention_with_free_sizes(draw, causal):
    inputs = [
        draw(2, 4, 3, 8),
        draw(2, 2, 3, 8),
        draw(2, 2, 3, 6),
        draw(2, 4, 3, 8),
        draw(2, 2, 5, 8),
        draw(2, 2, 5, 6),
    ]
    model, feed = one_node("Attention", inputs, outputs=3, is_causal=causal)
    model.opset_import[0].version = 23
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
        value.type.tensor_type.shape.dim[2].dim_param = "past" if value.name in ("x4", "x5") else "length"
    assert_matches_onnxruntime(model, feed)


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("Attention", {"num_heads": 2, "do_rotary": 1}, "do_rotary is not supported"),
        ("MultiHeadAttention", {"num_heads": 2, "alibi": 1}, "alibi is not supported"),
        ("Attention", {"num_heads": 0}, "num_heads is 0"),
        ("MultiHeadAttention", {"num_heads": 3}, "does not divide among 3 heads"),
        ("GroupQueryAttention", {"num_heads": 2, "kv_num_heads": 2, "qk_output": 1}, "qk_output is not supported"),
        ("FusedConv", {"activation": "Loop"}, "activation 'Loop' is not supported"),
    ],
)
def test_what_is_lacking_is_refused_at_load(draw, op_type, attributes, message):
    with pytest.raises(strop.Error, match=message):
        load(node(op_type, [draw(2, 4, 8)] * 3, **attributes)[0])

"""Windowed, normalising, sampling and recurrent operators against ONNX Runtime."""

import itertools

import numpy as np
import pytest
import strop
from support import assert_matches_onnxruntime, assert_same, one_node, parse, run_onnxruntime, run_strop


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def compare(op_type, inputs, **options):
    model, feed = one_node(op_type, inputs, **options)
    for reference_only in (True, False):
        assert_matches_onnxruntime(model, feed, atol=1e-4, reference_only=reference_only)


def random_window(rng, dilate=True):
    """Spatial sizes, and attributes that fit them."""
    rank = int(rng.integers(1, 4))
    kernel = rng.integers(1, 4, rank)
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    attributes["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
    if dilate:
        attributes["dilations"] = rng.integers(1, 3, rank).tolist()
    return rng.integers(5, 9, rank).tolist(), attributes


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(20))
def test_convolutions(op_type, seed):
    rng = np.random.default_rng(seed)
    sizes, attributes = random_window(rng)
    group, inputs, outputs = rng.integers(1, 4, 3).tolist()
    channels = (group * outputs, inputs) if op_type == "Conv" else (group * inputs, outputs)
    if op_type == "ConvTranspose":
        attributes["output_padding"] = rng.integers(0, attributes["strides"]).tolist()
    operands = [normal(2, group * inputs, *sizes), normal(*channels, *attributes["kernel_shape"])]
    compare(op_type, [*operands, normal(group * outputs)], group=group, **attributes)


@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
def test_automatic_padding(auto_pad):
    x = normal(1, 2, 7, 8)
    for op_type in ("Conv", "ConvTranspose"):
        compare(op_type, [x, normal(2, 2, 4, 3)], auto_pad=auto_pad, strides=[2, 2])
    for op_type in ("MaxPool", "AveragePool"):
        compare(op_type, [x], auto_pad=auto_pad, kernel_shape=[4, 3], strides=[2, 2])


def test_transposed_convolution_to_a_given_shape():
    compare("ConvTranspose", [normal(1, 2, 4, 5), normal(2, 3, 3, 3)], strides=[2, 2], output_shape=[8, 9])


@pytest.mark.parametrize("seed", range(30))
def test_pools(seed):
    rng = np.random.default_rng(seed)
    sizes, attributes = random_window(rng)
    x = normal(2, 3, *sizes)
    attributes["ceil_mode"] = seed % 2
    compare("MaxPool", [x], outputs=2, storage_order=seed // 2 % 2, **attributes)
    compare("AveragePool", [x], count_include_pad=seed // 2 % 2, **attributes)
    compare("LpPool", [x], p=1 + seed % 3, **attributes)


def test_symbolic_window_sizes_hold_for_every_size():
    model = parse(
        """g (float[n, 2, h, w] x) => (int64[4] s) {
            a = Conv<strides=[2, 3], pads=[1, 0, 1, 2]>(x, k)
            b = MaxPool<kernel_shape=[2, 3], strides=[3, 2], pads=[1, 1, 1, 1], ceil_mode=1>(a)
            c = ConvTranspose<strides=[2, 1], pads=[1, 0, 0, 1]>(b, k)
            d = Resize(c, , scales)
            s = Shape(d)
        }""",
        constants={"k": normal(2, 2, 3, 3), "scales": floats(1, 1, 1.5, 0.5)},
    )
    for size in range(7, 20):
        assert_matches_onnxruntime(model, {"x": normal(1, 2, size, 30 - size)})


def test_normalisations():
    x = normal(2, 4, 3, 5)
    per_channel = [np.abs(normal(4, seed=i)) for i in range(4)]
    compare("LayerNormalization", [x, normal(3, 5), normal(3, 5, seed=1)], outputs=3, axis=2)
    compare("LayerNormalization", [x, normal(5), normal(5, seed=1)], opset=11)
    compare("SimplifiedLayerNormalization", [x, normal(5)], opset=14, epsilon=0.1)
    compare("InstanceNormalization", [x, *per_channel[:2]], opset=7)
    compare("GroupNormalization", [x, *per_channel[:2]], num_groups=2)
    compare("BatchNormalization", [x, *per_channel], opset=7)
    compare("BatchNormalization", [x, *(np.abs(normal(4, 3, 5, seed=i)) for i in range(4))], opset=7, spatial=0)
    compare("BatchNormalization", [x, *per_channel], outputs=3, training_mode=1)
    compare("LRN", [x], size=3, alpha=0.5)
    compare("LRN", [x], size=5, alpha=0.5, beta=0.5, bias=2.0)
    compare("LpNormalization", [x], axis=1, p=1)
    compare("MeanVarianceNormalization", [x], opset=13)
    compare("GlobalLpPool", [x], p=3)


def test_group_normalisation_scales_whole_groups_before_opset_21():
    x, scale, bias = normal(2, 4, 5), normal(2), normal(2, seed=1)
    expected = run_onnxruntime(*one_node("GroupNormalization", [x, scale.repeat(2), bias.repeat(2)], num_groups=2))
    assert_same(run_strop(*one_node("GroupNormalization", [x, scale, bias], opset=18, num_groups=2)), expected)


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("mode", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "linear", "cubic"])
def test_resize(coordinates, mode):
    attributes = {"mode": mode} if mode in ("linear", "cubic") else {"nearest_mode": mode}
    attributes["coordinate_transformation_mode"] = coordinates
    x = normal(1, 2, 10, 7)
    compare("Resize", [x, None, floats(1, 1, 0.7, 2.5)], **attributes)
    compare("Resize", [x, None, None, np.array([1, 2, 15, 3])], **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_old_opsets(mode):
    x = normal(1, 2, 5, 6)
    compare("Upsample", [x], opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    compare("Upsample", [x, floats(1, 1, 2, 1.5)], opset=9, mode=mode)
    compare("Resize", [x, floats(1, 1, 0.6, 1.5)], opset=10, mode=mode)
    compare("Resize", [x, floats(), floats(), np.array([1, 2, 3, 11])], opset=11, mode=mode)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(mode, padding, corners):
    inputs = [normal(2, 3, 4, 5), normal(2, 6, 7, 2) * 2]
    compare("GridSample", inputs, opset=16, mode=mode, padding_mode=padding, align_corners=corners)


RECURRENT_OPTIONS = {
    "RNN": [{}, {"activations": ["LeakyRelu"], "activation_alpha": [0.3]}],
    "GRU": [{"clip": 0.8}, {"linear_before_reset": 1}],
    "LSTM": [
        {"clip": 0.8},
        {"input_forget": 1},
        {
            "activations": ["HardSigmoid", "ScaledTanh", "Softsign"],
            "activation_alpha": [0.3, 0.9],
            "activation_beta": [0.4, 1.1],
        },
    ],
}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("cell", "options"), [(c, o) for c, options in RECURRENT_OPTIONS.items() for o in options])
def test_recurrent_cells(cell, options, direction):
    count = 2 if direction == "bidirectional" else 1
    width = {"RNN": 1, "GRU": 3, "LSTM": 4}[cell] * 5
    inputs = [normal(6, 3, 4), normal(count, width, 4), normal(count, width, 5) / 2, normal(count, 2 * width)]
    inputs += [np.array([6, 2, 4], np.int32), normal(count, 3, 5)]
    if cell == "LSTM":
        inputs += [normal(count, 3, 5, seed=1), normal(count, 15)]
    options = {name: value * count if isinstance(value, list) else value for name, value in options.items()}
    compare(cell, inputs, outputs=3 if cell == "LSTM" else 2, hidden_size=5, direction=direction, **options)


def test_dropout_keeps_everything_unless_it_trains():
    x = normal(40, 50)
    assert_same(run_strop(*one_node("Dropout", [x], outputs=2, opset=7)), {"y0": x, "y1": np.ones_like(x)})
    y, mask = run_strop(*one_node("Dropout", [x, np.float32(0.25), np.True_], outputs=2, seed=1)).values()
    assert 0.7 < mask.mean() < 0.8
    assert_same(y, x * mask / np.float32(0.75))


def test_losses():
    scores, labels = normal(4, 3, 5), np.arange(20).reshape(4, 5) % 3
    for op_type, reduction, weights in itertools.product(
        ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"], ["none", "mean"], [[], [floats(1, 2, 3)]]
    ):
        compare(op_type, [scores, labels, *weights], reduction=reduction, ignore_index=1)


def test_deformable_convolution_without_offsets_is_a_convolution():
    x, weights, bias = normal(2, 4, 6, 5), normal(6, 2, 3, 2), normal(6)
    attributes = {"group": 2, "strides": [2, 1], "pads": [1, 0, 1, 1]}
    offsets = np.zeros((2, 24, 3, 5), np.float32)
    actual = run_strop(*one_node("DeformConv", [x, weights, offsets, bias], offset_group=2, **attributes))
    assert_same(actual, run_onnxruntime(*one_node("Conv", [x, weights, bias], **attributes)))


IMAGE = normal(1, 2, 4, 4)
FILTERS = normal(2, 2, 3, 3)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Conv", [IMAGE, FILTERS], {"strides": [0, 1]}, "strides"),
        ("Conv", [IMAGE, FILTERS], {"pads": [2**62] * 4}, "pads"),
        ("Conv", [IMAGE, FILTERS], {"dilations": [2, 2]}, "too small"),
        ("Conv", [IMAGE, FILTERS], {"group": 2}, "channels"),
        ("Conv", [IMAGE, FILTERS], {"kernel_shape": [2, 2]}, "kernel_shape"),
        ("Conv", [IMAGE, FILTERS, normal(3)], {}, "bias"),
        ("ConvTranspose", [IMAGE, FILTERS], {"pads": [9] * 4}, "larger than the output"),
        ("MaxPool", [IMAGE], {"kernel_shape": [2]}, "rank"),
        ("MaxPool", [IMAGE], {"kernel_shape": [2, 2], "pads": [2] * 4}, "smaller than the kernel"),
        ("MaxUnpool", [IMAGE, np.full(IMAGE.shape, 999)], {"kernel_shape": [2, 2]}, "out of range"),
        ("GroupNormalization", [IMAGE, normal(2), normal(2)], {"num_groups": 3}, "groups"),
        ("LayerNormalization", [IMAGE, normal(3)], {}, "scale"),
        ("Resize", [IMAGE, None, floats(1, 1, np.nan, 1)], {}, "positive and finite"),
        ("Resize", [IMAGE, None, floats(2, 2)], {}, "scales"),
        ("Resize", [normal(0), None, None, np.array([2])], {}, "empty axis"),
        ("GridSample", [IMAGE, normal(1, 2, 2, 3)], {}, "does not fit"),
        ("Col2Im", [normal(1, 4, 5), np.array([3, 3]), np.array([2, 2])], {}, "blocks"),
        ("RNN", [normal(2, 1, 3), normal(1, 4, 3), normal(1, 4, 4), None, np.array([3], np.int32)], {}, "length"),
        ("LSTM", [normal(2, 1, 3), normal(1, 4, 3), normal(1, 4, 4)], {}, "W must have shape"),
    ],
)
def test_bad_operands_are_named(op_type, inputs, attributes, message):
    with pytest.raises(strop.Error, match=message):
        run_strop(*one_node(op_type, inputs, **attributes))

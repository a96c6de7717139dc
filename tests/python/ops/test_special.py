"""The signal, detection, string and random operators."""

import numpy as np
import pytest
import strop
from support import assert_matches_onnxruntime, assert_same, load, one_node, run_strop


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def as_pairs(values):
    return np.stack([values.real, values.imag], -1)


def strings(*values):
    return np.array(values, object)


@pytest.mark.parametrize("length", [1, 2, 7, 16, 30, 401])
def test_dft_matches_numpy(length):
    x = noise(2, 12, 3, 2, dtype=np.float64)
    values = x[..., 0] + 1j * x[..., 1]
    for signal, attributes, expected in [
        (x, {}, as_pairs(np.fft.fft(values, length, 1))),
        (x, {"inverse": 1}, as_pairs(np.fft.ifft(values, length, 1))),
        (x[..., :1], {"onesided": 1}, as_pairs(np.fft.rfft(values.real, length, 1))),
        (x, {"inverse": 1, "onesided": 1}, np.fft.irfft(values, length, 1)[..., None]),
    ]:
        result = run_strop(*one_node("DFT", [signal, np.int64(length)], opset=17, **attributes))["y0"]
        assert_same(result, expected, 1e-10, 1e-11)


@pytest.mark.parametrize("constants", [(), (1, 2)])
@pytest.mark.parametrize(("parts", "onesided"), [((1,), 1), ((), 1), ((1,), 0), ((2,), 0)])
def test_stft_matches_numpy(constants, parts, onesided):
    x, window = noise(2, 100, *parts), np.hanning(20).astype(np.float32)
    values = x[..., 0] + 1j * x[..., 1] if parts == (2,) else x.reshape(2, 100)
    frames = np.lib.stride_tricks.sliding_window_view(values, 20, axis=1)[:, ::7]
    expected = as_pairs(np.fft.fft(frames * window)[..., : 11 if onesided else 20]).astype(np.float32)
    result = run_strop(*one_node("STFT", [x, np.int64(7), window], constants, onesided=onesided))["y0"]
    assert_same(result, expected)


def test_mel_filters_match_onnxruntime():
    inputs = [np.int64(80), np.int64(400), np.int64(16000), np.float32(20), np.float32(7600)]
    assert_matches_onnxruntime(*one_node("MelWeightMatrix", inputs))


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_matches_onnxruntime(centred):
    inputs = [np.abs(noise(2, 60, 4)), noise(2, 3, 60), np.array([9]), np.float32([0.3]), np.float32([-0.5])]
    assert_matches_onnxruntime(*one_node("NonMaxSuppression", inputs, center_point_box=centred))


REGIONS = np.float32([[0, 0, 9, 7], [-3, 2.5, 4.2, 30], [5, 5, 5, 5], [40, 40, 50, 50]])


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 2), ("max", 1)])
def test_roi_align_matches_onnxruntime(opset, mode, ratio):
    inputs = [noise(2, 3, 8, 10), REGIONS, np.array([0, 1, 1, 0])]
    settings = {"output_height": 2, "output_width": 3, "spatial_scale": 0.7, "sampling_ratio": ratio, "mode": mode}
    assert_matches_onnxruntime(*one_node("RoiAlign", inputs, opset=opset, **settings))


def test_max_roi_pool_matches_onnxruntime():
    inputs = [noise(2, 3, 8, 10), np.hstack([np.float32([[0], [1], [1], [0]]), REGIONS])]
    assert_matches_onnxruntime(*one_node("MaxRoiPool", inputs, pooled_shape=[2, 3], spatial_scale=0.7))


def test_case_changes_beyond_ascii():
    model, feed = one_node(
        "StringNormalizer", [strings("Été", "ДА", "über")], case_change_action="UPPER", stopwords=["да"]
    )
    assert_same(run_strop(model, feed)["y0"], strings("ÉTÉ", "ÜBER"))


@pytest.mark.parametrize("delimiter", ["", " ", "ab"])
@pytest.mark.parametrize("most", [-1, 0, 2])
def test_splitting_matches_python(delimiter, most):
    texts = strings("", " a  b\tc d", "abab", "xaby z")
    parts, counts = run_strop(*one_node("StringSplit", [texts], outputs=2, delimiter=delimiter, maxsplit=most)).values()
    assert [list(row[:count]) for row, count in zip(parts, counts, strict=True)] == [
        text.split(delimiter or None, most) for text in texts
    ]


def test_a_pattern_neither_recurses_nor_backtracks():
    texts = strings("a" * 200_000, "a" * 200_000 + "b")
    assert list(run_strop(*one_node("RegexFullMatch", [texts], pattern="(a*)*b"))["y0"]) == [False, True]


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams_match_onnxruntime(mode):
    words = np.random.default_rng(0).choice(strings("a", "b", "c", "d"), (3, 30))
    pool = {"pool_strings": list("ab" + "abbc" + "abc"), "ngram_counts": [0, 2, 6], "ngram_indexes": [4, 0, 1, 3, 2]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    weights = [0.5, 1.0, 2.0, 3.0, 4.0]
    assert_matches_onnxruntime(*one_node("TfIdfVectorizer", [words], mode=mode, weights=weights, **pool, **lengths))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "mean", "deviation"),
    [
        ("RandomNormal", [], {"shape": [20_000], "mean": 2.0, "scale": 0.5}, 2, 0.5),
        ("RandomUniformLike", [noise(20_000)], {"low": -1.0, "high": 2.0}, 0.5, 0.75**0.5),
        ("Bernoulli", [np.full(20_000, 0.2)], {}, 0.2, 0.4),
        ("Multinomial", [np.float32([[0, -np.inf, np.log(4)]])], {"sample_size": 20_000}, 1.6, 0.8),
    ],
)
def test_draws_are_fresh_repeatable_and_well_distributed(op_type, inputs, attributes, mean, deviation):
    model, feed = one_node(op_type, inputs, seed=1.0, **attributes)
    session = load(model)
    first, second = session.run(feed)["y0"], session.run(feed)["y0"]
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.03)
    assert not np.array_equal(first, second)
    assert np.array_equal(first, run_strop(model, feed)["y0"])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("DFT", [noise(1, 4, 3)], {}),
        ("DFT", [noise(1, 4, 1), np.int64(0)], {}),
        ("STFT", [noise(1, 8, 1), np.int64(0), noise(4)], {}),
        ("STFT", [noise(1, 8, 1), np.int64(1), noise(9)], {}),
        ("HannWindow", [np.int64(-1)], {}),
        ("MelWeightMatrix", [np.int64(4), np.int64(16), np.int64(0), np.float32(0), np.float32(9)], {}),
        ("NonMaxSuppression", [noise(1, 3, 4), noise(1, 1, 4)], {}),
        ("RoiAlign", [noise(1, 1, 2, 2), noise(1, 4), np.array([1])], {}),
        ("RoiAlign", [noise(1, 1, 2, 2), np.float32([[0, 0, np.nan, 1]]), np.array([0])], {}),
        ("RoiAlign", [noise(1, 1, 2, 2), noise(1, 4), np.array([0])], {"sampling_ratio": 2**40}),
        ("RegexFullMatch", [strings("a")], {"pattern": "("}),
        ("Multinomial", [np.float32([[np.nan, 0]])], {}),
        ("ImageDecoder", [np.uint8([1, 2, 3])], {}),
    ],
)
def test_bad_operands_are_an_error_that_names_the_node(op_type, inputs, attributes):
    with pytest.raises(strop.Error, match=op_type):
        run_strop(*one_node(op_type, inputs, **attributes))

"""The published quantised MiniLM files.

Where activations are quantised at run time, a difference in the last bit can round one to the next integer, and later
layers amplify that: on 128 tokens, ONNX Runtime with and without its optimisations can differ by several percent. So
exactness is tested on inputs small enough that this seldom happens, and accuracy on the rest.
"""

import statistics

import pytest
from real_models import download, in_onnxruntime, in_strop

from bench.accuracy import TOLERANCE, worst_output
from bench.suite.catalog import SUITE

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MINILM = SUITE["minilm-l6"]  # The same inputs as the published files.
F32_VARIANTS = ["quantized", "int8", "uint8", "q4", "bnb4"]


def distance(run, reference, feed):
    return worst_output(run(feed), reference(feed))[1]


@pytest.mark.parametrize("variant", F32_VARIANTS)
def test_most_short_inputs_match_exactly(variant):
    path = download(REPOSITORY, f"onnx/model_{variant}.onnx")
    run, oracle = in_strop(path), in_onnxruntime(path)
    errors = [distance(run, oracle, MINILM.feed({"batch": 1, "sequence": 4}, seed)) for seed in range(21)]
    assert statistics.median(errors) <= TOLERANCE, errors


@pytest.mark.parametrize("variant", [*F32_VARIANTS, "q4f16"])
def test_is_as_near_the_float_model_as_onnxruntime_is(variant):
    path = download(REPOSITORY, f"onnx/model_{variant}.onnx")
    unquantised = in_onnxruntime(download(REPOSITORY, "onnx/model.onnx"))
    feeds = [MINILM.feed(size, seed) for size in MINILM.sizes for seed in range(3)]
    ours, theirs = (
        statistics.mean(distance(run, unquantised, feed) for feed in feeds)
        for run in (in_strop(path), in_onnxruntime(path))
    )
    assert ours == pytest.approx(theirs, rel=0.1)

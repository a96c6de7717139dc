"""Getting real models, and comparing Strop's answers on them with ONNX Runtime's."""

from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

from bench.accuracy import TOLERANCE, worst_output
from bench.runners import load_onnxruntime, load_strop
from bench.suite.export import exported
from bench.suite.model import describe

THREADS = 2


def in_strop(path):
    return load_strop(path, THREADS)


def in_onnxruntime(path):
    return load_onnxruntime(path, 1)


def download(repository, file):
    """Skips the test if Hugging Face does not give the file."""
    try:
        return Path(hf_hub_download(repository, file))
    except (EntryNotFoundError, HfHubHTTPError) as error:
        pytest.skip(f"{repository}/{file} cannot be downloaded ({type(error).__name__})")


def obtain(model):
    """The model's ONNX file. Weights that cannot be downloaded skip the test; an export that fails, fails it."""
    if not model.path.exists():
        download(model.weights, "model.safetensors")
    return exported(model)


def assert_close(actual, expected, where):
    assert actual.keys() == expected.keys(), where
    name, error = worst_output(actual, expected)
    assert error <= TOLERANCE, f"{where}: {name} has a relative L2 error of {error:.1e}"


def reference_cases(model, path):
    """A label, the inputs and ONNX Runtime's outputs for each of the model's sizes."""
    run = in_onnxruntime(path)
    feeds = {describe(size): model.feed(size) for size in model.sizes}
    return [(label, feed, run(feed)) for label, feed in feeds.items()]


def assert_passes(run, cases):
    # The first case comes again last, so that a cached plan is run after other plans have.
    for label, feed, expected in [*cases, cases[0]]:
        assert_close(run(feed), expected, label)

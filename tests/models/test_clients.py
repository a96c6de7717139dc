"""Programs written for ONNX Runtime give the same results, unchanged, under `python -m strop.onnxruntime`."""

from contextlib import closing

import pytest
from real_models import download

from bench import clients

# So that two engines cannot agree on finding nothing.
MAKES_SENSE = {
    "silero-vad": lambda stretches: len(stretches) >= 2 and abs(stretches[0]["start"] - 16000) < 2000,
    "magika": lambda labels: {"markdown", "python", "cpp", "png"} <= set(labels),
    "rapidocr": lambda page: page["text"] == clients.LINES,
    "piper": lambda lengths: len(lengths) == 2 and min(lengths) > 22050,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    download(*clients.VOICE)
    clients.prepare(path := tmp_path_factory.mktemp("clients"))
    return path


@pytest.mark.parametrize("name", MAKES_SENSE)
def test_the_results_are_the_same(name, folder):
    with (
        closing(clients.Client(name, clients.THEIRS, folder)) as theirs,
        closing(clients.Client(name, clients.OURS, folder)) as ours,
    ):
        assert MAKES_SENSE[name](theirs.result["exact"]), theirs.result["exact"]
        assert clients.difference(ours, theirs) <= clients.TOLERANCE

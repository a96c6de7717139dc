"""Real models from outside the benchmark suite give ONNX Runtime's answers."""

import pytest
import speech
from real_models import assert_close, assert_passes, download, in_onnxruntime, in_strop, obtain, reference_cases

from bench.suite.catalog import COVERAGE


@pytest.mark.parametrize("name", COVERAGE)
def test_exported_model_at_every_size(name):
    path = obtain(COVERAGE[name])
    assert_passes(in_strop(path), reference_cases(COVERAGE[name], path))


def test_wav2vec2_on_speech():
    path = obtain(COVERAGE["wav2vec2"])
    audio = speech.recording()[None, : 5 * speech.LISTENING_RATE]
    feed = {"input_values": (audio - audio.mean()) / audio.std()}
    assert_close(in_strop(path)(feed), in_onnxruntime(path)(feed), "five seconds of speech")


def test_piper_voice_without_noise():
    path = download(speech.REPOSITORY, speech.VOICE)
    oracle = in_onnxruntime(path)
    feeds = {sentence: speech.voice_feed(sentence) for sentence in speech.SENTENCES[:2]}
    assert_passes(in_strop(path), [(sentence, feed, oracle(feed)) for sentence, feed in feeds.items()])

"""Greedy decoding with a key/value cache. Each engine feeds on its own outputs, so errors are free to build up."""

import numpy as np
import pytest
import speech
from real_models import assert_close, download, in_onnxruntime, in_strop, obtain
from tokenizers import Tokenizer

from bench.suite.catalog import MODELS

STEPS = 50


def tokenise(model, text, **options):
    tokenizer = Tokenizer.from_file(str(download(model.weights, "tokenizer.json")))
    return np.array([tokenizer.encode(text, **options).ids], np.int64)


def decode(load, model, prompt, context):
    """Yields each step's token and outputs. It carries on past an end token, so every model takes all the steps."""
    run = load(obtain(model))
    names = {input.name for input in model.inputs}
    empty = {"batch": 1, "past": 0}
    past = {input.name: np.zeros(input.shape(empty), np.float32) for input in model.inputs if "past" in input.dims}
    tokens = prompt
    for step in range(STEPS):
        feed = {"input_ids": tokens, **context, **past}
        if "attention_mask" in names:
            feed["attention_mask"] = np.ones((1, prompt.shape[1] + step), np.int64)
        outputs = run(feed)
        tokens = outputs["logits"][:, -1:].argmax(-1)
        past = {name: outputs[name.replace("past", "present")] for name in past}
        yield tokens.item(), outputs


def assert_same_decode(actual, expected):
    for step, ((token, outputs), (expected_token, expected_outputs)) in enumerate(zip(actual, expected, strict=True)):
        assert_close(outputs, expected_outputs, f"step {step}")
        assert token == expected_token, f"step {step}"


def encode_and_decode(load, encoder, feed, decoder, prompt):
    states = load(obtain(encoder))(feed)["last_hidden_state"]
    return decode(load, decoder, prompt, {"encoder_hidden_states": states})


@pytest.mark.parametrize("name", ["gpt2-step", "smollm2-step"])
def test_language_model(name):
    model = MODELS[name]
    prompt = tokenise(model, "To sharpen a razor on a leather strop, first")
    assert_same_decode(*(decode(load, model, prompt, {}) for load in (in_strop, in_onnxruntime)))


def test_t5_translates():
    encoder, decoder = MODELS["t5-small-encoder"], MODELS["t5-small-decoder"]
    text = (
        "translate English to German: When the morning train came into the station, nobody was waiting in the cold "
        "rain, so the driver climbed down, walked along the empty platform, and bought himself a cup of coffee and a "
        "newspaper before he went on to the next town."
    )
    ids = tokenise(encoder, text)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    prompt = tokenise(decoder, "<pad>", add_special_tokens=False)
    assert_same_decode(
        *(encode_and_decode(load, encoder, feed, decoder, prompt) for load in (in_strop, in_onnxruntime))
    )


def test_whisper_transcribes():
    from transformers import WhisperFeatureExtractor  # Slow to import.

    encoder, decoder = MODELS["whisper-tiny-encoder"], MODELS["whisper-tiny-decoder"]
    feed = dict(WhisperFeatureExtractor()(speech.recording(), sampling_rate=speech.LISTENING_RATE, return_tensors="np"))
    prompt = tokenise(decoder, "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>", add_special_tokens=False)
    assert_same_decode(
        *(encode_and_decode(load, encoder, feed, decoder, prompt) for load in (in_strop, in_onnxruntime))
    )

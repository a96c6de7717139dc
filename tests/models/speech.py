"""A published Piper voice: a model to test, and the source of real speech for the models that listen."""

# ruff: noqa: RUF001 (the phonetic letters are meant)

import json

import numpy as np
from real_models import download, in_onnxruntime

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
LISTENING_RATE = 16000
SENTENCES = [  # In the phonetic alphabet, which is what the voice reads.
    "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.",
    "ɐ ʃˈɑːɹp nˈaɪf ɪz sˈeɪfɚ ðɐn ɐ dˈʌl wˌʌn, sˌoʊ ʃiː kˈiːps ɐ stˈoʊn baɪ ðə kˈɪtʃən dˈoːɹ.",
    "wˌɛn ðə mˈɔːɹnɪŋ tɹˈeɪn kˈeɪm ˌɪntʊ ðə stˈeɪʃən, nˈoʊbɑːdi wʌz wˈeɪɾɪŋ ɪn ðə kˈoʊld ɹˈeɪn.",
]


def voice_settings():
    return json.loads(download(REPOSITORY, f"{VOICE}.json").read_text(encoding="utf-8"))


def voice_feed(sentence):
    """Both noise scales are zero, so the voice's random operators have no effect on its output."""
    codes = voice_settings()["phoneme_id_map"]
    ids = [code for phoneme in f"^{sentence}" for code in codes[phoneme] + codes["_"]] + codes["$"]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def recording():
    """All the sentences, spoken, at the rate that speech recognisers expect."""
    speak = in_onnxruntime(download(REPOSITORY, VOICE))
    audio = np.concatenate([speak(voice_feed(sentence))["output"].ravel() for sentence in SENTENCES])
    step = voice_settings()["audio"]["sample_rate"] / LISTENING_RATE
    return np.interp(np.arange(0, len(audio), step), np.arange(len(audio)), audio).astype(np.float32)

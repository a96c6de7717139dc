"""Four programs written for ONNX Runtime, each called as its own documentation shows.

usage: python [-m strop.onnxruntime] bench/client_jobs.py CLIENT FOLDER

It prints the engine and the client's result as a line of JSON. Then for each number of seconds on standard input, it
repeats the job for that long and prints the median time. It knows nothing of Strop.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Job = Callable[[], Callable[[], Any]]
"""Does the client's work, and returns a function that puts the result in JSON's terms."""

SPEECH = "The quick brown fox jumps over the lazy dog. A sharp knife is safer than a dull one."


def silero_vad(folder: Path) -> Job:
    import numpy as np
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model = load_silero_vad(onnx=True)
    audio = torch.from_numpy(np.load(folder / "speech.npy"))

    def job() -> Callable[[], Any]:
        stretches = get_speech_timestamps(audio, model)
        return lambda: {"exact": stretches, "close": model.audio_forward(audio, 16000).ravel().tolist()}

    return job


def magika(folder: Path) -> Job:
    from magika import Magika

    classifier, paths = Magika(), sorted((folder / "files").iterdir())

    def job() -> Callable[[], Any]:
        found = classifier.identify_paths(paths)
        return lambda: {"exact": [each.output.label for each in found], "close": [each.score for each in found]}

    return job


def rapidocr(folder: Path) -> Job:
    import rapidocr

    # The models that it ships and uses by default. Once they are named, it never tries to download one.
    models = Path(rapidocr.__file__).with_name("models")
    paths = {
        f"{stage}.model_path": str(next(models.glob(f"*_{stage.lower()}_*.onnx"))) for stage in ("Det", "Cls", "Rec")
    }
    reader = rapidocr.RapidOCR(params={"Global.log_level": "error", **paths})

    def job() -> Callable[[], Any]:
        read = reader(folder / "page.png")
        return lambda: {"exact": {"text": read.txts, "boxes": read.boxes.tolist()}, "close": read.scores}

    return job


def piper(folder: Path) -> Job:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "voice.onnx")
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def job() -> Callable[[], Any]:
        sentences = [chunk.audio_float_array for chunk in voice.synthesize(SPEECH, without_noise)]
        return lambda: {"exact": list(map(len, sentences)), "close": [x for each in sentences for x in each.tolist()]}

    return job


CLIENTS = {"silero-vad": silero_vad, "magika": magika, "rapidocr": rapidocr, "piper": piper}


def main() -> None:
    job = CLIENTS[sys.argv[1]](Path(sys.argv[2]))
    result = job()
    finished = time.monotonic()
    print(json.dumps({"engine": sys.modules["onnxruntime"].__name__, "finished": finished, **result()}), flush=True)
    for line in sys.stdin:
        moments = [time.perf_counter()]
        while moments[-1] - moments[0] < float(line):
            job()
            moments.append(time.perf_counter())
        print(statistics.median(end - start for start, end in itertools.pairwise(moments)), flush=True)


if __name__ == "__main__":
    main()

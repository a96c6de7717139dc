"""Times real clients, unchanged, on ONNX Runtime and under `python -m strop.onnxruntime`, and the cost of one call."""

import argparse
import compileall
import functools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import strop
import strop.onnxruntime
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont

from bench import client_jobs
from bench.contest import rotated
from bench.ratio import Ratio
from bench.report import machine, markdown, replace_section

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "onnxruntime.md"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
THEIRS, OURS = "onnxruntime", "strop.onnxruntime"
LAUNCHERS = {THEIRS: [], OURS: ["-m", "strop.onnxruntime"]}
TOLERANCE = 1e-4

LINES = [
    "The quick brown fox jumps over the lazy dog.",
    "Invoice 20417",
    "Total due: 1,284.50",
    "A sharp knife is safer than a dull one.",
    "Platform 9 closes at midnight",
]
FILES = ["README.md", "Makefile", "pyproject.toml", "bench/ratio.py", "src/base/dim.cc", "docs/images/profile.png"]
PAUSE_SECONDS = 1
# Long enough for the other engine's threads to stop spinning.
REST_SECONDS = 0.1


def prepare(folder: Path) -> None:
    """Writes what the clients read: a voice, speech with pauses, a page of text, and files without their names."""
    from piper import PiperVoice, SynthesisConfig

    for suffix in ("", ".json"):
        (folder / f"voice.onnx{suffix}").symlink_to(hf_hub_download(VOICE[0], VOICE[1] + suffix))
    voice = PiperVoice.load(folder / "voice.onnx")
    rate = voice.config.sample_rate
    chunks = voice.synthesize(client_jobs.SPEECH, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    audio = np.concatenate([np.pad(chunk.audio_float_array, (PAUSE_SECONDS * rate, 0)) for chunk in chunks])
    resampled = np.interp(np.arange(0, len(audio), rate / 16000), np.arange(len(audio)), audio)
    np.save(folder / "speech.npy", resampled.astype(np.float32))

    page = Image.new("RGB", (800, 400), "white")
    ImageDraw.Draw(page).multiline_text((30, 30), "\n".join(LINES), "black", ImageFont.load_default(32), spacing=36)
    page.save(folder / "page.png")

    (folder / "files").mkdir()
    for index, name in enumerate(FILES):
        shutil.copy(ROOT / name, folder / "files" / str(index))


class Client:
    """A process that has given its first result, and waits to be timed."""

    def __init__(self, name: str, engine: str, folder: Path) -> None:
        command = [sys.executable, *LAUNCHERS[engine], client_jobs.__file__, name, str(folder)]
        started = time.monotonic()
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.result = json.loads(self._read_line())
        self.first_result_seconds: float = self.result["finished"] - started
        if self.result["engine"] != engine:
            raise RuntimeError(f"{name} ran on {self.result['engine']}, not on {engine}")

    def _read_line(self) -> str:
        assert self._process.stdout is not None
        if line := self._process.stdout.readline():
            return str(line)
        raise RuntimeError(f"{self._process.args!r} ended with status {self._process.wait()}")

    def steady_seconds(self, duration: float = 0.3) -> float:
        time.sleep(REST_SECONDS)
        print(duration, file=self._process.stdin, flush=True)
        return float(self._read_line())

    def close(self) -> None:
        self._process.communicate()


def difference(ours: Client, theirs: Client) -> float:
    """The relative L2 error of the scores or samples. Labels, text, boxes and lengths must be equal."""
    if ours.result["exact"] != theirs.result["exact"]:
        raise RuntimeError(f"Strop gives {ours.result['exact']}, and ONNX Runtime {theirs.result['exact']}")
    expected = np.array(theirs.result["close"])
    return float(np.linalg.norm(ours.result["close"] - expected) / np.linalg.norm(expected))


def interleaved(measures: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {engine: [] for engine in measures}
    for index in range(rounds):
        for engine in rotated(list(measures), index):
            seconds[engine].append(measures[engine]())
    return seconds


def row(name: str, figure: str, ours: list[float], theirs: list[float], error: str = "") -> list[str]:
    unit, scale = ("us", 1e6) if min(theirs) < 1e-4 else ("ms", 1e3)
    times = [f"{statistics.median(seconds) * scale:,.1f} {unit}" for seconds in (theirs, ours)]
    ratio = Ratio.paired(ours, theirs)
    return [name, figure, *times, f"{ratio.speed_up:.2f}", f"{1 / ratio.high:.2f} to {1 / ratio.low:.2f}", error]


def client_rows(name: str, folder: Path, rounds: int) -> Iterator[list[str]]:
    def first_result(engine: str) -> float:
        with closing(Client(name, engine, folder)) as client:
            return client.first_result_seconds

    with ExitStack() as stack:  # These two also warm the file cache.
        clients = {engine: stack.enter_context(closing(Client(name, engine, folder))) for engine in LAUNCHERS}
        if (error := difference(clients[OURS], clients[THEIRS])) > TOLERANCE:
            raise RuntimeError(f"the results of {name} differ by {error:.1e}")
        steady = interleaved({engine: client.steady_seconds for engine, client in clients.items()}, 2 * rounds)
    first = interleaved({engine: functools.partial(first_result, engine) for engine in LAUNCHERS}, rounds)
    label = f"{name} {version('piper-tts' if name == 'piper' else name)}"
    yield row(label, "First result", first[OURS], first[THEIRS], f"{error:.0e}")
    yield row("", "Steady", steady[OURS], steady[THEIRS])


def call_rows(rounds: int, calls: int = 5000) -> Iterator[list[str]]:
    text = '<ir_version: 9, opset_import: ["": 18]> g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }'
    model, feed = onnx.parser.parse_model(text).SerializeToString(), {"x": np.ones((1, 4), np.float32)}
    native = strop.Session(model)
    ours, theirs = strop.onnxruntime.InferenceSession(model), onnxruntime.InferenceSession(model)
    runs = {
        THEIRS: lambda: theirs.run(None, feed),
        OURS: lambda: ours.run(None, feed),
        "strop.Session": lambda: native.run(feed),
    }
    batches = interleaved(
        {name: functools.partial(timeit.timeit, run, number=calls) for name, run in runs.items()}, rounds
    )
    seconds = {name: [batch / calls for batch in times] for name, times in batches.items()}
    yield row("One `Relu`", f"A call of `{OURS}`", seconds[OURS], seconds[THEIRS])
    yield row("", "A call of `strop.Session`", seconds["strop.Session"], seconds[THEIRS])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", nargs="*", choices=client_jobs.CLIENTS, default=list(client_jobs.CLIENTS))
    parser.add_argument("--rounds", type=int, default=5, help="fresh processes for each engine and client")
    parser.add_argument("--write", action="store_true", help="put the table in docs/onnxruntime.md")
    arguments = parser.parse_args()
    compileall.compile_dir(Path(strop.__file__).parent, quiet=1)  # As pip has done for the other packages.
    rows = [["Client", "Figure", "ONNX Runtime", "Strop", "Times as fast", "Quartiles", "Error"]]
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        for name in arguments.clients:
            print(f"Timing {name}", file=sys.stderr)
            rows += client_rows(name, Path(folder), arguments.rounds)
    rows += call_rows(8 * arguments.rounds)
    text = f"{markdown(rows, range(2, 7))}\n\nONNX Runtime {onnxruntime.__version__}, on {machine()}."
    print(text)
    if arguments.write:
        replace_section(PAGE, "clients", text)


if __name__ == "__main__":
    main()

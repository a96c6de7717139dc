"""Checks the CUDA back end on the suite, and times it beside `torch.compile`: `python -m bench.cuda [MODEL ...]`."""

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import strop
import torch

from bench import torch_rival
from bench.accuracy import TOLERANCE, worst_output
from bench.ratio import Ratio
from bench.report import markdown
from bench.suite.catalog import SUITE
from bench.suite.export import exported
from bench.suite.model import Model, Tensors, cache_folder

TIMED = ("resnet50", "mobilenetv2", "convnext-t", "vit-base", "bert-base")
AUTOTUNED = ("resnet50", "bert-base")
SPEED_UPS = {1: 1.5, 32: 1.15}
"""The target for each batch, as a geometric mean."""
FIRST_RESULT_SECONDS = {"cold": 5, "cached": 1.5}
ROUNDS, RUNS = 15, 50

Figures = dict[str, float]

FIRST_RESULT = """
import sys, time, numpy, strop
feed = dict(numpy.load(sys.argv[2]))
start = time.perf_counter()
strop.Session(sys.argv[1], device="cuda", precision="f16", fallback=False, cache=sys.argv[3]).run(feed)
print(time.perf_counter() - start)
"""


def on_gpu(model: Model, precision: str) -> strop.Session:
    return strop.Session(exported(model), device="cuda", precision=precision, fallback=False)


def accuracy(model: Model) -> Figures:
    feed = model.feed(model.sizes[0])
    expected = strop.Session(exported(model)).run(feed)
    outputs = {precision: on_gpu(model, precision).run(feed) for precision in ("f32", "f16")}
    outputs["PyTorch's f16"] = torch_rival.eager_outputs(model, feed)
    return {f"Error, {name}": worst_output(each, expected)[1] for name, each in outputs.items()}


def median_seconds(launch: Callable[[], object]) -> float:
    """From the launch to the end of the wait."""
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        launch()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def speed_at(model: Model, batch: int) -> Figures:
    feed = model.feed({**model.sizes[0], "batch": batch})
    expected = strop.Session(exported(model)).run(feed)
    modes = ["default", *(["max-autotune-no-cudagraphs"] if batch == 1 and model.name in AUTOTUNED else [])]
    rivals = [torch_rival.compiled(model, feed, mode) for mode in modes]

    session, stream = on_gpu(model, "f16"), torch.cuda.current_stream()
    inputs = {name: torch.from_numpy(array).cuda() for name, array in feed.items()}
    outputs: Tensors = {name: each.numpy() for name, each in session.run(inputs, stream=stream).items()}
    launches = [lambda: session.run(inputs, stream=stream), *(launch for launch, _ in rivals)]
    ours, *theirs = zip(*([median_seconds(launch) for launch in launches] for _ in range(ROUNDS)), strict=True)
    best = min(theirs, key=statistics.median)
    ratio = Ratio.paired(ours, best)
    return {
        f"Strop at {batch}, ms": statistics.median(ours) * 1e3,
        f"Rival at {batch}, ms": statistics.median(best) * 1e3,
        f"Speed-up at {batch}": ratio.speed_up,
        f"Slower at {batch}": float(ratio.verdict == "slower"),
        f"Error over the rival's at {batch}": worst_output(outputs, expected)[1]
        / worst_output(rivals[0][1], expected)[1],
    }


def speed(model: Model) -> Figures:
    batches = SPEED_UPS if model.name in TIMED else ()
    return {name: figure for batch in batches for name, figure in speed_at(model, batch).items()}


def start(model: Model) -> Figures:
    """In a new process, from making the session to the outputs on the host."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/feed.npz", allow_pickle=False, **model.feed(model.sizes[0]))
        command = [sys.executable, "-c", FIRST_RESULT, str(exported(model)), f"{folder}/feed.npz", f"{folder}/cache"]
        return {f"First result {state}, s": float(subprocess.check_output(command)) for state in FIRST_RESULT_SECONDS}


PARTS = {"accuracy": accuracy, "speed": speed, "start": start}


def shortfalls(results: dict[str, Figures]) -> list[str]:
    found = []
    for model, figures in results.items():
        limits = {"Error, f32": TOLERANCE, "Error, f16": 2 * figures.get("Error, PyTorch's f16", 0)}
        limits |= {f"First result {state}, s": seconds for state, seconds in FIRST_RESULT_SECONDS.items()}
        for batch in SPEED_UPS:
            limits |= {f"Slower at {batch}": 0, f"Error over the rival's at {batch}": 2}
        found += [
            f"{model}: {name} is {figures[name]:.3g}, over {limit:.3g}"
            for name, limit in limits.items()
            if name in figures and not figures[name] <= limit
        ]
    for batch, target in SPEED_UPS.items():
        speed_ups = [results.get(model, {}).get(f"Speed-up at {batch}", 0) for model in TIMED]
        if all(speed_ups) and (mean := statistics.geometric_mean(speed_ups)) < target:
            found.append(f"the mean speed-up at batch {batch} is {mean:.2f}, under {target}")
    return found


def table(results: dict[str, Figures]) -> str:
    columns = [name for name in {name: None for each in results.values() for name in each} if "Slower" not in name]
    rows = [
        [model, *(f"{each[name]:.3g}" if name in each else "" for name in columns)] for model, each in results.items()
    ]
    timed = [results.get(model, {}) for model in TIMED]
    means = {
        name: f"{statistics.geometric_mean(each[name] for each in timed):.3g}"
        for name in columns
        if name.startswith("Speed-up") and all(name in each for each in timed)
    }
    rows += [["Geometric mean", *(means.get(name, "") for name in columns)]] if means else []
    return markdown([["Model", *columns], *rows], range(1, len(columns) + 1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Exit status 1: a target was missed.")
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"default: all of {', '.join(SUITE)}")
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add("--seeded", action="store_true", help="use seeded weights, and download nothing")
    add("--results", type=Path, default=cache_folder() / "cuda.json", help="gathers the figures of several calls")
    given = parser.parse_args()
    if unknown := set(given.models) - set(SUITE):
        parser.error(f"no model is named {min(unknown)}")

    results: dict[str, Figures] = json.loads(given.results.read_text()) if given.results.exists() else {}
    for name in given.models or SUITE:
        model = dataclasses.replace(SUITE[name], seeded=given.seeded and SUITE[name].weights is not None)
        for part in given.parts:
            print(f"{name}: {part}", file=sys.stderr, flush=True)
            results.setdefault(name, {}).update(PARTS[part](model))
            given.results.write_text(json.dumps(results, indent=1))
    print(table(results), *(missed := shortfalls(results)), sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Measures the measuring: how often the gate is right, and how true `strop bench`'s times are.

python -m bench.measurement gate       # wants a busy machine, and takes minutes
python -m bench.measurement harness    # wants a quiet one, and takes seconds

`--write` puts each table between its markers in docs/bench.md. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import strop
from onnx import TensorProto, helper, numpy_helper

from bench.report import machine, markdown, replace_section

PAGE = Path(__file__).parents[1] / "docs" / "bench.md"
PROGRAM = os.environ.get("STROP_PROGRAM", Path(__file__).parents[1] / "build" / "strop")
# The exit statuses of a gate that ran.
VERDICTS = (0, 1, 3)
LAYERS = 100
ROWS = 32
WIDTH = 96


def model_of(nodes: list[Any], shape: list[int], weights: list[Any]) -> bytes:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in ("t0", nodes[-1].output[0]))
    graph = helper.make_graph(nodes, "measured", [x], [y], weights)
    model: bytes = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()
    return model


def chain(layers: int, rows: int = ROWS) -> bytes:
    """Equal layers, so that time is in proportion to their number. Rotations keep the values' size."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))[0].astype(np.float32)
    nodes = []
    for i in range(layers):
        nodes.append(helper.make_node("MatMul", [f"t{i}", "w"], [f"p{i}"]))
        nodes.append(helper.make_node("Abs", [f"p{i}"], [f"t{i + 1}"]))
    return model_of(nodes, [rows, WIDTH], [numpy_helper.from_array(rotation, "w")])


def gate(trials: int, seconds: float, folder: Path) -> tuple[str, bool]:
    models = {percent: folder / f"{percent}.onnx" for percent in (0, 8, 15)}
    for percent, path in models.items():
        path.write_bytes(chain(LAYERS * (100 + percent) // 100))
    saved, following = folder / "saved.json", folder / "following.json"

    def bench(percent: int, *options: object) -> str:
        command = [PROGRAM, "bench", models[percent], "--threads=1", f"--warmup={seconds / 10}", f"--seconds={seconds}"]
        process = subprocess.run([*map(str, [*command, *options])], capture_output=True, text=True, check=False)
        if process.returncode not in VERDICTS:
            raise RuntimeError(process.stderr)
        return process.stdout

    def judge(baseline: str, percent: int) -> tuple[str, float]:
        """The verdict, and the change in latency. Any check can wrong an unchanged model, but a slower one must be
        caught by its latency."""
        saving = ["--json", following] if baseline != "model" and percent == 0 else []
        text = bench(percent, "--baseline", models[0] if baseline == "model" else saved, *saving)
        (overall,) = re.findall(r"^Gate: (\w+)", text, re.MULTILINE)
        ((change, latency),) = re.findall(r"^latency .*? ([-+][\d.]+)% .* (\w+) *$", text, re.MULTILINE)
        return latency if percent else overall, float(change) / 100

    share = trials / 40
    targets: dict[tuple[str, int], tuple[str, Callable[[Counter[str]], bool]]] = {
        ("model", 0): ("fails <= 1, passes >= 32", lambda n: n["fail"] <= share and n["pass"] >= 32 * share),
        ("model", 8): ("passes <= 4", lambda n: n["pass"] <= 4 * share),
        ("model", 15): ("fails >= 36", lambda n: n["fail"] >= 36 * share),
        ("saved result", 0): ("fails <= 1", lambda n: n["fail"] <= share),
        ("saved result", 15): ("", lambda n: True),
    }
    verdicts: dict[tuple[str, int], Counter[str]] = {case: Counter() for case in targets}
    changes: dict[tuple[str, int], list[float]] = {case: [] for case in targets}
    loads = []
    bench(0, "--json", saved)
    for trial in range(trials):
        # The cases run at once, so each is noise to the others.
        with ThreadPoolExecutor(len(targets)) as pool:
            results = list(pool.map(lambda case: judge(*case), targets))
        for case, (verdict, change) in zip(targets, results, strict=True):
            verdicts[case][verdict] += 1
            changes[case].append(change)
        # So a result is used a trial after it was saved, and the machine has had time to change.
        following.replace(saved)
        loads.append(os.getloadavg()[0])
        print(trial + 1, *(dict(counts) for counts in verdicts.values()), file=sys.stderr)

    rows = [["Baseline", "Work added", "Median change", "Pass", "Inconclusive", "Fail", "Target, of 40"]]
    for case, (target, holds) in targets.items():
        counts = [str(verdicts[case][verdict]) for verdict in ("pass", "inconclusive", "fail")]
        outcome = target and f"{target}: {'met' if holds(verdicts[case]) else 'missed'}"
        rows.append([case[0], f"{case[1]}%", f"{statistics.median(changes[case]):+.1%}", *counts, outcome])
    p50 = json.loads(saved.read_text())["latency_seconds"]["p50"]
    setting = (
        f"{machine()}, load average {min(loads):.0f} to {max(loads):.0f}. {trials} trials with `--seconds {seconds}`,\n"
        f"on one thread, of a model that takes {p50 * 1e3:.1f} ms."
    )
    met = all(holds(verdicts[case]) for case, (_, holds) in targets.items())
    return f"{setting}\n\n{markdown(rows, numeric=range(1, 6))}", met


def inside(model: bytes, seconds: float) -> float:
    report = strop.bench(model, threads=1, warmup=seconds / 5, seconds=seconds, calibrate=False)
    return float(report["latency_seconds"]["p50"])


def outside(model: bytes, rows: int, seconds: float) -> float:
    """Python's own clock round `Session.run`, which shares no timing code with `bench`."""
    session = strop.Session(model, threads=1)
    feed = {"t0": np.random.default_rng(0).random((rows, WIDTH), np.float32)}
    times = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        session.run(feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def harness() -> tuple[str, bool]:
    # The whole time of a run that does almost nothing is an upper bound on what the harness adds.
    overhead = inside(model_of([helper.make_node("Neg", ["t0"], ["t1"])], [1], []), 0.5)
    met = overhead < 1e-6
    rows = [["Figure", "Measured", "Target"]]
    rows.append(["A whole run of one `Neg` of one number, harness included", f"{overhead * 1e6:.2f} us", "under 1 us"])
    for size in (ROWS, 16 * ROWS):
        model = chain(LAYERS, size)
        pairs = [(inside(model, 0.3), outside(model, size, 0.3)) for _ in range(9)]
        difference = statistics.median(ours / theirs for ours, theirs in pairs) - 1
        met &= abs(difference) <= 0.03
        name = f"P50 against Python's timer, on a model of {statistics.median(pair[1] for pair in pairs) * 1e3:.1f} ms"
        rows.append([name, f"{difference:+.1%}", "within 3%"])
    return f"{machine()}.\n\n{markdown(rows, numeric=range(1, 2))}", met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["gate", "harness"])
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=0.2, help="of each of the gate's trials")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    if arguments.part == "gate":
        with tempfile.TemporaryDirectory() as folder:
            text, met = gate(arguments.trials, arguments.seconds, Path(folder))
    else:
        text, met = harness()
    print(text)
    if arguments.write:
        replace_section(PAGE, f"bench:{arguments.part}", text)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

"""Measures what `strop profile` costs and how fast it reads a trace, and writes the table in docs/profile.md."""

import json
import statistics
import tempfile
import time
from pathlib import Path

import onnxruntime
import strop

from bench.report import machine, markdown, replace_section
from bench.suite.catalog import SUITE
from bench.suite.export import exported
from bench.suite.model import Model

PAGE = Path(__file__).parents[1] / "docs" / "profile.md"
ROUNDS = 3
SECONDS_A_ROUND = 4
THREADS = (1, 2)
EVENTS = 1_000_000


def record_trace(model: Model, path: Path) -> None:
    """Repeats a run that ONNX Runtime traced on two threads, which is when its events are longest."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.intra_op_num_threads = 2
    options.profile_file_prefix = str(path.with_name("recorded"))
    session = onnxruntime.InferenceSession(model.path, options, providers=["CPUExecutionProvider"])
    session.run(None, model.feed(model.sizes[0]))
    lines = [line.rstrip(",") for line in Path(session.end_profiling()).read_text().splitlines() if line[:1] == "{"]
    run = [line for line in lines if json.loads(line)["name"] not in ("model_loading_uri", "session_initialization")]
    with path.open("w") as file:
        file.writelines(f"{',' if i else '['}{run[i % len(run)]}\n" for i in range(EVENTS))
        file.write("]\n")


def row(figure: str, values: list[float], form: str, target: str, met: bool) -> list[str]:
    median, low, high = (form.format(value) for value in (statistics.median(values), min(values), max(values)))
    return [figure, median, f"{low} to {high}", target, "met" if met else "missed"]


def main() -> None:
    model = SUITE["resnet50"]
    exported(model)
    overheads: dict[int, list[float]] = {threads: [] for threads in THREADS}
    sums: dict[int, list[float]] = {threads: [] for threads in THREADS}
    readings = []
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        record_trace(model, trace)
        megabytes = trace.stat().st_size / 1e6
        for _ in range(ROUNDS):
            start = time.perf_counter()
            strop.profile(trace)
            readings.append(time.perf_counter() - start)

    feed = model.feed(model.sizes[0])
    for _ in range(ROUNDS):
        for threads in THREADS:
            report = strop.profile(model.path, feed, threads=threads, seconds=SECONDS_A_ROUND, overhead=True)
            overheads[threads].append(report["overhead"])
            sums[threads].append(sum(node["seconds"] for node in report["nodes"]) / report["run_seconds"])

    rows = [["Figure", "Median", f"Range of {ROUNDS}", "Target", ""]]
    for threads in THREADS:
        where = f"ResNet-50, {threads} thread{'s' if threads > 1 else ''}"
        added, summed = overheads[threads], sums[threads]
        rows.append(row(f"Added by profiling: {where}", added, "{:+.2%}", "under 2%", statistics.median(added) < 0.02))
        rows.append(
            row(f"Nodes over the run: {where}", summed, "{:.2%}", "within 3%", statistics.median(summed) > 0.97)
        )
    figure = f"Summary of a million events ({megabytes:.0f} MB)"
    rows.append(row(figure, readings, "{:.2f} s", "under 5 s", statistics.median(readings) < 5))
    text = f"{machine()}.\n\n{markdown(rows, numeric=range(1, 3))}"
    print(text)
    replace_section(PAGE, "profiling", text)


if __name__ == "__main__":
    main()

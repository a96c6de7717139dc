"""Measures `strop quantize` and `strop tune` beside ONNX Runtime, NNCF and OpenVINO: `python -m bench.quantize`."""

import argparse
import importlib.metadata
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import strop

from bench.accuracy import worst_output
from bench.quantizers import QUANTIZERS, RIVALS, Job, quantize, save_samples
from bench.real_data import SUBJECTS, Subject, stacked
from bench.report import machine, markdown, replace_section
from bench.runners import ENGINES
from bench.suite.export import exported
from bench.suite.model import Tensors

DOCS = Path(__file__).parents[1] / "docs"
THREADS = len(os.sched_getaffinity(0))
BUDGETS = (1e-3, 1e-2)
ROUNDS = 5
# Longer than any engine's threads spin after their last task.
PAUSE_SECONDS = 0.1

Run = Callable[[Tensors], Tensors]
Rows = list[list[str]]


@dataclass(frozen=True)
class Amounts:
    calibration: int = 24
    held_out: int = 100
    searched: int = 128
    agreement_held_out: int = 180
    large_calibration: int = 500
    tuned: int = 200


QUICK = Amounts(4, 4, 9, 8, 8, 12)


class Case:
    """One model, with what several parts need of it."""

    def __init__(self, subject: Subject, amounts: Amounts, folder: Path) -> None:
        self.subject = subject
        self.name = subject.model.name
        self.amounts = amounts
        self.folder = folder / self.name
        self.folder.mkdir()

    @cached_property
    def model(self) -> Path:
        """Simplified, so that no quantiser is held back by how the exporter spelled it."""
        strop.optimize(exported(self.subject.model), self.folder / "float.onnx", verify=False)
        return self.folder / "float.onnx"

    @cached_property
    def held_out(self) -> list[Tensors]:
        return self.subject.samples(self.amounts.held_out, held_out=True)

    def outputs(self, run: Run) -> Tensors:
        return stacked([{name: array.copy() for name, array in run(sample).items()} for sample in self.held_out])

    def load(self, engine: str, path: Path, **options: Any) -> Run:
        run: Run = ENGINES[engine].load(path, THREADS, self.held_out[0], **options)
        return run

    @cached_property
    def expected(self) -> Tensors:
        return self.outputs(self.load("onnxruntime", exported(self.subject.model)))

    def error(self, run: Run) -> float:
        return worst_output(self.outputs(run), self.expected)[1]

    def job(self, tool: str, count: int) -> Job:
        samples = self.folder / f"samples-{count}"
        if not samples.exists():
            save_samples(self.subject.samples(count, held_out=False), samples)
        return Job(self.model, self.folder / f"{tool}-{count}.onnx", samples, self.subject.is_transformer)

    def quantized(self, tool: str) -> Path:
        job = self.job(tool, self.amounts.calibration)
        if not job.output.exists():
            quantize(tool, job)
        return job.output

    def split(self, seen: int, held_out: int) -> dict[str, Any]:
        """Arguments that have Strop judge on other photographs or texts than it learns from."""
        samples = self.subject.samples(seen, held_out=False) + self.subject.samples(held_out, held_out=True)
        return {"data": samples, "holdout": held_out}


def error_rows(case: Case) -> Rows:
    errors = [case.error(case.load("onnxruntime", case.quantized(tool), exact_int8=True)) for tool in QUANTIZERS]
    return [[case.name, *(f"{error:.4f}" for error in errors)]]


def agreement_rows(case: Case) -> Rows:
    if not case.subject.classifies:
        return []
    amounts = case.amounts
    split = case.split(amounts.searched, amounts.agreement_held_out)
    try:
        report = strop.quantize(case.model, min_agreement=0.99, **split)
    except strop.BudgetNotMet as missed:
        report = missed.report
    score, count = report["held_out"], sum(layer["quantized"] for layer in report["layers"])
    figures = [f"{score['agreement']:.1%}", f"{score['error']:.4f}", str(score["samples"])] if score else ["-"] * 3
    met = "no" if report["failure"] else "yes"
    whole = strop.quantize(case.model, **split)["held_out"]["agreement"]
    return [[case.name, f"{count} of {len(report['layers'])}", *figures, met, f"{whole:.1%}"]]


def calibration_rows(case: Case) -> Rows:
    ours, *rivals = (quantize(tool, case.job(tool, case.amounts.large_calibration)) for tool in ("strop", *RIVALS))
    faster = min(rivals, key=lambda cost: cost.seconds)
    cells = [f"{cost.seconds:.1f} s, {cost.peak_bytes / 1e6:.0f} MB" for cost in (ours, *rivals)]
    return [[case.name, *cells, f"{faster.seconds / ours.seconds:.2f}", f"{ours.peak_bytes / faster.peak_bytes:.2f}"]]


def latencies(runs: Mapping[str, Run], feed: Tensors) -> dict[str, float]:
    """Medians, with the engines taking turns."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(PAUSE_SECONDS)
            run(feed)
            end = time.perf_counter() + PAUSE_SECONDS
            while (start := time.perf_counter()) < end:
                run(feed)
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def speed_rows(case: Case) -> Rows:
    rivals = {
        "ONNX Runtime f32": partial(case.load, "onnxruntime", case.model),
        "OpenVINO f32": partial(case.load, "openvino", case.model),
        "OpenVINO bf16": partial(case.load, "openvino-bf16", case.model),
        "ONNX Runtime INT8": partial(case.load, "onnxruntime", case.quantized("onnxruntime")),
        "OpenVINO INT8": partial(case.load, "openvino", case.quantized("nncf")),
    }
    runs, errors = {}, {}
    for name, load in rivals.items():
        errors[name] = case.error(run := load())
        if errors[name] <= max(BUDGETS):
            runs[name] = run
    split = case.split(case.amounts.calibration * 2, case.amounts.held_out)
    reports = {}
    for budget in BUDGETS:
        output = case.folder / f"tuned-{budget}.onnx"
        report = reports[budget] = strop.tune(
            case.model,
            output,
            max_error=budget,
            compare=False,
            threads=THREADS,
            **split,
        )
        runs[str(budget)] = case.load("strop", output, recipe=report["recipe_path"])
    seconds = latencies(runs, case.held_out[0])

    rows = []
    for budget, report in reports.items():
        rival = min((name for name in rivals if errors[name] <= budget), key=seconds.__getitem__)
        ours = seconds[str(budget)]
        cells = [case.name, f"{budget:.0e}", report["stages"][-1]["detail"], f"{case.error(runs[str(budget)]):.1e}"]
        times = [f"{ours * 1e3:.2f}", f"{seconds[rival] * 1e3:.2f}", f"{seconds[rival] / ours:.2f}"]
        rows.append([*cells, f"{rival} ({errors[rival]:.1e})", *times])
    return rows


def speed_means(rows: Rows) -> Rows:
    means = []
    for budget in dict.fromkeys(row[1] for row in rows):
        mean = statistics.geometric_mean(float(row[-1]) for row in rows if row[1] == budget)
        means.append(["Geometric mean", budget, *[""] * 5, f"{mean:.2f}"])
    return means


def duration_rows(case: Case) -> Rows:
    held_out = math.ceil(case.amounts.tuned / 4)
    split = case.split(case.amounts.tuned - held_out, held_out)
    start = time.perf_counter()
    report = strop.tune(exported(case.subject.model), case.folder / "tuned.onnx", max_error=max(BUDGETS), **split)
    seconds = time.perf_counter() - start
    return [[case.name, str(case.amounts.tuned), f"{seconds:.0f}", report["stages"][-1]["detail"]]]


@dataclass(frozen=True)
class Part:
    page: str
    caption: str
    """A format for the `Amounts`."""
    header: Sequence[str]
    numeric: range
    rows: Callable[[Case], Rows]
    models: Sequence[str] = tuple(SUBJECTS)
    summary: Callable[[Rows], Rows] = lambda _: []


PARTS = {
    "error": Part(
        "quantize.md",
        "{0.calibration} samples calibrate, and {0.held_out} others are judged.",
        ["Model", *(tool.title for tool in QUANTIZERS.values())],
        range(1, 5),
        error_rows,
    ),
    "agreement": Part(
        "quantize.md",
        "{0.searched} samples calibrate and search.",
        [
            "Model",
            "Products in INT8",
            "Agreement",
            "Error",
            "Held-out samples",
            "Budget met",
            "Agreement with no budget",
        ],
        range(1, 5),
        agreement_rows,
        models=[name for name, subject in SUBJECTS.items() if subject.classifies],
    ),
    "calibration": Part(
        "quantize.md",
        "{0.large_calibration} samples. The last two columns compare with the faster rival.",
        ["Model", "Strop", *(QUANTIZERS[tool].title for tool in RIVALS), "Times as fast", "Share of its memory"],
        range(1, 6),
        calibration_rows,
    ),
    "speed": Part(
        "tune.md",
        "Each search has the default time limit. Errors are on {0.held_out} held-out samples.",
        [
            "Model",
            "Budget",
            "Strop's choice",
            "Error",
            "Fastest rival (error)",
            "Strop, ms",
            "Rival, ms",
            "Times as fast",
        ],
        range(5, 8),
        speed_rows,
        summary=speed_means,
    ),
    "duration": Part(
        "tune.md",
        "The budget is 1e-2, and the other options are the defaults.",
        ["Model", "Samples", "Seconds", "Choice"],
        range(1, 3),
        duration_rows,
        models=("resnet50",),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, help="default: those of each part")
    parser.add_argument("--quick", action="store_true", help="a few samples of one model, to try the script")
    parser.add_argument("--write", action="store_true", help="put the tables into the docs")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part named {min(unknown)}")
    amounts = QUICK if arguments.quick else Amounts()
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("onnxruntime", "nncf", "openvino"))

    with tempfile.TemporaryDirectory() as folder:
        cases = {name: Case(subject, amounts, Path(folder)) for name, subject in SUBJECTS.items()}
        for title in arguments.parts or PARTS:
            part = PARTS[title]
            rows: Rows = []
            for name in arguments.models or part.models[-1 if arguments.quick else 0 :]:
                print(f"{title}: {name}", file=sys.stderr, flush=True)
                rows += part.rows(cases[name])
            if not rows:
                continue
            table = markdown([list(part.header), *rows, *part.summary(rows)], part.numeric)
            text = f"{machine()}; {versions}.\n{part.caption.format(amounts)}\n\n{table}"
            print(f"{text}\n", flush=True)
            if arguments.write:
                replace_section(DOCS / part.page, title, text)


if __name__ == "__main__":
    main()

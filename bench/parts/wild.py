"""Stored cases: small real models, where the cost is in dispatch and not in arithmetic."""

import math
from pathlib import Path

import onnx
from onnx import numpy_helper

from bench import targets
from bench.accuracy import TOLERANCE
from bench.contest import Contest
from bench.parts.request import Request, Result
from bench.runners import ORACLE
from bench.suite.model import Tensors
from bench.tables import each_engine, table
from bench.worker import Task

ENGINES = ("strop", ORACLE)
TURN_SECONDS = 0.02


def read_case(case: Path) -> tuple[Tensors, Tensors]:
    """The inputs and the expected outputs of its first data set."""
    graph = onnx.load(case / "model.onnx", load_external_data=False).graph
    defaults = {initializer.name for initializer in graph.initializer}

    def read(kind: str, names: list[str]) -> Tensors:
        files = (case / "test_data_set_0").glob(f"{kind}_*.pb")
        tensors = {int(file.stem.split("_")[1]): onnx.load_tensor(file) for file in files}
        return {tensor.name or names[k]: numpy_helper.to_array(tensor).copy() for k, tensor in tensors.items()}

    inputs = [value.name for value in graph.input if value.name not in defaults]
    return read("input", inputs), read("output", [value.name for value in graph.output])


def hold_case(request: Request, case: Path) -> Contest:
    feed, expected = read_case(case)
    file = case / "tolerance.txt"
    tolerance = float(file.read_text()) if file.exists() else TOLERANCE
    task = Task(case.name, case / "model.onnx", feed, request.threads, TURN_SECONDS)
    # The rival is timed even where its optimiser takes it past the tolerance.
    return request.hold(task, ENGINES, expected, lambda engine, _: math.inf if engine == ORACLE else tolerance)


def wild(request: Request) -> Result | None:
    cases = [model.parent for folder in request.cases for model in sorted(folder.rglob("model.onnx"))]
    if not (contests := [hold_case(request, case) for case in cases if request.wants(case.name)]):
        return None
    findings = [
        targets.speed_up("Small real models over ONNX Runtime", contests, *ENGINES),
        targets.never_slower("Small real models, worst", contests, ORACLE),
    ]
    return Result(request.text(contests, table(contests, each_engine(*ENGINES))), contests, findings)

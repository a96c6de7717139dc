"""Quantised models, with the same file for every engine."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from bench import targets
from bench.contest import start_alone
from bench.parts.request import Request, Result
from bench.runners import ORACLE
from bench.suite.catalog import STATICALLY_QUANTISED, SUITE
from bench.suite.model import Model
from bench.suite.quantised import quantised
from bench.tables import by_model, errors, speed_ups, table, times
from bench.worker import Task

# What a file leaves in float, OpenVINO may compute in either precision.
RIVALS = ("onnxruntime", "openvino", "openvino-bf16")
ENGINES = ("strop", *RIVALS)
DECODERS = ("gpt2-step", "smollm2-step")
ERROR_FACTOR = 1.5


def limit_by_oracle(_engine: str, distances: Mapping[str, float]) -> float:
    """One rounding that goes the other way spreads, so no two engines agree closely. They can be as near the truth."""
    return ERROR_FACTOR * distances.get(ORACLE, 0)


def with_real_cache(model: Model, task: Task) -> Task:
    """On random keys and values, a decoder's 4-bit logits are further from the float ones than zeros would be."""
    past = [name for name in task.feed if name.startswith("past.")]
    if not past:
        return task
    batch, _, length, _ = task.feed[past[0]].shape
    prompt = model.feed({"batch": batch, "sequence": length, "past": 0, "total": length}, seed=1)
    present = start_alone(ORACLE, replace(task, feed=prompt)).outputs
    return replace(task, feed=task.feed | {name: present[name.replace("past", "present")] for name in past})


def compare(request: Request, names: Iterable[str], kind: str) -> Result | None:
    contests = []
    for model in request.select(names):
        task = with_real_cache(model, request.task(model))
        in_float = start_alone(ORACLE, task).outputs
        contests.append(request.hold(replace(task, path=quantised(model, kind)), ENGINES, in_float, limit_by_oracle))
    if not contests:
        return None
    columns = [*map(times, ENGINES), speed_ups("strop", RIVALS, "Over the fastest"), *map(errors, ENGINES)]
    findings = []
    if kind == "int8":
        columns.insert(
            0, by_model("Form", {name: "QDQ" if name in STATICALLY_QUANTISED else "Dynamic" for name in SUITE})
        )
        findings.append(targets.speed_up("INT8 over the faster rival", contests, "strop", *RIVALS))
    return Result(request.text(contests, table(contests, columns)), contests, findings)


def int8(request: Request) -> Result | None:
    return compare(request, SUITE, "int8")


def int4(request: Request) -> Result | None:
    return compare(request, DECODERS, "int4")

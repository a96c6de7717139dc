"""The suite's models at other sizes than the one that the engine is tuned on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bench import targets
from bench.parts.request import Request, Result
from bench.runners import F32_ENGINES
from bench.suite.model import Model
from bench.tables import each_engine, table
from bench.worker import Task

IMAGE_MODELS = ("resnet50", "mobilenetv2", "efficientnet-b0", "convnext-t")
TEXT_MODELS = ("bert-base", "minilm-l6")
SHORTEST, LONGEST = 16, 200
LENGTHS_IN_A_TURN = 4


def new_lengths(request: Request, model: Model) -> Task:
    """No length comes twice, so nothing that an engine keeps for a shape helps it."""
    lengths = np.random.default_rng(0).permutation(range(SHORTEST, LONGEST + 1)).tolist()
    if request.rounds * LENGTHS_IN_A_TURN >= len(lengths):
        raise SystemExit(f"There are new lengths for at most {(len(lengths) - 1) // LENGTHS_IN_A_TURN} rounds")
    feeds = [
        [model.feed({**request.size(model), "sequence": lengths.pop()}) for _ in range(LENGTHS_IN_A_TURN)]
        for _ in range(request.rounds)
    ]
    return replace(request.task(model, sequence=lengths.pop()), fresh_feeds=feeds)


VARIATIONS: dict[str, tuple[tuple[str, ...], Callable[[Request, Model], Task]]] = {
    "Batch 16": (
        ("resnet50", "mobilenetv2", "efficientnet-b0", "swin-t", "minilm-l6"),
        lambda request, model: request.task(model, batch=16),
    ),
    "512 tokens": (TEXT_MODELS, lambda request, model: request.task(model, sequence=512)),
    "Odd image size": (IMAGE_MODELS, lambda request, model: request.task(model, height=199, width=301)),
    "New length on every call": (TEXT_MODELS, new_lengths),
}


def variations(request: Request) -> Result | None:
    contests, findings = [], []
    for title, (names, make_task) in VARIATIONS.items():
        if held := [request.hold(make_task(request, model), F32_ENGINES) for model in request.select(names)]:
            findings.append(targets.never_slower(f"{title}, worst model", held, *F32_ENGINES[1:]))
            contests += [replace(contest, name=f"{title}: {contest.name}") for contest in held]
    if not contests:
        return None
    return Result(request.text(contests, table(contests, each_engine(*F32_ENGINES))), contests, findings)

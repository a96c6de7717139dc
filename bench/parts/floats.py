"""Float models at batch 1: each precision, one thread, AVX2, and architectures outside the suite."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from bench import targets
from bench.contest import Contest
from bench.parts.request import Request, Result
from bench.runners import ENGINES, F32_ENGINES
from bench.suite.catalog import SUITE, UNSEEN
from bench.suite.model import Model
from bench.tables import Column, by_model, each_engine, errors, figures, milliseconds, speed_ups, table, times
from bench.tf32 import tf32_error

RIVALS = F32_ENGINES[1:]


def flop_floors(request: Request, models: Iterable[Model]) -> Column:
    """Each model's matrix FLOPs as time at the cores' peak rate."""
    import strop

    peak = strop.peak_flops()
    floors = {}
    for model in models:
        shapes = {input.name: list(input.shape(request.size(model))) for input in model.inputs}
        with suppress(strop.Error):  # The contest reports a model that Strop cannot read.
            floors[model.name] = strop.inspect(str(model.path), shapes=shapes)["matrix_flops"] / peak / request.threads
    return figures(f"Floor at {peak / 1e9:.0f} GFLOP/s a core", lambda contest: floors.get(contest.name), milliseconds)


def i16_error(contests: Sequence[Contest], tf32: Mapping[str, float]) -> targets.Finding:
    """Of the model that is furthest over its limit, or nearest to it."""
    pretrained = [contest for contest in contests if SUITE[contest.name].weights]
    if not pretrained or any("strop-i16" not in contest.errors for contest in pretrained):
        return targets.Finding(targets.I16_ERROR, "-", False)
    pairs = {one.name: (one.errors["strop-i16"], max(tf32[one.name], targets.I16_ERROR_LIMIT)) for one in pretrained}
    name, (error, limit) = max(pairs.items(), key=lambda item: item[1][0] / item[1][1])
    return targets.Finding(targets.I16_ERROR, f"{error:.1e} against {limit:.1e}, {name}", error <= limit)


def precisions(request: Request) -> Result | None:
    if not (models := request.select(SUITE)):
        return None
    contests = [request.hold(request.task(model), list(ENGINES)) for model in models]
    tf32 = {model.name: tf32_error(model, request.size(model)) for model in models if "strop-i16" in request.engines}
    i16 = [
        by_model("Weights", {model.name: "Pretrained" if model.weights else "Seeded" for model in models}),
        times("strop-i16"),
        speed_ups("strop-i16", RIVALS, "Over the faster f32 rival"),
        errors("strop-i16"),
        figures("Error, TF32", lambda contest: tf32.get(contest.name), "{:.1e}".format),
    ]
    bf16 = [*each_engine("strop-bf16", "openvino-bf16"), errors("strop-bf16"), errors("openvino-bf16")]
    f32 = [flop_floors(request, models), *each_engine(*F32_ENGINES)]
    findings = [
        targets.speed_up("f32 over ONNX Runtime", contests, "strop", "onnxruntime"),
        targets.speed_up("f32 over OpenVINO f32", contests, "strop", "openvino"),
        targets.never_slower("f32, worst model", contests, *RIVALS),
        targets.speed_up("i16 over the faster f32 rival", contests, "strop-i16", *RIVALS),
        i16_error(contests, tf32),
        targets.speed_up("bf16 over OpenVINO bf16", contests, "strop-bf16", "openvino-bf16"),
    ]
    return Result(
        request.text(contests, *(table(contests, columns) for columns in (f32, i16, bf16))), contests, findings
    )


def in_f32(request: Request, names: Iterable[str], figure: str | None, *, avx2: bool = False) -> Result | None:
    if not (models := request.select(names)):
        return None
    contests = [request.hold(replace(request.task(model), avx2=avx2), F32_ENGINES) for model in models]
    findings = [targets.never_slower(figure, contests, *RIVALS)] if figure else []
    return Result(request.text(contests, table(contests, each_engine(*F32_ENGINES))), contests, findings)


def one_thread(request: Request) -> Result | None:
    return in_f32(replace(request, threads=1), SUITE, "One thread, worst model")


def avx2(request: Request) -> Result | None:
    return in_f32(request, SUITE, "AVX2, worst model", avx2=True)


def unseen(request: Request) -> Result | None:
    return in_f32(request, UNSEEN, None)

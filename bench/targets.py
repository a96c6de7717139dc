"""What Strop aims for, and the summary of how far it gets."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench.contest import Contest
from bench.report import markdown
from bench.tables import mean_speed_up


@dataclass(frozen=True)
class Finding:
    figure: str
    """Its row in the summary."""
    measured: str
    met: bool


SPEED_UPS = {
    "f32 over ONNX Runtime": 1.5,
    "f32 over OpenVINO f32": 1.25,
    "i16 over the faster f32 rival": 2,
    "bf16 over OpenVINO bf16": 1.25,
    "INT8 over the faster rival": 1.2,
    "Small real models over ONNX Runtime": 2,
    "First result over ONNX Runtime": 3,
    "First result with the cache over ONNX Runtime": 6,
}
NEVER_SLOWER = (
    "f32, worst model",
    "Small real models, worst",
    "One thread, worst model",
    "Batch 16, worst model",
    "512 tokens, worst model",
    "Odd image size, worst model",
    "New length on every call, worst model",
    "AVX2, worst model",
)
I16_ERROR, I16_ERROR_LIMIT = "i16 error, worst pretrained model", 1e-3
MEMORY, MEMORY_LIMIT = "Peak memory, of ONNX Runtime's", 0.65
TARGETS = {
    **{figure: f"{factor}x" for figure, factor in SPEED_UPS.items()},
    I16_ERROR: f"{I16_ERROR_LIMIT}, or TF32's if larger",
    MEMORY: f"{MEMORY_LIMIT} or less",
    **dict.fromkeys(NEVER_SLOWER, "Not slower"),
}


def speed_up(figure: str, contests: Sequence[Contest], subject: str, *rivals: str) -> Finding:
    mean, text = mean_speed_up(contests, subject, rivals)
    whole = all(contest.ratio(subject, rivals) for contest in contests)
    return Finding(figure, text, whole and mean is not None and mean >= SPEED_UPS[figure])


def never_slower(figure: str, contests: Sequence[Contest], *rivals: str) -> Finding:
    """Met if Strop ran every model, and on none took over 3% longer than the faster rival."""
    ratios = {contest.name: ratio for contest in contests if (ratio := contest.ratio("strop", rivals))}
    if missing := [contest.name for contest in contests if contest.name not in ratios]:
        return Finding(figure, f"No ratio for {', '.join(missing)}", False)
    name, worst = max(ratios.items(), key=lambda item: item[1].median)
    behind = sum(ratio.is_behind for ratio in ratios.values())
    return Finding(figure, f"{worst.speed_up:.2f}x, {name}" + (f"; {behind} behind" if behind else ""), not behind)


def summary(findings: Sequence[Finding], earlier: str = "") -> str:
    """Figures with no finding keep their rows from the `earlier` summary, or are left out if there is none."""
    cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in earlier.splitlines())
    kept = {row[0]: row[2:] for row in cells if row}
    results = {figure: kept.get(figure, ["Not measured", ""]) for figure in TARGETS if earlier}
    results |= {finding.figure: [finding.measured, "Yes" if finding.met else "No"] for finding in findings}
    rows = [[figure, TARGETS[figure], *result] for figure, result in results.items()]
    return markdown([["Figure", "Target", "Measured", "Met"], *rows], numeric=range(0))

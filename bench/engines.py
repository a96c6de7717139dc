"""Times Strop beside ONNX Runtime and OpenVINO: `python -m bench.engines`. docs/performance.md has the method."""

import argparse
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import report
from bench.contest import Contest, hold
from bench.runners import ENGINES, ORACLE
from bench.suite.catalog import MODELS, SUITE
from bench.suite.export import exported
from bench.suite.model import Model, describe

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Time engines on the suite. A run with no options also rewrites the table in docs/performance.md.",
        epilog="Exit status 1: the first engine failed, gave wrong outputs, or was slower than ONNX Runtime.",
    )
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(SUITE), metavar="NAME", help=", ".join(MODELS))
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="the first is compared with the others")
    add("--threads", nargs="+", type=positive, default=[1, 2], metavar="N", help="default: 1 2")
    add("--size", type=positive, default=1, metavar="N", help="which of each model's input sizes (default: 1)")
    add("--rounds", type=positive, default=11, metavar="N", help="turns for each engine (default: 11)")
    arguments = parser.parse_args()
    arguments.publish = arguments == parser.parse_args([])
    arguments.engines = list(dict.fromkeys(arguments.engines))
    for name in arguments.models:
        if arguments.size > len(MODELS[name].sizes):
            parser.error(f"{name} has only {len(MODELS[name].sizes)} sizes")
    for engine in [*arguments.engines, ORACLE]:
        if importlib.util.find_spec(engine) is None:
            parser.error(f"the Python package {engine} is not installed")
    return arguments


def flop_floors(models: Sequence[Model], size_index: int) -> tuple[dict[str, float], float]:
    """Each model's matrix FLOPs as seconds at one core's peak rate, and that rate."""
    import strop

    peak = strop.peak_flops()
    floors = {}
    for model in models:
        shapes = {input.name: list(input.shape(model.sizes[size_index])) for input in model.inputs}
        try:
            floors[model.name] = strop.inspect(str(model.path), shapes=shapes)["matrix_flops"] / peak
        except strop.Error as error:
            print(f"{model.name}: no FLOP floor: {error}", file=sys.stderr)
    return floors, peak


def shortfalls(contests: Sequence[Contest], subject: str) -> Iterator[str]:
    for contest in contests:
        where = f"{contest.model.name}, threads={contest.threads}: {ENGINES[subject].title}"
        if subject in contest.failures:
            yield f"{where} failed: {contest.failures[subject]}"
        elif (ratio := contest.ratio(subject, ORACLE)) and ratio.verdict == "slower":
            yield f"{where} takes {ratio.median:.2f} times as long as {ENGINES[ORACLE].title}"


def show_progress(contest: Contest, engines: Sequence[str]) -> None:
    name, _, *cells = report.row(contest, engines, None)
    print(f"{name} ({describe(contest.size)}), threads={contest.threads}: {' | '.join(cells)}", file=sys.stderr)
    for engine, reason in contest.failures.items():
        print(f"  {ENGINES[engine].title} failed: {reason}", file=sys.stderr)


def main() -> int:
    arguments = parse_arguments()
    models, engines, size_index = [MODELS[name] for name in arguments.models], arguments.engines, arguments.size - 1
    for model in models:
        exported(model)
    floors, peak = flop_floors(models, size_index) if "strop" in engines else ({}, None)

    contests = []
    for model in models:
        for threads in arguments.threads:
            contests.append(hold(model, model.sizes[size_index], threads, engines, arguments.rounds))
            show_progress(contests[-1], engines)

    text = report.render(contests, engines, arguments.rounds, floors, peak)
    print(text)
    if arguments.publish:
        report.replace_section(PAGE, "bench:engines", text)
    problems = list(shortfalls(contests, engines[0]))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())

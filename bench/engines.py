"""Times Strop beside ONNX Runtime and OpenVINO: `python -m bench.engines`. docs/performance.md has the method."""

import argparse
import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import report, targets
from bench.contest import Contest
from bench.parts.request import Request, Result
from bench.runners import ENGINES, ORACLE
from bench.suite.catalog import MODELS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"

# The module of each part. It is imported late, because every worker imports this one.
PARTS = {
    "precisions": "floats",
    "one-thread": "floats",
    "int8": "integers",
    "int4": "integers",
    "wild": "wild",
    "start": "start",
    "variations": "variations",
    "avx2": "floats",
    "unseen": "floats",
}
NARROWING = ("models", "engines", "threads", "size", "rounds")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Time engines. With no options but --parts and --cases, also rewrite docs/performance.md.",
        epilog="Exit status 1: Strop failed, gave wrong outputs, or was slower than ONNX Runtime.",
    )
    cases = [Path(folder) for folder in os.environ.get("STROP_CASES", "").split(":") if folder]
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, help="default: all, or with --models only precisions")
    add("--cases", nargs="+", type=Path, default=cases, metavar="DIR", help="for the part wild (default: STROP_CASES)")
    add("--models", nargs="+", metavar="NAME", help=f"names of cases, or of {', '.join(MODELS)}")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="time only these")
    add("--threads", type=positive, default=2, metavar="N", help="default: 2")
    add("--size", type=positive, default=1, metavar="N", help="which of each model's input sizes (default: 1)")
    add("--rounds", type=positive, default=9, metavar="N", help="turns for each engine (default: 9)")
    arguments = parser.parse_args()
    arguments.publish = all(getattr(arguments, option) == parser.get_default(option) for option in NARROWING)
    arguments.parts = arguments.parts or (["precisions"] if arguments.models else list(PARTS))
    for folder in arguments.cases:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder of cases")
    known = {*MODELS, *(model.parent.name for folder in arguments.cases for model in folder.rglob("model.onnx"))}
    for name in arguments.models or MODELS:
        if name not in known:
            parser.error(f"no model or case is named {name}")
        if name in MODELS and arguments.size > len(MODELS[name].sizes):
            parser.error(f"{name} has only {len(MODELS[name].sizes)} sizes")
    for module in {ENGINES[engine].module for engine in [*arguments.engines, ORACLE]}:
        if importlib.util.find_spec(module) is None:
            parser.error(f"the Python package {module} is not installed")
    return arguments


def shortfalls(contests: Sequence[Contest]) -> Iterator[str]:
    for contest in contests:
        for engine, reason in contest.failures.items():
            if engine.startswith("strop"):
                yield f"{contest.name}: {engine} failed: {reason}"
        if (ratio := contest.ratio("strop", [ORACLE])) and ratio.verdict == "slower":
            yield f"{contest.name}: Strop takes {ratio.median:.2f} times as long as {ENGINES[ORACLE].title}"


def publish(page: Path, part: str, result: Result) -> None:
    report.replace_section(page, f"bench:{part}", result.text)
    _, earlier, _ = report.split_at_section(page, "bench:summary")
    report.replace_section(page, "bench:summary", targets.summary(result.findings, earlier))


def main() -> int:
    given = parse_arguments()
    request = Request(given.models, given.engines, given.threads, given.size - 1, given.rounds, given.cases)
    findings: list[targets.Finding] = []
    problems = []
    for part in given.parts:
        began, module = time.monotonic(), importlib.import_module(f"bench.parts.{PARTS[part]}")
        result: Result | None = getattr(module, part.replace("-", "_"))(request)
        if result is None:
            print(f"Skipped {part}, which has no models to run", file=sys.stderr)
            continue
        print(f"\n## {part} ({time.monotonic() - began:.0f} s)\n\n{result.text}\n", flush=True)
        if given.publish:
            publish(PAGE, part, result)
        findings += result.findings
        problems += [f"{part}, {problem}" for problem in shortfalls(result.contests)]
    if findings:
        print(targets.summary(findings), flush=True)
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())

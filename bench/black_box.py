"""Profiles ONNX Runtime and OpenVINO as black boxes, and judges the results by their own profilers.

Also measures what a scope of include/strop/scope.h costs. With --write, the tables go into docs/.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import strop
from onnx import helper, numpy_helper

from bench.report import machine, markdown, replace_section
from bench.suite.catalog import SUITE
from bench.suite.export import exported

ROOT = Path(__file__).parents[1]
MODELS = ("resnet50", "mobilenetv2", "bert-base")
ENGINES = ("onnxruntime", "openvino")
PARTS = ("groups", "planted", "scope")
TOP = 5
TIE = 0.05
PROFILER_ROUNDS = range(3, 10)
PROFILER_SECONDS = 6
PLANTED = "planted"
PLANTED_SHARE = 0.25
PLANTED_COMPILES = 40

Report = dict[str, Any]


def engine_times(groups: list[Report], profile: Report, graph: onnx.GraphProto) -> tuple[list[float], float]:
    """An engine's own times, summed by group, and the share of them that no name ties to a group.

    An engine calls a fused node after one of its nodes or tensors, with something added. ONNX Runtime also makes up
    names, and those are left over.
    """
    group_of = {node["name"]: index for index, group in enumerate(groups) for node in group["fused"]}
    group_of |= {output: group_of[node.name] for node in graph.node if node.name in group_of for output in node.output}
    names = sorted(group_of, key=len, reverse=True)
    times, left_over = [0.0] * len(groups), 0.0
    for node in profile["nodes"]:
        if name := next((name for name in names if node["name"].startswith(name)), None):
            times[group_of[name]] += node["seconds"]
        else:
            left_over += node["seconds"]
    return times, left_over / (left_over + sum(times))


def slowest(times: Sequence[float]) -> set[int]:
    return set(sorted(range(len(times)), key=lambda index: -times[index])[:TOP])


def judge(path: Path, feed: dict[str, Any], engine: str, arguments: argparse.Namespace) -> list[str]:
    options = {"engine": engine, "threads": arguments.threads}
    start = time.perf_counter()
    report = strop.profile(path, feed, black_box=True, budget=arguments.budget, **options)
    elapsed, groups, box = time.perf_counter() - start, report["nodes"], report["black_box"]

    graph = onnx.load(path).graph
    own: list[Report] = []
    end = time.perf_counter() + PROFILER_SECONDS
    while len(own) < PROFILER_ROUNDS[0] or (len(own) < PROFILER_ROUNDS[-1] and time.perf_counter() < end):
        own.append(strop.profile(path, feed, warmup=0, seconds=0.3, **options))
    rounds, left_over = zip(*(engine_times(groups, profile, graph) for profile in own), strict=True)
    reference = [statistics.median(column) for column in zip(*([t / sum(r) for t in r] for r in rounds), strict=True)]
    if arguments.save:
        saved = json.dumps({"black_box": report, "profiler": own})
        (arguments.save / f"{path.stem}-{engine}.json").write_text(saved)

    ours, theirs = set(range(min(TOP, len(groups)))), slowest(reference)
    same = len(ours & theirs)
    tied = sum(reference[index] >= (1 - TIE) * min(reference[other] for other in theirs) for index in ours)
    itself = statistics.mean(len(slowest(a) & slowest(b)) for a, b in itertools.combinations(rounds, 2))
    misplaced = sum(abs(group["share"] - share) for group, share in zip(groups, reference, strict=True)) / 2
    conditions = {"sum": abs(box["coverage"] - 1) <= 0.1, "slowest": tied >= TOP - 1, "time": elapsed < 180}
    conditions["groups"] = len(groups) >= 3 * TOP  # Among a few, any five agree.
    missed = [name for name, met in conditions.items() if not met]
    return [
        f"{report['run_seconds'] * 1e3:.1f}",
        str(len(groups)),
        f"{box['alone_seconds'] / report['run_seconds']:.0%}",
        f"{box['coverage']:.1%}",
        str(same),
        str(tied),
        f"{itself:.1f}",
        f"{misplaced:.1%}",
        f"{statistics.median(left_over):.1%}",
        f"{elapsed:.0f} s",
        f"missed: {', '.join(missed)}" if missed else "met" if same >= TOP - 1 else "met only with ties",
    ]


def plant(path: Path, size: int, planted: Path) -> None:
    """Adds a median filter of `size` random values, whose tiny result is added to a tensor 60% through the model.

    It is a TopK, which has no FLOPs to speak of, and the values depend on the tensor so that nothing folds.
    """
    model = onnx.load(path)
    nodes = list(model.graph.node)
    products = [index for index, node in enumerate(nodes) if node.op_type in ("Conv", "MatMul")]
    at = products[len(products) * 3 // 5]
    tensor = nodes[at].input[0]
    constants: dict[str, Any] = {
        "plant_values": np.random.default_rng(0).random(size, np.float32),
        "plant_k": np.array([size // 2], np.int64),
        "plant_tiny": np.array(1e-9, np.float32),
    }
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    added = [
        helper.make_node("ReduceMax", [tensor], ["plant_max"], "plant_max", keepdims=0),
        helper.make_node("Add", ["plant_values", "plant_max"], ["plant_moved"], "plant_moved"),
        helper.make_node("TopK", ["plant_moved", "plant_k"], ["plant_top", "plant_where"], PLANTED),
        helper.make_node("ReduceMin", ["plant_top"], ["plant_median"], "plant_median", keepdims=0),
        helper.make_node("Mul", ["plant_median", "plant_tiny"], ["plant_small"], "plant_small"),
        helper.make_node("Add", [tensor, "plant_small"], ["plant_sum"], "plant_sum"),
    ]
    nodes[at].input[0] = "plant_sum"
    del model.graph.node[:]
    model.graph.node.extend([*nodes[:at], *added, *nodes[at:]])
    onnx.save(model, planted)


def find_planted(path: Path, feed: dict[str, Any], engine: str, arguments: argparse.Namespace) -> list[str]:
    options = {"engine": engine, "threads": arguments.threads}
    with tempfile.TemporaryDirectory() as folder:
        planted, size = Path(folder) / "planted.onnx", 4096
        for _ in range(4):  # The engine's profiler says how large it must be.
            plant(path, size, planted)
            own = strop.profile(planted, feed, warmup=0, runs=5, **options)["nodes"]
            share = sum(node["share"] for node in own if node["op"] == "TopK")
            if PLANTED_SHARE / 1.5 < share < PLANTED_SHARE * 1.5:
                break
            size = int(size * min((PLANTED_SHARE / (1 - PLANTED_SHARE) * (1 - share) / share) ** 0.9, 300))
        start = time.perf_counter()
        budget = arguments.budget / 3
        groups = strop.profile(planted, feed, black_box=True, budget=budget, compiles=PLANTED_COMPILES, **options)[
            "nodes"
        ]
        elapsed = time.perf_counter() - start
    rank, group = next((i, g) for i, g in enumerate(groups, 1) if PLANTED in (node["name"] for node in g["fused"]))
    found = [str(rank), f"{group['share']:.1%}", str(len(group["fused"])), f"{elapsed:.0f} s"]
    return [f"{share:.1%}", *found, "met" if rank == 1 else "missed"]


def scope_cost() -> str:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "scope_cost"
        subprocess.run(["c++", "-O2", f"-I{ROOT}/include", ROOT / "bench/scope_cost.cpp", "-o", program], check=True)
        times = [float(word) for word in subprocess.check_output([program]).split()]
    median = statistics.median(times)
    figures = [f"{median:.1f} ns", f"{min(times):.1f} to {max(times):.1f} ns", "under 50 ns"]
    rows = [
        ["Figure", "Median", f"Range of {len(times)}", "Target", ""],
        ["One scope in C++", *figures, "met" if median < 50 else "missed"],
    ]
    return f"{machine()}.\n\n{markdown(rows, numeric=range(1, 3))}"


def table(part: str, arguments: argparse.Namespace) -> str:
    if part == "groups":
        measure = judge
        header = ["Run, ms", "Groups", "Alone", "Sum", "Same", "Tied", "Itself", "Misplaced", "Unnamed", "Took"]
    else:
        measure = find_planted
        header = ["Its share", "Rank", "Group's share", "Nodes in it", "Took"]
    rows = [["Model", "Engine", *header, ""]]
    for name, engine in itertools.product(arguments.models, arguments.engines):
        model = SUITE[name]
        exported(model)
        rows.append([name, engine, *measure(Path(model.path), model.feed(model.sizes[0]), engine, arguments)])
        print(*rows[-1], sep="  ", flush=True)
    setup = f"{machine()}. Threads: {arguments.threads}."
    return f"{setup}\n\n{markdown(rows, numeric=range(2, 2 + len(header)))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", choices=list(SUITE), default=MODELS)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--budget", type=float, default=60, help="the seconds of one profile, as in strop profile")
    parser.add_argument("--save", type=Path, help="a folder for the reports of the part 'groups'")
    parser.add_argument("--write", action="store_true", help="put the tables into the docs")
    arguments = parser.parse_args()
    for part in arguments.parts:
        text = scope_cost() if part == "scope" else table(part, arguments)
        print(f"\n{text}\n")
        if arguments.write:
            replace_section(ROOT / "docs" / ("scopes.md" if part == "scope" else "black-box.md"), part, text)


if __name__ == "__main__":
    main()

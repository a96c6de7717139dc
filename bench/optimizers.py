"""Strop's optimiser beside onnxsim, onnxslim, onnxscript and ONNX Runtime's basic level.

    python -m bench.optimizers [nodes] [time] [speed] [scaling] [--models NAME...] [--cases FOLDER] [--write]

`--write` puts each table between its markers in docs/optimize.md.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from bench.optimizer_tools import RIVALS, Usage, measure, rival_output
from bench.report import machine, markdown, replace_section
from bench.suite.catalog import SUITE
from bench.suite.model import Array, Tensors

ROOT = Path(__file__).parents[1]
PROGRAM = Path(os.environ.get("STROP_PROGRAM", ROOT / "build" / "strop"))
TIMED_RIVALS = ("onnxsim", "onnxslim")
STROP_REPEATS = 3
SPEED_SECONDS = 2.0


@dataclass(frozen=True)
class Subject:
    name: str
    path: Path
    feeds: Callable[[], list[Tensors]]
    """The first is timed."""
    tolerance: float = 1e-4


def suite_subjects() -> list[Subject]:
    def subject(name: str) -> Subject:
        model = SUITE[name]
        return Subject(name, model.path, lambda: [model.feed(size) for size in model.sizes])

    return [subject(name) for name in SUITE]


def case_subject(folder: Path) -> Subject:
    """A folder with `model.onnx`, `test_data_set_0/input_K.pb`, and perhaps a `tolerance.txt`."""

    def feeds() -> list[Tensors]:
        graph = onnx.load(folder / "model.onnx").graph
        defaults = {tensor.name for tensor in graph.initializer}
        names = [value.name for value in graph.input if value.name not in defaults]
        files = [folder / "test_data_set_0" / f"input_{k}.pb" for k in range(len(names))]
        return [{name: numpy_helper.to_array(onnx.load_tensor(file)) for name, file in zip(names, files, strict=True)}]

    tolerance = folder / "tolerance.txt"
    return Subject(
        folder.name, folder / "model.onnx", feeds, float(tolerance.read_text()) if tolerance.exists() else 1e-4
    )


def run_strop(source: Path, output: Path, *flags: str) -> Usage:
    usage = measure(PROGRAM, "optimize", source, output, *flags)
    if usage is None:
        raise RuntimeError(f"strop optimize failed on {source}")
    return usage


def load(path: Path, *, optimize: bool) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def answers(path: Path, feeds: Sequence[Tensors]) -> list[Array]:
    session = load(path, optimize=False)
    return [np.asarray(output) for feed in feeds for output in session.run(None, feed)]


def is_close(actual: Array, expected: Array, tolerance: float) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return bool(np.array_equal(actual, expected))
    expected = expected.astype(float)
    return bool(np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected))


def count_nodes(graph: onnx.GraphProto) -> int:
    """Constant nodes are weights by another name, and do not count."""
    bodies = (attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g"))
    return sum(node.op_type != "Constant" for node in graph.node) + sum(map(count_nodes, bodies))


def nodes_of(path: Path) -> int:
    return count_nodes(onnx.load(path, load_external_data=False).graph)


def judge(path: Path | None, subject: Subject, feeds: Sequence[Tensors], expected: Sequence[Array]) -> int | str:
    """The number of nodes of a right result, and otherwise a word for what is wrong."""
    if path is None:
        return "fails"
    try:
        actual = answers(path, feeds)
    except Exception:  # ONNX Runtime's errors share no other base.
        return "invalid"
    right = len(actual) == len(expected) and all(
        is_close(a, e, subject.tolerance) for a, e in zip(actual, expected, strict=True)
    )
    return nodes_of(path) if right else "wrong"


def nodes_table(subjects: Sequence[Subject], scratch: Path) -> str:
    rows = [["Model", "Original", "Strop", *RIVALS, "Strop / best"]]
    for subject in subjects:
        feeds = subject.feeds()
        expected = answers(subject.path, feeds)
        run_strop(subject.path, scratch, "--freeze-defaults")  # As onnxsim and onnxslim do unasked.
        outputs = [scratch, *(rival_output(rival, subject.name, subject.path) for rival in RIVALS)]
        ours, *theirs = (judge(output, subject, feeds, expected) for output in outputs)
        best = min((count for count in theirs if isinstance(count, int)), default=None)
        ratio = f"{ours / best:.2f}" if isinstance(ours, int) and best else "-"
        rows.append([subject.name, *map(str, [nodes_of(subject.path), ours, *theirs]), ratio])
    return f"{', '.join(f'{rival} {version(rival)}' for rival in RIVALS)}.\n\n{markdown(rows, range(1, 8))}"


def typical(run: Callable[[], Usage | None], output: Path, repeats: int) -> Usage | None:
    """The run of median time. Each writes a new file, since dropping an old one's pages takes time too."""
    usages = []
    for _ in range(repeats):
        output.unlink(missing_ok=True)
        if (usage := run()) is None:
            return None
        usages.append(usage)
    return sorted(usages, key=lambda usage: usage.seconds)[repeats // 2]


def time_tools(source: Path, scratch: Path) -> dict[str, Usage | None]:
    commands: dict[str, Sequence[str | Path]] = {
        "Copy": ["cp", "--reflink=never"],
        "Strop": [PROGRAM, "optimize", "--no-verify"],
        "Strop, checked": [PROGRAM, "optimize"],
        **{rival: RIVALS[rival] for rival in TIMED_RIVALS},
    }

    def run(name: str) -> Usage | None:
        repeats = 1 if name in RIVALS else STROP_REPEATS
        return typical(lambda: measure(*commands[name], source, scratch), scratch, repeats)

    return {name: run(name) for name in commands}


def time_table(subjects: Sequence[Subject], scratch: Path) -> str:
    for rival in TIMED_RIVALS:  # So that no timed run pays for compiling bytecode or reading libraries.
        measure(*RIVALS[rival], min((subject.path for subject in subjects), key=os.path.getsize), scratch)
    header = ["Model", "Copy", "Strop", "Strop, checked", *TIMED_RIVALS, "Speed-up", "Checked", "Memory"]
    rows, all_ratios = [header], []
    for subject in subjects:
        usages = time_tools(subject.path, scratch)
        cells = [f"{u.seconds:.2f} s, {u.peak_bytes / 1e6:.0f} MB" if u else "fails" for u in usages.values()]
        ours, checked = usages["Strop"], usages["Strop, checked"]
        rivals = [usage for rival in TIMED_RIVALS if (usage := usages[rival])]
        if not (ours and checked and rivals):
            rows.append([subject.name, *cells, "-", "-", "-"])
            continue
        seconds, peak = min(usage.seconds for usage in rivals), min(usage.peak_bytes for usage in rivals)
        all_ratios.append((seconds / ours.seconds, seconds / checked.seconds, peak / ours.peak_bytes))
        rows.append([subject.name, *cells, *(f"{ratio:.1f}x" for ratio in all_ratios[-1])])
    means = [f"{statistics.geometric_mean(column):.1f}x" for column in zip(*all_ratios, strict=True)]
    if means:
        rows.append(["Geometric mean", *[""] * (len(header) - 4), *means])
    return f"{machine()}.\n\n{markdown(rows, range(1, len(header)))}"


def latencies(paths: Sequence[Path], feed: Tensors, *, optimize: bool) -> list[float]:
    """Median seconds of each model, from runs that take turns."""
    sessions = [load(path, optimize=optimize) for path in paths]
    samples: list[list[float]] = [[] for _ in paths]
    deadline = time.perf_counter() + SPEED_SECONDS
    while len(samples[0]) < 6 or time.perf_counter() < deadline:
        for session, own in zip(sessions, samples, strict=True):
            start = time.perf_counter()
            session.run(None, feed)
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in samples]


def speed_table(subjects: Sequence[Subject], scratch: Path) -> str:
    rows = [["Model", "Original, ms", "Result, ms", "Ratio", "Ratio with its optimiser off"]]
    for subject in subjects:
        run_strop(subject.path, scratch, "--no-verify")
        feed = subject.feeds()[0]
        before, after = latencies([subject.path, scratch], feed, optimize=True)
        plain_before, plain_after = latencies([subject.path, scratch], feed, optimize=False)
        times = [f"{before * 1e3:.3g}", f"{after * 1e3:.3g}"]
        rows.append([subject.name, *times, f"{after / before:.2f}", f"{plain_after / plain_before:.2f}"])
    return f"{machine()}. ONNX Runtime {version('onnxruntime')} on one thread.\n\n{markdown(rows, range(1, 5))}"


def deep_model(blocks: int) -> onnx.ModelProto:
    """Ten nodes a block: a convolution to fuse, shape arithmetic to fold, and transposes that cancel."""
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def add(op_type: str, *inputs: str | Array, **attributes: Sequence[int]) -> str:
        names = []
        for operand in inputs:
            if not isinstance(operand, str):
                weights.append(numpy_helper.from_array(operand, f"w{len(weights)}"))
            names.append(operand if isinstance(operand, str) else weights[-1].name)
        nodes.append(helper.make_node(op_type, names, [f"v{len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return str(nodes[-1].output[0])

    x = "x"
    for _ in range(blocks):
        y = add("Conv", x, rng.normal(0, 0.01, (4, 4, 1, 1)).astype(np.float32))
        y = add("BatchNormalization", y, *rng.uniform(0.5, 1, (4, 4)).astype(np.float32))
        y = add("Reshape", add("Identity", y), add("Shape", x))
        y = add("Transpose", add("Tanh", add("Transpose", y, perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2])
        x = add("Tanh", add("Add", x, y))
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 4, 4, 4]) for name in ("x", x)]
    graph = helper.make_graph(nodes, "deep", ports[:1], ports[1:], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def scaling_table(_: Sequence[Subject], scratch: Path) -> str:
    rows = [["Nodes", "Left", "Seconds", "Microseconds a node", "Peak, MB", "Seconds, checked"]]
    source = scratch.with_name("deep.onnx")
    for nodes in (1_000, 3_000, 10_000, 30_000, 100_000):
        onnx.save(deep_model(nodes // 10), source)
        plain, checked = run_strop(source, scratch, "--no-verify"), run_strop(source, scratch)
        figures = [f"{plain.seconds:.2f}", f"{plain.seconds / nodes * 1e6:.0f}", f"{plain.peak_bytes / 1e6:.0f}"]
        rows.append([f"{nodes:,}", f"{nodes_of(scratch):,}", *figures, f"{checked.seconds:.2f}"])
    return f"{machine()}.\n\n{markdown(rows, range(6))}"


PARTS = {"nodes": nodes_table, "time": time_table, "speed": speed_table, "scaling": scaling_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} [all]")
    parser.add_argument("--models", nargs="+", help="only these")
    parser.add_argument("--cases", type=Path, help="a folder of test cases, for the nodes and speed tables")
    parser.add_argument("--write", action="store_true", help="update docs/optimize.md")
    arguments = parser.parse_args()
    cases = (
        [case_subject(path.parent) for path in sorted(arguments.cases.glob("*/model.onnx"))] if arguments.cases else []
    )
    known = {*PARTS, *SUITE, *(case.name for case in cases)}
    if unknown := {*arguments.parts, *(arguments.models or ())} - known:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    for part in arguments.parts or PARTS:
        subjects = suite_subjects() + (cases if part != "time" else [])
        subjects = [subject for subject in subjects if not arguments.models or subject.name in arguments.models]
        with tempfile.TemporaryDirectory() as folder:
            table = PARTS[part](subjects, Path(folder, "result.onnx"))
        print(table, end="\n\n", flush=True)
        if arguments.write:
            replace_section(ROOT / "docs" / "optimize.md", part, table)


if __name__ == "__main__":
    main()

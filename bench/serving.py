"""Measures `strop serve` beside ONNX Runtime behind FastAPI, and soaks it: `python -m bench.serving`."""

import argparse
import importlib.metadata
import multiprocessing
import shutil
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import onnx
import onnx.parser
import strop
import uvloop

from bench.accuracy import worst_output
from bench.quantize import DOCS, THREADS, Amounts, Case, Rows
from bench.real_data import SUBJECTS, stacked
from bench.report import machine, markdown, replace_section
from bench.servers.processes import HOST, Layout, Server, rival_server, strop_server
from bench.servers.soak import TRANSFER_SECONDS, Soak

BUDGET = 1e-3
CONNECTIONS = 32
LAYOUTS = (Layout(threads=THREADS), Layout(threads=THREADS, spins=False), Layout(runs=THREADS), Layout(THREADS))


@dataclass(frozen=True)
class Effort:
    amounts: Amounts = field(default_factory=Amounts)
    p99_bounds: Mapping[str, float] = field(default_factory=lambda: {"minilm-l6": 0.05, "resnet50": 0.2})
    """In seconds, for each model."""
    capacity_seconds: float = 3
    trial_seconds: float = 6
    bisections: int = 5
    rounds: int = 5
    soak_samples: int = 128
    soak_seconds: float = 600
    capacity_rounds: int = 3


QUICK = Effort(Amounts(4, 8), {"minilm-l6": 2}, 0.3, 1, 1, 1, 16, 30, 1)


@dataclass
class Result:
    caption: str
    rows: Rows
    numeric: range
    faults: Sequence[str] = ()


def capacity(server: Server, case: Case, seconds: float) -> float:
    """Requests a second, back to back."""
    inputs = case.held_out[0]
    report = strop.bench(
        url=server.url(), inputs=inputs, warmup=0, seconds=seconds, streams=CONNECTIONS, calibrate=False
    )
    return float(report["streams"]["runs_per_second"])


def served_error(server: Server, case: Case) -> float:
    """The requests overlap, so that they may be merged."""
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return worst_output(stacked(list(pool.map(server.run, case.held_out))), case.expected)[1]


class Search:
    """One server's bisection for the highest rate that holds, a trial at a time."""

    def __init__(self, server: Server, case: Case, effort: Effort, back_to_back: float) -> None:
        self.server, self.case, self.effort, self.capacity = server, case, effort, back_to_back
        self.error = served_error(server, case)
        # Low rates take long to try, so they wait until the others have failed.
        self.low, self.high = 0.4 * self.capacity, 1.05 * self.capacity
        self.rate = self.p99 = 0.0

    def step(self) -> None:
        rate = (self.low + self.high) / 2
        report = strop.bench(
            url=self.server.url(),
            inputs=self.case.held_out[0],
            warmup=0,
            seconds=self.effort.trial_seconds,
            streams=CONNECTIONS,
            rates=[rate],
            p99_bound=self.effort.p99_bounds[self.case.name],
            calibrate=False,
        )
        (trial,) = report["server"]["trials"]
        if trial["held"]:
            self.low, self.rate, self.p99 = rate, rate, trial["p99_seconds"]
        else:
            self.high = rate


def best_layouts(case: Case, effort: Effort) -> list[Layout]:
    """Two, since the one with the most throughput need not have the shortest tail."""

    def capacity_of(layout: Layout) -> float:
        with rival_server(case.model, layout) as server:
            rate = capacity(server, case, effort.capacity_seconds)
        print(f"  FastAPI, {layout}: {rate:.0f} a second", file=sys.stderr)
        return rate

    return sorted(LAYOUTS, key=capacity_of)[-2:]


def rate_rows(case: Case, effort: Effort) -> tuple[Rows, list[str]]:
    tuned = case.folder / "tuned.onnx"
    split = case.split(case.amounts.calibration * 2, case.amounts.held_out)
    report = strop.tune(case.model, tuned, max_error=BUDGET, compare=False, threads=THREADS, **split)
    rivals = {f"FastAPI, {layout}": rival_server(case.model, layout) for layout in best_layouts(case, effort)}
    servers = {
        **rivals,
        "Strop, f32": strop_server(case.model, case.model.stem),
        f"Strop, {BUDGET:.0e}": strop_server(tuned, tuned.stem, "--recipe", report["recipe_path"]),
    }
    with ExitStack() as stack:
        running = {title: stack.enter_context(server) for title, server in servers.items()}
        rounds = [
            {title: capacity(server, case, effort.capacity_seconds) for title, server in running.items()}
            for _ in range(effort.capacity_rounds)
        ]
        searches = {
            title: Search(server, case, effort, statistics.median(each[title] for each in rounds))
            for title, server in running.items()
        }
        for _ in range(effort.bisections):
            for search in searches.values():
                search.step()
        for search in searches.values():
            if not search.rate:
                search.low = search.high / 2
                for _ in range(effort.bisections // 2):
                    search.step()

    rival = max(searches[title].rate for title in rivals)
    rows = [
        [
            case.name,
            title,
            f"{search.error:.1e}",
            f"{search.capacity:.0f}",
            f"{effort.p99_bounds[case.name] * 1e3:.0f}",
            *([f"{search.p99 * 1e3:.0f}", f"{search.rate:.0f}"] if search.rate else ["-", "none held"]),
            f"{search.rate / rival:.2f}" if search.rate and rival else "-",
        ]
        for title, search in searches.items()
    ]
    return rows, [f"{title} is over the budget" for title, search in searches.items() if not search.error <= BUDGET]


def rate_part(effort: Effort, folder: Path) -> Result:
    header = [
        "Model",
        "Server",
        "Error",
        "Back to back, /s",
        "Bound, ms",
        "P99, ms",
        "Highest rate, /s",
        "Times FastAPI",
    ]
    rows, faults = [header], []
    for name in effort.p99_bounds:
        print(f"rate: {name}", file=sys.stderr, flush=True)
        more_rows, more_faults = rate_rows(Case(SUBJECTS[name], effort.amounts, folder), effort)
        rows += more_rows
        faults += more_faults
    caption = (
        f"{CONNECTIONS} connections. Errors are of the served answers to {effort.amounts.held_out} held-out samples."
    )
    return Result(caption, rows, range(2, 8), faults)


def echo(listener: socket.socket) -> None:
    connection, _ = listener.accept()
    while message := connection.recv(4096):
        connection.sendall(message)


def loopback_seconds(size: int = 256, count: int = 5000) -> list[float]:
    """P50 and P99 of a round trip to a process that does nothing else."""
    with socket.create_server((HOST, 0)) as listener:
        process = multiprocessing.get_context("fork").Process(target=echo, args=(listener,))
        process.start()
        message, times = bytes(size), []
        with socket.create_connection(listener.getsockname()) as connection:
            for _ in range(count):
                start = time.perf_counter()
                connection.sendall(message)
                connection.recv(size, socket.MSG_WAITALL)
                times.append(time.perf_counter() - start)
        process.join()
    percentiles = statistics.quantiles(times, n=100)
    return [percentiles[49], percentiles[98]]


def overhead_part(effort: Effort, folder: Path) -> Result:
    model = folder / "tiny.onnx"
    graph = "tiny (float[batch, 16] x) => (float[batch, 16] y) { y = Relu(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}'), model)

    def timer(url: str | None = None) -> Callable[[], list[float]]:
        def percentiles() -> list[float]:
            report = strop.bench(None if url else model, url=url, warmup=0.1, runs=5000, calibrate=False)
            return [report["latency_seconds"][name] for name in ("p50", "p99")]

        return percentiles

    with strop_server(model, model.stem) as ours, rival_server(model, Layout()) as rival:
        timers = {
            "The run, in process": timer(),
            "Loopback alone: a TCP echo in Python": loopback_seconds,
            "Strop, HTTP": timer(ours.url()),
            "Strop, gRPC": timer(ours.url(grpc=True)),
            "FastAPI, HTTP": timer(rival.url()),
        }
        rounds = [[measure() for measure in timers.values()] for _ in range(effort.rounds)]
    medians = [
        [statistics.median(each) * 1e6 for each in zip(*times, strict=True)] for times in zip(*rounds, strict=True)
    ]
    rows = [["Path", "P50, us", "P99, us", "Added at P50, us"]]
    for position, (title, (p50, p99)) in enumerate(zip(timers, medians, strict=True)):
        rows.append([title, f"{p50:.1f}", f"{p99:.1f}", f"{p50 - medians[0][0]:.1f}" if position > 1 else ""])
    return Result(f"One client. Medians of {effort.rounds} rounds of 5000 requests.", rows, range(1, 4))


def soak_part(effort: Effort, folder: Path) -> Result:
    case = Case(SUBJECTS["minilm-l6"], Amounts(held_out=effort.soak_samples), folder)
    oracle = case.load("onnxruntime", case.model)
    samples = [(inputs, {name: array.copy() for name, array in oracle(inputs).items()}) for inputs in case.held_out]
    file = folder / "repository" / case.name / "1" / "model.onnx"
    file.parent.mkdir(parents=True)
    shutil.copy(case.model, file)
    options = ["--model-control", "--transfer-timeout", f"{TRANSFER_SECONDS}s"]
    with strop_server(file.parents[2], case.name, *options) as server:
        rate = capacity(server, case, 2 * effort.capacity_seconds)
        tally = uvloop.run(Soak(server, file, samples).run(2 * rate, effort.soak_seconds))
    status = server.process.returncode
    faults = tally.faults() + ([f"the server ended with status {status}"] if status else [])

    rows = [["Client", "Requests", "Outcomes"]]
    for kind, outcomes in tally.outcomes.items():
        rows.append([kind, str(outcomes.total()), ", ".join(f"{n} {name}" for name, n in outcomes.most_common())])
    memory = ", ".join(f"{size / 1e6:.0f}" for size in tally.memory_by_quarter())
    caption = (
        f"{case.name} in f32 for {tally.sending_seconds:.0f} s, at twice its capacity of {rate:.0f} a second.\n"
        f"Median resident memory by quarter: {memory} MB, and {max(tally.resident_bytes) / 1e6:.0f} MB at most."
    )
    return Result(caption, rows, range(1, 2), faults)


PARTS = {"rate": rate_part, "overhead": overhead_part, "soak": soak_part}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="a short run of one model, to try the script")
    parser.add_argument("--write", action="store_true", help="put the tables into the docs")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part named {min(unknown)}")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("onnxruntime", "fastapi", "uvicorn"))

    faults: list[str] = []
    for title in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            result = PARTS[title](QUICK if arguments.quick else Effort(), Path(folder))
        text = f"{machine()}; {versions}.\n{result.caption}\n\n{markdown(result.rows, result.numeric)}"
        text += f"\n\nFaults: {'; '.join(result.faults)}." if result.faults else ""
        print(f"{text}\n", flush=True)
        if arguments.write:
            replace_section(DOCS / "serve.md", title, text)
        faults += result.faults
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()

"""ONNX Runtime, OpenVINO, LiteRT and PyTorch as workers, in the protocol of docs/workers.md.

This file needs only NumPy and the engine that is asked for, so it can be copied to another machine by itself.
"""

from __future__ import annotations

import sys

if sys.path[0] == "":  # Started with -c, when a file in the current folder could pass for an engine.
    del sys.path[0]

import array
import contextlib
import gc
import importlib
import importlib.util
import json
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

PROTOCOL = 1
MARKER = b"@strop "
MAX_TIMED_RUNS = 10_000_000

Message = dict[str, Any]
Span = tuple[str, str, str, float]  # A node's name, operator and kernel, and the seconds of one call.
Steps = tuple[Callable[[], Any], Callable[[], Any], Callable[[], Any]]  # Give the inputs, run, take the outputs.


def pack(value: Any, payload: bytearray) -> Message:
    """Describes a tensor, a sequence or a map, and adds its elements to `payload`."""
    if value is None:
        return {"dtype": "undefined"}
    if isinstance(value, list):
        return {"dtype": "sequence", "items": [pack(item, payload) for item in value]}
    if isinstance(value, dict):
        keys, values = np.array(list(value)), np.array(list(value.values()), np.float32)
        return {"dtype": "map", "items": [pack(keys, payload), pack(values, payload)]}
    tensor = np.asarray(value)
    described = {"dtype": tensor.dtype.name, "shape": tensor.shape, "offset": len(payload)}
    if tensor.dtype.kind not in "OSU":
        payload += tensor.tobytes()
        return described
    texts = [text if isinstance(text, bytes) else text.encode() for text in tensor.flat]
    payload += b"".join(texts)
    return {**described, "dtype": "string", "lengths": [len(text) for text in texts]}


def unpack(described: Message, payload: bytes) -> Any:
    dtype = described["dtype"]
    if dtype in ("sequence", "map"):
        items = [unpack(item, payload) for item in described["items"]]
        return items if dtype == "sequence" else dict(zip(items[0].tolist(), items[1].tolist(), strict=True))
    shape, offset = described["shape"], described["offset"]
    if dtype == "string":
        ends = offset + np.cumsum(described["lengths"], dtype=int)
        texts = [payload[end - length : end].decode() for end, length in zip(ends, described["lengths"], strict=True)]
        return np.array(texts, object).reshape(shape)
    element = np.dtype(dtype if dtype in np.sctypeDict else getattr(importlib.import_module("ml_dtypes"), dtype))
    return np.frombuffer(payload, element, math.prod(shape), offset).reshape(shape).copy()


def matched(wanted: list[str], named: dict[str, Any], what: str) -> list[Any]:
    """The values for the `wanted` names: by name if all are there, and otherwise by position."""
    if all(name in named for name in wanted):
        return [named[name] for name in wanted]
    if len(wanted) != len(named):
        raise ValueError(f"the two files' {what} do not pair up: {wanted} and {list(named)}")
    return list(named.values())


class Engine:
    """A loaded model. `run` is what is timed; it holds no conversion that a program could do once."""

    module: str
    run: Callable[[], Any]
    device: str

    def __init__(self, library: Any, path: str, request: Message, inputs: dict[str, Any]) -> None:
        self.library, self.path, self.request, self.inputs = library, path, request, inputs
        self.threads, self.precision = request["threads"], request["precision"]
        self.kind, _, index = request["device"].partition(":")
        self.index = int(index or 0)
        self.notes: list[str] = []
        self.load()

    @staticmethod
    def providers(library: Any, kind: str) -> list[str]:
        """Those that compute on this kind of device. An empty name is the default."""
        return []

    def require(self, what: str, value: str, allowed: Iterable[str]) -> None:
        if value not in allowed:
            raise ValueError(f"{what} '{value}' is not available: it has {', '.join(allowed)}")

    def version(self) -> str:
        return str(importlib.import_module(self.module.partition(".")[0]).__version__)

    def load(self) -> None:
        raise NotImplementedError

    def outputs(self) -> dict[str, Any]:
        raise NotImplementedError

    def steps(self) -> Steps | None:
        """A run in three parts, if the engine has a call for each."""
        return None

    def profile(self, runs: int) -> tuple[float, list[Span]]:
        """The seconds that `runs` runs took, and the spans of them all."""
        raise ValueError(f"{self.request['engine']} has no profiler that Python can read")


class OnnxRuntime(Engine):
    module = "onnxruntime"

    @staticmethod
    def providers(library: Any, kind: str) -> list[str]:
        names = [name.removesuffix("ExecutionProvider").lower() for name in library.get_available_providers()]
        if kind == "cpu":
            return ["", *(name for name in names if name in ("dnnl", "xnnpack", "openvino", "acl"))]
        return [name for name in names if name in ("cuda", "tensorrt", "rocm", "migraphx")]

    def load(self) -> None:
        available = {
            name.removesuffix("ExecutionProvider").lower(): name for name in self.library.get_available_providers()
        }
        self.provider = (self.request["provider"] or self.kind).removesuffix("ExecutionProvider").lower()
        self.require("provider", self.provider, available)
        self.device = available[self.provider]
        precisions = {"cuda": ["f32", "tf32"], "tensorrt": ["f32", "tf32", "f16", "bf16"], "migraphx": ["f32", "f16"]}
        self.require("precision", self.precision, precisions.get(self.provider, ["f32"]))
        if self.provider == "tensorrt" and self.precision == "f32":
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # The provider has no option for it.
        self.session = session = self.open()
        self.binding: Any = None
        self.names = [output.name for output in session.get_outputs()]
        self.run = lambda: session.run(self.names, self.inputs)

    def open(self, profile_prefix: str = "") -> Any:
        options = self.library.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 3
        if not self.request["simplify"]:
            options.graph_optimization_level = self.library.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Otherwise its 8-bit products can saturate on processors without VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        if self.request.get("slot"):  # Each session has its own threads, which would spin through the next one's run.
            options.add_session_config_entry("session.force_spinning_stop", "1")
        if profile_prefix:
            options.enable_profiling, options.profile_file_prefix = True, profile_prefix
        gpu = {"device_id": self.index}
        reduced = {"f16": "fp16", "bf16": "bf16"}.get(self.precision)
        settings: dict[str, Message] = {
            "cuda": {**gpu, "use_tf32": int(self.precision == "tf32")},
            "tensorrt": {**gpu, f"trt_{reduced}_enable": True} if reduced else gpu,
            "migraphx": {**gpu, "migraphx_fp16_enable": int(self.precision == "f16")},
            "rocm": gpu,
            "xnnpack": {"intra_op_num_threads": self.threads},
        }
        providers = [(self.device, settings.get(self.provider, {}))]
        session = self.library.InferenceSession(self.path, options, providers=providers, enable_fallback=False)
        if session.get_providers()[0] != self.device:
            raise ValueError(f"{self.device} did not start, and {session.get_providers()[0]} would have run instead")
        return session

    def outputs(self) -> dict[str, Any]:
        return dict(zip(self.names, self.run(), strict=True))

    def steps(self) -> Steps | None:
        ports = [*self.session.get_inputs(), *self.session.get_outputs()]
        if not all(port.type.startswith("tensor(") and port.type != "tensor(string)" for port in ports):
            return None
        if self.binding is None:
            self.binding = self.session.io_binding()
            on_gpu = self.provider in ("cuda", "tensorrt")
            for name in self.names:
                self.binding.bind_output(name, *(("cuda", self.index) if on_gpu else ("cpu", 0)))

        def give() -> None:
            for name, tensor in self.inputs.items():
                self.binding.bind_cpu_input(name, tensor)

        return give, lambda: self.session.run_with_iobinding(self.binding), self.binding.copy_outputs_to_cpu

    def profile(self, runs: int) -> tuple[float, list[Span]]:
        with tempfile.TemporaryDirectory() as folder:
            session = self.open(f"{folder}/profile")
            for _ in range(1 + runs):
                session.run(self.names, self.inputs)
            events = json.loads(Path(session.end_profiling()).read_bytes())
        whole = [event for event in events if event["name"] == "model_run"][1:]  # The first run is a warm-up.
        if len(whole) < runs:
            raise ValueError(f"its profiler kept only {len(whole)} of {runs} runs: ask for fewer")
        suffix = "_kernel_time"
        return sum(event["dur"] for event in whole) / 1e6, [
            (
                event["name"].removesuffix(suffix),
                event["args"]["op_name"],
                event["args"]["provider"],
                event["dur"] / 1e6,
            )
            for event in events
            if event["name"].endswith(suffix) and event["ts"] >= whole[0]["ts"]
        ]


class OpenVino(Engine):
    module = "openvino"
    core: Any = None  # One for all slots, since making one loads the device's library.

    @staticmethod
    def providers(library: Any, kind: str) -> list[str]:
        return [""] if kind == "cpu" else []

    def load(self) -> None:
        self.device = (self.request["provider"] or self.kind).upper()
        self.require("precision", self.precision, ["f32", "bf16", "f16"])
        self.compiled, self.infer_request = self.open(profiled=False)
        if (used := self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()) != self.precision:
            self.notes.append(f"it computes in {used}, since this device has no {self.precision}")
        if self.device == "CPU":
            self.threads = self.compiled.get_property("INFERENCE_NUM_THREADS")
        self.run = lambda: self.infer_request.infer(self.feed, share_inputs=True, share_outputs=True)

    def open(self, *, profiled: bool) -> tuple[Any, Any]:
        OpenVino.core = core = OpenVino.core or self.library.Core()
        model = core.read_model(self.path)
        # It drops the inputs that nothing reads, and may know the others by several names.
        names = [next(iter(port.names & self.inputs.keys()), port.any_name) for port in model.inputs]
        self.feed = dict(enumerate(matched(names, self.inputs, "inputs")))
        model.reshape({index: list(tensor.shape) for index, tensor in self.feed.items()})
        # Without the precision hint, it computes in bf16 on processors that have it.
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": self.precision, "PERF_COUNT": profiled}
        if self.device == "CPU":
            settings["INFERENCE_NUM_THREADS"] = self.threads
        compiled = core.compile_model(model, self.device, settings)
        return compiled, compiled.create_infer_request()

    def outputs(self) -> dict[str, Any]:
        values = self.run().to_tuple()
        return {name: value for port, value in zip(self.compiled.outputs, values, strict=True) for name in port.names}

    def steps(self) -> Steps | None:
        request = self.infer_request
        if any(tensor.dtype.kind not in "biuf" for tensor in self.feed.values()):
            return None

        def give() -> None:
            for index, tensor in self.feed.items():
                request.get_input_tensor(index).data[...] = tensor

        def take() -> list[Any]:
            return [tensor.data.copy() for tensor in request.output_tensors]

        return give, lambda: request.infer(share_outputs=True), take

    def profile(self, runs: int) -> tuple[float, list[Span]]:
        _, request = self.open(profiled=True)
        request.infer(self.feed)
        total = 0.0
        for _ in range(runs):
            request.infer(self.feed, share_inputs=True, share_outputs=True)
            total += request.latency / 1e3
        # Its counters hold the mean of all runs so far.
        ran = [node for node in request.profiling_info if node.status == node.Status.EXECUTED]
        return total, [(n.node_name, n.node_type, n.exec_type, n.real_time.total_seconds()) for n in ran] * runs


class LiteRt(Engine):
    module = "ai_edge_litert.interpreter"

    def load(self) -> None:
        self.require("device", self.kind, ["cpu"])
        self.require("precision", self.precision, ["f32"])
        self.device, self.channels_last = "cpu", False
        interpreter = self.library.Interpreter(model_path=self.path, num_threads=self.threads)
        ports = self.ports(interpreter, "input")
        tensors = matched(list(ports), self.inputs, "inputs")
        feed = [
            (port["index"], self.convert(tensor, port)) for port, tensor in zip(ports.values(), tensors, strict=True)
        ]
        for index, tensor in feed:
            interpreter.resize_tensor_input(index, tensor.shape, strict=True)
        interpreter.allocate_tensors()
        self.output_ports = self.ports(interpreter, "output")

        def run() -> list[Any]:
            for index, tensor in feed:
                interpreter.set_tensor(index, tensor)
            interpreter.invoke()
            return [interpreter.get_tensor(port["index"]) for port in self.output_ports.values()]

        self.run = run

    @staticmethod
    def ports(interpreter: Any, side: str) -> dict[str, Message]:
        """In the file's order, under the names of its signature if it has one."""
        names = {}
        if len(interpreter.get_signature_list()) == 1:
            details = getattr(interpreter.get_signature_runner(), f"get_{side}_details")()
            names = {port["index"]: name for name, port in details.items()}
        return {names.get(port["index"], port["name"]): port for port in getattr(interpreter, f"get_{side}_details")()}

    def convert(self, tensor: Any, port: Message) -> Any:
        def fits(shape: tuple[int, ...]) -> bool:
            return all(wanted in (-1, size) for wanted, size in zip(port["shape_signature"], shape, strict=True))

        if tensor.ndim == len(port["shape"]) == 4 and not fits(tensor.shape) and fits(np.moveaxis(tensor, 1, 3).shape):
            tensor, self.channels_last = np.moveaxis(tensor, 1, 3), True
            self.notes.append(f"'{port['name']}' is channels-last, so outputs of four axes are taken to be too")
        scale, zero = port["quantization"]
        if scale and tensor.dtype.kind == "f":
            limits = np.iinfo(port["dtype"])
            tensor = np.clip(np.rint(tensor / scale) + zero, limits.min, limits.max)
        return np.asarray(tensor, port["dtype"], order="C")

    def outputs(self) -> dict[str, Any]:
        named = {}
        for (name, port), tensor in zip(self.output_ports.items(), self.run(), strict=True):
            scale, zero = port["quantization"]
            real = (tensor.astype(np.float32) - zero) * np.float32(scale) if scale else tensor
            named[name] = np.moveaxis(real, 3, 1) if self.channels_last and real.ndim == 4 else real
        return named


class PyTorch(Engine):
    module = "torch"

    def load(self) -> None:
        torch = self.library
        self.require("precision", self.precision, ["f32", "bf16", "f16", *(["tf32"] if self.kind == "cuda" else [])])
        self.device = self.request["device"]
        torch.set_num_threads(self.threads)
        torch.set_grad_enabled(False)
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = self.precision == "tf32"
        program = torch.export.load(self.path)
        names, model = list(program.graph_signature.user_inputs), program.module().to(self.device)
        self.notes.append("it runs the file without torch.compile")
        arguments = [torch.from_numpy(tensor) for tensor in matched(names, self.inputs, "inputs")]
        if reduced := {"bf16": torch.bfloat16, "f16": torch.float16}.get(self.precision):
            torch.autocast(self.kind, reduced).__enter__()

        def flat(result: Any) -> list[Any]:
            if isinstance(result, torch.Tensor):
                return [result.cpu()]
            return [leaf for item in (result.values() if isinstance(result, dict) else result) for leaf in flat(item)]

        self.run = lambda: flat(model(*(argument.to(self.device) for argument in arguments)))

    def outputs(self) -> dict[str, Any]:
        widened = [tensor.float() if tensor.dtype == self.library.bfloat16 else tensor for tensor in self.run()]
        return {f"output {index}": tensor.numpy() for index, tensor in enumerate(widened)}

    def profile(self, runs: int) -> tuple[float, list[Span]]:
        with self.library.profiler.profile() as profiler:
            total = sum(time_runs(self.run, runs, 0))
        own = "self_cpu_time_total" if self.kind == "cpu" else "self_device_time_total"
        operators = [event for event in profiler.events() if "::" in event.name]
        return total, [(event.name, event.name, self.device, getattr(event, own) / 1e6) for event in operators]


ENGINES: dict[str, type[Engine]] = {
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
    "litert": LiteRt,
    "pytorch": PyTorch,
}


def status_bytes(field: str) -> int:
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index(field) + 1]) << 10


def time_runs(run: Callable[[], Any], runs: int, seconds: float) -> array.array[float]:
    clock, times = time.perf_counter, array.array("d")
    gc.disable()
    try:
        end = clock()
        deadline = end + seconds
        while len(times) < runs or (end < deadline and len(times) < MAX_TIMED_RUNS):
            start = clock()
            run()
            end = clock()
            times.append(end - start)
    finally:
        gc.enable()
    return times


def time_steps(steps: Steps, runs: int, seconds: float, payload: bytearray) -> Message:
    give, execute, take = steps
    clock, giving, taking = time.perf_counter, array.array("d"), array.array("d")

    def run() -> None:
        start = clock()
        give()
        given = clock()
        execute()
        executed = clock()
        take()
        taking.append(clock() - executed)
        giving.append(given - start)

    times = {"seconds": time_runs(run, runs, seconds), "input_seconds": giving, "output_seconds": taking}
    return {name: pack(each, payload) for name, each in times.items()}


def settle() -> None:
    """Waits, for at most two seconds, until no thread spins."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def list_engines(device: str) -> Message:
    found = []
    for name in ("onnxruntime", "openvino"):
        if importlib.util.find_spec(name):
            providers = [""]  # A broken installation is listed, so that its row says what is wrong.
            with contextlib.suppress(ImportError):
                providers = ENGINES[name].providers(importlib.import_module(name), device.partition(":")[0])
            found += [{"name": name, "provider": provider} for provider in providers]
    return {"engines": found}


def load(request: Message, payload: bytes, files: contextlib.ExitStack) -> tuple[Engine, Message]:
    if request["engine"] not in ENGINES:
        raise ValueError(f"this worker runs {', '.join(ENGINES)}, not '{request['engine']}'")
    kind = ENGINES[request["engine"]]
    inputs = {each["name"]: unpack(each, payload) for each in request["inputs"]}
    if "model" in request:
        request["path"] = f"{files.enter_context(tempfile.TemporaryDirectory())}/model.onnx"
        unpack(request["model"], payload).tofile(request["path"])
    base, start = status_bytes("VmRSS:"), time.perf_counter()
    library = importlib.import_module(kind.module)
    imported = time.perf_counter()
    engine = kind(library, request["path"], request, inputs)
    load_seconds, loaded = time.perf_counter() - imported, status_bytes("VmRSS:")
    first_run = time_runs(engine.run, 1, 0)[0]
    return engine, {
        "peak_bytes": status_bytes("VmHWM:"),
        "loaded_bytes": loaded,
        "base_bytes": base,
        "version": engine.version(),
        "device": engine.device,
        "threads": engine.threads,
        "import_seconds": imported - start,
        "load_seconds": load_seconds,
        "first_result_seconds": load_seconds + first_run,
        "notes": engine.notes,
    }


def unload(slots: dict[int, Engine], slot: int) -> Message:
    if engine := slots.pop(slot, None):
        if "model" in engine.request:
            Path(engine.path).unlink()
        vars(engine).clear()  # Its closures refer to it, and the device's memory cannot wait for the collector.
    return {}


def answer(engine: Engine | None, request: Message, payload: bytearray) -> Message:
    if request["request"] == "list":
        return list_engines(request["device"])
    if engine is None:
        raise ValueError("no model is loaded")
    if request["request"] == "run":
        outputs = engine.outputs()
        if names := engine.request["output_names"]:
            outputs = dict(zip(names, matched(names, outputs, "outputs"), strict=True))
        return {"outputs": [{"name": name, **pack(value, payload)} for name, value in outputs.items()]}
    if request["request"] not in ("time", "profile"):
        raise ValueError(f"'{request['request']}' is not a request")
    runs = request["runs"]
    if request["request"] == "time":
        start = time.process_time()
        if request.get("phases") and (steps := engine.steps()):
            times = time_steps(steps, runs, request["seconds"], payload)
        else:
            times = {"seconds": pack(time_runs(engine.run, runs, request["seconds"]), payload)}
        return {"cpu_seconds": time.process_time() - start, **times}
    total, spans = engine.profile(runs)
    calls: dict[tuple[str, str, str], list[float]] = {}
    for name, op, kernel, seconds in spans:
        calls.setdefault((name, op, kernel), []).append(seconds)
    nodes = [
        {"name": name, "op": op, "kernel": kernel, "calls": len(each) / runs, "seconds": sum(each) / runs}
        for (name, op, kernel), each in calls.items()
    ]
    return {"run_seconds": total / runs, "nodes": nodes}


def send(output: BinaryIO, message: Message, payload: bytes | bytearray = b"") -> None:
    output.write(b"%b%d %b\n" % (MARKER, len(payload), json.dumps(message).encode()))
    output.write(payload)
    output.flush()


def main() -> None:
    # Both report usage over the network from a background thread, which has no place in a timing.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever an engine prints cannot break a message.
    send(output, {"protocol": PROTOCOL, "slots": True})
    slots: dict[int, Engine] = {}
    with contextlib.ExitStack() as files:
        for line in sys.stdin.buffer:
            size, text = line.removeprefix(MARKER).split(b" ", 1)
            request, received, payload = json.loads(text), sys.stdin.buffer.read(int(size)), bytearray()
            slot = request.get("slot", 0)
            try:
                if request["request"] == "load":
                    slots[slot], reply = load(request, received, files)
                elif request["request"] == "unload":
                    reply = unload(slots, slot)
                else:
                    reply = answer(slots.get(slot), request, payload)
            except ModuleNotFoundError as error:
                reply = {
                    "error": f"{sys.executable} has no module '{error.name}' (STROP_PYTHON names the Python to use)"
                }
            except Exception as error:
                reply = {"error": " ".join(str(error).split()) or type(error).__name__}
            if request.get("settle"):
                settle()
            send(output, reply, payload)


if __name__ == "__main__":
    main()

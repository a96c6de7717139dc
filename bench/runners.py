"""Each engine behind one interface, at its best settings for latency.

An engine is imported only when asked for, so a process holds no library or thread pool of the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench.suite.model import Tensors


@dataclass(frozen=True)
class Run:
    call: Callable[[Tensors], Any]
    """The engine's own call, which is all that is timed."""
    by_name: Callable[[Any], Tensors] = dict

    def __call__(self, feed: Tensors) -> Tensors:
        return self.by_name(self.call(feed))


def load_strop(path: Path, threads: int, _example: Tensors | None = None, **options: Any) -> Run:
    import strop

    return Run(strop.Session(str(path), threads=threads, **options).run)


def load_onnxruntime(path: Path, threads: int, _example: Tensors | None = None, *, exact_int8: bool = True) -> Run:
    """Without `exact_int8`, its 8-bit products can saturate on processors without VNNI, but are faster there."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if exact_int8:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Run(partial(session.run, names), lambda outputs: dict(zip(names, outputs, strict=True)))


def load_openvino(path: Path, threads: int, example: Tensors | None, *, precision: str) -> Run:
    """Compiled for the shapes of `example`, if there is one. A run's outputs last until the next run."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if example:
        model.reshape({name: list(array.shape) for name, array in example.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    names = [(name, index) for index, output in enumerate(compiled.outputs) for name in output.names]
    return Run(
        partial(request.infer, share_inputs=True, share_outputs=True),
        lambda outputs: {name: outputs[index] for name, index in names},
    )


PRODUCTS = {"strop": "Strop", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}  # By Python module.


@dataclass(frozen=True)
class Engine:
    module: str
    precision: str
    load: Callable[..., Run]

    @property
    def title(self) -> str:
        return PRODUCTS[self.module] + ("" if self.precision == "f32" else f" {self.precision}")


ENGINES = {
    "strop": Engine("strop", "f32", load_strop),
    "strop-i16": Engine("strop", "i16", partial(load_strop, precision="i16")),
    "strop-bf16": Engine("strop", "bf16", partial(load_strop, precision="bf16")),
    "onnxruntime": Engine("onnxruntime", "f32", partial(load_onnxruntime, exact_int8=False)),
    "openvino": Engine("openvino", "f32", partial(load_openvino, precision="f32")),
    "openvino-bf16": Engine("openvino", "bf16", partial(load_openvino, precision="bf16")),
}
ORACLE = "onnxruntime"
F32_ENGINES = ("strop", "onnxruntime", "openvino")

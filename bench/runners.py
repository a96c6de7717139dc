"""Each engine behind one interface, in f32 and at its best settings for latency.

An engine is imported only when asked for, so a process holds no library or thread pool of the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.suite.model import Tensors

Run = Callable[[Tensors], Tensors]


def load_strop(path: Path, threads: int, _example: Tensors | None = None) -> Run:
    import strop

    run: Run = strop.Session(str(path), threads=threads).run
    return run


def load_onnxruntime(path: Path, threads: int, _example: Tensors | None = None) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Otherwise its 8-bit products can saturate on processors without VNNI. Float models are not affected.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def load_openvino(path: Path, threads: int, example: Tensors) -> Run:
    """Compiled for the shapes of `example`. A run's outputs last until the next run."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in example.items()})
    # Without the precision hint, OpenVINO computes in bf16 on processors that have it.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    names = [(name, index) for index, output in enumerate(compiled.outputs) for name in output.names]

    def run(feed: Tensors) -> Tensors:
        outputs = request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()
        return {name: outputs[index] for name, index in names}

    return run


@dataclass(frozen=True)
class Engine:
    title: str
    load: Callable[[Path, int, Tensors], Run]


ENGINES = {  # By Python module.
    "strop": Engine("Strop", load_strop),
    "onnxruntime": Engine("ONNX Runtime", load_onnxruntime),
    "openvino": Engine("OpenVINO", load_openvino),
}
ORACLE = "onnxruntime"

"""Each quantiser behind one interface, in a process of its own that reads its samples from files."""

import importlib
import logging
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.suite.model import Tensors


@dataclass(frozen=True)
class Job:
    model: Path
    output: Path
    samples: Path
    """A folder of `.npz` files."""
    is_transformer: bool

    def files(self) -> list[Path]:
        return sorted(self.samples.iterdir())


def read(path: Path) -> Tensors:
    with np.load(path) as arrays:
        return dict(arrays)


def save_samples(samples: Sequence[Tensors], folder: Path) -> Path:
    folder.mkdir()
    for position, sample in enumerate(samples):
        np.savez(folder / f"{position:05}.npz", allow_pickle=False, **sample)
    return folder


def with_strop(job: Job, **options: Any) -> None:
    import strop

    strop.quantize(job.model, job.output, job.samples, verify=False, **options)


def with_onnxruntime(job: Job) -> None:
    """It is told to quantise what Strop does, which is far more accurate for transformers than its default."""
    from onnxruntime import quantization

    class Reader:
        samples: Iterator[Tensors] = map(read, job.files())

        def get_next(self) -> Tensors | None:
            return next(self.samples, None)

    around_convolutions = [] if job.is_transformer else ["Relu", "Add", "MaxPool"]
    quantization.quantize_static(
        job.model,
        job.output,
        Reader(),
        op_types_to_quantize=["Conv", "MatMul", "Gemm", *around_convolutions],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        extra_options={"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]},
    )


def with_nncf(job: Job) -> None:
    import nncf
    import onnx

    quantized = nncf.quantize(
        onnx.load(job.model),
        nncf.Dataset(job.files(), read),
        preset=nncf.QuantizationPreset.MIXED,
        model_type=nncf.ModelType.TRANSFORMER if job.is_transformer else None,
        subset_size=len(job.files()),
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.DISABLE),
    )
    onnx.save(quantized, job.output)


@dataclass(frozen=True)
class Quantizer:
    title: str
    module: str
    run: Callable[[Job], None]


QUANTIZERS = {
    "plain": Quantizer(
        "Strop, min-max", "strop", partial(with_strop, method="minmax", smoothing=False, bias_correction=False)
    ),
    "onnxruntime": Quantizer("ONNX Runtime", "onnxruntime.quantization", with_onnxruntime),
    "strop": Quantizer("Strop", "strop", with_strop),
    "nncf": Quantizer("NNCF", "nncf", with_nncf),
}
RIVALS = ("onnxruntime", "nncf")


@dataclass(frozen=True)
class Cost:
    seconds: float
    """From the float file to the quantised one. Importing the tool does not count."""
    peak_bytes: int


def measure(name: str, job: Job) -> Cost:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is for the tables.
    os.environ["NNCF_CI"] = "1"  # Turns its telemetry off.
    logging.disable(logging.WARNING)
    importlib.import_module(QUANTIZERS[name].module)
    start = time.perf_counter()
    QUANTIZERS[name].run(job)
    seconds = time.perf_counter() - start
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return Cost(seconds, int(peak) * 1024)


def quantize(name: str, job: Job) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, name, job).result()

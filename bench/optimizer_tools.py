"""Runs each graph optimiser as a process of its own, and keeps what the rivals write."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from bench.suite.model import cache_folder

TIME_LIMIT = 900  # Seconds.

ONNXSCRIPT = """
import sys, onnx_ir, onnxscript.optimizer
model = onnx_ir.load(sys.argv[1])
onnx_ir.save(onnxscript.optimizer.optimize(model), sys.argv[2])
"""
ONNXRUNTIME = """
import sys, onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.optimized_model_filepath = sys.argv[2]
ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
"""
RIVALS = {
    "onnxsim": (sys.executable, "-m", "onnxsim", "--no-certify"),
    "onnxslim": (sys.executable, "-m", "onnxslim"),
    "onnxscript": (sys.executable, "-c", ONNXSCRIPT),
    "onnxruntime": (sys.executable, "-c", ONNXRUNTIME),
}
"""By distribution name: a command that takes IN and OUT, with the tool's own check off."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int


def measure(*command: str | Path) -> Usage | None:
    """None if the command fails. GNU time reads the peak, since a child of this process would inherit ours."""
    # A rival that may not cache its bytecode would spend seconds compiling itself.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.NamedTemporaryFile("r") as report:
        limited = ["time", "-f", "%M", "-o", report.name, "timeout", str(TIME_LIMIT), *map(str, command)]
        start = time.perf_counter()
        result = subprocess.run(limited, capture_output=True, env=environment, check=False)
        seconds = time.perf_counter() - start
        return Usage(seconds, int(report.read()) * 1024) if result.returncode == 0 else None


def rival_output(rival: str, name: str, source: Path) -> Path | None:
    """What the installed version of `rival` makes of `source`, or None if it fails. Each is run once."""
    output = cache_folder() / "rivals" / f"{rival}-{version(rival)}" / f"{name}.onnx"
    verdict = output.with_suffix(".status")
    if not verdict.exists() or verdict.stat().st_mtime < source.stat().st_mtime:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.unlink(missing_ok=True)
        succeeded = measure(*RIVALS[rival], source, output) and output.exists()
        verdict.write_text("done" if succeeded else "failed")
    return output if verdict.read_text() == "done" else None

"""Holds the engines of this process to AVX2."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

SOURCE = Path(__file__).with_name("hide_avx512.cc")


def hold_to_avx2(module: str) -> None:
    """Call before importing the engine."""
    os.environ.update(STROP_ISA="AVX2", ONEDNN_MAX_CPU_ISA="AVX2")
    if module != "onnxruntime" or "avx512f" not in Path("/proc/cpuinfo").read_text():
        return
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "hide_avx512.so")
        subprocess.run(["c++", "-O2", "-shared", "-fPIC", SOURCE, "-o", library], check=True)
        hide = ctypes.CDLL(str(library)).hide_avx512
    hide.restype = ctypes.c_bool
    if not hide():
        raise OSError("this machine cannot trap CPUID, which is the only way to hold ONNX Runtime to AVX2")

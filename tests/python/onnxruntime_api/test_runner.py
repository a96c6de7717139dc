"""`python -m strop.onnxruntime`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from both_engines import PAIR, model_of

PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
assert importlib.util.find_spec("onnxruntime")
version = importlib.metadata.version("onnxruntime")
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.quantization.quantize import quantize_static
import onnxruntime, onnxruntime.quantization, neighbour, strop.onnxruntime

assert onnxruntime is strop.onnxruntime and version == onnxruntime.__version__
assert quantize_static is strop.onnxruntime.quantization.quantize_static
assert importlib.util.find_spec("onnxruntime.transformers") is None

def negate(path):
    session = onnxruntime.InferenceSession(path)
    try:
        session.run(["absent"], {"x": [[1, 2]]})
    except InvalidArgument:
        return session.run(["z"], {"x": [[1, 2]]})[0].tolist()

if __name__ == "__main__":
    print(sys.argv[1:], negate(sys.argv[1]))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(negate, [sys.argv[1]]), flush=True)
    subprocess.run([sys.executable, "-c", "import onnxruntime; print(onnxruntime.__name__)"], check=True)
    sys.exit(7)
"""


def run(*arguments, folder, flags=(), **variables):
    command = [sys.executable, *flags, "-m", "strop.onnxruntime", *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("as_module", [False, True])
def test_a_program_and_its_children_get_strop(tmp_path, as_module):
    (app := tmp_path / "app").mkdir()
    (app / "program.py").write_text(PROGRAM)
    (app / "neighbour.py").write_text("import onnxruntime")
    onnx.save(model_of(PAIR), model := str(tmp_path / "model.onnx"))
    target, folder = (["-m", "program"], app) if as_module else (["app/program.py"], tmp_path)
    result = run(*target, model, "-m", "--help", folder=folder)
    assert result.returncode == 7, result.stderr
    assert result.stdout == f"{[model, '-m', '--help']} [[-1.0, -2.0]]\n[[-1.0, -2.0]]\nstrop.onnxruntime\n"


def test_onnxruntime_need_not_be_installed(tmp_path):
    (packages := tmp_path / "packages").mkdir()
    for entry in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / entry.name).symlink_to(entry)
    (tmp_path / "program.py").write_text(
        "import importlib.metadata as m, onnxruntime as o; print(m.version('onnxruntime') == o.__version__, o.__name__)"
    )
    path = f"{os.environ['PYTHONPATH']}{os.pathsep}{packages}"
    result = run("program.py", folder=tmp_path, flags=["-S"], PYTHONPATH=path)
    assert (result.stdout, result.stderr) == ("True strop.onnxruntime\n", "")


@pytest.mark.parametrize("arguments", [[], ["absent.py"], ["-m", "absent.module"], ["-m"]])
def test_bad_usage(tmp_path, arguments):
    result = run(*arguments, folder=tmp_path)
    assert result.returncode == 2
    assert result.stderr.startswith("strop.onnxruntime: error: ")

"""`strop doctor`, and the package without its optional parts."""

import json
import os
import sys
import venv

import numpy as np
import onnx
import onnxruntime
import pytest
import strop
from support import load, one_node, run_program


def by_name(items):
    return {item["name"]: item for item in items}


def test_it_runs_and_checks_each_precision():
    report = strop.doctor()
    assert report["passed"]
    assert 1 <= report["machine"]["available_cores"] <= len(os.sched_getaffinity(0))
    precisions = by_name(report["precisions"])
    assert 0 < precisions["f32"]["error"] < 1e-5 < precisions["i16"]["error"] < 2e-3
    assert precisions["f32"]["speed_up"] == 1
    assert precisions["bf16"]["available"] or "AVX-512 BF16" in precisions["bf16"]["reason"]


def test_it_finds_what_is_installed(monkeypatch):
    monkeypatch.setenv("STROP_PYTHON", sys.executable)
    components = by_name(strop.doctor()["components"])
    assert components["onnxruntime"]["detail"] == onnxruntime.__version__
    assert components["server"]["found"] == (strop.prefix() / "bin/strop-serve").exists()


def test_it_names_what_to_install(tmp_path, monkeypatch):
    venv.create(tmp_path, symlinks=True)
    monkeypatch.setenv("STROP_PYTHON", str(tmp_path / "bin/python"))
    text = run_program("doctor").stdout
    assert f"{tmp_path}/bin/python -m pip install ai-edge-litert" in text
    assert text.endswith("Strop works on this machine.\n")


@pytest.mark.parametrize("python", ["/no/such/python", "/bin/false"])
def test_it_needs_no_python(python, monkeypatch):
    monkeypatch.setenv("STROP_PYTHON", python)
    report = json.loads(run_program("doctor", "--json", "-").stdout)
    assert report["format"] == "strop.doctor"
    assert "STROP_PYTHON" in by_name(report["components"])["python"]["remedy"]


def test_only_types_that_numpy_lacks_need_ml_dtypes(monkeypatch):
    x = np.float32([1, 2])
    half, brain = (
        load(one_node("Cast", [x], to=to)[0]) for to in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    )
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert half.run({"x0": x})["y0"].tolist() == [1, 2]
    with pytest.raises(strop.Error, match="no bfloat16 without ml_dtypes: pip install ml_dtypes"):
        brain.run({"x0": x})

"""A `Session`'s interface, its independence of the model's file, threads, and Ctrl-C."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import strop
from support import PROGRAM, assert_same, load, parse

WEIGHTS = np.random.default_rng(0).standard_normal((64, 64), np.float32)
LAYER = "g (float[n, 64] x) => (float[n, 64] y) { p = MatMul(x, w) q = Add(p, b) y = Relu(q) }"
ENDLESS = """
g (float x) => (float y) {
  y = Loop<body = body (int64 i, bool go, float a) => (bool on, float b) { on = Identity(go) b = Neg(a) }>("", yes, x)
}"""


def layer_model():
    return parse(LAYER, constants={"w": WEIGHTS, "b": WEIGHTS[0]})


def check_layer(session, rows):
    x = np.random.default_rng(rows).standard_normal((rows, 64), np.float32)
    assert_same(session.run({"x": x})["y"], np.maximum(x @ WEIGHTS + WEIGHTS[0], 0), atol=1e-4)


def test_ports():
    text = "g (float[n, 3, ?] x, int64[1] k = {2}) => (float[n, 3, ?] y, int64[1] j) { y = Neg(x) j = Neg(k) }"
    session = load(parse(text), threads=2)
    ports = [(port.name, port.dtype, port.shape, port.required) for port in session.inputs]
    assert ports == [("x", "float32", ("n", 3, None), True), ("k", "int64", (1,), False)]
    assert [port.name for port in session.outputs] == ["y", "j"]
    assert session.threads == 2


@pytest.mark.parametrize("form", [str, Path, Path.read_bytes], ids=["str", "Path", "bytes"])
def test_model_as_a_path_or_bytes(tmp_path, form):
    path = tmp_path / "模型 1.onnx"
    onnx.save(layer_model(), path)
    check_layer(strop.Session(form(path)), 3)


@pytest.mark.parametrize("options", [{}, {"simplify": False}, {"reference_only": True}], ids=str)
@pytest.mark.parametrize("external", [False, True], ids=["inline", "external"])
def test_the_files_may_change_under_a_session(tmp_path, external, options):
    onnx.save(layer_model(), tmp_path / "model.onnx", save_as_external_data=external, size_threshold=0)
    session = load(tmp_path / "model.onnx", **options)
    overwrite, truncate = (lambda p: p.write_bytes(b"\x7f" * p.stat().st_size)), (lambda p: p.write_bytes(b""))
    for rows, change in enumerate([overwrite, truncate, Path.unlink], 1):
        for path in tmp_path.iterdir():
            change(path)
        check_layer(session, rows)


def test_threads_share_a_session():
    session = load(layer_model(), threads=2)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: check_layer(session, 1 + i % 37), range(400)))


@pytest.fixture
def endless(tmp_path):
    path = tmp_path / "endless.onnx"
    onnx.save(parse(ENDLESS, constants={"yes": True}), path)
    return path


@pytest.mark.parametrize("call", ["session.run({'x': 1})", "strop.bench(sys.argv[1])"])
def test_ctrl_c_stops_an_endless_loop(endless, call):
    # The timer's thread can send the signal only if the run has released the GIL.
    script = f"""
import os, signal, sys, threading, strop
signal.signal(signal.SIGINT, signal.default_int_handler)
session = strop.Session(sys.argv[1])
for attempt in range(2):
    try:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        {call}
    except KeyboardInterrupt:
        print("interrupted")
"""
    folder = Path(strop.__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", script, endless], cwd=folder, text=True, timeout=60)
    assert output.split() == ["interrupted"] * 2


def test_ctrl_c_stops_the_program(endless):
    process = subprocess.Popen(["env", "--default-signal=INT", PROGRAM, "run", endless])
    try:
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == -signal.SIGINT
    finally:
        process.kill()

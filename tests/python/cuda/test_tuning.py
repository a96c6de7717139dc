"""Choosing among a step's candidates, with stand-ins for cuBLASLt and cuDNN among them, and NVTX ranges."""

import concurrent.futures
import ctypes
import os
import re
import shutil
import subprocess
import sys

import gpu
import numpy as np
import pytest
import strop
from gpu import assert_matches_reference, emulator_count, error_on_gpu, every_candidate_checked, on_gpu
from networks import normal, saved
from support import assert_same, load, parse

pytestmark = pytest.mark.skipif(gpu.IS_REAL, reason="these steer the emulator's stand-ins")

FOLDER = gpu.EMULATOR.parent
CONDUCTS = ["silent", "fastest", "slowest", "wrong", "failing", "loses NaN"]
PRODUCTS = "cuBLASLt products"
CONVOLUTIONS = "cuDNN convolutions"


def needs(file_name, function):
    if not hasattr(ctypes.CDLL(str(FOLDER / file_name)), function):
        pytest.skip(f"{file_name} is empty, since NVIDIA's header was not found")


@pytest.fixture
def conduct(monkeypatch):
    """Sets how the stand-ins behave. Earlier verdicts are ignored."""
    needs("libcublasLt.so.13", "cublasLtCreate")
    needs("libcudnn.so.9", "cudnnCreate")
    monkeypatch.setenv("STROP_CUDA_TUNE", "again")

    def set_conduct(cublas="silent", cudnn="silent"):
        monkeypatch.setenv("EMULATOR_CUBLAS", str(CONDUCTS.index(cublas)))
        monkeypatch.setenv("EMULATOR_CUDNN", str(CONDUCTS.index(cudnn)))

    return set_conduct


@pytest.fixture
def log(capfd):
    """Gives what has been logged since the last call."""
    strop.set_log_level("info")
    yield lambda: capfd.readouterr().err
    strop.set_log_level("warning")


def kernels_in(text):
    return re.findall(r" runs as (.*)", text)


def count_in_run(name, session, feed):
    before = emulator_count(name)
    session.run(feed)
    return emulator_count(name) - before


def network(inputs, body, **weights):
    """A model with the output y, and its feed. Inputs and weights are given by their shapes."""
    declared = ", ".join(f"float{list(shape)} {name}" for name, shape in inputs.items())
    constants = {
        name: value if isinstance(value, np.ndarray) else normal(seed, *value, scale=0.1)
        for seed, (name, value) in enumerate(weights.items())
    }
    feed = {name: normal(seed + 100, *shape) for seed, (name, shape) in enumerate(inputs.items())}
    return parse(f"g ({declared}) => (y) {{ {body} }}", constants=constants), feed


def layer():
    body = "p = MatMul(x, w) q = Add(p, b) s = Add(q, r) y = Relu(s)"
    return network({"x": (64, 256), "r": (64, 64)}, body, w=(256, 64), b=(64,))


def block():
    body = "c = Conv<pads=[1, 1, 1, 1]>(x, w, b) s = Add(c, r) t = Relu(s) y = Transpose<perm=[0, 2, 3, 1]>(t)"
    body = f"r = Transpose<perm=[0, 3, 1, 2]>(z) {body}"
    return network({"x": (1, 32, 8, 8), "z": (1, 8, 8, 64)}, body, w=(64, 32, 3, 3), b=(64,))


def in_new_process(tmp_path, example, script="session.run(feed)", **environment):
    model, feed = example
    np.savez(tmp_path / "feed.npz", **feed)
    start = f"""import numpy, strop
session = strop.Session({str(saved(model, tmp_path / "model.onnx"))!r}, device="cuda", fallback=False, threads=2)
feed = dict(numpy.load({str(tmp_path / "feed.npz")!r}))
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "STROP_LOG": "info", **environment}
    done = subprocess.run(
        [sys.executable, "-c", start + script], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_fastest_candidate_runs_and_is_remembered(conduct, log, monkeypatch):
    model, feed = layer()
    conduct(cublas="fastest")
    session = assert_matches_reference(model, feed)
    assert kernels_in(log()) == ["cuBLASLt 1"]
    assert count_in_run(PRODUCTS, session, feed) == 1
    assert gpu.kernels_of(session, feed) == 0

    conduct(cublas="slowest")
    monkeypatch.delenv("STROP_CUDA_TUNE")
    assert_matches_reference(model, feed)
    text = log()
    assert kernels_in(text) == ["cuBLASLt 1"]
    assert "tuned" not in text

    with every_candidate_checked():
        session = assert_matches_reference(model, feed)
    text = log()
    times = {name: float(time) for name, time in re.findall(r"; ([^;]+) ([\d.]+) us", text)}
    assert times[kernels_in(text)[0]] < 1.03 * min(times.values()) < max(times.values())
    assert count_in_run(PRODUCTS, session, feed) == 0


def test_identical_layers_are_measured_once(conduct, log):
    conduct(cublas="fastest")
    body = "a = MatMul(x, u) b = Relu(a) c = MatMul(b, v) y = Relu(c)"
    assert_matches_reference(*network({"x": (64, 128)}, body, u=(128, 128), v=(128, 128)))
    text = log()
    assert "tuned 1 step " in text
    assert kernels_in(text) == ["cuBLASLt 1"] * 2


def test_tuning_can_be_turned_off(conduct, log, monkeypatch):
    conduct(cublas="fastest")
    monkeypatch.setenv("STROP_CUDA_TUNE", "0")
    before = emulator_count("cublasLtMatmulAlgoGetHeuristic")
    assert_matches_reference(*layer())
    assert "chose" not in log()
    assert emulator_count("cublasLtMatmulAlgoGetHeuristic") == before

    monkeypatch.setenv("STROP_CUDA_TUNE", "off")
    with pytest.raises(strop.Error, match=r"STROP_CUDA_TUNE must be .*, not 'off'"):
        assert_matches_reference(*layer())


@pytest.mark.parametrize(
    ("example", "library", "how", "message"),
    [
        (layer, "cublas", "wrong", "cuBLASLt 1 is dropped: its results differ"),
        (layer, "cublas", "failing", "cuBLASLt 0 is dropped: cuBLASLt cannot multiply: the function failed"),
        (block, "cudnn", "wrong", "cuDNN 0 is dropped: its results differ"),
        (block, "cudnn", "failing", "cuDNN 0 is dropped: cuDNN cannot convolve: CUDNN_STATUS_EXECUTION_FAILED"),
    ],
)
def test_a_bad_candidate_is_dropped_by_name(conduct, example, library, how, message):
    """cuBLASLt is far out in one element, and cuDNN a thousandth out in all."""
    conduct(**{library: how})
    model, feed = example()
    with pytest.raises(AssertionError, match=message), every_candidate_checked():
        session = on_gpu(model)
        results = session.run(feed)
    assert_same(results, load(model, reference_only=True).run(feed))
    assert count_in_run(PRODUCTS, session, feed) + count_in_run(CONVOLUTIONS, session, feed) == 0


def test_a_library_whose_relu_loses_nan_does_not_apply_it(conduct, log):
    conduct(cublas="loses NaN")
    model, feed = layer()
    feed["x"].flat[0] = np.nan
    assert_matches_reference(model, feed)
    text = log()
    assert (kernels_in(text), "warning" in text) == (["cuBLASLt 0 + chain"], False)


def test_without_the_memory_to_tune_the_first_candidate_runs_and_is_not_remembered(conduct, log, monkeypatch):
    model, feed = layer()
    conduct(cublas="fastest")
    on_gpu(model).run(feed)
    assert "chose cuBLASLt" in log()
    monkeypatch.setenv("STROP_CUDA_TUNE", "0")
    untuned = assert_matches_reference(model, feed)
    first = kernels_in(log())

    monkeypatch.setenv("STROP_CUDA_TUNE", "again")
    assert_matches_reference(model, feed, max_device_memory=untuned.device_memory["peak"])
    text = log()
    assert "is not tuned, since the GPU is out of memory" in text
    assert kernels_in(text) == first

    monkeypatch.delenv("STROP_CUDA_TUNE")
    on_gpu(model).run(feed)
    assert kernels_in(log()) == ["cuBLASLt 1"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


EXAMPLES = {
    "gelu": lambda: network({"x": (64, 256)}, "p = MatMul(x, w) q = Add(p, b) y = Gelu(q)", w=(256, 64), b=(64,)),
    "batches": lambda: network({"x": (2, 2, 32, 256), "z": (2, 2, 256, 32)}, "p = MatMul(x, z) y = Mul(p, s)", s=(1,)),
    "shared left": lambda: network({"x": (4, 256, 32)}, "y = MatMul(w, x)", w=(32, 256)),
    "bias by row": lambda: network({"x": (64, 256)}, "p = MatMul(x, w) y = Add(p, b)", w=(256, 64), b=(64, 1)),
    "transposed": lambda: network({"x": (64, 256)}, "p = MatMul(x, w) y = Transpose(p)", w=(256, 64)),
    "scaled": lambda: network({"x": (64, 256), "z": (64, 256)}, "y = Gemm<transB=1, alpha=0.1>(x, z, b)", b=(64,)),
    "one row": lambda: network({"x": (1, 1024)}, "y = Gemm(x, w, b)", w=(1024, 1025), b=(1025,)),
    "joined": lambda: network(
        {"x": (64, 256), "z": (64, 3)}, "p = Gemm(x, w, b) y = Concat<axis=1>(z, p)", w=(256, 64), b=(64,)
    ),
    "pointwise": lambda: network(
        {"x": (1, 256, 8, 8)}, "c = Conv(x, w, b) y = Transpose<perm=[0, 2, 3, 1]>(c)", w=(64, 256, 1, 1), b=(64,)
    ),
    "block": block,
    "strided": lambda: network(
        {"x": (2, 32, 17, 12)},
        "y = Conv<strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 2], group=2>(x, w, b)",
        w=(48, 16, 3, 3),
        b=(48,),
    ),
    "line": lambda: network({"x": (1, 64, 90)}, "y = Conv<pads=[1, 1]>(x, w)", w=(64, 64, 3)),
    "volume": lambda: network({"x": (1, 16, 6, 6, 7)}, "y = Conv(x, w)", w=(32, 16, 3, 3, 3)),
    "depthwise": lambda: network(
        {"x": (1, 64, 20, 20)}, "y = Conv<group=64, pads=[3, 3, 3, 3]>(x, w)", w=(64, 1, 7, 7)
    ),
    "stem": lambda: network(
        {"x": (1, 3, 32, 32)}, "y = Conv<strides=[2, 2], pads=[3, 3, 3, 3]>(x, w)", w=(32, 3, 7, 7)
    ),
}


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("gelu", "cuBLASLt 0 + chain"),
        ("joined", "cuBLASLt 1"),
        ("block", "cuDNN 0"),
        ("strided", "cuDNN 0 + chain"),
        slow("batches", "cuBLASLt 0 + chain"),
        slow("shared left", "cuBLASLt 1"),
        slow("bias by row", "cuBLASLt 0 + chain"),
        slow("transposed", "cuBLASLt 0 + chain"),
        slow("scaled", "cuBLASLt 0 + chain"),
        slow("one row", "cuBLASLt 1"),
        slow("pointwise", "cuBLASLt 1"),
        slow("line", "cuDNN 0 + chain"),
        slow("volume", "cuDNN 0 + chain"),
        slow("depthwise", "cuDNN 0 + chain"),
        slow("stem", "cuDNN 0 + chain"),
    ],
)
def test_the_libraries_compute_in_true_f32(conduct, log, name, chosen):
    """Beside a chain's time, the suggestions nearly tie, so the earlier one wins."""
    conduct("fastest", "fastest")
    with every_candidate_checked():
        assert_matches_reference(*EXAMPLES[name](), rtol=1e-5, atol=3e-5)
    assert chosen in kernels_in(log())


@pytest.mark.parametrize(
    ("precision", "least", "most"), [slow("tf32", 1e-5, 1e-3), ("f16", 1e-5, 2e-3), slow("bf16", 1e-3, 2e-2)]
)
def test_the_libraries_take_a_lower_precision_when_it_is_asked_for(conduct, log, precision, least, most):
    conduct("fastest", "fastest")
    body = "c = Conv<pads=[1, 1, 1, 1]>(x, w, b) t = Relu(c) d = Conv(t, v) y = Transpose<perm=[0, 2, 3, 1]>(d)"
    model, feed = network({"x": (1, 16, 8, 8)}, body, w=(128, 16, 3, 3), b=(128,), v=(128, 128, 1, 1))
    with every_candidate_checked():
        assert least < error_on_gpu(model, feed, precision=precision) < most
    assert kernels_in(log())[-2:] == ["cuDNN 1", "cuBLASLt 1"]


def test_no_kernel_overlaps_with_a_library_call(conduct):
    conduct(cublas="fastest")
    model, feed = EXAMPLES["gelu"]()
    session = assert_matches_reference(model, feed)
    assert gpu.kernels_of(session, feed) == 1
    assert count_in_run("overlapping kernels", session, feed) == 0


def test_threads_share_a_library(conduct):
    conduct(cudnn="fastest")
    model, feed = block()
    feeds = [{name: array * (i + 1) for name, array in feed.items()} for i in range(4)]
    sessions = [on_gpu(model), on_gpu(model)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: sessions[i % 2].run(feeds[i]), range(4)))
    reference = load(model)
    for result, own in zip(results, feeds, strict=True):
        assert_same(result, reference.run(own), atol=1e-4)
    assert count_in_run(CONVOLUTIONS, sessions[0], feed) == 1


def test_new_shapes_within_a_range_ask_nothing_of_a_library(conduct, log):
    conduct(cublas="fastest")
    model = parse("g (float[n, 256] x) => (y) { y = MatMul(x, w) }", constants={"w": normal(0, 256, 64, scale=0.1)})
    session = on_gpu(model, shape_ranges={"x": [(62, 256), (64, 256), (66, 256)]})
    log()
    before = emulator_count("cublasLtMatmulAlgoGetHeuristic")
    for rows in (64, 65):
        feed = {"x": normal(rows, rows, 256)}
        assert_same(session.run(feed), load(model).run(feed))
        assert count_in_run(PRODUCTS, session, feed) == (rows == 64)
    assert emulator_count("cublasLtMatmulAlgoGetHeuristic") == before
    assert not re.search("compiled|tuned", log())


@pytest.mark.slow
def test_a_verdict_follows_the_library_that_is_installed(conduct, tmp_path):
    libraries = tmp_path / "libraries"
    libraries.mkdir()
    for file in [gpu.EMULATOR, *gpu.TOOLKIT.glob("libnvrtc*")]:
        (libraries / file.name).symlink_to(file)

    def run():
        settings = {"STROP_CUDA_TUNE": "1", "STROP_CUDA_LIBRARIES": str(libraries), "XDG_CACHE_HOME": str(tmp_path)}
        return in_new_process(tmp_path, layer(), **settings).stderr

    def install():
        shutil.copy(FOLDER / "libcublasLt.so.13", libraries)

    conduct(cublas="slowest")
    assert "Strop's own kernels run in place of cuBLASLt's: cuBLASLt is missing" in run()
    assert "tuned" not in run()
    install()
    assert re.search("loaded cuBLASLt.*tuned", run(), re.DOTALL)
    assert not re.search("cuBLASLt|cuDNN|tuned|compiled", run())

    conduct(cublas="fastest")
    install()
    assert "chose cuBLASLt" in run()
    text = run()
    assert "tuned" not in text
    assert kernels_in(text) == ["cuBLASLt 1"]
    (libraries / "libcublasLt.so.13").unlink()
    assert "cuBLASLt" not in kernels_in(run())[0]


def test_nvtx_ranges_name_the_users_nodes(tmp_path):
    needs("libnvtx_printer.so", "InitializeInjectionNvtx2")
    model, feed = network({"x": (4, 8)}, "a = Abs(x) y = Softmax(a)")
    for node, name in zip(model.graph.node, ["size", "shares"], strict=True):
        node.name = name
    script = f"""for _ in range(2):
    session.run(feed)
print("profile", flush=True)
strop.profile({str(tmp_path / "model.onnx")!r}, device="cuda", warmup=0, runs=3)
"""
    tool = {"NVTX_INJECTION64_PATH": str(FOLDER / "libnvtx_printer.so"), "STROP_CUDA_TUNE": "0"}
    runs, profile = in_new_process(tmp_path, (model, feed), script, **tool).stdout.split("profile\n")
    step = r"  Softmax: (size, shares|shares, size) \(.+\) \[1\]\nStrop run \[1\]\n"
    assert re.fullmatch(step + r"Strop run \[0\]\n", runs)
    assert len(re.findall(step, profile)) >= 3

"""Arrays on the GPU in and out of a session, from Python, C and C++."""

import ctypes as c
import gc
import os
import pickle
import subprocess
import weakref
from pathlib import Path
from types import SimpleNamespace

import foreign
import gpu
import numpy as np
import onnx
import pytest
import strop
from foreign import Array, View, emulated, in_new_process, new_stream
from gpu import emulator_count, on_gpu
from numpy.testing import assert_array_equal
from support import PROGRAM, ROOT, load, parse

NEGATE = parse("g (float[n, m] x) => (y) { y = Neg(x) }")
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def session():
    return on_gpu(NEGATE)


@pytest.mark.parametrize("major", [0, 1])
@pytest.mark.parametrize("offset", [0, 8, 3])
def test_an_array_on_the_gpu_gives_one(session, major, offset):
    x = Array(X, major=major, offset=offset)
    y = session.run({"x": x})["y"]
    assert (x.streams_asked, x.lent) == ([1], 0)
    assert (type(y), y.shape, y.dtype, y.device) == (strop.DeviceArray, (2, 3), np.float32, "cuda:0")
    assert repr(y) == "<DeviceArray float32[2, 3] on cuda:0>"
    # The run has finished, so a stream that was told nothing finds the result.
    assert_array_equal(foreign.read(View(y, -1).address, np.float32, X.shape, new_stream()), -X)


def test_outputs_go_where_they_are_asked(session):
    assert_array_equal(session.run({"x": Array(X)}, outputs_on_device=False)["y"], -X)
    y = session.run({"x": X}, outputs_on_device=True)["y"]
    assert_array_equal(y.numpy(), -X)
    assert_array_equal(session.run_async({"x": y}).result()["y"].numpy(), X)
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(y)


@emulated
def test_nothing_crosses_to_the_host(session):
    x = Array(X)
    before = emulator_count("bytes to host"), emulator_count("bytes to device")
    y = session.run({"x": session.run({"x": x})["y"]})["y"]
    assert (emulator_count("bytes to host"), emulator_count("bytes to device")) == before
    assert_array_equal(y.numpy(), X)


@pytest.mark.parametrize("has_stream", [False, True])
def test_what_the_host_knows_and_what_passes_through_arrive_on_the_gpu(has_stream):
    text = """g (float[n, m] x) => (size, fixed, x, y, again, words) {
        size = Shape(x)  y = Neg(x)  again = Identity(y)  words = Constant<value_strings=["a"]>() }"""
    session = on_gpu(parse(text, constants={"fixed": X}), fallback=True)
    stream = new_stream() if has_stream else None
    outputs = session.run({"x": Array(X)}, stream=stream)
    assert outputs.pop("words").tolist() == ["a"]
    addresses = {name: View(array, -1).address for name, array in outputs.items()}
    assert len(set(addresses.values())) == len(addresses)
    for name, expected in {"size": np.array(X.shape), "fixed": X, "x": X, "y": -X, "again": -X}.items():
        found = foreign.read(addresses[name], expected.dtype, expected.shape, stream or new_stream())
        assert_array_equal(found, expected, name)


def test_an_input_that_decides_a_shape_may_be_on_the_gpu():
    session = on_gpu(parse("g (float[2, 3] x, int64[2] to) => (y) { r = Reshape(x, to)  y = Neg(r) }"))
    assert_array_equal(session.run({"x": X, "to": Array(np.array([3, 2]))})["y"].numpy(), -X.reshape(3, 2))


@pytest.mark.parametrize(
    "array", [np.array(2.5, np.float16), np.zeros((0, 3), np.int64), np.array([True, False]), np.arange(3, dtype="u1")]
)
def test_types_and_shapes_are_kept(array):
    session = on_gpu(parse("g (x) => (x) {}"))
    x = session.run({"x": Array(array)})["x"]
    for found in (x.numpy(), View(x, None).numpy()):
        assert_array_equal(found, array, strict=True)


@pytest.mark.parametrize(
    ("spell", "handle"),
    [
        (int, None),
        (int, 0),
        (int, 2),
        (lambda handle: SimpleNamespace(cuda_stream=handle), None),
        (lambda handle: SimpleNamespace(ptr=handle), None),
        (lambda handle: SimpleNamespace(__cuda_stream__=lambda: (0, handle)), None),
    ],
)
def test_a_run_is_on_the_callers_stream(session, spell, handle):
    x, stream = Array(X), new_stream() if handle is None else handle
    y = session.run({"x": x}, stream=spell(stream))["y"]
    assert x.streams_asked == [stream if handle is None else 1]
    assert_array_equal(foreign.read(View(y, -1).address, np.float32, X.shape, stream or 1), -X)


@emulated
def test_runs_on_a_stream_do_not_wait_and_keep_their_order():
    session, streams = on_gpu(NEGATE), [new_stream(), new_stream()]
    foreign.finish()
    before = emulator_count("kernels")
    results = [Array(X)]
    for step in range(6):
        results.append(session.run({"x": results[-1]}, stream=streams[step % 2])["y"])
    assert emulator_count("kernels") == before
    for step in (6, 1, 3):
        assert_array_equal(results[step].numpy(), X * (-1) ** step)


@emulated
def test_the_producer_is_kept_until_the_gpu_has_read_it():
    session, stream, x = on_gpu(NEGATE), new_stream(), Array(X)
    y = session.run({"x": x}, stream=stream)["y"]
    session.run({"x": X}, stream=stream, outputs_on_device=True)
    assert x.lent == 1
    assert_array_equal(y.numpy(), -X)
    session.run({"x": X})
    assert x.lent == 0

    x = Array(X)
    y = session.run({"x": x}, stream=stream)["y"]
    del session
    assert x.lent == 0
    assert_array_equal(y.numpy(), -X)


def test_a_result_keeps_its_stream(session):
    stream = type("Stream", (), {"ptr": new_stream()})()
    y, alive = session.run({"x": X}, stream=stream, outputs_on_device=True)["y"], weakref.ref(stream)
    del stream
    assert alive()
    del y
    assert not alive()


@pytest.mark.parametrize(("options", "name"), [({}, b"dltensor"), ({"max_version": (1, 0)}, b"dltensor_versioned")])
def test_a_consumer_waits_for_the_result_and_the_free_for_the_consumer(session, options, name):
    producing, consuming = new_stream(), new_stream()
    view = View(session.run({"x": X}, stream=producing, outputs_on_device=True)["y"], consuming, **options)
    gc.collect()
    assert view.name == name
    copy = Array(np.zeros_like(X))
    foreign.finish(copy.stream)
    foreign.call("cuMemcpyDtoDAsync_v2", copy.address, view.address, X.nbytes, consuming)
    view.close()
    foreign.finish(producing)
    assert_array_equal(foreign.read(copy.address, np.float32, X.shape, consuming), -X)


def test_a_consumers_write_is_seen(session):
    y = session.run({"x": Array(X)})["y"]
    view = View(y, new_stream())
    foreign.write(view.address, 2 * X, view.stream)
    assert_array_equal(session.run({"x": y})["y"].numpy(), -2 * X)
    foreign.write(view.address, 3 * X, view.stream)
    assert_array_equal(y.numpy(), 3 * X)
    view.close()


def test_a_consumer_can_ask_for_a_copy(session):
    y = session.run({"x": Array(X)})["y"]
    assert_array_equal(np.from_dlpack(y, device="cpu"), -X)
    copy = View(y, None, copy=True)
    assert copy.address != View(y, None, copy=False).address
    assert_array_equal(copy.numpy(), -X)
    for options in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 1)}):
        with pytest.raises(BufferError, match="cuda:0"):
            y.__dlpack__(**options)
    with pytest.raises(ValueError, match="stream"):
        y.__dlpack__(stream=0)


def test_the_stride_of_an_axis_of_one_means_nothing(session):
    assert_array_equal(session.run({"x": Array(X[:1], strides=(77, 1))})["y"].numpy(), -X[:1])


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (X, {"strides": (1, 2)}, r"input 'x': .*strides \[1, 2\].*contiguous"),
        (X, {"ordinal": 1}, "input 'x': it is on cuda:1, but is needed on cuda:0"),
        (X, {"major": 2}, "no capsule of DLPack 1"),
        (X.astype(np.int32), {}, "input 'x' is int32"),
    ],
)
def test_an_array_that_cannot_be_read_is_refused(session, array, options, message):
    with pytest.raises(strop.Error, match=message):
        session.run({"x": Array(array, **options)}, stream=new_stream())


def test_a_stream_that_cannot_be_used_is_refused(session):
    for stream in ("default", -1, True):
        with pytest.raises(strop.Error, match="a stream is CUDA's handle"):
            session.run({"x": X}, stream=stream)
    stream = new_stream()
    foreign.call("cuStreamBeginCapture_v2", stream, 2)
    try:
        with pytest.raises(strop.Error, match="capturing"):
            session.run({"x": X}, stream=stream)
    finally:
        foreign.call("cuStreamEndCapture", stream, c.byref(c.c_void_p()))


def test_a_session_on_the_cpu_takes_nothing_of_a_gpu(session):
    on_cpu = load(NEGATE)
    with pytest.raises(strop.Error, match=r"input 'x'.*it is on cuda:0"):
        on_cpu.run({"x": session.run({"x": Array(X)})["y"]})
    for options in ({"stream": 1}, {"outputs_on_device": True}):
        with pytest.raises(strop.Error, match="needs a session on a GPU"):
            on_cpu.run({"x": X}, **options)
    assert set(on_cpu.device_memory.values()) == {0}


def test_a_pickle_keeps_the_options():
    session = on_gpu(NEGATE, max_device_memory=100_000, shape_ranges={"x": [(2, 3)] * 3})
    copy = pickle.loads(pickle.dumps(session))
    assert copy.device_memory == session.device_memory
    assert copy.device_memory["arenas"] > 0
    with pytest.raises(strop.Error, match="limit"):
        copy.run({"x": np.zeros((200, 300), np.float32)})


WHICH_NVRTC = """
    import ctypes, os, sys
    {before}
    strop.Session({model!r}, device="cuda")
    names = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(ctypes.CDLL({name!r}, os.RTLD_NOLOAD).nvrtcVersion, names)
    print(names[0].decode(), end="")
"""


@emulated
@pytest.mark.parametrize("case", ["wheel", "wheel for CUDA 12", "loaded"])
def test_nvrtc_is_found_in_the_wheels_unless_it_is_loaded(tmp_path, case):
    nvrtc = next(
        path
        for folder in os.environ["STROP_CUDA_LIBRARIES"].split(":")
        for path in sorted(Path(folder).glob("libnvrtc.so.1?"))
    )
    folders = {"wheel": "nvidia/cu13/lib", "wheel for CUDA 12": "nvidia/cuda_nvrtc/lib", "loaded": "torch/lib"}
    for folder in {folders[case], folders["wheel for CUDA 12"]}:
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / nvrtc.name).symlink_to(nvrtc)
    expected = str(tmp_path / folders[case] / nvrtc.name)
    before = f"sys.path.append({str(tmp_path)!r})" + (f"; ctypes.CDLL({expected!r})" if case == "loaded" else "")
    code = WHICH_NVRTC.format(before=before, model=NEGATE.SerializeToString(), name=nvrtc.name)
    assert in_new_process(code, STROP_CUDA_LIBRARIES=None, LD_LIBRARY_PATH=str(gpu.EMULATOR.parent)) == expected


def test_the_c_and_cpp_interfaces(tmp_path):
    onnx.save(parse("g (float[n] x) => (y, size) { y = Neg(x)  size = Shape(x) }"), tmp_path / "model.onnx")
    folders = [PROGRAM.parent] if gpu.IS_REAL else [PROGRAM.parent, gpu.EMULATOR.parent]
    flags = [flag for folder in folders for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
    source, program = ROOT / "tests/python/cuda/cpp_checks.cpp", tmp_path / "checks"
    compiler = ["c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'include'}"]
    subprocess.run([*compiler, source, "-o", program, *flags, "-lstrop", "-l:libcuda.so.1"], check=True)
    subprocess.run([program, tmp_path / "model.onnx"], check=True)

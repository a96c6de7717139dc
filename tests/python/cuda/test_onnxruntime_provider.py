"""`CUDAExecutionProvider`, and values on the GPU, in `strop.onnxruntime`."""

import json
import pickle
from pathlib import Path

import foreign
import numpy as np
import pytest
import strop.onnxruntime as ort
from foreign import Array, View, emulated, in_new_process, new_stream
from gpu import emulator_count
from numpy.testing import assert_array_equal
from strop.onnxruntime.capi.onnxruntime_pybind11_state import Fail
from support import parse

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
MODEL = parse("g (float[n, m] x) => (y, z) { y = Neg(x)  z = Add(x, x) }").SerializeToString()
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)

pytestmark = pytest.mark.filterwarnings("error")


def start(**options):
    return ort.InferenceSession(MODEL, providers=[(CUDA, options), CPU])


def holds_memory(session):
    session.run(None, {"x": X})
    return session._sess.device_memory["held"] > 0


def test_the_provider_is_available_and_gives_arrays_on_the_host():
    assert (ort.get_available_providers(), ort.get_device()) == ([CUDA, CPU], "GPU")
    session = start(device_id=0, cudnn_conv_algo_search="HEURISTIC")
    assert session.get_providers() == [CUDA, CPU]
    for x in (X, ort.OrtValue.ortvalue_from_numpy(X, "cuda", 0)):
        assert_array_equal(session.run(None, {"x": x}), [-X, 2 * X])
    assert holds_memory(session)


def test_the_first_provider_decides_and_can_be_changed():
    for providers in (None, [CPU, CUDA]):
        session = ort.InferenceSession(MODEL, providers=providers)
        assert not holds_memory(session)
    session.set_providers([CUDA], [{"device_id": "0"}])
    assert holds_memory(session)
    session.set_providers([CPU])
    assert (session.get_providers(), holds_memory(session)) == ([CPU], False)
    options = ort.SessionOptions()
    options.add_provider(CUDA, {})
    assert holds_memory(ort.InferenceSession(MODEL, options))


def test_options():
    assert start()._sess._options["precision"] == "f32"
    session = start(use_tf32=True, gpu_mem_limit="100000", user_compute_stream=str(new_stream()))
    copy = pickle.loads(pickle.dumps(session))
    for each, has_stream in ((session, "1"), (copy, "0")):
        found = each.get_provider_options()[CUDA]
        assert (found["gpu_mem_limit"], found["has_user_compute_stream"]) == ("100000", has_stream)
        assert each._sess._options["precision"] == "tf32"
    with pytest.raises(Fail, match="its limit is"):
        copy.run(None, {"x": np.zeros((200, 300), np.float32)})
    with pytest.warns(UserWarning, match="ignores the option gpu_external_alloc"):
        start(gpu_external_alloc="64")
    with pytest.raises(ValueError, match="device_id"):
        start(device_id="first")


@emulated
def test_where_cuda_cannot_run_the_warning_says_why():
    code = f"""
        import warnings, strop.onnxruntime as ort
        with warnings.catch_warnings(record=True) as caught:
            session = ort.InferenceSession({MODEL!r}, providers=[{CUDA!r}])
        print(ort.get_available_providers(), session.get_providers(), ort.get_device(), caught[0].message)
    """
    printed = in_new_process(code, EMULATOR_DEVICES="0")
    assert printed.startswith(f"{[CPU]} {[CPU]} CPU Specified provider '{CUDA}' is not in available provider names")
    assert "the driver finds no GPU" in printed


def test_a_value_on_the_gpu():
    value = ort.OrtValue.ortvalue_from_numpy(X.T, "cuda", 0)
    assert (value.device_name(), value.shape(), value.data_type()) == ("cuda", [3, 2], "tensor(float)")
    assert (value.is_tensor(), value.tensor_size_in_bytes(), value.__dlpack_device__()) == (True, 24, (2, 0))
    address = value.data_ptr()
    assert_array_equal(value.numpy(), X.T)
    for source in (2 * X, ort.OrtValue.ortvalue_from_shape_and_type([6], np.float32, "cuda", 0)):
        value.update_inplace(source)
        assert_array_equal(foreign.read(address, np.float32, 6, new_stream()), np.ravel(source))
    assert View(value, None).address == address
    with pytest.raises(RuntimeError, match="cannot replace"):
        value.update_inplace(X[0])
    with pytest.raises(RuntimeError, match="no cuda:99"):
        ort.OrtValue.ortvalue_from_numpy(X, "cuda", 99)


def test_a_value_shares_another_librarys_array():
    x = Array(X)
    value = ort.OrtValue.from_dlpack(x)
    assert (value.data_ptr(), x.lent) == (x.address, 1)
    assert_array_equal(start().run(["y"], {"x": value}), [-X])
    del value
    assert x.lent == 0


def test_outputs_are_bound_to_either_side():
    session = start()
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cuda")
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == ["cuda", "cpu"]
    assert_array_equal(binding.copy_outputs_to_cpu(), [-X, 2 * X])

    on_gpu, on_cpu = ort.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32, "cuda", 0), np.empty_like(X)
    binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    binding.bind_ortvalue_output("y", on_gpu)
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(on_cpu))
    session.run_with_iobinding(binding)
    assert_array_equal([on_gpu.numpy(), on_cpu], [X, -2 * X])

    binding.bind_cpu_input("x", X[:1])
    with pytest.raises(RuntimeError, match=r"is bound to float32\[2, 3\]"):
        session.run_with_iobinding(binding)
    with pytest.raises(RuntimeError, match="does not run there"):
        binding.bind_output("y", "cuda", 1)


def bind_addresses(session):
    binding, x, y = session.io_binding(), Array(X), Array(X)
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, x.address)
    binding.bind_output("y", "cuda", 0, np.float32, X.shape, y.address)
    binding.synchronize_inputs()
    return binding, x, y


@pytest.mark.parametrize("has_stream", [False, True])
def test_addresses_are_read_and_written_at_each_run(has_stream):
    stream = new_stream() if has_stream else foreign.DEFAULT_STREAM
    session = start(user_compute_stream=str(stream)) if has_stream else start()
    binding, x, y = bind_addresses(session)
    for factor in (2, 3):
        foreign.write(x.address, factor * X, stream)
        session.run_with_iobinding(binding)
        assert_array_equal(foreign.read(y.address, np.float32, X.shape, new_stream()), -factor * X)


@emulated
def test_a_run_on_the_users_stream_need_not_wait():
    stream, options = new_stream(), ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    session = start(user_compute_stream=str(stream))
    binding, _, y = bind_addresses(session)
    before = emulator_count("kernels"), emulator_count("bytes to host")
    session.run_with_iobinding(binding, options)
    assert (emulator_count("kernels"), emulator_count("bytes to host")) == before
    assert_array_equal(foreign.read(y.address, np.float32, X.shape, stream), -X)


def test_a_profile_names_the_provider(tmp_path):
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=tmp_path / "profile")
    session = ort.InferenceSession(MODEL, options, [CUDA])
    session.run(None, {"x": ort.OrtValue.ortvalue_from_numpy(X, "cuda")})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert {event["args"]["provider"] for event in events if event["cat"] == "Node"} == {CUDA}

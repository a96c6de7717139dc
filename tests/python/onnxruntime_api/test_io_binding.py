"""`OrtValue` and `IOBinding`."""

# ruff: noqa: F401, F811 (the fixtures are imported)

import numpy as np
import onnx
import pytest
import strop.onnxruntime as ours
from both_engines import X, ort, start
from support import assert_same


def test_a_value_shares_its_array(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 2], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr(), value.tensor_size_in_bytes()) == ("cpu", array.ctypes.data, 16)
    assert (value.has_value(), value.is_tensor(), value.is_tensor_sequence()) == (True, True, False)
    value.update_inplace(X.T)
    assert_same([array, value.numpy(), np.asarray(value)], [X.T] * 3)
    with pytest.raises(RuntimeError):
        value.update_inplace(X[0])
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(np.array(["text"]))


def test_other_ways_to_make_a_value(ort):
    for element_type in (np.int64, onnx.TensorProto.INT64):
        value = ort.OrtValue.ortvalue_from_shape_and_type([3, 0], element_type)
        assert (value.shape(), value.data_type()) == ([3, 0], "tensor(int64)")
    array = X.copy()
    for source in (array, array.__dlpack__()):
        assert ort.OrtValue.from_dlpack(source).data_ptr() == array.ctypes.data
    assert_same(np.from_dlpack(ort.OrtValue.ortvalue_from_numpy(array)), X)
    bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.ones(2, np.uint16), onnx.TensorProto.BFLOAT16)
    assert bits.data_type() == "tensor(bfloat16)"


def test_runs_take_values(ort):
    session, value = start(ort), ort.OrtValue.ortvalue_from_numpy(X)
    assert_same(session.run(["z"], {"x": value}), [-X])
    (negated,) = session.run_with_ort_values(["z"], {"x": value})
    assert_same(
        [output.numpy() for output in session.run_with_ort_values(None, {"x": negated})], [np.maximum(-X, 0), X]
    )


def test_a_sequence_passes_from_run_to_run_as_a_value(ort):
    split = start(ort, "g (float[2, 2] x) => (seq(float[1, 2]) s) { s = SplitToSequence(x) }")
    join = start(ort, "g (seq(float[1, 2]) s) => (float[2, 2] y) { y = ConcatFromSequence<axis = 0>(s) }")
    (rows,) = split.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert (rows.is_tensor_sequence(), rows.is_tensor(), rows.data_type()) == (True, False, "seq(tensor(float))")
    assert_same(join.run_with_ort_values(None, {"s": rows})[0].numpy(), X)


def test_addresses_are_read_and_written_at_each_run(ort):
    session, x, z = start(ort), X.copy(), np.zeros_like(X)
    binding = ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output(
        name="z",
        device_type="cpu",
        device_id=0,
        element_type=onnx.TensorProto.FLOAT,
        shape=[2, 2],
        buffer_ptr=z.ctypes.data,
    )
    binding.bind_output("y")
    for factor in (1, -2):
        x[...] = X * factor
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_same(z, -x)
        copies = binding.copy_outputs_to_cpu()
        assert_same(copies, [-x, np.maximum(x, 0)])
    assert binding.get_outputs()[0].data_ptr() == z.ctypes.data
    assert not np.shares_memory(copies[0], z)


def test_an_output_can_be_the_next_input(ort):
    session = start(ort)
    binding, target = session.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32)
    binding.bind_cpu_input("x", X)
    binding.bind_output("z", "cpu")
    session.run_with_iobinding(binding)
    (first,) = binding.get_outputs()
    first = ort.OrtValue.ortvalue_from_numpy(first.numpy().copy())
    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", first)
    binding.bind_ortvalue_output("z", target)
    session.run_with_iobinding(binding)
    assert_same([first.numpy(), target.numpy()], [-X, X])


def test_faults_of_a_binding(ort):
    session, small = start(ort), np.zeros((1, 2), np.float32)
    binding = session.io_binding()
    with pytest.raises(RuntimeError):
        binding.bind_cpu_input("other", X)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    with pytest.raises(ValueError, match="shape"):
        binding.bind_output("y", buffer_ptr=small.ctypes.data)
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    assert not small.any()
    with pytest.raises(ValueError, match="session"):
        start(ort).run_with_iobinding(binding)


@pytest.mark.parametrize(
    ("device", "shape", "address", "message"),
    [("cann", [2, 2], 64, "cann"), ("cpu", [2, 2], 0, "null"), ("cpu", [-1, 2], 64, "negative")],
)
def test_ours_refuses_memory_that_it_cannot_read(device, shape, address, message):
    with pytest.raises(RuntimeError, match=message):
        start(ours).io_binding().bind_input("x", device, 0, np.float32, shape, address)

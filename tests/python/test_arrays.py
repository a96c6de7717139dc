"""Values cross between Python and the engine unchanged."""

import gc
import subprocess
import sys
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import strop
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from onnx import TensorProto, helper
from support import assert_same, load, parse

NUMERIC_TYPES = [code for code in TensorProto.DataType.values() if code not in (0, TensorProto.STRING)]


def passthrough(type_proto):
    """A function that sends one value through a model whose input is its output."""
    port = helper.make_value_info("x", type_proto)
    session = load(helper.make_model(helper.make_graph([], "g", [port], [port])))
    return lambda value: session.run({"x": value})["x"]


def tensor_type(code):
    return helper.make_tensor_type_proto(code, None)


FLOATS = tensor_type(TensorProto.FLOAT)


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("code", NUMERIC_TYPES, ids=TensorProto.DataType.Name)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)], ids=str)
def test_every_element_type(code, shape):
    array = np.resize([1, 0, -1, 1, 1], shape).astype(helper.tensor_dtype_to_np_dtype(code))
    result = passthrough(tensor_type(code))(array)
    assert (result.dtype, result.shape, result.tobytes()) == (array.dtype, array.shape, array.tobytes())


@given(st.data())
def test_any_view(data):
    shape = data.draw(hnp.array_shapes(min_dims=1, max_dims=4))
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    array = np.asarray(array[data.draw(hnp.basic_indices(shape))])
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    send = passthrough(FLOATS)
    assert_same(send(array), array, 0, 0)
    assert_same(send(OnlyDlpack(array)), array, 0, 0)


@pytest.mark.parametrize(
    "array",
    [
        np.array([1, 1, 1], ">f4"),
        np.frombuffer(np.ones(3, np.float32).tobytes(), np.float32),
        np.frombuffer(b"\0" + np.ones(3, np.float32).tobytes(), np.float32, offset=1),
        np.broadcast_to(np.float32(1), 3),
    ],
    ids=["byte-swapped", "read-only", "unaligned", "broadcast"],
)
def test_awkward_memory(array):
    assert_same(passthrough(FLOATS)(array), np.ones(3, np.float32))


def test_spare_bits_are_ignored():
    bools = passthrough(tensor_type(TensorProto.BOOL))(np.uint8([0, 2, 255]).view(bool))
    assert bools.view(np.uint8).tolist() == [0, 1, 1]
    nibbles = passthrough(tensor_type(TensorProto.INT4))(np.int8([-1, 7]).view(ml_dtypes.int4))
    assert nibbles.view(np.uint8).tolist() == [15, 7]


def test_dense_arrays_are_not_copied_by_numpy():
    send, array = passthrough(FLOATS), np.ones(1 << 20, np.float32)
    tracemalloc.start()
    try:
        send(array)
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 10
    finally:
        tracemalloc.stop()


def test_outputs_belong_to_the_caller():
    text = "g (float[2] x) => (float[2] a, float[2] b, float[2] w) { a = Identity(x) b = Identity(x) }"
    session, x = load(parse(text, constants={"w": np.float32([3, 4])})), np.float32([1, 2])
    first = session.run({"x": x})
    first["a"][:] = first["w"][:] = 0
    second = session.run({"x": x})
    del session
    gc.collect()
    assert [array.tolist() for array in (x, first["b"], second["a"], second["w"])] == [[1, 2]] * 3 + [[3, 4]]


def test_a_run_keeps_no_reference_to_its_input():
    send, array = passthrough(FLOATS), np.ones(3, np.float32)
    before = sys.getrefcount(array)
    send(array)
    send(OnlyDlpack(array))
    assert sys.getrefcount(array) == before


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()])
def test_strings(dtype):
    words = [["", "a\0b"], ["卷积", "x" * 100]]
    result = passthrough(tensor_type(TensorProto.STRING))(np.array(words, dtype).T)
    assert (result.dtype, result.T.tolist()) == (object, words)


def test_bytes_that_are_not_utf8_survive():
    send = passthrough(tensor_type(TensorProto.STRING))
    assert send(send(np.array([b"a\xff"], object)))[0].encode(errors="surrogateescape") == b"a\xff"


def test_plain_numbers_take_the_declared_type():
    assert_same(passthrough(FLOATS)([[1, 2.5]]), np.float32([[1, 2.5]]))
    assert_same(passthrough(tensor_type(TensorProto.INT32))(7), np.int32(7))


@pytest.mark.parametrize("value", [[1.5], [300], np.int64(1), [[1], [1, 2]], object(), np.array([1], "M8[s]")], ids=str)
def test_values_that_would_change_are_refused(value):
    with pytest.raises(strop.Error, match="input 'x'"):
        passthrough(tensor_type(TensorProto.UINT8))(value)


def test_sequences_are_lists():
    send = passthrough(helper.make_sequence_type_proto(FLOATS))
    items = [np.float32([1]), np.float32([[2, 3]])]
    assert_same(send(items), items)
    assert send([]) == []
    with pytest.raises(strop.Error, match="float32 and float64"):
        send([np.float32([1]), np.float64([1])])


def test_an_empty_optional_is_none():
    send = passthrough(helper.make_optional_type_proto(FLOATS))
    assert send(None) is None
    assert_same(send(np.float32([1])), np.float32([1]))


@pytest.mark.parametrize(("key", "value"), [(TensorProto.INT64, {3: 0.5, -1: 2}), (TensorProto.STRING, {"a": 0.5})])
def test_maps_are_dicts(key, value):
    assert passthrough(helper.make_map_type_proto(key, FLOATS))(value) == value


def test_common_types_need_neither_ml_dtypes_nor_onnx():
    model = parse("g (float[1] x) => (float[1] y) { y = Relu(x) }").SerializeToString()
    script = f"""
import sys, strop
assert strop.Session({model!r}).run({{"x": [2]}})["y"] == 2
assert not {{"ml_dtypes", "onnx"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(strop.__file__).parents[1], check=True)

"""A file that is not a sound model gets one clear error, and an odd but sound one works."""

import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
import strop
import support
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

WEIGHTS = np.arange(512, dtype=np.float32)
FEED = {"x": np.ones(512, np.float32)}


def small_model():
    return support.parse("g (float[512] x) => (float[512] y) { a = Add(x, w) y = Neg(a) }", constants={"w": WEIGHTS})


def save_with_external_data(folder):
    folder.mkdir(exist_ok=True)
    onnx.save(small_model(), folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    return folder / "model.onnx"


def assert_works(model):
    np.testing.assert_array_equal(support.run_strop(model, FEED)["y"], -(WEIGHTS + 1))


def pytorch_checkpoint():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return file.getvalue()


OTHER_FILES = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 123\n",
    "HTML": b"\n<!DOCTYPE html>\n<html><body>404</body></html>",
    "text file": b'{"error": "Entry not found"}',
    "PyTorch checkpoint": pytorch_checkpoint(),
    "pickle": pickle.dumps({"weights": [1.0]}, protocol=4),
    "safetensors": (2).to_bytes(8, "little") + b'{"w": {}}',
    "truncated": small_model().SerializeToString()[:1000],
    "corrupt": bytes(100),
}


@pytest.mark.parametrize("cause", OTHER_FILES)
def test_the_error_names_the_file_and_what_it_is(tmp_path, cause):
    path = tmp_path / "model.onnx"
    path.write_bytes(OTHER_FILES[cause])
    with pytest.raises(strop.Error) as error:
        support.load(path)
    assert str(path) in str(error.value)
    assert cause in str(error.value).replace(str(path), "")
    assert cause in support.run_program("inspect", path, status=2).stderr.replace(str(path), "")


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(strop.Error, match="No such file"):
        support.load(tmp_path / "absent.onnx")
    with pytest.raises(strop.Error, match="is a folder"):
        support.load(tmp_path)


@given(st.lists(st.tuples(st.integers(-60, 60), st.integers(0, 255)), min_size=1, max_size=4))
def test_damaged_bytes_load_or_raise(changes):
    damaged = bytearray(small_model().SerializeToString())
    for position, value in changes:
        damaged[position] = value
    try:
        outcome = support.run_strop(bytes(damaged), FEED)
    except strop.Error as error:
        outcome = str(error)
    assert isinstance(outcome, dict) or outcome


def test_external_data_must_be_there_and_whole(tmp_path):
    path = save_with_external_data(tmp_path)
    assert_works(path)
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(strop.Error, match=r"tensor 'w'.*'weights.bin' is truncated"):
        support.load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(strop.Error, match=r"tensor 'w'.*'weights.bin' is missing"):
        support.load(path)


def test_external_data_cannot_link_out_of_the_folder(tmp_path):
    path = save_with_external_data(tmp_path / "model")
    (path.parent / "weights.bin").rename(tmp_path / "elsewhere")
    (path.parent / "weights.bin").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(strop.Error, match="outside the model's folder"):
        support.load(path)


def test_a_session_outlives_its_files(tmp_path):
    session = support.load(save_with_external_data(tmp_path))
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
        file.unlink()
    np.testing.assert_array_equal(session.run(FEED)["y"], -(WEIGHTS + 1))


def test_nodes_may_be_out_of_order_but_not_in_a_cycle():
    model = small_model()
    model.graph.node.reverse()
    assert_works(model)
    model.graph.node[1].input[0] = "y"
    with pytest.raises(strop.Error, match="cycle"):
        support.load(model)


@pytest.mark.parametrize("dims", [[2**62, 4], [2**62], [-1], [513], [1] * 33])
def test_a_tensor_of_an_impossible_size_is_named(dims):
    model = small_model()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(strop.Error, match="tensor 'w'"):
        support.load(model)


def test_a_sparse_tensor_cannot_pass_the_memory_limit():
    model = small_model()
    values, indices = numpy_helper.from_array(WEIGHTS[:1], "s"), numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**50]))
    with pytest.raises(strop.Error, match=r"sparse tensor 's'.*memory limit"):
        support.load(model)


@pytest.mark.parametrize("number", sorted(helper.get_all_tensor_dtypes()))
def test_typed_fields_and_raw_data_are_written_back_alike(tmp_path, number):
    values = [b"a", b"", b"bc", b"d", b"e"] if number == onnx.TensorProto.STRING else [1, 1, 0.5, 1, 1]
    typed = helper.make_tensor("typed", number, [5], np.array(values).astype(helper.tensor_dtype_to_np_dtype(number)))
    expected = numpy_helper.to_array(typed)
    tensors = [typed, numpy_helper.from_array(expected, "raw")]
    outputs = [helper.make_tensor_value_info(tensor.name, number, [5]) for tensor in tensors]
    onnx.save(helper.make_model(helper.make_graph([], "g", [], outputs, tensors)), tmp_path / "model.onnx")
    support.run_program("optimize", tmp_path / "model.onnx", tmp_path / "model.onnx", "--level", "none", "--no-verify")
    written = onnx.load(tmp_path / "model.onnx").graph.initializer
    assert [numpy_helper.to_array(tensor).tolist() for tensor in written] == [expected.tolist()] * 2

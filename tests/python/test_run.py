"""`strop run`, and the program's help."""

import json
import re

import numpy as np
import onnx
import pytest
import strop
from onnx import numpy_helper
from PIL import Image
from support import assert_same, parse, run_program

A = np.arange(6, dtype=np.float32).reshape(2, 3)
B = np.float32([1, 0, -1])


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("g (float[n, 3] a, float[3] b) => (float[n, 3] y) { y = Sub(a, b) }"), "model.onnx")


def saved_output(*arguments):
    run_program("run", "model.onnx", *arguments, "--save", "out.npz")
    return np.load("out.npz")["y"]


def test_every_command_has_help_with_an_example():
    commands = re.findall(r"^  (\w+) ", run_program("--help").stdout.split("Commands:")[1], re.MULTILINE)
    assert {"run", "inspect", "bench", "profile"} <= set(commands)
    for command in commands:
        assert f"\n  strop {command} " in run_program(command, "--help").stdout
    assert run_program("--version").stdout == f"strop {strop.__version__}\n"


def test_npy_in_either_order_and_any_lossless_type():
    np.save("a=1.npy", np.asfortranarray(A, np.float64))
    np.save("b.npy", B.astype(np.int8))
    assert_same(saved_output("--input", "a=a=1.npy", "--input", "b=b.npy"), A - B)


def test_npz():
    np.savez_compressed("in.npz", b=B, a=A)
    assert_same(saved_output("--input", "in.npz"), A - B)
    assert_same(strop.run("model.onnx", "in.npz"), {"y": A - B})


@pytest.mark.parametrize("names", [("a", "b"), ("", ""), ("data_0", "data_1")], ids=str)
def test_data_set_folder(tmp_path, names):
    folder = tmp_path / "test_data_set_0"
    folder.mkdir()
    for k, array in enumerate((A, B)):
        onnx.save_tensor(numpy_helper.from_array(array, names[k]), folder / f"input_{k}.pb")
    run_program("run", "model.onnx", "--input", folder, "--save", folder)
    assert_same(numpy_helper.to_array(onnx.load_tensor(folder / "output_0.pb")), A - B)


def test_an_input_must_be_named_once():
    np.save("a.npy", A)
    assert "NAME=FILE" in run_program("run", "model.onnx", "--input", "a.npy", status=2).stderr
    assert "twice" in run_program("run", "model.onnx", "--input", "a=a.npy", "--input", "a=a.npy", status=2).stderr


def test_image():
    onnx.save(parse("g (float[n, 3, h, w] x) => (float[n, 3, h, w] y) { y = Identity(x) }"), "model.onnx")
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    Image.fromarray(pixels).save("photo.png")
    expected = ((pixels / 255 - [0.1, 0.2, -0.3]) / 0.5).transpose(2, 0, 1)[None].astype(np.float32)
    assert_same(saved_output("--input", "photo.png", "--image-mean", "0.1,0.2,-0.3", "--image-std", 0.5), expected)
    assert saved_output("--input", "photo.png", "--shape", "x:1x3x8x8").shape == (1, 3, 8, 8)
    assert "photo.png" in run_program("run", "model.onnx", "--input", "photo.png").stdout


def test_inputs_left_out_are_generated_from_the_seed():
    first = saved_output("--dim", "n=5")
    assert first.shape == (5, 3)
    assert_same(saved_output("--shape", "a:5,3"), first, 0, 0)
    assert_same(strop.run("model.onnx", dims={"n": 5})["y"], first, 0, 0)
    assert not np.array_equal(saved_output("--dim", "n=5", "--seed", 1), first)
    assert "n=1" in run_program("run", "model.onnx").stdout


def test_python_mixes_arrays_and_files(tmp_path):
    np.save("b.npy", B)
    assert_same(strop.run("model.onnx", {"a": A.tolist(), "b": tmp_path / "b.npy"}), {"y": A - B})


def test_outputs_are_summarised():
    np.savez("in.npz", a=np.float32([[2, np.nan, 0], [np.inf, 7, -np.inf]]), b=B)
    process = run_program("run", "model.onnx", "--input", "in.npz", "--json", "result.json")
    assert "y: float32[2, 3]\n  min 1, max 7, mean 3, 1 NaN, 2 infinite\n" in process.stdout
    assert process.stderr == ""
    with open("result.json") as file:
        report = json.load(file)
    assert (report["format"], report["version"]) == ("strop.run", 1)
    summary = {"min": 1, "max": 7, "mean": pytest.approx(3), "nans": 1, "infinities": 2}
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": [2, 3], **summary}]

"""Bad input gives one message that names it: `strop.Error` in Python, and exit status 2 from the program."""

import re

import numpy as np
import onnx
import pytest
import strop
from support import load, parse, run_program

SUM = "g (float[n, 3] left, float[n, 3] right) => (float[n, 3] y) { y = Add(left, right) }"
GOOD = np.ones((2, 3), np.float32)


def assert_refused(arguments, *words):
    process = run_program(*arguments, status=2)
    assert process.stdout == ""
    assert process.stderr.startswith("strop: error: ")
    assert process.stderr.count("strop: ") == 1
    for word in words:
        assert word in process.stderr


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "sum.onnx"
    onnx.save(parse(SUM), path)
    return path


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:40]),
        lambda path: path.write_text("<!DOCTYPE html><title>Not found</title>"),
        lambda path: (path.unlink(), path.mkdir()),
    ],
    ids=["missing", "empty", "truncated", "web-page", "folder"],
)
def test_a_file_that_is_no_model(model, spoil):
    spoil(model)
    for function in (strop.Session, strop.run, strop.inspect, strop.bench, strop.profile):
        with pytest.raises(strop.Error, match=re.escape(model.name)):
            function(model)
    for command in ("run", "inspect", "bench", "profile"):
        assert_refused([command, model], model.name)


def test_unsupported_operators_are_listed_together(tmp_path):
    text = "g (float[1] x) => (float[1] y) { a = acme.Frob(x) y = acme.Twiddle(a) }"
    onnx.save(parse(text, domains={"acme": 1}), tmp_path / "model.onnx")
    with pytest.raises(strop.Error, match=r"(?s)acme\.Frob.*acme\.Twiddle"):
        strop.Session(tmp_path / "model.onnx")
    assert_refused(["run", tmp_path / "model.onnx"], "acme.Frob", "acme.Twiddle")


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"left": GOOD, "rihgt": GOOD}, ["'rihgt'", "'right'"]),
        ({"left": GOOD, "right": np.full((2, 3), 0.1)}, ["'right'", "float32"]),
        ({"left": GOOD, "right": np.full((2, 3), "a")}, ["'right'", "float32"]),
        ({"left": GOOD, "right": np.ones((2, 4), np.float32)}, ["'right'", "[2, 4]", "[n, 3]"]),
        ({"left": GOOD, "right": np.ones(3, np.float32)}, ["'right'", "[3]", "[n, 3]"]),
        ({"left": GOOD, "right": np.ones((5, 3), np.float32)}, ["2", "5"]),
    ],
    ids=["name", "type", "strings", "size", "rank", "sizes-disagree"],
)
def test_a_wrong_input(model, tmp_path, inputs, words):
    session = load(model)
    with pytest.raises(strop.Error) as caught:
        session.run(inputs)
    assert all(word in str(caught.value) for word in words), caught.value
    assert session.run({"left": GOOD, "right": GOOD})["y"].sum() == 12

    for name, array in inputs.items():
        np.save(tmp_path / name, array)
    assert_refused(["run", model, *(f"--input={name}={tmp_path / name}.npy" for name in inputs)], *words)


def test_a_missing_input(model):
    with pytest.raises(strop.Error, match="'right' is missing"):
        load(model).run({"left": GOOD})


@pytest.mark.parametrize(("option", "value"), [("device", "abacus"), ("precision", "f7"), ("threads", 0)])
def test_a_wrong_option(model, option, value):
    with pytest.raises(strop.Error, match=str(value)):
        strop.Session(model, **{option: value})
    assert_refused(["run", model, f"--{option}", value], str(value))


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["--fast"], "--fast"),
        (["--runs", "many"], "many"),
        (["--seconds", "nan"], "--seconds"),
        (["--dim", "m=2"], "'m'"),
        (["--dim", "n"], "--dim"),
        (["--shape", "left:2x4"], "'left'"),
        (["--input", "left=absent.npy"], "absent.npy"),
        (["--log-level", "loud"], "loud"),
    ],
    ids=str,
)
def test_bad_usage(model, arguments, word):
    assert_refused(["bench", model, *arguments], word)


def test_no_command_or_no_model():
    assert_refused([], "inspect")
    assert_refused(["frobnicate"], "'frobnicate'", "inspect")
    assert_refused(["run"], "MODEL")


@pytest.mark.parametrize("option", ["--json", "--save"])
def test_a_result_that_cannot_be_written(model, option):
    assert_refused(["run", model, option, model / "result.npz"], "result.npz")

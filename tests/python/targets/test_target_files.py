"""The format of target files, and what `strop inspect --target` reports."""

import json
import random

import numpy as np
import onnx
import pytest
import strop
from fitting import floats, placed, target
from support import one_node, parse, run_program

CONV, _ = one_node("Conv", [floats(1, 4, 9, 8), floats(6, 4, 3, 1)], [1], strides=[2, 1], auto_pad="VALID")
CHAIN = parse("g (float[n, 8] x) => (float[n, 8] y) { a = Relu(x) b = Sin(a) c = Add(a, b) d = Cos(c) y = Neg(d) }")


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("rank(in0) == 4", True),
        ("rank(all) < 4", False),
        ("squeezed_rank(in0) = 3", True),
        ("type(all) in fp16, float32", True),
        ("type(in0) != float32", False),
        ("dim(in0, -1) * dim(in0, 2) <= 72", True),
        ("dim(in0, 1) % 8 == 0", False),
        ("dim(in0, 7) == 0", True),
        ("2 + 3 * dim(out0, 1) - -1 == 21", True),
        ("(2 + 2) / 8 == 0.5", True),
        ("shape(in1) <= 6", True),
        ("shape(out0) <= shape(in0)", False),
        ("size(in0) > 287 and size(in0) < 289", True),
        ("attr(strides) == 1", False),
        ("attr(strides) in 1, 2", True),
        ("not attr(strides) == 1", True),
        ("attr(group) > 1", True),
        ("attr(group, 1) > 1", False),
        ('attr(auto_pad) == "VALID"', True),
        ("attr(auto_pad) in NOTSET, SAME_UPPER", False),
        ("constant(in1) and constant(in2) and static(in0)", True),
        ("constant(in0)", False),
        ("present(in2)", False),
        ("not present(in2)", True),
        ("value(in1) < 100", True),
        ("value(in1) > 0", False),
        ("value(in0) > 100", True),
        ("not (value(in0) > 100 or rank(in0) == 3)", True),
        ("rank(in0) == 3 or rank(in0) == 4 and rank(in1) == 2", False),
        ("producer(in0) == none and readers(out0) == none", True),
        ("readers(out0) in Relu, Clip", False),
    ],
)
def test_conditions(tmp_path, condition, holds):
    report = placed(CONV, target(tmp_path, f"limit Conv: {condition} else fallback"))
    assert report["fallback"]["nodes"] == (not holds)


def test_a_float_attribute_equals_the_number_as_written(tmp_path):
    model, _ = one_node("LeakyRelu", [floats(3)], alpha=0.1)
    assert placed(model, target(tmp_path, "limit: attr(alpha) == 0.1 else rejected"))["accepted"]


def test_the_worst_outcome_counts_and_says_why(tmp_path):
    limits = ["limit: rank(in0) < 2 else fallback", "limit Conv Gemm: attr(strides) == 1 else rejected"]
    (miss,) = placed(CONV, target(tmp_path, *limits, "limit: rank(in0) < 3 else fallback"))["misses"]
    assert (miss["placement"], miss["reason"]) == ("rejected", "needs attr(strides) == 1, but attr(strides) is 2, 1")


def test_report_has_shares_copies_and_remedies(tmp_path):
    report = placed(CHAIN, target(tmp_path, "fallback: Sin Cos", "rejected: Neg"), dims={"n": 2})
    assert [report[side]["nodes"] for side in ("accelerated", "fallback", "rejected")] == [2, 2, 1]
    assert report["accelerated"]["share"] == pytest.approx(0.4)
    assert [(m["op"], m["remedy"]) for m in report["misses"]] == [("Neg", "lower-neg"), ("Sin", None), ("Cos", None)]
    copies = [(copy["tensor"], copy["to"], copy["bytes"]) for copy in report["copies"]]
    assert copies == [("a", "host", 64), ("b", "accelerator", 64), ("c", "host", 64)]
    assert (report["pieces"], report["accepted"]) == (4, False)


def test_opset_and_free_sizes_are_problems(tmp_path):
    described = target(tmp_path, "opsets: 11 to 13", "shapes: static")
    opset, shapes = placed(CHAIN, described)["problems"]
    assert "opset 21" in opset and "'x' is float32[n, 8]" in shapes
    assert len(placed(CHAIN, described, dims={"n": 1})["problems"]) == 1


def test_constants_are_folded_and_branches_looked_into(tmp_path):
    model = parse(
        """g (float[2] x, bool c) => (float[2] y) { w = Sin(k)
        y = If(c) <then_branch = a () => (float[2] p) { p = Cos(x) },
                   else_branch = b () => (float[2] q) { q = Add(x, w) }> }""",
        constants={"k": np.float32([1, 2])},
    )
    assert [miss["op"] for miss in placed(model, target(tmp_path, "rejected: Sin Cos"))["misses"]] == ["Cos"]


def test_a_file_can_extend_a_shipped_target(tmp_path):
    path = tmp_path / "newer.target"
    path.write_text("strop-target: 1\nextends: rk3588\nopsets: 21\naccelerated: Sin Neg")
    report = placed(CHAIN, path, dims={"n": 1})
    assert (report["name"], report["accepted"], [miss["op"] for miss in report["misses"]]) == ("newer", True, ["Cos"])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffstrop-target: 1\r\naccelerated: Relu Add\r\nfallback: Sin Cos\r\n",
        "strop-target: 1\raccelerated: Relu,\u00a0Add\rfallback: Sin,Cos",
        "# Größe\n\nStrop-Target : 1 # one\nAccelerated:\n\tRelu\n\n  #\n  Add  \nfallback: Sin\nfallback: Cos\n\n",
        "  strop-target: 1\n  accelerated: Relu\n    Add\n  fallback: Sin Cos\n",
    ],
)
def test_files_as_people_write_them(tmp_path, text):
    (tmp_path / "t").write_bytes(text.encode())
    report = placed(CHAIN, tmp_path / "t")
    assert [report[side]["nodes"] for side in ("accelerated", "fallback", "rejected")] == [2, 2, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("accelerated: Conv2D", "'Conv2D' is not an ONNX operator"),
        ("accelerated: Conv\nrejected: Conv", "already listed as accelerated"),
        ("acelerated: Conv", "'acelerated' is not one of"),
        ("Conv Relu", "is not 'key: value'"),
        ("opsets: 11-19", "not a positive whole number"),
        ("opsets: 19 to 11", "lower opset comes first"),
        ("unlisted: rejected", "given twice"),
        ("extends: rk3588", "must come straight after"),
        ("name: a\n  rejected: Conv", "is indented"),
        ("limit Conv: rank(in0) == 4", "ends with 'else fallback'"),
        ("limit: rank(x) == 4 else rejected", "'x' is not an operand"),
        ("limit: rnak(in0) == 4 else rejected", "'rnak' is not one of"),
        ("limit: rank == 4 else rejected", "'rank' is not a number or a property"),
        ("limit: rank(in0) else rejected", "a comparison is needed"),
        ("limit: rank(in0) == four else rejected", "'four' is not a number"),
        ("limit: size(in0) < 32,768 else rejected", "should end before ','"),
        ("limit: type(in0) == float33 else rejected", "not an element type"),
        ("limit: readers(out0) == relu else rejected", "not an ONNX operator"),
        ("limit: 1 < rank(in0) < 4 else rejected", "should end before '<'"),
        ("limit: rank(in0) ≤ 4 else rejected", "cannot hold '≤'"),
        ("limit: " + "(" * 9999 + " else rejected", "more than 256"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, line, message):
    with pytest.raises(strop.Error, match=r"board.target: line [34]: ") as error:
        placed(CONV, target(tmp_path, line))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"name: x", "starts with 'strop-target: 1'"),
        (b"strop-target: 2", "version 2 of the format"),
        ("strop-target: 1".encode("utf-16"), "UTF-16"),
    ],
)
def test_other_files_are_refused(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(strop.Error, match=message):
        placed(CONV, tmp_path / "t")


def test_any_sequence_of_words_is_a_condition_or_an_error(tmp_path):
    words = 'rank( dim( attr( type( value( constant( in0 in1 all strides ) ) ( , == < in not or and + - % 0 1e999 " a'
    valid = "dim( in0 , 1 ) % 2 in 0 , attr( strides ) or not constant( in1 )"
    rng, accepted = random.Random(0), 0
    for _ in range(1500):
        parts = valid.split()
        for _ in range(rng.randint(1, 2)):
            parts[rng.randrange(len(parts))] = rng.choice(words.split())
        try:
            placed(CONV, target(tmp_path, f"limit: {' '.join(parts)} else fallback"))
            accepted += 1
        except strop.Error as error:
            assert "line 3" in str(error)
    assert accepted > 10


@pytest.mark.parametrize("name", ["litert", "openvino", "rk3588", "tensorrt"])
def test_shipped_targets_state_their_source(name):
    report = placed(CONV, name)
    assert report["accelerated"]["nodes"] == 1
    assert any(character.isdigit() for character in report["sources"][0])
    assert "Not checked on hardware." in report["notes"]
    assert run_program("targets", name).stdout == strop.targets()[name]


def test_the_program_exits_with_1_if_the_target_refuses(tmp_path):
    onnx.save(CHAIN, tmp_path / "m.onnx")
    text = run_program("inspect", tmp_path / "m.onnx", "--target", "rk3588", status=1).stdout
    assert "Target rk3588 refuses the model" in text and "rejected Neg: 1 node, 'y'" in text
    report = json.loads(run_program("inspect", tmp_path / "m.onnx", "--target", "openvino", "--json", "-").stdout)
    assert report["target"]["accepted"]
    assert "neither a file nor one of" in run_program("inspect", tmp_path / "m.onnx", "--target", "rk", status=2).stderr

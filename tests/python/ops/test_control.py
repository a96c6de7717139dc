"""Control flow, sequences and optionals."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import strop
from support import assert_matches_onnxruntime, assert_same, load, parse, run_strop


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("trips", [0, 1, 7])
def test_a_carried_shape_may_grow(trips):
    model = parse("""
        g (int64 trips, float[1, 2] x) => (y, sizes, shape) {
          y, sizes = Loop(trips, "", x) <body =
              b (int64 i, bool go, float[n, 2] v) => (bool on, float[m, 2] w, int64[2] s) {
            on = Identity(go)
            w = Concat<axis = 0>(v, x)
            s = Shape(v)
          }>
          shape = Shape(y)
        }""")
    assert_matches_onnxruntime(model, {"trips": np.array(trips), "x": ramp(1, 2)})


def test_growth_that_reaches_a_value_late_is_seen():
    values = [f"v{i}" for i in range(8)]
    model = parse(f"""
        g (int64 trips, float[1] x) => (size) {{
          {", ".join(f"last_{v}" for v in values)} = Loop(trips, "", {", ".join("x" for _ in values)}) <body =
            b (i, go, {", ".join(values)}) => (go, longer, {", ".join(values[:-1])}) {{
              longer = Concat<axis = 0>(v0, x)
            }}>
          size = Size(last_v7)
        }}""")
    assert run_strop(model, {"trips": np.array(10), "x": ramp(1)})["size"] == 4


def test_declared_shapes_in_a_body_are_not_trusted():
    model = parse("""
        g (int64 trips, float[3] x) => (y) {
          v, y = Loop(trips, "", x) <body =
            b (int64 i, bool go, float[9] a) => (bool go, float[9] a, int64 n) { n = Size(a) }>
        }""")
    assert_same(run_strop(model, {"trips": np.array(2), "x": ramp(3)})["y"], np.array([3, 3]))


def test_a_loop_stops_on_its_condition():
    model = parse("""
        g (bool start, int64 limit) => (steps) {
          steps = Loop("", start) <body = b (int64 i, bool go) => (bool on, int64 step) {
            on = Less(i, limit)
            step = Identity(i)
          }>
        }""")
    for start in (True, False):
        assert_matches_onnxruntime(model, {"start": np.array(start), "limit": np.array(3)})


def test_deeply_nested_loops_load_quickly():
    body = "w0 = Concat<axis = 0>(v0, x)"
    for d in range(1, 25):
        body = f'w{d} = Loop(trips, "", v{d}) <body = b (i{d}, go{d}, v{d - 1}) => (go{d}, w{d - 1}) {{ {body} }}>'
    model = parse(f"g (int64 trips, float[1] x, float[1] v24) => (w24) {{ {body} }}")
    assert run_strop(model, {"trips": np.array(1), "x": ramp(1), "v24": ramp(1)})["w24"].shape == (2,)


def test_an_endless_loop_yields_to_a_signal():
    session = load(parse('g (float[1] x) => (y) { y = Loop("", "", x) <body = b (i, go, v) => (go, v) {}> }'))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            session.run({"x": ramp(1)})
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("size", [0, 1000])
def test_an_endless_loop_that_collects_meets_the_memory_limit(size, tmp_path):
    model = parse(
        "g () => (y) { y = Loop() <body = b (i, go) => (go, z) { z = Neg(x) }> }", constants={"x": ramp(size)}
    )
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    command = [sys.executable, "-c", "import strop, sys; strop.Session(sys.argv[1]).run({})", path]
    environment = {**os.environ, "STROP_MAX_MEMORY_MB": "16"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=False)
    assert "STROP_MAX_MEMORY_MB" in process.stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("(i, go, v) => (go, w, v) { w = Cast<to = 7>(v) }", "expected float32"),
        ("(i, go, v) => (go, w, v) { w = Concat<axis = 0>(v, v) }", "cannot join"),
        ("(i, go, v) => (v, v, v) {}", "condition"),
        ("(i, go) => (go, i, i) {}", "must have 3 inputs"),
    ],
)
def test_a_bad_loop_is_an_error(body, message):
    model = parse(f'g (int64 trips, float[2] x) => (y, z) {{ y, z = Loop(trips, "", x) <body = b {body}> }}')
    with pytest.raises(strop.Error, match=message):
        run_strop(model, {"trips": np.array(2), "x": ramp(2)})


def test_a_branch_may_be_wrong_while_it_is_not_taken():
    model = parse(
        """g (bool c, float[6] x) => (y) {
          y = If(c) <then_branch = t () => (a) { a = Reshape(x, five) }, else_branch = e () => (b) { b = Neg(x) }>
        }""",
        constants={"five": [5]},
    )
    session = load(model)
    assert_same(session.run({"c": np.array(False), "x": ramp(6)})["y"], -ramp(6))
    with pytest.raises(strop.Error, match="cannot reshape"):
        session.run({"c": np.array(True), "x": ramp(6)})


@pytest.mark.parametrize("other", ["Concat<axis = 0>(x, x)", "ReduceSum<keepdims = 0>(x)"])
@pytest.mark.parametrize("condition", [True, False])
def test_branches_may_differ_in_shape(other, condition):
    model = parse(f"""
        g (bool c, float[n] x) => (y, shape) {{
          y = If(c) <then_branch = t () => (a) {{ a = Neg(x) }}, else_branch = e () => (b) {{ b = {other} }}>
          shape = Shape(y)
        }}""")
    assert_matches_onnxruntime(model, {"c": np.array(condition), "x": ramp(3)})


SUM_BODY = "b (float[2] s, float[2] e) => (float[2] t, float[2] o) { t = Add(s, e) o = Neg(t) }"


def test_scan_takes_axes_and_directions():
    model = parse(f"""
        g (float[2] start, float[2, n] x) => (total, steps) {{
          total, steps = Scan(start, x) <body = {SUM_BODY}, num_scan_inputs = 1, scan_input_axes = [-1],
            scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1]>
        }}""")
    assert_matches_onnxruntime(model, {"start": ramp(2), "x": ramp(2, 5)})
    assert run_strop(model, {"start": ramp(2), "x": ramp(2, 0)})["steps"].shape == (2, 0)


def test_scan_of_opset_8_has_a_length_for_each_sample():
    text = f"""
        g (int64[3] lengths, float[3, 2] start, float[3, 4, 2] x) => (total, steps) {{
          total, steps = Scan(lengths, start, x) <body = {SUM_BODY}, num_scan_inputs = 1, directions = [1]>
        }}"""
    feed = {"lengths": np.array([4, 1, 3]), "start": ramp(3, 2), "x": ramp(3, 4, 2)}
    assert_matches_onnxruntime(parse(text, opset=8), feed)


SEQUENCE_EDITS = """
    g (string[n, 2] x, int64 at) => (joined, item, length) {
      rows = SplitToSequence<keepdims = 0>(x)
      item = SequenceAt(rows, at)
      longer = SequenceInsert(rows, item, at)
      shorter = SequenceErase(longer)
      length = SequenceLength(shorter)
      joined = ConcatFromSequence<axis = -1, new_axis = 1>(shorter)
    }"""
WORDS = np.array([["a", "b" * 40], ["", "d"], ["e", "f"]], object)


@pytest.mark.parametrize("at", [-3, -1, 0, 2])
def test_sequences_of_strings(at):
    assert_matches_onnxruntime(parse(SEQUENCE_EDITS), {"x": WORDS, "at": np.array(at)})


def test_a_position_outside_a_sequence_is_an_error():
    with pytest.raises(strop.Error, match="out of range"):
        run_strop(parse(SEQUENCE_EDITS), {"x": WORDS, "at": np.array(3)})


def test_an_empty_optional_passes_through():
    session = load(parse("g (optional(float[2]) x) => (y, has) { y = Identity(x) has = OptionalHasElement(y) }"))
    assert session.run({"x": None}) == {"y": None, "has": False}
    assert_same(session.run({"x": ramp(2)}), {"y": ramp(2), "has": np.array(True)})

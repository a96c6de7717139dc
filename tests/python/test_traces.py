"""`strop profile` on files: ONNX Runtime's traces, and damaged ones."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import strop
from hypothesis import given
from hypothesis import strategies as st
from support import parse, run_program


def node(name, start, duration, op="Conv", provider="CPUExecutionProvider"):
    arguments = {"op_name": op, "provider": provider, "output_size": "24", "output_type_shape": [{"float": [2, 3]}]}
    return {"cat": "Node", "tid": 1, "name": f"{name}_kernel_time", "ts": start, "dur": duration, "args": arguments}


def run(start, duration):
    return {"cat": "Session", "tid": 1, "name": "model_run", "ts": start, "dur": duration, "args": {}}


@pytest.fixture(scope="module")
def summarise(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "trace.json"

    def summarise(content):
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return strop.profile(path)

    return summarise


def microseconds(rows):
    return {row["name"]: pytest.approx(row["seconds"] * 1e6) for row in rows}


def record(folder, name):
    """ONNX Runtime's trace of four runs of a node with this name."""
    model = parse("g (float[64, 300] x) => (y) { y = Softmax(x) }")
    model.graph.node[0].name = name
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.intra_op_num_threads = 1
    options.profile_file_prefix = str(folder / "trace")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    for _ in range(4):
        session.run(None, {"x": np.ones((64, 300), np.float32)})
    return Path(session.end_profiling())


def test_a_real_trace(tmp_path):
    path = record(tmp_path, "squash")
    durations = [event["dur"] for event in json.loads(path.read_text()) if event["name"] == "squash_kernel_time"]
    report = strop.profile(path)
    [row] = report["nodes"]
    assert (report["runs"], row["name"], row["op"], row["calls"]) == (3, "squash", "Softmax", 1)
    assert (row["inputs"][0]["shape"], row["output_shape"], row["bytes"]) == ([64, 300], [64, 300], 2 * 64 * 300 * 4)
    assert row["seconds"] == pytest.approx(np.mean(durations[1:]) * 1e-6)
    assert "squash" in run_program("profile", path).stdout


def test_a_name_that_onnx_runtime_leaves_unescaped(tmp_path):
    name = 'say "hello" \\ 层'
    assert [row["name"] for row in strop.profile(record(tmp_path, name))["nodes"]] == [name]


def test_the_first_run_fences_and_an_unfinished_run_are_left_out(summarise):
    fence = {"cat": "Node", "name": "a_fence_before", "ts": 1000, "dur": 7, "args": {"op_name": "Conv"}}
    events = [node("a", 0, 900), run(0, 950), fence, node("a", 1010, 10), run(1000, 30)]
    events += [node("a", 2000, 20), run(2000, 50), node("a", 3000, 500)]
    for content in (events, {"displayTimeUnit": "ms", "traceEvents": events}):
        report = summarise(content)
        assert (microseconds(report["nodes"]), report["run_seconds"]) == ({"a": 15}, pytest.approx(40e-6))


def test_a_loop_does_not_count_its_body_again(summarise):
    events = [node("a", 0, 5), node("body", 10, 30), node("body", 50, 30), node("loop", 5, 100, "Loop"), run(0, 105)]
    assert microseconds(summarise(events)["nodes"]) == {"a": 5, "body": 60, "loop": 40}


def test_a_trace_from_a_gpu(summarise):
    kernel = {"cat": "Kernel", "name": "sgemm", "ts": 1, "dur": 8, "args": {"op_name": "Conv"}}
    gpu = "CUDAExecutionProvider"
    events = [
        node("a", 0, 10, provider=gpu),
        kernel,
        node("down", 10, 30, "MemcpyToHost", gpu),
        node("b", 40, 60, "Det"),
    ]
    report = summarise([*events, run(0, 100)])
    assert [(f["kind"], f["nodes"]) for f in report["findings"]] == [("fallback", ["b"]), ("copies", ["down"])]
    assert microseconds(report["device_kernels"]) == {"sgemm": 8}


@given(st.text(st.characters(codec="utf-8")), st.booleans(), st.sampled_from([None, 1]))
def test_any_name_in_valid_json(summarise, name, ascii_only, indent):
    text = json.dumps([node(name, 0, 5), run(0, 6)], ensure_ascii=ascii_only, indent=indent)
    assert summarise(text.encode())["nodes"][0]["name"] == name


def test_every_truncation_is_refused(summarise):
    text = json.dumps([node("a", 0, 5), run(0, 6)]).encode()
    for length in range(1, len(text)):
        with pytest.raises(strop.Error, match="is not a model, a trace or a saved profile"):
            summarise(text[:length])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([], "no event in the category 'Node'"),
        ([1], "expected '{' at byte 1"),
        ([node("a", 0, "soon")], "'soon' is not a number"),
        ({"format": "strop.bench"}, "its format is not 'strop.profile'"),
        ({"format": "strop.profile", "version": 99}, "version 99"),
        ({"format": "strop.profile", "version": 1}, "'model' not found"),
        (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested too deeply"),
    ],
    ids=range(7),
)
def test_other_json_is_refused(summarise, content, cause):
    with pytest.raises(strop.Error, match=cause):
        summarise(content)

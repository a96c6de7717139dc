"""`strop profile` on Strop's own engine and on others."""

import json

import numpy as np
import onnx
import pytest
import strop
from onnxruntime.transformers import profile_result_processor
from support import parse, run_program

LAYER = """
g (float[batch, 64] x) => (float[batch, 32] y) {
  [dense] p = MatMul(x, w)
  [bias] q = Add(p, b)
  [squash] y = Softmax(q)
}"""
WEIGHTS = {"w": np.ones((64, 32), np.float32), "b": np.arange(32, dtype=np.float32)}
QUICK = {"warmup": 0, "runs": 12, "threads": 1}


def save(path, text, **constants):
    onnx.save(parse(text, constants=constants), path)
    return path


def profile(text, **constants):
    return strop.profile(parse(text, constants=constants).SerializeToString(), **QUICK)


def by_name(rows):
    return {row["name"]: row for row in rows}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("profile")


@pytest.fixture(scope="module")
def layer(folder):
    return save(folder / "layer.onnx", LAYER, **WEIGHTS)


@pytest.fixture(scope="module")
def report(layer, folder):
    return strop.profile(layer, dims={"batch": 8}, overhead=True, trace=folder / "trace.json", **QUICK)


def test_every_node_is_accounted_for_by_its_name(report):
    nodes = by_name(report["nodes"])
    assert set(nodes) == {"dense", "squash"}
    assert nodes["dense"]["fused"] == [{"name": "bias", "op": "Add"}]
    assert (nodes["dense"]["calls"], nodes["dense"]["matrix_flops"]) == (1, 2 * 8 * 64 * 32)
    for table in (report["nodes"], report["operators"]):
        seconds = [row["seconds"] for row in table]
        assert seconds == sorted(seconds, reverse=True)
        assert sum(seconds) == pytest.approx(report["kernel_seconds"])
        assert sum(row["share"] for row in table) == pytest.approx(1)
    assert 0 < report["kernel_seconds"] <= report["run_seconds"]
    assert report["runs"] == 12
    assert report["overhead"] > -1


def test_a_kernel_reads_what_its_nodes_read_from_outside(report):
    dense = by_name(report["nodes"])["dense"]
    assert [(x["shape"], x["constant"]) for x in dense["inputs"]] == [([8, 64], False), ([64, 32], True), ([32], True)]
    assert (dense["output_dtype"], dense["output_shape"]) == ("float32", [8, 32])


def test_nodes_are_judged_by_the_lower_roof(report):
    roof = report["roofline"]
    assert all(1e6 < rate < 1e14 for rate in roof.values())
    for node in report["nodes"]:
        shares = {
            "compute": node["flops_per_second"] / roof["flops_per_second"],
            "memory": node["bytes_per_second"] / roof["bytes_per_second"],
        }
        assert node["bound"] == max(shares, key=shares.get)
        assert node["roof_share"] == pytest.approx(max(shares.values()))


def test_buffers_live_until_their_last_reader():
    report = profile("""
    g (float[10, 100] x) => (float[10, 100] y) {
      [first] a = Softmax(x)
      [second] b = Softmax(a)
      [third] c = Softmax(b)
      [last] y = Mul(a, c)
    }""")
    memory = report["memory"]
    names = [report["nodes"][step["node"]]["name"] for step in memory["steps"]]
    assert names == ["first", "second", "third", "last"]
    lives = {
        names[b["first_step"]]: (b["bytes"], names[b["last_step"]], b["offset"] is None) for b in memory["buffers"]
    }
    assert lives == {
        "first": (4000, "last", False),
        "second": (4000, "third", False),
        "third": (4000, "last", False),
        "last": (4000, "last", True),
    }
    assert [step["live_bytes"] for step in memory["steps"]] == [4000, 8000, 12000, 12000]
    assert memory["peak_bytes"] == 12000 <= memory["arena_bytes"]


def test_a_loop_counts_every_call_and_its_buffers_once():
    text = """
    g (float[4, 8] x) => (float[4, 8] y) {
      y = Loop(n, , x) <body = b (int64 i, bool go, float[4, 8] v) => (bool again, float[4, 8] u) {
        again = Identity(go)
        [inner] u = Softmax(v)
      }>
    }"""
    report = profile(text, n=np.int64(500))
    assert by_name(report["nodes"])["inner"]["calls"] == 500
    assert len(report["memory"]["steps"]) < 10


def test_a_model_without_kernels(tmp_path):
    path = save(tmp_path / "empty.onnx", "g (float[2] x) => (float[2] x) {}")
    assert strop.profile(path, **QUICK)["nodes"] == []
    assert "nan" not in run_program("profile", path, "--warmup", 0, "--runs", 1).stdout


SQUARE = np.ones((512, 512), np.float32)
FINDINGS = {
    "compute-bound": ("g (float[512, 512] x) => (y) { [it] y = MatMul(x, w) }", {"w": SQUARE}),
    "small-batch": ("g (float[1, 512] x) => (y) { [it] y = MatMul(x, w) }", {"w": SQUARE}),
    "data-movement": ("g (float[500000] x, float[500000] z) => (y) { [it] y = Add(x, z) }", {}),
    "copies": ("g (float[512, 512] x) => (y) { [it] y = Transpose(x) }", {}),
    "fallback": ("g (float[40, 16, 16] x) => (y) { [it] y = Det(x) }", {}),
    "outsized-tensor": (
        "g (float[1600, 8] x, float[8, 1600] z) => (y) { s = Softmax(x) [it] p = MatMul(s, z) y = ReduceMax(p) }",
        {},
    ),
}


@pytest.mark.parametrize("kind", FINDINGS)
def test_findings(kind):
    text, constants = FINDINGS[kind]
    findings = {finding["kind"]: finding for finding in profile(text, **constants)["findings"]}
    assert findings[kind]["nodes"] == ["it"]
    assert findings[kind]["next_step"]
    if kind != "outsized-tensor":
        assert set(findings) - {"between-kernels"} == {kind}


def test_the_trace_is_laid_out_as_onnx_runtimes(report, folder):
    events = json.loads((folder / "trace.json").read_text())
    assert all(event["ph"] == "X" and type(event["ts"]) is type(event["dur"]) is int for event in events)
    ends = [event["ts"] + event["dur"] for event in events]
    assert ends == sorted(ends)
    runs = [event for event in events if event["name"] == "model_run"]
    spans = [event for event in events if event["name"] == "dense_kernel_time"]
    assert len(runs) == len(spans) == 12
    assert all(run["ts"] <= span["ts"] <= run["ts"] + run["dur"] for run, span in zip(runs, spans, strict=True))
    seconds = by_name(report["nodes"])["dense"]["seconds"]
    assert sum(span["dur"] for span in spans) == pytest.approx(12 * seconds * 1e6, abs=12)
    assert (
        spans[0]["args"].items()
        >= {
            "activation_size": str(8 * 64 * 4),
            "parameter_size": str((64 + 1) * 32 * 4),
            "output_size": str(8 * 32 * 4),
            "input_type_shape": [{"float": [8, 64]}, {"float": [64, 32]}, {"float": [32]}],
            "output_type_shape": [{"float": [8, 32]}],
        }.items()
    )


def test_onnx_runtimes_script_reads_the_trace(layer, tmp_path):
    strop.profile(layer, dims={"batch": 2048}, trace=tmp_path / "trace.json", **QUICK)
    arguments = profile_result_processor.parse_arguments(["--input", "unused"])
    rows = [line.split() for line in profile_result_processor.process_results(tmp_path / "trace.json", arguments)]
    assert any(row[-3:] == ["12", "CPU", "dense"] for row in rows)


def test_a_saved_profile_reads_back_unchanged(report, tmp_path):
    (tmp_path / "saved.json").write_text(json.dumps(report))
    assert strop.profile(tmp_path / "saved.json") == report


def test_the_difference_of_two_models(layer, tmp_path):
    other = save(tmp_path / "other.onnx", LAYER.replace("[squash] y = Softmax", "[log] y = LogSoftmax"), **WEIGHTS)
    report = strop.profile(other, baseline=layer, **QUICK)
    sides = {
        row["name"]: (row["baseline_seconds"] is not None, row["seconds"] is not None)
        for row in report["difference"]["nodes"]
    }
    assert sides == {"dense": (True, True), "squash": (True, False), "log": (False, True)}
    assert by_name(report["difference"]["nodes"])["log"]["seconds"] == by_name(report["nodes"])["log"]["seconds"]


def test_the_difference_from_a_saved_profile(report, layer, tmp_path):
    (tmp_path / "saved.json").write_text(json.dumps(report))
    text = run_program("profile", layer, "--baseline", tmp_path / "saved.json", "--warmup", 0, "--runs", 3).stdout
    assert "The baseline differs in its input shapes." in text
    assert ["Node", "Baseline", "Now", "Change"] in [line.split() for line in text.splitlines()]


def test_another_engines_profiler(layer, tmp_path):
    report = strop.profile(layer, dims={"batch": 512}, engine="onnxruntime", **QUICK)
    assert (report["engine"]["name"], report["roofline"], report["memory"]) == ("onnxruntime", None, None)
    assert by_name(report["nodes"])["squash"]["calls"] == 1
    assert 0 < report["kernel_seconds"] <= report["run_seconds"]
    with pytest.raises(strop.Error, match="only for a model on Strop's engine"):
        strop.profile(layer, engine="onnxruntime", overhead=True)

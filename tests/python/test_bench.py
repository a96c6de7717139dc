"""`bench` and its gate, from the program and from Python. No test depends on a small difference in time."""

import copy
import csv
import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import strop
from support import parse, run_program

WEIGHTS = {"w": np.ones((256, 256), np.float32)}
DENSE = "g (float[batch, 256] x) => (float[batch, 256] y) { [dense] y = MatMul(x, w) }"
SLOW = """
g (float[batch, 256] x) => (float[batch, 256] y) {
  [dense] p = MatMul(x, w)
  shape = Constant<value = int64[3] {300, 1, 256}>()
  wide = Expand(p, shape)
  axis = Constant<value = int64 {0}>()
  [slow] sums = CumSum(wide, axis)
  axes = Constant<value = int64[1] {0}>()
  y = ReduceMax<keepdims = 0>(sums, axes)
}"""
QUICK = ["--warmup", 0, "--runs", 12, "--threads", 1]
OPTIONS = {"warmup": 0, "runs": 12, "threads": 1}


def save(path, text, constants=WEIGHTS):
    onnx.save(parse(text, constants=constants), path)
    return path


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return save(tmp_path_factory.mktemp("models") / "dense.onnx", DENSE)


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return save(tmp_path_factory.mktemp("models") / "slow.onnx", SLOW)


@pytest.fixture(scope="module")
def saved(dense):
    return strop.bench(dense, **OPTIONS)


def report_of(*arguments, status=0):
    return json.loads(run_program("bench", *arguments, *QUICK, "--json", "-", status=status).stdout)


def verdicts(report):
    return {check["name"]: check["verdict"] for check in report["gate"]["checks"]}


def test_report(dense, saved):
    report = report_of(dense, "--dim", "batch=4")
    assert report.keys() == saved.keys()
    assert (report["format"], report["version"], report["runs"], report["threads"]) == ("strop.bench", 1, 12, 1)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [4, 256], "generated": True}]
    latency, intervals = report["latency_seconds"], report["latency_intervals"]
    assert 0 < latency["min"] <= intervals["p50"][0] <= latency["p50"] <= intervals["p50"][1] <= latency["max"]
    assert latency["p90"] is latency["p99"] is intervals["p99"] is None
    assert sum(report["histogram"]["counts"]) == 12
    assert report["runs_per_second"] == pytest.approx(1 / latency["mean"])
    assert 0 < report["load_seconds"] < report["first_result_seconds"]
    assert report["cpu_cores"] > 0
    assert report["engine"] == {"name": "strop", "version": strop.__version__}
    assert 1 <= report["machine"]["available_cores"] <= report["machine"]["logical_cpus"]
    assert "P90 needs 50 runs" in run_program("bench", dense, *QUICK).stdout


def test_runs_for_as_long_as_asked(dense):
    report = strop.bench(dense, warmup=0.01, seconds=0.05, threads=1, calibrate=False)
    assert report["warmup_runs"] > 0
    assert report["runs"] * report["latency_seconds"]["mean"] >= 0.0499
    assert strop.bench(dense, warmup=0, seconds=0, calibrate=False)["latency_seconds"]["p50"] is not None


def test_weights_are_static_and_activations_dynamic(tmp_path):
    model = save(tmp_path / "m.onnx", "g (float[n, 256] x) => (float[n, 256] y) { h = MatMul(x, w) y = MatMul(h, w) }")
    small, large = (strop.bench(model, dims={"n": n}, calibrate=False, **OPTIONS) for n in (64, 2048))
    for report in (small, large):
        assert WEIGHTS["w"].nbytes <= report["static_bytes"] < 3 * WEIGHTS["w"].nbytes
    assert large["dynamic_bytes"] >= 2 * 2048 * 256 * 4 > 4 * small["dynamic_bytes"]
    assert large["peak_resident_bytes"] > large["static_bytes"] + large["dynamic_bytes"]


def test_peak_memory_is_a_fresh_processes(dense):
    ballast = np.ones(200_000_000, np.uint8)
    assert strop.bench(dense.read_bytes(), calibrate=False, **OPTIONS)["peak_resident_bytes"] < ballast.nbytes


def test_streams_and_sweeps(dense, tmp_path):
    sweeps = ["--sweep", "batch=1,8", "--sweep", "threads=1,2", "--sweep", "concurrency=3"]
    report = report_of(dense, "--streams", 2, *sweeps, "--csv", tmp_path / "out.csv")
    assert (report["streams"]["value"], report["streams"]["runs"]) == (2, 12)
    batch = report["sweeps"][0]["points"][1]
    assert batch["items_per_second"] == pytest.approx(8 * batch["runs_per_second"])

    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    points = "streams=1 streams=2 batch=1 batch=8 threads=1 threads=2 concurrency=3"
    assert [f"{row['parameter']}={row['value']}" for row in rows] == points.split()
    assert all(None not in row and None not in row.values() for row in rows)
    assert (float(rows[3]["p50_seconds"]), rows[3]["p99_seconds"]) == (batch["latency_seconds"]["p50"], "")


@pytest.mark.parametrize(
    ("axis", "sizes"), [("n", {"dims": {"n": 2}}), ("n", {"shapes": {"x": (2, 4)}}), ("?", {"shapes": {"x": (2, 4)}})]
)
def test_a_batch_sweep_finds_the_axis_and_changes_it(axis, sizes):
    text = f"g (float[{axis}, 4] x) => (float[4] y) {{ i = Constant<value = int64 {{1}}>() y = Gather(x, i) }}"
    model = parse(text).SerializeToString()
    options = {**OPTIONS, **sizes, "calibrate": False}
    assert strop.bench(model, sweep={"batch": [3]}, **options)["sweeps"][0]["points"][0]["value"] == 3
    with pytest.raises(strop.Error, match="Gather"):  # Row 1 is not in a batch of 1.
        strop.bench(model, sweep={"batch": [1]}, **options)


def test_highest_rate(dense):
    options = {"warmup": 0, "seconds": 0.01, "runs": 5000, "threads": 1, "calibrate": False}
    report = strop.bench(dense, p99_bound=100, **options)
    assert 0.9 * report["runs_per_second"] < report["server"]["rate"] < report["runs_per_second"]
    assert all(trial["requests"] >= 500 and trial["p99_seconds"] > 0 for trial in report["server"]["trials"])
    assert strop.bench(dense, p99_bound=1e-9, **options)["server"]["rate"] is None


def test_another_engine(dense):
    report = strop.bench(dense, engine="onnxruntime", streams=2, calibrate=False, **OPTIONS)
    assert (report["engine"]["name"], report["streams"]["runs"]) == ("onnxruntime", 12)
    assert report["peak_resident_bytes"] > report["static_bytes"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sweep", "batch"], "such as batch=1,2,4"),
        (["--sweep", "batch=1,"], "such as batch=1,2,4"),
        (["--sweep", "batch=0"], "1 or more"),
        (["--sweep", "colour=1"], "cannot sweep 'colour'"),
        (["--streams", 100000], "from 1 to 1024"),
        (["--p99-bound", 0], "more than 0"),
        (["--junit", "gate.xml"], "need --baseline"),
        (["--baseline", "absent.json"], "absent.json"),
    ],
)
def test_bad_usage(dense, arguments, message):
    assert message in run_program("bench", dense, *QUICK, *arguments, status=2).stderr


def test_gate_fails_a_slower_model_and_names_the_operator(dense, slow, saved):
    for baseline, method in ((dense, "interleaved"), (dense.read_bytes(), "interleaved"), (saved, "saved")):
        report = strop.bench(slow, baseline=baseline, calibrate=False, **OPTIONS)
        gate = report["gate"]
        assert (gate["method"], gate["verdict"], verdicts(report)["latency"]) == (method, "fail", "fail")
        assert "CumSum" in [entry["name"] for entry in gate["operators"]]
        assert "slow" in [entry["name"] for entry in gate["nodes"]]


def test_gate_exit_status(dense, slow, tmp_path):
    path = tmp_path / "slow.json"
    run_program("bench", slow, *QUICK, "--json", path)
    for baseline in (slow, path):
        assert "Gate: pass" in run_program("bench", dense, *QUICK, "--baseline", baseline).stdout
    assert "Gate: fail" in run_program("bench", slow, *QUICK, "--baseline", dense, status=1).stdout
    run_program("bench", slow, *QUICK, "--baseline", dense, "--max-regression", "1e9%")


def test_gate_fails_on_memory_alone(dense, slow, tmp_path):
    text = "g (float[batch, 256] x) => (float[batch, 256] y) { i = ArgMax<axis = 1, keepdims = 0>(x) y = Gather(w, i) }"
    table = save(tmp_path / "table.onnx", text, {"w": np.random.default_rng(0).random((8192, 256), np.float32)})
    report = report_of(table, "--baseline", slow, status=1)
    assert verdicts(report) == {"latency": "pass", "model memory": "fail", "peak RAM": "fail"}


def test_a_machine_that_has_slowed_is_inconclusive(dense, saved, tmp_path):
    faster = copy.deepcopy(saved)
    faster["calibration"] = {key: [time / 20 for time in times] for key, times in saved["calibration"].items()}
    faster["calibration"]["compute"] = [time / 5 for time in faster["calibration"]["compute"]]
    faster["peak_resident_range"] = [1e9, 1e9]
    (tmp_path / "old.json").write_text(json.dumps(faster))
    gate = report_of(dense, "--baseline", tmp_path / "old.json", "--junit", tmp_path / "gate.xml", status=3)["gate"]
    assert gate["verdict"] == "inconclusive"
    assert gate["drift"][0] > 2
    assert ElementTree.parse(tmp_path / "gate.xml").find(".//testcase[@name='latency']/skipped") is not None


def test_gate_refuses_what_is_not_comparable(dense, saved, tmp_path):
    other = save(tmp_path / "other.onnx", "g (float[3] x) => (float[3] y) { y = Exp(x) }", {})
    for baseline, message in [
        (other, r"inputs: float32\[3\] in the baseline"),
        ({**saved, "threads": 8}, "threads: 8 in the baseline, 1 now"),
        ({**saved, "engine": {"name": "openvino"}}, "engine: openvino"),
        ({**saved, "machine": {**saved["machine"], "cpu": "Z80"}}, "processor: Z80"),
        ({**saved, "version": 2}, "only version 1"),
        ({**saved, "format": "strop.profile"}, "not a report of strop bench"),
        ({**saved, "calibration": None}, "without calibration"),
        ({**saved, "calibration": {"model": [1, 1], "compute": [1], "memory": [0, 0]}}, "damaged"),
        ({**saved, "inputs": 7}, "cannot use"),
    ]:
        with pytest.raises(strop.Error, match=message):
            strop.bench(dense, baseline=baseline, **OPTIONS)


@pytest.mark.parametrize("text", ["{", "{}", '{"a":' * 100_000], ids=len)
def test_gate_refuses_broken_json(dense, tmp_path, text):
    (tmp_path / "old.json").write_text(text)
    assert "as a baseline" in run_program("bench", dense, "--baseline", tmp_path / "old.json", status=2).stderr


def test_names_stay_text_in_every_format(dense, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse(SLOW, constants=WEIGHTS)
    next(node for node in model.graph.node if node.name == "slow").name = '<b>|`@x`&"\n\uffff层'
    path = '=1+1,"<a>.onnx'
    onnx.save(model, path)
    strop.bench(path, baseline=dense, csv="o.csv", markdown="o.md", junit="o.xml", calibrate=False, **OPTIONS)

    assert next(csv.DictReader(Path("o.csv").read_text().splitlines()))["model"] == "'" + path
    assert '| `` <b>\\|`@x`&"\\x0a' in Path("o.md").read_text()
    case = ElementTree.parse("o.xml").find(".//testcase[@name='latency']")
    assert case.get("classname") == path
    assert '<b>|`@x`&"\\x0a' in case.find("failure").text


def test_gpu_record_from_a_mock_of_nvml(dense, tmp_path, monkeypatch):
    source = Path(__file__).with_name("mock_nvml.cc")
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", tmp_path / "libnvidia-ml.so.1"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")

    def gpu(visible):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return report_of(dense)["gpu"]

    common = {"driver": "1.2.3", "memory_bytes": 8000, "peak_bytes": 3000, "sm_mhz": 1500, "max_sm_mhz": 1900}
    assert gpu("0") == {**common, "name": "Mock 0", "memory_mhz": 2600, "celsius": 40, "throttled": False}
    assert gpu("1,0") == {**common, "name": "Mock 1", "memory_mhz": None, "celsius": 90, "throttled": True}
    assert gpu("") is gpu("2") is None

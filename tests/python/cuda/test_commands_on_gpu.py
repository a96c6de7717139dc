"""The commands, and the Python functions of the same names, with `--device cuda`."""

import json
import re
import urllib.request

import numpy as np
import onnx
import pytest
import strop
from networks import normal
from support import assert_same, load, parse, run_program

CUDA = ("--device", "cuda")
BRIEF = ("--warmup", 0, "--runs", 2)
# What each command needs to be quick.
COMMANDS = {
    "run": (),
    "verify": (),
    "bench": BRIEF,
    "profile": BRIEF,
    "tune": ("--no-compare",),
    "serve": ("--port", 0),
}


def saved(folder, text, **constants):
    onnx.save(parse(text, constants=constants), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def whole(tmp_path):
    return saved(tmp_path, "g (float[n, 64] x) => (y) { a = Mul(x, w) y = Tanh(a) }", w=normal(0, 64))


@pytest.fixture
def mixed(tmp_path):
    return saved(tmp_path, "g (float[8, 64] x) => (y) { [clip] a = Relu(x) [find] b = NonZero(a) [flip] y = Neg(b) }")


def report_of(*arguments):
    return json.loads(run_program(*arguments, *CUDA, "--json", "-").stdout)


def test_inspect_lists_regions_copies_and_reasons(mixed):
    lines = [re.split(r"\s{2,}", line.strip()) for line in run_program("inspect", mixed, *CUDA).stdout.splitlines()]
    start = lines.index(["Step", "What", "Size"])
    assert lines[start + 1 :] == [
        ["copy to cuda", "x", "2.05 kB"],
        ["run on cuda", "Relu 'clip'", "512 FLOP"],
        ["copy to cpu", "a", "2.05 kB"],
        ["run on cpu", "NonZero 'find'"],
        ["copy to cuda", "b", "?"],
        ["run on cuda", "Neg 'flip'"],
        ["copy to cpu", "y", "?"],
        [""],
        ["On the CPU", "Nodes", "First", "Why"],
        ["NonZero", "1", "find", "the size of its result depends on the data"],
    ]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_fallback_is_an_error_that_names_the_node(mixed, command, monkeypatch):
    monkeypatch.chdir(mixed.parent)
    error = run_program(command, mixed, *CUDA, *COMMANDS[command], "--no-fallback", status=2).stderr
    assert "NonZero node 'find'" in error


@pytest.mark.parametrize("command", ["run", "verify", "bench", "profile", "tune"])
def test_the_memory_limit_holds(whole, command, monkeypatch):
    monkeypatch.chdir(whole.parent)
    arguments = (command, whole, *CUDA, *COMMANDS[command], "--dim", "n=64", "--max-device-memory", "1kB")
    process = run_program(*arguments, status=1 if command == "verify" else 2)
    assert "limit" in process.stderr + process.stdout


@pytest.mark.parametrize("command", ["run", "verify", "bench", "profile", "serve"])
def test_a_range_of_shapes_reaches_the_session(whole, command):
    error = run_program(command, whole, *CUDA, *COMMANDS[command], "--shape-range", "x:1x64/2x64/4x65", status=2).stderr
    assert "the range of input 'x' is [1, 64] to [4, 65]" in error


@pytest.mark.parametrize(
    ("option", "text", "error"),
    [
        ("--shape-range", "x:1x64/2x64", "is not a range of shapes"),
        ("--shape-range", "1x64/2x64/4x64", "is not a range of shapes"),
        ("--shape-range", "x:1x64/two/4x64", "'two' is not a shape"),
        ("--max-device-memory", "much", "is not a size"),
        ("--precision", "i16", "a GPU has f32, tf32, f16 and bf16"),
    ],
)
def test_bad_options(whole, option, text, error):
    assert error in run_program("run", whole, *CUDA, option, text, status=2).stderr


def test_compare_hands_the_options_to_its_worker(mixed):
    process = run_program("compare", mixed, *CUDA, *BRIEF, "--engine", "strop", "--no-fallback", status=1)
    assert "fallback is off" in process.stdout + process.stderr


@pytest.mark.parametrize("job", [strop.run, strop.verify, strop.bench, strop.profile, strop.tune, strop.serve])
def test_python_takes_the_same_options(mixed, job, monkeypatch):
    monkeypatch.chdir(mixed.parent)
    with pytest.raises(strop.Error, match="fallback is off"):
        job(mixed, device="cuda", fallback=False)
    with pytest.raises(strop.Error, match=r"positive number of bytes|is not a size"):
        job(mixed, device="cuda", max_device_memory=0)
    if job is not strop.tune:
        with pytest.raises(strop.Error, match="a range is given for 'z'"):
            job(mixed, device="cuda", shape_ranges={"z": [[1], [2], [3]]})


def test_run_within_a_range(whole, tmp_path):
    np.save(tmp_path / "x.npy", x := normal(1, 3, 64))
    options = ("--shape-range", "x:1x64/2x64/4x64", "--max-device-memory", "1GiB", "--no-fallback")
    process = run_program(
        "run", whole, "--device", "cuda:0", *options, "--input", tmp_path / "x.npy", "--save", tmp_path / "y.npy"
    )
    assert re.search(r"Engine +cuda:0, f32", process.stdout)
    assert_same(np.load(tmp_path / "y.npy"), load(whole).run({"x": x})["y"])


def test_verify_compares_with_the_cpu(tmp_path):
    model = saved(tmp_path, "g (float[16, 64] x) => (y) { y = MatMul(x, w) }", w=normal(0, 64, 32))
    assert report_of("verify", model, "--no-fallback")["verdict"] == "same"
    assert strop.verify(model, device="cuda", precision="f16")["verdict"] == "different"
    assert strop.verify(model, device="cuda", precision="f16", tolerance=1e-2)["verdict"] == "same"


def test_bench_reports_the_memory_on_the_gpu(whole):
    memory = report_of("bench", whole, *BRIEF, "--dim", "n=8", "--no-calibrate")["device_memory"]
    assert memory["weight_bytes"] >= 64 * 4
    assert memory["peak_bytes"] >= memory["weight_bytes"] + memory["arena_bytes"] > memory["weight_bytes"] + 8 * 64 * 4
    assert re.search("GPU memory +.* of weights", run_program("bench", whole, *CUDA, *BRIEF).stdout)
    assert strop.bench(whole, warmup=0, runs=2, calibrate=False)["device_memory"] is None


def test_the_profile_shows_copies_and_no_roofline(mixed, tmp_path):
    report = report_of("profile", mixed, *BRIEF)
    calls = {node["kernel"]: node["calls"] for node in report["nodes"] if node["op"] == "Copy"}
    assert calls == {"to the device": 2, "to the host": 2}
    assert report["roofline"] is None
    assert all(node["roof_share"] is None for node in report["nodes"])
    assert not any("CPU engine" in finding["next_step"] for finding in report["findings"])
    (tmp_path / "saved.json").write_text(json.dumps(report))
    assert strop.profile(tmp_path / "saved.json")["device_memory"] == report["device_memory"] is not None


def test_copies_that_take_much_of_the_time_are_a_finding(whole, tmp_path):
    report = report_of("profile", whole, *BRIEF)
    for node in report["nodes"]:
        node["seconds"] = 1.0 if node["op"] == "Copy" else 4.0
    (tmp_path / "saved.json").write_text(json.dumps(report))
    findings = {finding["kind"]: finding for finding in strop.profile(tmp_path / "saved.json")["findings"]}
    assert findings["transfers"]["share"] == pytest.approx(1 / 3)
    assert "strop tune --device cuda" in findings["hot-operator"]["next_step"]


def test_the_server_answers_from_the_gpu(whole):
    x = normal(2, 2, 64)
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}]}
    with strop.serve(whole, device="cuda", fallback=False, max_device_memory=10**8) as server:
        request = urllib.request.Request(f"{server.url}/v2/models/model/infer", json.dumps(body).encode())
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            answer = json.load(response)["outputs"][0]
    assert_same(np.float32(answer["data"]).reshape(answer["shape"]), load(whole).run({"x": x})["y"])


@pytest.mark.slow
def test_tune_tries_each_precision_and_its_recipe_loads(tmp_path, capfd):
    model = saved(
        tmp_path,
        "g (float[4, 64] x) => (y, z) { a = MatMul(x, w) y = Relu(a) z = NonZero(x) }",
        w=normal(0, 64, 32),
    )
    data = {"x": normal(1, 16, 4, 64)}
    report = strop.tune(model, tmp_path / "tuned.onnx", data, device="cuda", max_error=1e-2, compare=False)
    assert {"f32", "tf32", "f16", "bf16"} <= {point["label"] for point in report["curve"]}
    assert not any("int8" in point["label"] for point in report["curve"])
    assert capfd.readouterr().err.count("cuda leaves") <= 2  # The model as written, and simplified.
    session = load(report["model_path"], recipe=report["recipe_path"])
    feed = {"x": data["x"][0]}
    assert_same(session.run(feed), load(model).run(feed), 0.1, 0.1)
    assert report_of("profile", report["model_path"], "--recipe", report["recipe_path"], *BRIEF)["device_memory"]

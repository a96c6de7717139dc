"""`strop compare`, and the workers that it runs."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import strop
from support import PROGRAM, parse

QUICK = {"threads": 1, "warmup": 0, "runs": 20}
PACKAGES = Path(strop.__file__).parents[1]

# A worker written from docs/workers.md alone, for a model that answers y = x. Its argument says how it behaves.
MOCK = """
import json, os, signal, struct, sys, time
how = sys.argv[1]
def send(message, payload=b""):
    sys.stdout.buffer.write(b"noise@strop %d %b\\n%b" % (len(payload), json.dumps(message).encode(), payload))
    sys.stdout.buffer.flush()
print("Welcome!\\n" * 20000, flush=True)
print("warning\\n" * 20000 + "last words", file=sys.stderr, flush=True)
send({"protocol": 2 if how == "newer" else 1})
for line in sys.stdin.buffer:
    _, size, text = line.split(b" ", 2)
    request, payload = json.loads(text), sys.stdin.buffer.read(int(size))
    if request["request"] == "load":
        x, data = request["inputs"][0], bytes(len(payload)) if how == "wrong" else payload
        send({"version": "1", "device": "cpu", "threads": 1, "notes": [], "import_seconds": 0, "load_seconds": 0,
              "first_result_seconds": 0, "base_bytes": 5, "loaded_bytes": 6, "peak_bytes": 7})
    elif request["request"] == "run":
        send({"outputs": [{**x, "name": "y", **({"shape": [10**9]} if how == "short" else {})}]}, data)
    elif how == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "hang":
        time.sleep(1000)
    elif how == "nonsense":
        send({"seconds": "many"})
    else:
        runs = request["runs"]
        send({"seconds": {"dtype": "float64", "shape": [runs], "offset": 0}, "cpu_seconds": 0},
             struct.pack("d", 1e-12) * runs)
"""


def save(folder, text, **options):
    onnx.save(parse(text, **options), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def dense(tmp_path):
    weights = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    text = "g (float[N, 64] x) => (float[N, 64] y) { h = MatMul(x, w)  y = Relu(h) }"
    return save(tmp_path, text, constants={"w": weights})


@pytest.fixture
def identity(tmp_path):
    return save(tmp_path, "g (float[4] x) => (float[4] y) { y = Identity(x) }")


@pytest.fixture
def mock(tmp_path):
    (tmp_path / "mock.py").write_text(MOCK)
    return lambda how: f"{how} via exec {shlex.join([sys.executable, str(tmp_path / 'mock.py'), how])}"


def test_the_installed_engines_are_measured_and_the_fastest_is_recommended(dense):
    report = strop.compare(dense, **QUICK)
    rows = {row["engine"]: row for row in report["engines"]}
    assert (report["format"], report["version"]) == ("strop.compare", 1)
    assert rows["strop"]["version"] == strop.__version__
    assert rows["onnxruntime"]["version"] == onnxruntime.__version__
    for row in rows.values():
        assert (row["runs"], len(row["turn_seconds"]), row["threads"]) == (20, 10, 1)
        assert row["error"] < 1e-5
        assert row["latency_seconds"]["p99"] is None
        assert 0 < row["load_seconds"] < row["first_result_seconds"]
        assert 0 < row["memory_bytes"] < row["peak_resident_bytes"]
    assert report["recommendation"]["engine"] == min(rows, key=lambda name: rows[name]["latency_seconds"]["p50"])
    assert report["best"]["memory"] == min(rows, key=lambda name: rows[name]["memory_bytes"])
    assert report["best"]["portability"] == "onnxruntime"


def test_a_noisy_rival_that_wins_is_recommended_unless_it_is_wrong(identity, mock):
    report = strop.compare(identity, engines=["strop", mock("wrong"), mock("fast")], **QUICK)
    assert [row["accurate"] for row in report["engines"]] == [True, False, True]
    assert (report["recommendation"]["engine"], report["recommendation"]["tied_with"]) == (mock("fast"), [])
    assert report["engines"][2]["memory_bytes"] == 2


def test_equal_speeds_are_a_tie(identity, mock):
    report = strop.compare(identity, engines=[mock("one"), mock("other")], **QUICK)
    assert report["recommendation"]["tied_with"] == [mock("other")]


@pytest.mark.parametrize(
    ("how", "failure"),
    [
        ("crash", "the worker died (Killed): last words"),
        ("hang", "gave no answer"),
        ("nonsense", "breaks the worker protocol"),
        ("short", "outside its payload"),
        ("newer", "version 2"),
    ],
)
def test_a_broken_worker_costs_only_its_row(identity, mock, how, failure):
    engines = [mock(how), mock("sound")]
    broken, sound = strop.compare(identity, engines=engines, timeout=3 if how == "hang" else 60, **QUICK)["engines"]
    assert failure in broken["failure"]
    assert sound["runs"] == 20


def test_workers_behind_a_command_get_the_model_in_the_protocol(dense):
    engines = [f"strop via {PROGRAM} worker", f"onnxruntime via {sys.executable} -m strop.worker"]
    result = subprocess.run(
        [PROGRAM, "compare", dense, "--threads=1", "--seconds=0.1", "--warmup=0", "--json=-"]
        + [f"--engine={engine}" for engine in engines],
        env={**os.environ, "PYTHONPATH": str(PACKAGES)},
        capture_output=True,
        check=True,
    )
    assert [(row["engine"], row["accurate"]) for row in json.loads(result.stdout)["engines"]] == [
        (engine, True) for engine in engines
    ]


def test_strings_sequences_and_empty_tensors_travel(tmp_path):
    text = """g (string[2] s, float[0, 3] e, bool b) => (string[2] t, seq(float[0, 3]) q, bool c) {
        t = Identity(s)  q = SequenceConstruct(e, e)  c = Not(b) }"""
    model = save(tmp_path, text).read_bytes()
    report = strop.compare(model, {"s": np.array(["磨刀", ""], object)}, engines=["strop", "onnxruntime"], **QUICK)
    assert [row["error"] for row in report["engines"]] == [0, 0]


def test_waiting_workers_are_stopped(identity, tmp_path):
    # This engine's command runs while the first worker waits, and lists the states of Strop's children.
    states = tmp_path / "states"
    spy = f'spy via grep -l "^PPid:.$PPID$" /proc/[0-9]*/status | xargs grep -h ^State > {states}'
    strop.compare(identity, engines=["strop", spy], **QUICK)
    assert states.read_text().count("(stopped)") == 1


def test_throughput_tries_one_process_for_each_thread(identity, mock):
    (row,) = strop.compare(identity, engines=[mock("fast")], aim="throughput", **{**QUICK, "threads": 2})["engines"]
    assert (row["streams"], row["runs_per_second"]) == (2, pytest.approx(2e12))


def test_the_program_prints_a_table_and_says_what_failed(dense):
    engines = ["--engine=strop", "--engine=onnxruntime:nowhere", "--engine=onnxruntime"]
    command = [PROGRAM, "compare", dense, "--threads=1", "--runs=10", "--warmup=0", "--aim=portability", *engines]
    environment = {**os.environ, "STROP_PYTHON": sys.executable}
    text = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    assert "provider 'nowhere' is not available" in text
    assert "For portability, use onnxruntime" in text

    lost = subprocess.run(command[:-3] + engines[2:], env={"STROP_PYTHON": "/none"}, capture_output=True, text=True)
    assert lost.returncode == 1
    assert "cannot start '/none'" in lost.stdout


@pytest.mark.parametrize(
    ("engine", "message"),
    [("tvm", "not an engine"), ("litert", "own file"), ("strop:cuda", "no providers"), ("openvino=", "lacks its file")],
)
def test_a_bad_engine_is_refused(identity, engine, message):
    with pytest.raises(strop.Error, match=message):
        strop.compare(identity, engines=[engine])

"""`strop profile` on engines that run only whole graphs, scopes, and the check of a worker.

What the fit makes of known costs is tested in tests/cpp/blackbox.
"""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import strop
from support import PROGRAM, parse, run_program

ROOT = Path(__file__).parents[2]
TEMPLATE = (ROOT / "examples" / "worker.py").read_text()
QUICK = {"threads": 1, "budget": 30, "compiles": 6}


def worker(folder, old="", new=""):
    """The engine that the template is, after one edit."""
    assert old in TEMPLATE
    (folder / "worker.py").write_text(TEMPLATE.replace(old, new))
    return f"mine via {shlex.join([sys.executable, str(folder / 'worker.py')])}"


@pytest.fixture
def model(tmp_path):
    """It has indices that must stay in range, a skip connection, a subgraph that captures, and a dequantised weight."""
    random = np.random.default_rng(0)
    text = """g (int64[n] ids, bool flag) => (float[n, 256] y) {
        [shift] shifted = Sub(ids, ids)
        [embed] e = Gather(table, shifted)
        [first] a = MatMul(e, w)
        [act] r = Relu(a)
        [dq] w2 = DequantizeLinear(q, scale)
        [second] b = MatMul(r, w2)
        [third] c = MatMul(b, w)
        [pick] y = If(flag) <then_branch = t () => (float[n, 256] u) { u = Add(c, e) },
                             else_branch = f () => (float[n, 256] v) { v = Sub(c, r) }>
    }"""
    constants = {
        "table": random.random((1, 256), np.float32),
        "w": random.random((256, 256), np.float32),
        "q": random.integers(-9, 9, (256, 256), np.int8),
        "scale": np.float32(0.1),
    }
    onnx.save(parse(text, constants=constants), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def assert_covers_the_model(report):
    in_order = sorted(report["nodes"], key=lambda group: group["position"])
    members = [node["name"] for group in in_order for node in group["fused"]]
    assert members[-6:] == ["embed", "first", "act", "second", "third", "pick"]
    assert all(group["seconds"] >= 0 and group["error_seconds"] > 0 for group in in_order)
    assert not any("refused" in note for note in report["notes"]), report["notes"]
    assert report["black_box"]["compiles"] == QUICK["compiles"]


@pytest.mark.parametrize("engine", ["strop", "onnxruntime"])
def test_any_engine_can_be_a_black_box(model, engine):
    report = strop.profile(model, dims={"n": 64}, engine=engine, black_box=True, **QUICK)
    assert_covers_the_model(report)
    assert report["black_box"]["has_phases"] == (engine == "onnxruntime")


@pytest.mark.parametrize("slots", ["True", "False"])
def test_a_worker_without_a_profiler_is_a_black_box_unasked(model, tmp_path, slots):
    engine = worker(tmp_path, '"slots": True', f'"slots": {slots}')
    assert_covers_the_model(strop.profile(model, dims={"n": 64}, engine=engine, **QUICK))


def test_the_command_writes_text_json_and_a_page_that_others_read(model, tmp_path):
    saved, page = tmp_path / "a.json", tmp_path / "a.html"
    text = run_program("profile", model, "--black-box", "--compiles", 2, "--json", saved, "--html", page).stdout
    assert "as a black box: 2 pieces" in text
    assert all(word in text for word in ("Input", "Run", "Output", "MatMul", "±"))
    assert "blackBoxPage" in page.read_text()
    assert len(strop.profile(saved, baseline=saved)["difference"]["nodes"]) == len(
        json.loads(saved.read_text())["nodes"]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trace": "trace.json"}, "no trace"),
        ({"baseline": "old.onnx"}, "save both profiles"),
        ({"engine": "litert=model.tflite"}, "cannot be cut"),
        ({"budget": -1}, "0 or more"),
    ],
)
def test_what_a_black_box_cannot_do_is_refused(model, options, message):
    with pytest.raises(strop.Error, match=message):
        strop.profile(model, black_box=True, **options)


def test_a_worker_that_dies_on_a_piece_names_the_cut(model, tmp_path):
    engine = worker(
        tmp_path, "        base = ", "        any('cut' in name for name in feed) and os._exit(9)\n        base = "
    )
    with pytest.raises(strop.Error, match=r"did not survive a cut before '\w+': the worker exited with status 9"):
        strop.profile(model, engine=engine, **QUICK)


def outcomes(report):
    return {step["name"]: step["outcome"] for step in report["steps"] if step["outcome"] != "passed"}


def test_the_template_and_strops_own_workers_pass_the_check(tmp_path):
    assert outcomes(strop.check_worker(worker(tmp_path))) == {"phases": "skipped", "profile": "skipped"}
    assert outcomes(strop.check_worker("onnxruntime", threads=1)) == {}
    assert "follows the protocol" in run_program("worker", "--check", f"strop via {PROGRAM} worker").stdout


@pytest.mark.parametrize(
    ("old", "new", "step", "detail"),
    [
        ('"protocol": 1', '"protocol": 7', "greeting", "version 7"),
        ("except Exception", "except OSError", "errors", "must get an error"),
        (', "notes": []', "", "load", "notes"),
        ("pack(value, payload)", "pack(value * 2, payload)", "run", "differs from Strop's"),
        ("np.array(times)", "np.array(times) * 1e3", "time", "times are in seconds"),
        ('request.get("slot", 0)', "0", "slots", "differs from Strop's"),
        (', "profiler": False', "", "profile", '"profiler": false'),
        ("sys.exit()", "__import__('time').sleep(99)", "exit", "must exit"),
    ],
)
def test_the_check_finds_each_fault(tmp_path, old, new, step, detail):
    report = json.loads(run_program("worker", "--check", worker(tmp_path, old, new), "--json", "-", status=1).stdout)
    first = next(each for each in report["steps"] if each["outcome"] == "failed")
    assert (first["name"], report["passed"]) == (step, False)
    assert detail in first["detail"]


# Three runs, in each of which a device works for 2 ms after the call that starts it has returned.
SCOPES = r"""
#include <strop/scope.h>
static uint64_t busy_until;
static void wait_for_device(void* calls) { ++*(int*)calls; while (strop_clock_ns() < busy_until) {} }
int main(int argc, char** argv) {
  int calls = 0;
  const uint64_t first = strop_clock_ns();
#ifdef __cplusplus
  strop::Recorder recorder(10);
#else
  strop_recorder recorder;
  if (strop_recorder_open(&recorder, 10) != 0) return 1;
#endif
  recorder.synchronize = wait_for_device;
  recorder.context = &calls;
  for (int i = 0; i < 4; ++i) {
#ifdef __cplusplus
    strop::TimedScope run(recorder), outer(recorder, "outer"), inner(recorder, "a \"b\"\n", "Conv");
    busy_until = strop_clock_ns() + 2000000;
#else
    const uint64_t run = strop_begin(&recorder), outer = strop_begin(&recorder), inner = strop_begin(&recorder);
    busy_until = strop_clock_ns() + 2000000;
    strop_end(&recorder, inner, "a \"b\"\n", "Conv");
    strop_end(&recorder, outer, "outer", "outer");
    strop_end_run(&recorder, run);
#endif
  }
  printf("%llu", (unsigned long long)(strop_clock_ns() - first));
  return argc != 2 || calls != 24 || recorder.dropped != 2 || strop_recorder_write(&recorder, "") != -1 ||
         strop_recorder_write(&recorder, argv[1]) != 0;
}
"""


def assert_has_the_scopes(trace, wall_seconds):
    json.loads(trace.read_text())
    report = strop.profile(trace)
    nodes = {node["name"]: node for node in report["nodes"]}
    assert {name: node["op"] for name, node in nodes.items()} == {'a "b"\n': "Conv", "outer": "outer"}
    assert report["runs"] == 2
    assert 0.0019 < nodes['a "b"\n']["seconds"] <= report["run_seconds"] < wall_seconds / 2
    assert report["kernel_seconds"] <= report["run_seconds"]  # The inner scope does not count twice.
    assert any("recorder was full" in note for note in report["notes"])


@pytest.mark.parametrize("compiler", ["cc -xc -std=c11", "c++ -xc++ -std=c++11", "cc -xc -DSTROP_SCOPE_USE_CLOCK"])
def test_the_header_writes_a_trace_that_strop_reads(tmp_path, compiler):
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{ROOT}/include", "-", "-o", tmp_path / "scopes"]
    subprocess.run([*compiler.split(), *flags], input=SCOPES, text=True, check=True)
    wall_ns = subprocess.check_output([tmp_path / "scopes", tmp_path / "trace.json"])
    assert_has_the_scopes(tmp_path / "trace.json", int(wall_ns) / 1e9)


def test_the_context_manager_writes_the_same_trace(tmp_path):
    pending = []
    recorder = strop.Recorder(synchronize=lambda: pending and time.sleep(pending.pop()), capacity=10)
    start = time.perf_counter()
    for _ in range(4):
        with recorder.run(), recorder.scope("outer"), recorder.scope('a "b"\n', "Conv"):
            pending.append(0.002)
    recorder.write(tmp_path / "trace.json")
    assert recorder.dropped == 2
    assert_has_the_scopes(tmp_path / "trace.json", time.perf_counter() - start)

"""Plug-ins: the examples, built against the installed headers, a mock device, and operators in Python."""

import ctypes
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import strop
from support import PROGRAM, assert_matches_onnxruntime, assert_same, load, parse, run_program, run_strop

ROOT = Path(__file__).parents[2]
X = np.float32([[1, -2, 3], [-4, 5, -6]])
DOMAINS = {"com.example": 1, "test": 1}


def call(*arguments):
    process = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", PROGRAM.parent, "--component", "headers", "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def examples(prefix):
    folder = prefix / "examples"
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON", "-DCMAKE_BUILD_TYPE=Debug"]
    call("cmake", "-S", ROOT / "examples", "-B", folder, "-G", "Ninja", *options)
    call("cmake", "--build", folder)
    strop.load_plugin(folder / "libstrop_onednn.so")
    strop.load_plugin(folder / "libstrop_snake.so")
    return folder


def build_mock(prefix, library, *flags):
    call("cc", "-shared", "-fPIC", f"-I{prefix}/include", *flags, ROOT / "tests/python/mock_plugin.c", "-o", library)
    return library


@pytest.fixture(scope="module")
def mock(prefix):
    library = build_mock(prefix, prefix / "mock.so")
    strop.load_plugin(library)
    strop.load_plugin(library)
    return library


def save(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def negations(batch="2"):
    return parse(f"g (float[{batch}, 3] x) => (y) {{ [a] a = Neg(x) [b] b = Exp(a) [c] y = Neg(b) }}")


def residual_block(batch):
    random = np.random.default_rng(0)
    shapes = {"w1": (16, 3, 3, 3), "b1": (16,), "w2": (16, 1, 3, 3), "w3": (5, 8, 1, 2)}
    text = f"""g (float[{batch}, 3, 15, 12] x) => (y, r) {{
        c = Conv<pads = [1, 0, 2, 1], strides = [2, 1]>(x, w1, b1)
        r = Relu(c)
        d = Conv<group = 16, pads = [2, 2, 2, 2], dilations = [2, 2]>(r, w2)
        s = Add(d, r)
        [pool] p = MaxPool<kernel_shape = [2, 2]>(s)
        h, rest = Split<axis = 1, num_outputs = 2>(p)
        y = Conv(h, w3)
    }}"""
    return parse(text, constants={name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()})


@pytest.mark.usefixtures("examples")
@pytest.mark.parametrize("batch", ["2", "n"])
def test_onednn_runs_its_part_and_the_cpu_the_rest(batch):
    feed = {"x": np.random.default_rng(1).normal(size=(2, 3, 15, 12)).astype(np.float32)}
    assert_matches_onnxruntime(residual_block(batch), feed, atol=1e-4, device="onednn")
    nodes = strop.profile(residual_block(batch).SerializeToString(), feed, device="onednn", warmup=0, runs=1)["nodes"]
    assert [node["op"] for node in nodes if node["kernel"] == "onednn"] == ["Conv", "Conv"]
    assert "pool" in [node["name"] for node in nodes if node["kernel"] != "onednn"]


def test_the_placement_report_says_what_runs_where_and_why(examples, tmp_path):
    path = save(residual_block("n"), tmp_path)
    placement = strop.inspect(path, device="onednn")["placement"]
    assert [region["device"] for region in placement["regions"]] == ["onednn", "cpu", "onednn"]
    assert [node["op"] for node in placement["regions"][0]["nodes"]] == ["Conv", "Relu", "Conv", "Add"]
    assert {"op": "MaxPool", "reason": "it has only Conv, Relu and Add", "nodes": ["pool"]} in placement["fallbacks"]
    assert 0.9 < placement["flop_share"] < 1
    text = run_program("inspect", path, "--plugin", examples / "libstrop_onednn.so", "--device", "onednn").stdout
    assert "in 2 of 3 regions" in text
    assert "it has only Conv, Relu and Add" in text


@pytest.mark.usefixtures("examples")
def test_the_placement_report_knows_no_more_sizes_than_a_session(capfd):
    model = parse("g (float[1, 2, h, 4] x) => (y) { r = Relu(x) [sum] y = Add(x, r) }")
    load(model, device="onednn")
    assert "leaves 1 of 2 nodes" in capfd.readouterr().err
    placement = strop.inspect(model.SerializeToString(), dims={"h": 3}, device="onednn")["placement"]
    assert [fallback["nodes"] for fallback in placement["fallbacks"]] == [["sum"]]
    assert placement["copied_bytes"] == 2 * 2 * 3 * 4 * 4


def test_the_example_operator_runs_folds_and_checks_its_input(examples, tmp_path):
    def snake(alpha="2.0", dtype="float"):
        text = f"""g ({dtype}[n, 3] x) => (y) {{
            k = com.example.Snake(c) a = com.example.Snake<alpha = {alpha}>(x) y = Add(a, k) }}"""
        return parse(text, constants={"c": np.float32([1])}, domains=DOMAINS)

    assert_same(run_strop(snake(), {"x": X})["y"], X + np.sin(2 * X) ** 2 / 2 + np.float32(1 + np.sin(1) ** 2))
    with pytest.raises(strop.Error, match=r"Snake node .*: its input must be float32"):
        load(snake(dtype="double"))
    with pytest.raises(strop.Error, match="alpha must be a float"):
        load(snake(alpha='"two"'))
    path = save(snake(), tmp_path)
    assert "com.example.Snake" in run_program("run", path, status=2).stderr
    run_program("optimize", path, tmp_path / "out.onnx", "--plugin", examples / "libstrop_snake.so")
    assert [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["Snake", "Add"]


def test_a_device_with_its_own_buffers_serves_many_threads_and_frees_everything(mock):
    session = load(negations("n"), device="mock:1")
    feeds = [np.tile(X, (1 + i % 40, 1)) / (i + 1) for i in range(120)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda x: session.run({"x": x})["y"], feeds)), [-np.exp(-x) for x in feeds])
    live = ctypes.c_int.in_dll(ctypes.CDLL(mock), "mock_live_objects")
    assert live.value > 0
    session = None
    assert live.value == 0


def test_a_profile_keeps_the_copies_apart_and_workers_get_the_plugin(mock, tmp_path):
    path = save(negations(), tmp_path)
    report = strop.profile(path, device="mock", warmup=0, runs=1)
    assert {"Upload", "Neg", "Download", "Exp"} == {row["op"] for row in report["operators"]}
    process = run_program("profile", path, "--plugin", mock, "--device", "mock", "--black-box", "--json", "-")
    assert json.loads(process.stdout)["device"] == "mock"


@pytest.mark.usefixtures("mock")
@pytest.mark.parametrize("failing", ["compile", "allocate"])
def test_a_region_that_does_not_compile_falls_back_and_says_so(monkeypatch, capfd, failing):
    monkeypatch.setenv("STROP_MOCK", failing)
    reason = "mock cannot compile Neg node 'a': the mock was told to fail"
    assert_same(run_strop(negations(), {"x": X}, device="mock")["y"], -np.exp(-X))
    warnings = capfd.readouterr().err
    assert f"{reason}; that region runs on cpu" in warnings
    assert "mock leaves 1 of 3 nodes to the CPU" in warnings
    placement = strop.inspect(negations().SerializeToString(), device="mock")["placement"]
    assert {"op": "Neg", "reason": reason, "nodes": ["a"]} in placement["fallbacks"]
    with pytest.raises(strop.Error, match=reason):
        run_strop(negations("n"), {"x": X}, device="mock")


@pytest.mark.usefixtures("mock")
@pytest.mark.parametrize("failing", ["upload", "submit", "wait", "download"])
def test_a_failed_run_names_the_region_and_the_session_lives_on(monkeypatch, failing):
    session = load(negations(), device="mock")
    monkeypatch.setenv("STROP_MOCK", failing)
    with pytest.raises(strop.Error, match="mock failed to run Neg node 'a': the mock was told to fail"):
        session.run({"x": X})
    monkeypatch.delenv("STROP_MOCK")
    assert_same(session.run({"x": X})["y"], -np.exp(-X))


@pytest.mark.usefixtures("mock")
@pytest.mark.parametrize(
    ("device", "message"),
    [("mock:2", "did not open: there are two"), ("mock:x", "no valid index"), ("moc", "not available")],
)
def test_a_bad_device_is_refused(device, message):
    with pytest.raises(strop.Error, match=message):
        load(negations(), device=device)


@pytest.mark.usefixtures("mock")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-DVERSION=99"], "built for version 99 of the interface, and this Strop has 1"),
        (["-Dstrop_plugin_entry=other"], "does not define strop_plugin_entry"),
        (["-Dcalloc=absent_function"], "undefined symbol: absent_function"),
        ([], "there is a back end 'mock' already"),
        (['-DNAME="b"', "-DWITHOUT=submit"], "lacks one of"),
        (['-DNAME="b"', "-DWITHOUT=upload"], "needs all of allocate"),
    ],
)
def test_a_plugin_that_cannot_load_says_why(prefix, tmp_path, flags, message):
    with pytest.raises(strop.Error, match=f"cannot load the plug-in '.*bad.so': .*{message}"):
        strop.load_plugin(build_mock(prefix, tmp_path / "bad.so", *flags))


def test_the_program_says_why_a_plugin_cannot_load(mock, tmp_path, monkeypatch):
    path = save(negations(), tmp_path)
    monkeypatch.setenv("STROP_MOCK", "entry")
    for library, message in [(tmp_path / "absent.so", "No such file"), (path, "ELF"), (mock, "told to fail")]:
        assert message in run_program("run", path, "--plugin", library, status=2).stderr


def python_model(body, outputs="y"):
    return parse(f"g (float[n, 3] x) => ({outputs}) {{ {body} }}", domains=DOMAINS)


def test_an_operator_in_python_gets_attributes_and_absent_inputs():
    seen = []

    def compute(x, absent, same, **attributes):
        seen.append((absent, attributes))
        x *= attributes["gain"]  # Its own copy.
        return x + same

    strop.register_operator("test", "Scale", compute)
    model = python_model('a = test.Scale<gain = 2.0, axes = [1, 2], mode = "up">(x, , x) y = Sub(a, x)')
    assert_same(run_strop(model, {"x": X})["y"], 2 * X)
    assert seen == [(None, {"gain": 2.0, "axes": [1, 2], "mode": "up"})]


def test_an_operator_in_python_infers_its_outputs_and_runs_on_many_threads():
    def infer(x):
        return strop.TensorType(np.int64, x.shape[:1]), strop.TensorType(x.dtype, ())

    strop.register_operator("test", "Best", lambda x: (x.argmax(1), x.max()), infer)
    session = load(python_model("i, top = test.Best(x) y = Neg(i)", "y, top"))
    with ThreadPoolExecutor(4) as pool:
        for outputs in pool.map(session.run, [{"x": X}] * 20):
            assert_same(outputs, {"y": np.int64([-2, -1]), "top": np.float32(5)})


@pytest.mark.parametrize(
    ("compute", "infer", "message"),
    [
        (lambda x: 1 / 0, None, "Bad node 'n': ZeroDivisionError: division by zero"),
        (lambda x: x[0], None, r"output 0 is float32\[3\], but was inferred to be float32\[2, 3\]"),
        (lambda x: (), None, "the node has 1 outputs, but the function gave 0"),
        (lambda x: x, lambda x: strop.TensorType(x.dtype, [None]), "left a size of output 0 unknown"),
        (lambda x: x, lambda x: strop.TensorType(x.dtype, [-3]), "negative size"),
        (lambda x: x, lambda x: None, "TypeError"),
    ],
)
def test_a_fault_in_python_names_the_node(compute, infer, message):
    strop.register_operator("test", "Bad", compute, infer)
    with pytest.raises(strop.Error, match=message):
        run_strop(python_model("[n] y = test.Bad(x)"), {"x": X})


def test_strops_own_operators_cannot_be_replaced():
    with pytest.raises(strop.Error, match="one of Strop's own"):
        strop.register_operator("", "Relu", abs)


def test_python_exits_quietly_with_an_operator_in_use(tmp_path):
    path = save(python_model("y = test.Abs(x)"), tmp_path)
    script = f"""
import sys; sys.path.insert(0, {str(Path(strop.__file__).parents[1])!r})
import strop
strop.register_operator("test", "Abs", lambda x: abs(x))
session = strop.Session({str(path)!r})"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr) == (0, "")

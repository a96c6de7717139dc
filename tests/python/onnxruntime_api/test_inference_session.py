"""`InferenceSession` and its options."""

# ruff: noqa: F401, F811 (the fixtures are imported)

import collections
import copy
import json
import pickle
import queue
import re
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import strop.onnxruntime as ours
from both_engines import PAIR, X, described, errors, model_of, ort, start
from support import assert_same

RELU, NEGATED = np.maximum(X, 0), -X
LAYER = model_of(
    "g (float[n, 2] x) => (float[n, 2] y) { a = Identity(x)  b = MatMul(a, w)  y = Relu(b) }",
    {"w": np.array([[1, 2], [3, 4]], np.float32)},
)
ENDLESS = """g (float[1] x, bool go) => (float[1] y) { y = Loop("", go, x) <body = b (int64 i, bool c, float[1] v) =>
    (bool d, float[1] w) { d = Identity(c)  w = Neg(v) }> }"""


@pytest.mark.parametrize("form", [str, Path, lambda path: path.read_bytes()])
def test_a_model_is_a_path_or_bytes(ort, tmp_path, form):
    onnx.save(model_of(PAIR), path := tmp_path / "model.onnx")
    session = ort.InferenceSession(form(path), providers=["CPUExecutionProvider"])
    assert_same(session.run(None, {"x": X}), [RELU, NEGATED])
    from_bytes = isinstance(form(path), bytes)
    assert session._model_path == (None if from_bytes else str(path))
    assert session._model_bytes == (path.read_bytes() if from_bytes else None)


@pytest.mark.parametrize(
    ("names", "expected"),
    [([], [RELU, NEGATED]), (["z", "y"], [NEGATED, RELU]), (("z",), [NEGATED]), (["y", "y"], [RELU, RELU])],
)
def test_outputs_come_as_they_are_named(ort, names, expected):
    outputs = start(ort).run(output_names=names, input_feed=collections.UserDict(x=X))
    assert type(outputs) is list
    assert_same(outputs, expected)


def test_ports(ort):
    model = model_of(
        """g (float16[n, 2] x, int64 k, double[?, 3] d, string[1] s, seq(float[n]) q, optional(float[2]) p,
              map(int64, float) m, float[] u) => (float16[?, ?] y, float[] v, seq(map(string, float)) z) {
           y = Identity(x)
           v = ai.onnx.ml.DictVectorizer<int64_vocabulary = [1, 2]>(m)
           z = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(u) }"""
    )
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "?"
    session = start(ort, model)
    assert described(session.get_inputs()) == [
        ("x", "tensor(float16)", ["n", 2]),
        ("k", "tensor(int64)", []),
        ("d", "tensor(double)", ["?", 3]),
        ("s", "tensor(string)", [1]),
        ("q", "seq(tensor(float))", []),
        ("p", "optional(tensor(float))", [2]),
        ("m", "map(int64,tensor(float))", []),
        ("u", "tensor(float)", []),
    ]
    assert described(session.get_outputs())[::2] == [
        ("y", "tensor(float16)", ["n", 2]),
        ("z", "seq(map(string,tensor(float)))", []),
    ]
    assert str(session.get_inputs()[0]) == "NodeArg(name='x', type='tensor(float16)', shape=['n', 2])"


def test_an_output_added_by_name_alone_is_inferred(ort):
    model = onnx.ModelProto.FromString(LAYER.SerializeToString())
    model.graph.output.add(name="b")
    assert described(start(ort, model).get_outputs())[1] == ("b", "tensor(float)", ["n", 2])


def test_one_name_may_stand_for_sizes_that_differ(ort):
    text = "g (float[n] a, float[n] b) => (float[] y) { c = Concat<axis = 0>(a, one)  y = MatMul(c, b) }"
    session = start(ort, model_of(text, {"one": np.ones(1, np.float32)}))
    assert session.run(None, {"a": [2], "b": [3, 4]})[0] == 10


def test_metadata(ort):
    model = model_of(PAIR)
    model.producer_name, model.domain, model.model_version, model.doc_string = "maker", "org.example", 7, "About"
    model.graph.doc_string = "Graph"
    onnx.helper.set_model_props(model, {"character": "一\n二"})
    meta = start(ort, model).get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.domain, meta.version) == ("maker", "g", "org.example", 7)
    assert (meta.description, meta.graph_description) == ("About", "Graph")
    assert meta.custom_metadata_map == {"character": "一\n二"}


def test_overridable_initializers(ort):
    text = "g (float[n, 2] x, float[2] b) => (float[n, 2] y) { y = Add(x, b) }"
    session = start(ort, model_of(text, {"b": np.ones(2, np.float32)}))
    assert [argument.name for argument in session.get_inputs()] == ["x"]
    assert described(session.get_overridable_initializers()) == [("b", "tensor(float)", [2])]
    assert_same(session.run(None, {"x": X}), [X + 1])
    assert_same(session.run(None, {"x": X, "b": X[0]}), [X + X[0]])


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("float", [[1, 2]], np.array([[1, 2]], np.float32)),
        ("float", [np.ones(2)], np.ones((1, 2), np.float32)),
        ("float", X.T, X.T),
        ("int32", [1.5, 2.0], np.array([1, 2], np.int32)),
        ("bool", [2, 0], np.array([True, False])),
        ("string", ["a", "é"], np.array(["a", "é"], object)),
        ("string", np.array(["a", "é"]), np.array(["a", "é"], object)),
        ("string", np.array([1, "b"], object), np.array(["1", "b"], object)),
    ],
)
def test_what_a_tensor_can_be_given_as(ort, kind, given, expected):
    session = start(ort, f"g ({kind}[] x) => ({kind}[] y) {{ y = Identity(x) }}")
    assert_same(session.run(None, {"x": given}), [expected])


def test_sequences_maps_and_optionals(ort):
    session = start(
        ort,
        """g (seq(float[n]) q, optional(float[2]) p, map(int64, float) m) =>
             (seq(float[n]) y, bool h, seq(map(string, float)) z) {
           y = Identity(q)
           h = OptionalHasElement(p)
           v = ai.onnx.ml.DictVectorizer<int64_vocabulary = [1, 2]>(m)
           z = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(v) }""",
    )
    for more, has in [({}, False), ({"p": None}, False), ({"p": X[0]}, True)]:
        sequence, present, maps = session.run(None, {"q": [X[0], X[1]], "m": {2: 0.5}, **more})
        assert_same(sequence, [X[0], X[1]])
        assert present == has
        assert maps == [{"a": 0.0, "b": 0.5}]


def test_faults_of_a_run(ort, errors):
    session = start(ort)
    for kind, names, feed in [
        (ValueError, None, {}),
        (ValueError, None, {"other": X}),
        (errors.InvalidArgument, None, {"x": X, "other": X}),
        (errors.InvalidArgument, None, {"x": X.astype(float)}),
        (errors.InvalidArgument, None, {"x": X[0]}),
        (errors.InvalidArgument, None, {"x": X[:, :1]}),
        (errors.InvalidArgument, ["other"], {"x": X}),
        (RuntimeError, None, {"x": [[1], [1, 2]]}),
    ]:
        with pytest.raises(kind):
            session.run(names, feed)
    with pytest.raises(errors.InvalidArgument, match=r"^\[ONNXRuntimeError\] : 2 : INVALID_ARGUMENT : "):
        start(ort, "g (float[n] x, int64[1] k) => (float[1] y) { y = Gather(x, k) }").run(None, {"x": X[0], "k": [5]})
    with pytest.raises(errors.Fail):
        start(ort, "g (float[n] a, float[m] b) => (float[] y) { y = Add(a, b) }").run(None, {"a": X[0], "b": [1, 2, 3]})
    assert errors.InvalidArgument.__bases__ == (Exception,)
    assert_same(session.run(["y"], {"x": X}), [RELU])


def test_faults_of_a_load(ort, errors, tmp_path):
    for kind, model in [
        (errors.NoSuchFile, tmp_path / "absent.onnx"),
        (errors.InvalidProtobuf, b"junk junk"),
        (errors.InvalidGraph, model_of("g (float[n] x) => (float[n] y) { y = Unheard(x) }").SerializeToString()),
        (TypeError, 7),
    ]:
        with pytest.raises(kind):
            ort.InferenceSession(model)


def test_an_absent_provider_is_a_warning(ort):
    with pytest.warns(UserWarning, match="Specified provider 'CUDAExecutionProvider' is not in available"):
        session = start(ort, providers=[("CUDAExecutionProvider", {"device_id": 99}), "CPUExecutionProvider"])
    session.set_providers(["CPUExecutionProvider"], [{}])
    assert session.get_providers() == session._providers == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert "CPUExecutionProvider" in ort.get_available_providers()
    assert ort.get_device() == ("GPU" if "CUDAExecutionProvider" in ort.get_available_providers() else "CPU")
    with pytest.raises(ValueError, match="provider"):
        session.set_providers([7])


def test_a_subclass_can_pickle_itself(ort, tmp_path):
    class Reloading(ort.InferenceSession):
        def __init__(self, path):
            super().__init__(path)
            self.path = path

        def __getstate__(self):
            return {"path": self.path}

        def __setstate__(self, state):
            self.__init__(state["path"])

    onnx.save(model_of(PAIR), path := tmp_path / "model.onnx")
    assert_same(copy.deepcopy(Reloading(path)).run(["y"], {"x": X}), [RELU])


def test_options_have_the_same_defaults_and_enumerations():
    for kind in ("SessionOptions", "RunOptions"):
        theirs, own = getattr(onnxruntime, kind)(), getattr(ours, kind)()
        for name in (name for name in dir(own) if name[0] != "_" and not callable(getattr(own, name))):
            assert getattr(own, name) == getattr(getattr(theirs, name), "value", getattr(theirs, name)), name
        with pytest.raises(AttributeError):
            own.misspelt = 1
    for kind in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        theirs = {name: int(member) for name, member in getattr(onnxruntime, kind).__members__.items()}
        assert dict(getattr(ours, kind).__members__) == theirs


@pytest.mark.filterwarnings("error")
def test_configuration_entries(ort):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    assert (
        start(ort, options=options).get_session_options().get_session_config_entry("session.intra_op.allow_spinning")
        == "0"
    )
    assert run_options.get_run_config_entry("disable_synchronize_execution_providers") == "1"
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("absent")


def test_what_would_change_results_is_never_dropped_silently():
    options = ours.SessionOptions()
    with pytest.warns(UserWarning, match="set_denormal_as_zero") as caught:
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="set_seed"):
        ours.set_seed(1)
    for call in (
        lambda: options.add_initializer("w", ours.OrtValue.ortvalue_from_numpy(X)),
        lambda: options.add_external_initializers([], []),
        lambda: options.register_custom_ops_library("operators.so"),
        lambda: ours.RunOptions().add_active_adapter(None),
    ):
        with pytest.raises(ours.capi.onnxruntime_pybind11_state.NotImplemented):
            call()


@pytest.mark.parametrize("by", ["name", "denotation"])
def test_free_dimension_overrides(ort, errors, by):
    model = model_of(PAIR)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options = ort.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{by}")("n" if by == "name" else "DATA_BATCH", 2)
    options.add_free_dimension_override_by_name("unused", 5)
    session = start(ort, model, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[1].shape == [2, 2]
    assert_same(session.run(["y"], {"x": X}), [RELU])
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"x": X[:1]})


@pytest.mark.parametrize(
    ("level", "keeps_identity"), [("DISABLE_ALL", True), ("ENABLE_BASIC", False), ("ENABLE_ALL", False)]
)
def test_levels_and_the_optimised_file(ort, tmp_path, level, keeps_identity):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
    options.optimized_model_filepath = str(tmp_path / "out.onnx")
    options.add_free_dimension_override_by_name("n", 2)
    expected = start(ort, LAYER, options).run(None, {"x": X})
    assert_same(expected, [np.array([[0, 0], [9, 10]], np.float32)])
    saved = onnx.load(tmp_path / "out.onnx")
    assert ("Identity" in [node.op_type for node in saved.graph.node]) == keeps_identity
    assert start(ort, saved).get_inputs()[0].shape == [2, 2]
    assert_same(start(ort, saved).run(None, {"x": X}), expected)


def test_terminate(ort, errors):
    session, options = start(ort, ENDLESS), ort.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(errors.Fail, match="terminate flag"):
        session.run(None, {"x": [1], "go": np.array(True)}, options)
    with pytest.raises(errors.Fail, match="terminate flag"):
        start(ort).run(None, {"x": X}, options)
    options.terminate = False
    assert_same(session.run(None, {"x": [1], "go": np.array(False)}, options), [np.ones(1, np.float32)])


def test_run_async(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2  # ONNX Runtime needs a worker for this call.
    session, answers = start(ort, options=options), queue.Queue()
    session.run_async(["z"], {"x": X}, lambda *answer: answers.put(answer), "good")
    outputs, data, error = answers.get(timeout=30)
    assert_same(outputs, [NEGATED])
    assert (data, error) == ("good", "")
    wrong = X.ravel()
    session.run_async(None, {"x": wrong}, lambda *answer: answers.put(answer), "bad")
    outputs, data, error = answers.get(timeout=30)
    assert (outputs, data) == ([], "bad")
    assert "x" in error


def profiled(ort, folder):
    model = model_of("g (float[n, 2] x) => (int64[n, 1] y) { a = MatMul(x, w)  y = ArgMax<axis = 1>(a) }", {"w": X})
    model.graph.node[0].name, model.graph.node[1].name = "product", "best"
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "trace")
    return start(ort, model, options)


def test_profiling(ort, tmp_path):
    session = profiled(ort, tmp_path)
    for rows in (1, 3):
        session.run(None, {"x": np.ones((rows, 2), np.float32)})
    path = Path(session.end_profiling())
    assert re.fullmatch(r"trace_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_\d{3}\.json", path.name)
    assert session.end_profiling() == ""
    assert session.get_profiling_start_time_ns() > 0
    events = json.loads(path.read_text())
    one_run = ["product_kernel_time", "best_kernel_time", "SequentialExecutor::Execute", "model_run"]
    assert [event["name"] for event in events] == ["model_loading_array", "session_initialization", *one_run * 2]
    assert all(event.keys() == {"cat", "name", "ph", "pid", "tid", "ts", "dur", "args"} for event in events)
    assert all(type(event["ts"]) is type(event["dur"]) is int for event in events)
    product, best = events[-4]["args"], events[-3]["args"]
    assert (product["op_name"], product["provider"], product["activation_size"]) == (
        "MatMul",
        "CPUExecutionProvider",
        "24",
    )
    assert (best["input_type_shape"], best["output_type_shape"]) == ([{"float": [3, 2]}], [{"int64": [3, 1]}])
    assert (best["output_size"], best["node_index"], best["thread_scheduling_stats"]) == ("24", "1", "")


def test_a_profile_that_is_not_ended_is_written_with_its_session(ort, tmp_path):
    profiled(ort, tmp_path).run(None, {"x": X})
    (path,) = tmp_path.iterdir()
    assert json.loads(path.read_text())[-1]["name"] == "model_run"


def test_ours_can_be_pickled(tmp_path):
    copied = pickle.loads(pickle.dumps(profiled(ours, tmp_path)))
    assert_same(copied.run(None, {"x": X}), [np.array([[0], [1]])])
    assert described(copied.get_inputs()) == [("x", "tensor(float)", ["n", 2])]
    assert copied.end_profiling() == ""

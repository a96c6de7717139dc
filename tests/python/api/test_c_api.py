"""The C interface: its results, and what it makes of wrong arguments."""

import ctypes as c
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import c_library as lib
import ml_dtypes
import numpy as np
import onnx
import pytest
import strop
from c_library import Failure, Session, api, check, options_of, take, to_array
from support import assert_same, one_node, parse, run_onnxruntime, run_program

X = np.float32([[1, -2, 3], [-4, 5, -6]])
Y = np.float32([10, 20, 30])
ADD = "g (float[batch, 3] x, float[3] y) => (float[batch, 3] sum, float[?, 3] top) { sum = Add(x, y) top = Relu(x) }"
EXPECTED = {"sum": X + Y, "top": np.maximum(X, 0)}


@pytest.fixture
def path(tmp_path):
    onnx.save(parse(ADD), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_inputs_go_by_name_or_by_position(path):
    session = Session(path)
    assert_same(session.run(y=Y, x=X), EXPECTED)
    assert_same(session.run(to_array(X), to_array(Y)), EXPECTED)
    assert_same(session.run(to_array(X), y=Y), EXPECTED)


def test_ports_have_names_types_and_named_dimensions():
    session = Session(parse(ADD, constants={"y": Y}), threads=2)
    x, y = (api.session_input(session.handle, i).contents for i in range(api.session_input_count(session.handle)))
    assert (x.name, x.dtype, x.shape[: x.rank], x.dim_names[:2], x.required) == (b"x", 1, [-1, 3], [b"batch", b""], 1)
    assert not y.required
    assert api.session_output(session.handle, 1).contents.name == b"top"
    assert not api.session_output(session.handle, api.session_output_count(session.handle))
    assert api.session_threads(session.handle) == 2
    assert_same(session.run(x=X), EXPECTED)
    assert_same(session.run(to_array(X), lib.Array()), EXPECTED)


def test_a_session_needs_its_bytes_no_longer():
    random = np.random.default_rng(0)
    constants = {"w": random.random((3, 40), np.float32), "table": random.random((9, 40), np.float32)}
    text = "g (float[2, 3] x, int64[2] i) => (y, w) { p = MatMul(x, w) q = Gather(table, i) y = Add(p, q) }"
    model, feed = parse(text, constants=constants), {"x": X, "i": np.int64([8, 1])}
    assert_same(Session(model).run(**feed), run_onnxruntime(model, feed))


def test_outputs_outlive_the_session_and_the_inputs():
    session, x = Session(parse("g (float[2, 3] x) => (y) { y = Identity(x) }")), X.copy()
    outputs = session.run_raw(to_array(x))
    session.close()
    x[:] = 0
    assert api.outputs_find(outputs, b"y").contents.rank == 2
    assert not api.outputs_find(outputs, b"z")
    assert not api.outputs_at(outputs, 1)
    assert_same(take(outputs), {"y": X})


@pytest.mark.parametrize(
    "value",
    [
        np.array(["", "a\0b", "模型"], object),
        np.float16([1, 2]),
        np.array([1, 2], ml_dtypes.bfloat16),
        np.array(7, np.int64),
        np.zeros((0, 4), np.float32),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1),
    ],
    ids=["strings", "float16", "bfloat16", "scalar", "empty", "unaligned"],
)
def test_every_kind_of_tensor_comes_back(value):
    model, feed = one_node("Identity", [value])
    assert_same(Session(model).run(**feed), {"y0": value})


def test_any_byte_but_zero_is_true():
    model, _ = one_node("Cast", [np.bool_([0, 0, 0])], to=onnx.TensorProto.INT32)
    assert Session(model).run(x0=np.uint8([0, 2, 255]).view(bool))["y0"].tolist() == [0, 1, 1]


def test_sequences_and_maps():
    join = Session(parse("g (seq(float[?]) s) => (y) { y = ConcatFromSequence <axis = 0> (s) }"))
    assert_same(join.run(s=[Y, Y[:1]]), {"y": np.float32([10, 20, 30, 10])})
    with pytest.raises(Failure, match="cannot hold both"):
        join.run(s=[Y, np.int64([1])])
    model, feed = one_node("ZipMap", [X], domain="ai.onnx.ml", classlabels_strings=["a", "b", "c"])
    assert Session(model).run(**feed) == {"y0": [{"a": 1, "b": -2, "c": 3}, {"a": -4, "b": 5, "c": -6}]}
    text = "g (map(int64, float) m) => (y) { y = ai.onnx.ml.DictVectorizer <int64_vocabulary = [5, 7]> (m) }"
    vectorize = Session(parse(text, domains={"ai.onnx.ml": 1}))
    assert vectorize.run(m={7: np.float32(2)})["y"].tolist() == [[0, 2]]


def test_a_sequence_that_holds_itself_is_refused(path):
    loop = to_array([Y], "x")
    loop.data = c.addressof(loop)
    with pytest.raises(Failure, match="nested"):
        Session(path).run(loop)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"byte_size": 20}, r"input 'x': float32\[2, 3\] takes 24 bytes, but byte_size is 20"),
        ({"data": None}, "data is null"),
        ({"shape": None}, "shape is null"),
        ({"rank": -1}, "rank must be"),
        ({"rank": 1000}, "rank must be"),
        ({"shape": (c.c_int64 * 2)(-2, -3)}, "input 'x'"),
        ({"shape": (c.c_int64 * 2)(2**62, 1), "byte_size": 0}, "input 'x'"),
        ({"dtype": 99}, "input 'x'"),
        ({"dtype": 257}, "input 'x'"),
        ({"dtype": 6}, r"is int32\[2, 3\], but the model takes float32\[batch, 3\]"),
        ({"dtype": 0}, "input 'x' is missing"),
        ({"name": b"y"}, "input 'y' is given twice"),
        ({"name": b"z"}, "no input 'z': its inputs are 'x', 'y'"),
    ],
)
def test_a_wrong_input_is_named(path, changes, message):
    session, wrong = Session(path), to_array(X)
    for field, value in changes.items():
        setattr(wrong, field, value)
    with pytest.raises(Failure, match=message) as failure:
        session.run(wrong, y=Y)
    assert failure.value.code == lib.BAD_INPUT
    assert_same(session.run(x=X, y=Y), EXPECTED)


@pytest.mark.parametrize("name", lib.SIGNATURES)
def test_null_arguments_are_errors_or_give_nothing(name):
    result, *arguments = lib.SIGNATURES[name]
    returned = getattr(api, name)(*(0 if kind in (lib.SIZE, lib.INT) else None for kind in arguments))
    if result is lib.POINTER:
        with pytest.raises(Failure, match="is null"):
            check(returned)
    elif name not in ("version", "dtype_name"):
        assert not returned


def test_each_argument_of_a_run_is_checked(path):
    session, outputs = Session(path), c.byref(c.c_void_p())
    for arguments, message in [
        ((None, None, 0, outputs), "session is null"),
        ((session.handle, None, 2, outputs), "inputs is null"),
        ((session.handle, None, 3, outputs), "takes 2 inputs, but got 3"),
    ]:
        with pytest.raises(Failure, match=message):
            check(api.session_run(*arguments))


def test_types_have_names_and_sizes():
    assert [api.dtype_name(n) for n in (1, 16, lib.SEQUENCE, 29, -7)] == [
        b"float32",
        b"bfloat16",
        b"sequence",
        None,
        None,
    ]
    assert [api.dtype_size(n) for n in (7, 22, lib.STRING, lib.MAP, 99)] == [8, 1, 16, c.sizeof(lib.Array), 0]
    assert api.version().decode() == strop.__version__


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"struct_size": 0}, "struct_size is 0"),
        ({"struct_size": 2**40}, "struct_size"),
        ({"shape_range_count": 1}, "shape_ranges is null"),
        ({"threads": -1}, "threads"),
        ({"runners": -1}, "runners"),
        ({"device": b"tpu"}, "tpu"),
        ({"precision": b"f7"}, "f7"),
        ({"recipe": b"missing.json"}, "missing.json"),
    ],
)
def test_a_wrong_option_is_named(path, fields, message):
    with pytest.raises(Failure, match=message):
        Session(path, **fields)


def test_options_of_a_later_version_pass_unless_a_new_field_is_set(path):
    later, session = lib.structure(known=lib.SessionOptions, new=c.c_int64)(), c.c_void_p()
    later.known.struct_size = c.sizeof(later)
    check(api.session_open(bytes(path), c.byref(later), c.byref(session)))
    api.session_free(session)
    later.new = 1
    with pytest.raises(Failure, match="does not have"):
        check(api.session_open(bytes(path), c.byref(later), c.byref(session)))
    assert not session


def test_options_of_an_earlier_version_end_where_they_say(path):
    assert Session(path, struct_size=lib.SessionOptions.max_device_memory.offset, shape_range_count=1).handle


def test_a_recipe_and_a_cache_are_used(tmp_path):
    weights = np.random.default_rng(0).random((256, 256), np.float32)
    model, feed = one_node("MatMul", [weights[:64], weights], constants=[1])
    onnx.save(model, tmp_path / "model.onnx")
    tuned, recipe = tmp_path / "tuned.onnx", tmp_path / "tuned.recipe.json"
    run_program("tune", tmp_path / "model.onnx", "-o", tuned, "--no-compare", "--time-limit", 1, "--threads", 1)
    recipe.write_text(json.dumps({**json.loads(recipe.read_text()), "precision": "i16"}))

    exact, coarse = (Session(tuned, precision=name).run(**feed)["y0"] for name in (b"f32", b"i16"))
    assert not np.array_equal(exact, coarse)
    assert np.array_equal(Session(tuned, recipe=bytes(recipe)).run(**feed)["y0"], coarse)
    assert np.array_equal(Session(tuned, recipe=bytes(recipe), precision=b"f32").run(**feed)["y0"], exact)
    assert np.array_equal(Session(tuned, cache=bytes(tmp_path / "cache")).run(**feed)["y0"], exact)
    assert list((tmp_path / "cache").iterdir())


def test_threads_share_a_session(path):
    session = Session(path, threads=2)
    inputs = [np.full((1 + i % 7, 3), i, np.float32) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(lambda x: session.run(x=x, y=Y), inputs), strict=True):
            assert_same(outputs["sum"], x + Y)


def test_asynchronous_runs_read_the_callers_memory_and_can_be_cancelled(path):
    session, results, held, go = Session(path, runners=1), {}, threading.Event(), threading.Event()

    @lib.Callback
    def done(context, outputs, status):
        results[context] = api.status_code(status) if status else take(outputs)
        api.status_free(status)
        held.set()
        go.wait()

    x = np.zeros_like(X)
    inputs = to_array(x), to_array(Y)
    session.start(done, *inputs, context=1)
    assert held.wait(60)
    session.start(done, *inputs, context=2)
    api.session_cancel(session.handle)
    session.start(done, *inputs, context=3)
    session.start(done, inputs[0], context=4)
    x[:] = X  # Only a run that reads it in place sees this.
    go.set()
    session.close()

    assert list(results) == [1, 2, 3, 4]
    assert (results[2], results[4]) == (lib.CANCELLED, lib.BAD_INPUT)
    assert_same(results[3], EXPECTED)


def optimize(source, target, **fields):
    report = c.c_void_p()
    options = options_of(lib.OptimizeOptions, threads=1, **fields)
    try:
        check(api.optimize(bytes(source), bytes(target), c.byref(options), c.byref(report)))
        return json.loads(c.string_at(report))
    finally:
        api.report_free(report)


def test_the_optimiser_goes_from_file_to_file(tmp_path):
    source, target = tmp_path / "model.onnx", tmp_path / "small.onnx"
    onnx.save(parse("g (float[n, 3] x) => (float[n, 3] y) { a = Identity(x) y = Relu(a) }"), source)
    report = optimize(source, target, dims=(c.c_char_p * 2)(b"n=2", None))
    assert report["format"] == "strop.optimize"
    assert [node.op_type for node in onnx.load(target).graph.node] == ["Relu"]
    assert strop.Session(target).inputs[0].shape == (2, 3)

    optimize(source, target, level=b"none", no_verify=1)
    assert len(onnx.load(target).graph.node) == 2
    for fields in ({"level": b"most"}, {"tolerance": float("nan")}, {"skip": (c.c_char_p * 2)(b"no-such-rule", None)}):
        with pytest.raises(Failure) as failure:
            optimize(source, tmp_path / "never.onnx", **fields)
        assert failure.value.code == lib.BAD_INPUT
    assert not (tmp_path / "never.onnx").exists()


def test_a_check_that_proves_nothing_is_not_success(tmp_path):
    text = "g (float[3] x) => (float[3] y) { a = Identity(x) y = Add(a, nan) }"
    onnx.save(parse(text, constants={"nan": np.float32("nan")}), tmp_path / "model.onnx")
    with pytest.raises(Failure) as failure:
        optimize(tmp_path / "model.onnx", tmp_path / "small.onnx")
    assert failure.value.code == lib.INCONCLUSIVE
    assert (tmp_path / "small.onnx").exists()

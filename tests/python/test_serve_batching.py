"""Requests are merged only where rows are independent, and merging never changes an answer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import add_model, call, infer, serving, statistics
from support import assert_same, parse, run_onnxruntime

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    **{name: np.int64([value]) for name, value in dict(zero=0, one=1, two=2, last=-1, big=2**31, lowest=-99).items()},
    **{f"s{value}": np.int64(value) for value in range(3)},
    "flat": np.int64([-1, 4]),
    "whole": np.int64([-1, 4, 4]),
    "odd": np.int64([4, -1, 4]),
    "pads": np.int64([0, 1, 0, 0, 0, 1]),
    "shift": np.int64([1, 0, 0, -1, 0, 0]),
    "scales": np.float32([1, 1, 2]),
    "scale": np.float32(0.1),
    "w": RANDOM.standard_normal((4, 4), np.float32),
    "v": RANDOM.random(4, np.float32) + 0.5,
    "kernel": RANDOM.standard_normal((4, 4, 3), np.float32),
    "gates": RANDOM.standard_normal((1, 16, 4), np.float32),
    "table": RANDOM.standard_normal((64, 4, 4), np.float32),
}
SIZE = "size = Shape<end=1>(x) rows = Squeeze(size) "
NUMBERS = SIZE + "r = Range(s0, rows, s1) "
LOOKUP = NUMBERS + "f = Reshape(x, flat) r2 = Unsqueeze(r, one) w1 = Shape<start=1, end=2>(x) width = Squeeze(w1) "

# Each computes y from x, which is float[n, 4, 4].
INDEPENDENT = {
    "convolution": "c = Conv(x, kernel) b = BatchNormalization(c, v, v, v, v) p = GlobalAveragePool(b) y = Flatten(p)",
    "attention": "q = MatMul(x, w) k = Transpose<perm=[0, 2, 1]>(x) s = MatMul(q, k) p = Softmax(s) y = MatMul(p, x)",
    "rows folded into an axis": "f = Reshape(x, flat) g = Gemm(f, w, v) y = Reshape(g, whole)",
    "sequence first": "t = Transpose<perm=[1, 0, 2]>(x) f = Reshape(t, flat) g = MatMul(f, w) u = Reshape(g, odd)"
    " s = Softmax<axis=0>(u) y = Transpose<perm=[1, 0, 2]>(s)",
    "class token": SIZE + "s = Concat<axis=0>(size, one, one) t = Expand(v, s) y = Concat<axis=1>(t, x)",
    "reductions": "m = ReduceMean(x, last) d = Sub(x, m) c = CumSum(d, s1) y, i = TopK(c, two)",
    "slices": "s = Slice(x, one, big, one) p = Pad(s, pads) y = Gather<axis=2>(p, s1)",
    "normalisation": "a = LayerNormalization(x, v) y = InstanceNormalization(a, v, v)",
    "recurrence": "t = Transpose<perm=[1, 0, 2]>(x) all, h = LSTM<hidden_size=4>(t, gates, gates) y = Squeeze(h, zero)",
    "einsum": 'y = Einsum<equation="bij,bkj,kl->bil">(x, x, w)',
    "resize": "y = Resize(x, , scales)",
    "static quantisation": "q = QuantizeLinear(x, scale) y = DequantizeLinear(q, scale)",
    "embedding": "i = ArgMax<axis=1, keepdims=0>(x) y = Gather(w, i)",
    "flat lookup": LOOKUP + "o = Mul(r2, width) c = Range(s0, width, s1) i = Add(o, c) y = Gather(f, i)",
    "lookup by coordinates": NUMBERS + "r2 = Unsqueeze(r, one) m = ReduceSum<keepdims=0>(x, last) a = ArgMax<axis=1>(m)"
    " i = Concat<axis=1>(r2, a) y = GatherND(x, i)",
}
COUPLED = {
    "softmax": ("y = Softmax<axis=0>(x)", "Softmax node 'y' works across the rows"),
    "mean": ("m = ReduceMean(x, zero) y = Sub(x, m)", "ReduceMean"),
    "running sum": ("y = CumSum(x, s0)", "CumSum"),
    "sort": (SIZE + "y, i = TopK<axis=0>(x, size)", "TopK"),
    "dynamic quantisation": ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", "one scale from all"),
    "reshape": ("u = Reshape(x, odd) y = Transpose<perm=[1, 0, 2]>(u)", "Reshape"),
    "reshape back": ("t = Transpose<perm=[1, 0, 2]>(x) y = Reshape(t, whole)", "Reshape"),
    "number of rows": (SIZE + "f = Cast<to=1>(rows) y = Div(x, f)", "computes with the number of rows"),
    # No trial of a few rows would show this one.
    "large batches": (SIZE + "c = Less(size, big) m = Neg(x) y = Where(c, x, m)", "Less"),
    "position": (NUMBERS + "t = Gather(table, r) y = Add(x, t)", "position"),
    "table by row": (SIZE + "t = Slice(table, zero, size) y = Add(x, t)", "Slice"),
    "neighbour": ("y = Pad(x, shift)", "Pad"),
    "first row": ("f = Gather(x, zero) y = Add(x, f)", "Gather"),
    "wrong stride": (LOOKUP + "o = Mul(r2, s2) c = Range(s0, width, s1) i = Add(o, c) y = Gather(f, i)", "Gather"),
    "all pairs": ("f = Flatten(x) t = Transpose(f) s = MatMul(f, t) y = MatMul(s, f)", "MatMul"),
    "einsum over rows": ('y = Einsum<equation="aij,bij->aij">(x, x)', "'y' works across the rows"),
    "time along rows": ("all, h = LSTM<hidden_size=4>(x, gates, gates) y = Squeeze(all, one)", "LSTM"),
    "normalised together": ("y = LayerNormalization<axis=0>(x, v)", "LayerNormalization"),
    "pool indices": ("p, y = MaxPool<kernel_shape=[2]>(x)", "MaxPool"),
    "noise": ("r = RandomUniformLike(x) y = Add(x, r)", "random"),
    "rows elsewhere": ("y = Transpose<perm=[1, 0, 2]>(x)", "output 'y' does not have one row"),
    "more rows": ("y = Reshape(x, flat)", "output 'y' does not have one row"),
}


def model_of(body):
    model = parse(f"g (float[n, 4, 4] x) => (float y) {{ {body} }}", constants=CONSTANTS)
    model.graph.output[0].ClearField("type")
    return model


def folder_of(name):
    return name.replace(" ", "_")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Its models wait until they have 6 rows."""
    repository = tmp_path_factory.mktemp("repository")
    for name, body in {**INDEPENDENT, **{name: body for name, (body, _) in COUPLED.items()}}.items():
        add_model(repository, folder_of(name), model_of(body))
    add_model(repository, "fixed", "g (float[1, 4] x) => (float[1, 4] y) { y = Neg(x) }")
    add_model(repository, "lengths", "g (float[n, m] x) => (float[n, m] y) { y = Softmax(x) }")
    add_model(repository, "words", "g (string[n] x) => (string[n] y) { y = StringConcat(x, x) }")
    add_model(repository, "sum", "g (float[n, m] a, float[n, m] b) => (float[n, m] y) { y = Add(a, b) }")
    add_model(repository, "lookup", parse("g (int64[n] x) => (float[n] y) { y = Gather(v, x) }", constants=CONSTANTS))
    with serving(repository, "--max-batch", 6, "--max-wait", "60s", "--queue-timeout", "200s") as server:
        yield server


def config_of(served, name):
    return call(served, "GET", f"/v2/models/{folder_of(name)}/config")[1]


def infer_at_once(served, name, inputs):
    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(lambda x: infer(served, folder_of(name), x=x), inputs))


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_merged(served, name):
    assert config_of(served, name)["parameters"]["batching"]["string_value"] == "on: up to 6 rows"
    inputs = [np.random.default_rng(rows).standard_normal((rows, 4, 4), np.float32) * rows for rows in (1, 2, 3)]
    for x, (_, outputs) in zip(inputs, infer_at_once(served, name, inputs), strict=True):
        assert_same(outputs, run_onnxruntime(model_of(INDEPENDENT[name]), {"x": x}), atol=1e-4)
    counts = statistics(served, folder_of(name))
    assert (counts["execution_count"], counts["inference_count"]) == (1, 6)


@pytest.mark.parametrize("name", COUPLED)
def test_coupled_rows_are_not_and_the_cause_is_named(served, name):
    config = config_of(served, name)
    reason = config["parameters"]["batching"]["string_value"]
    assert (config["max_batch_size"], "dynamic_batching" in config) == (0, False)
    assert COUPLED[name][1] in reason
    assert "trial" not in reason
    assert reason in served.log()
    assert [status for status, _ in infer_at_once(served, name, [np.ones((4, 4, 4), np.float32)] * 2)] == [200] * 2
    assert statistics(served, folder_of(name))["execution_count"] == 2


def random_step(random, x, other, y):
    """One step, on shapes of rank 3, that has an even chance to touch the rows wherever they are by now."""
    axis, order = random.integers(3), random.permutation(3).tolist()
    listed = ["zero", "one", "two"][axis]
    steps = [
        *[f"{y} = Transpose<perm={order}>({x})"] * 3,
        f"{y} = Softmax<axis={axis}>({x})",
        f"{y} = CumSum({x}, s{axis})",
        f"{y} = LayerNormalization<axis={axis}>({x}, scale)",
        f"{y}r = ReduceMax({x}, {listed}) {y} = Sub({other}, {y}r)",
        f"{y} = Mul({x}, {other})",
        f"{y} = MatMul({x}, {other})",
        f"{y} = MatMul({x}, w)",
        f"{y} = MatMul(w, {x})",
        f"{y} = Reshape({x}, {random.choice(['whole', 'odd'])})",
        f"{y}s = Shape({other}) {y} = Reshape({x}, {y}s)",
        f"{y}f = Reshape({x}, flat) {y}g = Softmax({y}f) {y}s = Shape({x}) {y} = Reshape({y}g, {y}s)",
        f"{y}g = Gather<axis={axis}>({x}, zero) {y} = Add({y}g, {other})",
        f"{y}g = Slice({x}, last, lowest, {listed}, last) {y} = Add({y}g, {other})",
        f"{y}g = Gather<axis={axis}>({x}, zero) {y}s = Shape({other}) {y} = Expand({y}g, {y}s)",
        f"{y} = Conv<pads=[1, 1]>({x}, kernel)",
    ]
    return steps[random.integers(len(steps))]


def test_random_graphs_that_are_merged_have_independent_rows(tmp_path):
    random = np.random.default_rng(1)
    x = random.standard_normal((4, 4, 4), np.float32)  # With 4 rows, no size tells which axis is which.
    models = {}
    for number in range(400):
        names = [*"xabc"[: random.integers(2, 5)], "y"]
        steps = [random_step(random, names[i - 1], names[random.integers(i)], names[i]) for i in range(1, len(names))]
        models[f"m{number}"] = model_of(" ".join(steps))
        add_model(tmp_path, f"m{number}", models[f"m{number}"])
    with serving(tmp_path, "--threads", 1) as served:
        merged = [name for name in models if config_of(served, name)["max_batch_size"] > 0]
        assert "in a trial" not in served.log()  # The analysis finds every coupling by itself.
    assert len(merged) > 20
    for name in merged:
        alone = np.concatenate([run_onnxruntime(models[name], {"x": row[None]})["y"] for row in x])
        assert_same(alone, run_onnxruntime(models[name], {"x": x})["y"], 1e-3, 1e-3, name)


def test_a_fixed_first_size_is_named(served):
    assert "first size is not free" in config_of(served, "fixed")["parameters"]["batching"]["string_value"]


def test_only_equal_shapes_are_merged(served):
    inputs = [RANDOM.standard_normal((3, length), np.float32) for length in (2, 5, 2, 5)]
    for x, (_, outputs) in zip(inputs, infer_at_once(served, "lengths", inputs), strict=True):
        assert_same(outputs["y"], np.exp(x) / np.exp(x).sum(1, keepdims=True))
    assert statistics(served, "lengths")["execution_count"] == 2


def test_strings_are_merged(served):
    answers = infer_at_once(served, "words", [np.array(list(text), object) for text in ("ab", "cdef")])
    assert [outputs["y"].tolist() for _, outputs in answers] == [["aa", "bb"], ["cc", "dd", "ee", "ff"]]
    assert statistics(served, "words")["execution_count"] == 1


@pytest.mark.parametrize(("a", "b"), [((2, 3), (1, 3)), ((2, 3), (2, 1)), ((0, 3), (0, 3)), ((9, 3), (9, 3))])
def test_a_request_that_cannot_join_others_runs_at_once(served, a, b):
    status, outputs = infer(served, "sum", a=np.ones(a, np.float32), b=np.ones(b, np.float32))
    assert (status, outputs["y"].tolist()) == (200, np.full(a, 2).tolist())


def test_one_bad_request_does_not_fail_its_neighbours(served):
    first, bad, last = infer_at_once(served, "lookup", [np.int64(x) for x in ([0, 1], [2, 99], [3, 2])])
    assert_same([first[1]["y"], last[1]["y"]], [CONSTANTS["v"][[0, 1]], CONSTANTS["v"][[3, 2]]])
    assert bad[0] == 400
    assert "99" in bad[1]


def test_a_lone_request_waits_only_as_long_as_was_asked(tmp_path):
    config = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 200000 }"
    add_model(tmp_path, "held", model_of("y = Neg(x)"), config=config)
    add_model(tmp_path, "off", model_of("y = Neg(x)"), config="max_batch_size: 0")
    add_model(tmp_path, "plain", model_of("y = Neg(x)"))
    with serving(tmp_path) as served:
        assert infer(served, "held", x=np.ones((1, 4, 4), np.float32))[0] == 200
        assert statistics(served, "held")["inference_stats"]["queue"]["ns"] >= 2e8
        assert config_of(served, "plain")["dynamic_batching"] == {"max_queue_delay_microseconds": 0}
        assert config_of(served, "off")["max_batch_size"] == 0


@pytest.mark.parametrize("threads", [1, 3])
def test_each_client_gets_its_own_answer_under_load(tmp_path, threads):
    weights = np.eye(512, dtype=np.float32) * 2
    text = "g (float[n, 1] x) => (float[n, 1] y) { a = Add(x, z) b = MatMul(a, w) c = Relu(b) d = MatMul(c, w)"
    constants = {"w": weights, "z": np.zeros(512, np.float32), "one": np.int64([1])}
    path = add_model(tmp_path, "m", parse(text + " y = ReduceMax(d, one) }", constants=constants))
    with serving(path, "--threads", threads) as served, ThreadPoolExecutor(12) as pool:
        inputs = [np.full((1 + i % 3, 1), i, np.float32) for i in range(300)]
        for x, (_, outputs) in zip(inputs, pool.map(lambda x: infer(served, "model", x=x), inputs), strict=True):
            np.testing.assert_array_equal(outputs["y"], 4 * x)
        assert statistics(served, "model")["inference_count"] == 600

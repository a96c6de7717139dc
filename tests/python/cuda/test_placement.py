"""What runs on the GPU, what falls back, and what crosses between them."""

import gpu
import numpy as np
import pytest
import strop
from networks import normal
from support import assert_same, load, parse

# No GPU has a kernel for it.
strop.register_operator("placement", "Twice", lambda x: x + x)
BYTES = 4096 * 4
X = normal(0, 4096)

counts_copies = pytest.mark.skipif(gpu.IS_REAL, reason="only the emulator counts copies")


def model_of(text, **constants):
    return parse(text, constants=constants, domains={"placement": 1})


def placement_of(model, **options):
    return strop.inspect(model.SerializeToString(), device="cuda", **options)["placement"]


def devices_of(model, **options):
    return [region["device"] for region in placement_of(model, **options)["regions"]]


def listed_copies(model, **options):
    return [(copy["tensor"], copy["to"]) for copy in placement_of(model, **options)["copies"]]


def crossings(model, feed, **options):
    """The bytes that a warm run sends to the GPU and back. Its answers are checked."""
    session = load(model, device="cuda", **options)
    session.run(feed)
    before = np.array([gpu.emulator_count("bytes to device"), gpu.emulator_count("bytes to host")])
    results = session.run(feed)
    after = np.array([gpu.emulator_count("bytes to device"), gpu.emulator_count("bytes to host")])
    assert_same(results, load(model, reference_only=True, simplify=False).run(feed))
    return tuple(after - before)


def assert_crosses_as_listed(model, feed, expected, **options):
    assert crossings(model, feed, **options) == expected
    copies = placement_of(model, shapes={name: np.shape(array) for name, array in feed.items()})["copies"]
    assert tuple(sum(copy["bytes"] for copy in copies if copy["to"] == to) for to in ("cuda", "cpu")) == expected


def test_a_fallback_is_announced_with_its_operators_and_reasons(capfd):
    model = model_of(
        "g (float[n] x) => (y, z) { a = Neg(x) y = NonZero(a) b = placement.Twice(a) z = placement.Twice(b) }"
    )
    load(model, device="cuda")
    warning = capfd.readouterr().err
    assert "cuda leaves 3 of 4 nodes to the CPU" in warning
    assert "NonZero node 'y': the size of its result depends on the data" in warning
    assert "Twice node 'b' and 1 more: there is no kernel for Twice" in warning
    with pytest.raises(strop.Error, match=r"(?s)fallback is off.*NonZero node 'y'.*Twice node 'b'"):
        gpu.on_gpu(model)


def test_a_model_that_runs_wholly_on_the_gpu_does_so_in_silence(capfd):
    model = model_of("g (float[1] x) => (y) { y = Neg(x) }")
    load(model, device="cuda")
    assert capfd.readouterr().err == ""
    assert devices_of(model) == ["cuda"]


def test_a_bad_precision_for_one_node_is_an_error_and_no_fallback():
    with pytest.raises(strop.Error, match="precision 'i16' is not available"):
        load(model_of("g (float[1] x) => (y) { [flip] y = Neg(x) }"), device="cuda", node_precisions={"flip": "i16"})


@counts_copies
@pytest.mark.parametrize("simplify", [False, True])
def test_shape_arithmetic_needs_no_kernel_and_no_copy(simplify):
    model = model_of("""g (float[n] x) => (y, s) {
        a = Neg(x) s = Shape(a) f = Cast<to=1>(s) d = placement.Twice(f) y = Mul(a, d) }""")
    assert devices_of(model) == ["cuda"]
    assert_crosses_as_listed(model, {"x": X}, (BYTES, BYTES), fallback=False, simplify=simplify)


@counts_copies
def test_a_shape_reaches_later_regions_without_a_copy():
    model = model_of("""g (float[n] x) => (y) {
        a = Neg(x) b = placement.Twice(a) c = Abs(x) s = Shape(c) f = Cast<to=1>(s) y = Mul(b, f) }""")
    assert crossings(model, {"x": X}, simplify=False) == (2 * BYTES, 2 * BYTES)


@counts_copies
def test_a_size_for_a_later_region_stays_on_the_host():
    model = model_of(
        """g (float[n] x, int64[1] half) => (y) {
            whole = placement.Twice(half) end = Add(whole, one) a = Neg(x) b = placement.Twice(a)
            c = Slice(b, one, end) y = Abs(c) }""",
        one=np.int64([1]),
    )
    assert [fallback["nodes"] for fallback in placement_of(model)["fallbacks"]] == [["b"]]
    assert crossings(model, {"x": X, "half": np.int64([5])}) == (2 * BYTES, BYTES + 40)


@counts_copies
def test_a_size_from_the_gpu_is_fetched_alone():
    model = model_of(
        """g (float[n] x, int64[m] ends) => (y) {
            a = Neg(x) first = Slice(ends, zero, one) last = Reshape(first, one) end = Add(last, one)
            y = Slice(a, one, end) }""",
        zero=np.int64([0]),
        one=np.int64([1]),
    )
    assert devices_of(model) == ["cuda", "cuda"]
    assert crossings(model, {"x": X, "ends": np.int64([3, 9])}, fallback=False) == (BYTES + 16, 8 + 12)


@counts_copies
def test_independent_nodes_are_gathered_into_few_regions():
    branches = " ".join(
        f"a{i} = {op}(x) b{i} = placement.Twice(a{i}) c{i} = Neg(b{i})" for i, op in enumerate(["Abs", "Sin"])
    )
    model = model_of(f"g (float[n] x) => (y) {{ {branches} y = Mul(c0, c1) }}")
    assert devices_of(model) == ["cuda", "cpu", "cuda"]
    assert_crosses_as_listed(model, {"x": X}, (3 * BYTES, 3 * BYTES))


def test_the_host_starts_where_that_spares_a_region():
    model = model_of("g (float[n] x) => (y) { a = Abs(x) b = placement.Twice(x) y = Mul(a, b) }")
    assert devices_of(model) == ["cpu", "cuda"]


@counts_copies
def test_a_tensor_crosses_once_however_many_read_it():
    model = model_of("""g (float[n] x) => (a, y) {
        a = Neg(x) b = placement.Twice(a) c = Mul(a, b) d = placement.Twice(c) e = Sum(a, b, d) y = Mul(e, x) }""")
    assert listed_copies(model) == [
        *[("x", "cuda"), ("a", "cpu"), ("b", "cuda")],
        *[("c", "cpu"), ("d", "cuda"), ("y", "cpu")],
    ]
    assert_crosses_as_listed(model, {"x": X}, (3 * BYTES, 3 * BYTES))


def island(size):
    return model_of(f"g (float[{size}] x) => (y) {{ a = placement.Twice(x) b = Neg(a) y = placement.Twice(b) }}")


def test_a_tiny_island_goes_to_the_cpu(capfd):
    assert devices_of(island(100)) == ["cpu"]
    reason = "it is too little work to be worth its copies"
    assert {"op": "Neg", "reason": reason, "nodes": ["b"]} in placement_of(island(100))["fallbacks"]
    assert_same(load(island(100), device="cuda").run({"x": X[:100]})["y"], -4 * X[:100])
    assert reason in capfd.readouterr().err
    with pytest.raises(strop.Error, match="leaves 2 of 3 nodes"):
        gpu.on_gpu(island(100))


@pytest.mark.parametrize("size", ["n", 1_000_000])
def test_an_island_that_is_or_may_be_large_stays(size):
    assert devices_of(island(size)) == ["cpu", "cuda", "cpu"]


def loop(body, condition="Identity(go)"):
    return model_of(
        f"""g (float[n] x, float[n] w, int64 trips) => (y) {{
            yes = Constant<value = bool {{1}}>()
            y = Loop(trips, yes, x) <body = b (int64 i, bool go, float[n] h) => (bool more, float[n] next) {{
                more = {condition} {body} }}> }}""",
        two=np.int64(2),
    )


@counts_copies
@pytest.mark.parametrize("condition", ["Identity(go)", "Less(i, two)"])
def test_a_loop_keeps_what_it_carries_and_captures_on_the_gpu(condition):
    model = loop("next = Mul(h, w)", condition)
    assert placement_of(model)["fallbacks"] == []
    assert [copy["inside"] for copy in placement_of(model)["copies"]] == [None] * 3
    assert_crosses_as_listed(model, {"x": X, "w": X, "trips": np.array(5)}, (2 * BYTES, BYTES), fallback=False)


@counts_copies
def test_a_fallback_in_a_body_is_announced_and_listed():
    model = loop("a = Mul(h, w) b = placement.Twice(a) next = Neg(b)")
    with pytest.raises(strop.Error, match="Twice node 'b'"):
        gpu.on_gpu(model)
    placement = placement_of(model)
    assert [(region["device"], region["inside"] is None) for region in placement["regions"]] == [
        *[("cpu", True), ("cuda", False), ("cpu", False), ("cuda", False)]
    ]
    assert [(copy["tensor"], copy["to"]) for copy in placement["copies"] if copy["inside"]] == [
        ("a", "cpu"),
        ("b", "cuda"),
    ]
    assert crossings(model, {"x": X, "w": X, "trips": np.array(3)}) == (5 * BYTES, 4 * BYTES)
    assert crossings(model, {"x": X, "w": X, "trips": np.array(0)})[1] == 0


@counts_copies
@pytest.mark.parametrize("taken", [False, True])
def test_a_branch_hands_its_result_on_without_a_copy(taken):
    model = model_of("""g (float[n] x, bool c) => (y) {
        a = Neg(x)
        b = If(c) <then_branch = t () => (float[n] p) { p = Abs(a) },
                   else_branch = e () => (float[n] q) { q = Identity(a) }>
        y = Neg(b) }""")
    assert_crosses_as_listed(model, {"x": X, "c": np.array(taken)}, (BYTES, BYTES), fallback=False)


def test_the_host_gets_its_own_copy_of_whatever_it_reads():
    model = model_of(
        """g (float[3, n] x) => (total, rows, items, count) {
        a = Neg(x) first = Gather(a, zero)
        total, rows = Scan<num_scan_inputs = 1, body = b (float[n] sum, float[n] row) => (float[n] next, float[n] out) {
            next = Add(sum, row) out = Abs(next) }>(first, a)
        list = SequenceConstruct(a, rows)
        items = SequenceMap<body = m (float[3, n] item) => (float[3, n] mapped) { mapped = Mul(item, total) }>(list)
        count = Size(total) }""",
        zero=np.int64(0),
    )
    feed = {"x": normal(1, 3, 8)}
    assert_same(load(model, device="cuda").run(feed), load(model, reference_only=True, simplify=False).run(feed))


def test_a_fallback_that_only_a_run_finds_is_not_silent(capfd):
    model = model_of("g (optional(float[4]) x) => (y) { y = Identity(x) }")
    session = load(model, device="cuda", simplify=False)
    for _ in range(2):
        assert session.run({})["y"] is None
    assert capfd.readouterr().err.count("Identity node 'y' must run on the CPU, since 'x' is nothing") == 1
    with pytest.raises(strop.Error, match="fallback is off, but Identity node 'y' must run on the CPU"):
        gpu.on_gpu(model, simplify=False).run({})


@counts_copies
def test_an_input_on_the_gpu_is_fetched_for_its_elements_and_not_for_its_shape():
    on_gpu = gpu.on_gpu(model_of("g (float[n] x) => (y) { y = Neg(x) }")).run({"x": X}, outputs_on_device=True)["y"]
    for nodes, fetched, expected in [
        ("y = Shape(x)", 0, np.int64([X.size])),
        ("y = placement.Twice(x)", BYTES, -2 * X),
    ]:
        session = load(model_of(f"g (float[n] x) => (y) {{ {nodes} }}"), device="cuda", simplify=False)
        before = gpu.emulator_count("bytes to host")
        assert_same(session.run({"x": on_gpu}, outputs_on_device=False)["y"], expected)
        assert gpu.emulator_count("bytes to host") - before == fetched


STEPS = [
    "{y} = Neg({a})",
    "{y} = Sub({a}, {b})",
    "{y} = placement.Twice({a})",
    "{y}s = Shape({a}) {y}f = Cast<to=1>({y}s) {y} = Div({b}, {y}f)",
    "{y}s = Shape({a}) {y} = Reshape({b}, {y}s)",
    "{y}s = Add(k, one) {y}p = Slice({a}, k, {y}s) {y} = Add({b}, {y}p)",
    "{y}m = ArgMax({a}) {y}s = Add({y}m, one) {y}p = Slice({a}, {y}m, {y}s) {y} = Sub({b}, {y}p)",
]
CONTROL_STEPS = [
    "{y}n = NonZero({a}) {y}s = Size({y}n) {y}f = Cast<to=1>({y}s) {y} = Add({b}, {y}f)",
    """{y}c = Less(k, one) {y} = If({y}c) <then_branch = t () => ({y}t) {{ {y}t = Neg({a}) }},
        else_branch = e () => ({y}e) {{ {y}e = placement.Twice({b}) }}>""",
    """{y} = Loop(k, yes, {a}) <body = l (int64 {y}i, bool {y}g, {y}h) => ({y}m, {y}n) {{
        {y}m = Identity({y}g) {y}t = placement.Twice({b}) {y}n = Sub({y}h, {y}t) }}>""",
]


@counts_copies
@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 80))])
def test_random_graphs_give_the_right_answers_and_copy_what_is_listed(seed):
    random = np.random.default_rng(seed)
    has_control = seed % 2 == 1
    names, nodes = ["x"], []
    for i in range(8):
        step = random.choice(STEPS + CONTROL_STEPS * has_control)
        nodes.append(step.format(y=f"v{i}", a=random.choice(names), b=names[-1]))
        names.append(f"v{i}")
    model = model_of(
        f"g (float[{random.choice(['n', '100'])}] x, int64[1] k) => (v3, v7) {{ {' '.join(nodes)} }}",
        one=np.int64([1]),
        yes=np.True_,
    )
    feed = {"x": X[:100], "k": random.integers(0, 3, 1)}
    crossed = crossings(model, feed)
    copies = placement_of(model, shapes={"x": [100]})["copies"]
    if not has_control and all(copy["bytes"] is not None for copy in copies):
        assert crossed == tuple(sum(copy["bytes"] for copy in copies if copy["to"] == to) for to in ("cuda", "cpu"))

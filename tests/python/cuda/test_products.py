"""MatMul and Gemm."""

import ml_dtypes
import numpy as np
import pytest
import strop
from gpu import (
    assert_matches_reference,
    emulated_chip,
    emulator_count,
    error_on_gpu,
    every_candidate_checked,
    on_gpu,
    whole_numbers,
)
from networks import normal
from support import one_node, parse

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _first_options(monkeypatch):
    monkeypatch.setenv("STROP_CUDA_TUNE", "0")


def assert_exact(op_type, shapes, dtype=np.float32, precision="f16", device="cuda", **node):
    model, feed = one_node(op_type, [whole_numbers(i, *shape, dtype=dtype) for i, shape in enumerate(shapes)], **node)
    assert_matches_reference(model, feed, 0, 0, precision=precision, device=device, simplify=False)


def kernels_of_a_run(session, feed):
    before = emulator_count("kernels")
    session.run(feed)
    return emulator_count("kernels") - before


@pytest.mark.parametrize(
    ("capability", "precision"),
    [(90, "f16")]
    + [
        pytest.param(*case, marks=slow)
        for case in [(90, "f32"), (90, "tf32"), (90, "bf16"), (86, "f16"), (75, "f16"), (75, "f32")]
    ],
)
def test_every_tile_with_ragged_edges(monkeypatch, capability, precision):
    device = "cuda" if capability == 90 else emulated_chip(monkeypatch, capability)
    with every_candidate_checked(spares=True):
        depth = 808 if "16" in precision else 404
        assert_exact("Gemm", [(131, depth), (depth, 136), (136,)], precision=precision, device=device, constants=[1, 2])


@slow
@pytest.mark.parametrize(("depth", "columns"), [(8, 33), (56, 34), (200, 36), (1500, 5)])
def test_every_tile_on_two_inputs(depth, columns):
    with every_candidate_checked(spares=True):
        assert_exact("MatMul", [(2, 37, depth), (2, depth, columns)])


@pytest.mark.parametrize(
    ("capability", "precision"), [(90, "f32"), (90, "tf32"), (90, "bf16"), (75, "f16"), (75, "f32")]
)
def test_each_arithmetic(monkeypatch, capability, precision):
    device = "cuda" if capability == 90 else emulated_chip(monkeypatch, capability)
    assert_exact("MatMul", [(19, 200), (200, 36)], precision=precision, device=device, constants=[1])


@slow
@pytest.mark.parametrize(("precision", "least", "most"), [("f32", 0, 1e-6), ("tf32", 1e-4, 4e-4), ("f16", 1e-4, 4e-4)])
def test_only_the_factors_are_rounded(precision, least, most):
    model, feed = one_node("MatMul", [normal(0, 19, 2000), normal(1, 2000, 36)], constants=[1])
    assert least < error_on_gpu(model, feed, precision=precision) < most


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((13,), (13,)),
        ((2, 1, 7, 9), (3, 9, 6)),
        ((3, 0), (0, 5)),
        pytest.param((24,), (2, 24, 9), marks=slow),
        pytest.param((2, 9, 24), (24,), marks=slow),
        pytest.param((3, 2, 7, 16), (3, 1, 16, 6), marks=slow),
        pytest.param((7, 16), (2, 16, 6), marks=slow),
        pytest.param((5, 1), (1, 1), marks=slow),
        pytest.param((3, 700), (700, 11), marks=slow),
    ],
)
@pytest.mark.parametrize("constants", [[1], pytest.param([0], marks=slow), pytest.param([], marks=slow)])
def test_vectors_and_batches(a, b, constants):
    assert_exact("MatMul", [a, b], constants=constants)


@pytest.mark.parametrize(
    ("shapes", "attributes"),
    [
        ([(10, 7), (6, 10), (7, 1)], {"transA": 1, "transB": 1, "alpha": 0.5, "beta": -2.0}),
        ([(3, 0), (0, 5), (5,)], {"beta": 2.0}),
        pytest.param([(7, 16), (16, 6), (7, 6)], {}, marks=slow),
        pytest.param([(7, 16), (16, 6), ()], {"constants": [2]}, marks=slow),
        pytest.param([(7, 16), (16, 6), (6,)], {"alpha": 2.0, "beta": 0.0}, marks=slow),
    ],
)
def test_gemm(shapes, attributes):
    assert_exact("Gemm", shapes, **attributes)


@pytest.mark.parametrize(
    "dtype",
    [np.float64, np.int32]
    + [pytest.param(dtype, marks=slow) for dtype in (np.float16, ml_dtypes.bfloat16, np.int64, np.uint32, np.uint64)],
)
def test_a_models_own_types(dtype):
    assert_exact("Gemm", [(6, 9), (9, 5), (5,)], dtype, "f32", constants=[1], alpha=-3.0)


@slow
def test_bf16_without_its_tensor_cores(monkeypatch):
    assert_exact("MatMul", [(6, 9), (9, 5)], ml_dtypes.bfloat16, "f32", emulated_chip(monkeypatch, 75))


def test_integers_are_not_scaled_by_fractions():
    model, _ = one_node("Gemm", [np.ones((2, 2), np.int32)] * 2, alpha=0.5)
    with pytest.raises(strop.Error, match="not a 32-bit integer"):
        on_gpu(model)


@slow
@pytest.mark.parametrize("start", [8, 3])
def test_slices_are_read_in_place_only_where_they_are_aligned(start):
    model = parse(
        "g (float[9, 32] x) => (y) { part = Slice(x, from, to, axis) y = MatMul(part, w) }",
        constants={"from": [start], "to": [start + 16], "axis": [1], "w": whole_numbers(1, 16, 8)},
    )
    feed = {"x": whole_numbers(0, 9, 32)}
    assert kernels_of_a_run(assert_matches_reference(model, feed, 0, 0), feed) == (1 if start == 8 else 2)


def test_what_follows_a_product_is_done_by_its_kernel():
    model = parse(
        """g (float[2, 9, 16] x, float[2, 9, 24] skip) => (y) {
            p = MatMul(x, w) q = Add(p, b) r = Add(q, skip) s = Relu(r) t = Reshape(s, heads)
            y = Transpose<perm = [0, 2, 1, 3]>(t) }""",
        constants={"w": whole_numbers(2, 16, 24), "b": whole_numbers(3, 24), "heads": [2, 9, 3, 8]},
    )
    feed = {"x": whole_numbers(0, 2, 9, 16), "skip": whole_numbers(1, 2, 9, 24)}
    assert kernels_of_a_run(assert_matches_reference(model, feed, 0, 0), feed) == 1


@pytest.mark.parametrize("rows", ["2, 5", pytest.param("10", marks=slow)])
def test_sibling_products_are_one_kernel(rows):
    model = parse(
        f"""g (float[{rows}, 16] x) => (y) {{
            q0 = MatMul(x, wq) q = Add(bq, q0) k = MatMul(x, wk) v0 = MatMul(x, wv) v = Add(v0, bv)
            y = Concat<axis = -1>(v, q, k) }}""",
        constants={f"w{name}": whole_numbers(n, 16, n) for name, n in [("q", 8), ("k", 4), ("v", 12)]}
        | {"bq": whole_numbers(1, 8), "bv": whole_numbers(2, 12)},
    )
    feed = {"x": whole_numbers(0, *map(int, rows.split(",")), 16)}
    assert kernels_of_a_run(assert_matches_reference(model, feed, 0, 0), feed) == 2


@slow
@pytest.mark.parametrize(("reader", "kernels"), [("Softmax", 4), ("Relu", 3)])
def test_siblings_stay_apart_if_their_readers_would_be_fused(reader, kernels):
    model = parse(
        f"""g (float[6, 16] x) => (y, z, w) {{
            a = Gemm<transB = 1>(x, wa, ba) b = Gemm(x, wb) c = MatMul(x, wc)
            y = {reader}(a) z = {reader}(b) w = {reader}(c) }}""",
        constants={"wa": normal(1, 8, 16), "ba": normal(2, 8), "wb": normal(3, 16, 8), "wc": normal(4, 16, 4)},
    )
    feed = {"x": normal(0, 6, 16)}
    assert kernels_of_a_run(assert_matches_reference(model, feed), feed) == kernels


@slow
def test_integers_wrap():
    a, b = (np.random.default_rng(seed).integers(-(2**31), 2**31, (5, 5), np.int32) for seed in range(2))
    assert_matches_reference(*one_node("MatMul", [a, b]))

"""Fused attention, on tensor cores and exactly."""

import numpy as np
import pytest
from gpu import IS_REAL, assert_matches_reference, emulated_chip, every_candidate_checked, kernels_of
from networks import normal
from support import one_node, parse

slow = pytest.mark.slow
# Operands and weights are rounded to 11 or to 8 bits.
TOLERANCES = {"f32": 1e-5, "tf32": 1e-5, "f16": 3e-3, "bf16": 2.4e-2}
LOWEST = np.finfo(np.float32).min


def operands(batch, rows, keys, depth, width=None):
    return [normal(0, *batch, rows, depth), normal(1, *batch, depth, keys), normal(2, *batch, keys, width or depth)]


def check(inputs, precision, tolerance=None, device="cuda", spares=False, **attributes):
    attributes = {"scale": max(inputs[0].shape[-1], 1) ** -0.5, **attributes}
    model, feed = one_node("ScaledAttention", inputs, domain="strop", **attributes)
    tolerance = tolerance or TOLERANCES[precision]
    with every_candidate_checked(spares):
        assert_matches_reference(model, feed, tolerance, tolerance, precision=precision, device=device, simplify=False)


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize(
    "sizes",
    [
        (37, 141, 20, 9),
        pytest.param((1, 1, 1, 1), marks=slow),
        pytest.param((130, 300, 64, 64), marks=slow),
        pytest.param((5, 70, 128, 128), marks=slow),
        pytest.param((18, 33, 160, 250), marks=slow),
        pytest.param((3, 66, 300, 70), marks=slow),
        pytest.param((3, 4, 0, 6), marks=slow),
    ],
)
def test_any_lengths_and_head_sizes(sizes, precision):
    check(operands([2], *sizes), precision, spares=True)


@pytest.mark.parametrize(
    ("precision", "nan_to_zero"),
    [("f32", 0), ("f16", 1), pytest.param("f32", 1, marks=slow), pytest.param("f16", 0, marks=slow)],
)
def test_masked_keys_and_rows(precision, nan_to_zero):
    mask = normal(3, 8, 70)
    mask[0] = -np.inf
    mask[1] = LOWEST
    mask[2, :66] = -np.inf
    mask[3, 1:] = -np.inf
    mask[4, ::2] = LOWEST
    mask[5, 40] = np.nan
    mask[6, 3] = np.inf
    check([*operands([], 8, 70, 8), mask], precision, nan_to_zero=nan_to_zero)


@pytest.mark.parametrize("precision", [pytest.param("f16", marks=slow), "tf32"])
@pytest.mark.parametrize(
    "mask", [(2, 1, 1, 7), *(pytest.param(each, marks=slow) for each in [(), (5, 1), (4, 1, 1, 1, 7)])]
)
def test_batch_axes_and_masks_broadcast(mask, precision):
    inputs = [normal(0, 2, 3, 5, 8), normal(1, 2, 1, 8, 7), normal(2, 7, 4), np.asarray(normal(3, *mask))]
    check(inputs, precision, scale=-0.3)


def test_no_keys_give_zeros():
    check(operands([2], 3, 0, 4), "f32")


def test_doubles():
    check([x.astype(np.float64) for x in [*operands([], 19, 67, 5, 3), normal(3, 67)]], "f32", 1e-12)


@slow
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_model_in_halves(precision):
    check([x.astype(np.float16) for x in [*operands([2], 19, 40, 24), normal(3, 40)]], precision, TOLERANCES["f16"])


@slow
@pytest.mark.parametrize(
    ("capability", "precision", "depth"), [(75, "f16", 128), (75, "f32", 16), (90, "bf16", 64), (90, "f32", 64)]
)
def test_work_that_fills_the_chip(monkeypatch, capability, precision, depth):
    inputs = [*operands([132], 33, 65, depth), normal(3, 33, 65)]
    check(inputs, precision, device=emulated_chip(monkeypatch, capability))


@pytest.mark.parametrize("depth", [8, pytest.param(256, marks=slow, id="too large for its shared memory")])
def test_the_oldest_chip(monkeypatch, depth):
    check(operands([], 20, 40, depth), "f16", device=emulated_chip(monkeypatch, 75))


@pytest.mark.parametrize(("dtype", "precision"), [("float16", "f16"), ("float", "f32")])
def test_heads_of_one_buffer_need_no_copies(dtype, precision):
    tolerance = TOLERANCES[precision]
    text = f"""g ({dtype}[2, 21, 144] qkv, bool[2, 1, 1, 21] keep) => (y) {{
        q0, k0, v0 = Split<axis=2, num_outputs=3>(qkv)
        q1 = Reshape(q0, heads) k1 = Reshape(k0, heads) v1 = Reshape(v0, heads)
        q = Transpose<perm=[0, 2, 1, 3]>(q1) kt = Transpose<perm=[0, 2, 3, 1]>(k1) v = Transpose<perm=[0, 2, 1, 3]>(v1)
        mask = Where(keep, zero, low)
        a = strop.ScaledAttention<scale=0.25>(q, kt, v, mask)
        b = Transpose<perm=[0, 2, 1, 3]>(a) y = Reshape(b, joined) }}"""
    real = {"float16": np.float16, "float": np.float32}[dtype]
    constants = {"heads": np.int64([2, 21, 3, 16]), "joined": np.int64([2, 21, 48])}
    model = parse(text, constants=constants | {"zero": real(0), "low": real(-np.inf)}, domains={"strop": 1})
    feed = {"qkv": normal(0, 2, 21, 144).astype(real), "keep": normal(1, 2, 1, 1, 21) > 0}
    with every_candidate_checked():
        session = assert_matches_reference(model, feed, tolerance, tolerance, simplify=False, precision=precision)
    assert IS_REAL or kernels_of(session, feed) == 1


def test_masks_and_sums_that_stem_from_a_product_keep_the_range_of_f32(monkeypatch):
    # With a single key, attention gives its values. In f16, the mask would be minus infinity and the sum infinity.
    text = """g (float[4, 1] q, float[1, 1] k, float[1, 4] v, float[4, 4] x) => (y, z, w) {
        a = strop.ScaledAttention(q, k, v)
        mask = Add(a, low) y = strop.ScaledAttention(x, x, x, mask)
        b = strop.ScaledAttention(q, k, v) scores = Add(b, low) z = Softmax(scores)
        c = strop.ScaledAttention(q, k, v) sum = ReduceSum(c) w = ReduceMax(sum) }"""
    model = parse(text, constants={"low": LOWEST}, domains={"strop": 1})
    feed = {"q": normal(0, 4, 1), "k": normal(1, 1, 1), "v": np.full((1, 4), 3e4, np.float32), "x": normal(2, 4, 4)}
    monkeypatch.setenv("STROP_CUDA_TUNE", "0")
    assert_matches_reference(model, feed, TOLERANCES["f16"], TOLERANCES["f16"], precision="f16", simplify=False)

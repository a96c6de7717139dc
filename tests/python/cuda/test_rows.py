"""Reductions, softmax, normalisations and pools, which are all one kernel that sweeps over lines."""

import numpy as np
import pytest
from gpu import IS_REAL, assert_matches_reference, assert_node_matches, kernels_of
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import normal
from support import parse

slow = pytest.mark.slow
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
NAN, INF = np.nan, np.inf
EDGES = np.float32(
    [
        [1, 3, 3, -2, -2],
        [NAN, 1, 5, NAN, 0],
        [1, NAN, 5, -1, NAN],
        [NAN] * 5,
        [-INF] * 5,
        [-INF, 2, -INF, 1, 2],
        [INF, 1, INF, 0, 2],
        [INF, -INF, 0, 0, 1],
        [1000, 999, -1000, 998, 0],
    ]
)


def check(nodes, x, order=None, outputs="y", opset=21, tolerance=(1e-4, 1e-5), **constants):
    """Compares `nodes`, which read `x`. It lies in memory with its axes in `order`, outermost first."""
    order = list(range(x.ndim) if order is None else order)
    held = x.transpose(order).copy()
    dtype = {"float32": "float", "float64": "double"}.get(x.dtype.name, x.dtype.name)
    first = f"x = Transpose<perm={np.argsort(order).tolist()}>(held)"
    model = parse(f"g ({dtype}{list(held.shape)} held) => ({outputs}) {{ {first} {nodes} }}", opset, constants)
    return assert_matches_reference(model, {"held": held}, *tolerance, simplify=False)


def check_reductions(kinds, x, axes):
    nodes = " ".join(f"y{kind} = Reduce{kind}<keepdims=0>(x, axes)" for kind in kinds)
    check(nodes, x, outputs=", ".join(f"y{kind}" for kind in kinds), axes=np.int64(axes))


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=slow)])
def test_reductions_at_their_edges(dtype):
    check_reductions(REDUCTIONS, EDGES.astype(dtype), [1])


@pytest.mark.parametrize("dtype", ["int32", *(pytest.param(each, marks=slow) for each in ["int8", "int64", "uint64"])])
def test_integers_are_reduced_exactly(dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (3, 40), dtype, endpoint=True)
    check_reductions(["Sum", "Mean", "Max", "Min", "Prod", "L1", "SumSquare"], x, [1])
    check_reductions(["L2", "LogSumExp"], x % 11, [0])


def test_booleans_are_reduced():
    check_reductions(["Max", "Min"], normal(0, 2, 24) > 0, [0])


@pytest.mark.parametrize("dtype", ["float32", pytest.param("int32", marks=slow)])
def test_an_empty_axis_gives_the_identity(dtype):
    check_reductions(["Sum", "Mean", "Max", "Min", "Prod", "LogSumExp"], np.zeros((3, 0), dtype), [1])


def test_no_axes_are_reduced():
    assert_node_matches("ReduceL1", [normal(0, 3, 4)], noop_with_empty_axes=1)
    assert_node_matches("ReduceSumSquare", [np.float32(3)])


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        pytest.param((37, 12), 1, id="several rows to a warp"),
        pytest.param((3, 770), 1, id="a block to a row"),
        pytest.param((2, 2501), 1, id="a row too long for registers"),
        pytest.param((1, 36000), 1, id="a row split over blocks"),
        pytest.param((2, 7, 45), 1, id="a thread to a column"),
        pytest.param((2, 49, 72), 1, id="a team to a column"),
        pytest.param((2100, 8), 0, id="columns split over blocks"),
    ],
)
def test_each_division_of_the_work(shape, axis):
    nodes = f"s = Softmax<axis={axis}>(x) y = Log(s) m = ReduceMean(x, axes) z = Exp(m)"
    check(nodes, normal(0, *shape), outputs="y, z", axes=np.int64([axis]))


@st.composite
def sweeps(draw):
    sizes = st.lists(st.sampled_from([1, 2, 3, 4, 8, 13, 40]), min_size=1, max_size=4)
    shape = draw(sizes.filter(lambda shape: np.prod(shape) < 20000))
    axes = draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    return shape, axes, draw(st.permutations(range(len(shape))))


def check_sweep(shape, axes, order):
    nodes = f"""r = ReduceSum(x, axes) a = ArgMin<axis={axes[0]}, keepdims=0>(x)
        n = Neg(x) y = LayerNormalization<axis={axes[0]}>(n, scale)"""
    constants = {"axes": np.int64(axes), "scale": normal(1, *shape[axes[0] :])}
    check(nodes, normal(0, *shape), order, "r, a, y", tolerance=(1e-4, 1e-4), **constants)


@settings(max_examples=3)
@given(sweeps())
def test_any_axes_in_any_layout(case):
    check_sweep(*case)


@slow
@settings(max_examples=60)
@given(sweeps())
def test_many_more_axes_and_layouts(case):
    check_sweep(*case)


@pytest.mark.parametrize("last", [0, 1])
def test_extremes_are_found_among_ties_and_nans(last):
    nodes = f"y = ArgMax<axis=1, select_last_index={last}>(x) z = ArgMin<axis=1, select_last_index={last}>(x)"
    check(nodes, EDGES, [last, 1 - last], "y, z")


def test_the_extreme_of_a_long_row_of_integers():
    check("y = ArgMax<axis=0>(x)", (normal(0, 70000) * 20).astype(np.int8))


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax_at_its_edges(op_type):
    assert_node_matches(op_type, [EDGES])


def test_an_old_hardmax_runs_through_the_last_axis():
    check("y = Hardmax<axis=1>(x)", np.sign(normal(0, 3, 4, 5)), [2, 0, 1], opset=11)


def test_layer_norm_gives_its_statistics_and_bears_a_large_mean():
    x = np.round(normal(0, 5, 4, 8) * 16) / 16 + 4096
    assert_node_matches("LayerNormalization", [x, normal(1, 4, 1), normal(2, 5, 1, 8)], outputs=3, axis=1)


def test_the_statistics_of_empty_rows_are_nan():
    assert_node_matches("LayerNormalization", [normal(0, 3, 0), normal(1, 0)], outputs=3)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-3), ("float64", 1e-12)])
def test_rms_norm(dtype, tolerance):
    inputs = [normal(0, 9, 96).astype(dtype) * 100, normal(1, 96).astype(dtype)]
    assert_node_matches("RMSNormalization", inputs, opset=23, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 3, 1]])
@pytest.mark.parametrize(
    ("node", "opset", "channels"),
    [
        ("InstanceNormalization", 21, 12),
        ("GroupNormalization<num_groups=3>", 21, 12),
        pytest.param("GroupNormalization<num_groups=2>", 18, 2, marks=slow),
    ],
)
def test_group_norm(node, opset, channels, order):
    affine = {"scale": normal(1, channels), "bias": normal(2, channels)}
    check(f"n = {node}(x, scale, bias) y = Relu(n)", normal(0, 2, 12, 5, 6) + 3, order, opset=opset, **affine)


@pytest.mark.parametrize("shape", [(2, 4, 3, 5), pytest.param((6,), marks=slow), pytest.param((5, 3), marks=slow)])
@pytest.mark.parametrize("training", [0, 1])
def test_batch_norm(shape, training):
    parameters = [np.abs(normal(i, *(shape[1:2] or [1]))) for i in range(1, 5)]
    inputs = [normal(0, *shape), *parameters]
    assert_node_matches("BatchNormalization", inputs, outputs=1 + 2 * training, training_mode=training)


def test_batch_norm_is_an_epilogue():
    x = normal(0, 2, 4, 6, 6)
    nodes = "p = MaxPool<kernel_shape=[2, 2]>(x) y = BatchNormalization(p, a, b, a, v)"
    session = check(nodes, x, a=normal(1, 4), b=normal(2, 4), v=normal(3, 4) ** 2)
    assert IS_REAL or kernels_of(session, {"held": x}) == 1


@pytest.mark.parametrize("node", ["LpNormalization<axis=1>", "LRN<size=3, alpha=0.5>"])
def test_normalisations_across_channels(node):
    check(f"y = {node}(x)", normal(0, 3, 5, 2, 2) * np.float32([1, 0, 1]).reshape(3, 1, 1, 1))


@pytest.mark.parametrize(
    ("node", "shape", "order"),
    [
        ("MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>", (2, 8, 9, 12), [0, 2, 3, 1]),
        ("MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>", (1, 3, 7, 15), None),
        ("AveragePool<kernel_shape=[3, 3], pads=[1, 0, 2, 1], dilations=[2, 1]>", (1, 4, 6, 7), [0, 2, 3, 1]),
        ("AveragePool<kernel_shape=[4], strides=[3], pads=[1, 1], ceil_mode=1, count_include_pad=1>", (2, 2, 9), None),
        ("AveragePool<kernel_shape=[7, 7]>", (2, 8, 7, 7), None),
        ("AveragePool<kernel_shape=[2], dilations=[5], pads=[3, 3]>", (1, 1, 2), None),
        ('LpPool<kernel_shape=[2, 3, 4], auto_pad="SAME_LOWER">', (1, 2, 3, 4, 5), [4, 0, 2, 1, 3]),
        ("LpPool<kernel_shape=[2], p=3>", (1, 2, 5), None),
        ("GlobalAveragePool", (2, 40, 7, 7), [0, 2, 3, 1]),
        ("GlobalMaxPool", (2, 3, 7, 7), None),
    ],
)
def test_pools(node, shape, order):
    check(f"y = {node}(x)", normal(0, *shape) - 1, order)


@pytest.mark.parametrize(
    ("x", "attributes"),
    [
        (EDGES.reshape(1, 1, 9, 5), {"kernel_shape": [2, 3], "pads": [1, 2, 0, 1]}),
        ((normal(0, 2, 3, 4, 5) * 2).astype(np.int8), {"kernel_shape": [2, 2], "storage_order": 1}),
        (normal(0, 1, 2, 2), {"kernel_shape": [2], "dilations": [5], "pads": [3, 3]}),
    ],
)
def test_max_pool_gives_indices(x, attributes):
    assert_node_matches("MaxPool", [x], outputs=2, **attributes)


def test_what_comes_before_and_after_is_in_the_same_kernel():
    nodes = "a = Add(x, w) n = LayerNormalization(a, w, w) r = Relu(n) y = Transpose<perm=[1, 0, 2]>(r)"
    x = normal(0, 3, 5, 64)
    session = check(nodes, x, w=normal(1, 64))
    assert IS_REAL or kernels_of(session, {"held": x}) == 1

"""`strop optimize --target`: what a target lacks is rewritten, and nothing that it lacks is brought in."""

import itertools

import numpy as np
import onnx
import pytest
import strop
from fitting import RNG, declared, fit, floats, operators, placed, target
from support import one_node, parse, run_program

X, Y = floats(2, 4, 3, 5), floats(4, 1, 5)
EDGES = np.float32([-np.inf, -2.5, -1.5, -0.5, -0.0, 0.49999997, 0.5, 1.5, 2.5, 3, 1e9, np.inf, np.nan])
INTS, BOOLS = np.int32([[-3, 0, 7]]), [np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)]
QKV = [floats(2, 4, 5, 8, scale=1), floats(2, 2, 5, 8, scale=1), floats(2, 2, 5, 8, scale=1)]
AXES = np.int64([1, -1])

UNARY = "Abs Neg Reciprocal Ceil Round Sign Erf Gelu HardSwish HardSigmoid Mish Softsign Tanh Relu LeakyRelu Selu Celu"
UNARY += " ThresholdedRelu Softmax LogSoftmax GlobalAveragePool GlobalMaxPool Trilu MeanVarianceNormalization"
REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"

# The operator, its inputs, and the arguments of `one_node`.
CASES = [
    *((op, [X], {}) for op in UNARY.split()),
    *((op, [EDGES], {}) for op in ("Abs", "Neg", "Ceil", "Round", "Erf", "IsNaN", "IsInf")),
    *((op, [INTS], {}) for op in ("Abs", "Neg", "Sign")),
    *((op, [X, Y, X + 1], {}) for op in ("Sum", "Mean", "Min", "Max")),
    *((op, [INTS, INTS.T], {}) for op in ("Min", "Max", "GreaterOrEqual", "LessOrEqual")),
    *((op, BOOLS, {}) for op in ("And", "Or", "Xor")),
    *((op, [X, AXES], {"constants": [1], "keepdims": keep}) for op in REDUCTIONS.split() for keep in (0, 1)),
    *(("Pow", [abs(X) + 0.1, np.float32(power)], {"constants": [1]}) for power in (-1, -0.5, 0.5, 2, 3)),
    ("ReduceLogSum", [abs(X), AXES], {"constants": [1]}),
    ("Not", BOOLS[:1], {}),
    ("IsInf", [EDGES], {"detect_negative": 0}),
    ("Tan", [X / 8], {}),
    ("Gelu", [X], {"approximate": "tanh"}),
    ("Swish", [X], {"opset": 24, "alpha": 1.7}),
    ("Celu", [X], {"alpha": 2.5}),
    ("PRelu", [X, Y], {"constants": [1]}),
    ("Clip", [X, np.float32(-1), np.float32(2)], {"constants": [1, 2]}),
    ("LayerNormalization", [X, floats(3, 5), floats(3, 5)], {"constants": [1, 2], "axis": 2, "epsilon": 0.1}),
    ("RMSNormalization", [X, floats(5)], {"constants": [1], "opset": 23}),
    ("GroupNormalization", [X, floats(4), floats(4)], {"constants": [1, 2], "num_groups": 2}),
    ("InstanceNormalization", [X, floats(4), floats(4)], {"constants": [1, 2]}),
    ("BatchNormalization", [X, floats(4), floats(4), floats(4), abs(floats(4))], {"constants": [1, 2, 3, 4]}),
    ("Gemm", [floats(3, 2), floats(4, 3), floats(4)], {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0}),
    ("Einsum", [X, floats(2, 5, 6)], {"equation": "bhqd,bdk->bkhq"}),
    ("Attention", QKV, {"opset": 23}),
    ("Attention", QKV, {"opset": 23, "is_causal": 1}),
    ("Attention", [*QKV, np.tril(np.ones((5, 5), bool), -1)], {"opset": 23}),
    ("Tile", [X, np.int64([1, 2, 1, 3])], {"constants": [1]}),
    ("GatherND", [X, np.int64([[[1, -1], [0, 2]], [[-2, 3], [1, 0]]])], {"constants": [1]}),
    ("DepthToSpace", [X], {"blocksize": 2}),
]


@pytest.mark.parametrize(("op", "inputs", "settings"), CASES, ids=[case[0] for case in CASES])
def test_an_operator_that_the_target_lacks_is_rewritten(tmp_path, op, inputs, settings):
    if op == "MeanVarianceNormalization":
        settings = {"axes": [0, 2, 3]}
    model, feed = one_node(op, inputs, **settings)
    model.graph.output[0].CopyFrom(output_of(model, feed))
    result, report = fit(model, feed, target=target(tmp_path, f"rejected: {op}"))
    assert op not in operators(result) and report["target"]["accepted"]


def output_of(model, feed):
    (y,) = strop.run(model.SerializeToString(), feed, threads=1).values()
    return onnx.helper.make_tensor_value_info("y0", onnx.helper.np_dtype_to_tensor_dtype(y.dtype), y.shape)


@pytest.mark.parametrize("skip", [[], ["lower-grid-sample"]])
@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("sizes", [(4, 5), (3, 1, 4)])
def test_grid_sample(tmp_path, sizes, skip, mode, padding_mode, align_corners):
    inputs = [floats(2, 3, *sizes), floats(2, *[3] * len(sizes), len(sizes), scale=1.5)]
    model, feed = one_node("GridSample", inputs, mode=mode, padding_mode=padding_mode, align_corners=align_corners)
    result, _ = fit(model, feed, target=target(tmp_path, "rejected: GridSample"), skip=skip)
    assert "GridSample" not in operators(result)
    assert ("GatherElements" if skip else "MatMul") in operators(result)


def test_grid_sample_with_a_free_batch_and_a_large_image(tmp_path):
    model = parse("g (float[n, 2, 40, 40] x, float[n, h, w, 2] g) => (float[n, 2, h, w] y) { y = GridSample(x, g) }")
    feed = {"x": floats(3, 2, 40, 40), "g": floats(3, 2, 7, 2, scale=0.7)}
    _, report = fit(model, feed, atol=1e-4, target=target(tmp_path, "rejected: GridSample"))
    assert report["rules"]["lower-grid-sample-to-gather"] == 1


def ranks_of(model, op_type):
    shapes = {
        v.name: len(v.type.tensor_type.shape.dim) for v in [*declared(model).graph.value_info, *model.graph.output]
    }
    return [shapes[node.output[0]] for node in model.graph.node if node.op_type == op_type]


def test_transposes_of_any_rank_become_rank_four(tmp_path):
    described = target(tmp_path, "limit Transpose: rank(in0) <= 4 else rejected")
    for rank in [5, 6, 7] * 10:
        model, feed = one_node("Transpose", [floats(*RNG.integers(1, 4, rank))], perm=RNG.permutation(rank).tolist())
        result, report = fit(model, feed, target=described)
        assert report["target"]["accepted"] and all(rank <= 4 for rank in ranks_of(result, "Transpose"))


def test_a_chain_of_high_rank_fits_a_target_that_has_none(tmp_path):
    model = parse(
        """g (float[2, 6, 4, 5] x) => (float[2, 3, 40] y) {
            a = Reshape(x, wide) b = Mul(a, gain) c = Transpose<perm = [0, 2, 1, 3, 4]>(b) d = Tanh(c)
            y = Reshape(d, flat) }""",
        constants={"wide": np.int64([2, 2, 3, 4, 5]), "gain": floats(3, 1, 1), "flat": np.int64([2, 3, 40])},
    )
    _, report = fit(model, {"x": floats(2, 6, 4, 5)}, target=target(tmp_path, "limit: rank(all) <= 4 else rejected"))
    assert report["target"]["accepted"]


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        ("Softmax", [X], {"axis": 1}),
        (
            "Slice",
            [X, np.int64([1, 4]), np.int64([3, 0]), np.int64([1, 3]), np.int64([1, -2])],
            {"constants": range(1, 5)},
        ),
        ("ReduceSum", [floats(2, 3, 2, 3, 2), np.int64([1, 2])], {"constants": [1]}),
    ],
)
def test_batch_and_rank_limits(tmp_path, op, inputs, settings):
    limits = ["limit Softmax Slice: dim(in0, 0) == 1 else rejected", "limit ReduceSum: rank(in0) < 5 else rejected"]
    result, report = fit(*one_node(op, inputs, **settings), target=target(tmp_path, *limits))
    assert report["target"]["accepted"] and op in operators(result)


GELU = parse(
    """g (float[2, 8] x) => (float[2, 8] y) {
        a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half) }""",
    constants={"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)},
)


@pytest.mark.parametrize(
    ("lines", "fused"),
    [
        ([], True),
        (["rejected: Gelu"], False),
        (["fallback: Gelu"], False),
        (["rejected: Erf Tanh Sigmoid", "fallback: Gelu"], True),
    ],
)
def test_no_fusion_that_the_target_lacks(tmp_path, lines, fused):
    result, report = fit(GELU, {"x": floats(2, 8)}, target=target(tmp_path, *lines))
    assert (operators(result) == ["Gelu"]) == fused
    assert not any(rule.startswith("lower-") for rule in report["rules"])


def test_formulas_nest_and_a_fallback_is_rewritten_only_if_all_is_then_accelerated(tmp_path):
    model, feed = one_node("Softsign", [X])
    result, _ = fit(model, feed, target=target(tmp_path, "fallback: Softsign", "rejected: Abs Neg LeakyRelu"))
    assert set(operators(result)) == {"Add", "Div", "Mul", "Relu", "Sub"}
    result, _ = fit(model, feed, target=target(tmp_path, "fallback: Softsign Div"))
    assert operators(result) == ["Softsign"]


@pytest.mark.parametrize(("hidden", "removed"), [(-1e9, True), (-np.inf, False)])
def test_the_guard_against_nan_stays_where_a_row_can_be_masked_out(tmp_path, hidden, removed):
    model = parse(
        """g (float[3, 4] q, float[4, 3] k, bool[3, 3] keep) => (float[3, 3] y) {
            s = MatMul(q, k) bias = Where(keep, zero, hidden) t = Add(s, bias) w = Softmax(t)
            bad = IsNaN(w) y = Where(bad, zero, w) }""",
        constants={"zero": np.float32(0), "hidden": np.float32(hidden)},
    )
    feed = {"q": floats(3, 4), "k": floats(4, 3), "keep": np.tril(np.ones((3, 3), bool), -1)}
    result, report = fit(model, feed, target=target(tmp_path, "rejected: IsNaN"))
    assert ("lower-nan-guard" in report["rules"]) == removed and "IsNaN" not in operators(result)


def test_constants_past_the_budget_are_folded_if_the_target_cannot_compute_them(tmp_path):
    constants = {"first": np.float32(0), "last": np.float32(50000), "step": np.float32(1)}
    model = parse("g (float[1] x) => (float[50000] y) { r = Range(first, last, step) y = Add(x, r) }", 21, constants)
    assert operators(fit(model, {"x": floats(1)}, target=target(tmp_path, "rejected: Range"))[0]) == ["Add"]


def test_nodes_in_a_branch_are_rewritten(tmp_path):
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = a () => (float[2] p) { p = Abs(x) },
                   else_branch = b () => (float[2] q) { q = Gelu(x) }> }""")
    for choice in (True, False):
        feed = {"x": floats(2), "c": np.array(choice)}
        assert fit(model, feed, target=target(tmp_path, "opsets: 13", "rejected: Abs"))[1]["target"]["accepted"]


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        (
            "MatMulNBits",
            [floats(2, 32), RNG.integers(0, 256, (4, 1, 16), np.uint8), floats(4)],
            {"K": 32, "N": 4, "bits": 4, "block_size": 32},
        ),
        ("MultiHeadAttention", [floats(1, 3, 8)] * 3, {"num_heads": 2}),
    ],
)
def test_no_operator_of_the_engine_reaches_a_file(tmp_path, op, inputs, settings):
    constants = [1, 2] if op == "MatMulNBits" else []
    model, feed = one_node(op, inputs, constants, domain="com.microsoft", **settings)
    model.graph.output[0].CopyFrom(output_of(model, feed))
    result, _ = fit(model, feed, atol=1e-4, target=target(tmp_path, f"rejected: com.microsoft.{op}"))
    assert {node.domain for node in result.graph.node} <= {"", "com.microsoft"}
    assert op == "MatMulNBits" or op not in operators(result)


LOWERED = [
    ("ReduceMean", [X, AXES], {"constants": [1], "keepdims": 0}),
    ("ReduceSum", [X, AXES], {"constants": [1]}),
    ("Unsqueeze", [X, AXES], {"constants": [1]}),
    ("Softmax", [X], {}),
    ("LogSoftmax", [X], {"axis": 1}),
    ("Split", [X], {"axis": 3, "num_outputs": 2, "outputs": 2}),
    ("Pad", [X, np.int64([1, 2, 3, 0]), np.float32(7), AXES], {"constants": [1, 2, 3]}),
    ("Resize", [X, None, np.float32([2, 3])], {"constants": [2], "axes": [3, 2], "mode": "linear"}),
    ("Resize", [X, None, None, np.int64([7])], {"constants": [3], "axes": [2], "antialias": 0}),
    ("Reshape", [X, np.int64([8, -1])], {"constants": [1], "allowzero": 1}),
    ("AveragePool", [X], {"kernel_shape": [2, 2], "dilations": [1, 1]}),
    ("GridSample", [X, floats(2, 3, 3, 2, scale=1)], {"mode": "linear"}),
    ("GroupNormalization", [X, floats(4), floats(4)], {"constants": [1, 2], "num_groups": 2}),
    ("LayerNormalization", [X, floats(5)], {"constants": [1]}),
    ("Gelu", [X], {}),
    ("HardSwish", [X], {}),
    ("Trilu", [X], {"upper": 0}),
    ("GreaterOrEqual", [X, Y], {}),
    ("Einsum", [X, floats(2, 5, 6)], {"equation": "bhqd,bdk->bkhq"}),
    ("Attention", QKV, {"opset": 23, "is_causal": 1}),
    ("QuantizeLinear", [X, np.float32(0.1), np.int8(3)], {"constants": [1, 2], "axis": 1, "saturate": 1}),
]


@pytest.mark.parametrize(
    ("case", "opset"), list(itertools.product(LOWERED, [11, 13, 17, 19])), ids=lambda c: str(c)[:16]
)
def test_a_lower_opset(case, opset):
    op, inputs, settings = case
    result, _ = fit(*one_node(op, inputs, **settings), opset=opset)
    assert result.opset_import[0].version == opset
    assert result.ir_version == onnx.helper.find_min_ir_version_for(list(result.opset_import))


def test_a_lower_opset_with_free_sizes():
    model = parse("""g (float[n, 4, m] x) => (float[n, 4, m] y, int64[2] s) {
        axes = Constant<value_ints = [1]>() mean = ReduceMean(x, axes) y = Sub(x, mean) s = Shape<start = 1>(x) }""")
    fit(model, {"x": floats(2, 4, 3)}, opset=11)


@pytest.mark.parametrize(
    ("op", "inputs", "settings", "message"),
    [
        ("AveragePool", [X], {"kernel_shape": [2, 2], "dilations": [1, 2]}, "dilations are new"),
        ("ReduceMean", [X, AXES], {}, "not known before the run"),
        ("BitwiseAnd", [INTS, INTS.T], {}, "no such operator"),
        (
            "Resize",
            [X, None, np.float32([1, 1, 0.5, 0.5])],
            {"constants": [2], "mode": "linear", "antialias": 1},
            "antialias is new",
        ),
    ],
)
def test_what_a_lower_opset_cannot_express_is_refused(op, inputs, settings, message):
    with pytest.raises(strop.Error, match=f"cannot move to opset 17: .*{message}"):
        strop.optimize(one_node(op, inputs, **settings)[0].SerializeToString(), opset=17)


def test_the_opset_follows_the_target(tmp_path):
    assert fit(GELU, {"x": floats(2, 8)}, target="rk3588")[0].opset_import[0].version == 19
    assert fit(GELU, {"x": floats(2, 8)}, target=target(tmp_path, "opsets: 22"))[0].opset_import[0].version == 22
    with pytest.raises(strop.Error, match="takes opsets 1 to 19, not 20"):
        strop.optimize(GELU.SerializeToString(), target="rk3588", opset=20)


def test_the_program_writes_the_model_and_exits_with_1_if_something_stays_rejected(tmp_path):
    onnx.save(parse("g (float[2] x) => (float[2] y) { a = Abs(x) y = Atan(a) }"), tmp_path / "in.onnx")
    text = run_program("optimize", tmp_path / "in.onnx", tmp_path / "out.onnx", "--target", "rk3588", status=1).stdout
    assert "rejected Atan" in text
    assert [miss["op"] for miss in placed(onnx.load(tmp_path / "out.onnx"), "rk3588")["misses"]] == ["Atan"]

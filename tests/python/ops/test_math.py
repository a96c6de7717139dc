"""Element-wise, matrix and reduction operators against ONNX Runtime and NumPy."""

import numpy as np
import pytest
import strop
from onnx import TensorProto
from support import assert_matches_onnxruntime, assert_same, one_node, parse, run_strop

INT64 = np.iinfo(np.int64)
UNARY = (
    "Abs Neg Sign Floor Ceil Round Reciprocal Sqrt Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh "
    "Atanh Relu LeakyRelu ThresholdedRelu Elu Selu Celu Shrink Sigmoid HardSigmoid HardSwish Mish Softplus Softsign "
    "Gelu IsNaN IsInf"
)
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp"
EQUATIONS = (
    "ij,jk bhid,bhjd->bhij abcd,cde->abe ab,cd->dbca iij,jk->ki iii->i ijij->ji ii i,i->i i,i ij->j ...ij,...jk->...ik "
    "a...b,b->...a ab,bc,cd->da abc,abd,ae->ec bA,Ac ,i->i abc,dec->abde"
)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def compare(op_type, inputs, **options):
    for reference_only in (True, False):
        assert_matches_onnxruntime(*one_node(op_type, inputs, **options), reference_only=reference_only)


def result(op_type, inputs, **options):
    return run_strop(*one_node(op_type, inputs, **options), reference_only=True)["y0"]


@pytest.mark.parametrize("op_type", UNARY.split())
def test_unary_defaults(op_type):
    compare(op_type, [normal(3, 1000) * 2])


@pytest.mark.parametrize(
    "shapes",
    [
        ((), ()),
        ((3, 1, 5), (4, 1)),
        ((2, 3, 1, 1), (1, 3, 37, 41)),
        ((5000,), ()),
        ((3, 2048), (2048,)),
        ((2049, 1), (1, 3)),
        ((0, 3), (1, 3)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_broadcasting(shapes, dtype):
    a, b = ((normal(*shape, seed=i) * 50).astype(dtype) for i, shape in enumerate(shapes))
    assert_same(result("Sub", [a, b]), a - b)
    assert_same(result("Max", [a, b, a]), np.maximum(a, b))
    assert_same(result("Where", [a > 0, a, b]), np.where(a > 0, a, b))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_are_exact_and_wrap(dtype):
    limits = np.iinfo(dtype)
    a = np.array([limits.min, limits.max, limits.max - 1, 0, 1, 7], dtype)[:, None]
    b = np.array([limits.max, 1, 3, limits.min or 2], dtype)
    for op_type, function in {
        "Add": np.add,
        "Mul": np.multiply,
        "Mod": np.mod,
        "Min": np.minimum,
        "Less": np.less,
        "GreaterOrEqual": np.greater_equal,
        "BitwiseXor": np.bitwise_xor,
    }.items():
        assert_same(result(op_type, [a, b]), function(a, b), where=op_type)
    assert_same(result("Mod", [a, b], fmod=1), np.fmod(a, b))
    assert_same(result("Div", [a, b]), (a - np.fmod(a, b)) // b)
    assert_same(result("Abs", [a]), np.abs(a))
    assert_same(result("Clip", [a, dtype(1)]), np.maximum(a, dtype(1)))
    assert_same(result("ReduceMax", [a], keepdims=0), a.max())
    assert_same(result("ArgMax", [a], keepdims=0), a.argmax(0))


def test_the_one_quotient_that_overflows_wraps():
    operands = [np.array([INT64.min]), np.array([-1])]
    assert result("Div", operands).tolist() == [INT64.min]
    assert result("Mod", operands).tolist() == [0]


def test_integer_powers_are_exact():
    assert result("Pow", [np.array([3, -1, 2]), np.array([39, -3, -1])]).tolist() == [3**39, -1, 0]


def test_extremes_propagate_nan():
    x = np.array([[1, np.nan, 3], [4, 5, 6]], np.float64)
    assert_same(result("Min", [x, x[::-1]]), np.minimum(x, x[::-1]))
    assert_same(result("ReduceMax", [x, np.array([1])], keepdims=0), x.max(1))
    assert_same(result("ArgMax", [x], axis=1, keepdims=0), x.argmax(1))


def test_clip_with_attributes_and_crossed_bounds():
    compare("Clip", [normal(50)], opset=7, min=-0.5)
    compare("Clip", [normal(50), np.float32(1), np.float32(-1)])


def test_strings():
    compare("Cast", [np.array([0.1, 1e-9, -3, np.nan, -np.inf], np.float32)], to=TensorProto.STRING)
    texts = np.array(["+INF", "nan", "1e-5", "-2.5"], object)
    compare("Cast", [texts], to=TensorProto.FLOAT)
    compare("Cast", [np.array([str(INT64.max), "-7"], object)], to=TensorProto.INT64)
    compare("Where", [np.array([[True], [False]]), texts, np.array("other", object)])
    compare("Equal", [texts, texts[:, None]])


@pytest.mark.parametrize(
    "shapes",
    [
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((3, 0), (0, 2)),
        ((0, 2), (2, 2)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_matmul(shapes, dtype):
    a, b = ((normal(*shape, seed=i) * 3).astype(dtype) for i, shape in enumerate(shapes))
    assert_same(result("MatMul", [a, b]), a @ b)


@pytest.mark.parametrize("bias", [(), (5,), (3, 1), (3, 5)])
def test_gemm(bias):
    compare("Gemm", [normal(4, 3), normal(5, 4), normal(*bias)], opset=7, transA=1, transB=1, alpha=0.5, beta=-2.0)


def test_scaled_attention_is_its_formula():
    q, kt, v, mask = normal(2, 1, 3, 4), normal(5, 4, 6), normal(6, 2), normal(2, 1, 3, 6)
    mask[0, 0, 1] = -np.inf
    with np.errstate(invalid="ignore"):
        weights = np.exp(q @ kt * 0.5 + mask)
        expected = np.nan_to_num(weights / weights.sum(-1, keepdims=True)) @ v
    assert_same(result("ScaledAttention", [q, kt, v, mask], domain="strop", scale=0.5, nan_to_zero=1), expected)


@pytest.mark.parametrize("kind", REDUCTIONS.split())
@pytest.mark.parametrize("axes", [[0, 2], [-1], [1, 2], [3, 0]])
def test_reductions_take_axes_both_ways(kind, axes):
    x = np.abs(normal(2, 3, 4, 5)) + 0.5
    compare(f"Reduce{kind}", [x], opset=11, axes=axes, keepdims=0)
    compare(f"Reduce{kind}", [x, np.array(axes)])


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_axes_by_opset(op_type, opset):
    compare(op_type, [normal(2, 3, 4, 5)], opset=opset)
    compare(op_type, [normal(2, 3, 4, 5)], opset=opset, axis=2)


def test_ranking_breaks_ties_by_position():
    x = np.round(normal(3, 9, 4))
    compare("TopK", [x], outputs=2, opset=9, k=3, axis=1)
    compare("TopK", [x, np.array([9])], outputs=2, axis=1, largest=0)
    compare("TopK", [x, np.array([0])], outputs=2)
    compare("ArgMin", [x], axis=1, select_last_index=1)


def test_cumulative_sum_and_determinant():
    compare("CumSum", [normal(3, 5, 4), np.int64(-2)], exclusive=1, reverse=1)
    compare("Det", [normal(3, 5, 5)])


@pytest.mark.parametrize("equation", EQUATIONS.split())
@pytest.mark.parametrize("dynamic", [False, True])
def test_einsum(equation, dynamic):
    terms = equation.split("->")[0].replace("...", "yz").split(",")
    inputs = [normal(*(2 + ord(label) % 3 for label in term), seed=i) for i, term in enumerate(terms)]
    model, feed = one_node("Einsum", inputs, equation=equation)
    for value, term in zip(model.graph.input, terms, strict=True):
        for dim, label in zip(value.type.tensor_type.shape.dim, term if dynamic else "", strict=False):
            dim.dim_param = label
    assert_same(run_strop(model, feed)["y0"], np.einsum(equation, *inputs))


def test_einsum_broadcasts_and_takes_empty_axes():
    for equation, shapes in [("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]), ("abc,bcd", [(2, 1, 3), (4, 3, 0)])]:
        inputs = [normal(*shape) for shape in shapes]
        assert_same(result("Einsum", inputs, equation=equation), np.einsum(equation, *inputs))


@pytest.mark.parametrize(
    "formula",
    [
        "t = Sub(s, three) r = Div(t, two)",
        "t = Neg(s) r = Div(t, two)",
        "t = Sub(s, three) r = Mod(t, two)",
        "t = Sub(s, three) r = Mod<fmod=1>(t, two)",
        "t = Sub(s, three) r = Abs(t)",
        "t = Less(s, three) r = Where(t, s, two)",
        "t = Neg(two) u = Equal(s, t) v = Not(u) r = Where(v, s, two)",
        "t = Mul(s, big) u = Cast<to=3>(t) r = Cast<to=7>(u)",
        "t = Cast<to=9>(s) r = Cast<to=7>(t)",
        "t = ReduceProd(s) r = Min(t, s, three)",
    ],
)
def test_shape_arithmetic_holds_for_every_size(formula):
    constants = {"two": np.int64(2), "three": np.int64(3), "big": np.int64(100)}
    model = parse(f"g (float[n, m] x) => (int64[2] r) {{ s = Shape(x) {formula} }}", constants=constants)
    for shape in [(0, 1), (2, 3), (4, 7)]:
        assert_matches_onnxruntime(model, {"x": normal(*shape)})


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Div", [np.array([1]), np.array([0])], {}, "divided by zero"),
        ("Add", [normal(2), normal(3)], {}, "broadcast"),
        ("Add", [normal(2), np.array([1])], {}, "same element type"),
        ("Sub", [normal(2)] * 3, {}, "takes 2 inputs"),
        ("Sqrt", [np.array([1])], {}, "expected floats"),
        ("Clip", [normal(2), normal(2)], {}, "one element"),
        ("Cast", [np.array(["one"], object)], {"to": 1}, "not a number"),
        ("MatMul", [normal(2, 3), normal(2, 3)], {}, "cannot be multiplied"),
        ("MatMul", [normal(), normal(2)], {}, "cannot be multiplied"),
        ("Gemm", [normal(2, 3), normal(3, 4), normal(3)], {}, "must broadcast"),
        ("ReduceSum", [normal(2), np.array([1])], {}, "out of range"),
        ("Softmax", [normal()], {}, "out of range"),
        ("ArgMax", [normal(0, 2)], {}, "is empty"),
        ("TopK", [normal(2), np.array([3])], {}, "only 2 elements"),
        ("CumSum", [normal(2), np.int64(1)], {}, "out of range"),
        ("Det", [normal(2, 3)], {}, "not square"),
        ("Einsum", [normal(2)], {"equation": "i->j"}, "output label"),
        ("Einsum", [normal(2, 3), normal(3, 2)], {"equation": "ij,ij"}, "summed label"),
    ],
)
def test_bad_operands_are_named(op_type, inputs, attributes, message):
    with pytest.raises(strop.Error, match=message):
        result(op_type, inputs, **attributes)

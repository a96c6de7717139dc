"""Element-wise operators and data movement, which only compose formulas."""

import numpy as np
import pytest
import strop
from gpu import assert_matches_reference, assert_node_matches, on_gpu
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import normal
from support import one_node, parse

EDGES = np.array([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -7, 30, -100, 1e-20, 3e38, np.inf, -np.inf, np.nan], np.float32)
FUNCTIONS = """Abs Neg Sign Floor Ceil Round Reciprocal Sqrt Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh
    Asinh Acosh Atanh Relu LeakyRelu ThresholdedRelu Elu Selu Celu Shrink Sigmoid HardSigmoid HardSwish Mish Softplus
    Softsign Gelu IsNaN IsInf"""


def side_by_side(op_types, declared, operands):
    """Each operator's result is a row of one output, so that a few kernels do them all."""
    groups = [op_types[i : i + 8] for i in range(0, len(op_types), 8)]
    nodes = " ".join(f"r{op} = {op}({operands}) c{op} = CastLike(r{op}, x)" for op in op_types)
    joins = " ".join(f"y{i} = Concat<axis=0>({', '.join(f'c{op}' for op in group)})" for i, group in enumerate(groups))
    return parse(f"g ({declared}) => ({', '.join(f'y{i}' for i in range(len(groups)))}) {{ {nodes} {joins} }}")


@pytest.mark.parametrize("dtype", ["float", pytest.param("double", marks=pytest.mark.slow)])
def test_functions_of_floats_at_their_edges(dtype):
    x = EDGES.astype({"float": np.float32, "double": np.float64}[dtype])
    assert_matches_reference(
        side_by_side(FUNCTIONS.split(), f"{dtype}[16] x", "x"), {"x": x}, 1e-5, 1e-6, simplify=False
    )


def test_functions_of_two_floats_at_their_edges():
    model = side_by_side(
        ["Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Less", "Equal"], "float[16, 1] x, float[16] z", "x, z"
    )
    assert_matches_reference(model, {"x": EDGES[:, None], "z": EDGES}, 1e-5, 1e-30, simplify=False)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_integers_wrap(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.max, limits.max // 3, 1, 2, 7, limits.min // 5, -1 if limits.min else 9], dtype)
    operators = ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Greater", "BitwiseXor"]
    model = side_by_side(operators, f"{dtype}[8, 1] x, {dtype}[8] z", "x, z")
    assert_matches_reference(model, {"x": x[:, None], "z": np.where(x == 0, 3, x).astype(dtype)}, simplify=False)


def test_an_integer_over_zero_is_an_error_that_the_session_survives():
    model, feed = one_node("Div", [np.int32([6, 8]), np.int32([3, 0])])
    session = on_gpu(model)
    with pytest.raises(strop.Error, match=r"Div node.*divided by zero"):
        session.run(feed)
    assert session.run(feed | {"x1": np.int32([3, -2])})["y0"].tolist() == [2, -4]


@pytest.mark.parametrize("to", [2, 6, 9, 10, 16])
def test_casts(to):
    assert_node_matches("Cast", [np.float32([0, 0.4, 1.001, 2.5, 100.7, 255, 1e-7, 0.333])], to=to, rtol=0, atol=0)


@st.composite
def rearrangements(draw):
    """A graph that moves data at random, with arithmetic between, and the shape of its input."""
    first = shape = draw(st.lists(st.sampled_from([1, 2, 3, 4, 8]), min_size=1, max_size=4))
    nodes, constants = [], {}
    for i in range(draw(st.integers(2, 7))):
        axis = draw(st.integers(0, len(shape) - 1))
        step = f"v{i + 1} = "
        kind = draw(st.sampled_from(["Transpose", "Reshape", "Slice", "Concat", "Tile", "Mul"]))
        if kind == "Transpose":
            order = draw(st.permutations(range(len(shape))))
            step, shape = f"{step}Transpose<perm={order}>(v{i})", [shape[each] for each in order]
        elif kind == "Reshape":
            size = int(np.prod(shape))
            last = draw(st.sampled_from([each for each in range(1, 17) if size % each == 0]))
            shape = [2, size // last // 2, last] if size // last % 2 == 0 else [size // last, last]
            step, constants[f"c{i}"] = f"{step}Reshape(v{i}, c{i})", np.int64(shape)
        elif kind == "Slice":
            start, stride = draw(st.integers(0, shape[axis] - 1)), draw(st.sampled_from([1, 2, -1]))
            bounds = {"start": start, "end": 999 * stride, "axis": axis, "step": stride}
            constants |= {f"{name}{i}": np.int64([value]) for name, value in bounds.items()}
            step += f"Slice(v{i}, start{i}, end{i}, axis{i}, step{i})"
            shape = [*shape[:axis], len(range(shape[axis])[start::stride]), *shape[axis + 1 :]]
        elif kind == "Mul":
            step, constants[f"c{i}"] = f"{step}Mul(v{i}, c{i})", normal(i, *shape[axis:])
        else:
            constants[f"c{i}"] = np.int64([1 + (each == axis) for each in range(len(shape))])
            step = (
                f"n{i} = Neg(v{i}) {step}Concat<axis={axis}>(v{i}, n{i})"
                if kind == "Concat"
                else f"{step}Tile(v{i}, c{i})"
            )
            shape = [*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]]
        nodes.append(step)
    return parse(f"g (float{first} v0) => (v{len(nodes)}) {{ {' '.join(nodes)} }}", constants=constants), first


@settings(max_examples=40)
@given(rearrangements())
def test_any_rearrangement(case):
    model, shape = case
    assert_matches_reference(model, {"v0": normal(0, *shape)}, 1e-6, 0, simplify=False)


def test_outputs_that_are_inputs_constants_shapes_or_empty():
    text = """g (float[n, 3] x) => (a, b, c, d, e) { a = Identity(x) b = Shape(x) c = Neg(w) d = Slice(x, one, one)
        e = Slice(x, one, three) }"""
    model = parse(text, constants={"w": normal(1, 2), "one": np.int64([1]), "three": np.int64([3])})
    for rows in (4, 0):
        assert_matches_reference(model, {"x": normal(0, rows, 3)}, simplify=False)

"""What holds for whole models: levels, functions, subgraphs, warnings, and the sizes that may be relied on."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import strop
import support
from formula_cases import ERF, HEADS, attention
from rewriting import build, feeds, judge, operators, simplify

FUNCTIONS = """
<ir_version: 10, opset_import: ["": 17, "local": 1]>
g (float[n,4] x) => (y, z) { y = local.Outer<slope = 0.5>(x)   z = local.Leaky(x) }
<domain: "local", opset_import: ["": 17]>
Leaky<slope: float = 0.1>(x) => (y) { a = Identity(x)   b = LeakyRelu<alpha: float = @slope>(a)   y = Exp(b) }
<domain: "local", opset_import: ["": 17, "local": 1]>
Outer<slope>(x) => (y) { a = Neg(x)   y = local.Leaky<slope: float = @slope>(a) }
"""


def test_functions_are_inlined_with_their_attributes():
    result, rules = judge(onnx.parser.parse_model(FUNCTIONS))
    assert rules["inline-functions"] == 3
    assert not result.functions
    assert operators(result.graph) == Counter(Neg=1, LeakyRelu=2, Exp=2)


def test_functions_that_stay_are_simplified_inside():
    result, _ = judge(onnx.parser.parse_model(FUNCTIONS), skip=["inline-functions"])
    assert [node.op_type for node in result.functions[0].node] == ["LeakyRelu", "Exp"]


def test_a_recursive_function_is_an_error():
    model = onnx.parser.parse_model(FUNCTIONS.replace("a = Neg(x)", "a = local.Outer(x)"))
    with pytest.raises(strop.Error, match="calls itself"):
        simplify(model)


def test_a_loop_body_is_simplified_and_reuses_outer_values():
    body = """b (int64 i, bool go, float[n,4] v) => (bool on, float[n,4] w) {
        on = Identity(go); e2 = Tanh(x); t = Transpose(v); u = Transpose(t); w = Add(u, e2) }"""
    result, _ = judge(build("float[n,4] x", f"e = Tanh(x); y = Loop<body = {body}>(3, true, e)"))
    assert operators(result.graph) == Counter(Tanh=1, Loop=1, Identity=1, Add=1)


@pytest.mark.parametrize(("level", "nodes"), [("none", 8), ("basic", 7), ("extended", 6), ("all", 2)])
def test_each_level_goes_further(level, nodes):
    body = f"c = MatMul(v, w_4x4); s = Mul(c, 2.0); x = Identity(s); {ERF}; g = Mul(x, f); y = Mul(g, 0.5)"
    result, _ = judge(build("float[n,4] v", body, 20), level=level)
    assert len(result.graph.node) == nodes


def test_random_operators_are_neither_folded_nor_merged():
    result, _ = simplify(build("", "a = RandomNormal<shape=[2]>(); b = RandomNormal<shape=[2]>(); y = Sub(a, b)"))
    assert operators(result.graph) == Counter(RandomNormal=2, Sub=1)


def test_a_node_that_fails_to_fold_stays():
    result, _ = simplify(build("float[2] x", "i = Cast<to=7>([9, 9]f); a = GatherElements(w_2, i); y = Add(x, a)"))
    assert operators(result.graph) == Counter(GatherElements=1, Add=1)


def test_training_mode_is_pointed_out():
    with pytest.warns(UserWarning, match="Dropout node 'y' is in training mode"):
        simplify(build("float[2] x", "y = Dropout(x, 0.5, true)"))
    with pytest.warns(UserWarning, match="BatchNormalization node 'y' is in training mode"):
        simplify(build("float[3,2] x", "y, m, v = BatchNormalization<training_mode=1>(x, g_2, b_2, m_2, p_2)"))


def test_one_name_on_two_axes_of_an_input_is_not_trusted():
    model = build("float[size,size] x", "s = Shape(x); t = Gather(s, [1, 0]); y = Reshape(x, t)")
    judge(model, [{"x": np.ones((2, 3), np.float32)}])


def test_the_engine_trusts_no_name():
    model = build("float[n] a, float[n] b", "s = Shape(a); y = Expand(b, s)")
    support.assert_matches_onnxruntime(model, {"a": np.ones(3, np.float32), "b": np.ones(1, np.float32)})


def test_sizes_declared_for_an_unknown_operator_are_kept_but_not_trusted():
    model = support.parse(
        "g (float[n,4] x) => (int64[2] y) <float[1,4] a> { a = custom.Op(x)   y = Shape(a) }", domains={"custom": 1}
    )
    result, _ = simplify(model)
    assert operators(result.graph) == Counter(Op=1, Shape=1)
    assert result.graph.value_info == model.graph.value_info


@pytest.mark.parametrize("opset", [13, 17])
def test_rebuilt_reshapes_take_an_empty_batch(opset):
    body = "s = Shape(x); n = Gather(s, [0]); m = Gather(s, [1]); k = Mul(m, [4]); t = Concat<axis=0>(n, k); "
    model = build("float[n,m,4] x", body + "a = Reshape(x, t); y = Unsqueeze(a, [1])", opset)
    judge(model, feeds(model, sizes=(2, 0)))


@pytest.mark.parametrize(
    "scores",
    [
        "b = Where(c, a, -3e38)",
        "d = Mul(a, 0.3); e = Where(c, -3e38, d); f = Add(e, bias); b = Div(f, 2.0)",
        "b = Where(c, a, -9.0)",
        "d = Add(a, bias); b = Mul(d, -1.0)",
    ],
)
def test_the_engine_keeps_the_meaning_of_masks(scores):
    judge(build(HEADS + ", bool[n,1,m,l] c, float[2,1,l] bias", attention(scores)))


def test_the_engine_keeps_the_guard_on_fully_masked_rows():
    body = (
        "a = MatMul(q, k); b = Where(c, a, -inf); w = Softmax(b); i = IsNaN(w); g = Where(i, 0.0, w); y = MatMul(g, v)"
    )
    judge(build(HEADS + ", bool[n,1,m,1] c", body))


def test_the_engine_masks_each_window():
    scores = (
        "c = Add(a, b_2x3x3); d = Reshape(c, [-1, 2, 2, 3, 3]); e = Add(d, m_2x1x3x3); b = Reshape(e, [-1, 2, 3, 3])"
    )
    judge(build("float[4,2,3,4] q, float[4,2,4,3] k, float[4,2,3,5] v", attention(scores)))


def test_the_engine_multiplies_by_a_tied_table():
    body = "j = Mod(i, 5); e = Gather(w_5x4, j); t = Transpose(w_5x4); y = MatMul(e, t)"
    judge(build("int64[n,m] i", body))


def test_the_manual_lists_every_rule():
    manual = (Path(__file__).parents[3] / "docs" / "rewrites.md").read_text()
    for rule in strop.list_rules():
        assert f"| `{rule.name}` | {rule.description} |" in manual

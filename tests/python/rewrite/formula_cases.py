"""Spelled-out formulas that become one operator, and near misses that must not."""

from rewriting import Case

X = "float[n,4,4] x"
ERF = "d = Div(x, 1.4142135); e = Erf(d); f = Add(e, 1.0)"
CUBIC = "p = Pow(x, 3.0); q = Mul(p, 0.044715); r = Add(x, q); s = Mul(r, 0.7978845608)"
FACTORED = "p = Mul(0.044715, x); q = Mul(p, x); r = Add(1.0, q); u = Mul(x, 0.7978846); s = Mul(u, r)"
TANH = "t = Tanh(s); f = Add(1.0, t); h = Mul(0.5, x); y = Mul(h, f)"
RELU6 = "a = Add(x, 3.0); c = Clip(a, 0.0, 6.0)"
HEADS = "float[n,2,m,4] q, float[n,2,4,l] k, float[n,2,l,3] v"


def layer_norm(axes="[-1]", second_axes=None, square="Pow(c, 2.0)", divide="n = Div(c, d)", gain="g_4"):
    return (
        f"m = ReduceMean<axes={axes}>(x); c = Sub(x, m); s = {square}; v = ReduceMean<axes={second_axes or axes}>(s); "
        f"e = Add(v, 1e-3); d = Sqrt(e); {divide}; g = Mul({gain}, n); y = Add(g, {gain.replace('g', 'b')})"
    )


def rms_norm(square="Mul(x, x)", keep=1):
    return (
        f"s = {square}; v = ReduceMean<keepdims={keep}>(s, [-1]); e = Add(1e-3, v); d = Sqrt(e); r = Div(1.0, d); "
        "g = Mul(x, g_4); y = Mul(g, r)"
    )


def attention(scores="b = Div(a, 3.0)", axis=-1):
    return f"a = MatMul(q, k); {scores}; w = Softmax<axis={axis}>(b); y = MatMul(w, v)"


CASES = [
    Case("fuse-gelu", X, f"{ERF}; g = Mul(x, f); y = Mul(g, 0.5)", "Gelu", 20),
    Case("fuse-gelu", X, f"{ERF}; g = Div(f, 2.0); y = Mul(x, g)", "Gelu", 20),
    Case("fuse-gelu", X, "d = Mul(0.70710678, x); e = Erf(d); f = Mul(e, 0.5); g = Add(0.5, f); y = Mul(g, x)",
         "Gelu", 20),
    Case("fuse-gelu", X, f"{CUBIC}; {TANH}", "Gelu", 20),
    Case("fuse-gelu", X, f"{FACTORED}; {TANH}", "Gelu", 20),
    Case("fuse-gelu", X, f"{ERF}; g = Mul(x, f); y = Mul(g, 0.5)", opset=19),
    Case("fuse-gelu", X, f"{ERF.replace('1.4142135', '1.414')}; g = Mul(x, f); y = Mul(g, 0.5)", opset=20),
    Case("fuse-gelu", X, f"{ERF}; o = Neg(x); g = Mul(o, f); y = Mul(g, 0.5)", opset=20),
    Case("fuse-gelu", X, f"{ERF}; z = Mul(x, f); y = Mul(z, 0.5)", opset=20),
    Case("fuse-gelu", X, f"{ERF}; g = Div(x, f); y = Mul(g, 0.5)".replace("1.0)", "2.0)"), opset=20),
    Case("fuse-swish", X, "s = Sigmoid(x); y = Mul(s, x)", "Swish", 24),
    Case("fuse-swish", X, "a = Mul(x, 1.702); s = Sigmoid(a); y = Mul(x, s)", "Swish", 24),
    Case("fuse-swish", X, "a = Mul(x, s_4); s = Sigmoid(a); y = Mul(x, s)", opset=24),
    Case("fuse-swish", X, "s = Sigmoid(x); y = Div(x, s)", opset=24),
    Case("fuse-hard-sigmoid", X, f"{RELU6}; y = Div(c, 6.0)", "HardSigmoid"),
    Case("fuse-hard-sigmoid", X, f"{RELU6}; g = Mul(x, c); y = Div(g, 6.0)", "HardSigmoid Mul", 11),
    Case("fuse-hard-sigmoid", X, "a = Div(x, 5.0); b = Sub(a, 0.5); y = Clip(b, 0.0, 1.0)", "HardSigmoid"),
    Case("fuse-hard-sigmoid", X, f"{RELU6.replace('6.0', '5.0')}; y = Div(c, 6.0)"),
    Case("fuse-hard-swish", X, f"{RELU6}; g = Mul(x, c); y = Mul(g, 0.16666667)", "HardSwish"),
    Case("fuse-hard-swish", X, "g = HardSigmoid(x); y = Mul(x, g)"),
    Case("fuse-layer-norm", X, layer_norm(), "LayerNormalization"),
    Case("fuse-layer-norm", X, layer_norm(square="Mul(c, c)", divide="r = Reciprocal(d); n = Mul(r, c)"),
         "LayerNormalization"),
    Case("fuse-layer-norm", X, layer_norm("[1, 2]", gain="g_4x4"), "LayerNormalization"),
    Case("fuse-layer-norm", X, layer_norm("[1]", gain="g_4x1"), "Transpose LayerNormalization Transpose"),
    Case("fuse-layer-norm", X, layer_norm("[1]"), "Transpose LayerNormalization Transpose Mul Add"),
    Case("fuse-layer-norm", X, layer_norm(), opset=16),
    Case("fuse-layer-norm", X, layer_norm("[1]", "[2]")),
    Case("fuse-layer-norm", X, layer_norm(square="Mul(x, x)")),
    Case("fuse-layer-norm", X, layer_norm() + "; z = Neg(m)"),
    Case("fuse-rms-norm", X, rms_norm(), "RMSNormalization", 23),
    Case("fuse-rms-norm", "float[4,4] x", rms_norm(keep=0), opset=23),
    Case("fuse-rms-norm", X, rms_norm("Pow(x, 4.0)"), opset=23),
    Case("fuse-attention", HEADS, attention(), "Transpose Attention", 23),
    Case("fuse-attention", "float[n,2,5,4] q, float[n,2,4,6] k, float[n,2,6,3] v",
         attention("c = Add(b_2x5x6, a); b = Mul(c, 0.5)"), "Transpose Attention", 23),
    Case("fuse-attention", HEADS, attention(axis=2), opset=23),
    Case("fuse-attention", HEADS.replace("n,2,4", "n,1,4"), attention(), opset=23),
    Case("fuse-attention", HEADS + ", bool[n,1,m,l] c", attention("b = Where(c, a, -3e38)"), opset=23),
]  # fmt: skip

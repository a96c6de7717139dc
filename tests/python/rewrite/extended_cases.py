"""Models on which each extended rule applies, and near misses on which it must not."""

from basic_cases import CHOICE, IMAGE, SIZES, X
from rewriting import Case

CUBE = "float[n,3,4] x"
CONV = "c = Conv(x, w_4x2x2x2)"
NORM = "y = BatchNormalization(c, g_4, b_4, m_4, p_4)"
PAD = "p = Pad(x, [0, 0, 1, 0, 0, 0, 1, 1]"
TO_LAST = "t = Transpose<perm=[0, 2, 3, 1]>(x)"
TO_FIRST = "y = Transpose<perm=[0, 3, 1, 2]>(r)"
RANK_BY_SIZE = (
    "s = Shape(x); m = Gather(s, [1]); k = Greater(m, [0]); "
    "v = If<then_branch = t () => (a) { a = ReduceMax<axes=[1], keepdims=0>(x) }, "
    "else_branch = e () => (b) { b = Identity(x) }>(k)"
)

CASES = [
    Case("fold-batch-norm", IMAGE, f"{CONV}; {NORM}", "Conv"),
    Case("fold-batch-norm", IMAGE, f"c = ConvTranspose<group=2>(x, w_2x2x3x3, a_4); {NORM}", "ConvTranspose"),
    Case("fold-batch-norm", X, f"c = Gemm<transB=1, alpha=2.0, beta=0.5>(x, w_4x4, a_4); {NORM}", "Gemm"),
    Case("fold-batch-norm", X, f"a = MatMul(x, w_4x4); c = Add(a, a_4); {NORM}", "Gemm"),
    Case("fold-batch-norm", IMAGE, f"{CONV}; {NORM}; z = Relu(c)"),
    Case("fold-batch-norm", "float[n,4,4] x", f"c = MatMul(x, w_4x4); {NORM}"),
    Case("fold-scale-and-shift", IMAGE, f"{CONV}; a = Mul(s_4x1x1, c); b = Sub(b_1x4x1x1, a); y = Div(b, 3.0)", "Conv"),
    Case("fold-scale-and-shift", IMAGE, f"{CONV}; t = Transpose<perm=[0, 2, 3, 1]>(c); y = Add(t, b_4)",
         "Conv Transpose"),
    Case("fold-scale-and-shift", CUBE, "a = MatMul(x, w_4x6); r = Reshape(a, [0, 0, 2, 3]); y = Mul(r, s_2x1)",
         "MatMul Reshape"),
    Case("fold-scale-and-shift", X, "a = MatMul(x, w_4x6); b, z = Split<axis=1>(a); y = Mul(b, s_3)", "MatMul Split"),
    Case("fold-scale-and-shift", CUBE, "a = LayerNormalization(x, g_4); b = Add(a, b_4); y = Mul(b, s_4)",
         "LayerNormalization"),
    Case("fold-scale-and-shift", X + ", float[4,2] k", "q = MatMul(x, w_4x4); h = Div(k, 3.0); y = MatMul(q, h)",
         "MatMul MatMul"),
    Case("fold-scale-and-shift", X, "a = Mul(x, 2.0); y = Div(a, s_4); b = Add(x, 3.0); z = Sub(b, b_4)", "Mul Add"),
    Case("fold-scale-and-shift", IMAGE, f"{CONV}; y = Add(c, b_4)"),
    Case("fold-scale-and-shift", IMAGE, f"{CONV}; y = Div(1.0, c)"),
    Case("fold-scale-and-shift", IMAGE, f"{CONV}; y = Mul(c, inf)"),
    Case("fold-scale-and-shift", X, "a = MatMul(x, w_4x1); y = Mul(a, s_3)"),
    Case("fold-scale-and-shift", X, "a = MatMul(x, w_4x5000); y = Mul(a, 2.0); e = Exp(x); z = MatMul(e, w_4x5000)"),
    Case("fold-scale-and-shift", X, "a = Add(x, 12582912.0); y = Sub(a, 12582912.0)"),
    Case("fold-scale-and-shift", X, "p = Sign(x); a = Add(p, 1.0); b = Add(a, 1e-10); y = Log(b)"),
    Case("fold-scale-and-shift", X, "p = Mul(x, 0.1); a = Sub(1.0, p); y = Mul(a, -1e9)"),
    Case("fold-scale-and-shift", X, "a = Mul(x, 7.0); b = Div(a, 3.0); y = Floor(b)"),
    Case("fold-scale-and-shift", "int64[n] x", "a = Div(x, 4); y = Mul(a, 4)"),
    Case("fold-pad", IMAGE, f"{PAD}); y = Conv<pads=[1, 0, 0, 1], strides=[2, 2]>(p, w_4x2x3x3)", "Conv"),
    Case("fold-pad", IMAGE, f'{PAD}); y = Conv<auto_pad="VALID">(p, w_4x2x3x3)', "Conv", opset=11),
    Case("fold-pad", IMAGE, f"{PAD}); y = ConvTranspose<pads=[2, 0, 3, 1], strides=[2, 1], output_padding=[1, 0]>"
         "(p, w_2x4x3x3, b_4)", "ConvTranspose"),
    Case("fold-pad", IMAGE, f"{PAD}); y = ConvTranspose<pads=[1, 0, 3, 1], strides=[2, 1]>(p, w_2x4x3x3)"),
    Case("fold-pad", IMAGE, f"{PAD}, 1.0); y = ConvTranspose<pads=[1, 1, 1, 1]>(p, w_2x4x3x3)"),
    Case("fold-pad", IMAGE, f'{PAD}); y = ConvTranspose<auto_pad="SAME_UPPER">(p, w_2x4x3x3)'),
    Case("fold-pad", IMAGE, f"{PAD}); y = AveragePool<kernel_shape=[2, 2]>(p)", "AveragePool"),
    Case("fold-pad", IMAGE, f"{PAD}, -inf); y = MaxPool<kernel_shape=[2, 2]>(p)", "MaxPool"),
    Case("fold-pad", IMAGE, f"r = Relu(x); {PAD.replace('(x', '(r')}); y = MaxPool<kernel_shape=[2, 2]>(p)",
         "Relu MaxPool"),
    Case("fold-pad", IMAGE, f"{PAD}, 1.0); y = Conv(p, w_4x2x3x3)"),
    Case("fold-pad", IMAGE, f"{PAD}); y = Conv(p, w_4x2x3x3)".replace("Pad(", 'Pad<mode="edge">(')),
    Case("fold-pad", IMAGE, "p = Pad(x, [0, 1, 0, 0, 0, 0, 0, 0]); y = Conv(p, w_4x3x3x3)"),
    Case("fold-pad", IMAGE, f'{PAD}); y = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(p, w_4x2x3x3)'),
    Case("fold-pad", IMAGE, f"{PAD}); y = MaxPool<kernel_shape=[2, 2]>(p)"),
    Case("fold-pad", IMAGE, f"{PAD}); y = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(p)"),
    Case("transpose-quantized-weights", X, "d = DequantizeLinear<axis=0>(q_3x4, s_3); t = Transpose(d); "
         "y = MatMul(x, t)",
         "DequantizeLinear MatMul"),
    Case("transpose-quantized-weights", X, "z = DequantizeLinear(q_3x4, 0.5); y = Transpose(z)"),
    Case("inline-viable-branch", "float[n,m,4] x", f"{RANK_BY_SIZE}; r = Relu(v); y = Gemm(r, w_4x2)",
         "ReduceMax Relu Gemm"),
    Case("inline-viable-branch", "float[n,m,4] x", f"{RANK_BY_SIZE}; y = MatMul(v, w_4x2)"),
    Case("swap-sides", X + ", bool[4] c", "d = Not(c); y = Where(d, x, 1.0)", "Where"),
    Case("swap-sides", X + ", bool c", f"d = Not(c); y = If<{CHOICE}>(d)", "If Relu Neg"),
    Case("swap-sides", X + ", bool[4] c", "d = Xor(c, true); y = Where(d, x, 1.0)"),
    Case("subtract-negation", X, "a = Neg(x); y = Add(a, w_4)", "Sub"),
    Case("subtract-negation", X, "z = Neg(x); y = Add(z, w_4)"),
    Case("merge-clips", X, "a = Relu(x); y = Clip(a, -1.0, 2.0)", "Clip"),
    Case("merge-clips", X, "a = Clip(x, -3.0, -2.0); y = Clip(a, 1.0, 2.0)", "Clip"),
    Case("merge-clips", X + ", float h", 'a = Relu(x); y = Clip(a, "", h)'),
    Case("remove-clip-before-quantize", X, "a = Relu(x); y = QuantizeLinear(a, 0.1)", "QuantizeLinear"),
    Case("remove-clip-before-quantize", X, "a = Clip(x, 0.0, 2.0); y = QuantizeLinear(a, 0.1)"),
    Case("remove-clip-before-quantize", X, "a = Relu(x); o = Cast<to=3>(0); y = QuantizeLinear(a, 0.1, o)"),
    Case("rebuild-sizes", "float[n,m,6] x", f"{SIZES}; y = Concat<axis=0>(m, n)", "Shape Gather"),
    Case("rebuild-sizes", "float[n,m,6] x", f"{SIZES}; y = Mul(m, n)", opset=13),
    Case("merge-transposes", CUBE, "a = Transpose<perm=[1, 2, 0]>(x); y = Transpose<perm=[1, 0, 2]>(a)", "Transpose"),
    Case("merge-transposes", CUBE, "a = Transpose(x); b = Transpose(a); y = Exp(b)", "Exp"),
    Case("merge-transposes", CUBE, "a = Transpose(x); b = CumSum(a, 1); y = Transpose(b)"),
    Case("merge-reshapes", CUBE, "a = Reshape(x, [0, 12]); b = Unsqueeze(a, [0]); y = Reshape(b, [-1, 2, 6])",
         "Reshape"),
    Case("merge-reshapes", CUBE, "a = Reshape(x, [2, 6, -1]); y = Reshape(a, [0, -1])", "Reshape"),
    Case("merge-reshapes", "float[n,m] x", "a = Unsqueeze(x, [0]); y = Unsqueeze(a, [2])", "Unsqueeze", opset=13),
    Case("merge-reshapes", CUBE, "a = Flatten(x); b = Softmax(a); y = Reshape(b, [0, 3, 4])"),
    Case("collapse-layout", "float[n,2,m,4] x", "s = Shape(x); m = Gather(s, [2]); t = Concat<axis=0>([-1], m, [4]); "
         "a = Reshape(x, t); b = Transpose<perm=[0, 2, 1]>(a); n = Gather(s, [0]); u = Concat<axis=0>(n, [2, 4], m); "
         "y = Reshape(b, u)", "Transpose"),
    Case("collapse-layout", CUBE, "a = Unsqueeze(x, [1]); b = Transpose<perm=[0, 3, 1, 2]>(a); y = Squeeze(b, [2])",
         "Transpose"),
    Case("collapse-layout", CUBE, "a = Transpose<perm=[0, 2, 1]>(x); b = Reshape(a, [0, 3, 4]); "
         "y = Transpose<perm=[0, 2, 1]>(b)"),
    Case("transpose-to-reshape", "float[n,1,4] x", "y = Transpose<perm=[0, 2, 1]>(x)", "Reshape"),
    Case("transpose-to-reshape", "float[n,1,4] x", "y = Transpose(x)"),
    Case("sink-transposes", IMAGE, f"{TO_LAST}; a = Sigmoid(t); b = Mul(a, t); r = Sub(b, w_5x2); {TO_FIRST}",
         "Sigmoid Mul Sub"),
    Case("sink-transposes", IMAGE, f"{TO_LAST}; a = Pad(t, [0, 1, 2, 0, 0, 0, 1, 0]); b = Slice(a, [1], [5], [-2]); "
         f"c = Softmax(b); d = Concat<axis=3>(b, c); r = ReduceMax<axes=[1]>(d); {TO_FIRST}",
         "Pad Slice Softmax Concat ReduceMax"),
    Case("sink-transposes", IMAGE, f"{TO_LAST}; z = Relu(t); r = Exp(z); {TO_FIRST}", "Relu Exp Transpose"),
    Case("sink-transposes", IMAGE, f"{TO_LAST}; r = Softmax(t); {TO_FIRST}", opset=11),
    Case("sink-transposes", IMAGE, f"{TO_LAST}; y = Relu(t)"),
    Case("reduce-before-transpose", IMAGE, f"{TO_LAST}; y = ReduceMean<axes=[1, 2], keepdims=0>(t)", "ReduceMean"),
    Case("reduce-before-transpose", IMAGE, f"{TO_LAST}; y = ReduceMean<axes=[1], keepdims=0>(t)"),
    Case("merge-slices", X, "a = Slice(x, [1], [9], [0]); y = Slice(a, [-1], [-9], [-1], [-2])", "Slice"),
    Case("merge-slices", "float[9] x", "a = Slice(x, [1], [8], [0], [2]); y = Slice(a, [-3], [9], [0], [2])", "Slice"),
    Case("merge-slices", X, "a = Slice(x, [1], [9], [0]); y = Slice(a, [0], [-1], [0])"),
    Case("merge-concats", X, "a = Concat<axis=-1>(x, x); e = Exp(x); y = Concat<axis=1>(e, a)", "Exp Concat"),
    Case("merge-concats", X, "a = Concat<axis=0>(x, x); y = Concat<axis=1>(a, a)"),
    Case("pick-from-concat", X, "e = Exp(x); c = Concat<axis=1>(x, e); y = Slice(c, [4], [8], [1])", "Exp"),
    Case("pick-from-concat", X, "e = Exp(x); c = Concat<axis=1>(x, e); y = Slice(c, [3], [7], [1])"),
    Case("join-selections", X, "a, b = Split<axis=1>(x); c = Concat<axis=1>(a, b); y = Exp(c)", "Exp"),
    Case("join-selections", "float[n,5,16] x", "a = Slice(x, [2], [5], [1]); b = Slice(x, [0], [2], [1]); "
         "y = Concat<axis=1>(a, b)", "Gather"),
    Case("join-selections", X, "a, b = Split<axis=1>(x); y = Concat<axis=0>(a, b)"),
    Case("gather-to-reshape", "float[n,1,4] x", "y = Gather<axis=1>(x, -1)", "Reshape"),
    Case("gather-to-reshape", "float[n,1,4] x", "y = Gather(x, 0); z = Gather<axis=1>(x, [0, 0])"),
    Case("reshape-into-gather", CUBE, "a = Gather<axis=1>(x, 2); y = Unsqueeze(a, [1])", "Gather"),
    Case("reshape-into-gather", "float[n,3,16] x", "a = Slice(x, [-1], [9], [1]); y = Squeeze(a, [1])", "Gather"),
    Case("reshape-into-gather", CUBE, "a = Gather<axis=1>(x, 2); y = Unsqueeze(a, [2])"),
    Case("selections-to-split", X, "z = Slice(x, [1], [9], [1]); y = Slice(x, [0], [1], [1])", "Split"),
    Case("selections-to-split", CUBE, "t = Transpose<perm=[1, 0, 2]>(x); a = Gather(t, 1); b = Gather(t, 0); "
         "y = Sub(a, b); z = Gather(t, -1)", "Reshape Split Sub"),
    Case("selections-to-split", X, "z = Slice(x, [1], [9], [1]); y = Slice(x, [0], [2], [1])"),
    Case("remove-squeezes-after-split", "float[n,2,3] x", "t = Transpose<perm=[1, 2, 0]>(x); a, b = Split(t); "
         "y = Squeeze(a, [0]); z = Squeeze(b, [0])", "Reshape Transpose Split"),
    Case("remove-squeezes-after-split", "float[n,2] x", "a, b = Split<axis=1>(x); y = Squeeze(a, [1]); "
         "z = Squeeze(b, [1])"),
    Case("reshape-before-split", "float[n,6] x", "a, b = Split<axis=1>(x, [2, 4]); y = Reshape(a, [0, 1, 2]); "
         "z = Reshape(b, [0, 2, 2])", "Reshape Split"),
    Case("reshape-before-split", "float[n,6] x", "a, b = Split<axis=1>(x, [2, 4]); y = Reshape(a, [0, 2, 1]); "
         "z = Reshape(b, [0, 2, 2])"),
    Case("transpose-before-split", CUBE, "a, b = Split<axis=2>(x); y = Transpose(a); z = Transpose(b)",
         "Transpose Split"),
    Case("transpose-before-split", CUBE, "a, z = Split<axis=2>(x); y = Transpose(a)"),
    Case("merge-parallel-matmuls", CUBE, "a = MatMul(x, w_4x2); y = Add(b_2, a); b = MatMul(x, w_4x3); z = Add(b, b_3)",
         "MatMul Add Split"),
    Case("merge-parallel-matmuls", CUBE, "a = MatMul(x, w_4x2); y = Add(b_3x1, a); b = MatMul(x, w_4x3); "
         "z = Add(b, b_3)"),
    Case("fuse-gemm", X, "a = MatMul(x, w_4x3); y = Add(b_3, a)", "Gemm"),
    Case("fuse-gemm", X, "a = MatMul(x, w_4x1); y = Add(a, b_3)"),
    Case("fuse-gemm", CUBE, "a = MatMul(x, w_4x3); y = Add(a, b_3)"),
    Case("fuse-gemm", "int64[n,2] x, int64[2,2] w", "a = MatMul(x, w); y = Add(a, 1)"),
    Case("fold-transpose-into-gemm", X, "t = Transpose(x); y = MatMul(x, t)", "Gemm"),
    Case("fold-transpose-into-gemm", X, "t = Transpose(x); y = Gemm<transA=1>(t, w_4x2)", "Gemm"),
    Case("fold-transpose-into-gemm", X, "z = Transpose(x); y = MatMul(x, z)"),
    Case("unflatten-gemm", CUBE, "r = Reshape(x, [-1, 4]); g = Gemm<transB=1>(r, w_2x4, b_2); "
         "y = Reshape(g, [-1, 3, 2])",
         "MatMul Add"),
    Case("unflatten-gemm", CUBE, "r = Reshape(x, [-1, 4]); g = Gemm(r, w_4x2, b_2); y = Reshape(g, [-1, 2, 3])"),
    Case("unflatten-gemm", CUBE, "r = Reshape(x, [-1, 4]); g = Gemm<alpha=2.0>(r, w_4x2); y = Reshape(g, [-1, 3, 2])"),
]  # fmt: skip

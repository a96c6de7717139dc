"""Quantised models reach the integer kernels, and give what their float formulas do."""

import numpy as np
import pytest
import strop
from support import assert_same, parse, run_onnxruntime, run_strop

RNG = np.random.default_rng(0)


def codes(*shape, dtype=np.int8):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def kernels_of(model, feed):
    """Checks the outputs too. The scales are powers of two, so that every order of operations gives the same."""
    assert_same(run_strop(model, feed), run_onnxruntime(model, feed), rtol=1e-5, atol=1e-4)
    report = strop.profile(model.SerializeToString(), feed, threads=1, runs=1, warmup=0)
    return sorted(node["kernel"] for node in report["nodes"])


def grids(dtype):
    return {
        "s": np.float32(1 / 16),
        "t": np.float32(1 / 4),
        "z": dtype(3),
        "ws": np.float32(2.0 ** -RNG.integers(9, 11, 16)),
    }


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_residual_block_is_two_integer_convolutions(dtype):
    model = parse(
        """g (float[1, 6, 5, 16] x) => (float[1, 6, 5, 16] y) {
            xq = QuantizeLinear(x, s, z)
            xd = DequantizeLinear(xq, s, z)
            image = Transpose<perm = [0, 3, 1, 2]>(xd)
            iq = QuantizeLinear(image, s, z)
            id = DequantizeLinear(iq, s, z)
            wd = DequantizeLinear<axis = 0>(w, ws)
            a = Conv<pads = [1, 1, 1, 1]>(id, wd, bias)
            r = Relu(a)
            aq = QuantizeLinear(r, t, z)
            ad = DequantizeLinear(aq, t, z)
            vd = DequantizeLinear<axis = 0>(v, ws)
            b = Conv(ad, vd)
            bq = QuantizeLinear(b, t, z)
            bd = DequantizeLinear(bq, t, z)
            sum = Add(bd, id)
            y = Transpose<perm = [0, 2, 3, 1]>(sum)
        }""",
        constants={
            **grids(dtype),
            "w": codes(16, 16, 3, 3),
            "v": codes(16, 16, 1, 1),
            "bias": np.float32(codes(16) / 64),
        },
    )
    feed = {"x": RNG.standard_normal((1, 6, 5, 16), np.float32) * 3}
    assert [kernel for kernel in kernels_of(model, feed) if kernel != "copy"] == [
        "convolution-int8",
        "convolution-int8",
        "quantize",
    ]


@pytest.mark.parametrize("product", ["MatMul(xd, wd)", "Gemm<transB = 1>(xd, wd, bias)"])
def test_a_formula_between_codes_is_a_table(product):
    transposed = "transB" in product
    model = parse(
        f"""g (float[7, 30] x) => (uint8[7, 16] y) {{
            xq = QuantizeLinear(x, s, z)
            xd = DequantizeLinear(xq, s, z)
            wd = DequantizeLinear<axis = {0 if transposed else 1}>(w, ws)
            a = {product}
            aq = QuantizeLinear(a, s, middle)
            ad = DequantizeLinear(aq, s, middle)
            gate = Sigmoid(ad)
            gq = QuantizeLinear(gate, fine)
            gd = DequantizeLinear(gq, fine)
            swish = Mul(ad, gd)
            y = QuantizeLinear(swish, s, middle)
        }}""",
        constants={
            **grids(np.uint8),
            "middle": np.uint8(128),
            "fine": np.float32(1 / 256),
            "w": codes(16, 30) if transposed else codes(30, 16),
            "bias": np.float32(codes(16) / 64),
        },
    )
    kernels = kernels_of(model, {"x": RNG.standard_normal((7, 30), np.float32) * 3})
    assert kernels.count("gemm-int8") == 1
    assert "lookup" not in kernels
    assert "reference" not in kernels


def test_scales_along_the_summed_axis_stay_in_floats():
    model = parse(
        """g (uint8[3, 16] x) => (float[3, 16] y) {
            xd = DequantizeLinear(x, s, z)
            wd = DequantizeLinear<axis = 0>(w, ws)
            y = MatMul(xd, wd)
        }""",
        constants={**grids(np.uint8), "w": codes(16, 16)},
    )
    assert "gemm" in kernels_of(model, {"x": codes(3, 16, dtype=np.uint8)})


def test_pools_and_joins_move_codes():
    model = parse(
        """g (uint8[1, 8, 6, 6] a, uint8[1, 4, 6, 6] b) => (uint8[1, 12, 3, 3] y) {
            ad = DequantizeLinear(a, s, z)
            bd = DequantizeLinear(b, t, z)
            both = Concat<axis = 1>(ad, bd)
            bq = QuantizeLinear(both, s, z)
            again = DequantizeLinear(bq, s, z)
            pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(again)
            y = QuantizeLinear(pooled, s, z)
        }""",
        constants=grids(np.uint8),
    )
    kernels = kernels_of(model, {"a": codes(1, 8, 6, 6, dtype=np.uint8), "b": codes(1, 4, 6, 6, dtype=np.uint8)})
    assert {"pool", "lookup"} <= set(kernels)
    assert not {"elementwise", "quantize", "reference"} & set(kernels)


@pytest.mark.parametrize("rows", [1, 9])
def test_weights_alone_stay_coded(rows):
    model = parse(
        f"""g (float[{rows}, 64] x) => (float[{rows}, 16] y, float[{rows}, 16] n) {{
            wd = DequantizeLinear<axis = 1>(w, ws)
            y = MatMul(x, wd)
            n = com.microsoft.MatMulNBits<K = 64, N = 16, bits = 4, block_size = 32>(x, nibbles, steps)
        }}""",
        constants={
            **grids(np.uint8),
            "w": codes(64, 16),
            "nibbles": codes(16, 2, 16, dtype=np.uint8),
            "steps": RNG.standard_normal(32, np.float32) / 8,
        },
        domains={"com.microsoft": 1},
    )
    assert kernels_of(model, {"x": RNG.standard_normal((rows, 64), np.float32)}) == ["gemm-coded"] * 2


@pytest.mark.parametrize(
    ("body", "absent"),
    [
        ("xd = DequantizeLinear(x, ws, zs)  wd = DequantizeLinear(w, s)  f = MatMul(xd, wd)", "gemm-int8"),
        ("xd = DequantizeLinear(x, s, z)  wd = DequantizeLinear(w, s)  f = Gemm<alpha = 0.5>(xd, wd)", "gemm-int8"),
        ("xd = DequantizeLinear(x, s, z)  wd = DequantizeLinear(w, s)  f = Gemm<transA = 1>(xd, wd)", "gemm-int8"),
        ("xd = DequantizeLinear(x, s, z)  od = DequantizeLinear(other, s, z)  f = Add(xd, od)", "lookup"),
        ("xd = DequantizeLinear(x, s, z)  f = Mul(xd, gains)", "lookup"),
        ("xd = DequantizeLinear(x, ws, zs)  f = Relu(xd)", "lookup"),
        ("xd = DequantizeLinear(x, s, z)  f = Softmax(xd)", "lookup"),
    ],
)
def test_near_misses_keep_their_meaning(body, absent):
    model = parse(
        f"g (uint8[16, 16] x, uint8[16, 16] other) => (uint8[16, 16] y) {{ {body}  y = QuantizeLinear(f, t, z) }}",
        constants={
            **grids(np.uint8),
            "w": codes(16, 16),
            "zs": codes(16, dtype=np.uint8),
            "gains": np.float32(codes(16)),
        },
    )
    assert absent not in kernels_of(model, {name: codes(16, 16, dtype=np.uint8) for name in ("x", "other")})


def test_a_negative_scale_does_not_move_before_a_maximum():
    model = parse(
        """g (uint8[1, 4, 4, 4] x) => (uint8[1, 4, 2, 2] y) {
            xd = DequantizeLinear(x, s, z)
            pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(xd)
            y = QuantizeLinear(pooled, negative, top)
        }""",
        constants={**grids(np.uint8), "negative": np.float32(-0.125), "top": np.uint8(250)},
    )
    assert "lookup" not in kernels_of(model, {"x": codes(1, 4, 4, 4, dtype=np.uint8)})


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_an_inverted_residual_of_integer_operators(dtype):
    model = parse(
        f"""g ({np.dtype(dtype).name}[2, 8, 12, 12] x) => ({np.dtype(dtype).name}[2, 16, 12, 12] y) {{
            a = QLinearConv(x, s, z, w, ws, none, t, z, bias)
            b = QLinearConv<group = 16, pads = [1, 1, 1, 1]>(a, t, z, d, ws, none, t, z, bias)
            y = QLinearConv(b, t, z, v, ws, none, t, z)
        }}""",
        constants={
            **grids(dtype),
            "none": np.zeros(16, np.int8),
            "bias": np.int32(codes(16)) * 9,
            "w": codes(16, 8, 1, 1) // 2,
            "d": codes(16, 1, 3, 3) // 2,
            "v": codes(16, 16, 1, 1) // 2,
        },
    )
    kernels = " ".join(kernels_of(model, {"x": codes(2, 8, 12, 12, dtype=dtype)}))
    assert "depthwise" in kernels
    assert not {"reference", "integer", "convert"} & set(kernels.split())

"""Small seeded networks with the shapes that quantisation cares about, and data for them."""

import numpy as np
import onnx
from support import parse


def normal(seed, *shape, scale=1.0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(np.float32)


def saved(model, path):
    onnx.save(model, path)
    return path


def convnet(opset=17):
    """Has a pool, a depthwise layer, a residual and a classifier. The stem's channels differ widely in range."""
    uneven = np.geomspace(0.2, 8, 16, dtype=np.float32)
    constants = {
        "w1": normal(1, 16, 3, 3, 3, scale=0.2),
        "b1": normal(2, 16, scale=0.1),
        "w2": normal(3, 16, 16, 1, 1, scale=0.25) * uneven[:, None, None, None],
        "w3": normal(4, 16, 1, 3, 3, scale=0.3) / uneven[:, None, None, None],
        "b3": normal(5, 16, scale=0.1),
        "w4": normal(6, 16, 16, 3, 3, scale=0.08),
        "w5": normal(7, 10, 576, scale=0.04),
        "b5": normal(8, 10, scale=0.1),
    }
    text = """g (float[batch, 3, 12, 12] x) => (float[batch, 10] y) {
        [stem] a = Conv<pads=[1, 1, 1, 1]>(x, w1, b1) b = Relu(a) c = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(b)
        [expand] d = Conv(c, w2) e = Relu(d)
        [depthwise] f = Conv<pads=[1, 1, 1, 1], group=16>(e, w3, b3) h = Relu(f)
        [project] i = Conv<pads=[1, 1, 1, 1]>(h, w4) j = Add(i, c) k = Relu(j) l = Flatten(k)
        [head] y = Gemm<transB=1>(l, w5, b5) }"""
    return parse(text, opset, constants)


def images(count=48):
    return normal(9, count, 3, 12, 12)


def encoder(outlier=60.0):
    """Two channels of each normalisation are `outlier` times as large as the rest, as in trained transformers."""
    gain = np.ones(64, np.float32)
    gain[[5, 40]] = outlier
    constants = {
        "gain": gain,
        "shift": normal(1, 64, scale=0.1),
        "w1": normal(2, 64, 128, scale=0.12) / gain[:, None],
        "b1": normal(3, 128, scale=0.1),
        "w2": normal(4, 128, 64, scale=0.09),
        "w3": normal(5, 64, 32, scale=0.12) / gain[:, None],
    }
    text = """g (float[batch, length, 64] x) => (float[batch, length, 32] y, float[batch, length, 64] hidden) {
        a = LayerNormalization(x, gain, shift) [up] b = MatMul(a, w1) c = Add(b, b1) d = Tanh(c)
        [down] e = MatMul(d, w2) f = Add(e, x) hidden = LayerNormalization(f, gain, shift)
        [out] y = MatMul(hidden, w3) }"""
    return parse(text, 17, constants)


def tokens(count=48):
    return normal(6, count, 7, 64)


def chain():
    """Four layers in a row. A weight of `fragile` is huge but meets only zeros, so rounding ruins the others."""
    constants = {f"w{i}": normal(i, 32, 32, scale=0.2) for i in range(4)}
    constants["w1"][:, 0] = 0
    constants["w2"][0] = 60
    text = """g (float[batch, 32] x) => (float[batch, 32] y) {
        [first] a = MatMul(x, w0) b = Tanh(a) [second] c = MatMul(b, w1) d = Tanh(c)
        [fragile] e = MatMul(d, w2) f = Tanh(e) [last] y = MatMul(f, w3) }"""
    return parse(text, 17, constants)


def rows(count=200):
    return normal(7, count, 32)

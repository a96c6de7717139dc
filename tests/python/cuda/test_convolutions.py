"""Conv and ConvTranspose."""

import numpy as np
import pytest
from gpu import assert_matches_reference, emulated_chip, emulator_count, every_candidate_checked, whole_numbers
from hypothesis import given, settings
from hypothesis import strategies as st
from support import one_node, parse

slow = pytest.mark.slow


@pytest.fixture(autouse=True, scope="module")
def _first_options():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STROP_CUDA_TUNE", "0")
        yield


def assert_exact(op_type, x, weights, attributes, dtype=np.float32, constants=(1, 2), **options):
    channels = weights[0] if op_type == "Conv" else weights[1] * attributes.get("group", 1)
    arrays = [whole_numbers(i, *shape, dtype=dtype) for i, shape in enumerate([x, weights, (channels,)])]
    model, feed = one_node(op_type, arrays, constants=constants, **attributes)
    assert_matches_reference(model, feed, 0, 0, **{"precision": "f16", "simplify": False, **options})


CASES = {
    "padded": ("Conv", (2, 16, 7, 6), (24, 16, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}),
    "stem": ("Conv", (1, 3, 13, 14), (8, 3, 7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
    "odd groups": ("Conv", (1, 18, 11), (10, 9, 3), {"group": 2, "auto_pad": "SAME_LOWER"}),
    "depthwise": ("Conv", (2, 8, 6, 9), (8, 1, 3, 3), {"group": 8, "pads": [1] * 4}),
    "transposed": ("ConvTranspose", (2, 8, 4, 3), (8, 6, 3, 4), {"strides": [2, 3], "pads": [1, 2, 0, 1]}),
    "no channels": ("Conv", (1, 0, 4, 4), (3, 0, 3, 3), {}),
}
MORE_CASES = {
    "pointwise": ("Conv", (1, 40, 5, 5), (16, 40, 1, 1), {}),
    "volume": ("Conv", (1, 8, 4, 5, 3), (5, 8, 2, 3, 2), {"pads": [1, 0, 1, 0, 1, 1]}),
    "long window": ("Conv", (1, 1, 90), (6, 1, 50), {}),
    "only padding": ("Conv", (1, 8, 1, 1), (6, 8, 1, 1), {"pads": [1] * 4, "strides": [2, 2]}),
    "multiplier": ("Conv", (1, 3, 8, 8), (6, 1, 5, 5), {"group": 3, "strides": [2, 2], "pads": [2] * 4}),
    "small groups": ("Conv", (1, 8, 5, 9), (8, 4, 3, 3), {"group": 2, "dilations": [2, 2], "pads": [2] * 4}),
    "long depthwise": ("Conv", (1, 4, 40), (4, 1, 31), {"group": 4, "pads": [15, 15]}),
    "transposed groups": ("ConvTranspose", (1, 18, 5), (18, 4, 2), {"group": 2, "strides": [3], "output_padding": [2]}),
    "transposed dilated": ("ConvTranspose", (1, 5, 4, 4), (5, 7, 3, 2), {"strides": [2, 2], "dilations": [3, 1]}),
    "transposed depthwise": ("ConvTranspose", (1, 4, 4, 5), (4, 1, 4, 4), {"group": 4, "strides": [2, 2]}),
}


@pytest.mark.parametrize("case", CASES)
def test_windows(case):
    assert_exact(*CASES[case])


@slow
@pytest.mark.parametrize("case", CASES | MORE_CASES)
@pytest.mark.parametrize(("dtype", "constants"), [(np.float32, []), (np.float64, [1]), (np.float16, [1, 2])])
def test_windows_in_a_models_own_types(case, dtype, constants):
    assert_exact(*(CASES | MORE_CASES)[case], dtype, constants, precision="f32")


@pytest.mark.parametrize(
    "case", ["depthwise"] + [pytest.param(case, marks=slow) for case in ("padded", "transposed", "small groups")]
)
def test_every_option(case):
    with every_candidate_checked(spares=True):
        assert_exact(*(CASES | MORE_CASES)[case])


@slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("capability", "precision"), [(75, "f16"), (80, "bf16"), (80, "tf32")])
def test_other_chips(monkeypatch, case, capability, precision):
    assert_exact(*CASES[case], device=emulated_chip(monkeypatch, capability), precision=precision)


@slow
@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.data())
def test_random_windows(data):
    rank = data.draw(st.integers(1, 3))
    groups, inputs, outputs = (data.draw(st.sampled_from(some)) for some in ([1, 2, 4], [1, 3, 8, 10], [1, 4, 6]))

    def numbers(least, most, count=rank):
        return data.draw(st.lists(st.integers(least, most), min_size=count, max_size=count))

    kernel = numbers(1, 3)
    attributes = {
        "group": groups,
        "strides": numbers(1, 3),
        "dilations": numbers(1, 2),
        "pads": numbers(0, 2, 2 * rank),
    }
    x = (data.draw(st.integers(1, 2)), groups * inputs, *numbers(5, 7 if rank < 3 else 5))
    if data.draw(st.booleans()):
        assert_exact("Conv", x, (groups * outputs, inputs, *kernel), attributes)
    else:
        assert_exact("ConvTranspose", x, (groups * inputs, outputs, *kernel), attributes)


@slow
@pytest.mark.parametrize("case", ["stem", "odd groups", "transposed"])
def test_an_infinite_pixel_reaches_only_its_own_outputs(case):
    op_type, x, weights, attributes = CASES[case]
    pixels = whole_numbers(0, *x)
    pixels.flat[pixels.size // 2] = np.inf
    model, feed = one_node(op_type, [pixels, np.ones(weights, np.float32)], constants=[1], **attributes)
    assert_matches_reference(model, feed, 0, 0, precision="f16")


def test_a_residual_block_takes_one_kernel_for_each_convolution():
    shapes = {"stem": (8, 3, 3, 3), "wide": (16, 8, 1, 1), "each": (16, 1, 3, 3), "back": (8, 16, 1, 1)}
    model = parse(
        """g (float[1, 3, 8, 8] x) => (y) {
            a = Conv(x, stem) b = Conv(a, wide) c = Relu(b) d = Conv<group = 16, pads = [1, 1, 1, 1]>(c, each)
            e = Conv(d, back) f = Add(e, a) y = Relu(f) }""",
        constants={name: np.sign(whole_numbers(i, *shape)) for i, (name, shape) in enumerate(shapes.items())},
    )
    feed = {"x": whole_numbers(9, 1, 3, 8, 8)}
    session = assert_matches_reference(model, feed, 0, 0, precision="f16")
    before = emulator_count("kernels")
    session.run(feed)
    assert emulator_count("kernels") - before == 1 + len(shapes)

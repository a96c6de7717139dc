"""Shapes within the ranges that a session was given compile nothing."""

import numpy as np
import pytest
import strop
from gpu import IS_REAL, emulator_count, on_gpu
from networks import convnet, encoder, normal
from support import assert_same, load, parse, relative_error

JOIN = """g (float[batch, length, 8] x, float[batch, length] mask) => (y) { a = Transpose<perm=[2, 0, 1]>(x)
    b = Mul(a, mask) y = Concat<axis=2>(b, a) }"""
JOIN_RANGES = {"x": [(1, 1, 8), (2, 8, 8), (3, 20, 8)], "mask": [(1, 1), (2, 8), (3, 20)]}


def join_feed(batch, length):
    return {"x": normal(0, batch, length, 8), "mask": normal(1, batch, length)}


def loads():
    return 0 if IS_REAL else emulator_count("cuModuleLoadData")


def test_every_shape_of_small_ranges_is_ready():
    session, cpu = on_gpu(parse(JOIN), shape_ranges=JOIN_RANGES), load(parse(JOIN))
    before = loads(), session.device_memory["arenas"]
    for batch in (1, 2, 3):
        for length in range(1, 21):
            assert_same(session.run(join_feed(batch, length)), cpu.run(join_feed(batch, length)), 0, 0)
    assert (loads(), session.device_memory["arenas"]) == before


def test_a_shape_outside_the_ranges_runs_too():
    feed = join_feed(5, 33)
    assert_same(on_gpu(parse(JOIN), shape_ranges=JOIN_RANGES).run(feed), load(parse(JOIN)).run(feed), 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "bounds"),
    [
        (encoder(1.0), [(1, 1, 64), (2, 64, 64), (16, 512, 64)]),
        (convnet(), [(1, 3, 12, 12), (8, 3, 12, 12), (64, 3, 12, 12)]),
    ],
    ids=["encoder", "convnet"],
)
@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("f16", 3e-3)])
def test_networks_are_ready_for_shapes_drawn_from_large_ranges(model, bounds, precision, tolerance):
    session, cpu = on_gpu(model, precision=precision, shape_ranges={"x": bounds}), load(model)
    before = loads(), session.device_memory["weights"]
    random = np.random.default_rng(0)
    for _ in range(12):
        feed = {"x": normal(0, *random.integers(bounds[0], bounds[2], endpoint=True))}
        assert relative_error(session.run(feed)["y"], cpu.run(feed)["y"]) < tolerance
    assert (loads(), session.device_memory["weights"]) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"z": [(1,)] * 3}, "no such input"),
        ({"mask": None}, r"'mask' is float32\[batch, length\], so it needs a range too"),
        ({"mask": [(1, 9), (2, 8), (3, 20)]}, "axis 1 has 9, 8 and 20"),
        ({"mask": [(1,), (2,), (3,)]}, "but the model takes"),
        ({"x": [(1, 1, 4), (2, 8, 8), (3, 20, 8)]}, "but the model takes"),
        ({"x": [(1, 1, 8), (3, 20, 8)]}, "three shapes"),
    ],
)
def test_ranges_that_do_not_fit_are_refused(change, message):
    with pytest.raises(strop.Error, match=message):
        on_gpu(parse(JOIN), shape_ranges={name: each for name, each in (JOIN_RANGES | change).items() if each})


def test_shapes_from_data_are_said_not_to_be_prepared(capfd):
    model = parse("g (float[n] x) => (y) { a = NonZero(x) b = Cast<to=1>(a) y = Exp(b) }")
    session = on_gpu(model, fallback=True, shape_ranges={"x": [(1,), (4,), (9,)]})
    assert "not prepared ahead" in capfd.readouterr().err
    assert_same(session.run({"x": np.float32([0, 1, 1])})["y"], np.exp(np.float32([[1, 2]])))

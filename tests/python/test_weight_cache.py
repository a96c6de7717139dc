"""`cache=DIR` gives the same answers as no cache, whatever has happened to the model or to the folder."""

import numpy as np
import onnx
import pytest
from support import assert_same, load, parse, run_program, run_strop

FEED = {"x": np.random.default_rng(0).standard_normal((1, 64, 16, 16), np.float32)}


def save_model(path, seed):
    rng = np.random.default_rng(seed)
    text = """g (float[1, 64, 16, 16] x) => (float[1, 512, 16, 16] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)
        y = Conv(a, v)
    }"""
    weights = {
        "w": rng.standard_normal((64, 64, 3, 3), np.float32),
        "v": rng.standard_normal((512, 64, 1, 1), np.float32),
    }
    onnx.save(parse(text, constants=weights), path)
    return path


def assert_right(model, cache, **options):
    assert_same(run_strop(model, FEED, cache=cache, **options), run_strop(model, FEED, **options), 0, 0)


def entries(cache):
    return {path.name: path.stat().st_ino for path in cache.iterdir()}


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model.onnx", 1)


@pytest.mark.parametrize("precision", ["f32", "i16"])
def test_a_second_load_maps_what_the_first_wrote(model, tmp_path, precision):
    cache = tmp_path / "new" / "cache"
    assert_right(model, cache, precision=precision)
    first = entries(cache)
    assert len(first) >= 2
    assert cache.stat().st_mode & 0o777 == 0o700
    session = load(model, cache=cache, precision=precision)
    assert_same(session.run(FEED), run_strop(model, FEED, precision=precision), 0, 0)
    assert entries(cache) == first
    with open("/proc/self/maps") as maps:
        assert str(cache) in maps.read()


def test_a_changed_model_replaces_its_entries(model, tmp_path):
    cache = tmp_path / "cache"
    assert_right(model, cache)
    names = entries(cache).keys()
    assert_right(save_model(model, 2), cache)
    assert entries(cache).keys() == names


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: b"", lambda data: data[:99] + b"?!" + data[101:]]
)
def test_a_damaged_entry_is_made_again(model, tmp_path, damage):
    cache = tmp_path / "cache"
    assert_right(model, cache)
    sound = {path: path.read_bytes() for path in cache.iterdir()}
    for path, data in sound.items():
        path.write_bytes(damage(data))
    assert_right(model, cache)
    assert {path: path.read_bytes() for path in cache.iterdir()} == sound


def test_a_session_outlives_its_entries(model, tmp_path):
    cache = tmp_path / "cache"
    expected = run_strop(model, FEED, cache=cache)
    session = load(model, cache=cache)
    session.run(FEED)
    run_strop(save_model(model, 3), FEED, cache=cache)
    for path in cache.iterdir():
        path.unlink()
    assert_same(session.run(FEED), expected, 0, 0)


def test_the_program_takes_a_cache(model, tmp_path):
    run_program("run", model, "--cache", tmp_path / "cache")
    assert entries(tmp_path / "cache")
    assert "as a cache" in run_program("run", model, "--cache", model, status=2).stderr

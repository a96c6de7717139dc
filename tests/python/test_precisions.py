"""What `i16` promises, and precisions for single nodes."""

import numpy as np
import onnx
import pytest
import strop
from support import assert_same, load, parse, relative_error, run_program, run_strop

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((256, 256), np.float32)
ROWS = RNG.standard_normal((8, 256), np.float32)


def layers(first=WEIGHTS):
    text = "g (float[N, 256] x) => (float[N, 256] y) { a = MatMul(x, w)  h = Tanh(a)  y = MatMul(h, v) }"
    return parse(text, constants={"w": first / 16, "v": WEIGHTS.T.copy()})


def test_i16_is_close_and_not_f32():
    error = relative_error(
        run_strop(layers(), {"x": ROWS}, precision="i16")["y"], run_strop(layers(), {"x": ROWS})["y"]
    )
    assert 1e-5 < error < 4e-4


@pytest.mark.parametrize("neighbour", [0, 1e30, np.inf, np.nan])
def test_one_sample_never_affects_another(neighbour):
    session = load(layers(), precision="i16")
    rows = ROWS.copy()
    rows[3] = neighbour
    mixed, alone = session.run({"x": rows})["y"], session.run({"x": ROWS})["y"]
    np.testing.assert_array_equal(np.delete(mixed, 3, 0), np.delete(alone, 3, 0))
    assert np.isfinite(mixed[3]).all() == np.isfinite(neighbour)


def test_a_layer_with_features_of_very_different_sizes_stays_f32(tmp_path):
    sizes = np.where(np.arange(256) % 50 == 0, 1e4, 1).astype(np.float32)
    model, feed = layers(WEIGHTS / sizes[:, None]), {"x": ROWS * sizes}
    assert relative_error(run_strop(model, feed, precision="i16")["y"], run_strop(model, feed)["y"]) < 4e-4
    onnx.save(model, tmp_path / "model.onnx")
    warnings = run_program("run", tmp_path / "model.onnx", "--precision", "i16").stderr
    assert "'a' stays in f32: its error in i16 is estimated at" in warnings
    assert "'y'" not in warnings


def test_precisions_of_single_nodes():
    model, feed = layers(), {"x": ROWS}
    exact = run_strop(model, feed)
    assert_same(run_strop(model, feed, precision="i16", node_precisions={"a": "f32", "y": "f32"}), exact, 0, 0)
    assert not np.array_equal(run_strop(model, feed, node_precisions={"y": "i16"})["y"], exact["y"])
    with pytest.raises(strop.Error, match="'nothing', but the model has no such node"):
        load(model, node_precisions={"nothing": "f32"})

"""`strop tune`, and the recipes that it writes. Which choice is fastest depends on the machine, so no test says."""

import json

import numpy as np
import onnx
import pytest
import strop
from networks import chain, convnet, encoder, images, normal, rows, saved, tokens
from support import parse, run_onnxruntime, run_program

QUICK = {"threads": 1, "compare": False, "time_limit": 4}


def error_of(report, model, x):
    actual = strop.Session(report["model_path"], recipe=report["recipe_path"]).run({"x": x})
    expected = run_onnxruntime(model, {"x": x})
    return max(np.linalg.norm(actual[name] - array) / np.linalg.norm(array) for name, array in expected.items())


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    """The program's report, with no budget and with default file names."""
    folder = tmp_path_factory.mktemp("tune")
    np.savez(folder / "data.npz", x=images())
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        text = run_program("tune", saved(convnet(), "net.onnx"), "--data", "data.npz", "--json", "report.json").stdout
    report = json.loads((folder / "report.json").read_text())
    return (
        report | {name: folder / report[name] for name in ("model_path", "recipe_path", "page_path")} | {"text": text}
    )


def test_with_no_budget_it_stays_exact_and_shows_the_offers(exact):
    assert exact["model_path"].name == "net.tuned.onnx"
    assert error_of(exact, convnet(), images()) < 1e-5
    assert [stage["name"] for stage in exact["stages"]] == ["original", "simplified", "tuned"]
    assert {layer["precision"] for layer in exact["layers"]} == {"f32"}
    assert {"f32", "i16", "5 int8, other products i16"} <= {point["label"] for point in exact["curve"]}
    assert all(exact["curve"][offer["point"]]["error"] <= offer["max_error"] for offer in exact["offers"])
    assert "What each budget would buy" in exact["text"]
    assert "strop.tune" in exact["page_path"].read_text()
    onnx.checker.check_model(exact["model_path"], full_check=True)


@pytest.mark.parametrize(("model", "x", "budget"), [(convnet(), images(), 1e-3), (encoder(), tokens(), 0.05)])
def test_the_files_keep_the_error_that_is_reported(model, x, budget, tmp_path):
    activities = []
    report = strop.tune(
        model.SerializeToString(),
        tmp_path / "fast.onnx",
        x,
        max_error=budget,
        holdout=12,
        progress=activities.append,
        **QUICK,
    )
    assert report["held_out"]["error"] <= budget
    assert error_of(report, model, x[-12:]) == pytest.approx(report["held_out"]["error"], rel=0.02, abs=1e-6)
    assert sum(point["chosen"] for point in report["curve"]) == 1
    assert any("calibrating" in activity for activity in activities)


def test_unlike_held_out_samples_force_a_retreat(tmp_path):
    x = tokens()
    x[-12:, :, 3] = 500
    report = strop.tune(encoder().SerializeToString(), tmp_path / "fast.onnx", x, max_error=0.03, holdout=12, **QUICK)
    assert error_of(report, encoder(), x[-12:]) <= 0.03


def test_without_data_int8_is_not_tried(tmp_path):
    report = strop.tune(chain().SerializeToString(), tmp_path / "fast.onnx", max_error=0.5, **QUICK)
    assert not any("int8" in point["label"] for point in report["curve"])
    assert "generated inputs" in report["notes"][0]


def test_a_spent_time_limit_still_gives_a_checked_model(tmp_path):
    report = strop.tune(chain().SerializeToString(), tmp_path / "fast.onnx", rows(), max_error=0.1, time_limit=1e-6)
    assert [point["label"] for point in report["curve"]] == ["f32"]
    assert any("time limit" in note for note in report["notes"])
    assert error_of(report, chain(), rows()) < 1e-5


def test_a_budget_that_f32_misses_writes_no_model(tmp_path):
    with pytest.raises(strop.BudgetNotMet, match="even in f32"):
        strop.tune(
            chain().SerializeToString(), tmp_path / "fast.onnx", rows(8), metric=lambda *_: np.nan, max_drop=0, **QUICK
        )
    assert list(tmp_path.iterdir()) == []


def test_commands_and_sessions_follow_a_recipe(tmp_path):
    text = "g (float[64, 256] x) => (float[64, 256] y) { [a] h = MatMul(x, v) r = Relu(h) [b] y = MatMul(r, w) }"
    source = parse(text, constants={"v": normal(0, 256, 256), "w": normal(1, 256, 256)})
    model, path = tmp_path / "fast.onnx", tmp_path / "fast.recipe.json"
    strop.tune(source.SerializeToString(), model, time_limit=1e-6)
    changes = {"precision": "i16", "threads": 1, "node_precisions": {"b": "f32"}}
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    feed = {"x": normal(2, 64, 256)}
    expected = strop.Session(model, **changes).run(feed)["y"]
    assert not np.array_equal(expected, strop.Session(model, threads=1, precision="i16").run(feed)["y"])
    assert not np.array_equal(expected, strop.Session(model, threads=1).run(feed)["y"])
    np.testing.assert_array_equal(strop.Session(model, recipe=path).run(feed)["y"], expected)
    np.testing.assert_array_equal(strop.run(model, feed, recipe=path)["y"], expected)
    for command in (["run"], ["bench", "--runs", 3, "--warmup", 0], ["profile", "--runs", 3, "--warmup", 0]):
        report = json.loads(run_program(*command, "--recipe", path, model, "--json", "-").stdout)
        assert (report["precision"], report["threads"]) == ("i16 and f32", 1)
    assert json.loads(run_program("run", model, "--threads", 3, "--recipe", path, "--json", "-").stdout)["threads"] == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "version 99"),
        ({"format": "strop.bench"}, "another kind of file"),
        ({"fingerprint": "0"}, "another model"),
        ({"threads": "many"}, "malformed"),
        ({"node_precisions": {"nothing": "f32"}}, "no such node"),
    ],
)
def test_a_bad_recipe_is_refused(exact, tmp_path, change, message):
    path = tmp_path / "recipe.json"
    path.write_text(json.dumps(json.loads(exact["recipe_path"].read_text()) | change))
    with pytest.raises(strop.Error, match=message):
        strop.Session(exact["model_path"], recipe=path)

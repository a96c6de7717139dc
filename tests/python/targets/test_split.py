"""`strop split`, and `strop run` of the pieces."""

import json

import numpy as np
import onnx
import pytest
import strop
from fitting import RNG, floats, operators, target
from support import assert_same, parse, run_onnxruntime, run_program

MODEL = parse(
    """g (float[n, 8] x, bool c, float[1] unused) => (float[n, 8] y, float[n, 8] b, float[8] k, float[n, 8] x) {
        k = Neg(w) a = Add(x, k) b = Sin(a) side = Relu(a) d = Mul(b, k) e = Cos(d)
        f = If(c) <then_branch = t () => (float[n, 8] p) { p = Add(e, side) },
                   else_branch = u () => (float[n, 8] q) { q = Sub(a, w) }>
        y = Add(f, x) }""",
    constants={"w": floats(8)},
)
FEED = {"x": floats(3, 8), "c": np.array(True), "unused": floats(1)}


def split(model, folder, feed, **options):
    """Splits, and checks the pieces' answers in Strop and one after another in ONNX Runtime."""
    report = strop.split(model.SerializeToString(), folder, **options)
    expected, live = run_onnxruntime(model, feed), dict(feed)
    outputs = strop.run(folder, feed, threads=1)
    assert list(outputs) == list(expected)
    assert_same(outputs, expected)
    for piece in report["pieces"]:
        onnx.checker.check_model(folder / piece["file"], full_check=True)
        live |= run_onnxruntime(str(folder / piece["file"]), {n: live[n] for n in piece["inputs"] if n in live})
    assert_same({name: live[name] for name in expected}, expected)
    return report, [operators(onnx.load(folder / piece["file"])) for piece in report["pieces"]]


def layers(count, width):
    body = " ".join(f"p{i} = MatMul(h{i}, w{i}) t{i} = Tanh(p{i}) h{i + 1} = Add(t{i}, h{i})" for i in range(count))
    weights = {f"w{i}": floats(width, width, scale=width**-0.5) for i in range(count)}
    return parse(f"g (float[4, {width}] h0) => (float[4, {width}] h{count}) {{ {body} }}", constants=weights)


def test_at_tensors_in_any_order(tmp_path):
    _, pieces = split(MODEL, tmp_path, FEED, at=["e", "b,side"])
    assert pieces == [["Neg", "Add", "Sin", "Relu"], ["Neg", "Mul", "Cos"], ["If", "Add", "Neg"]]
    assert_same(strop.run(tmp_path, FEED, outputs=["e"]), strop.run(MODEL.SerializeToString(), FEED, outputs=["e"]))


def test_into_the_fewest_turns_of_a_target(tmp_path):
    report, pieces = split(MODEL, tmp_path / "out", FEED, target=target(tmp_path, "fallback: Sin Mul", "rejected: Cos"))
    assert [piece["side"] for piece in report["pieces"]] == ["accelerator", "host", "accelerator"]
    assert pieces[1] == ["Sin", "Neg", "Mul", "Cos"]


def test_random_graphs_cut_at_random(tmp_path):
    for _ in range(15):
        ops = RNG.choice(["Add", "Mul", "Max", "Sub"], 10)
        body = " ".join(f"v{i + 1} = {op}(v{i}, v{RNG.integers(i + 1)})" for i, op in enumerate(ops))
        model = parse(f"g (float[3] v0) => (float[3] v10, float[3] v{RNG.integers(1, 10)}) {{ {body} }}")
        at = [f"v{i}" for i in RNG.integers(1, 10, 2)]
        split(model, tmp_path / "out", {"v0": floats(3, scale=0.5)}, at=at, target=target(tmp_path, "rejected: Max"))


def test_an_input_keeps_its_default(tmp_path):
    model = parse(
        "g (float[2] x, float[2] w) => (float[2] y) { a = Mul(x, w) y = Add(a, w) }", constants={"w": floats(2)}
    )
    split(model, tmp_path, {"x": floats(2)}, at="a")
    assert strop.run(tmp_path, {"x": np.float32([1, 2]), "w": np.float32([3, 4])})["y"].tolist() == [6, 12]


def test_pieces_run_in_memory_that_the_whole_cannot(tmp_path, monkeypatch):
    model, feed = layers(12, 512), {"h0": floats(4, 512)}
    onnx.save(model, tmp_path / "whole.onnx")
    report, pieces = split(model, tmp_path / "out", feed, memory_limit="7MB")
    assert 4 <= len(pieces) < 12 and all(piece["memory_bytes"] <= 7e6 for piece in report["pieces"])
    monkeypatch.setenv("STROP_MAX_MEMORY_MB", "7")
    run_program("run", tmp_path / "out")
    assert "memory limit" in run_program("run", tmp_path / "whole.onnx", status=2).stderr


def test_the_limit_holds_for_inputs_larger_than_planned(tmp_path):
    model = parse("g (float[n, 1000] x) => (float[n, 1000] y) { a = Sin(x) y = Cos(a) }")
    strop.split(model.SerializeToString(), tmp_path, memory_limit=2_000_000)
    with pytest.raises(strop.Error, match=r"piece 0, under the split's limit of 2.00 MB"):
        strop.run(tmp_path, {"x": floats(2000, 1000)})
    assert strop.run(model.SerializeToString(), {"x": floats(2000, 1000)})["y"].shape == (2000, 1000)


def test_a_new_split_replaces_an_old_one_but_no_other_files(tmp_path):
    split(MODEL, tmp_path / "out", FEED, at=["a", "e"])
    split(MODEL, tmp_path / "out", FEED, at=["a"])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["piece_0.onnx", "piece_1.onnx", "split.json"]
    with pytest.raises(strop.Error, match="holds other files"):
        strop.split(MODEL.SerializeToString(), tmp_path, at=["a"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "say where to cut"),
        ({"at": ["nowhere"]}, "makes a tensor 'nowhere'"),
        ({"at": ["k"]}, "'k' is a constant"),
        ({"memory_limit": "lots"}, "is not a size"),
        ({"memory_limit": -1}, "is not a size"),
        ({"memory_limit": 50}, "alone needs about"),
    ],
)
def test_bad_requests(tmp_path, options, message):
    with pytest.raises(strop.Error, match=message):
        strop.split(MODEL.SerializeToString(), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"pieces": []}, "lists no piece"),
        ({"pieces": [{"file": "../whole.onnx"}]}, "no ONNX file in the folder"),
        ({"pieces": [{"file": "piece_1.onnx"}, {"file": "piece_0.onnx"}]}, "no piece before it gives"),
        ({"outputs": ["z"]}, "no piece gives the output 'z'"),
        ({"memory_limit": -4}, "must be a number of bytes"),
        ({"inputs": 3}, "split.json: "),
    ],
)
def test_a_damaged_manifest(tmp_path, change, message):
    strop.split(MODEL.SerializeToString(), tmp_path, at=["e"])
    manifest = tmp_path / "split.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    assert message in run_program("run", tmp_path, status=2).stderr


def test_the_program(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **FEED)
    assert "piece_1.onnx" in run_program("split", tmp_path / "m.onnx", tmp_path / "out", "--at", "d").stdout
    run_program("run", tmp_path / "out", "--input", tmp_path / "in.npz", "--save", tmp_path / "y.npz")
    assert_same(dict(np.load(tmp_path / "y.npz")), run_onnxruntime(MODEL, FEED))

"""`strop verify`, and the sizes and inputs that it makes up."""

import json

import numpy as np
import onnx
import pytest
import strop
from support import parse, run_program

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def unary(op, shape="N, 4", kind="float"):
    return parse(f"g ({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = {op}(x) }}")


def verify(*models, **options):
    return strop.verify(*(model.SerializeToString() for model in models), threads=1, **options)


def sizes_of(model, **options):
    report = verify(model, **options)
    assert report["verdict"] == "same" and not report["notes"], report
    return [run["assumed"] for run in report["runs"]]


@pytest.fixture
def save(tmp_path):
    def save(model):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
        onnx.save(model, path)
        return path

    return save


def test_exit_status_tells_the_verdict(save):
    relu, absolute = save(unary("Relu")), save(unary("Abs"))
    nan = save(parse("g (float[2] x) => (float[2] y) { e = Exp(x) n = Neg(e) y = Log(n) }"))
    assert "Verdict: same" in run_program("verify", relu).stdout
    assert "Verdict: different" in run_program("verify", relu, absolute, status=1).stdout
    assert "missing.onnx" in run_program("verify", relu, "missing.onnx", status=2).stderr
    assert "all NaN" in run_program("verify", nan, nan, status=3).stdout


def test_json_has_an_error_for_each_output_and_run(save):
    text = "g (float[N, 4] x) => (float[N, 4] same, float[N, 4] other) {{ same = Sin(x) other = {}(x) }}"
    paths = [save(parse(text.format(op))) for op in ("Relu", "Abs")]
    report = json.loads(run_program("verify", *paths, "--json", "-", status=1).stdout)
    assert [run["assumed"] for run in report["runs"]] == [{"N": 1}, {"N": 2}, {"N": 1}]
    assert [(output["name"], output["verdict"]) for output in report["runs"][1]["outputs"]] == [
        ("same", "same"),
        ("other", "different"),
    ]


def test_given_inputs_are_the_only_ones_tried(save, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((3, 4), np.float32))
    process = run_program("verify", save(unary("Relu")), save(unary("Abs")), "--input", f"x={tmp_path / 'x.npy'}")
    assert "same in 1 run" in process.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape", "z:1x4"], "no input 'z'; it has 'x'"),
        (["--shape", "x:1x5"], "cannot have the shape [1, 5]"),
        (["--shape", "x:1xx4"], "is not a shape"),
        (["--shape", "x:-1,4"], "is not a shape"),
        (["--dim", "M=3"], "no input has a dimension 'M'"),
        (["--dim", "N"], "write it as in batch=8"),
        (["--dim", "N=2", "--shape", "3,4"], "'N' is given as 2, but is 3"),
    ],
)
def test_bad_sizes_are_named(save, arguments, message):
    assert message in run_program("verify", save(unary("Relu")), *arguments, status=2).stderr


def test_an_unsupported_operator_is_bad_input():
    model = parse("g (float[2] x) => (float[2] y) { y = example.Mystery(x) }", domains={"example": 1})
    with pytest.raises(strop.Error, match=r"example\.Mystery"):
        verify(model)


def test_interfaces_must_agree():
    renamed = parse("g (float[N, 4] x) => (float[N, 4] z) { z = Relu(x) }")
    assert verify(unary("Relu"), renamed)["runs"][0]["outputs"][0]["note"] == "it is missing"
    with pytest.raises(strop.Error, match="needs the input 'w'"):
        verify(unary("Relu"), parse("g (float[N, 4] w) => (float[N, 4] y) { y = Relu(w) }"))


def test_a_size_that_the_second_model_fixes_is_used():
    assert verify(unary("Relu"), unary("Relu", "7, 4"))["verdict"] == "same"


def test_half_precision_needs_its_own_tolerance():
    models = unary("Tanh"), unary("Tanh", kind="float16")
    assert verify(*models)["verdict"] == "different"
    assert verify(*models, tolerance=2e-3)["verdict"] == "same"


def test_noise_widens_the_tolerance_only_for_a_noisy_original():
    def model(factors):
        text = "g (float[N, 256] x) => (float[N, 256] y) { a = Mul(x, p) b = Mul(a, q) y = Sin(b) }"
        return parse(text, constants=dict(zip("pq", np.float32(factors), strict=True)))

    noisy = verify(model([31.7, 29.3]), model([29.3, 31.7]))
    assert noisy["verdict"] == "same"
    assert all(1e-5 < run["outputs"][0]["error"] <= 3 * run["outputs"][0]["noise"] for run in noisy["runs"])
    calm = verify(model([0.7, 0.3]), model([0.3, 0.7]))
    assert calm["verdict"] == "same"
    assert all(run["outputs"][0]["noise"] is None for run in calm["runs"])
    assert verify(model([0.7, 0.3]), model([0.7, 0.30003]))["verdict"] == "different"
    assert verify(model([31.7, 29.3]), model([31.7, 29.31]))["verdict"] == "different"


def test_images_grow_until_the_model_takes_them():
    text = """g (float[N, 3, H, W] x) => (float[N, 2] y) {
        p = MaxPool<kernel_shape = [32, 32], strides = [32, 32]>(x) f = Flatten(p) y = MatMul(f, w) }"""
    assert {(run["H"], run["W"]) for run in sizes_of(parse(text, constants={"w": floats(147, 2)}))} == {(224, 224)}


def test_a_batch_that_only_looks_free_stays_one():
    model = parse("g (float[N, 4] x) => (float[2, 2] y) { y = Reshape(x, s) }", constants={"s": [2, 2]})
    assert sizes_of(model) == [{"N": 1}] * 3


@pytest.mark.parametrize(("past", "total"), [("past", "total"), ("a", "b")])
def test_a_total_length_is_the_sum_of_its_parts(past, total):
    text = f"""g (float[N, S] new, float[N, {past}] old, float[N, {total}] weights) => (float[N, {total}] y) {{
        both = Concat<axis = 1>(old, new) y = Mul(both, weights) }}"""
    for sizes in sizes_of(parse(text)):
        assert sizes[total] in (sizes[past] + sizes["S"], 1)
    assert sizes_of(parse(text), dims={"S": 3, past: 40})[0][total] in (43, 1)


def test_a_limit_inside_a_branch_is_found_by_running():
    text = """g (float[N, L] x, bool c) => (float[N, 2] y) {
        y = If(c) <then_branch = a () => (float[N, 2] p) { p = MatMul(x, w) },
                   else_branch = b () => (float[N, 2] q) { r = Relu(x) q = MatMul(r, w) }> }"""
    assert {sizes["L"] for sizes in sizes_of(parse(text, constants={"w": floats(16, 2)}))} == {16}


@pytest.mark.parametrize("kind", ["int64", "int32", "float"])
def test_indices_stay_in_the_smallest_table(kind):
    text = f"""g ({kind}[N, L] ids) => (float[N, L, 1, 4] y, int64[N, L] seen) {{
        seen = Cast<to = 7>(ids) u = Unsqueeze(seen, axes) shifted = Add(u, two)
        a = Gather(large, u) b = Gather(small, shifted) y = Add(a, b) }}"""
    model = parse(text, constants={"large": floats(99, 4), "small": floats(5, 4), "axes": [2], "two": 2})
    assert set(strop.run(model.SerializeToString())["seen"].flat) == {0, 1, 2}


def test_masks_rates_and_lengths_are_what_their_names_say():
    text = """g (float[N, L] x, int64[N, L] attention_mask, int64 sr, int64[N] lengths)
        => (int64[N, L] mask, int64 rate, int64[N] length) {
        mask = Identity(attention_mask) rate = Identity(sr) length = Identity(lengths) }"""
    outputs = strop.run(parse(text).SerializeToString(), dims={"L": 9})
    assert (outputs["mask"].tolist(), outputs["rate"], outputs["length"].tolist()) == ([[1] * 9], 16000, [9])


def test_inputs_follow_the_seed():
    model = unary("Identity").SerializeToString()
    first, again, other = (strop.run(model, seed=seed)["y"] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)

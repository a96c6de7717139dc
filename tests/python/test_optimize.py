"""The options of `strop optimize`. The rules have tests of their own."""

import json

import numpy as np
import onnx
import pytest
import strop
from support import assert_same, parse, relative_error, run_onnxruntime, run_program

RNG = np.random.default_rng(0)
FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


NETWORK = parse(
    """g (float[N, 3, H, W] x) => (float[N, 16, H, W] features, float[N, 16] y) {
        i = Identity(x) c = Conv<pads = [1, 1, 1, 1]>(i, w) n = BatchNormalization(c, s, b, m, v)
        features = Relu(n) p = GlobalAveragePool(features) y = Flatten(p) }""",
    opset=13,
    constants={"w": floats(16, 3, 3, 3), **{name: np.abs(floats(16)) + 0.5 for name in "sbmv"}},
)
FEED = {"x": floats(2, 3, 5, 4)}


def optimized(model=NETWORK, **options):
    report = strop.optimize(model.SerializeToString(), threads=1, **options)
    result = onnx.load_from_string(report["model"])
    onnx.checker.check_model(result, full_check=True)
    return result


def operators(model):
    return [node.op_type for node in model.graph.node]


def interface(values):
    def sizes(value):
        return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]

    return [(value.name, value.type.tensor_type.elem_type, sizes(value)) for value in values]


@pytest.fixture
def path(tmp_path):
    onnx.save(NETWORK, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_command_prints_counts_rules_and_check(path):
    process = run_program("optimize", path, path)
    lines = [line.split() for line in process.stdout.splitlines()]
    assert ["BatchNormalization", "1", "0", "-1"] in lines
    assert "Size of weights" in process.stdout and "Check: same in 2 runs" in process.stdout
    assert process.stderr == ""
    assert_same(run_onnxruntime(path, FEED), run_onnxruntime(NETWORK, FEED))


def test_without_out_nothing_is_written(path):
    report = json.loads(run_program("optimize", path, "--no-verify", "--json", "-").stdout)
    assert report["check"] is None and report["after"]["nodes"] < report["before"]["nodes"]
    assert onnx.load(path) == NETWORK and list(path.parent.iterdir()) == [path]


def test_levels_go_further_in_turn():
    assert operators(optimized(level="none")) == operators(NETWORK)
    assert {"Identity", "BatchNormalization"} & set(operators(optimized(level="basic"))) == {"BatchNormalization"}
    assert "BatchNormalization" not in operators(optimized(level="extended"))


def test_every_listed_rule_can_be_skipped():
    names = [line.split()[0] for line in run_program("optimize", "--list-rules").stdout.splitlines()]
    assert names == [rule.name for rule in strop.list_rules() + strop.list_rules(for_targets=True)]
    assert operators(optimized(skip=names)) == operators(NETWORK)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--skip", "nonsense"], "no rule named 'nonsense'"),
        (["--level", "3"], "none, basic, extended or all"),
        (["--dtype", "int8"], "fp16 or fp32"),
        (["--outputs", "nonsense"], "no tensor 'nonsense'"),
        (["--outputs", "c", "--outputs", "c"], "named twice"),
        (["--drop-output", "c"], "no output 'c'"),
        (["--drop-output", "y", "--drop-output", "features"], "last output"),
        (["--shape", "x:1x4x8x8"], "Conv node"),
        (["--check-dim", "M=1"], "no input has a dimension 'M'"),
        (["--input", "x=missing.npy"], "missing.npy"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(path, arguments, message):
    assert message in run_program("optimize", path, path, *arguments, status=2).stderr
    assert onnx.load(path) == NETWORK


def test_sizes_are_fixed_only_on_request():
    assert interface(optimized(check_dims={"N": 3}).graph.input) == [("x", FLOAT, ["N", 3, "H", "W"])]
    assert interface(optimized(dims={"N": 3}).graph.output)[0] == ("features", FLOAT, [3, 16, "H", "W"])
    fixed = optimized(shapes={"x": [2, 3, 5, 4]})
    assert interface(fixed.graph.output) == [("features", FLOAT, [2, 16, 5, 4]), ("y", FLOAT, [2, 16])]
    assert interface(optimized(fixed, shapes={"x": [1, 3, 7, 7]}).graph.output)[0][2] == [1, 16, 7, 7]


def test_halves_of_a_cut_make_the_whole():
    head, tail = optimized(outputs=["c"]), optimized(inputs=["c"])
    assert operators(head) == ["Conv"]
    assert interface(tail.graph.input) == [("c", FLOAT, ["N", 16, "H", "W"])]
    assert_same(run_onnxruntime(tail, run_onnxruntime(head, FEED)), run_onnxruntime(NETWORK, FEED))


def test_a_port_can_take_another_type():
    result = optimized(inputs=["x:uint8"], outputs=["y:fp16"])
    pixels = RNG.integers(0, 256, (1, 3, 4, 4), np.uint8)
    expected = run_onnxruntime(NETWORK, {"x": pixels.astype(np.float32)})["y"].astype(np.float16)
    assert_same(run_onnxruntime(result, {"x": pixels}), {"y": expected}, rtol=1e-3)


def test_a_dropped_output_takes_its_nodes_along():
    assert operators(optimized(drop_outputs=["y"])) == ["Conv", "Relu"]


def test_defaults_are_frozen_only_on_request():
    text = "g (float[2] x, float[2] w) => (float[2] y) { n = Sin(w) y = Add(x, n) }"
    model = parse(text, constants={"w": floats(2)})
    with pytest.warns(UserWarning, match="--freeze-defaults"):
        assert operators(optimized(model)) == ["Sin", "Add"]
    frozen = optimized(model, freeze_defaults=True)
    assert operators(frozen) == ["Add"] and len(frozen.graph.input) == 1


def test_kept_weights_are_untouched():
    result = optimized(keep_weights=True)
    assert "Identity" not in operators(result) and len(result.graph.input) == 1
    weights = [{t.name: t.raw_data for t in model.graph.initializer} for model in (result, NETWORK)]
    assert weights[0] == weights[1]


def test_size_threshold_bounds_folding():
    text = "g (float[100, 10] x) => (float[100, 10] y) { t = Tile(w, r) y = Pow(x, t) }"
    model = parse(text, constants={"w": np.float32([[1, 2]] * 2), "r": [50, 5]})
    assert "Tile" in operators(optimized(model, size_threshold=1000))
    assert "Tile" not in operators(optimized(model, size_threshold=4000))


@pytest.mark.parametrize("verify", [False, True])
@pytest.mark.parametrize(
    ("sizes", "left"),
    [
        ([10_000, 500], []),
        ([10_000, 10_000, 500, 10], [10_000, 10_000]),
        ([1000] * 20 + [10], [1000] * 20),
    ],
)
def test_folds_share_a_total_budget_and_small_ones_come_first(sizes, left, verify):
    outputs = ", ".join(f"float[{size}] y{i}" for i, size in enumerate(sizes))
    body = " ".join(f"t{i} = Tile(w{i}, r{size}) y{i} = Pow(t{i}, x)" for i, size in enumerate(sizes))
    constants = {f"w{i}": np.float32([2, 3 + i]) for i in range(len(sizes))}
    constants |= {f"r{size}": [size // 2] for size in sizes}
    model = parse(f"g (float[1] x) => ({outputs}) {{ {body} }}", constants=constants)
    encoded = strop.optimize(model.SerializeToString(), verify=verify)["model"]
    tiles = [node for node in onnx.load_from_string(encoded).graph.node if node.op_type == "Tile"]
    assert [node.input[1] for node in tiles] == [f"r{size}" for size in left]
    assert strop.optimize(encoded, verify=verify)["model"] == encoded


def test_external_data_can_be_rewritten_in_place(path):
    for _ in range(2):
        run_program("optimize", path, path, "--external-data")
        assert sorted(file.name for file in path.parent.iterdir()) == ["model.onnx", "model.onnx.data"]
        assert_same(run_onnxruntime(path, FEED), run_onnxruntime(NETWORK, FEED))


def test_half_precision_and_back():
    report = strop.optimize(NETWORK.SerializeToString(), dtype="fp16", threads=1)
    half = onnx.load_from_string(report["model"])
    assert 1e-5 < report["conversion_error"] < 1e-2
    assert {tensor.data_type for tensor in half.graph.initializer} - {onnx.TensorProto.INT64} == {HALF}
    assert {kind for _, kind, _ in interface([*half.graph.input, *half.graph.output])} == {HALF}
    expected = run_onnxruntime(NETWORK, FEED)["y"]
    assert relative_error(run_onnxruntime(half, {"x": FEED["x"].astype(np.float16)})["y"], expected) < 2e-3
    single = optimized(half, dtype="fp32")
    assert "Cast" not in operators(single)
    assert relative_error(run_onnxruntime(single, FEED)["y"], expected) < 2e-3


@pytest.mark.filterwarnings("ignore:.*could not be converted")
def test_half_precision_spares_scales_sizes_and_masks_and_reaches_branches():
    text = """g (float[1, 1, L] x, bool c) => (float[1, 1, M] y, int64[3] size, float[1, 1, L] masked) {
        r = Resize(x, , scales)
        y = If(c) <then_branch = a () => (float[1, 1, M] p) { p = Celu(r) },
                   else_branch = b () => (float[1, 1, M] q) { q = Mul(r, three) }>
        s = Shape(x) f = Cast<to = 1>(s) t = Mul(f, three) size = Cast<to = 7>(t)
        masked = Min(x, lowest) }"""
    constants = {"scales": np.float32([1, 1, 2]), "three": np.float32(3), "lowest": np.finfo(np.float32).min}
    model = parse(text, opset=13, constants=constants)
    half = optimized(model, dtype="fp16")
    for condition in (True, False):
        feed = {"x": floats(1, 1, 2051), "c": np.array(condition)}
        outputs = run_onnxruntime(half, {**feed, "x": feed["x"].astype(np.float16)})
        assert relative_error(outputs["y"], run_onnxruntime(model, feed)["y"]) < 2e-3
        assert outputs["size"].tolist() == [3, 3, 6153]
        assert np.isfinite(outputs["masked"]).all()


def test_a_custom_operator_survives_and_its_neighbours_are_checked(tmp_path):
    model = onnx.ModelProto()
    model.CopyFrom(NETWORK)
    model.graph.node[0].CopyFrom(onnx.helper.make_node("Mystery", ["x"], ["i"], domain="example", strength=3))
    model.opset_import.add(domain="example", version=1)
    onnx.save(model, path := tmp_path / "custom.onnx")
    process = run_program("optimize", path, path, "--json", "-", status=3)
    report = json.loads(process.stdout)
    assert "could not be checked as a whole" in process.stderr and "example.Mystery" in process.stderr
    assert report["check"]["verdict"] == "inconclusive"
    assert report["regions"] == {"checked": sum(report["rules"].values()), "unchecked": {}}
    result = onnx.load(path)
    assert result.graph.node[0] == model.graph.node[0] and "BatchNormalization" not in operators(result)


def test_training_mode_is_pointed_out_and_still_checked():
    text = "g (float[N, 64] x) => (float[N, 64] y) { i = Identity(x) y = Dropout(i, ratio, training) }"
    model = parse(text, constants={"ratio": np.float32(0.5), "training": True})
    with pytest.warns(UserWarning, match="training mode"):
        assert strop.optimize(model.SerializeToString())["check"]["verdict"] == "same"


def test_an_untyped_branch_output_that_folds_gets_a_type():
    text = """g (float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = a () => (p) { p = Sin(w) }, else_branch = b () => (q) { q = Cos(x) }> }"""
    result = optimized(parse(text, constants={"w": floats(2)}))
    assert not onnx.helper.get_node_attr_value(result.graph.node[0], "then_branch").node

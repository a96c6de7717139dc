"""`strop quantize`: its forms as ONNX Runtime runs them, its budgets, and its data."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import strop
from networks import chain, convnet, encoder, images, normal, rows, saved, tokens
from onnx import numpy_helper
from onnxruntime import quantization
from PIL import Image
from support import parse, run_onnxruntime, run_program, run_strop

pytestmark = pytest.mark.filterwarnings("ignore:The result is slower")


def quantize(model, data=None, **options):
    """The report, whose `model` is parsed and has passed ONNX's checker."""
    report = strop.quantize(model.SerializeToString(), data=data, threads=1, **options)
    report["model"] = onnx.load_from_string(report["model"])
    onnx.checker.check_model(report["model"], full_check=True)
    return report


def error_of(candidate, model, x, run=run_onnxruntime):
    actual, expected = run(candidate, {"x": x}), run_onnxruntime(model, {"x": x})
    return max(np.linalg.norm(actual[name] - array) / np.linalg.norm(array) for name, array in expected.items())


def error_with(model, x, **options):
    return error_of(quantize(model, x, verify=False, **options)["model"], model, x, run_strop)


def in_float(report):
    return {layer["name"]: layer["reason"] for layer in report["layers"] if not layer["quantized"]}


def constants(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def operators_in_onnxruntime(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load(folder / "fused.onnx").graph.node)


@pytest.mark.parametrize("form", ["portable", "strop", "tensorrt"])
@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy", "mse"])
@pytest.mark.parametrize(("model", "x"), [(convnet(), images()), (encoder(), tokens())], ids=["convnet", "encoder"])
def test_static_models_are_close_in_both_engines(model, x, form, method):
    report = quantize(model, x, form=form, method=method, verify=False)
    assert in_float(report) == {}
    for run in (run_onnxruntime, run_strop):
        assert 1e-3 < error_of(report["model"], model, x, run) < 0.05


def test_onnxruntime_runs_the_portable_form_on_integer_kernels(tmp_path):
    fused = operators_in_onnxruntime(quantize(convnet(), images(), verify=False)["model"], tmp_path)
    assert (fused["QLinearConv"], fused["QGemm"]) == (4, 1)
    fused = operators_in_onnxruntime(quantize(encoder(), tokens(), verify=False)["model"], tmp_path)
    assert fused["MatMulIntegerToFloat"] == 3


def test_the_tensorrt_form_is_symmetric_int8_with_float_biases():
    model = quantize(convnet(), images(), form="tensorrt", verify=False)["model"]
    stored = constants(model)
    zero_points = [stored[node.input[2]] for node in model.graph.node if node.op_type.endswith("izeLinear")]
    assert len(zero_points) > 10
    assert all(zero.dtype == np.int8 and not zero.any() for zero in zero_points)


def test_plain_settings_are_as_accurate_as_onnxruntimes_quantiser(tmp_path):
    model, x = convnet(), images()

    class Reader:
        samples = iter(x[:, None])

        def get_next(self):
            return None if (sample := next(self.samples, None)) is None else {"x": sample}

    theirs = tmp_path / "theirs.onnx"
    source = saved(model, tmp_path / "float.onnx")
    quantization.quantize_static(
        source, theirs, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
    ours = quantize(model, x, method="minmax", smoothing=False, bias_correction=False, verify=False)["model"]
    assert error_of(ours, model, x) <= error_of(onnx.load(theirs), model, x)


@pytest.mark.parametrize(("model", "x"), [(convnet(), images()), (encoder(), tokens())], ids=["convnet", "encoder"])
def test_smoothing_tames_uneven_channels(model, x):
    assert error_with(model, x) < 0.6 * error_with(model, x, smoothing=False)


@pytest.mark.parametrize("form", ["portable", "strop"])
@pytest.mark.parametrize("excluded", ["stem", "expand", "depthwise", "project", "Gemm", "Conv"])
def test_float_layers_follow_their_neighbours_smoothing(excluded, form):
    assert error_with(convnet(), images(), exclude=excluded, form=form) < 0.04


def product(weights, bias=None):
    stored = {"w": weights, "b": np.zeros(weights.shape[1], np.float32) if bias is None else bias}
    return parse(f"g (float[n, {len(weights)}] x) => (float[n, m] y) {{ [layer] y = Gemm(x, w, b) }}", 17, stored)


def test_smoothing_does_not_clip_channels_that_calibration_found_quiet():
    """Each channel has the same scale, and each kind of sample wakes its own."""
    model = product(normal(0, 256, 16))

    def samples(awake):
        x = np.abs(normal(1, 64, 256, scale=0.02))
        x[::4, awake] = np.abs(normal(2, 16, 20))
        return x

    seen, unseen = samples(slice(0, 20)), samples(slice(100, 120))
    assert error_of(quantize(model, seen, verify=False)["model"], model, unseen) < 0.03


def test_a_rectified_sum_spends_no_codes_on_what_cannot_pass():
    weights = normal(0, 8, 8, 1, 1)
    bias = np.float32([-1000, *[0] * 7])
    text = "g (float[n, 8, 4, 4] x) => (float[n, 8, 4, 4] y) { a = Conv(x, w, b) s = Add(a, x) y = Relu(s) }"
    assert error_with(parse(text, 17, {"w": weights, "b": bias}), normal(1, 16, 8, 4, 4)) < 0.03


def test_bias_correction_cancels_the_mean_error():
    model, x = product(normal(0, 256, 16)), 5 + normal(1, 64, 256, scale=0.1)
    assert error_with(model, x, smoothing=False) < 0.4 * error_with(model, x, smoothing=False, bias_correction=False)


def test_each_method_clips_a_long_tail_as_it_should():
    x = np.random.default_rng(0).exponential(size=(64, 2048)).astype(np.float32)
    x[3, 7] = 30

    def top(**options):
        model = quantize(product(normal(0, 2048, 4)), x, smoothing=False, verify=False, **options)["model"]
        return 255 * constants(model)["x_scale"]

    assert top(method="minmax") == pytest.approx(30)
    assert top(method="percentile", percentile=99) == pytest.approx(np.percentile(x, 99.5), rel=0.03)
    assert 7 < top(method="entropy") < 20
    ends = np.linspace(10, 30, 81)
    errors = [np.sum((np.clip(np.round(x / end * 255), 0, 255) * end / 255 - x) ** 2) for end in ends]
    assert top(method="mse") == pytest.approx(ends[np.argmin(errors)], rel=0.06)


def test_a_dead_channel_keeps_its_bias():
    weights = normal(0, 8, 3)
    weights[:, 1] *= 1e-12
    weights[:, 2] = 0
    model = quantize(product(weights, np.float32([0, 7, -9])), normal(1, 16, 8), verify=False)["model"]
    np.testing.assert_allclose(run_onnxruntime(model, {"x": normal(1, 1, 8)})["y"][0, 1:], [7, -9], rtol=1e-4)


def test_reduced_range_has_seven_bits():
    model = quantize(product(normal(0, 8, 3)), normal(1, 16, 8), reduce_range=True, verify=False)["model"]
    assert np.abs(constants(model)["layer_weights_quantized"]).max() == 63


def test_old_opsets_and_weights_that_are_inputs():
    model = convnet(opset=9)
    for tensor in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    assert in_float(quantize(model, images())) == {}


@pytest.mark.parametrize(
    ("mode", "fused", "bound", "share"),
    [("dynamic", "DynamicQuantizeMatMul", 0.03, 0.35), ("int4", "MatMulNBits", 0.15, 0.3), ("f16", None, 2e-3, 0.55)],
)
def test_modes_that_need_no_data(mode, fused, bound, share, tmp_path, recwarn):
    model = encoder(outlier=1)
    report = quantize(model, mode=mode, dims={"length": 5})
    assert report["generated_inputs"]
    assert report["model"].ByteSize() < share * model.ByteSize()
    for run in (run_onnxruntime, run_strop):
        assert 0 < error_of(report["model"], model, tokens(), run) < bound
    assert fused is None or operators_in_onnxruntime(report["model"], tmp_path)[fused] == 3


@pytest.mark.parametrize("mode", ["dynamic", "int4"])
def test_matrix_modes_take_a_gemm_and_name_the_convolutions(mode):
    report = quantize(convnet(), images(), mode=mode, block_size=128)
    assert set(in_float(report)) == {"stem", "expand", "depthwise", "project"}
    assert error_of(report["model"], convnet(), images()) < 0.15


def test_f16_keeps_what_would_overflow():
    text = """g (float[n, 32] x) => (float[n, 32] y) {
        [safe] a = MatMul(x, w) b = Tanh(a) [grow] c = MatMul(b, big) [back] d = Softsign(c) y = Sin(d) }"""
    model = parse(text, 17, {"w": normal(0, 32, 32, scale=0.2), "big": np.abs(normal(1, 32, 32, scale=7e3))})
    report = quantize(model, rows(), mode="f16")
    assert set(in_float(report)) == {"grow", "back"}
    assert "float16 ends at 65504" in in_float(report)["grow"]
    assert error_of(report["model"], model, rows()) < 0.01


def test_the_budget_keeps_just_the_fragile_layer_in_float():
    model, x = chain(), rows()
    report = quantize(model, x, max_error=0.04, smoothing=False, holdout=50)
    assert list(in_float(report)) == ["fragile"]
    assert "number 1 by sensitivity" in in_float(report)["fragile"]
    assert report["held_out"]["error"] == pytest.approx(error_of(report["model"], model, x[-50:], run_strop), rel=1e-3)
    assert (report["calibration_samples"], report["search_samples"], report["held_out"]["samples"]) == (100, 50, 50)


def test_each_output_is_judged_at_its_own_scale():
    model = chain()
    model.graph.node.append(onnx.helper.make_node("Mul", ["x", "large"], ["loud"]))
    model.graph.initializer.append(numpy_helper.from_array(np.float32(1e6), "large"))
    model.graph.output.append(onnx.helper.make_tensor_value_info("loud", onnx.TensorProto.FLOAT, ["batch", 32]))
    assert list(in_float(quantize(model, rows(), max_error=0.04, smoothing=False))) == ["fragile"]


def test_agreement_labels_and_a_metric_each_steer_the_search():
    model, x = chain(), rows(400)
    truth = run_onnxruntime(model, {"x": x})["y"]
    seen = []

    def closeness(outputs, indices):
        seen.append(frozenset(indices))
        return -np.abs(np.concatenate([output["y"] for output in outputs]) - truth[indices]).mean()

    budgets = [
        {"min_agreement": 0.88},
        {"labels": truth.argmax(1), "max_drop": 0.12},
        {"metric": closeness, "max_drop": 0.04},
    ]
    for budget in budgets:
        assert list(in_float(quantize(model, x, smoothing=False, **budget))) == ["fragile"]
    searched, held_out = dict.fromkeys(seen)
    assert not searched & held_out


def test_a_budget_that_cannot_be_met_writes_nothing(tmp_path):
    np.savez(tmp_path / "data.npz", x=rows())
    output = tmp_path / "out.onnx"
    arguments = [saved(chain(), tmp_path / "in.onnx"), output, "--data", tmp_path / "data.npz"]
    assert (
        "with only 1 layer quantised, the error is"
        in run_program("quantize", *arguments, "--max-error", 1e-6, status=1).stderr
    )
    assert not output.exists()
    assert "error at most 0.5: met" in run_program("quantize", *arguments, "--max-error", 0.5).stdout
    assert output.exists()


def test_the_held_out_samples_have_the_last_word():
    x = rows()
    x[-20:] *= 30
    with pytest.raises(strop.BudgetNotMet, match="on the held-out samples the error is") as caught:
        quantize(product(normal(0, 32, 8)), x, max_error=0.05, holdout=20)
    assert caught.value.report["held_out"]["error"] > 0.5


def test_slowness_is_reported_as_measured():
    report = quantize(chain(), rows(), mode="f16")
    assert any("slower" in warning for warning in report["warnings"]) == (
        report["seconds"] > 1.03 * report["float_seconds"]
    )


def test_every_kind_of_data_gives_the_same_model(tmp_path):
    x = images(12)
    (tmp_path / "folder").mkdir()
    for i, sample in enumerate(x):
        if i % 2:
            np.save(tmp_path / "folder" / f"{i:02}.npy", sample.astype(np.float64))
        else:
            np.savez(tmp_path / "folder" / f"{i:02}.npz", x=sample[None])
    np.savez_compressed(tmp_path / "stack.npz", x=x)
    np.save(tmp_path / "stack.npy", x[:, None])

    class Reader:
        samples = iter([{"x": sample[None]} for sample in x])

        def get_next(self):
            return next(self.samples, None)

    kinds = [
        tmp_path / "folder",
        tmp_path / "stack.npz",
        str(tmp_path / "stack.npy"),
        {"x": x},
        list(x),
        iter(x),
        Reader(),
    ]
    expected = quantize(convnet(), x, verify=False)["model"]
    for data in kinds:
        assert quantize(convnet(), data, verify=False)["model"] == expected


def test_a_folder_of_images(tmp_path):
    (tmp_path / "photos" / "cats").mkdir(parents=True)
    Image.new("RGB", (30, 20), "white").save(tmp_path / "photos" / "cats" / "a.png")
    report = quantize(convnet(), tmp_path / "photos", image_mean=0.5, image_std=0.25, verify=False, method="minmax")
    assert 255 * constants(report["model"])["x_scale"] == pytest.approx(2)


def test_memory_does_not_grow_with_the_samples(tmp_path):
    model = saved(product(normal(0, 32768, 2)), tmp_path / "model.onnx")
    script = (
        "import re, sys, strop; strop.quantize(sys.argv[1], data=sys.argv[2], threads=1, verify=False);"
        "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )

    def peak_megabytes(count):
        np.savez(tmp_path / "data.npz", x=np.ones((count, 32768), np.float32))
        return int(subprocess.check_output([sys.executable, "-c", script, model, tmp_path / "data.npz"])) / 1024

    assert peak_megabytes(400) < peak_megabytes(8) + 10  # The data is 52 MB.


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(b"junk", ""), (np.zeros((1, 31), np.float32), "float32[1, 31]"), (np.full((1, 32), np.nan), "holds a NaN")],
)
def test_a_bad_sample_is_named(tmp_path, contents, cause):
    for i, sample in enumerate(rows(5)):
        np.save(tmp_path / f"{i}.npy", sample)
    bad = tmp_path / "bad.npy"
    bad.write_bytes(contents) if isinstance(contents, bytes) else np.save(bad, contents)
    with pytest.raises(strop.Error) as caught:
        quantize(chain(), tmp_path)
    assert f"sample '{bad}'" in str(caught.value)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (None, {}, "needs data"),
        ([], {}, "no samples"),
        (rows(1), {}, "too few"),
        ("missing.npz", {}, "no such file"),
        ([rows(1), rows(1)[:, :3]], {"verify": False}, "sample 1: input 'x'"),
        ([{"a": rows(1), "b": rows(1)}] * 4, {}, "it holds 'a', but the model's inputs are 'x'"),
        (rows(8), {"mode": "int3"}, "choose from static, dynamic, int4, f16"),
        (rows(8), {"exclude": ["nothing"]}, "cannot exclude 'nothing'"),
        (rows(8), {"exclude": ["MatMul"]}, "no layer can be quantised"),
        (rows(8), {"min_agreement": 99}, "from 0 to 1"),
        (rows(8), {"max_drop": 0.1}, "needs labels or a metric"),
        (rows(8), {"labels": [1, 2, 3]}, "3 labels for 8 samples"),
        (rows(8), {"max_error": 0.1, "verify": False}, "cannot be off"),
        (rows(8), {"block_size": 24}, "power of two"),
        (None, {"mode": "dynamic", "max_error": 0.1}, "a budget needs data"),
    ],
)
def test_bad_requests(data, options, message):
    with pytest.raises(strop.Error, match=message):
        quantize(chain(), data, **options)


def test_an_error_in_a_callback_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        quantize(chain(), rows(8), metric=lambda outputs, indices: 1 / 0)


def test_a_saved_calibration_serves_every_method_and_only_its_model(tmp_path):
    path = tmp_path / "calibration.json"
    quantize(convnet(), images(), form="strop", save_calibration=path, verify=False)
    for method in ("entropy", "mse"):
        reused = quantize(convnet(), calibration=path, method=method, verify=False)["model"]
        assert reused == quantize(convnet(), images(), method=method, verify=False)["model"]
    with pytest.raises(strop.Error, match="another model"):
        quantize(encoder(), calibration=path)

    stored = json.loads(path.read_text())
    short = {name: {**tensor, "means": [0]} for name, tensor in stored["tensors"].items()}
    for change, message in [
        ({"version": 2}, "version 2"),
        ({"samples": "x"}, "malformed"),
        ({"tensors": short}, "do not fit"),
    ]:
        path.write_text(json.dumps(stored | change))
        with pytest.raises(strop.Error, match=message):
            quantize(convnet(), calibration=path)

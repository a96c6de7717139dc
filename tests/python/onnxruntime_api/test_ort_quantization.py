"""`onnxruntime.quantization`. ONNX Runtime runs what either engine writes."""

# ruff: noqa: F401, F811 (the fixtures are imported)

import importlib

import numpy as np
import onnx
import pytest
from both_engines import model_of, ort
from strop.onnxruntime import quantization as ours
from support import relative_error, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore:Strop quantises otherwise")

RANDOM = np.random.default_rng(0)
MODEL = model_of(
    "g (float[n, 32] x) => (float[n, 32] y) { a = MatMul(x, v)  b = Add(a, c)  h = Tanh(b)  y = MatMul(h, w) }",
    {
        name: RANDOM.normal(0, 0.1, shape).astype(np.float32)
        for name, shape in {"v": (32, 32), "w": (32, 32), "c": 32}.items()
    },
)
for node, name in zip(MODEL.graph.node, ["first", "bias", "squash", "second"], strict=True):
    node.name = name
SAMPLES = [{"x": RANDOM.standard_normal((8, 32), np.float32)} for _ in range(8)]


@pytest.fixture
def quantization(ort):
    return importlib.import_module(f"{ort.__name__}.quantization")


@pytest.fixture
def source(tmp_path):
    onnx.save(MODEL, tmp_path / "float.onnx")
    return tmp_path / "float.onnx"


def reader_of(quantization):
    class Reader(quantization.CalibrationDataReader):
        samples = iter(SAMPLES)

        def get_next(self):
            return next(self.samples, None)

    return Reader()


def quantised_matrices(path):
    """Checks the answers on the way."""
    model = onnx.load(path)
    assert relative_error(run_onnxruntime(model, SAMPLES[0])["y"], run_onnxruntime(MODEL, SAMPLES[0])["y"]) < 0.05
    return sum(len(t.dims) == 2 and t.data_type == onnx.TensorProto.INT8 for t in model.graph.initializer)


CHOICES = [
    ({}, 2),
    ({"nodes_to_exclude": ["first"]}, 1),
    ({"nodes_to_quantize": ["first"]}, 1),
    ({"op_types_to_quantize": ["MatMul"]}, 2),
]


@pytest.mark.parametrize(("choice", "matrices"), [*CHOICES, ({"extra_options": {"ActivationSymmetric": True}}, 2)])
def test_static(quantization, source, tmp_path, choice, matrices):
    quantization.quantize_static(source, tmp_path / "out.onnx", reader_of(quantization), reduce_range=True, **choice)
    assert quantised_matrices(tmp_path / "out.onnx") == matrices


@pytest.mark.parametrize(("choice", "matrices"), CHOICES)
def test_dynamic(quantization, source, tmp_path, choice, matrices):
    quantization.quantize_dynamic(onnx.load(source), str(tmp_path / "out.onnx"), reduce_range=True, **choice)
    assert quantised_matrices(tmp_path / "out.onnx") == matrices


@pytest.mark.parametrize("method", ["Entropy", "Percentile"])
def test_methods_after_pre_processing(quantization, source, tmp_path, method):
    quantization.quant_pre_process(source, tmp_path / "ready.onnx", skip_symbolic_shape=True)
    quantization.quantize_static(
        tmp_path / "ready.onnx",
        tmp_path / "out.onnx",
        reader_of(quantization),
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod[method],
    )
    assert quantised_matrices(tmp_path / "out.onnx") == 2


def test_ours_says_what_it_does_otherwise(source, tmp_path, recwarn):
    output = tmp_path / "out.onnx"
    ours.quantize_static(source, output, reader_of(ours), per_channel=True, activation_type=ours.QuantType.QUInt8)
    assert not recwarn.list
    with pytest.warns(UserWarning, match="MinimumRealRange.*per_channel.*activation_type.*quant_format.*Tanh"):
        ours.quantize_static(
            source,
            output,
            reader_of(ours),
            ours.QuantFormat.QOperator,
            ["MatMul", "Tanh"],
            extra_options={"MinimumRealRange": 1},
        )
    with pytest.raises(ValueError, match="QInt16"):
        ours.quantize_static(source, output, reader_of(ours), activation_type=ours.QuantType.QInt16)
    with pytest.raises(ValueError, match="Distribution"):
        ours.quantize_static(source, output, reader_of(ours), calibrate_method=ours.CalibrationMethod.Distribution)

"""ONNX Runtime's quantisation calls, on `strop.quantize`."""

from strop.onnxruntime.quantization.calibrate import CalibrationDataReader, CalibrationMethod
from strop.onnxruntime.quantization.quant_utils import QuantFormat, QuantType
from strop.onnxruntime.quantization.quantize import quantize_dynamic, quantize_static
from strop.onnxruntime.quantization.shape_inference import quant_pre_process

__all__ = [
    "CalibrationDataReader",
    "CalibrationMethod",
    "QuantFormat",
    "QuantType",
    "quant_pre_process",
    "quantize_dynamic",
    "quantize_static",
]

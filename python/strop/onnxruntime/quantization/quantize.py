"""`quantize_static` and `quantize_dynamic`. One warning lists what Strop does otherwise than it was asked."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import strop
from strop import _core
from strop._samples import CalibrationReader
from strop.onnxruntime._errors import warn
from strop.onnxruntime._providers import choose
from strop.onnxruntime.quantization.calibrate import CalibrationMethod
from strop.onnxruntime.quantization.quant_utils import QuantFormat, QuantType
from strop.onnxruntime.quantization.shape_inference import FilePath, ModelProto, path_or_bytes

Names = Sequence[str] | None

LAYERS = ("Conv", "MatMul", "Gemm")
METHODS = {
    CalibrationMethod.MinMax: "minmax",
    CalibrationMethod.Entropy: "entropy",
    CalibrationMethod.Percentile: "percentile",
}
# Values of `extra_options` that say what Strop does in any case.
ALREADY_MET = {"WeightSymmetric": True, "MatMulConstBOnly": True, "EnableSubgraph": False, "AddQDQPairToWeight": False}


def require_eight_bits(argument: str, wanted: QuantType) -> None:
    if wanted not in (QuantType.QInt8, QuantType.QUInt8):
        raise ValueError(
            f"Strop cannot write {argument}={wanted}: strop.quantize has 8 bits, 4-bit weights and float16"
        )


def differences_of_weights(per_channel: bool, weight_type: QuantType, extra: Mapping[str, Any]) -> list[str]:
    require_eight_bits("weight_type", weight_type)
    differences = [f"{key} is ignored" for key, value in extra.items() if ALREADY_MET.get(key, ...) != value]
    if not per_channel:
        differences.append("weights have a scale for each channel (per_channel)")
    if weight_type != QuantType.QInt8:
        differences.append("weights are symmetric int8 (weight_type)")
    return differences


def is_chosen(name: str, op_type: str, types: Names, only: Names, never: Names) -> bool:
    return (not types or op_type in types) and (not only or name in only) and name not in (never or ())


def write(
    model: FilePath | ModelProto,
    output: FilePath,
    choice: tuple[Names, Names, Names],
    differences: list[str],
    **options: Any,
) -> None:
    source = path_or_bytes(model)
    quantised = LAYERS if options["mode"] == "static" else LAYERS[1:]
    if others := sorted(set(choice[0] or ()) - set(quantised)):
        differences.append(f"{', '.join(others)} stay in float (op_types_to_quantize)")
    if differences:
        warn(f"Strop quantises otherwise than ONNX Runtime: {'; '.join(differences)}")
    options |= {"bias_correction": False, "verify": False}
    if not any(choice):
        strop.quantize(source, output, **options)
        return
    # The quantiser goes by the names of the simplified model, and the caller by those of the original.
    with tempfile.TemporaryDirectory() as folder:
        simplified = os.path.join(folder, "simplified.onnx")
        excluded = [
            name
            for name, op_type, origins in _core.write_simplified(source, simplified, options["external_data"])
            if op_type in LAYERS and not all(is_chosen(*origin, *choice) for origin in origins if origin[1] in LAYERS)
        ]
        strop.quantize(simplified, output, exclude=excluded, **options)


def quantize_static(
    model_input: FilePath | ModelProto,
    model_output: FilePath,
    calibration_data_reader: CalibrationReader | None = None,
    quant_format: QuantFormat = QuantFormat.QDQ,
    op_types_to_quantize: Names = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    activation_type: QuantType = QuantType.QInt8,
    weight_type: QuantType = QuantType.QInt8,
    nodes_to_quantize: Names = None,
    nodes_to_exclude: Names = None,
    use_external_data_format: bool = False,
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    calibration_providers: Sequence[str] | None = None,
    extra_options: Mapping[str, Any] | None = None,
    calibration_cache_path: FilePath | None = None,
) -> None:
    """Writes an INT8 model of `QuantizeLinear` and `DequantizeLinear` pairs, calibrated on every sample."""
    require_eight_bits("activation_type", activation_type)
    if calibrate_method not in METHODS:
        raise ValueError(f"Strop has no {calibrate_method}: use MinMax, Entropy or Percentile")
    if calibration_data_reader is None:
        raise ValueError("quantize_static needs a calibration_data_reader")
    if choose(calibration_providers, None) is not None:
        warn("Strop calibrates on the CPU")
    extra = dict(extra_options or {})
    signed = activation_type == QuantType.QInt8
    symmetric = extra.pop("ActivationSymmetric", False)
    smoothing = extra.pop("SmoothQuant", False)
    percentile = extra.pop("CalibPercentile", 99.999)
    differences = differences_of_weights(per_channel, weight_type, extra)
    if signed and not symmetric:
        differences.append("activations are uint8, on the same grid (activation_type)")
    if symmetric and not signed:
        differences.append("uint8 activations are not symmetric (ActivationSymmetric)")
    if quant_format != QuantFormat.QDQ:
        differences.append("the form is QDQ (quant_format)")
    if calibration_cache_path is not None:
        differences.append("no cache is read or written (calibration_cache_path)")
    write(
        model_input,
        model_output,
        (op_types_to_quantize, nodes_to_quantize, nodes_to_exclude),
        differences,
        mode="static",
        data=iter(calibration_data_reader.get_next, None),
        form="tensorrt" if signed and symmetric else "portable",
        method=METHODS[calibrate_method],
        percentile=percentile,
        smoothing=smoothing,
        reduce_range=reduce_range,
        external_data=use_external_data_format,
    )


def quantize_dynamic(
    model_input: FilePath | ModelProto,
    model_output: FilePath,
    op_types_to_quantize: Names = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    weight_type: QuantType = QuantType.QInt8,
    nodes_to_quantize: Names = None,
    nodes_to_exclude: Names = None,
    use_external_data_format: bool = False,
    extra_options: Mapping[str, Any] | None = None,
) -> None:
    """Writes a model whose matrix products have int8 weights, and quantise their inputs as they run."""
    write(
        model_input,
        model_output,
        (op_types_to_quantize, nodes_to_quantize, nodes_to_exclude),
        differences_of_weights(per_channel, weight_type, extra_options or {}),
        mode="dynamic",
        reduce_range=reduce_range,
        external_data=use_external_data_format,
    )

"""The step that ONNX Runtime asks for before quantisation."""

import os
from typing import Protocol

import strop


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


FilePath = str | os.PathLike[str]


def path_or_bytes(model: FilePath | ModelProto) -> str | bytes:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else model.SerializeToString()


def quant_pre_process(
    input_model: FilePath | ModelProto | None = None,
    output_model_path: FilePath | None = None,
    skip_optimization: bool = False,
    *inference_options: object,
    save_as_external_data: bool = False,
    input_model_path: FilePath | None = None,
    **more_options: object,
) -> None:
    """Simplifies a model. The other options steer ONNX Runtime's shape inference, and change no result."""
    model = input_model if input_model is not None else input_model_path
    if model is None or output_model_path is None:
        raise ValueError("quant_pre_process needs input_model and output_model_path")
    strop.optimize(
        path_or_bytes(model),
        output_model_path,
        level="none" if skip_optimization else "basic",
        external_data=save_as_external_data,
        verify=False,
    )

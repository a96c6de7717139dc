"""`onnxruntime.backend`, which is the `onnx.backend` interface. This module needs the `onnx` package."""

from strop.backend import Backend

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = Backend.run_model
supports_device = Backend.supports_device

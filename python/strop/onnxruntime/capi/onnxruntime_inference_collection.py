"""What ONNX Runtime defines in Python."""

from strop.onnxruntime._session import InferenceSession
from strop.onnxruntime._values import IOBinding, OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]

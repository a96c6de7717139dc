"""`OrtValue` and `IOBinding`. Every value is in the CPU's memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from strop.onnxruntime._types import NUMBERS, spell, to_dtype

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from strop.onnxruntime._session import InferenceSession


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"Strop has no memory on the device '{device_type}': use 'cpu'")


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    """A view of the caller's memory."""
    dtype, sizes = to_dtype(element_type), [int(size) for size in shape]
    if dtype.kind in "OSUT":
        raise RuntimeError("strings cannot be bound by address")
    if min(sizes, default=0) < 0:
        raise RuntimeError(f"the shape {sizes} has a negative size")
    if 0 in sizes:
        return np.empty(sizes, dtype)
    if not address:
        raise RuntimeError("the address of a buffer cannot be null")
    memory = (ctypes.c_char * (math.prod(sizes) * dtype.itemsize)).from_address(int(address))
    return np.frombuffer(memoryview(memory), dtype).reshape(sizes)


class Capsule:
    """Gives a bare DLPack capsule the interface that NumPy reads."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


class OrtValue:
    """An array that shares its memory, or another value that a run has returned."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        require_cpu(device_type)
        if array.dtype.name not in NUMBERS or array.dtype.hasobject:
            raise RuntimeError(f"an OrtValue cannot be made from an array of {array.dtype}")
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, array: NDArray[Any], /, onnx_element_type: int) -> OrtValue:
        """Takes the array's bits as another type of the same size."""
        dtype = to_dtype(onnx_element_type)
        if dtype.itemsize != array.itemsize or dtype.name.startswith(("int4", "uint4", "int2", "uint2", "float4")):
            raise RuntimeError(f"an array of {array.dtype} cannot be taken as {dtype}")
        return cls.ortvalue_from_numpy(np.asarray(array, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, to_dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        array = np.from_dlpack(data if hasattr(data, "__dlpack__") else Capsule(data))
        if not array.flags.c_contiguous:
            raise RuntimeError("an OrtValue can share only contiguous memory")
        return cls(array)

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._value, np.ndarray):
            raise RuntimeError("this OrtValue is not a tensor")
        return self._value

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        return NUMBERS[(self._value[0] if self.is_tensor_sequence() else self.numpy()).dtype.name]

    def data_type(self) -> str:
        tensor = ("tensor", self.element_type(), None)
        return spell(("seq", 0, tensor) if self.is_tensor_sequence() else tensor)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(item, np.ndarray) for item in self._value)

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        source, target = np.asarray(data), self.numpy()
        if source.size != target.size or source.dtype != target.dtype:
            raise RuntimeError(f"{describe(source)} cannot replace the elements of {describe(target)}")
        target[...] = source.reshape(target.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def describe(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"


class IOBinding:
    """Inputs are read in place at each run. An output is copied into its buffer, if it was bound to one."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._session._input_types:
            raise RuntimeError(f"the model has no input '{name}'")
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._value)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output that is bound to an address needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = self._results[name] = ortvalue

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for on the CPU."""

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for on the CPU."""

    def get_outputs(self) -> list[OrtValue]:
        return [self._results.get(name, OrtValue(None)) for name in self._buffers]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [deepcopy(output._value) for output in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def _store(self, results: Sequence[Any]) -> None:
        for (name, buffer), result in zip(self._buffers.items(), results, strict=True):
            if buffer is None:
                self._results[name] = OrtValue(result)
                continue
            target = buffer.numpy()
            if not isinstance(result, np.ndarray) or (result.dtype, result.shape) != (target.dtype, target.shape):
                raise RuntimeError(f"output '{name}' is {describe(result)}, but is bound to {describe(target)}")
            target[...] = result

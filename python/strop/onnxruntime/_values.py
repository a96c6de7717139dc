"""`OrtValue` and `IOBinding`. A value is in the CPU's memory or a GPU's."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from strop import _core
from strop._core import DeviceArray
from strop.onnxruntime._types import ARRAYS, NUMBERS, spell, to_dtype

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from strop.onnxruntime._session import InferenceSession


def is_cuda(device_type: str) -> bool:
    if device_type.lower() not in ("cpu", "cuda", "gpu"):
        raise RuntimeError(f"Strop has no memory on the device '{device_type}': use 'cpu' or 'cuda'")
    return device_type.lower() != "cpu"


@contextmanager
def as_runtime_error() -> Iterator[None]:
    try:
        yield
    except _core.Error as error:
        raise RuntimeError(str(error)) from None


def array_at(
    address: int, element_type: Any, shape: Sequence[int], device_type: str, device_id: int
) -> NDArray[Any] | DeviceArray:
    """A view of the caller's memory."""
    dtype, sizes = to_dtype(element_type), [int(size) for size in shape]
    if dtype.kind in "OSUT":
        raise RuntimeError("strings cannot be bound by address")
    if min(sizes, default=0) < 0:
        raise RuntimeError(f"the shape {sizes} has a negative size")
    if not address and 0 not in sizes:
        raise RuntimeError("the address of a buffer cannot be null")
    if is_cuda(device_type):
        with as_runtime_error():
            return _core.device_array_at(int(address), NUMBERS.get(dtype.name, 0), sizes, device_id)
    if 0 in sizes:
        return np.empty(sizes, dtype)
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
        if array.dtype.name not in NUMBERS or array.dtype.hasobject:
            raise RuntimeError(f"an OrtValue cannot be made from an array of {array.dtype}")
        if is_cuda(device_type):
            with as_runtime_error():
                return cls(_core.copy_to_gpu(array, device_id))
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
        return cls.ortvalue_from_numpy(np.zeros(shape, to_dtype(element_type)), device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        with as_runtime_error():
            if (on_gpu := _core.view_on_gpu(data)) is not None:
                return cls(on_gpu)
        array = np.from_dlpack(data if hasattr(data, "__dlpack__") else Capsule(data))
        if not array.flags.c_contiguous:
            raise RuntimeError("an OrtValue can share only contiguous memory")
        return cls(array)

    def _tensor(self) -> NDArray[Any] | DeviceArray:
        if not isinstance(self._value, ARRAYS):
            raise RuntimeError("this OrtValue is not a tensor")
        return self._value

    def numpy(self) -> NDArray[Any]:
        """A copy, if the value is on a GPU."""
        tensor = self._tensor()
        return tensor.numpy() if isinstance(tensor, DeviceArray) else tensor

    def data_ptr(self) -> int:
        tensor = self._tensor()
        return tensor._address() if isinstance(tensor, DeviceArray) else tensor.ctypes.data

    def device_name(self) -> str:
        return "cuda" if isinstance(self._value, DeviceArray) else "cpu"

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def element_type(self) -> int:
        return NUMBERS[(self._value[0] if self.is_tensor_sequence() else self._tensor()).dtype.name]

    def data_type(self) -> str:
        tensor = ("tensor", self.element_type(), None)
        return spell(("seq", 0, tensor) if self.is_tensor_sequence() else tensor)

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * self._tensor().dtype.itemsize

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, ARRAYS)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(item, np.ndarray) for item in self._value)

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        source, target = data._tensor() if isinstance(data, OrtValue) else np.asarray(data), self._tensor()
        if math.prod(source.shape) != math.prod(target.shape) or source.dtype != target.dtype:
            raise RuntimeError(f"{describe(source)} cannot replace the elements of {describe(target)}")
        with as_runtime_error():
            overwrite(target, source, None)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()


def on_host(value: Any) -> Any:
    return value.numpy() if isinstance(value, DeviceArray) else value


def overwrite(target: NDArray[Any] | DeviceArray, source: NDArray[Any] | DeviceArray, stream: int | None) -> None:
    if isinstance(target, DeviceArray):
        target._overwrite(source, stream)
    else:
        target[...] = on_host(source).reshape(target.shape)


def describe(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, ARRAYS) else f"a {type(value).__name__}"


class IOBinding:
    """Inputs are read in place at each run. An output is copied into its buffer, if it was bound to one."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}
        self._on_device: set[str] = set()

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._session._input_types:
            raise RuntimeError(f"the model has no input '{name}'")
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape, device_type, device_id))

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
        if buffer_ptr is None:
            self._place(name, device_id if is_cuda(device_type) else None)
            self._buffers[name] = None
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output that is bound to an address needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape, device_type, device_id)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._place(name, ortvalue.__dlpack_device__()[1] if ortvalue.device_name() == "cuda" else None)
        self._buffers[name] = self._results[name] = ortvalue

    def _place(self, name: str, gpu: int | None) -> None:
        cuda = self._session._cuda
        if gpu is None:
            self._on_device.discard(name)
        elif cuda is not None and cuda.device_id == gpu:
            self._on_device.add(name)
        else:
            raise RuntimeError(f"output '{name}' cannot be bound to cuda:{gpu}, since the session does not run there")

    def synchronize_inputs(self) -> None:
        """Waits for all the work on the session's GPU."""
        if self._session._cuda is not None:
            with as_runtime_error():
                _core.wait_for_gpu(self._session._cuda.device_id, None)

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[OrtValue]:
        return [self._results.get(name, OrtValue(None)) for name in self._buffers]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            output.numpy() if output.device_name() == "cuda" else deepcopy(output._value)
            for output in self.get_outputs()
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()
        self._on_device.clear()

    def _store(self, results: Sequence[Any]) -> None:
        for (name, buffer), result in zip(self._buffers.items(), results, strict=True):
            if buffer is None:
                self._results[name] = OrtValue(result if name in self._on_device else on_host(result))
                continue
            target = buffer._tensor()
            if not isinstance(result, ARRAYS) or (result.dtype, result.shape) != (target.dtype, target.shape):
                raise RuntimeError(f"output '{name}' is {describe(result)}, but is bound to {describe(target)}")
            overwrite(target, result, self._session._stream)

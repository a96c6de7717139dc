"""Element types, and what a model declares, in ONNX Runtime's words."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from strop._core import DeviceArray

ARRAYS = (np.ndarray, DeviceArray)

# By ONNX's number: ONNX Runtime's name, and that of NumPy or ml_dtypes.
ELEMENT_TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    8: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    14: ("complex64", "complex64"),
    15: ("complex128", "complex128"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4e2m1", "float4_e2m1fn"),
    24: ("float8e8m0", "float8_e8m0fnu"),
    25: ("uint2", "uint2"),
    26: ("int2", "int2"),
    27: ("float6e2m3", "float6_e2m3fn"),
    28: ("float6e3m2", "float6_e3m2fn"),
}
STRING = 8
FIRST_IN_ML_DTYPES = 16
NUMBERS = {numpy_name: number for number, (_, numpy_name) in ELEMENT_TYPES.items()}

Size = int | str | None
Declared = tuple[str, int, Any] | None
"""A kind, an element or key type, and the axes or the inner type. An axis is a size and a denotation."""


def type_name(number: int) -> str:
    return ELEMENT_TYPES[number][0] if number in ELEMENT_TYPES else "undefined"


def to_dtype(element_type: Any) -> np.dtype[Any]:
    """Takes ONNX's number for a type, or what NumPy does."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if element_type not in ELEMENT_TYPES:
        raise RuntimeError(f"{element_type} is not an ONNX element type")
    name = ELEMENT_TYPES[element_type][1]
    return np.dtype(name if element_type < FIRST_IN_ML_DTYPES else getattr(importlib.import_module("ml_dtypes"), name))


def spell(declared: Declared) -> str:
    if declared is None:
        return ""
    kind, element, inner = declared
    if kind == "tensor":
        return f"tensor({type_name(element)})"
    return f"map({type_name(element)},{spell(inner)})" if kind == "map" else f"{kind}({spell(inner)})"


def as_tensor(declared: Declared) -> tuple[int, Sequence[tuple[Size, str]] | None]:
    """The element type and the axes of a tensor or an optional one. Other kinds have neither."""
    if declared is None or declared[0] in ("seq", "map"):
        return 0, None
    return as_tensor(declared[2]) if declared[0] == "optional" else (declared[1], declared[2])


def sizes_of(declared: Declared, by_name: Mapping[str, int], by_denotation: Mapping[str, int]) -> list[Size] | None:
    """The declared shape, with the overrides of free dimensions."""
    axes = as_tensor(declared)[1]
    if axes is None:
        return None
    named = [by_name.get(size, size) if isinstance(size, str) else size for size, _ in axes]
    return [by_denotation.get(denotation.lower(), size) for size, (_, denotation) in zip(named, axes, strict=True)]


@dataclass(frozen=True, eq=False)
class NodeArg:
    """An input or an output. A named dimension is a `str` in `shape`, and an unnamed one is `None`."""

    name: str
    type: str
    _sizes: tuple[Size, ...]

    @property
    def shape(self) -> list[Any]:
        return list(self._sizes)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

"""The Open Inference Protocol's HTTP bodies, with binary tensors. Requests and answers have the same form."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

JSON_LENGTH = "Inference-Header-Content-Length"
DTYPES: dict[str, np.dtype[Any]] = {"FP32": np.dtype(np.float32), "INT64": np.dtype(np.int64)}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}


def encode(key: str, tensors: Mapping[str, NDArray[Any]], **fields: Any) -> tuple[bytes, int]:
    """A body with the tensors under `key`, and the length of its JSON."""
    fields[key] = [
        {
            "name": name,
            "datatype": DATATYPES[array.dtype],
            "shape": array.shape,
            "parameters": {"binary_data_size": array.nbytes},
        }
        for name, array in tensors.items()
    ]
    head = json.dumps(fields).encode()
    return b"".join([head, *(np.ascontiguousarray(array).data for array in tensors.values())]), len(head)


def encode_request(inputs: Mapping[str, NDArray[Any]], **fields: Any) -> tuple[bytes, int]:
    return encode("inputs", inputs, parameters={"binary_data_output": True}, **fields)


def decode(key: str, body: bytes, json_length: int) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """The tensors under `key`, as views of the body, and its JSON."""
    fields = json.loads(body[:json_length])
    tensors, offset = {}, json_length
    for tensor in fields[key]:
        array = np.frombuffer(body, DTYPES[tensor["datatype"]], math.prod(tensor["shape"]), offset)
        tensors[tensor["name"]] = array.reshape(tensor["shape"])
        offset += array.nbytes
    return tensors, fields

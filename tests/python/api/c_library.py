"""strop.h through ctypes, as another language would bind it."""

import ctypes as c

import numpy as np
from onnx import helper
from support import PROGRAM

OK, CHECK_FAILED, BAD_INPUT, INCONCLUSIVE, CANCELLED = range(5)
STRING, SEQUENCE, MAP = 8, -2, -3
POINTER, TEXT, SIZE, INT = c.c_void_p, c.c_char_p, c.c_size_t, c.c_int32
SIZES, TEXTS = c.POINTER(c.c_int64), c.POINTER(TEXT)


def structure(**fields):
    return type("Structure", (c.Structure,), {"_fields_": list(fields.items())})


String = structure(data=POINTER, size=SIZE)
Array = structure(name=TEXT, dtype=INT, rank=INT, shape=SIZES, data=POINTER, byte_size=SIZE)
Port = structure(name=TEXT, dtype=INT, rank=INT, shape=SIZES, dim_names=TEXTS, required=INT)
SessionOptions = structure(
    struct_size=SIZE,
    **dict.fromkeys(["device", "precision", "recipe", "cache"], TEXT),
    **dict.fromkeys(["threads", "runners", "no_simplify", "no_fallback"], INT),
    max_device_memory=SIZE,
    shape_ranges=POINTER,
    shape_range_count=SIZE,
)
OptimizeOptions = structure(
    struct_size=SIZE,
    **dict.fromkeys(["level", "target"], TEXT),
    **dict.fromkeys(["shapes", "dims", "skip"], TEXTS),
    tolerance=c.c_double,
    **dict.fromkeys(["opset", "threads", "no_verify", "external_data"], INT),
)
Callback = c.CFUNCTYPE(None, POINTER, POINTER, POINTER)

# The result, and then the arguments.
SIGNATURES = {
    "status_code": (INT, POINTER),
    "status_message": (TEXT, POINTER),
    "status_free": (None, POINTER),
    "version": (TEXT,),
    "set_log_level": (POINTER, TEXT),
    "load_plugin": (POINTER, TEXT),
    "dtype_name": (TEXT, INT),
    "dtype_size": (SIZE, INT),
    "outputs_count": (SIZE, POINTER),
    "outputs_at": (c.POINTER(Array), POINTER, SIZE),
    "outputs_find": (c.POINTER(Array), POINTER, TEXT),
    "outputs_free": (None, POINTER),
    "session_open": (POINTER, TEXT, POINTER, POINTER),
    "session_open_bytes": (POINTER, POINTER, SIZE, POINTER, POINTER),
    "session_free": (None, POINTER),
    "session_input_count": (SIZE, POINTER),
    "session_output_count": (SIZE, POINTER),
    "session_input": (c.POINTER(Port), POINTER, SIZE),
    "session_output": (c.POINTER(Port), POINTER, SIZE),
    "session_threads": (INT, POINTER),
    "session_run": (POINTER, POINTER, POINTER, SIZE, POINTER),
    "session_run_async": (POINTER, POINTER, POINTER, SIZE, POINTER, POINTER),
    "session_cancel": (None, POINTER),
    "optimize": (POINTER, TEXT, TEXT, POINTER, POINTER),
    "report_free": (None, POINTER),
}


class Library:
    def __init__(self):
        library = c.CDLL(str(PROGRAM.parent / "libstrop.so"))
        for name, (result, *arguments) in SIGNATURES.items():
            setattr(self, name, c.CFUNCTYPE(result, *arguments)((f"strop_{name}", library)))


api = Library()


class Failure(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


def check(status):
    if status:
        failure = Failure(api.status_code(status), api.status_message(status).decode())
        api.status_free(status)
        raise failure


def options_of(kind, **fields):
    return kind(**{"struct_size": c.sizeof(kind), **fields})


def to_array(value, name=None, **changes):
    """Takes a NumPy array, a list for a sequence, or a dict for a map. `changes` replace fields."""
    if isinstance(value, list | dict):
        parts = value if isinstance(value, list) else [np.array(list(value)), np.array(list(value.values()))]
        kept = [to_array(part) for part in parts]
        dtype, shape, data = SEQUENCE if isinstance(value, list) else MAP, [len(kept)], (Array * len(kept))(*kept)
    elif value.dtype.kind in "OU":
        kept = [text.encode() for text in value.flat]
        strings = [String(c.cast(text, POINTER), len(text)) for text in kept]
        dtype, shape, data = STRING, value.shape, (String * len(kept))(*strings)
    else:
        kept, dtype, shape = value, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
        data = (c.c_char * value.nbytes).from_address(value.ctypes.data)
    sizes = (c.c_int64 * len(shape))(*shape)
    array = Array(name and name.encode(), dtype, len(shape), sizes, c.addressof(data), c.sizeof(data))
    array.kept = kept, data
    for field, changed in changes.items():
        setattr(array, field, changed)
    return array


def from_array(array):
    shape, data = array.shape[: array.rank], c.string_at(array.data, array.byte_size)
    if array.dtype in (SEQUENCE, MAP):
        items = [from_array(item) for item in (Array * shape[0]).from_buffer_copy(data)]
        return items if array.dtype == SEQUENCE else dict(zip(items[0].tolist(), items[1].tolist(), strict=True))
    if array.dtype == STRING:
        strings = (String * int(np.prod(shape))).from_buffer_copy(data)
        return np.array([c.string_at(text.data, text.size).decode() for text in strings], object).reshape(shape)
    return np.frombuffer(data, helper.tensor_dtype_to_np_dtype(array.dtype)).reshape(shape)


def take(outputs):
    """Copies the outputs into a dict, and frees them."""
    arrays = [api.outputs_at(outputs, i).contents for i in range(api.outputs_count(outputs))]
    results = {array.name.decode(): from_array(array) for array in arrays}
    api.outputs_free(outputs)
    return results


class Session:
    """Takes a path or a `ModelProto`, whose bytes it overwrites once they are loaded."""

    def __init__(self, model, **fields):
        self.handle = POINTER()
        ends = c.byref(options_of(SessionOptions, **{"threads": 1, **fields})), c.byref(self.handle)
        if hasattr(model, "SerializeToString"):
            data = c.create_string_buffer(model.SerializeToString())
            check(api.session_open_bytes(data, len(data) - 1, *ends))
            c.memset(data, 0xFF, len(data))
        else:
            check(api.session_open(bytes(model), *ends))

    def close(self):
        api.session_free(self.handle)
        self.handle = None

    __del__ = close

    def run_raw(self, *arrays):
        outputs = POINTER(1)
        status = api.session_run(self.handle, (Array * len(arrays))(*arrays), len(arrays), c.byref(outputs))
        assert bool(status) != bool(outputs)
        check(status)
        return outputs

    def run(self, *arrays, **named):
        return take(self.run_raw(*arrays, *(to_array(value, name) for name, value in named.items())))

    def start(self, callback, *arrays, context=None):
        check(api.session_run_async(self.handle, (Array * len(arrays))(*arrays), len(arrays), callback, context))

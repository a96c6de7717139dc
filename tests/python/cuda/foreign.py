"""A library of arrays on the GPU, as PyTorch is one: NVIDIA's driver and DLPack through ctypes."""

import ctypes as c
import functools
import math
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import gpu
import numpy as np
import pytest

POINTER, SIZE = c.c_void_p, c.c_size_t
CUDA, DEFAULT_STREAM = 2, 1
CODES = {"i": 0, "u": 1, "f": 2, "b": 6}

emulated = pytest.mark.skipif(gpu.IS_REAL, reason="it needs the emulator's counts and settings")


def structure(**fields):
    return type("Structure", (c.Structure,), {"_fields_": list(fields.items())})


Deleter = c.CFUNCTYPE(None, POINTER)
DLTensor = structure(
    data=POINTER,
    **dict.fromkeys(["device_type", "device_id", "ndim"], c.c_int32),
    code=c.c_uint8,
    bits=c.c_uint8,
    lanes=c.c_uint16,
    **dict.fromkeys(["shape", "strides"], c.POINTER(c.c_int64)),
    byte_offset=c.c_uint64,
)
MANAGED = {
    b"dltensor": structure(tensor=DLTensor, context=POINTER, deleter=Deleter),
    b"dltensor_versioned": structure(
        major=c.c_uint32, minor=c.c_uint32, context=POINTER, deleter=Deleter, flags=c.c_uint64, tensor=DLTensor
    ),
}
USED = {name: b"used_" + name for name in MANAGED}

new_capsule = c.PYFUNCTYPE(c.py_object, POINTER, c.c_char_p, POINTER)(("PyCapsule_New", c.pythonapi))
capsule_name = c.PYFUNCTYPE(c.c_char_p, c.py_object)(("PyCapsule_GetName", c.pythonapi))
capsule_pointer = c.PYFUNCTYPE(POINTER, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))
rename_capsule = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))


@functools.cache
def driver():
    library, context = c.CDLL("libcuda.so.1" if gpu.IS_REAL else str(gpu.EMULATOR)), POINTER()
    assert library.cuInit(0) == library.cuDevicePrimaryCtxRetain(c.byref(context), 0) == 0
    return library, context


def call(name, *arguments):
    library, context = driver()
    assert library.cuCtxPushCurrent_v2(context) == 0
    result = getattr(library, name)(*(POINTER(each) if isinstance(each, int) else each for each in arguments))
    library.cuCtxPopCurrent_v2(c.byref(POINTER()))
    assert result == 0, f"{name} gave {result}"


def make(name, *arguments):
    handle = POINTER()
    call(name, c.byref(handle), *arguments)
    return handle.value


@functools.cache
def pool():
    pinned, on_device = 1, 1
    return make("cuMemPoolCreate", (c.c_int32 * 22)(pinned, 0, on_device))


def new_stream():
    return make("cuStreamCreate", 1)


def finish(stream=None):
    call("cuStreamSynchronize", stream) if stream else call("cuCtxSynchronize")


def read(address, dtype, shape, stream):
    """What the work on `stream`, and no other, has left there."""
    array = np.empty(shape, dtype)
    if array.size:
        call("cuMemcpyDtoHAsync_v2", array.ctypes.data, address, array.nbytes, stream)
    finish(stream)
    return array


def write(address, array, stream):
    if array.size:
        call("cuMemcpyHtoDAsync_v2", address, array.ctypes.data, array.nbytes, stream)


class Array:
    """It is written on a stream of its own. Once its last capsule is given back, its memory is reused at once."""

    def __init__(self, array, *, offset=0, strides=None, major=1, ordinal=0):
        self.host, self.offset, self.strides, self.major, self.ordinal = array, offset, strides, major, ordinal
        self.stream, self.streams_asked, self.lent = new_stream(), [], 0
        self.base = make("cuMemAllocFromPoolAsync", array.nbytes + offset + 1, pool(), self.stream)
        self.address = self.base + offset
        write(self.address, array, self.stream)

    def __dlpack_device__(self):
        return CUDA, self.ordinal

    def __dlpack__(self, *, stream, **options):
        if options and not self.major:
            raise TypeError("__dlpack__() got an unexpected keyword argument")
        self.streams_asked.append(stream)
        written = make("cuEventCreate", 2)
        call("cuEventRecord", written, self.stream)
        call("cuStreamWaitEvent", stream, written, 0)

        host, sizes = self.host, c.c_int64 * self.host.ndim
        kind = CODES[host.dtype.kind], 8 * host.itemsize, 1
        layout = sizes(*host.shape), self.strides and sizes(*self.strides), self.offset
        name = b"dltensor_versioned" if self.major else b"dltensor"
        tensor = DLTensor(self.base, CUDA, self.ordinal, host.ndim, *kind, *layout)
        managed = MANAGED[name](tensor=tensor, deleter=Deleter(self.give_back), major=self.major)
        LENT.append((managed, layout))
        self.lent += 1
        return new_capsule(c.addressof(managed), name, None)

    def give_back(self, _):
        self.lent -= 1
        if not self.lent and self.host.size:
            call("cuMemsetD8Async", self.address, 0xFF, self.host.nbytes, self.stream)
            finish(self.stream)


LENT = []


class View:
    """Another library's array, taken through DLPack for use on `stream`."""

    def __init__(self, producer, stream, **options):
        capsule = producer.__dlpack__(stream=stream, **options)
        self.name, self.stream = capsule_name(capsule), stream or DEFAULT_STREAM
        self.managed = MANAGED[self.name].from_address(capsule_pointer(capsule, self.name))
        rename_capsule(capsule, USED[self.name])
        tensor = self.managed.tensor
        assert (tensor.device_type, tensor.device_id) == producer.__dlpack_device__()
        self.address, self.shape = tensor.data + tensor.byte_offset, tensor.shape[: tensor.ndim]
        assert tensor.strides[: tensor.ndim] == [math.prod(self.shape[axis + 1 :]) for axis in range(tensor.ndim)]
        kind = next(kind for kind, code in CODES.items() if code == tensor.code)
        self.dtype = np.dtype(f"{kind}{tensor.bits // 8}")

    def numpy(self):
        return read(self.address, self.dtype, self.shape, self.stream)

    def close(self):
        self.managed.deleter(c.addressof(self.managed))


def in_new_process(code, **settings):
    """Runs `code` with these variables set, or unset for `None`, and returns what it prints."""
    environment = {name: value for name, value in {**os.environ, **settings}.items() if value is not None}
    environment["PYTHONPATH"] = os.pathsep.join([environment["PYTHONPATH"], str(Path(__file__).parents[1])])
    command = [sys.executable, "-c", f"import numpy as np, strop\n{textwrap.dedent(code)}"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout

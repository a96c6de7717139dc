"""What the tests of the CUDA back end share."""

import contextlib
import ctypes
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import ROOT, assert_same, load, one_node, relative_error

IS_REAL = os.environ.get("STROP_TEST_GPU") == "1"
EMULATOR = ROOT / "build" / "tests" / "emulator" / "libcuda.so.1"
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
TOOLKIT /= "lib64" if (TOOLKIT / "lib64").exists() else "lib"

ENVIRONMENT = {"XDG_CACHE_HOME": str(ROOT / "build" / "cache")}
if not IS_REAL:
    ENVIRONMENT |= {"STROP_CUDA_LIBRARIES": f"{EMULATOR.parent}:{TOOLKIT}", "CUDA_FORCE_PTX_JIT": "1"}


def emulator_count(name):
    """How often the driver's function was called, or a sum such as `kernels` or `bytes to host`."""
    count = ctypes.CDLL(str(EMULATOR)).emulator_count
    count.restype = ctypes.c_int64
    return count(name.encode())


@contextlib.contextmanager
def every_candidate_checked(spares=False):
    """Makes sure that every candidate of every step that is planned inside is right, and not only the chosen one.

    The tuner ignores earlier results, though not compiled kernels, so it runs each candidate and compares it with the
    first. This fails if one is dropped. Check the results too, as with `assert_matches_reference`: that all agree does
    not show that the first is right. It also serves as a decorator, `@every_candidate_checked()`.
    `spares` adds the options that are not usually tried.
    """
    with tempfile.TemporaryFile() as log, mock.patch.dict(os.environ, STROP_CUDA_TUNE="all" if spares else "again"):
        standard_error = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
            log.seek(0)
            text = log.read()
            os.write(2, text)
    dropped = [line for line in text.decode(errors="replace").splitlines() if " is dropped: " in line]
    assert not dropped, "\n".join(dropped)


def emulated_chip(monkeypatch, capability):
    """The name of a device with that compute capability. Each has an ordinal of its own, since a chip is read once."""
    if IS_REAL:
        pytest.skip("it needs the emulator")
    monkeypatch.setenv("EMULATOR_CAPABILITY", str(capability))
    monkeypatch.setenv("EMULATOR_DEVICES", str(capability + 1))
    return f"cuda:{capability}"


def whole_numbers(seed, *shape, dtype=np.float32):
    """Their products and sums are exact in every precision, so a test of them needs no tolerance."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def on_gpu(model, **options):
    """A session that runs every node on the GPU."""
    return load(model, **{"device": "cuda", "fallback": False, "threads": 2, **options})


def assert_matches_reference(model, feed, rtol=1e-4, atol=1e-5, **options):
    """Runs twice, since the second run finds the arena used. Returns the session."""
    expected = load(model, reference_only=True, simplify=False).run(feed)
    session = on_gpu(model, **options)
    for _ in range(2):
        assert_same(session.run(feed), expected, rtol, atol)
    return session


def assert_node_matches(op_type, inputs, *, rtol=1e-4, atol=1e-5, **node):
    """Takes what `one_node` does."""
    return assert_matches_reference(*one_node(op_type, inputs, **node), rtol, atol, simplify=False)


def error_on_gpu(model, feed, **options):
    """The largest relative error of any output."""
    expected = load(model, reference_only=True, simplify=False).run(feed)
    actual = on_gpu(model, **options).run(feed)
    return np.max([relative_error(actual[name], array) for name, array in expected.items()])


def kernels_of(session, feed):
    """How many kernels the emulator runs for a session that has had these inputs before."""
    before = emulator_count("kernels")
    session.run(feed)
    return emulator_count("kernels") - before

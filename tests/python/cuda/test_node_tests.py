"""ONNX's own node tests on the GPU. Those that fail on the CPU are expected to fail here too."""

import functools

import pytest
import strop
import strop.backend
from node_tests import FAILURES, NODE_TESTS, with_expectations


@functools.cache
def runs_wholly_on_the_gpu(name):
    """Fallback is tried second, since it would move most of these tiny models to the CPU."""
    run = functools.partial(
        NODE_TESTS[name], prepare=functools.partial(strop.backend.prepare, device="CUDA"), threads=1
    )
    try:
        run(fallback=False)
    except strop.Error as error:
        if "fallback is off" not in str(error):
            raise
        run()
        return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize("name", with_expectations())
def test_node(name):
    runs_wholly_on_the_gpu(name)


@pytest.mark.slow
def test_most_need_no_fallback():
    passing = [name for name in NODE_TESTS if name not in FAILURES]
    wholly = sum(map(runs_wholly_on_the_gpu, passing))
    print(f"{wholly} of {len(passing)} run wholly on the GPU")
    assert wholly >= 0.8 * len(passing)


def test_the_devices_that_are_supported():
    supported = {"CPU": True, "CUDA": True, "CUDA:0": True, "CUDA:999": False, "CUDA:x": False, "TPU": False}
    assert {device: strop.backend.supports_device(device) for device in supported} == supported

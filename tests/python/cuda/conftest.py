"""These tests run on the emulator in `tests/emulator`, or with `STROP_TEST_GPU=1` on a real GPU."""

import os

import gpu
import pytest

os.environ.update(gpu.ENVIRONMENT)


@pytest.fixture(autouse=True)
def _needs_a_device():
    if not gpu.IS_REAL and not gpu.EMULATOR.exists():
        pytest.skip("the emulator is not built, since cuda.h was not found")

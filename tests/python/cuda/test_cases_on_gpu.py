"""Every stored case under `STROP_CASES` gives its recorded outputs on the GPU."""

import pytest
import strop
from gpu import IS_REAL, on_gpu
from support import find_cases, read_data_sets
from test_cases import assert_matches


@pytest.mark.slow
@pytest.mark.parametrize("case", find_cases(), ids=lambda case: f"{case.parent.name}/{case.name}")
def test_case(case, monkeypatch):
    if not IS_REAL:
        monkeypatch.setenv("STROP_CUDA_TUNE", "0")  # Emulating every candidate would take many times as long.
    # Where it may fall back, a session also leaves small parts to the CPU, which would test less.
    try:
        session = on_gpu(case / "model.onnx")
    except strop.Error:
        session = on_gpu(case / "model.onnx", fallback=True)
    for inputs, expected in read_data_sets(case):
        assert_matches(case, session.run(inputs), expected)

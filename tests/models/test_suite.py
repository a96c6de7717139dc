"""Every benchmarked model gives ONNX Runtime's answers at every size, as exported and once optimised."""

import onnx
import pytest
import strop
from real_models import assert_passes, in_onnxruntime, in_strop, reference_cases

from bench.suite.catalog import SUITE
from bench.suite.export import exported


@pytest.fixture(scope="module", params=SUITE)
def model(request):
    return SUITE[request.param]


@pytest.fixture(scope="module")
def cases(model):
    return reference_cases(model, exported(model))


@pytest.fixture(scope="module")
def optimised(model, tmp_path_factory):
    path = tmp_path_factory.mktemp(model.name) / "optimised.onnx"
    strop.optimize(str(exported(model)), str(path), verify=True)
    return path


def test_runs_in_strop(model, cases):
    assert_passes(in_strop(model.path), cases)


def test_optimised_file_is_valid(optimised):
    onnx.checker.check_model(optimised, full_check=True)


def test_optimised_file_runs_in_strop(optimised, cases):
    assert_passes(in_strop(optimised), cases)


def test_optimised_file_runs_in_onnxruntime(optimised, cases):
    assert_passes(in_onnxruntime(optimised), cases)

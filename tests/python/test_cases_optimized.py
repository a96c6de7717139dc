"""Every stored case under `STROP_CASES` is right after optimising, as judged by ONNX Runtime with its optimiser off."""

import numpy as np
import onnx
import pytest
import strop
from support import assert_same, find_cases, read_data_sets, relative_error, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore:No rule folds an initializer")

# Folding may add a few small tensors, but must not spell out a large one.
SIZE_ALLOWANCE = 1.1
SIZE_SLACK = 128 << 10


@pytest.fixture(scope="module", params=find_cases(), ids=lambda case: case.name)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def report(case):
    return strop.optimize(case / "model.onnx", threads=1)


@pytest.fixture(scope="module")
def original(case):
    return onnx.load(case / "model.onnx")


@pytest.fixture(scope="module")
def result(report):
    return onnx.load_from_string(report["model"])


def test_own_check_passes_with_no_rewrite_left_out(report):
    assert report["check"]["verdict"] == "same", report["text"]
    assert not report["left_out"], report["text"]


def test_answers(case, original, report):
    file = case / "tolerance.txt"
    tolerance = float(file.read_text()) if file.exists() else 1e-4
    for feed, _ in read_data_sets(case):
        expected, actual = run_onnxruntime(original, feed), run_onnxruntime(report["model"], feed)
        assert list(actual) == list(expected)
        for name, wanted in expected.items():
            if isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f" and np.isfinite(wanted).all():
                assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
                assert relative_error(actual[name], wanted) <= tolerance, name
            else:
                assert_same(actual[name], wanted, where=name)


def test_size(original, report):
    # A function's nodes count once, however often it is called, until it is inlined.
    assert original.functions or report["after"]["nodes"] <= report["before"]["nodes"]
    assert len(report["model"]) <= SIZE_ALLOWANCE * original.ByteSize() + SIZE_SLACK


def test_interface(original, result):
    # Before IR 4 every initializer had to be listed as an input.
    constants = {tensor.name for tensor in original.graph.initializer if original.ir_version < 4}
    assert list(result.graph.input) == [value for value in original.graph.input if value.name not in constants]
    assert list(result.graph.output) == list(original.graph.output)


def test_metadata(original, result):
    for field in ("producer_name", "producer_version", "domain", "model_version", "doc_string", "metadata_props"):
        assert getattr(result, field) == getattr(original, field), field
    assert (result.graph.name, result.graph.doc_string) == (original.graph.name, original.graph.doc_string)
    versions = {entry.domain: entry.version for entry in original.opset_import}
    assert all(versions.get(entry.domain, entry.version) == entry.version for entry in result.opset_import)


def test_validity(original, result):
    onnx.checker.check_model(result)
    try:
        onnx.checker.check_model(original, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return  # Its declared shapes are wrong, and the result keeps them.
    onnx.checker.check_model(result, full_check=True)


def test_same_bytes_on_every_run(case, report):
    assert strop.optimize(case / "model.onnx", verify=False)["model"] == report["model"]


def test_second_run_changes_nothing(report):
    again = strop.optimize(report["model"], verify=False)
    assert again["rules"] == {}
    assert again["model"] == report["model"]

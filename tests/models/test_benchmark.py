"""The parts of the benchmark that decide what passes."""

import math

import numpy as np
import pytest

from bench.accuracy import relative_l2, worst_output
from bench.contest import Contest
from bench.engines import PAGE, shortfalls
from bench.ratio import Ratio
from bench.report import replace_section
from bench.suite.catalog import SUITE

EXPECTED = np.array([3, 4], np.float32)


def test_relative_l2():
    assert relative_l2(np.array([3, 5], np.float32), EXPECTED) == pytest.approx(0.2)
    assert relative_l2(0 * EXPECTED, 0 * EXPECTED) == 0


@pytest.mark.parametrize(
    "outputs", [{}, {"y": EXPECTED[None]}, {"y": EXPECTED.astype(np.float64)}, {"y": EXPECTED * np.nan}]
)
def test_an_output_that_cannot_be_compared_is_infinitely_wrong(outputs):
    assert worst_output({"x": EXPECTED, **outputs}, {"x": EXPECTED, "y": EXPECTED}) == ("y", math.inf)


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ([0.5, 1.04, 1.05, 1.06, 1.07], "slower"),
        ([0.9, 0.91, 0.92, 0.96, 2.0], "faster"),
        ([1.02] * 5, "level"),
        ([0.9, 1.0, 1.1, 1.2, 1.3], "unclear"),
    ],
)
def test_verdict_is_blind_to_a_drift_that_both_engines_share(ratios, verdict):
    drift = np.array([5.0, 1.0, 3.0, 2.0, 4.0])
    assert Ratio.paired(drift * ratios, drift).verdict == verdict


@pytest.mark.parametrize(
    ("latencies", "failures", "count"),
    [
        ({"strop": [2.0], "onnxruntime": [1.0]}, {}, 1),
        ({"onnxruntime": [1.0]}, {"strop": "wrong outputs"}, 1),
        ({"strop": [2.0], "onnxruntime": [2.0], "openvino": [1.0]}, {}, 0),
        ({"strop": [2.0], "onnxruntime": [2.0]}, {"openvino": "wrong outputs"}, 0),
    ],
)
def test_only_failing_or_losing_to_onnxruntime_fails_the_benchmark(latencies, failures, count):
    contest = Contest(SUITE["resnet50"], {}, 1, latencies, failures)
    assert len(list(shortfalls([contest], "strop"))) == count


def test_the_table_replaces_its_section_of_the_docs(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE.read_text())
    replace_section(page, "bench:engines", "first table")
    first = page.read_text()
    replace_section(page, "bench:engines", "second table")
    assert page.read_text() == first.replace("first table", "second table") != first

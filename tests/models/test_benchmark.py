"""The parts of the benchmark that decide what passes."""

import math

import numpy as np
import onnx.parser
import pytest

from bench import targets
from bench.accuracy import relative_l2, worst_output
from bench.contest import Contest
from bench.engines import PAGE, PARTS, publish, shortfalls
from bench.parts.request import Result
from bench.ratio import Ratio
from bench.report import split_at_section
from bench.tf32 import round_operands, run_as_written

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
    contest = Contest("model", latencies, failures)
    assert len(list(shortfalls([contest]))) == count


@pytest.mark.parametrize("part", PARTS)
def test_a_part_replaces_its_section_and_its_rows_of_the_summary(tmp_path, part):
    page = tmp_path / "page.md"
    page.write_text(PAGE.read_text())
    memory, error = (targets.Finding(figure, "0.123", True) for figure in (targets.MEMORY, targets.I16_ERROR))
    publish(page, part, Result("first table", [], [memory, error]))
    first = page.read_text()
    publish(page, part, Result("second table", [], [targets.Finding(targets.MEMORY, "0.987", True)]))
    before, _, after = first.replace("first table", "second table").rpartition("| 0.123 ")
    assert page.read_text() == f"{before}| 0.987 {after}"
    assert all(figure in split_at_section(page, "bench:summary")[1] for figure in targets.TARGETS)


def test_a_target_is_judged_against_the_faster_rival_and_needs_every_model():
    rivals = ("onnxruntime", "openvino")
    ahead = Contest("ahead", {"strop": [1.0], "onnxruntime": [9.0], "openvino": [4.0]})
    behind = Contest("behind", {"strop": [2.0], "onnxruntime": [1.0], "openvino": [9.0]})
    failed = Contest("failed", {"onnxruntime": [1.0]}, {"strop": "wrong outputs"})
    figure = "INT8 over the faster rival"
    assert targets.speed_up(figure, [ahead, behind], "strop", *rivals) == targets.Finding(figure, "1.41x", True)
    assert not targets.speed_up(figure, [ahead, failed], "strop", *rivals).met
    assert [targets.never_slower("", [ahead, other], *rivals).met for other in (ahead, behind, failed)] == [
        True,
        False,
        False,
    ]


def test_tf32_rounds_both_operands_to_the_mantissa_of_float16():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>g (float[99,1] a, float[1,99] b) => (float[99,99] y) {y = MatMul(a, b)}'
    )
    round_operands(model.graph)
    rng = np.random.default_rng(0)
    feed = {
        "a": rng.uniform(0.1, 9, (99, 1)).astype(np.float32),
        "b": rng.uniform(-9, -0.1, (1, 99)).astype(np.float32),
    }
    a, b = (array.astype(np.float16).astype(np.float32) for array in feed.values())
    np.testing.assert_array_equal(run_as_written(model, feed)["y"], a * b)

"""Each rule on its own cases, with ONNX Runtime as the judge."""

import basic_cases
import extended_cases
import formula_cases
import pytest
import strop

CASES = basic_cases.CASES + extended_cases.CASES + formula_cases.CASES
TESTED_ELSEWHERE = {"inline-functions", "precompute-grid", "share-transposed-weights"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.rule + ("-near-miss" if case.leaves is None else ""))
def test_rule(case):
    case.check()


# These serve only the engine; test_integer_kernels.py has their cases.
TESTED_ELSEWHERE |= {
    "fold-coded-weights",
    "unsign-codes",
    "multiply-codes",
    "keep-weights-coded",
    "convolve-channels-in-floats",
    "move-codes",
    "tabulate-codes",
}


def test_every_rule_has_a_case_and_a_near_miss():
    names = {rule.name for rule in strop.list_rules()} - TESTED_ELSEWHERE
    assert {case.rule for case in CASES if case.leaves is not None} == names
    assert {case.rule for case in CASES if case.leaves is None} == names

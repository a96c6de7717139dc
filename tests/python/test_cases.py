"""Every stored case under `STROP_CASES` gives its recorded outputs."""

import pytest
from support import assert_same, find_cases, load, read_data_sets, relative_error


def assert_matches(case, actual, expected):
    assert actual.keys() == expected.keys()
    tolerance_file = case / "tolerance.txt"
    for name, array in expected.items():
        # The traps are small and judged element by element. Real models are judged by the norm of the error.
        if case.parent.name == "traps" or array.dtype.kind != "f":
            assert_same(actual[name], array, rtol=1e-4, atol=1e-5, where=name)
        else:
            assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
            tolerance = float(tolerance_file.read_text()) if tolerance_file.exists() else 1e-4
            assert relative_error(actual[name], array) <= tolerance, name


@pytest.mark.parametrize(("simplify", "threads"), [(True, 2), (False, 1)], ids=["simplified", "as-written"])
@pytest.mark.parametrize("case", find_cases(), ids=lambda case: f"{case.parent.name}/{case.name}")
def test_case(case, simplify, threads):
    session = load(case / "model.onnx", simplify=simplify, threads=threads)
    data_sets = read_data_sets(case)
    assert data_sets
    # The first comes again last, when its plan is cached and its buffers have been used.
    for inputs, expected in [*data_sets, data_sets[0]]:
        assert_matches(case, session.run(inputs), expected)

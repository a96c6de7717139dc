"""The operator table in the docs is the registry's."""

import runpy
from pathlib import Path


def test_the_table_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "operator_table.py"))
    assert tool["PAGE"].read_text() == tool["current_page"](), "run tools/operator_table.py"

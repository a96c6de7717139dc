"""What can be checked of `--html` without a browser. tests/browser has the rest."""

import json
import re

import onnx
import pytest
import strop
from support import parse, run_program

NAME = "</script><!-- {{report}} <b>层"
QUICK = ["--warmup", 0, "--runs", 10, "--threads", 1]


def held_report(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text(), re.DOTALL)[1])


@pytest.fixture
def model(tmp_path):
    proto = parse("g (float[4] x) => (float[4] y) { y = Exp(x) }")
    proto.graph.node[0].name = proto.graph.node[0].output[0] = proto.graph.output[0].name = NAME
    onnx.save(proto, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("command", [["profile", *QUICK], ["bench", *QUICK], ["verify"]], ids=lambda c: c[0])
def test_the_page_holds_the_report_and_no_markup_from_it(model, tmp_path, command):
    page = tmp_path / "page.html"
    printed = run_program(*command, model, "--json", "-", "--html", page).stdout
    assert held_report(page) == json.loads(printed)
    assert "<b>" not in page.read_text()


def test_python_writes_the_same_page(model, tmp_path):
    report = strop.verify(model, html=tmp_path / "now.html")
    strop.write_html(report, tmp_path / "later.html")
    assert held_report(tmp_path / "now.html") == held_report(tmp_path / "later.html") == report
    with pytest.raises(strop.Error, match="a page needs a report"):
        strop.write_html(strop.inspect(model), tmp_path / "none.html")

"""The READMEs: their code is the same in both languages and works, and their links lead to every page."""

import re
import shlex

import numpy as np
import onnx
import pytest
from support import ROOT, parse, run_program


def code_blocks(name):
    """Each block's language and its lines, without their comments, which are translated."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / name).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [(language, [re.sub(r" +# .*", "", line) for line in code.splitlines()]) for language, code in blocks]


def lines_in(language):
    return [line for kind, lines in code_blocks("README.md") if kind == language for line in lines]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    onnx.save(parse("g (float[2] input) => (float[2] y) { y = Relu(input) }"), tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)


def test_both_languages_have_the_same_code():
    assert code_blocks("README.zh-CN.md") == code_blocks("README.md") != []


def test_the_python_runs(folder):
    names = {"array": np.float32([-1, 2])}
    exec("\n".join(lines_in("python")), names)
    assert names["outputs"][0].tolist() == [0, 2]


def test_the_commands_parse_and_the_targets_exist(folder):
    commands = [shlex.split(line) for line in lines_in("sh") if line.startswith(("strop ", "make "))]
    assert {words[0] for words in commands} == {"strop", "make"}
    for program, *arguments in commands:
        if program == "strop":
            run_program(*arguments, "--dry-run")
        else:
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8")))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], target

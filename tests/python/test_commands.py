"""What holds for every command: help with examples, a page in the docs, and completion in real shells."""

import json
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import PROGRAM, ROOT, one_node, run_program
from terminal import Terminal

COMMANDS = re.findall(r"^  (\w+) ", run_program("--help").stdout.split("Commands:")[1], re.MULTILINE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files that the examples' options read as they are parsed."""
    folder = tmp_path_factory.mktemp("examples")
    for name in ("model.onnx", "old.onnx"):
        onnx.save(one_node("Relu", [np.float32([1])])[0], folder / name)
    run_program("tune", folder / "model.onnx", "-o", folder / "fast.onnx", "--no-compare", "--time-limit", 1)
    (folder / "my models").mkdir()
    return folder


def offered(line):
    kind, *lines = run_program("completion", "--line", line).stdout.splitlines()
    return kind, [line.split("\t")[0] for line in lines]


def test_the_table_of_commands_is_whole():
    assert {"tune", "run", "doctor", "completion"} <= set(COMMANDS)
    assert offered("strop ") == ("words", COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_that_parse(command, folder, monkeypatch):
    monkeypatch.chdir(folder)
    examples = run_program(command, "--help").stdout.split("Examples:\n")[1].strip().splitlines()
    calls = [shlex.split(re.split(r" [<>|] ", example)[0]) for example in examples]
    calls = [words[words.index("strop") + 1 :] for words in calls]
    assert command in [words[0] for words in calls]
    for words in calls:
        assert run_program(*words, "--dry-run").stdout == ""


def test_a_dry_run_refuses_what_a_real_one_would():
    assert "--no-such" in run_program("run", "model.onnx", "--no-such", "--dry-run", status=2).stderr
    assert "MODEL" in run_program("run", "--dry-run", status=2).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_a_page_of_the_docs_covers_it(command):
    row = re.search(rf"^\| \[`strop {command}\b[^`]*`\]\(([^)#]*)", (ROOT / "docs/cli.md").read_text(), re.MULTILINE)
    assert row, "docs/cli.md lacks its row"
    page = (ROOT / "docs" / (row[1] or "cli.md")).read_text()
    assert f"strop {command}" in page.replace(row[0], "")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_offered_and_every_offered_value_is_accepted(command):
    usage = run_program(command, "--help").stdout
    options = offered(f"strop {command} --")[1]
    assert sorted(options) == sorted(re.findall(r"^  (?:-\w,)?(--[\w-]+)", usage, re.MULTILINE))
    required = ["x"] * len(re.findall(r"^  [A-Z]+ .*REQUIRED", usage, re.MULTILINE))
    for option in options:
        for value in offered(f"strop {command} {option}=")[1][:5]:
            run_program(command, *required, option, value, "--dry-run")


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        ("strop t", "words", ["tune", "targets"]),
        ("STROP_LOG=debug time build/strop t", "words", ["tune", "targets"]),
        ("strop --v", "words", ["--version"]),
        ("strop nothing ", "words", []),
        ("strop run ", "files", []),
        ("strop run --threads 2 --no-simplify ", "files", []),
        ("strop run 'my model.onnx' --prec", "words", ["--precision"]),
        ("strop run my\\ model.onnx --precision  ", "words", ["f32", "i16", "tf32", "f16", "bf16"]),
        ("strop run m --precision=b", "words", ["bf16"]),
        ("strop run m --threads ", "words", []),
        ("strop run m --input x=", "files", []),
        ("strop run m --cache ", "folders", []),
        ("strop tune m -o ", "files", []),
        ("strop optimize m --target rk35", "files", ["rk3588"]),
        ("strop completion ", "words", ["bash", "zsh", "fish"]),
    ],
)
def test_what_is_offered(line, kind, words):
    assert offered(line) == (kind, words)


SHELLS = {
    "bash": (["bash", "--norc", "--noprofile", "-i"], "source <(strop completion bash)"),
    "zsh": (["zsh", "-f", "-i"], "autoload -U compinit; compinit -u -D; source <(strop completion zsh)"),
    "fish": (["fish", "--no-config", "-i"], "set fish_autosuggestion_enabled 0; strop completion fish | source"),
}
# What is typed before the tab, and the arguments that the command then gets.
TYPED = {
    "strop opti": ["optimize"],
    "strop run mod": ["run", "model.onnx"],
    "strop run m --preci": ["run", "m", "--precision"],
    "strop run m --precision b": ["run", "m", "--precision", "bf16"],
    "strop run m --precision=i": ["run", "m", "--precision=i16"],
    "strop run m --input x=mod": ["run", "m", "--input", "x=model.onnx"],
    "strop run m --cache m": ["run", "m", "--cache", "my models"],
    "strop run m --threads mod": ["run", "m", "--threads", "mod"],
}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_tab_completes_in(shell, folder, tmp_path):
    # This stands in front of the program, and prints any command line but those of completion.
    (tmp_path / "strop").write_text(
        f'#!/bin/sh\n[ "$1" != completion ] || exec {shlex.quote(str(PROGRAM))} "$@"\n'
        "printf 'got'; printf ' <%s>' \"$@\"; echo ' end'\n"
    )
    (tmp_path / "strop").chmod(0o755)
    arguments, setup = SHELLS[shell]
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "dumb", "LANG": "C.UTF-8"}
    with Terminal(arguments, folder, variables) as terminal:
        terminal.answer(f"{setup}; strop ready\n", "got <ready> end")
        for typed, expected in TYPED.items():
            printed = terminal.answer(f"{typed}\t\n", "got (.*) end")[1]
            assert [word.rstrip("/") for word in re.findall("<(.*?)>", printed)] == expected, typed


def test_the_package_starts_the_program():
    process = subprocess.run([sys.executable, "-m", "strop", "doctor", "--json", "-"], capture_output=True, check=True)
    assert json.loads(process.stdout)["python"] == os.environ.get("STROP_PYTHON", sys.executable)
    assert subprocess.run([sys.executable, "-m", "strop", "nothing"], capture_output=True, check=False).returncode == 2

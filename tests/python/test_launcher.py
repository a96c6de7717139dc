"""The `strop` that a wheel puts on the PATH, in each installer's layout."""

import os
import shutil
import subprocess
import sys

import pytest
from support import PROGRAM

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    """A link to it, as pipx makes."""
    monkeypatch.delenv("STROP_PYTHON", raising=False)
    (tmp_path / "prefix/bin").mkdir(parents=True)
    (tmp_path / "link").symlink_to(shutil.copy(PROGRAM.parent / "launcher/strop", tmp_path / "prefix/bin"))
    return tmp_path / "link"


def install_mock(packages):
    (packages / "strop/bin").mkdir(parents=True)
    (packages / "strop/bin/strop").write_text('#!/bin/sh\necho "$1|$STROP_PYTHON"\nexit 3\n')
    (packages / "strop/bin/strop").chmod(0o755)


def start(launcher, **variables):
    return subprocess.run([launcher, "a b"], capture_output=True, text=True, check=False, env=os.environ | variables)


@pytest.mark.parametrize("packages", ["lib/{}/site-packages", "lib64/{}/site-packages", "lib/{}/dist-packages", "."])
def test_it_finds_the_package(launcher, tmp_path, packages):
    install_mock(tmp_path / "prefix" / packages.format(PYTHON))
    process = start(launcher)
    assert (process.stdout, process.returncode) == ("a b|\n", 3)


def test_it_names_the_interpreter_beside_it_unless_one_is_chosen(launcher, tmp_path):
    install_mock(tmp_path / "prefix")
    (tmp_path / "prefix/bin" / PYTHON).symlink_to(sys.executable)
    assert start(launcher).stdout == f"a b|{tmp_path}/prefix/bin/{PYTHON}\n"
    assert start(launcher, STROP_PYTHON="mine").stdout == "a b|mine\n"


def test_without_the_package_it_says_what_to_try(launcher):
    process = start(launcher)
    assert process.returncode == 2
    assert "python -m strop" in process.stderr

"""An installation that has been moved, and programs that are built against it from outside the tree."""

import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import onnx
import pytest
import strop
from support import PROGRAM, ROOT, parse

WARNINGS = "-Wall -Wextra -Wpedantic -Wconversion -Werror"


def call(*arguments, status=0, **variables):
    process = subprocess.run(arguments, capture_output=True, text=True, check=False, env={**os.environ, **variables})
    assert process.returncode == status, process.stdout + process.stderr
    return process.stdout if status == 0 else process.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installation")
    call("cmake", "--install", PROGRAM.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def classifier(tmp_path):
    constants = {"w": np.float32([[0, 0, 2], [0, 0, 3]]), "b": np.float32([0, 1.5, 0])}
    text = "g (float[batch, 2] x) => (float[batch, 3] y) { p = MatMul(x, w) y = Add(p, b) }"
    onnx.save(parse(text, constants=constants), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def build_example(name, prefix, folder):
    source, build = shutil.copytree(ROOT / "examples" / name, folder / name), folder / "build"
    call(
        "cmake",
        "-S",
        source,
        "-B",
        build,
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        CFLAGS=WARNINGS,
        CXXFLAGS=WARNINGS,
    )
    call("cmake", "--build", build)
    return build


def test_the_c_example(prefix, classifier, tmp_path):
    program = build_example("c", prefix, tmp_path) / "run_model"
    assert call(program, classifier) == "input x: float32 batch=1 2\noutput y: float32 0 1.5 0\n"
    assert "missing.onnx" in call(program, tmp_path / "missing.onnx", status=1)


def test_the_cpp_example(prefix, classifier, tmp_path):
    program = build_example("cpp", prefix, tmp_path) / "classify"
    assert call(program, classifier, tmp_path / "small.onnx") == "class 1 scores 1.5\nclass 2 scores 5\n"


def test_the_cpp_interface_built_with_pkg_config(prefix, tmp_path):
    text = """g (int64[n] x, string[n] words) => (negated, doubled, both) {
        negated = Neg(x)  doubled = StringConcat(words, words)  both = SequenceConstruct(x, negated) }"""
    onnx.save(parse(text), tmp_path / "model.onnx")
    folder = next(prefix.rglob("pkgconfig"))
    flags = shlex.split(call("pkg-config", "--cflags", "--libs", "strop", PKG_CONFIG_LIBDIR=str(folder)))
    source, program = ROOT / "tests/python/api/cpp_checks.cpp", tmp_path / "checks"
    call("c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", source, "-o", program, *flags)
    call(program, tmp_path / "model.onnx", LD_LIBRARY_PATH=str(folder.parent))


def test_the_program_finds_its_library(prefix):
    assert call(prefix / "bin/strop", "--version") == f"strop {strop.__version__}\n"
    assert re.search(rf"libstrop\S+ => {re.escape(str(prefix))}/", call("ldd", prefix / "bin/strop"))


def test_the_library_exports_only_its_interface(prefix):
    declared = re.findall(r"^STROP_API [^(]*?(\w+)\(", (prefix / "include/strop/strop.h").read_text(), re.MULTILINE)
    symbols = call("nm", "--dynamic", "--defined-only", next(prefix.rglob("libstrop.so")))
    exported = {line.split()[2] for line in symbols.splitlines() if line.split()[1] != "A"}
    assert exported == {f"{name}@@STROP_0" for name in declared} | {"strop_program_main@@STROP_PRIVATE"}


def test_the_headers_need_only_the_standard_library(prefix):
    for header in (prefix / "include/strop").iterdir():
        assert not re.findall(r"#include [<\"]\w+/", header.read_text()), header

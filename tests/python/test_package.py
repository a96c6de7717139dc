"""The package's surface: its functions and its types. `make lint` checks the annotations themselves."""

import ast
import inspect
import re
from pathlib import Path

import pytest
import strop
import strop.onnxruntime
import strop.onnxruntime.quantization
from strop import _core
from support import run_program


def test_each_command_is_a_function():
    commands = set(re.findall(r"^  ([a-z]+)  ", run_program("--help").stdout, re.MULTILINE))
    assert {"tune", "run"} <= commands
    # A worker is a protocol on standard input, and completion a script for a shell.
    for name in commands - {"worker", "completion"}:
        assert callable(getattr(strop, name)), name
        assert name in strop.__all__


def defined_in(body):
    return {node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", ""): node for node in body}


def public(names):
    return {name for name in names if name and not name.startswith("_")}


def test_the_stub_matches_the_extension():
    folder = Path(strop.__file__).parent
    assert (folder / "py.typed").exists()
    stub = defined_in(ast.parse((folder / "_core.pyi").read_text()).body)
    assert public(stub) == public(vars(_core))
    for name, node in stub.items():
        if isinstance(node, ast.ClassDef):
            assert public(defined_in(node.body)) == public(vars(getattr(_core, name))), name


@pytest.mark.parametrize("module", [strop, strop.onnxruntime, strop.onnxruntime.quantization])
def test_every_public_function_is_annotated(module):
    functions = [value for name in module.__all__ if inspect.isfunction(value := getattr(module, name))]
    assert functions
    for signature in map(inspect.signature, functions):
        assert signature.empty not in [
            signature.return_annotation,
            *(p.annotation for p in signature.parameters.values()),
        ]

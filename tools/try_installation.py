"""Usage: try_installation.py MODEL WAY. Uses the Strop of this interpreter's environment. MODEL is a Relu of x."""

import json
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterable
from importlib.metadata import distributions, files
from pathlib import Path

import numpy as np
import strop

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = Path(sys.prefix, "bin/strop")
# Those that every manylinux system has.
SYSTEM_LIBRARIES = {"c", "m", "dl", "rt", "pthread", "resolv", "gcc_s", "stdc++", "atomic", "z"}


def call(*arguments: str | Path) -> str:
    return subprocess.check_output(arguments, text=True)


def try_package(model: str) -> None:
    assert {found.name for found in distributions()} - {"pip", "setuptools"} == {"strop", "numpy"}
    sources = call("git", "-C", ROOT / "python/strop", "ls-files").splitlines()
    assert not (lost := [name for name in sources if not (strop.prefix() / name).exists()]), lost
    assert strop.Session(model).run({"x": np.array([-1, 2], np.float32)})["y"].tolist() == [0, 2]
    assert call(sys.executable, "-m", "strop", "--version") == f"strop {strop.__version__}\n"


def try_stand_in(model: str) -> None:
    Path("app.py").write_text(
        "import importlib.metadata, sys, onnxruntime\n"
        "assert importlib.metadata.version('onnxruntime') == onnxruntime.__version__\n"
        "print(onnxruntime.InferenceSession(sys.argv[1]).run(None, {'x': [-1.0, 2.0]})[0].tolist())\n"
    )
    assert call(sys.executable, "-m", "strop.onnxruntime", "app.py", model) == "[0.0, 2.0]\n"


def try_program(model: str) -> None:
    assert PROGRAM.read_bytes().startswith(b"\x7fELF"), "an interpreter stands in front of the program"
    call(PROGRAM, "tune", model, "--time-limit", "5", "-o", "tuned.onnx")
    call(PROGRAM, "run", "tuned.onnx", "--recipe", "tuned.recipe.json")
    assert Path(json.loads(call(PROGRAM, "doctor", "--json", "-"))["python"]).parent.samefile(PROGRAM.parent)


def address_once_ready(lines: Iterable[str]) -> str:
    said = ""
    for line in lines:
        said += line
        if line == "ready\n" and (found := re.search(r"http://127\.0\.0\.1:\d+", said)):
            return found[0]
    raise AssertionError(f"the server ended before it was ready:\n{said}")


def try_server(model: str) -> None:
    arguments: list[str | Path] = [PROGRAM, "serve", model, "--port", "0", "--grpc-port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            assert server.stdout
            url = address_once_ready(server.stdout)
            body = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [-1, 2]}]})
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{url}/v2/models/{Path(model).stem}/infer", body.encode(), timeout=60) as answer:
                assert json.load(answer)["outputs"][0]["data"] == [0, 2]
        finally:
            server.terminate()
    assert server.returncode == 0


def try_library(model: str) -> None:
    with tempfile.TemporaryDirectory() as build:
        call("cmake", "-S", ROOT / "examples/c", "-B", build, f"-DCMAKE_PREFIX_PATH={strop.prefix()}")
        call("cmake", "--build", build)
        assert "output y: float32 0" in call(Path(build, "run_model"), model)


def check_self_contained() -> None:
    """Every library that the loader would take from outside the environment must be one of manylinux."""
    paths = [Path(str(path.locate())) for path in files("strop") or []]
    # The bundled libraries are reached through these.
    binaries = [path for path in paths if path.parent.name != "strop.libs" and path.read_bytes()[:4] == b"\x7fELF"]
    assert {"strop", "strop-serve", "libstrop.so"} < {path.name for path in binaries}
    for binary in binaries:
        for name, found in re.findall(r"lib(\S+?)\.so\S* => (\S+)", call("ldd", binary)):
            is_ours = Path(found).resolve().is_relative_to(Path(sys.prefix).resolve())
            assert name in SYSTEM_LIBRARIES or is_ours, f"{binary} takes lib{name} from {found}"
        assert ".symtab" not in call("readelf", "--sections", binary), f"{binary} is not stripped"
    notices = " ".join(path.name for path in paths if path.parent.name == "bundled")
    assert all(name in notices for name in ("libbz2", "libgrpc", "libssl", "nanobind", "Apache-2.0")), notices


if __name__ == "__main__":
    for attempt in (try_package, try_stand_in, try_program, try_library, try_server):
        attempt(sys.argv[1])
    if sys.argv[2] == "wheel":
        check_self_contained()

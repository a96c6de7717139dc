"""Builds ONNX files for the RK3588 with Rockchip's rknn-toolkit2, and reports where its compiler put each layer.

    python bench/rknn_toolkit.py REPORT.json MODEL.onnx...

The toolkit pins old versions of NumPy and onnx, so this runs in an environment of its own and imports nothing of Strop.
"""

import importlib
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

LAYER = re.compile(r"\] \d+ +(\w+) +\w+ +(CPU|NPU|GPU) .* \w+:(\S*)")


def build(model: Path, log: Path) -> dict[str, Any]:
    """The compiler is a C library, and its table of layers goes straight to standard output."""
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    toolkit = importlib.import_module("rknn.api").RKNN(verbose=True)
    try:
        toolkit.config(target_platform="rk3588")
        built = toolkit.load_onnx(model=str(model)) == 0 and toolkit.build(do_quantization=False) == 0
    except Exception:  # It reports a model that it refuses with any type of exception.
        built = False
    toolkit.release()
    sys.stdout.flush()
    text = log.read_text(errors="replace")
    layers = [{"op": op, "place": place, "name": name} for op, place, name in LAYER.findall(text)]
    return {
        "built": built,
        "layers": [layer for layer in layers if layer["op"] not in ("InputOperator", "OutputOperator")],
        "complaints": sorted(set(re.findall(r"^E RKNN: \[[\d:.]+\] ([^,\n]*)", text, re.MULTILINE))),
    }


def main() -> None:
    report, *models = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # The toolkit leaves its intermediate models in the working folder.
        results = {model.stem: build(model, Path("log")) for model in models}
    report.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()

"""Times one call through the C and C++ interfaces, and puts the table into docs/api.md."""

import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import onnx
import onnx.parser

from bench.report import machine, markdown, replace_section

ROOT = Path(__file__).parents[1]
MODEL = '<ir_version: 10, opset_import: ["": 21]> g (float[4] x) => (float[4] y) { y = Relu(x) }'


def measure() -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        program, model, build = Path(folder, "call_cost"), Path(folder, "model.onnx"), ROOT / "build"
        onnx.save(onnx.parser.parse_model(MODEL), model)
        flags = ["-O2", "-std=c++17", f"-I{ROOT}/include", f"-L{build}", f"-Wl,-rpath,{build}", "-lstrop"]
        subprocess.run(["c++", ROOT / "bench/call_cost.cpp", "-o", program, *flags], check=True)
        lines = subprocess.check_output([program, model], text=True).splitlines()
    rounds = defaultdict(list)
    for name, nanoseconds in (line.split("\t") for line in lines):
        rounds[name].append(float(nanoseconds))
    return rounds


def main() -> None:
    rows = [["Call", "Median, ns", "Range of the rounds, ns"]]
    for name, times in measure().items():
        rows.append([name, f"{statistics.median(times):.0f}", f"{min(times):.0f} to {max(times):.0f}"])
    text = f"{machine()}.\n\n{markdown(rows, numeric=range(1, 3))}"
    print(text)
    replace_section(ROOT / "docs/api.md", "calls", text)


if __name__ == "__main__":
    main()

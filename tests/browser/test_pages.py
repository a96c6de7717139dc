"""The HTML reports in Chromium, with names that hold markup, quotes and Chinese."""

import html
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import strop
from support import parse

CHROMIUM = Path(__file__).parents[2] / "tools" / "chromium"
PROBE = Path(__file__).with_name("probe.js").read_text()
NAMES = ["</script><img src=x onerror=document.body.remove()>", 'say "it\'s" &amp; <!-- `${x}`', "卷积层/输出"]
NODES = 40
QUICK = {"warmup": 0, "runs": 60, "threads": 1}


def save(path, weight=0.01):
    layers = [f"[n{i}] v{i + 1} = {f'LogSoftmax(v{i})' if i % 2 else f'MatMul(v{i}, w)'}" for i in range(NODES - 1)]
    text = (
        f"g (float[batch, 64] v0) => (float[batch, 64] y) {{ {' '.join(layers)} [last] y = LogSoftmax(v{NODES - 1}) }}"
    )
    model = parse(text, constants={"w": weight * np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)})
    for node, name in zip(model.graph.node, NAMES, strict=False):
        node.name = name
    model.graph.output[0].name = model.graph.node[-1].output[0] = NAMES[0]
    onnx.save(model, path)
    return path


@pytest.fixture
def model(tmp_path):
    return save(tmp_path / "<i>模型.onnx")


@pytest.fixture
def page(tmp_path):
    return tmp_path / "page.html"


def look_at(page, width=1200):
    """What probe.js sees, after the checks that every page must pass."""
    probed = page.with_name("probed.html")
    probed.write_text(f"{page.read_text()}<script>{PROBE}</script>")
    command = [CHROMIUM, f"--window-size={width},900", "--enable-logging=stderr", "--dump-dom", probed]
    browser = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert [line for line in browser.stderr.splitlines() if ":CONSOLE" in line] == []
    seen = json.loads(html.unescape(re.search(r'<output id="seen">(.*)</output>', browser.stdout, re.DOTALL)[1]))
    assert seen["finished"]
    assert not {"img", "i", "script"} & set(seen["tags"])
    assert not re.search(r"NaN|undefined|Infinity|\bnull\b|\[object", seen["markup"])
    assert (seen["requests"], seen["overflows"]) == ([], False)
    return seen


@pytest.mark.parametrize("width", [1200, 500])
def test_profile(model, page, width):
    report = strop.profile(model, dims={"batch": 16}, html=page, **QUICK)
    cards = look_at(page, width)["cards"]
    slowest_first = [node["name"] for node in report["nodes"]]
    assert set(NAMES) < set(slowest_first)
    nodes = cards["Nodes"]
    assert [row[0] for row in nodes["rows"]] == slowest_first
    seconds = {node["name"]: node["seconds"] for node in report["nodes"]}
    descending, ascending = ([seconds[name] for name in names] for names in nodes["sorted"]["Time"])
    assert ascending == descending[::-1] == sorted(seconds.values())
    assert nodes["filtered"] == [NAMES[2]]
    assert [tip.split("\n")[0] for tip in cards["Roofline"]["tooltips"]] == slowest_first
    assert set(NAMES) < {tip.split("\n")[0] for tip in cards["Memory timeline"]["tooltips"]}


def test_a_black_box(model, page):
    report = strop.profile(model, black_box=True, compiles=4, threads=1, html=page)
    cards = look_at(page)["cards"]
    names = [group["name"] for group in report["nodes"]]
    assert [row[0] for row in cards["Groups"]["rows"]] == names
    assert [tip.split("\n")[0] for tip in cards["Along the model"]["tooltips"]] == names


def test_a_difference_from_another_engine(model, page):
    strop.profile(model, baseline=model, engine="onnxruntime", html=page, **QUICK)
    cards = look_at(page)["cards"]
    assert NAMES[2] in [row[0] for row in cards["Change by node"]["rows"]]
    assert "Roofline" not in cards


def test_a_profile_without_kernels(page):
    strop.profile(parse("g (float[2] x) => (float[2] x) {}").SerializeToString(), html=page, **QUICK)
    assert look_at(page)["cards"]["Nodes"]["rows"] == []


def test_verify(model, page, tmp_path):
    strop.verify(model, save(tmp_path / "other.onnx", weight=1), threads=1, html=page)
    seen = look_at(page)
    assert seen["tiles"]["Verdict"] == "different"
    assert seen["cards"]["Outputs"]["rows"][0][0] == NAMES[0]
    assert NAMES[0] in seen["cards"]["The first difference"]["text"]


def test_bench(model, page):
    options = {"streams": 2, "sweep": {"batch": [1, 4, 16]}, "p99_bound": 0.5, "baseline": model}
    report = strop.bench(model, warmup=0, seconds=0.2, threads=1, html=page, **options)
    cards = look_at(page)["cards"]
    counts = [int(re.search(r"(\d+) runs?$", tip)[1]) for tip in cards["Latency distribution"]["tooltips"]]
    assert sum(counts) == report["runs"]
    assert len(cards["Throughput by batch"]["tooltips"]) == 6
    assert len(cards[f"The gate: {report['gate']['verdict']}"]["rows"]) == len(report["gate"]["checks"])
    assert len(cards["Under Poisson arrivals"]["rows"]) == len(report["server"]["trials"])


def test_compare(model, page):
    strop.compare(model, engines=["strop", "onnxruntime", "broken via false"], html=page, **QUICK)
    cards = look_at(page)["cards"]
    assert [row[0] for row in cards["Engines"]["rows"]] == ["strop", "onnxruntime"]
    assert len(cards["Latency"]["tooltips"]) == 2
    assert "broken" in cards["Failures"]["text"]


def test_tune(model, page):
    samples = np.random.default_rng(0).normal(size=(12, 16, 64)).astype(np.float32)
    report = strop.tune(model, page.with_name("fast.onnx"), samples, max_error=0.1, threads=1, time_limit=8, html=page)
    cards = look_at(page)["cards"]
    assert [row[0] for row in cards["Stages"]["rows"]] == ["original", "simplified", "tuned"]
    assert len(cards["Speed against error"]["tooltips"]) == len(report["curve"])
    assert {NAMES[0], NAMES[2]} < {row[0] for row in cards["Layers"]["rows"]}

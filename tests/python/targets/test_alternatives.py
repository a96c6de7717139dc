"""`strop optimize --engine` keeps the spelling that is faster there."""

import shlex
import sys

import pytest
import strop
from fitting import fit, floats, operators, target
from support import parse

MODEL = parse(
    "g (float[2, 8] x) => (float[2, 8] y) { a = LayerNormalization(x, gain) b = Gelu(a) y = Abs(b) }",
    constants={"gain": floats(8)},
)
FEED = {"x": floats(2, 8)}

# A board whose time is the sum of a price for each operator. One of "inf" cannot be loaded.
BOARD = """
import json, math, sys
import numpy, onnx
from strop.worker import pack, send, unpack

prices = dict(argument.split("=") for argument in sys.argv[1:])
send(sys.stdout.buffer, {"protocol": 1})
while line := sys.stdin.buffer.readline():
    _, size, text = line.split(b" ", 2)
    request, payload, reply = json.loads(text), sys.stdin.buffer.read(int(size)), bytearray()
    if request["request"] == "load":
        model = onnx.load_from_string(unpack(request["model"], payload).tobytes())
        seconds = 1 + sum(float(prices.get(node.op_type, 0)) for node in model.graph.node)
        numbers = "threads import_seconds load_seconds first_result_seconds base_bytes loaded_bytes peak_bytes".split()
        answer = {"version": "1", "device": "board", "notes": [], **dict.fromkeys(numbers, 1)}
        answer = {"error": "unsupported operator"} if math.isinf(seconds) else answer
    else:
        answer = {"seconds": pack(numpy.array([seconds]), reply), "cpu_seconds": 0}
    send(sys.stdout.buffer, answer, reply)
"""


@pytest.fixture
def board(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", strop.__path__[0] + "/..")
    (tmp_path / "board.py").write_text(BOARD)
    return lambda *prices: f"board via exec {shlex.join([sys.executable, str(tmp_path / 'board.py'), *prices])}"


def kept(report):
    return [alternative["change"] for alternative in report["alternatives"] if alternative["kept"]]


def test_a_fusion_that_is_slow_there_is_spelled_out(board):
    result, report = fit(MODEL, FEED, engine=board("Gelu=5", "ReduceMean=1"))
    assert kept(report) == ["spell out Gelu"]
    assert "LayerNormalization" in operators(result) and "Gelu" not in operators(result)
    assert [(a["seconds_without"], a["seconds_with"]) for a in report["alternatives"]] == [(6, 1), (1, 3)]


@pytest.mark.parametrize(("placement", "changes"), [("fallback", ["skip lower-abs"]), ("rejected", [])])
def test_a_slow_rewrite_is_left_out_unless_the_target_needs_it(board, tmp_path, placement, changes):
    _, report = fit(MODEL, FEED, engine=board("LeakyRelu=5"), target=target(tmp_path, f"{placement}: Abs"))
    assert kept(report) == changes and report["target"]["accepted"]


def test_a_spelling_that_the_engine_can_load_wins(board):
    assert kept(fit(MODEL, FEED, engine=board("Gelu=inf"))[1]) == ["spell out Gelu"]
    with pytest.raises(strop.Error, match="unsupported operator"):
        fit(MODEL, FEED, engine=board("Abs=inf"))


def test_on_a_real_engine():
    model = parse("g (float[2, 8] x) => (float[2, 8] y) { y = Gelu(x) }")
    (alternative,) = fit(model, FEED, engine="onnxruntime")[1]["alternatives"]
    assert alternative["seconds_without"] > 0 and alternative["seconds_with"] > 0

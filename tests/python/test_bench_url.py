"""`strop bench --url`, against `strop serve` and against a mock of another server."""

import contextlib
import csv
import http.server
import itertools
import json
import socket
import threading
import time

import numpy as np
import onnx
import pytest
import strop
from serving import certificate, serving
from support import parse, run_program

QUICK = {"warmup": 0, "runs": 20, "calibrate": False}
# Like a text encoder's inputs: each indexes a table, and one table has only two rows.
ENCODER = """g (int64[b, s] input_ids, int64[b, s] attention_mask, int64[b, s] token_type_ids) => (float[b, s] y) {
    words = Gather(table, input_ids)
    types = Gather(pair, token_type_ids)
    mask = Cast<to = 1>(attention_mask)
    y = Sum(words, types, mask)
}"""
ANSWER = json.dumps({"outputs": [{"name": "y", "datatype": "FP32", "shape": [1], "data": [0]}]})


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "encoder.onnx"
    onnx.save(parse(ENCODER, constants={"table": np.ones(100, np.float32), "pair": np.ones(2, np.float32)}), path)
    return path


@pytest.fixture(scope="module")
def served(encoder):
    with serving(encoder, grpc=True) as server:
        yield server


@pytest.fixture(params=["http", "grpc"])
def url(request, served):
    return f"{request.param}://{getattr(served, request.param)}"


@contextlib.contextmanager
def mock(answer, inputs=({"name": "x", "datatype": "FP32", "shape": [-1, 2]},), keep_alive=True):
    """A server of the model `m` that knows only JSON. Yields its URL and the requests that it gets.

    `answer` takes a request's number, and returns a status and a body, or None to hang up.
    """
    requests, numbers = [], itertools.count()

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1" if keep_alive else "HTTP/1.0"
        disable_nagle_algorithm = True

        def send(self, status, body):
            self.send_response(status)
            if keep_alive:
                self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body.encode())

        def do_GET(self):
            pages = {"/gate/v2": {"name": "mock", "version": "7"}, "/gate/v2/models/m": {"inputs": inputs}}
            self.send(*((200, json.dumps(pages[self.path])) if self.path in pages else (404, "no such page")))

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path != "/gate/v2/models/m/infer":
                return self.send(404, "no such page")
            requests.append(json.loads(body))
            if result := answer(next(numbers)):
                return self.send(*result)
            self.close_connection = True
            return None

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/gate", requests
        finally:
            server.shutdown()


def test_streams_sweeps_and_every_form_of_report(url, tmp_path):
    files = {form: tmp_path / f"out.{form}" for form in ("json", "csv", "html")}
    options = [
        "--warmup",
        0,
        "--runs",
        20,
        "--streams",
        3,
        "--sweep",
        "batch=1,4",
        "--dim",
        "sequence=8",
        "--rate",
        500,
    ]
    text = run_program("bench", "--url", url, *options, *(f"--{form}={path}" for form, path in files.items())).stdout
    assert "no request was refused or failed" in text
    assert "token_type_ids: int64[1, 8], generated" in text
    report = json.loads(files["json"].read_text())
    assert (report["model"], report["engine"]["name"]) == ("encoder", "strop")
    assert report["endpoint"] == {"url": url, "protocol": url[:4], "tensors": "binary"}
    assert (report["refused"], report["failed"]) == (0, 0)
    assert report["threads"] is report["peak_resident_bytes"] is None
    assert [(point["value"], point["runs"]) for point in report["sweeps"][0]["points"]] == [(1, 20), (4, 20)]
    assert [(trial["requests"], trial["held"]) for trial in report["server"]["trials"]] == [(20, True)]
    assert {row["failed"] for row in csv.DictReader(files["csv"].read_text().splitlines())} == {"0"}
    assert url in files["html"].read_text()


def test_the_highest_rate(url):
    report = strop.bench(
        url=f"{url}/v2/models/encoder", warmup=0, seconds=0.02, streams=2, p99_bound=30, calibrate=False
    )
    assert report["server"]["rate"] > 0.9 * report["streams"]["runs_per_second"]


def test_given_inputs_fix_the_others_and_bad_ones_are_an_error(url):
    report = strop.bench("encoder", {"input_ids": np.full((2, 5), 99)}, url=url, **QUICK)
    assert [(each["shape"], each["generated"]) for each in report["inputs"]] == [
        ([2, 5], g) for g in (False, True, True)
    ]
    with pytest.raises(strop.Error, match=r"first request failed.*100"):
        strop.bench("encoder", {"input_ids": np.full((2, 5), 100)}, url=url, **QUICK)
    with pytest.raises(strop.Error, match="absent"):
        strop.bench("absent", url=url, **QUICK)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_token_and_tls(encoder, tmp_path, protocol):
    cert, key = certificate(tmp_path)
    options = ["--tls-cert", cert, "--tls-key", key]
    with serving(encoder, *options, grpc=True, env={"STROP_SERVE_TOKEN": "s3cret"}) as server:
        url = f"{protocol}s://{getattr(server, protocol)}"
        assert strop.bench(url=url, token="s3cret", ca=cert, **QUICK)["runs"] == 20
        (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
        run_program("bench", "--url", url, "--ca", cert, "--token-file", tmp_path / "token", "--runs", 1, "--warmup", 0)
        with pytest.raises(strop.Error, match="token"):
            strop.bench(url=url, token="wrong", ca=cert, **QUICK)
        with pytest.raises(strop.Error, match=r"not trusted|[Hh]andshake"):
            strop.bench(url=url, token="s3cret", **QUICK)


@pytest.mark.parametrize("keep_alive", [True, False])
def test_json_for_a_server_without_binary_tensors(keep_alive):
    inputs = [
        {"name": "x", "datatype": "FP32", "shape": [-1, 2]},
        {"name": "attention_mask", "datatype": "INT64", "shape": [-1, -1]},
        {"name": "text", "datatype": "BYTES", "shape": [1]},
        {"name": "flag", "datatype": "BOOL", "shape": [1]},
    ]
    given = {"x": np.float32([[0.5, -2]]), "text": np.array(["\N{SNOWMAN}"], object)}
    with mock(lambda _: (200, ANSWER), inputs, keep_alive) as (url, requests):
        report = strop.bench("m", given, url=url, dims={"sequence": 3}, **QUICK)
    assert (report["engine"], report["endpoint"]["tensors"]) == ({"name": "mock", "version": "7"}, "json")
    assert (report["runs"], report["failed"]) == (20, 0)
    assert [each["data"] for each in requests[-1]["inputs"]] == [[0.5, -2], [1, 1, 1], ["\N{SNOWMAN}"], [True]]


def test_lost_requests_are_counted_and_never_timed(tmp_path):
    def answer(number):
        if number % 5 == 0:
            time.sleep(0.01)
        return [(200, ANSWER), (503, '{"error": "full"}'), (500, "broken"), (200, "{}"), None][number % 5]

    with mock(answer) as (url, _):
        process = run_program(
            "bench", "--url", url, "m", "--warmup", 0, "--runs", 20, "--no-calibrate", "--json=-", status=1
        )
    report = json.loads(process.stdout)
    assert (report["runs"], report["refused"], report["failed"]) == (4, 4, 12)
    assert report["latency_seconds"]["min"] >= 0.01
    assert report["runs_per_second"] < 1 / report["latency_seconds"]["mean"]
    assert "4 refused, 12 failed (HTTP 500: broken)" in process.stderr


def test_a_rate_with_refusals_does_not_hold():
    with mock(lambda number: (503, "") if number % 2 else (200, ANSWER)) as (url, _):
        (trial,) = strop.bench("m", url=url, rates=[1000], **QUICK)["server"]["trials"]
        assert (trial["requests"], trial["refused"], trial["held"]) == (20, 10, False)
        assert strop.bench("m", url=url, p99_bound=30, **QUICK)["server"]["rate"] is None
    with (
        mock(lambda _: (503, '{"error": "full"}')) as (url, _),
        pytest.raises(strop.Error, match=r"no request was.*full"),
    ):
        strop.bench("m", url=url, warmup=0.01, runs=5)


def test_waiting_for_a_connection_counts():
    with mock(lambda _: time.sleep(0.01) or (200, ANSWER)) as (url, _):
        (trial,) = strop.bench("m", url=url, rates=[100_000], **QUICK)["server"]["trials"]
    assert trial["p50_seconds"] > 0.09


def test_the_gate(served):
    with (
        mock(lambda _: (200, ANSWER)) as (fast, _),
        mock(lambda _: time.sleep(0.02) or (200, ANSWER)) as (slow, _),
    ):
        gate = strop.bench("m", url=slow, baseline=fast, **QUICK)["gate"]
        assert (gate["verdict"], [check["name"] for check in gate["checks"]]) == ("fail", ["latency"])
    saved = strop.bench(url=served.http, warmup=0, runs=10)
    assert strop.bench(url=served.http, baseline=saved, max_regression=1e6, **QUICK)["gate"]["verdict"] == "pass"
    with pytest.raises(strop.Error, match="transport: http"):
        strop.bench(url=f"grpc://{served.grpc}", baseline=saved, **QUICK)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_server_that_is_absent_or_silent(protocol):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"{protocol}://127.0.0.1:{bound.getsockname()[1]}"
        assert "refused" in run_program("bench", "--url", url, status=2).stderr
        bound.listen()
        with pytest.raises(strop.Error, match=r"no answer within 0.2 s|Deadline"):
            strop.bench(url=url, timeout=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "MODEL is required"),
        (["--url", "ftp://127.0.0.1"], "is not a URL"),
        (["--url", "http://127.0.0.1:99999"], "is not a port"),
        (["--url", "http://me:secret@127.0.0.1:99999"], "--token-file"),
        (["--url", "{url}", "--threads", "2"], "server's own"),
        (["--url", "{url}", "--recipe", "r.json"], "server's own"),
        (["--url", "{url}", "m", "--sweep", "threads=1,2"], "server's own"),
        (["--url", "{url}", "m", "--rate", "0"], "a rate must be"),
        (["--url", "{url}/v2/models/m", "other"], "in the URL"),
        (["--url", "{url}"], "name the model"),
    ],
)
def test_bad_usage(options, message):
    with mock(lambda _: (200, ANSWER)) as (url, _):
        error = run_program("bench", *(option.format(url=url) for option in options), status=2).stderr
    assert message in error
    assert "secret" not in error

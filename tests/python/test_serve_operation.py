"""Running a server: repositories, replacing models, limits, the token, TLS and draining."""

import contextlib
import http.client
import json
import shutil
import signal
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import strop
import tritonclient.http as triton
from serving import add_model, call, eventually, infer, metric, request_of, serving, statistics
from serving import certificate as make_certificate
from support import parse, run_program
from tritonclient.utils import InferenceServerException

X = np.float32([[1, 2]])
ENDLESS = """g (int64 count) => (float y) {
    start = Constant<value_float=0.0>()
    y = Loop(count, , start) <body = step (int64 i, bool go, float a) => (bool on, float b) {
        on = Identity(go) b = Cos(a) }> }"""
HOLD = ("--max-wait", "60s", "--queue-timeout", "200s")
PENDING = "nv_inference_pending_request_count"


def times(factor):
    return parse("g (float[n, m] x) => (float[n, m] y) { y = Mul(x, k) }", constants={"k": np.float32(factor)})


def factor_of(served, model="m"):
    status, outputs = infer(served, model, x=X)
    assert status == 200, outputs
    return outputs["y"][0, 0]


def refusal(*arguments):
    return run_program("serve", *arguments, "--port", 0, status=2).stderr


def connect(served, sent=b""):
    peer = socket.create_connection(("127.0.0.1", served.port), 30)
    peer.sendall(sent)
    return peer


def post(length, body=b"", more=b"", model=b"m"):
    return b"POST /v2/models/%s/infer HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (model, more, length, body)


def occupy(served):
    """The connection of a request to `ENDLESS`, once it runs."""
    body = json.dumps(request_of(count=np.array(2**60))).encode()
    peer = connect(served, post(len(body), body))
    eventually(lambda: metric(served, "strop_in_flight_bytes") > 0 and metric(served, PENDING) == 0)
    return peer


@pytest.fixture
def repository(tmp_path):
    add_model(tmp_path / "models", "m", times(2))
    return tmp_path / "models"


def test_versions_follow_the_policy(tmp_path):
    policies = {"latest": None, "all": "all {}", "two": "latest { num_versions: 2 }", "one": "specific { versions: 2 }"}
    for name, policy in policies.items():
        for version in (1, 2, 10, "011", "old"):
            config = policy and f"version_policy {{ {policy} }}"
            add_model(tmp_path, name, times(version if isinstance(version, int) else 0), version, config)
    (tmp_path / ".git").mkdir()
    (tmp_path / "notes.txt").touch()
    with serving(tmp_path) as served:
        versions = {name: call(served, "GET", f"/v2/models/{name}")[1]["versions"] for name in policies}
        assert versions == {"latest": ["10"], "all": ["1", "2", "10"], "two": ["2", "10"], "one": ["2"]}
        assert [factor_of(served, name) for name in ("all", "all/versions/1", "one")] == [10, 1, 2]


TRITON_CONFIG = """# As Triton's users write it.
name: "m"
platform: "onnxruntime_onnx"
max_batch_size: 4
input [ { name: "x" data_type: TYPE_FP32 format: FORMAT_NONE dims: [ 2 ] } ]
output [ { name: "y", data_type: TYPE_FP32, dims: [ -1 ], label_filename: "labels.txt" } ]
dynamic_batching { preferred_batch_size: [ 2, 4 ] max_queue_delay_microseconds: 100 }
instance_group [ { count: 2 kind: KIND_CPU gpus: [] }, { count: 1 kind: KIND_GPU gpus: [ 0, 1 ] } ]
optimization { execution_accelerators { gpu_execution_accelerator : [ { name : "tensorrt"
  parameters { key: "precision_mode" value: "FP16" } } ] } }
parameters { key: "intra_op_thread_count" value: { string_value: "0" } }
model_warmup [ { name: "w" batch_size: 1 inputs { key: "x" value { data_type: TYPE_FP32 dims: 2 zero_data: true } } } ]
response_cache { enable: true }
"""


@pytest.mark.parametrize("config", [TRITON_CONFIG, "\ufeff" + TRITON_CONFIG.replace("\n", "\r\n")], ids=["lf", "crlf"])
def test_a_triton_configuration_is_read(repository, config):
    add_model(repository, "m", times(2), config=config)
    with serving(repository) as served:
        read = call(served, "GET", "/v2/models/m/config")[1]
        assert (read["max_batch_size"], read["dynamic_batching"]) == (4, {"max_queue_delay_microseconds": 100})
        assert read["input"][0]["dims"] == [2]
        assert factor_of(served) == 2
        assert "takes FP32 [-1, 2]" in infer(served, "m", x=np.float32([[1, 2, 3]]))[1]
        ignored = served.log().partition("these have no effect: ")[2].splitlines()[0]
        assert set(ignored.split(", ")) == {
            *("format", "label_filename", "preferred_batch_size", "instance_group"),
            *("optimization", "parameters", "model_warmup", "response_cache"),
        }


def test_a_reshape_stands_between_clients_and_the_model(tmp_path):
    config = """max_batch_size: 8
        input [ { name: "x" dims: [ 1 ] reshape: { shape: [ ] } } ]
        output [ { name: "y" dims: [ 1, 1 ] reshape: { shape: [ ] } } ]"""
    add_model(tmp_path, "m", "g (float[n] x) => (float[n] y) { y = Neg(x) }", config=config)
    with serving(tmp_path) as served:
        assert call(served, "GET", "/v2/models/m")[1]["inputs"][0]["shape"] == [-1, 1]
        assert infer(served, "m", x=X.T)[1]["y"].tolist() == [[[-1]], [[-2]]]
        assert infer(served, "m", x=X[0])[0] == 400


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("\nmax_batch_size: many", "config.pbtxt: line 2"),
        ('name: "other"', "the folder is 'm'"),
        ('backend: "python"', "only ONNX models"),
        ('sequence_batching { control_input [ { name: "START" } ] }', "sequence_batching is not supported"),
        ('ensemble_scheduling { step [ { model_name: "a" } ] }', "ensemble_scheduling is not supported"),
        ('input { name: "x" dims: 1 reshape { shape: [2] } }', "the same elements"),
        ('input { name: "z" }', "no input 'z'"),
        ('input { name: "x" data_type: TYPE_INT64 }', "INT64 in config.pbtxt, but FP32"),
        ('max_batch_size: 2 input { name: "x" dims: [1, 2] }', "[-1, 1, 2]"),
        ('default_model_filename: "../../other.onnx"', "'/'"),
        ("version_policy { specific { versions: [7] } }", "7/model.onnx"),
        ("# comment\rsequence_batching {}\r", "line feed"),
        pytest.param("a {" * 100_000, "too deep", id="deep"),
    ],
)
def test_a_configuration_that_cannot_be_honoured_is_refused(repository, config, cause):
    add_model(repository, "m", times(2), config=config)
    assert cause in refusal(repository)


def test_bad_usage_is_named(repository, tmp_path):
    assert "cannot open" in refusal(tmp_path / "missing.onnx")
    assert "NAME/1/model.onnx" in refusal(repository / "m" / "1")
    assert "has no version" in refusal(repository / "m")
    assert "go together" in refusal(repository, "--tls-key", repository)
    assert "with its unit" in refusal(repository, "--max-wait", 5)
    assert "the path is empty" in refusal(repository, "--token-file", "")
    assert "precision" in refusal(repository, "--precision", "f128")
    sequence = add_model(tmp_path, "s", "g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }")
    assert "the protocol cannot carry" in refusal(sequence)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in run_program("serve", repository, "--port", taken.getsockname()[1], status=2).stderr


def test_a_recipe_is_taken_from_the_option_or_the_folder(repository, tmp_path):
    path = repository / "m" / "1" / "model.onnx"
    model = parse("g (float[n, 2] x) => (float[n, 2] y) { y = MatMul(x, w) }", constants={"w": np.eye(2, dtype="f")})
    recipe = path.with_suffix(".recipe.json")
    run_program("tune", add_model(tmp_path, "source", model), "-o", path, "--threads", 1)
    recipe.write_text(json.dumps(json.loads(recipe.read_text()) | {"precision": "i16", "node_precisions": {}}))
    for name, arguments, precision in [
        ("m", [repository], "i16"),
        ("m", [repository, "--precision", "f32"], "f32"),
        ("model", [path, "--recipe", recipe], "i16"),
    ]:
        with serving(*arguments) as served:
            parameters = call(served, "GET", f"/v2/models/{name}/config")[1]["parameters"]
            assert parameters["precision"]["string_value"] == precision
    add_model(repository, "m", times(2))
    assert "made for another model" in refusal(repository)


def test_clients_load_and_unload_when_allowed(repository):
    with serving(repository, "--model-control") as served, triton.InferenceServerClient(served.http) as client:
        add_model(repository, "new", times(3))
        assert {"name": "new", "state": "UNAVAILABLE", "reason": "not loaded"} in client.get_model_repository_index()
        client.load_model("new")
        assert factor_of(served, "new") == 3
        client.unload_model("new")
        assert infer(served, "new", x=X) == (404, "model 'new' is not loaded: unloaded")
        assert [each["name"] for each in call(served, "POST", "/v2/repository/index", {"ready": True})[1]] == ["m"]
        served.process.send_signal(signal.SIGHUP)
        eventually(lambda: "reloaded" in served.log())
        assert not client.is_model_ready("new")

        with pytest.raises(InferenceServerException, match="only from the repository"):
            client.load_model("m", config="{}")
        assert call(served, "POST", "/v2/repository/models/m/unload", headers={"Origin": "null"})[0] == 403
        outside = add_model(repository.parent, "outside", times(4)).parents[1]
        for name in ("..", "..%2Foutside", str(outside).replace("/", "%2F"), "m%2F..%2F..%2Foutside", "m%00"):
            assert call(served, "POST", f"/v2/repository/models/{name}/load")[0] == 404


def test_a_model_is_replaced_without_dropping_a_request(repository):
    stop = threading.Event()

    def keep_asking():
        factors = [factor_of(served)]
        while not stop.is_set():
            factors.append(factor_of(served))
        return factors

    with serving(repository, "--model-control") as served, ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for factor in range(3, 9):
                path = add_model(repository, "m", times(factor))
                assert call(served, "POST", "/v2/repository/models/m/load")[0] == 200
                assert factor_of(served) == factor
            path.write_bytes(b"not a model")
            status, answer = call(served, "POST", "/v2/repository/models/m/load")
            assert (status, "still serves" in answer["error"], factor_of(served)) == (400, True, 8)
        finally:
            stop.set()
        seen = [client.result() for client in clients]
        assert all(factors == sorted(factors) for factors in seen)
        assert statistics(served, "m")["inference_stats"]["success"]["count"] == sum(map(len, seen)) + 7


def test_sighup_follows_the_disk(repository):
    add_model(repository, "gone", times(5))
    broken = add_model(repository, "broken", times(6))
    with serving(repository) as served:
        add_model(repository, "m", times(3), version=2)
        add_model(repository, "new", times(4))
        shutil.rmtree(repository / "gone")
        broken.write_bytes(b"\x08")
        served.process.send_signal(signal.SIGHUP)
        eventually(lambda: "reloaded" in served.log())
        assert [factor_of(served, name) for name in ("m", "new", "broken")] == [3, 4, 6]
        assert infer(served, "gone", x=X)[0] == 404
        assert metric(served, "strop_failed_loads_total") == 1


def test_a_full_queue_refuses_and_a_drain_that_runs_out_ends_the_run(tmp_path):
    add_model(tmp_path, "m", ENDLESS)
    options = ("--threads", 1, "--max-queue", 2, "--drain-timeout", "100ms")
    with ThreadPoolExecutor(2) as pool, serving(tmp_path, *options) as served, occupy(served) as running:
        calls = [pool.submit(infer, served, "m", count=np.array(2**60)) for _ in range(2)]
        eventually(lambda: metric(served, PENDING) == 2)
        status, error = infer(served, "m", count=np.array(1))
        assert (status, "queue of 2 requests is full" in error) == (503, True)
        assert served.stop() == 0
        assert [each.result() for each in calls] == [(503, "the server is shutting down")] * 2
        assert running.recv(12) == b"HTTP/1.1 503"


def test_a_request_stops_waiting_though_every_core_is_busy(tmp_path):
    add_model(tmp_path, "m", ENDLESS)
    options = ("--threads", 1, "--queue-timeout", "500ms", "--drain-timeout", 0)
    with serving(tmp_path, *options) as served, occupy(served):
        status, error = infer(served, "m", count=np.array(1))
        assert (status, "waited for" in error) == (503, True)
        hurried = request_of(count=np.array(1)) | {"parameters": {"timeout": 1}}
        assert call(served, "POST", "/v2/models/m/infer", hurried)[0] == 503


def test_the_request_of_a_client_that_left_is_not_run(repository):
    body = json.dumps(request_of(x=X)).encode()
    with serving(repository, "--max-wait", "500ms") as served:
        connect(served, post(len(body), body)).close()
        eventually(lambda: metric(served, "nv_inference_request_failure") == 1)
        assert statistics(served, "m")["execution_count"] == 0


def test_sigterm_answers_what_is_waiting(repository):
    with ThreadPoolExecutor(3) as pool, serving(repository, *HOLD) as served, connect(served) as idle:
        calls = [pool.submit(factor_of, served) for _ in range(3)]
        eventually(lambda: metric(served, PENDING) == 3)
        assert served.stop() == 0
        assert [each.result() for each in calls] == [2] * 3
        assert idle.recv(1) == b""


def test_bodies_and_bytes_in_flight_are_bounded(repository):
    path = "/v2/models/m/infer"
    with serving(repository, "--max-body", 1, "--max-in-flight", 1.5) as served:
        assert call(served, "POST", path, b" " * 1_000_000)[0] == 400
        assert call(served, "POST", path, b" " * 1_000_001)[0] == 413
        assert call(served, "POST", path, iter([b" " * 600_000] * 2))[0] == 413
        with connect(served, post(10**15, more=b"Expect: 100-continue\r\n")) as peer:
            assert peer.recv(12) == b"HTTP/1.1 413"
        with connect(served, post(1_000_000)) as slow:
            # A length that is only declared holds little.
            assert call(served, "POST", path, b" " * 900_000)[0] == 400
            slow.sendall(b" " * 900_000)
            eventually(lambda: metric(served, "strop_in_flight_bytes") >= 900_000)
            assert call(served, "POST", path, b" " * 900_000)[0] == 503
            assert factor_of(served) == 2
        eventually(lambda: metric(served, "strop_in_flight_bytes") == 0)


def test_connections_are_bounded(repository):
    with serving(repository, "--max-connections", 2) as served:
        with connect(served), connect(served):
            status, answer = call(served, "GET", "/v2")
            assert (status, "2 connections" in answer["error"]) == (503, True)
        eventually(lambda: call(served, "GET", "/v2")[0] == 200)


def test_a_burst_far_past_the_limit_on_connections_is_answered(repository):
    with serving(repository, "--max-connections", 2) as served, contextlib.ExitStack() as stack:
        peers = [stack.enter_context(connect(served)) for _ in range(400)]
        statuses = []
        for position, peer in enumerate(peers):
            peer.sendall(b"GET /v2 HTTP/1.1\r\n\r\n")
            statuses.append(peer.recv(12))
            if position >= 2:
                peer.close()
        assert statuses == [b"HTTP/1.1 200"] * 2 + [b"HTTP/1.1 503"] * 398


def test_slow_clients_are_cut_off(tmp_path):
    add_model(tmp_path, "m", "g (int64[1] size) => (float[n] y) { y = ConstantOfShape(size) }")
    body = json.dumps(request_of(size=np.int64([10**7])) | {"parameters": {"binary_data_output": True}}).encode()
    with (
        serving(tmp_path, "--transfer-timeout", "300ms", "--idle-timeout", "300ms") as served,
        contextlib.ExitStack() as stack,
    ):
        sent = (b"", b"GET /v2 HT", post(10, b"{"), b"GET /v2 HTTP/1.1\r\n\r\n", post(len(body), body))
        peers = [stack.enter_context(connect(served, each)) for each in sent]
        eventually(lambda: metric(served, "strop_http_connections") == 1)
        assert metric(served, "strop_in_flight_bytes") == 0
        assert [peer.recv(12) for peer in peers] == [b""] * 3 + [b"HTTP/1.1 200"] * 2


@pytest.mark.parametrize("source", ["file", "environment"])
def test_a_token_guards_all_but_health(repository, tmp_path, source):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cr3t \r\n")
    options = ["--token-file", tmp_path / "token"] if source == "file" else []
    env = {"STROP_SERVE_TOKEN": "other" if options else "s3cr3t"}
    with serving(repository, "--log-level", "debug", *options, env=env) as served:
        assert [call(served, "GET", f"/v2/health/{kind}")[0] for kind in ("live", "ready")] == [200, 200]
        for path in ("/v2", "/metrics", "/v2/models/m/ready", "/v2/models/unknown", "/other"):
            assert call(served, "GET", path)[0] == 401
        statuses = {"Bearer s3cr3t": 200, "bearer s3cr3t": 200, "Bearer s3cr3": 401, "Bearer other": 401, "s3cr3t": 401}
        for value, status in statuses.items():
            assert call(served, "POST", "/v2/models/m/infer", request_of(x=X), {"Authorization": value})[0] == status
        assert "s3cr3t" not in served.log()


@pytest.mark.parametrize("text", ["", "\n", "s3cr3t\nmore", "s3cr3t".encode("utf-16").decode("latin-1")])
def test_a_token_that_nobody_could_send_is_refused(repository, tmp_path, text):
    (tmp_path / "token").write_text(text, "latin-1")
    message = refusal(repository, "--token-file", tmp_path / "token")
    assert "token" in message
    assert "s3cr3t" not in message


def test_tls(repository, tmp_path):
    certificate, key = make_certificate(tmp_path)
    assert "not a certificate" in refusal(repository, "--tls-cert", key, "--tls-key", key)
    assert "private key" in refusal(repository, "--tls-cert", certificate, "--tls-key", certificate)
    x = np.arange(100_000, dtype=np.float32).reshape(1, -1)
    with serving(repository, "--tls-cert", certificate, "--tls-key", key) as served:
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            call(served, "GET", "/v2")
        context = ssl.create_default_context(cafile=certificate)
        with contextlib.closing(http.client.HTTPSConnection(served.http, context=context)) as connection:
            for _ in range(2):
                connection.request("POST", "/v2/models/m/infer", json.dumps(request_of(x=x)))
                assert json.load(connection.getresponse())["outputs"][0]["data"] == (2 * x[0]).tolist()


def test_the_python_handle(repository):
    with strop.serve(repository, max_batch=4, max_wait=0.001, model_control=False, token="t") as server:
        assert (server.url, server.grpc_port) == (f"http://127.0.0.1:{server.port}", None)
        with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
            headers = {"Authorization": "Bearer t"}
            config = client.get_model_config("m", headers=headers)
            assert (config["max_batch_size"], config["dynamic_batching"]["max_queue_delay_microseconds"]) == (4, 1000)
            assert not client.is_model_ready("m")
            add_model(repository, "new", times(3))
            server.reload()
            eventually(lambda: client.is_model_ready("new", headers=headers))
    server.stop()
    with pytest.raises(strop.Error, match="cannot open"):
        strop.serve(repository / "missing.onnx")
    with pytest.raises(strop.Error, match="--max-bach"):
        strop.serve(repository, max_bach=1)

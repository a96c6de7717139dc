"""The Open Inference Protocol over HTTP, as Triton's own client and plainer ones speak it."""

import http.client
import json
import socket

import ml_dtypes
import numpy as np
import pytest
import strop
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from serving import add_model, call, infer, request_of, serving, statistics
from support import parse
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

PAIR = """pair (float[n, 2] a, float[n, 2] b) => (float[n, 2] sum, float[n, 2] product) {
    sum = Add(a, b) product = Mul(a, b) }"""
ODD_NAME = 'naïve "model" \\ 100%'
A, B = np.float32([[1, 2], [3, 4]]), np.float32([[5, 6], [7, 8]])


def extremes(dtype):
    info = np.iinfo(dtype)
    return np.array([info.min, 0, 1, info.max], dtype)


def floats(dtype):
    info = np.finfo(dtype)
    return np.array([info.min, info.smallest_subnormal, -0.0, 0.1, 1 / 3, np.inf, -np.inf, np.nan], dtype)


VALUES = {
    **{name: extremes(name) for name in [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]},
    "float16": floats(np.float16),
    "float": floats(np.float32),
    "double": floats(np.float64),
    "bool": np.array([True, False, False, True]),
    "string": np.array([b"", b'a "b"\\\n', "héllo 世界 😀".encode(), b"\0"], object),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    for name in [*VALUES, "bfloat16"]:
        add_model(repository, name, f"g ({name}[n, m] x) => ({name}[n, m] y) {{ y = Identity(x) }}")
    add_model(repository, "pair", PAIR)
    add_model(repository, ODD_NAME, PAIR)
    add_model(repository, "scalar", "g (float x) => (float y) { y = Neg(x) }")
    text = "g (float[n] x, float[1] gain) => (float[n] y) { y = Mul(x, gain) }"
    add_model(repository, "default", parse(text, constants={"gain": np.float32([2])}))
    with serving(repository) as server:
        yield server


@pytest.fixture
def client(served):
    with triton.InferenceServerClient(served.http) as connected:
        yield connected


def tensors(binary=True, **arrays):
    return [
        triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)
        for name, x in arrays.items()
    ]


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("pair") and client.is_model_ready("pair", "1") and client.is_model_ready(ODD_NAME)
    assert not client.is_model_ready("pair", "2") and not client.is_model_ready("other")
    server = client.get_server_metadata()
    assert (server["name"], server["version"]) == ("strop", strop.__version__)
    assert {"binary_tensor_data", "statistics"} <= set(server["extensions"])
    assert client.get_model_metadata("pair") == {
        "name": "pair",
        "versions": ["1"],
        "platform": "onnxruntime_onnx",
        "inputs": [{"name": name, "datatype": "FP32", "shape": [-1, 2]} for name in "ab"],
        "outputs": [{"name": name, "datatype": "FP32", "shape": [-1, 2]} for name in ("sum", "product")],
    }
    config = client.get_model_config("string")
    assert (config["max_batch_size"], config["input"][0]["data_type"]) == (16, "TYPE_STRING")
    assert config["input"][0]["dims"] == [-1]
    assert {"name": "pair", "version": "1", "state": "READY"} in client.get_model_repository_index()


@pytest.mark.parametrize("binary_out", [False, True])
@pytest.mark.parametrize("binary_in", [False, True])
@pytest.mark.parametrize("name", VALUES)
def test_every_type_keeps_every_bit(client, name, binary_in, binary_out):
    x = VALUES[name].reshape(2, -1)
    result = client.infer(name, tensors(binary_in, x=x), outputs=[triton.InferRequestedOutput("y", binary_out)])
    y = result.as_numpy("y")
    assert ("data" in result.get_output("y")) != binary_out
    assert (y.dtype, y.shape) == (x.dtype, x.shape)
    if name == "string":
        assert [each if binary_out else each.encode() for each in y.flat] == list(x.flat)
    else:
        assert y.tobytes() == x.tobytes()


def test_bfloat16_and_bytes_that_are_not_text(client):
    x = np.array([[1.5, -2]], ml_dtypes.bfloat16)
    assert client.infer("bfloat16", tensors(x=x)).as_numpy("y").tolist() == [[1.5, -2]]
    raw = tensors(x=np.array([[b"\xff\xfe"]], object))
    assert client.infer("string", raw).as_numpy("y")[0, 0] == b"\xff\xfe"
    with pytest.raises(InferenceServerException, match="ask for binary_data"):
        client.infer("string", raw, outputs=[triton.InferRequestedOutput("y", binary_data=False)])


def test_outputs_come_as_asked(client):
    outputs = [triton.InferRequestedOutput("product", False), triton.InferRequestedOutput("sum", True)]
    inputs = [*tensors(False, b=B), *tensors(True, a=A)]
    result = client.infer(ODD_NAME, inputs, "1", outputs, request_id='é "1"', priority=1, parameters={"mine": 1})
    response = result.get_response()
    assert (response["model_name"], response["model_version"], response["id"]) == (ODD_NAME, "1", 'é "1"')
    assert [each["name"] for each in response["outputs"]] == ["product", "sum"]
    np.testing.assert_array_equal(result.as_numpy("product"), A * B)
    np.testing.assert_array_equal(result.as_numpy("sum"), A + B)
    assert client.infer("pair", inputs, outputs=outputs[:1]).as_numpy("sum") is None


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (500, 700)])
def test_empty_and_large_tensors(client, shape, binary):
    x = np.random.default_rng(0).integers(0, 2**31, shape, np.uint32).view(np.float32)
    x[np.isnan(x)] = 0
    result = client.infer("float", tensors(binary, x=x), outputs=[triton.InferRequestedOutput("y", binary)])
    np.testing.assert_array_equal(result.as_numpy("y"), x, strict=True)


def test_defaults_and_scalars(served):
    x = np.float32([1, 2])
    assert infer(served, "default", x=x)[1]["y"].tolist() == [2, 4]
    assert infer(served, "default", x=x, gain=np.float32([3]))[1]["y"].tolist() == [3, 6]
    for data in (4, [4]):
        body = {"inputs": [{"name": "x", "shape": [], "datatype": "FP32", "data": data}]}
        assert call(served, "POST", "/v2/models/scalar/infer", body)[1]["outputs"][0]["data"] == [-4]


def one_input(data="[1, 2, 3, 4]", shape="[2, 2]", datatype="INT8", more=""):
    return f'{{"inputs": [{{"name": "x", "shape": {shape}, "datatype": "{datatype}", "data": {data}}}]{more}}}'


@pytest.mark.parametrize(
    "body",
    [
        one_input("[[1, 2], [3, 4]]"),
        one_input("[1.0, 2, 0.3e1, 4]"),
        one_input(more=', "outputs": null, "id": null, "other": {"a": [true, "]"]}, "parameters": {"sequence_id": 0}'),
        '\r\n{"inputs":[{"data":[[1,2],[3,4]],"datatype":"INT8","shape":[2,2],"n\\u0061me":"x"}]}\n',
    ],
)
def test_spellings_of_one_request(served, body):
    status, answer = call(served, "POST", "/v2/models/int8/infer?a=b", body)
    assert (status, answer["outputs"]) == (200, [dict(name="y", datatype="INT8", shape=[2, 2], data=[1, 2, 3, 4])])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "the JSON ends"),
        ("{}", "no 'inputs'"),
        ('{"inputs": []}', "input 'x' is missing"),
        ('{"inputs": [{"name": "x"}]}', "needs a 'shape'"),
        (one_input() + "x", "nothing more"),
        (one_input("[1, 2, 3]"), "has 3 elements"),
        (one_input("[1, 2, 3, 4, 5]"), "more than the 4"),
        (one_input("[[1, 2, 3], [4]]"), "not nested as"),
        (one_input("[[1, 2], [3, 4], [5, 6]]", "[2, 3]"), "not nested as"),
        (one_input("[1, 2, 3, 128]"), "out of the range of INT8"),
        (one_input("[1, 2, 3, -1]", datatype="UINT64"), "whole number"),
        (one_input("[1, 2, 3, 4.5]"), "whole number"),
        (one_input("[1, 2, 3, null]"), "whole number"),
        (one_input("[1, 2, 3, 1e39]", datatype="FP32"), "range of FP32"),
        (one_input("[1, 2, 3, 1e6]", datatype="FP16"), "range of FP16"),
        (one_input(shape="[-1, 2]"), "negative"),
        (one_input(shape="[1000000000000, 1000]"), "fewer than"),
        (one_input(shape=str([2**40] * 3)), "input 'x'"),
        (one_input("[]", "[1000000000, 0]"), "too large"),
        (one_input(shape=str([1] * 40)), "at most 32"),
        (one_input(shape="[4]"), "the model takes INT8 [-1, -1]"),
        (one_input(datatype="INT32"), "the model takes INT8"),
        (one_input(datatype="FLOAT"), "not a datatype"),
        (one_input().replace('"x"', '"z"'), "its inputs are 'x'"),
        (one_input(more=', "outputs": [{"name": "z"}]'), "no output 'z'"),
        (one_input(more=', "outputs": [{"name": "y"}, {"name": "y"}]'), "twice"),
        (one_input(more=', "id": "\\ud800"'), "valid escapes"),
        pytest.param(one_input(more=', "other": ' + "[" * 100_000), "nested more than 40", id="deep"),
    ],
)
def test_a_bad_request_is_told_why(served, body, cause):
    status, answer = call(served, "POST", "/v2/models/int8/infer", body)
    assert status == 400
    assert cause in answer["error"]


def binary_request(datatype, shape, raw, size=None):
    parameters = {"binary_data_size": len(raw) if size is None else size}
    text = json.dumps({"inputs": [{"name": "x", "shape": shape, "datatype": datatype, "parameters": parameters}]})
    return text.encode() + raw, {"Inference-Header-Content-Length": str(len(text))}


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        ("float", ("FP32", [1, 2], b"1234"), "has 4 bytes"),
        ("float", ("FP32", [2**20, 2**20], b""), "has 0 bytes"),
        ("float", ("FP32", [1, 1], b"1234", 2**63), "4 bytes are left"),
        ("float", ("FP32", [1, 1], b"12345", 4), "belong to no input"),
        ("bool", ("BOOL", [1, 1], b"\2"), "0 or 1"),
        ("string", ("BYTES", [1, 2**40], b"\0\0\0\0"), "too few"),
        ("string", ("BYTES", [1, 1], b"\xff\xff\xff\xffa"), "past the end"),
    ],
)
def test_raw_tensors_must_match_their_shapes(served, model, arguments, cause):
    status, answer = call(served, "POST", f"/v2/models/{model}/infer", *binary_request(*arguments))
    assert status == 400
    assert cause in answer["error"]


@given(st.data())
def test_damaged_bodies_get_an_answer(served, data):
    body, headers = binary_request("BYTES", [1, 2], b"\1\0\0\0a\0\0\0\0")
    model, body, headers = data.draw(st.sampled_from([("string", body, headers), ("int8", one_input().encode(), {})]))
    start = data.draw(st.integers(0, len(body)))
    damaged = body[:start] + data.draw(st.binary(max_size=3)) + body[start + data.draw(st.integers(0, 3)) :]
    status, answer = call(served, "POST", f"/v2/models/{model}/infer", damaged, headers)
    assert (status, "outputs" in answer, "error" in answer) in [(200, True, False), (400, False, True)]


def test_what_is_not_supported_is_refused(client):
    shared = triton.InferInput("a", [2, 2], "FP32").set_shared_memory("region", 16)
    for cause, arguments in {
        "sequences": {"sequence_id": 7},
        "top classes": {"outputs": [triton.InferRequestedOutput("sum", class_count=1)]},
        "shared memory": {"inputs": [shared]},
        "encoding 'gzip'": {"request_compression_algorithm": "gzip"},
    }.items():
        with pytest.raises(InferenceServerException, match=rf"\[501\].*{cause}"):
            client.infer("pair", **{"inputs": tensors(a=A, b=B), **arguments})
    result = client.infer("pair", tensors(a=A, b=B), response_compression_algorithm="gzip")
    np.testing.assert_array_equal(result.as_numpy("sum"), A + B)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/", 404),
        ("GET", "/v2/models/other", 404),
        ("GET", "/v2/models/pair/versions/2", 404),
        ("GET", "/v2/models/pair/infer", 405),
        ("GET", "/v2/models/%f", 400),
        ("POST", "/v2/repository/models/pair/load", 403),
        ("POST", "/v2/repository/models/pair/unload", 403),
    ],
)
def test_statuses(served, method, path, status):
    got, answer = call(served, method, path)
    assert (got, list(answer)) == (status, ["error"])


def read_response(reader):
    status = int(reader.readline().split()[1])
    headers = http.client.parse_headers(reader)
    return status, reader.read(int(headers.get("Content-Length", 0)))


def test_one_connection_takes_every_framing(served):
    body = one_input().encode()
    head = b"POST /v2/models/int8/infer HTTP/1.1\r\nHost: a\r\n"
    plain = head + b"content-length: %d\r\n\r\n" % len(body) + body
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:7], body[7:], b""))
    chunked = head + b"Transfer-Encoding: chunked\r\n\r\n" + chunks
    with socket.create_connection(("127.0.0.1", served.port), 30) as peer, peer.makefile("rb") as reader:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.sendall(plain)
        expected = read_response(reader)
        assert expected[0] == 200

        peer.sendall(chunked + plain.replace(b"v2", b"v3") + plain)
        assert read_response(reader) == expected
        assert read_response(reader)[0] == 404
        assert read_response(reader) == expected

        for byte in plain + chunked:
            peer.send(bytes([byte]))
        assert read_response(reader) == read_response(reader) == expected

        peer.sendall(head + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
        assert read_response(reader) == (100, b"")
        peer.sendall(body)
        assert read_response(reader) == expected

        peer.sendall(b"GET /v2/health/live HTTP/1.0\r\n\r\n")
        assert (read_response(reader)[0], reader.read()) == (200, b"")


def test_a_large_body_in_chunks(served):
    x = np.arange(60_000, dtype=np.int32).reshape(1, -1)
    body = json.dumps(request_of(x=x)).encode()
    status, answer = call(served, "POST", "/v2/models/int32/infer", iter([body[:100_000], body[100_000:]]))
    assert (status, answer["outputs"][0]["data"]) == (200, x[0].tolist())


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 hello\r\n\r\n", 400),
        (b"POST /v2 HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (b"POST /v2 HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 501),
        (b"POST /v2 HTTP/1.1\r\nInference-Header-Content-Length: -1\r\n\r\n", 400),
        (b"POST /v2/repository/index HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        pytest.param(b"GET /v2 HTTP/1.1\r\n" + b"A: b\r\n" * 5000 + b"\r\n", 413, id="many headers"),
        pytest.param(b"GET /" + b"a" * 50_000, 413, id="long path"),
    ],
)
def test_broken_http_ends_the_connection(served, sent, status):
    with socket.create_connection(("127.0.0.1", served.port), 30) as peer, peer.makefile("rb") as reader:
        peer.sendall(sent)
        assert (read_response(reader)[0], reader.read()) == (status, b"")


def test_statistics_and_metrics_count_the_same(served, client):
    before = statistics(served, "pair")
    client.infer("pair", tensors(a=A, b=B))
    assert infer(served, "pair", a=A)[0] == 400
    after = client.get_inference_statistics("pair", "1")["model_stats"][0]
    assert after in client.get_inference_statistics()["model_stats"]
    assert [after[key] - before[key] for key in ("inference_count", "execution_count")] == [2, 1]
    for key in ("success", "fail", "queue", "compute_input", "compute_infer", "compute_output"):
        assert after["inference_stats"][key]["count"] == before["inference_stats"][key]["count"] + 1
    assert [each["batch_size"] for each in after["batch_stats"]] == [2]

    families = text_string_to_metric_families(call(served, "GET", "/metrics")[1])
    samples = {(s.name.removesuffix("_total"), s.labels.get("model")): s.value for f in families for s in f.samples}
    assert samples["nv_inference_count", "pair"] == after["inference_count"]
    assert samples["nv_inference_request_failure", "pair"] == after["inference_stats"]["fail"]["count"]
    assert samples["strop_request_duration_seconds_count", "pair"] == after["inference_stats"]["success"]["count"]
    assert samples["nv_inference_pending_request_count", ODD_NAME] == 0

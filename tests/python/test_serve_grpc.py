"""`strop serve` over gRPC, with Triton's client."""

import concurrent.futures
import queue
import signal
import subprocess
import threading
from pathlib import Path

import grpc
import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from google.protobuf import descriptor_pb2, descriptor_pool
from hypothesis import given
from hypothesis import strategies as st
from serving import certificate, serving
from support import parse, run_program
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

INFER = "/inference.GRPCInferenceService/ModelInfer"
# The name in ONNX's syntax, and the field of typed contents.
TYPES = {
    "bool": "bool",
    "int8": "int",
    "int16": "int",
    "int32": "int",
    "int64": "int64",
    "uint8": "uint",
    "uint16": "uint",
    "uint32": "uint",
    "uint64": "uint64",
    "float16": None,
    "float": "fp32",
    "double": "fp64",
    "string": "bytes",
}
DOUBLE = "g (float[n, 2] x) => (float[n, 2] y, float[n, 2] z) { y = Add(x, x) z = Neg(x) }"
# It counts to `n`, so a request chooses how long it takes.
COUNT = """g (int64 n) => (float y) {
    zero = Constant<value = float {0}>()
    y = Loop<body = b (int64 i, bool go, float s) => (bool on, float t) {
        one = Constant<value = float {1}>()
        on = Identity(go)
        t = Add(s, one)
    }>(n, , zero)
}"""


def save(folder, name, graph):
    (folder / name / "1").mkdir(parents=True, exist_ok=True)
    onnx.save(parse(graph), folder / name / "1" / "model.onnx")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save(folder, "twice", DOUBLE)
    save(folder, "count", COUNT)
    for name in TYPES:
        save(folder, name, f"g ({name}[n] x) => ({name}[n] y) {{ y = Identity(x) }}")
    return folder


@pytest.fixture(scope="module")
def served(repository):
    with serving(repository, "--max-body", 1, grpc=True) as server:
        yield server


@pytest.fixture(scope="module")
def client(served):
    with triton.InferenceServerClient(served.grpc) as client:
        yield client


@pytest.fixture(scope="module")
def channel(served):
    with grpc.insecure_channel(served.grpc) as channel:
        yield channel


def tensor(name, array):
    return triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)


def twice(client, x=((1, 2),), **options):
    return client.infer("twice", [tensor("x", np.float32(x))], **options)


def fails(code, match=None):
    return pytest.raises(InferenceServerException, match=rf"(?s)StatusCode\.{code}\].*{match or ''}")


def extremes(name):
    if name == "string":
        return np.array([b"", "\N{SNOWMAN}".encode(), b"\0\xff"], object)
    dtype = np.dtype({"float": "float32"}.get(name, name))
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    return np.array([0, -1.5, np.inf], dtype)


def test_the_proto_file_agrees_with_the_clients(tmp_path):
    folder = Path(__file__).parents[2] / "src" / "serve" / "grpc"
    subprocess.run(["protoc", "-I", folder, "-o", tmp_path / "set", "inference.proto"], check=True)
    (ours,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    pool = descriptor_pool.Default()

    def check(message, scope):
        theirs = descriptor_pb2.DescriptorProto()
        pool.FindMessageTypeByName(f"{scope}.{message.name}").CopyToProto(theirs)
        fields = {(f.name, f.number, f.type, f.label, f.type_name) for f in theirs.field}
        assert {(f.name, f.number, f.type, f.label, f.type_name) for f in message.field} <= fields
        for nested in message.nested_type:
            check(nested, f"{scope}.{message.name}")

    for message in ours.message_type:
        check(message, "inference")
    values = pool.FindEnumTypeByName("inference.DataType").values
    assert {(v.name, v.number) for v in ours.enum_type[0].value} == {(v.name, v.number) for v in values}
    for method in ours.service[0].method:
        theirs = pool.FindMethodByName(f"inference.{ours.service[0].name}.{method.name}")
        assert (method.input_type[1:], method.output_type[1:]) == (
            theirs.input_type.full_name,
            theirs.output_type.full_name,
        )


def test_health_and_metadata(served, client):
    assert served.grpc.startswith("127.0.0.1:")
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("twice", "1")
    assert not client.is_model_ready("twice", "2")
    assert not client.is_model_ready("absent")
    assert client.get_server_metadata().name == "strop"
    model = client.get_model_metadata("twice")
    assert list(model.versions) == ["1"]
    assert [(t.name, t.datatype, list(t.shape)) for t in model.outputs] == [(n, "FP32", [-1, 2]) for n in "yz"]
    config = client.get_model_config("twice", as_json=True)["config"]
    assert config["max_batch_size"] > 0
    assert config["input"] == [{"name": "x", "data_type": "TYPE_FP32", "dims": ["2"]}]
    assert client.get_model_config("string", as_json=True)["config"]["input"][0]["data_type"] == "TYPE_STRING"
    assert {(m.name, m.state) for m in client.get_model_repository_index().models} >= {("twice", "READY")}
    with fails("NOT_FOUND", "absent"):
        client.get_model_metadata("absent")


def test_outputs_id_and_statistics(client):
    def statistics():
        return client.get_inference_statistics("twice").model_stats[0]

    before = statistics()
    result = twice(client, [[1, 2], [3, 4]], request_id="r1", outputs=[triton.InferRequestedOutput("z")])
    response = result.get_response()
    assert (response.id, response.model_name, response.model_version) == ("r1", "twice", "1")
    assert [output.name for output in response.outputs] == ["z"]
    assert result.as_numpy("z").tolist() == [[-1, -2], [-3, -4]]
    assert statistics().inference_count == before.inference_count + 2
    assert statistics().inference_stats.success.count == before.inference_stats.success.count + 1
    assert twice(client, np.zeros((0, 2))).as_numpy("y").shape == (0, 2)


@pytest.mark.parametrize("name", TYPES)
def test_each_type_raw_and_typed(client, channel, name):
    array = extremes(name)
    assert client.infer(name, [tensor("x", array)]).as_numpy("y").tolist() == array.tolist()

    request = service_pb2.ModelInferRequest(model_name=name)
    contents = request.inputs.add(name="x", datatype=np_to_triton_dtype(array.dtype), shape=array.shape).contents
    getattr(contents, f"{TYPES[name] or 'fp32'}_contents").extend(array.tolist())
    infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
    if TYPES[name]:
        assert triton.InferResult(infer(request)).as_numpy("y").tolist() == array.tolist()
    else:
        with pytest.raises(grpc.RpcError, match="only in raw_input_contents"):
            infer(request)


@pytest.mark.parametrize(
    ("fields", "raw", "message"),
    [
        ({}, [b"12"], "has 2 bytes"),
        ({}, [b"1", b"1"], "2 raw_input_contents"),
        ({}, [], "fewer elements"),
        ({"shape": [-1]}, [b"1"], "input 'x'"),
        ({"shape": [2**62, 2**62]}, [b"1"], "input 'x'"),
        ({"shape": [1] * 1000}, [b"1"], "axes at most"),
        ({"shape": [2**40], "contents": {"int_contents": [1]}}, [], "fewer elements"),
        ({"datatype": "INT7"}, [b"1"], "not a datatype"),
        ({"datatype": "UINT8"}, [b"1"], "x"),
        ({"name": "other"}, [b"1"], "other"),
        ({"contents": {"int_contents": [128]}}, [], "out of the range of INT8"),
        ({"contents": {"int_contents": [1, 2]}}, [], "more elements"),
        ({"contents": {"fp32_contents": [1]}}, [], "not in the field"),
        ({"contents": {"int_contents": [1]}}, [b"1"], "has contents"),
    ],
)
def test_bad_requests_name_their_fault(channel, fields, raw, message):
    inputs = [{"name": "x", "datatype": "INT8", "shape": [1], **fields}]
    request = service_pb2.ModelInferRequest(model_name="int8", inputs=inputs, raw_input_contents=raw)
    with pytest.raises(grpc.RpcError) as failure:
        service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert message in failure.value.details()


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 255)), min_size=1, max_size=3), st.integers(0, 60))
def test_damaged_messages_get_an_answer(client, channel, changes, length):
    inputs = [{"name": "x", "datatype": "INT64", "shape": [2], "contents": {"int64_contents": [-1, 300]}}]
    message = bytearray(service_pb2.ModelInferRequest(model_name="int64", inputs=inputs).SerializeToString())
    for position, value in changes:
        message[position % len(message)] = value
    call = channel.unary_unary(INFER).future(bytes(message[:length]), timeout=30)
    assert call.code().name in ("OK", "INVALID_ARGUMENT", "NOT_FOUND")
    assert twice(client).as_numpy("y").tolist() == [[2, 4]]


def test_what_is_too_large_or_not_supported(client, channel):
    with fails("RESOURCE_EXHAUSTED"):
        twice(client, np.zeros((1 << 18, 2)))
    with fails("UNIMPLEMENTED", "sequence"):
        twice(client, sequence_id=7)
    with fails("UNIMPLEMENTED", "classes"):
        twice(client, outputs=[triton.InferRequestedOutput("y", class_count=1)])
    with fails("UNIMPLEMENTED"):
        twice(client, np.zeros((4096, 2)), compression_algorithm="gzip")
    with fails("UNIMPLEMENTED", "SystemSharedMemoryStatus"):
        client.get_system_shared_memory_status()
    with fails("PERMISSION_DENIED"):
        client.unload_model("twice")
    with pytest.raises(grpc.RpcError, match="inputs and outputs at most"):
        channel.unary_unary(INFER)(b"\x2a\x00" * 100_000)


def test_the_timeout_parameter(client):
    with fails("UNAVAILABLE"):
        twice(client, timeout=1)
    assert twice(client, timeout=60_000_000).as_numpy("y").tolist() == [[2, 4]]


def test_overlapping_requests_get_their_own_answers(client):
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda i: twice(client, [[i, -i]] * (1 + i % 3)).as_numpy("y").tolist(), range(300))
        assert list(answers) == [[[2 * i, -2 * i]] * (1 + i % 3) for i in range(300)]


def test_a_taken_port_is_not_shared(served, repository):
    port = served.grpc.rpartition(":")[2]
    process = run_program("serve", repository, "--port", 0, "--grpc-port", port, status=2)
    assert f"cannot listen for gRPC on {served.grpc}" in process.stderr


def test_token_and_tls(repository, tmp_path):
    cert, key = certificate(tmp_path)
    options = ["--tls-cert", cert, "--tls-key", key]
    with serving(repository, *options, grpc=True, env={"STROP_SERVE_TOKEN": "s3cret"}) as server:
        with triton.InferenceServerClient(server.grpc, ssl=True, root_certificates=cert) as client:
            assert client.is_server_live()
            assert client.is_server_ready()
            for headers in (None, {"authorization": "Bearer s3cre"}):
                with fails("UNAUTHENTICATED"):
                    twice(client, headers=headers)
                with fails("UNAUTHENTICATED"):
                    client.get_model_repository_index(headers=headers)
            assert twice(client, headers={"authorization": "Bearer s3cret"}).as_numpy("y").tolist() == [[2, 4]]
        with triton.InferenceServerClient(server.grpc) as plain, fails("UNAVAILABLE"):
            plain.is_server_live()


def test_loading_and_unloading(tmp_path):
    save(tmp_path, "twice", DOUBLE)
    with serving(tmp_path, "--model-control", grpc=True) as server, triton.InferenceServerClient(server.grpc) as client:
        save(tmp_path, "twice", DOUBLE.replace("Add", "Mul"))
        client.load_model("twice")
        assert twice(client, [[3, 4]]).as_numpy("y").tolist() == [[9, 16]]
        with fails("UNIMPLEMENTED", "config"):
            client.load_model("twice", config="{}")
        client.unload_model("twice")
        assert not client.is_model_ready("twice")


def start_counts(client, n, number):
    ended = queue.Queue()
    for _ in range(number):
        client.async_infer(
            "count", [tensor("n", np.array(n, np.int64))], lambda result, error: ended.put(error or result)
        )
    return ended


def test_overload_is_refused_and_the_rest_drained(repository):
    options = ["--threads", 1, "--max-queue", 2]
    with serving(repository, *options, grpc=True) as server, triton.InferenceServerClient(server.grpc) as client:
        ended = start_counts(client, 200_000, 12)
        # A refusal shows that the queue is full, so the signal finds requests under way.
        outcomes = [ended.get(timeout=60)]
        while not isinstance(outcomes[-1], Exception):
            outcomes.append(ended.get(timeout=60))
        assert "overloaded" in outcomes[-1].message()
        assert client.is_server_live()  # It follows the others on the connection, so they have all arrived.
        server.process.send_signal(signal.SIGTERM)
        outcomes += [ended.get(timeout=60) for _ in range(12 - len(outcomes))]
        refusals = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        answers = [outcome.as_numpy("y") for outcome in outcomes if outcome not in refusals]
        assert {refusal.status() for refusal in refusals} == {"StatusCode.UNAVAILABLE"}
        assert len(answers) >= 2
        assert all(answer == 200_000 for answer in answers)
        assert server.process.wait(10) == 0


def test_memory_in_flight_counts_decoded_contents(repository):
    options = ["--max-body", 1, "--max-in-flight", 2]
    with serving(repository, *options, grpc=True) as server, grpc.insecure_channel(server.grpc) as channel:
        infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer

        def zeros(size):
            inputs = [{"name": "x", "datatype": "INT64", "shape": [size], "contents": {"int64_contents": [0] * size}}]
            return infer.future(service_pb2.ModelInferRequest(model_name="int64", inputs=inputs)).code().name

        assert zeros(500_000) == "UNAVAILABLE"
        # Each call gives its share back.
        assert [zeros(20_000) for _ in range(20)] == ["OK"] * 20


def test_a_silent_client_is_cut_off_and_calls_are_limited(repository):
    release = threading.Event()

    def silence():
        release.wait(30)
        yield from ()

    options = ["--transfer-timeout", "1s", "--max-connections", 2]
    with serving(repository, *options, grpc=True) as server, grpc.insecure_channel(server.grpc) as channel:
        calls = [channel.stream_unary(INFER).future(silence(), timeout=30) for _ in range(3)]
        codes = sorted(call.code().name for call in calls)
        release.set()
        assert codes == ["CANCELLED", "CANCELLED", "UNAVAILABLE"]

"""Overloads a server, among clients that misbehave and reloads, and accounts for every request."""

import asyncio
import os
import random
import signal
import statistics
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc import service_pb2, service_pb2_grpc

from bench.accuracy import TOLERANCE, worst_output
from bench.servers.messages import DATATYPES, DTYPES, JSON_LENGTH, decode, encode_request
from bench.servers.processes import HOST, Server
from bench.suite.model import Tensors

TRANSFER_SECONDS = 5
"""The server's limit on a slow client, which it must be started with."""
PATIENCE_SECONDS = 60
GRPC_SHARE = 0.25
MOST_IDLE_LINKS = 64
MEMORY_GROWTH_ALLOWED = 0.05

Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Client = Callable[[], Coroutine[Any, Any, str]]
"""Makes one request, and returns how it ended."""


@dataclass
class Tally:
    outcomes: dict[str, Counter[str]] = field(default_factory=dict)
    """For each kind of client. An outcome in capitals is a fault of the server."""
    resident_bytes: list[int] = field(default_factory=list)
    """One for each second."""
    sending_seconds: float = 0

    def memory_by_quarter(self) -> list[float]:
        return [statistics.median(part.tolist()) for part in np.array_split(np.array(self.resident_bytes), 4)]

    def faults(self) -> list[str]:
        faults = [
            f"{kind}: {count} {outcome}"
            for kind, outcomes in self.outcomes.items()
            for outcome, count in outcomes.items()
            if outcome[0].isupper()
        ]
        # Queues, plans and arenas fill in the first quarter.
        _, settled, _, last = self.memory_by_quarter()
        if last > settled * (1 + MEMORY_GROWTH_ALLOWED):
            faults.append(f"memory grew from {settled / 1e6:.0f} to {last / 1e6:.0f} MB")
        return faults


def _post(path: str, body: bytes, json_length: int | None = None) -> bytes:
    binary = "" if json_length is None else f"{JSON_LENGTH}: {json_length}\r\n"
    return f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\n{binary}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def _sleep_until(due: float) -> None:
    """Does not give way if it is late, so that a busy loop still sends at the full rate."""
    if (seconds := due - time.monotonic()) > 0:
        await asyncio.sleep(seconds)


async def _read_answer(reader: asyncio.StreamReader) -> tuple[int, dict[str, str], bytes]:
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")[:-2]
    headers = dict(line.split(": ", 1) for line in lines)
    return int(status.split()[1]), headers, await reader.readexactly(int(headers.get("content-length", 0)))


class Soak:
    def __init__(self, server: Server, model_file: Path, samples: Sequence[tuple[Tensors, Tensors]]) -> None:
        """Each sample is some inputs, and the outputs that they must give."""
        self.server = server
        self.model_file = model_file
        self.samples = samples
        self.path = f"/v2/models/{server.model}/infer"
        self.random = random.Random(0)
        self.tally = Tally()
        self.idle_links: list[Link] = []
        self.requests = 0

    def pick(self) -> tuple[str, Tensors, Tensors]:
        self.requests += 1
        return str(self.requests), *self.random.choice(self.samples)

    def valid_request(self) -> tuple[bytes, Callable[[int, dict[str, str], bytes], str]]:
        """With the judge of its answer."""
        request_id, inputs, expected = self.pick()

        def judge(status: int, headers: dict[str, str], body: bytes) -> str:
            if status != 200:
                return "refused" if status == 503 else f"HTTP {status}"
            outputs, fields = decode("outputs", body, int(headers[JSON_LENGTH.lower()]))
            right = fields["id"] == request_id and worst_output(outputs, expected)[1] <= TOLERANCE
            return "right" if right else "WRONG"

        return _post(self.path, *encode_request(inputs, id=request_id)), judge

    async def connect(self) -> Link:
        return await asyncio.open_connection(HOST, self.server.port)

    async def over_http(self) -> str:
        request, judge = self.valid_request()
        reader, writer = link = self.idle_links.pop(0) if self.idle_links else await self.connect()
        writer.write(request)
        status, headers, body = await _read_answer(reader)
        if headers.get("connection") == "close" or len(self.idle_links) >= MOST_IDLE_LINKS:
            writer.close()
        else:
            self.idle_links.append(link)
        return judge(status, headers, body)

    async def over_grpc(self, stub: Any, *, malformed: bool = False) -> str:
        request_id, inputs, expected = self.pick()
        request = service_pb2.ModelInferRequest(model_name=self.server.model, id=request_id)
        for name, array in inputs.items():
            request.inputs.add(name=name, datatype=DATATYPES[array.dtype], shape=array.shape)
            request.raw_input_contents.append(array.tobytes()[: -1 if malformed else None])
        try:
            answer = await stub.ModelInfer(request)
        except grpc.aio.AioRpcError as error:
            if malformed and error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                return "rejected"
            # A broken connection has the same code, but not the server's own words.
            refused = error.code() == grpc.StatusCode.UNAVAILABLE and "overloaded" in error.details()
            return "refused" if refused else f"{error.code().name}: {error.details()[:80]}"
        outputs = {
            tensor.name: np.frombuffer(raw, DTYPES[tensor.datatype]).reshape(tensor.shape)
            for tensor, raw in zip(answer.outputs, answer.raw_output_contents, strict=True)
        }
        right = not malformed and answer.id == request_id and worst_output(outputs, expected)[1] <= TOLERANCE
        return "right" if right else "WRONG"

    async def malformed(self) -> str:
        _, inputs, _ = self.pick()
        body, json_length = encode_request(inputs)
        first = next(iter(inputs))
        # The last of these is well formed, and fails only in the model, beside other requests.
        requests = [
            b"\x00\xff not HTTP\r\n\r\n",
            _post(self.path, b"[" * 10_000),
            _post(self.path, body[: json_length // 2]),
            _post(self.path, body[:-1], json_length),
            _post(self.path, body, len(body) + 1),
            _post(self.path, b"").replace(b"Length: 0", b"Length: 99999999999"),
            _post("/v2/models/absent/infer", body, json_length),
            _post(self.path, *encode_request({**inputs, first: inputs[first].astype(np.float32)})),
            _post(self.path, *encode_request({**inputs, first: inputs[first] + 10**9})),
        ]
        reader, writer = await self.connect()
        with closing(writer):
            writer.write(self.random.choice(requests))
            status, _, _ = await _read_answer(reader)
        return "rejected" if 400 <= status < 500 else "refused" if status == 503 else f"HTTP {status}"

    async def trickling(self) -> str:
        request, judge = self.valid_request()
        pieces = 20
        start = time.monotonic()
        reader, writer = await self.connect()
        with closing(writer):
            for number, piece in enumerate(np.array_split(np.frombuffer(request, np.uint8), pieces)):
                await _sleep_until(start + TRANSFER_SECONDS / 2 * number / pieces)
                if time.monotonic() - start > TRANSFER_SECONDS * 0.9:
                    return "given up, as this client fell behind"
                if writer.is_closing():  # It has been answered already, or is lost.
                    break
                writer.write(piece.tobytes())
            return judge(*await _read_answer(reader))

    async def stalling(self) -> str:
        request, _ = self.valid_request()
        reader, writer = await self.connect()
        with closing(writer), suppress(ConnectionError):
            writer.write(request[: self.random.randrange(1, len(request))])
            await reader.read()
        return "cut off"

    async def leaving(self) -> str:
        _, writer = await self.connect()
        with closing(writer):
            writer.write(self.valid_request()[0])
            await asyncio.sleep(self.random.uniform(0, 2))
        return "left"

    async def reloading(self) -> str:
        os.utime(self.model_file)
        if self.random.random() < 0.25:
            self.server.process.send_signal(signal.SIGHUP)
            return "signalled"
        reader, writer = await self.connect()
        with closing(writer):
            writer.write(_post(f"/v2/repository/models/{self.server.model}/load", b"{}"))
            status, _, _ = await _read_answer(reader)
        return "loaded" if status == 200 else "refused" if status == 503 else f"HTTP {status}"

    async def count(self, kind: str, client: Client) -> None:
        try:
            outcome = await asyncio.wait_for(client(), PATIENCE_SECONDS)
        except (OSError, EOFError, asyncio.TimeoutError) as error:
            outcome = f"LOST ({type(error).__name__})"
        self.tally.outcomes[kind][outcome] += 1

    async def send(self, kind: str, client: Client, rate: float, seconds: float) -> None:
        """Poisson arrivals, whatever became of the earlier ones."""
        self.tally.outcomes[kind] = Counter()
        gaps = random.Random(kind)
        running: set[asyncio.Task[None]] = set()
        start = due = time.monotonic()
        while (due := due + gaps.expovariate(rate)) < start + seconds:
            await _sleep_until(due)
            running.add(task := asyncio.create_task(self.count(kind, client)))
            # One that raised is kept, so that `gather` raises too.
            task.add_done_callback(lambda done: None if done.exception() else running.discard(done))
        self.tally.sending_seconds = max(self.tally.sending_seconds, time.monotonic() - start)
        await asyncio.gather(*running)

    async def watch_memory(self, seconds: float) -> None:
        for _ in range(int(seconds)):
            await asyncio.sleep(1)
            pages = int(Path(f"/proc/{self.server.process.pid}/statm").read_text().split()[1])
            self.tally.resident_bytes.append(pages * os.sysconf("SC_PAGE_SIZE"))

    async def run(self, rate: float, seconds: float) -> Tally:
        options = [("grpc.enable_retries", 0), ("grpc.enable_http_proxy", 0)]
        async with grpc.aio.insecure_channel(f"{HOST}:{self.server.grpc_port}", options) as channel:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
            clients: dict[str, tuple[Client, float]] = {
                "Valid, over HTTP": (self.over_http, rate * (1 - GRPC_SHARE)),
                "Valid, over gRPC": (partial(self.over_grpc, stub), rate * GRPC_SHARE),
                "Malformed, over HTTP": (self.malformed, 20),
                "Malformed, over gRPC": (partial(self.over_grpc, stub, malformed=True), 5),
                "Sends slowly": (self.trickling, 2),
                "Stops sending": (self.stalling, 2),
                "Never reads its answer": (self.leaving, 2),
                "Reloads the model": (self.reloading, 0.1),
            }
            senders = [self.send(kind, client, each_rate, seconds) for kind, (client, each_rate) in clients.items()]
            await asyncio.gather(self.watch_memory(seconds), *senders)
        for _, writer in self.idle_links:
            writer.close()
        return self.tally

"""Starts and stops the servers, on free ports of this machine."""

import http.client
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import strop

from bench.servers.messages import JSON_LENGTH, decode, encode_request
from bench.suite.model import Tensors

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[str]
    model: str
    port: int
    grpc_port: int = 0

    def url(self, *, grpc: bool = False) -> str:
        origin = f"grpc://{HOST}:{self.grpc_port}" if grpc else f"http://{HOST}:{self.port}"
        return f"{origin}/v2/models/{self.model}"

    def run(self, inputs: Tensors) -> Tensors:
        body, json_length = encode_request(inputs)
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=60)) as connection:
            connection.request("POST", f"/v2/models/{self.model}/infer", body, {JSON_LENGTH: str(json_length)})
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"HTTP {response.status}: {response.read()!r}")
            return decode("outputs", response.read(), int(response.headers[JSON_LENGTH]))[0]


@contextmanager
def _running(
    command: Sequence[object], readies: int = 1, descriptors: Sequence[int] = (), **variables: str
) -> Iterator[tuple[subprocess.Popen[str], list[str]]]:
    """Yields the process and its lines, once `readies` of them say "ready"."""
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        text=True,
        pass_fds=descriptors,
        env={**os.environ, **variables},
    ) as process:
        try:
            assert process.stdout is not None
            lines: list[str] = []
            while "".join(lines).count("ready") < readies:
                lines.append(process.stdout.readline())
                if not lines[-1]:
                    raise RuntimeError(f"{command[0]} did not start")
            yield process, lines
        finally:
            process.terminate()


@contextmanager
def strop_server(path: Path, model: str, *options: object) -> Iterator[Server]:
    command = [strop.prefix() / "bin" / "strop", "serve", path, "--port", 0, "--grpc-port", 0, *options]
    with _running(command) as (process, lines):
        yield Server(process, model, *(int(line.rpartition(":")[2]) for line in lines[:2]))


@dataclass(frozen=True)
class Layout:
    """How the rival uses the cores."""

    processes: int = 1
    runs: int = 1
    """At once, in each process."""
    threads: int = 1
    """In each run."""
    spins: bool = True

    def __str__(self) -> str:
        return f"{self.processes} x {self.runs} x {self.threads}" + ("" if self.spins else ", no spinning")


@contextmanager
def rival_server(path: Path, layout: Layout) -> Iterator[Server]:
    with socket.create_server((HOST, 0), backlog=1024) as listener:
        # Connections inherit it. uvicorn does not set it on a socket that it is given.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, "-m", "uvicorn", "--factory", "bench.servers.fastapi_app:create"]
        command += ["--fd", str(listener.fileno()), "--workers", str(layout.processes), "--timeout-keep-alive", "300"]
        command += ["--loop", "uvloop", "--http", "httptools", "--log-level", "warning", "--no-access-log"]
        command += ["--no-proxy-headers", "--no-server-header", "--no-date-header"]
        settings = json.dumps({"model": str(path), **vars(layout)})
        with _running(command, layout.processes, [listener.fileno()], RIVAL_SETTINGS=settings) as (process, _):
            yield Server(process, path.stem, listener.getsockname()[1])

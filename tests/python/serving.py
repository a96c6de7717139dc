"""Starts `strop serve` for a test, on free ports of this machine."""

import contextlib
import dataclasses
import http.client
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from support import PROGRAM, parse
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype


@dataclasses.dataclass
class Served:
    process: subprocess.Popen
    log_path: Path
    http: str
    """Such as `127.0.0.1:40123`."""
    grpc: str | None

    @property
    def port(self):
        return int(self.http.rpartition(":")[2])

    def log(self):
        return self.log_path.read_text(errors="replace")

    def stop(self):
        """Drains the server, and returns its exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(30)


@contextlib.contextmanager
def serving(path, *options, grpc=False, env=None):
    """Yields once the models are ready. The server must end cleanly."""
    command = [PROGRAM, "serve", path, "--port", 0, *(["--grpc-port", 0] if grpc else []), *options]
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        environment = {**os.environ, **(env or {})}
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=log, env=environment)
        try:
            # It prints "listening on URL" for each port, and then "ready".
            addresses = {}
            while (line := process.stdout.readline().decode()).startswith("listening on "):
                scheme, address = line.split()[-1].split("://")
                addresses[scheme.removesuffix("s")] = address
            assert line == "ready\n", Path(log.name).read_text()
            served = Served(process, Path(log.name), addresses["http"], addresses.get("grpc"))
            yield served
            assert served.stop() == 0, served.log()
        finally:
            process.kill()
            process.wait()
            process.stdout.close()


def certificate(folder):
    """The paths of a self-signed certificate for this machine, and of its key."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-days",
        "2",
    ]
    command += ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


def add_model(repository, name, model, version=1, config=None):
    """Puts a model, or a graph in `onnx.parser` syntax, into a repository."""
    folder = repository / name / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(model) if isinstance(model, str) else model, folder / "new")
    (folder / "new").replace(folder / "model.onnx")
    if config is not None:
        (repository / name / "config.pbtxt").write_bytes(config.encode())
    return folder / "model.onnx"


def call(served, method, path, body=None, headers=None):
    """The status and the JSON or text of one request, on a connection of its own. A dict is sent as JSON."""
    with contextlib.closing(http.client.HTTPConnection(served.http, timeout=30)) as connection:
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        response = connection.getresponse()
        text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.getheader("Content-Type") else text


def request_of(**arrays):
    """The JSON of an inference."""
    return {
        "inputs": [
            {"name": name, "shape": x.shape, "datatype": np_to_triton_dtype(x.dtype), "data": x.ravel().tolist()}
            for name, x in arrays.items()
        ]
    }


def infer(served, model, **arrays):
    """The status, and the outputs by name or else the error."""
    status, answer = call(served, "POST", f"/v2/models/{model}/infer", request_of(**arrays))
    if status != 200:
        return status, answer["error"]
    return status, {
        each["name"]: np.array(each["data"], triton_to_np_dtype(each["datatype"])).reshape(each["shape"])
        for each in answer["outputs"]
    }


def statistics(served, model):
    return call(served, "GET", f"/v2/models/{model}/stats")[1]["model_stats"][0]


def metric(served, name):
    """The sum of a metric's samples."""
    lines = call(served, "GET", "/metrics")[1].splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith((name + "{", name + " ")))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

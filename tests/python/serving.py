"""Starts `strop serve` for a test, on free ports of this machine."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from support import PROGRAM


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

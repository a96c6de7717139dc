"""The job of `strop serve`."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING

from strop._core import Error
from strop._installation import prefix
from strop._measure import FilePath, ShapeRanges, range_arguments

if TYPE_CHECKING:
    from typing_extensions import Self

_ERROR = "strop: error: "


def _relay(log: IO[str], last_error: list[str]) -> None:
    with log:
        for line in log:
            if line.startswith(_ERROR):
                last_error.clear()
            if line.startswith(_ERROR) or (last_error and not line.startswith("strop: ")):
                last_error.append(line.removeprefix(_ERROR))
            sys.stderr.write(line)


def _drain(process: subprocess.Popen[str], owner: int) -> None:
    if os.getpid() == owner:  # The exit of a forked child must leave its parent's server alone.
        process.terminate()
        process.wait()


class Server:
    """A running `strop serve`. It drains and ends with `stop`, the `with` block, this object or the interpreter."""

    url: str
    """Such as `http://127.0.0.1:8000`."""
    grpc_url: str | None

    def __init__(self, arguments: Sequence[str], token: str | None) -> None:
        self._process = subprocess.Popen(
            [prefix() / "bin" / "strop", "serve", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=None if token is None else {**os.environ, "STROP_SERVE_TOKEN": token},
            encoding="utf-8",
        )
        self._stop = weakref.finalize(self, _drain, self._process, os.getpid())
        self._last_error: list[str] = []
        self._relay = threading.Thread(target=_relay, args=(self._process.stderr, self._last_error), daemon=True)
        self._relay.start()
        urls = {}
        assert self._process.stdout is not None
        with self._process.stdout as output:
            while (line := output.readline()).startswith("listening on "):
                url = line.split()[-1]
                urls[url.partition(":")[0].removesuffix("s")] = url
        if line != "ready\n":
            self.wait()
            raise Error("the server was stopped before it was ready")
        self.url, self.grpc_url = urls["http"], urls.get("grpc")

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])

    @property
    def grpc_port(self) -> int | None:
        return int(self.grpc_url.rpartition(":")[2]) if self.grpc_url else None

    @property
    def pid(self) -> int:
        return self._process.pid

    def reload(self) -> None:
        """Has the models loaded again, in the background. One that is broken leaves the old one serving."""
        self._process.send_signal(signal.SIGHUP)

    def wait(self) -> None:
        """Blocks until the server ends, and raises `Error` unless it ended cleanly."""
        status = self._process.wait()
        self._relay.join()
        if status != 0:
            cause = "".join(self._last_error).strip() if status > 0 else ""
            raise Error(cause or f"the server ended with status {status}")

    def stop(self) -> None:
        """Answers the requests under way, and ends the server."""
        self._stop()
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def serve(
    path: FilePath,
    *,
    host: str | None = None,
    port: int = 0,
    grpc_port: int | None = None,
    token: str | None = None,
    fallback: bool = True,
    shape_ranges: ShapeRanges = None,
    **options: FilePath | float | Sequence[FilePath] | None,
) -> Server:
    """Starts a server for a model or a repository in a process of its own, and returns once it is ready.

    Port 0 picks a free one. `options` are those of `strop serve`, such as `max_batch=8`, `recipe=path`,
    `model_control=True` or `plugin=[path]`. A time is a number of seconds, and a size one of megabytes.
    `fallback`, `max_device_memory`, which is in bytes, and `shape_ranges` are as for a `Session`.
    """
    arguments = [f"--shape-range={text}" for text in range_arguments(shape_ranges)]
    if not fallback:
        arguments.append("--no-fallback")
    for name, given in {"host": host, "port": port, "grpc_port": grpc_port, **options}.items():
        option = "--" + name.replace("_", "-")
        unit = "s" if name.endswith(("_wait", "_timeout")) and not isinstance(given, str) else ""
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                arguments.append(option)
            elif value is not None and value is not False:
                arguments += [option, os.fspath(value) if isinstance(value, os.PathLike) else f"{value}{unit}"]
    return Server([*arguments, os.path.abspath(path)], token)

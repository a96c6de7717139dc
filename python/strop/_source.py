"""Keeps a loaded model's files within reach, for pickling, without keeping large weights in memory twice."""

import contextlib
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

from strop._core import Error

MOST_BYTES_IN_MEMORY = 4 << 20
MOST_OPEN_FILES = 16
MODEL = ""

Files = dict[str, bytes]
"""The model under `MODEL`, and each file of external data under its location."""


class Source(Protocol):
    def read(self) -> Files: ...


def read_whole(descriptor: int) -> bytes:
    """Without a file position, which threads and forked children would share."""
    parts, offset = [], 0
    while part := os.pread(descriptor, min(max(os.fstat(descriptor).st_size - offset, 0), 1 << 30), offset):
        parts.append(part)
        offset += len(part)
    return b"".join(parts)


class InMemory:
    def __init__(self, files: Files) -> None:
        self._files = files

    def read(self) -> Files:
        return self._files


class Spilled:
    """A temporary file that has no name, so that nothing else can change it and nothing is left behind."""

    def __init__(self, files: Files) -> None:
        with tempfile.TemporaryFile() as file:
            pickle.dump(files, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    def read(self) -> Files:
        files: Files = pickle.loads(read_whole(self._descriptor))
        return files


class HeldFile:
    """A descriptor outlives deletion and replacement. A write in place cannot be undone, but it shows."""

    def __init__(self, path: str, keep_open: bool) -> None:
        self._path = os.path.abspath(path)
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if keep_open else None
        if self._descriptor is not None:
            weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]

    def _current_stamp(self) -> tuple[int, int, int]:
        status = os.stat(self._path if self._descriptor is None else self._descriptor)
        return status.st_size, status.st_mtime_ns, status.st_ino

    def read(self) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            content = Path(self._path).read_bytes() if self._descriptor is None else read_whole(self._descriptor)
            if self._current_stamp() == self._stamp:
                return content
        raise Error(
            f"'{self._path}' has been overwritten since the session loaded it, so the model cannot be read again. "
            "Pickle the session before that, or load it from bytes"
        )


class Held:
    def __init__(self, files: Mapping[str, HeldFile]) -> None:
        self._files = files

    def read(self) -> Files:
        return {location: file.read() for location, file in self._files.items()}


def keep_bytes(files: Files) -> Source:
    if sum(map(len, files.values())) > MOST_BYTES_IN_MEMORY:
        with contextlib.suppress(OSError):  # A read-only or full disk must not stop a model from loading.
            return Spilled(files)
    return InMemory(files)


def keep_files(model: HeldFile, data_files: Mapping[str, str]) -> Source:
    files = {MODEL: model}
    for location, path in data_files.items():
        files[location] = HeldFile(path, keep_open=len(files) < MOST_OPEN_FILES)
    held = Held(files)
    return held if sum(file.size for file in files.values()) > MOST_BYTES_IN_MEMORY else InMemory(held.read())


@contextlib.contextmanager
def loadable(files: Files) -> Iterator[bytes | str]:
    """The model's bytes, or if it has external data, a path that lasts as long as the context."""
    if len(files) == 1:
        yield files[MODEL]
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for location in files.keys() - {MODEL}:
            path = (folder / location).resolve()
            if folder not in path.parents:
                raise Error(f"the external data '{location}' cannot be moved: its path leaves the model's folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files[location])
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".onnx") as model:
            model.write(files[MODEL])
            model.flush()
            yield model.name

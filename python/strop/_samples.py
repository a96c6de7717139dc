"""Python's many ways to give samples, as one that can be read in any order."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any, Protocol

import numpy as np

from strop._core import Error


class CalibrationReader(Protocol):
    """ONNX Runtime's interface."""

    def get_next(self) -> Mapping[str, Any] | None: ...


Data = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any] | CalibrationReader | None


class Indexed(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def by_name(sample: Any) -> dict[str, Any]:
    """An array by itself is for the model's only input."""
    return dict(sample) if isinstance(sample, Mapping) else {"": sample}


class Listed:
    def __init__(self, samples: Indexed) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return by_name(self._samples[index])


class Stacked:
    """Arrays with samples along their first axis."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = dict(arrays)
        counts = {name: len(array) for name, array in self._arrays.items()}
        if len(set(counts.values())) > 1:
            raise Error(f"the inputs have different numbers of samples: {counts}")
        self._count = max(counts.values(), default=0)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {name: np.asarray(array[index]) for name, array in self._arrays.items()}


class Spooled:
    """What an iterable gave, kept in a file so that memory does not grow with it."""

    def __init__(self, samples: Iterable[Any], file: IO[bytes]) -> None:
        self._file = file
        self._offsets = []
        for sample in samples:
            self._offsets.append(file.tell())
            pickle.dump(by_name(sample), file, pickle.HIGHEST_PROTOCOL)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> Any:
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)


def drain(reader: CalibrationReader) -> Iterator[Mapping[str, Any]]:
    while (sample := reader.get_next()) is not None:
        yield sample


@contextmanager
def opened(data: Any) -> Iterator[Indexed | None]:
    """Gives None for a path and for no data, which the library handles."""
    if data is None or isinstance(data, str | os.PathLike):
        yield None
    elif isinstance(data, Mapping | np.ndarray):
        yield Stacked(by_name(data))
    elif isinstance(data, Sequence):
        yield Listed(data)
    else:
        with tempfile.TemporaryFile() as file:
            yield Spooled(drain(data) if hasattr(data, "get_next") else data, file)

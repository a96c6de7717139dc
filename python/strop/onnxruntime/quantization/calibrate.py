"""Where calibration's samples come from, and how ranges follow from them."""

import abc
import enum
from collections.abc import Iterator, Mapping
from typing import Any


class CalibrationMethod(enum.Enum):
    MinMax = 0
    Entropy = 1
    Percentile = 2
    Distribution = 3


class CalibrationDataReader(abc.ABC):
    """Any object with a `get_next` will do."""

    @abc.abstractmethod
    def get_next(self) -> Mapping[str, Any] | None:
        """The inputs of one run, or `None` after the last."""

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        return self

    def __next__(self) -> Mapping[str, Any]:
        if (sample := self.get_next()) is None:
            raise StopIteration
        return sample

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return (cls is CalibrationDataReader and callable(getattr(other, "get_next", None))) or NotImplemented

"""The types and forms that a caller can ask for."""

import enum


class QuantType(enum.Enum):
    QInt8 = 0
    QUInt8 = 1
    QFLOAT8E4M3FN = 2
    QInt16 = 3
    QUInt16 = 4
    QInt4 = 5
    QUInt4 = 6

    def __str__(self) -> str:
        return self.name

    @staticmethod
    def from_string(name: str) -> "QuantType":
        if name not in QuantType.__members__:
            raise ValueError(f"'{name}' is not a QuantType")
        return QuantType[name]


class QuantFormat(enum.Enum):
    QOperator = 0
    QDQ = 1

    def __str__(self) -> str:
        return self.name

    @staticmethod
    def from_string(name: str) -> "QuantFormat":
        if name not in QuantFormat.__members__:
            raise ValueError(f"'{name}' is not a QuantFormat")
        return QuantFormat[name]

"""The enums for types and formats, with ONNX Runtime's names and values."""

from __future__ import annotations

from enum import Enum
from typing import TypeVar

from qfuse._errors import InputError

__all__ = ["QuantFormat", "QuantType", "QuantizationMode"]

_Member = TypeVar("_Member", bound="NamedEnum")


class NamedEnum(Enum):
    def __str__(self) -> str:
        return self.name

    @classmethod
    def from_string(cls: type[_Member], name: str) -> _Member:
        if name not in cls.__members__:
            raise InputError(f"expected a {cls.__name__} ({', '.join(cls.__members__)}), found {name!r}")
        return cls[name]

    @classmethod
    def _of(cls: type[_Member], member: Enum | str) -> _Member:
        """Goes by the name, so that ONNX Runtime's own members serve too."""
        return cls.from_string(member.name if isinstance(member, Enum) else member)


class QuantType(NamedEnum):
    QInt8 = 0
    QUInt8 = 1
    QFLOAT8E4M3FN = 2
    QInt16 = 3
    QUInt16 = 4
    QInt4 = 5
    QUInt4 = 6


class QuantFormat(NamedEnum):
    QOperator = 0
    QDQ = 1


class QuantizationMode(NamedEnum):
    IntegerOps = 0
    QLinearOps = 1

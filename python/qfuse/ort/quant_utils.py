"""The enums for types, formats and methods, with ONNX Runtime's names and values, and its way to load a model."""

from __future__ import annotations

import os
from enum import Enum
from typing import Any, TypeVar

from qfuse._errors import InputError
from qfuse._model import PathLike
from qfuse.ort._table import write_calibration_table

__all__ = ["QuantFormat", "QuantType", "QuantizationMode", "load_model_with_shape_infer", "write_calibration_table"]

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

    @property
    def tensor_type(self) -> int:
        """The element type's number in ONNX."""
        return (3, 2, 17, 5, 4, 22, 21)[self.value]


class QuantFormat(NamedEnum):
    QOperator = 0
    QDQ = 1


class QuantizationMode(NamedEnum):
    IntegerOps = 0
    QLinearOps = 1


class CalibrationMethod(NamedEnum):
    MinMax = 0
    Entropy = 1
    Percentile = 2
    Distribution = 3


def load_model_with_shape_infer(model_path: PathLike) -> Any:
    """The file as an onnx.ModelProto. qfuse infers shapes whenever it quantizes."""
    import onnx

    return onnx.load(os.fspath(model_path))

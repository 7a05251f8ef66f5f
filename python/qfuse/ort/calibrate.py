"""Calibration methods, and the reader of calibration data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from qfuse.ort.quant_utils import NamedEnum

__all__ = ["CalibrationDataReader", "CalibrationMethod"]


class CalibrationMethod(NamedEnum):
    MinMax = 0
    Entropy = 1
    Percentile = 2
    Distribution = 3


class CalibrationDataReader(ABC):
    """Any object with `get_next` counts as one."""

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return (cls is CalibrationDataReader and callable(getattr(other, "get_next", None))) or NotImplemented

    @abstractmethod
    def get_next(self) -> dict[str, Any] | None:
        """Arrays by input name, or None after the last sample."""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self

    def __next__(self) -> dict[str, Any]:
        sample = self.get_next()
        if not sample:
            raise StopIteration
        return sample

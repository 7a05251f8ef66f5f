"""What a calibrator computes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

import qfuse
from qfuse.ort import _ranges
from qfuse.ort._configs import StaticQuantConfig
from qfuse.ort._table import bounds_of


@dataclass(kw_only=True)
class TensorData:
    lowest: Any
    highest: Any

    @property
    def range_value(self) -> tuple[Any, Any]:
        return self.lowest, self.highest


class TensorsData(Mapping[str, TensorData]):
    """Ranges by the tensor's name."""

    def __init__(self, calibration_method: Enum | None, data: Mapping[str, Any]) -> None:
        self.calibration_method = calibration_method
        self.data = {name: _tensor_data(value) for name, value in data.items()}

    def __getitem__(self, name: str) -> TensorData:
        return self.data[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.data[name] = _tensor_data(value)

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)


class Calibration(TensorsData):
    """Carries the samples to the quantizer. Most scripts only pass it on, so ranges are measured when first read."""

    def __init__(self, model: qfuse.Model, config: StaticQuantConfig) -> None:
        self.calibration_method = config.calibrate_method
        self.config = config
        self._model = model
        self._measured: dict[str, tuple[float, float]] = {}

    @cached_property
    def data(self) -> dict[str, TensorData]:  # type: ignore[override]
        data = {name: _tensor_data(each) for name, each in _ranges.measure(self._model, self.config).items()}
        self._measured = {name: bounds_of(value) for name, value in data.items()}
        return data

    def overrides(self) -> dict[str, list[dict[str, float]]]:
        """The ranges that the script has changed, as TensorQuantOverrides."""
        current = {name: bounds_of(value) for name, value in vars(self).get("data", {}).items()}
        changed = {name: bounds for name, bounds in current.items() if bounds != self._measured.get(name)}
        return {name: [{"rmin": lowest, "rmax": highest}] for name, (lowest, highest) in changed.items()}


def _tensor_data(value: Any) -> TensorData:
    lowest, highest = bounds_of(value)
    return TensorData(lowest=np.float32(lowest), highest=np.float32(highest))

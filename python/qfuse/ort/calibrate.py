"""The reader of calibration data, and calibrators for scripts that calibrate and quantize in two steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

import qfuse
from qfuse._data import Arrays, as_array
from qfuse._model import ModelLike, PathLike
from qfuse.ort import _translate
from qfuse.ort._configs import StaticQuantConfig
from qfuse.ort._tensors_data import Calibration, TensorData, TensorsData
from qfuse.ort.quant_utils import CalibrationMethod

__all__ = [
    "CalibraterBase",
    "CalibrationDataReader",
    "CalibrationMethod",
    "DistributionCalibrater",
    "EntropyCalibrater",
    "MinMaxCalibrater",
    "PercentileCalibrater",
    "TensorData",
    "TensorsData",
    "create_calibrator",
]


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


class CalibraterBase:
    """Keeps the samples, since qfuse does more with them than with ranges. Its method is qfuse's default."""

    _method: CalibrationMethod | None = None

    def __init__(
        self,
        model_path: ModelLike,
        op_types_to_calibrate: Iterable[str] | None = None,
        augmented_model_path: PathLike | None = None,
        *,
        use_external_data_format: bool = False,
        **arguments: Any,
    ) -> None:
        self.augmented_model_path = augmented_model_path
        self.use_external_data_format = use_external_data_format
        self.execution_providers: Sequence[Any] | None = None
        self._model = qfuse.Model(model_path)
        self._ops = list(op_types_to_calibrate or ())
        self._extras = _translate.calibrator_extras(arguments)
        self._samples: list[Arrays] = []

    def set_execution_providers(self, execution_providers: Sequence[Any] | None = None) -> None:
        self.execution_providers = execution_providers

    def augment_graph(self) -> None:
        """Writes the model where the script asked for it. Readers open that file to learn the inputs."""
        if self.augmented_model_path is not None:
            self._model.save(self.augmented_model_path, external_data=self.use_external_data_format)

    def collect_data(self, data_reader: CalibrationDataReader) -> None:
        while sample := data_reader.get_next():
            # A copy, since a reader may fill the same array again.
            self._samples.append({name: as_array(value).copy() for name, value in sample.items()})

    def clear_collected_data(self) -> None:
        self._samples = []

    def compute_data(self) -> TensorsData:
        """For a quantizer's `tensors_range`, or for write_calibration_table."""
        if not self._samples:
            raise qfuse.InputError("no data is collected: call collect_data with a reader that has samples")
        config = StaticQuantConfig(
            list(self._samples),
            calibrate_method=self._method,
            op_types_to_quantize=self._ops,
            calibration_providers=self.execution_providers,
            extra_options=self._extras,
        )
        return Calibration(self._model, config)

    compute_range = compute_data


class MinMaxCalibrater(CalibraterBase):
    _method = CalibrationMethod.MinMax


class EntropyCalibrater(CalibraterBase):
    _method = CalibrationMethod.Entropy


class PercentileCalibrater(CalibraterBase):
    _method = CalibrationMethod.Percentile


class DistributionCalibrater(CalibraterBase):
    _method = CalibrationMethod.Distribution


_CALIBRATORS = {
    kind._method: kind
    for kind in (CalibraterBase, MinMaxCalibrater, EntropyCalibrater, PercentileCalibrater, DistributionCalibrater)
}


def create_calibrator(
    model: ModelLike,
    op_types_to_calibrate: Iterable[str] | None = None,
    augmented_model_path: PathLike | None = None,
    calibrate_method: Enum | None = None,
    use_external_data_format: bool = False,
    providers: Sequence[Any] | None = None,
    extra_options: Mapping[str, Any] | None = None,
) -> CalibraterBase:
    """Call `collect_data(reader)`, as often as you like, and then `compute_data()`."""
    calibrator = _CALIBRATORS[None if calibrate_method is None else CalibrationMethod._of(calibrate_method)](
        model,
        op_types_to_calibrate,
        augmented_model_path,
        use_external_data_format=use_external_data_format,
        **(extra_options or {}),
    )
    calibrator.set_execution_providers(providers)
    calibrator.augment_graph()
    return calibrator

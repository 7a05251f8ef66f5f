"""The class behind quantize_dynamic and the QOperator format, which scripts also use directly."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import Enum
from typing import TYPE_CHECKING, Any

import qfuse
from qfuse._errors import warn
from qfuse.ort import _jobs
from qfuse.ort._configs import DynamicQuantConfig, StaticQuantConfig
from qfuse.ort._holder import ModelHolder
from qfuse.ort._tensors_data import Calibration
from qfuse.ort.quant_utils import QuantFormat, QuantizationMode, QuantType

if TYPE_CHECKING:
    import onnx

__all__ = ["ONNXQuantizer"]


class ONNXQuantizer:
    """Call `quantize_model()`, then `model.save_model_to_file(path)`."""

    _format = QuantFormat.QOperator

    def __init__(
        self,
        model: qfuse.ModelLike,
        per_channel: bool | None,
        reduce_range: bool | None,
        mode: Enum,
        static: bool,
        weight_qType: Enum | int | None,
        activation_qType: Enum | int | None,
        tensors_range: Mapping[str, Any] | None,
        nodes_to_quantize: Iterable[str] | None,
        nodes_to_exclude: Iterable[str] | None,
        op_types_to_quantize: Iterable[str] | None,
        extra_options: Mapping[str, Any] | None = None,
    ) -> None:
        if (QuantizationMode._of(mode) is QuantizationMode.QLinearOps) != bool(static):
            warn(f"mode={mode} has no effect with static={static}")
        self.model = ModelHolder(qfuse.Model(model))
        self._activation_type = _quant_type(activation_qType)
        arguments: dict[str, Any] = {
            "weight_type": _quant_type(weight_qType),
            "op_types_to_quantize": op_types_to_quantize,
            "nodes_to_quantize": nodes_to_quantize,
            "nodes_to_exclude": nodes_to_exclude,
            "per_channel": per_channel,
            "reduce_range": reduce_range,
        }
        self._config: StaticQuantConfig | DynamicQuantConfig
        if not static:
            if tensors_range is not None:
                warn("tensors_range has no effect with static=False")
            self._config = DynamicQuantConfig(extra_options=extra_options, **arguments)
        elif isinstance(tensors_range, Calibration):
            extras = {**(tensors_range.config.extra_options or {}), **(extra_options or {})}
            extras["TensorQuantOverrides"] = {**tensors_range.overrides(), **(extras.get("TensorQuantOverrides") or {})}
            arguments.update(quant_format=self._format, activation_type=self._activation_type, extra_options=extras)
            self._config = replace(tensors_range.config, **arguments)
        else:
            raise qfuse.UnsupportedError(
                "tensors_range: qfuse needs the samples, so pass what compute_data() of qfuse.ort's calibrator gave, "
                f"whose entries you may change; found {type(tensors_range).__name__}"
            )

    def quantize_model(self) -> onnx.ModelProto:
        """Replaces `model` with the quantized one."""
        source = self.model._current()
        if isinstance(self._config, StaticQuantConfig):
            self.model = ModelHolder(_jobs.static(source, self._config))
        else:
            self.model = ModelHolder(_jobs.dynamic(source, self._config, self._activation_type))
        return self.model.model


def _quant_type(given: Enum | int | None) -> Enum | None:
    """These classes also take ONNX's number for a type. Old scripts pass a bool, which meant uint8 either way."""
    if isinstance(given, bool):
        return QuantType.QUInt8
    if not isinstance(given, int):
        return given
    for member in QuantType:
        if member.tensor_type == given:
            return member
    raise qfuse.InputError(f"expected a QuantType or its tensor_type, found {given}")

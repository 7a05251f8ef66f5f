"""Weight-only quantization in blocks. None stands for qfuse's default."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any

import qfuse
from qfuse._errors import warn
from qfuse._model import ModelLike
from qfuse.ort import _jobs, _translate
from qfuse.ort._graph import nodes_in
from qfuse.ort._holder import ModelHolder
from qfuse.ort.quant_utils import QuantFormat

__all__ = [
    "DefaultWeightOnlyQuantConfig",
    "GPTQWeightOnlyQuantConfig",
    "HQQWeightOnlyQuantConfig",
    "KQuantWeightOnlyQuantConfig",
    "MatMulNBitsQuantizer",
    "QuantFormat",
    "RTNWeightOnlyQuantConfig",
    "WeightOnlyQuantConfig",
]

_DEFAULT_BLOCK_SIZE = 32
_WRITTEN_ACCURACY_LEVEL = 4


@dataclass
class WeightOnlyQuantConfig:
    """What a config sets wins over the quantizer's own arguments."""


@dataclass
class DefaultWeightOnlyQuantConfig(WeightOnlyQuantConfig):
    block_size: int | None = None
    is_symmetric: bool | None = None
    accuracy_level: int | None = None
    quant_format: Enum | None = None
    op_types_to_quantize: Iterable[str] | None = None
    quant_axes: Any = None
    bits: int | None = None
    channel_wised_quantize: bool | None = None


@dataclass
class RTNWeightOnlyQuantConfig(WeightOnlyQuantConfig):
    ratios: Any = None
    quant_format: Enum | None = None
    op_types_to_quantize: Iterable[str] | None = None
    customized_weight_config: Any = None


class KQuantWeightOnlyQuantConfig(RTNWeightOnlyQuantConfig):
    """qfuse's own search for scales stands in for the algorithm."""


@dataclass
class HQQWeightOnlyQuantConfig(WeightOnlyQuantConfig):
    """qfuse's own search for scales stands in for the algorithm."""

    block_size: int | None = None
    bits: int | None = None
    axis: int | None = None
    quant_format: Enum | None = None
    op_types_to_quantize: Iterable[str] | None = None
    quant_axes: Any = None


@dataclass
class GPTQWeightOnlyQuantConfig(WeightOnlyQuantConfig):
    """Fits the weights to the reader's samples."""

    calibration_data_reader: Any = None
    percdamp: float | None = None
    block_size: int | None = None
    actorder: bool | None = None
    mse: bool | None = None
    perchannel: bool | None = None
    quant_format: Enum | None = None
    op_types_to_quantize: Iterable[str] | None = None


class MatMulNBitsQuantizer:
    """Call `process()`, then `model.save_model_to_file(path)`."""

    def __init__(
        self,
        model: ModelLike,
        bits: int | None = None,
        block_size: int | None = None,
        is_symmetric: bool | None = None,
        accuracy_level: int | None = None,
        nodes_to_exclude: Iterable[str] | None = None,
        nodes_to_include: Iterable[str] | None = None,
        quant_format: Enum | None = None,
        op_types_to_quantize: Iterable[str] | None = None,
        quant_axes: Any = None,
        channel_wised_quantize: bool | None = None,
        algo_config: WeightOnlyQuantConfig | None = None,
    ) -> None:
        self.model = ModelHolder(qfuse.Model(model))
        self._arguments: dict[str, Any] = {
            "bits": bits,
            "block_size": block_size,
            "is_symmetric": is_symmetric,
            "accuracy_level": accuracy_level,
            "nodes_to_exclude": nodes_to_exclude,
            "nodes_to_include": nodes_to_include,
            "quant_format": quant_format,
            "op_types_to_quantize": op_types_to_quantize,
            "quant_axes": quant_axes,
            "channel_wised_quantize": channel_wised_quantize,
        }
        if algo_config is None:
            return
        if not isinstance(algo_config, WeightOnlyQuantConfig):
            raise TypeError(f"algo_config: expected one of qfuse.ort's config classes, found {type(algo_config)}")
        if isinstance(algo_config, HQQWeightOnlyQuantConfig | KQuantWeightOnlyQuantConfig):
            warn(f"{type(algo_config).__name__}'s algorithm is not implemented: qfuse searches scales in its own way")
        self._arguments.update(_translate.given({f.name: getattr(algo_config, f.name) for f in fields(algo_config)}))

    def process(self) -> None:
        """Replaces `model` with the quantized one."""
        arguments = _translate.given(self._arguments)
        data = arguments.pop("calibration_data_reader", None)
        accuracy_level = arguments.pop("accuracy_level", None)
        options = _take_options(arguments)
        if dict(arguments.pop("quant_axes", ())).items() - {("MatMul", 0), ("Gather", 1)}:
            warn("quant_axes is not implemented: blocks run along a MatMul's inputs and a table's rows")
        for name, value in arguments.items():
            if value:
                warn(f"{name}={value!r} is not implemented, and has no effect")
        model = self.model._current()
        self.model = ModelHolder(_jobs.run(model, model, data, options))
        if accuracy_level is None and options["weights"] != "int4":
            accuracy_level = 0  # beside 8-bit weights, rounding the input would double the error
        if accuracy_level not in (None, _WRITTEN_ACCURACY_LEVEL):
            _set_accuracy_level(self.model.model.graph, accuracy_level)


def _take_options(arguments: dict[str, Any]) -> _translate.Options:
    bits = arguments.pop("bits", 4)
    is_symmetric = arguments.pop("is_symmetric", True)
    if bits == 4 and not is_symmetric:
        warn("is_symmetric=False is not implemented for 4 bits: the weights get no zero points")
    return {
        "mode": "weights",
        "weights": "uint8" if bits == 8 and not is_symmetric else f"int{bits}",
        "block_size": arguments.pop("block_size", _DEFAULT_BLOCK_SIZE),
        "format": _translate.format_name(arguments.pop("quant_format", QuantFormat.QOperator)),
        "include_ops": list(arguments.pop("op_types_to_quantize", None) or ["MatMul"]),
        "include": list(arguments.pop("nodes_to_include", ())),
        "exclude": list(arguments.pop("nodes_to_exclude", ())),
    }


def _set_accuracy_level(graph: Any, level: int) -> None:
    for node in nodes_in(graph):
        for attribute in node.attribute:
            if node.op_type == "MatMulNBits" and attribute.name == "accuracy_level":
                attribute.i = level

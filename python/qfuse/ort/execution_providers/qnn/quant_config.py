"""The config for QNN."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from qfuse._errors import warn
from qfuse._model import ModelLike
from qfuse.ort.quantize import StaticQuantConfig, get_qdq_config

__all__ = ["get_qnn_qdq_config"]


def get_qnn_qdq_config(
    model_input: ModelLike,
    calibration_data_reader: Any,
    calibrate_method: Enum | None = None,
    activation_type: Enum | None = None,
    weight_type: Enum | None = None,
    per_channel: bool | None = None,
    init_overrides: Mapping[str, list[dict[str, Any]]] | None = None,
    add_qtype_converts: bool = True,
    activation_symmetric: bool | None = None,
    weight_symmetric: bool | None = None,
    keep_removable_activations: bool | None = None,
    stride: int | None = None,
    calibration_providers: Sequence[Any] | None = None,
    op_types_to_quantize: list[str] | None = None,
    nodes_to_exclude: list[str] | None = None,
) -> StaticQuantConfig:
    """The target is among the extra options, since scripts pass a config's attributes to quantize_static."""
    if not add_qtype_converts:
        warn("add_qtype_converts=False has no effect: types are converted wherever they change")
    return get_qdq_config(
        model_input,
        calibration_data_reader,
        calibrate_method=calibrate_method,
        activation_type=activation_type,
        weight_type=weight_type,
        activation_symmetric=activation_symmetric,
        weight_symmetric=weight_symmetric,
        per_channel=per_channel,
        keep_removable_activations=keep_removable_activations,
        tensor_quant_overrides=init_overrides,
        calibration_providers=calibration_providers,
        op_types_to_quantize=op_types_to_quantize,
        nodes_to_exclude=nodes_to_exclude,
        extra_options={"Target": "qnn", "CalibStridedMinMax": stride},
    )

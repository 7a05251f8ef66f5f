"""Static and dynamic quantization. Arguments have ONNX Runtime's names and order; None stands for qfuse's default."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any

from qfuse._model import ModelLike, PathLike
from qfuse.ort import _jobs, _translate
from qfuse.ort._configs import DynamicQuantConfig, StaticQuantConfig
from qfuse.ort._graph import graph_of, name_of
from qfuse.ort.matmul_nbits_quantizer import MatMulNBitsQuantizer, WeightOnlyQuantConfig
from qfuse.ort.quant_utils import QuantFormat, QuantizationMode, QuantType

__all__ = [
    "DynamicQuantConfig",
    "QuantFormat",
    "QuantType",
    "QuantizationMode",
    "StaticQuantConfig",
    "get_qdq_config",
    "quantize",
    "quantize_dynamic",
    "quantize_static",
]


def quantize_static(
    model_input: ModelLike,
    model_output: PathLike,
    calibration_data_reader: Any = None,
    quant_format: Enum | None = None,
    op_types_to_quantize: Iterable[str] | None = None,
    per_channel: bool | None = None,
    reduce_range: bool | None = None,
    activation_type: Enum | None = None,
    weight_type: Enum | None = None,
    nodes_to_quantize: Iterable[str] | None = None,
    nodes_to_exclude: Iterable[str] | None = None,
    use_external_data_format: bool = False,
    calibrate_method: Enum | None = None,
    calibration_providers: Sequence[Any] | None = None,
    extra_options: Mapping[str, Any] | None = None,
    calibration_cache_path: PathLike | None = None,
    *,
    optimize_model: bool | None = None,
) -> None:
    """Calibrates on the reader's samples, and writes a model with quantized activations."""
    config = StaticQuantConfig(
        calibration_data_reader,
        calibrate_method=calibrate_method,
        quant_format=quant_format,
        activation_type=activation_type,
        weight_type=weight_type,
        op_types_to_quantize=op_types_to_quantize,
        nodes_to_quantize=nodes_to_quantize,
        nodes_to_exclude=nodes_to_exclude,
        per_channel=per_channel,
        reduce_range=reduce_range,
        calibration_providers=calibration_providers,
        extra_options=extra_options,
    )
    _jobs.static(model_input, config, calibration_cache_path).save(model_output, external_data=use_external_data_format)


def quantize_dynamic(
    model_input: ModelLike,
    model_output: PathLike,
    op_types_to_quantize: Iterable[str] | None = None,
    per_channel: bool | None = None,
    reduce_range: bool | None = None,
    weight_type: Enum | None = None,
    nodes_to_quantize: Iterable[str] | None = None,
    nodes_to_exclude: Iterable[str] | None = None,
    use_external_data_format: bool = False,
    extra_options: Mapping[str, Any] | None = None,
    *,
    optimize_model: bool | None = None,
    activation_type: Enum | None = None,
) -> None:
    """Writes a model with integer weights, whose activations are quantized at run time."""
    config = DynamicQuantConfig(
        weight_type,
        op_types_to_quantize=op_types_to_quantize,
        nodes_to_quantize=nodes_to_quantize,
        nodes_to_exclude=nodes_to_exclude,
        per_channel=per_channel,
        reduce_range=reduce_range,
        extra_options=extra_options,
    )
    _jobs.dynamic(model_input, config, activation_type).save(model_output, external_data=use_external_data_format)


def quantize(
    model_input: ModelLike,
    model_output: PathLike,
    quant_config: StaticQuantConfig | DynamicQuantConfig | WeightOnlyQuantConfig,
) -> None:
    """Quantizes in the way that the config's class stands for."""
    if isinstance(quant_config, WeightOnlyQuantConfig):
        quantizer = MatMulNBitsQuantizer(model_input, algo_config=quant_config)
        quantizer.process()
        quantizer.model.save_model_to_file(model_output)
    elif isinstance(quant_config, StaticQuantConfig):
        _jobs.static(model_input, quant_config).save(model_output, external_data=quant_config.use_external_data_format)
    elif isinstance(quant_config, DynamicQuantConfig):
        _jobs.dynamic(model_input, quant_config).save(model_output, external_data=quant_config.use_external_data_format)
    else:
        raise TypeError(f"quant_config: expected one of qfuse.ort's config classes, found {type(quant_config)}")


def get_qdq_config(
    model_input: ModelLike,
    calibration_data_reader: Any,
    calibrate_method: Enum | None = None,
    calibrate_args: Mapping[str, Any] | None = None,
    activation_type: Enum | None = None,
    weight_type: Enum | None = None,
    activation_symmetric: bool | None = None,
    weight_symmetric: bool | None = None,
    per_channel: bool | None = None,
    reduce_range: bool | None = None,
    keep_removable_activations: bool | None = None,
    min_real_range: float | None = None,
    tensor_quant_overrides: Mapping[str, list[dict[str, Any]]] | None = None,
    calibration_providers: Sequence[Any] | None = None,
    op_types_to_quantize: list[str] | None = None,
    nodes_to_exclude: list[str] | Callable[[Any, Any], bool] | None = None,
    extra_options: Mapping[str, Any] | None = None,
) -> StaticQuantConfig:
    """A config for the QDQ format. `nodes_to_exclude` may be a predicate of the model and a node."""
    if callable(nodes_to_exclude):
        model = graph_of(model_input)
        nodes_to_exclude = [name_of(node) for node in model.graph.node if nodes_to_exclude(model, node)]
    extras = {
        "ActivationSymmetric": activation_symmetric,
        "WeightSymmetric": weight_symmetric,
        "QDQKeepRemovableActivations": keep_removable_activations,
        "MinimumRealRange": min_real_range,
        "TensorQuantOverrides": tensor_quant_overrides,
        **_translate.calibrator_extras(calibrate_args),
        **(extra_options or {}),
    }
    return StaticQuantConfig(
        calibration_data_reader,
        calibrate_method=calibrate_method,
        quant_format=QuantFormat.QDQ,
        activation_type=activation_type,
        weight_type=weight_type,
        op_types_to_quantize=op_types_to_quantize,
        nodes_to_exclude=nodes_to_exclude,
        per_channel=per_channel,
        reduce_range=reduce_range,
        calibration_providers=calibration_providers,
        extra_options=_translate.given(extras),
    )

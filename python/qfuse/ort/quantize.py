"""Static and dynamic quantization. Arguments have ONNX Runtime's names and order; None stands for qfuse's default."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import Enum
from pathlib import Path
from typing import Any

import qfuse
from qfuse._errors import warn
from qfuse._model import ModelLike, PathLike
from qfuse.ort import _translate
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

_CALIBRATE_ARGS = {
    "symmetric": "CalibTensorRangeSymmetric",
    "moving_average": "CalibMovingAverage",
    "averaging_constant": "CalibMovingAverageConstant",
    "max_intermediate_outputs": "CalibMaxIntermediateOutputs",
    "percentile": "CalibPercentile",
}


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
    """Calibrates on the reader's samples, and writes a model with integer activations."""
    options = {
        "mode": "static",
        "format": _translate.format_name(quant_format),
        "activations": _translate.type_name(activation_type),
        "method": _translate.method_name(calibrate_method),
        **_translate.weight_options(weight_type, per_channel, reduce_range),
        **_translate.selection(model_input, op_types_to_quantize, nodes_to_quantize, nodes_to_exclude),
    }
    extras = dict(extra_options or {})
    if extras.get("CalibStridedMinMax") and hasattr(calibration_data_reader, "set_range"):
        calibration_data_reader.set_range(0, len(calibration_data_reader))
    _translate.take_static_extras(extras, options)
    _translate.warn_of_extras(extras, options)

    model = qfuse.Model(model_input)
    data = _calibration_data(model, calibration_data_reader, calibration_providers, calibration_cache_path)
    result = _translate.quantize_leniently(model_input, model, data, options)
    result.model.save(model_output, external_data=use_external_data_format)


def _calibration_data(model: qfuse.Model, reader: Any, providers: Sequence[Any] | None, cache: PathLike | None) -> Any:
    """The reader itself where that is possible, since samples allow more than statistics do."""
    if cache is not None and Path(cache).exists():
        return qfuse.Statistics.load(cache)
    if reader is None:
        raise qfuse.InputError("quantize_static needs calibration_data_reader, or a calibration_cache_path that exists")
    if _needs_onnxruntime(model, providers):
        statistics = qfuse.calibrate(model, reader, engine="onnxruntime", providers=providers)
    elif cache is not None:
        statistics = qfuse.calibrate(model, reader)
    else:
        return reader
    if cache is not None:
        statistics.save(cache)
    return statistics


def _needs_onnxruntime(model: qfuse.Model, providers: Sequence[Any] | None) -> bool:
    if any(provider != "CPUExecutionProvider" for provider in providers or ()):
        return True
    try:
        qfuse.Session(model)
    except qfuse.UnsupportedError as error:
        warn(f"calibrating through ONNX Runtime, because of this: {error}")
        return True
    return False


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
    ops = list(op_types_to_quantize or ())
    if "MatMul" in ops:
        ops.append("Gemm")  # ONNX Runtime has made a MatMul of each Gemm by the time it reads this list
    if _translate.type_name(activation_type) not in (None, "uint8"):
        warn("activation_type has no effect: dynamic activations are uint8")
    options = {
        "mode": "dynamic",
        **_translate.weight_options(weight_type, per_channel, reduce_range),
        **_translate.selection(model_input, ops, nodes_to_quantize, nodes_to_exclude),
    }
    _translate.warn_of_extras(extra_options or {}, options)
    result = _translate.quantize_leniently(model_input, qfuse.Model(model_input), None, options)
    result.model.save(model_output, external_data=use_external_data_format)


class _Config:
    """Scripts add to a config's lists and options after making it, so those are never None."""

    def __post_init__(self) -> None:
        for name, kind in (("nodes_to_quantize", list), ("nodes_to_exclude", list), ("extra_options", dict)):
            setattr(self, name, kind(getattr(self, name) or ()))


@dataclass
class StaticQuantConfig(_Config):
    """The arguments of quantize_static, for `quantize`."""

    calibration_data_reader: Any
    calibrate_method: Enum | None = None
    quant_format: Enum | None = None
    activation_type: Enum | None = None
    weight_type: Enum | None = None
    op_types_to_quantize: list[str] | None = None
    nodes_to_quantize: list[str] | None = None
    nodes_to_exclude: list[str] | None = None
    per_channel: bool | None = None
    reduce_range: bool | None = None
    use_external_data_format: bool = False
    calibration_providers: Sequence[Any] | None = None
    extra_options: dict[str, Any] | None = None


@dataclass
class DynamicQuantConfig(_Config):
    """The arguments of quantize_dynamic, for `quantize`."""

    weight_type: Enum | None = None
    op_types_to_quantize: list[str] | None = None
    nodes_to_quantize: list[str] | None = None
    nodes_to_exclude: list[str] | None = None
    per_channel: bool | None = None
    reduce_range: bool | None = None
    use_external_data_format: bool = False
    extra_options: dict[str, Any] | None = None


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
    elif isinstance(quant_config, StaticQuantConfig | DynamicQuantConfig):
        arguments = {field.name: getattr(quant_config, field.name) for field in fields(quant_config)}
        if isinstance(quant_config, StaticQuantConfig):
            quantize_static(model_input, model_output, **arguments)
        else:
            quantize_dynamic(model_input, model_output, **arguments)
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
        model = _translate.graph_of(model_input)
        nodes_to_exclude = [node.name or node.output[0] for node in model.graph.node if nodes_to_exclude(model, node)]
    extras = {
        "ActivationSymmetric": activation_symmetric,
        "WeightSymmetric": weight_symmetric,
        "QDQKeepRemovableActivations": keep_removable_activations,
        "MinimumRealRange": min_real_range,
        "TensorQuantOverrides": tensor_quant_overrides,
        **{_CALIBRATE_ARGS.get(key, key): value for key, value in (calibrate_args or {}).items()},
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
        extra_options={key: value for key, value in extras.items() if value is not None},
    )

"""Runs qfuse.quantize for a config."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import qfuse
from qfuse._errors import warn
from qfuse._model import ModelLike, PathLike
from qfuse.ort import _translate
from qfuse.ort._configs import DynamicQuantConfig, StaticQuantConfig
from qfuse.ort._graph import graph_of, name_of, nodes_in

_CPU = "CPUExecutionProvider"


def static(source: ModelLike, config: StaticQuantConfig, cache: PathLike | None = None) -> qfuse.Model:
    options = static_options(source, config)
    reader = config.calibration_data_reader
    if (config.extra_options or {}).get("CalibStridedMinMax") and hasattr(reader, "set_range"):
        reader.set_range(0, len(reader))
    model = qfuse.Model(source)
    data = _calibration_data(model, reader, options["target"], config.calibration_providers, cache)
    return run(source, model, data, options)


def static_options(source: ModelLike, config: StaticQuantConfig) -> _translate.Options:
    extras = dict(config.extra_options or {})
    options = {
        "mode": "static",
        "format": _translate.format_name(config.quant_format),
        "activations": _translate.type_name(config.activation_type),
        "method": _translate.method_name(config.calibrate_method),
        **_translate.weight_options(config.weight_type, config.per_channel, config.reduce_range),
        **_translate.selection(
            source,
            config.op_types_to_quantize,
            config.nodes_to_quantize,
            config.nodes_to_exclude,
            extras.pop("EnableSubgraph", True),
        ),
    }
    if "float8" in (options["weights"], options["activations"]):  # kernels take it for both operands or for neither
        options.update({key: options[key] or "float8" for key in ("weights", "activations")})
    elif config.calibrate_method is not None and options["method"] is None:
        warn("calibrate_method=Distribution has no effect without float8: ranges are chosen from the data")
    _translate.take_static_extras(extras, options)
    _translate.warn_of_extras(extras, options)
    return options


def dynamic(source: ModelLike, config: DynamicQuantConfig, activation_type: Enum | None = None) -> qfuse.Model:
    ops = list(config.op_types_to_quantize or ())
    if "MatMul" in ops:
        ops.append("Gemm")  # ONNX Runtime has made a MatMul of each Gemm by the time it reads this list
    if _translate.type_name(activation_type) not in (None, "uint8"):
        warn("activation_type has no effect: dynamic activations are uint8")
    extras = dict(config.extra_options or {})
    subgraphs = extras.pop("EnableSubgraph", True)
    options = {
        "mode": "dynamic",
        **_translate.weight_options(config.weight_type, config.per_channel, config.reduce_range),
        **_translate.selection(source, ops, config.nodes_to_quantize, config.nodes_to_exclude, subgraphs),
    }
    _translate.warn_of_extras(extras, options)
    return run(source, qfuse.Model(source), None, options)


def run(source: ModelLike, model: qfuse.Model, data: Any, options: _translate.Options) -> qfuse.Model:
    """Scripts list ops that the model lacks and nodes that qfuse folds away, which qfuse.quantize would refuse."""
    listed = [name for name in options["include"] + options["exclude"] if not set(name) & set("*?")]
    known = set(map(name_of, nodes_in(graph_of(source).graph))) if listed else set()
    for name in listed:
        if name not in known:
            warn(f'no node is named "{name}"')
    result = qfuse.quantize(model, data, missing_ok=True, **options)
    for sentence in result.report.warnings:
        warn(sentence)
    return result.model


def usable_providers(providers: Sequence[Any] | None) -> list[Any]:
    """Empty for the CPU alone. As in ONNX Runtime, a provider that is not installed is passed over."""
    usable = []
    for provider in providers or ():
        name = _provider_name(provider)
        if name == _CPU or _is_installed(name):
            usable.append(provider)
        else:
            warn(f"the provider {name} is not available, and has no effect")
    return usable if set(map(_provider_name, usable)) - {_CPU} else []


def _provider_name(provider: Any) -> str:
    return str(provider if isinstance(provider, str) else provider[0])


def _is_installed(provider: str) -> bool:
    try:
        import onnxruntime
    except ImportError:
        return False
    return provider in onnxruntime.get_available_providers()


def _calibration_data(
    model: qfuse.Model, reader: Any, target: str | None, providers: Sequence[Any] | None, cache: PathLike | None
) -> Any:
    """The reader itself where that is possible, since samples allow more than statistics do."""
    if cache is not None and Path(cache).exists():
        return qfuse.Statistics.load(cache)
    if reader is None:
        raise qfuse.InputError("quantize_static needs calibration_data_reader, or a calibration_cache_path that exists")
    providers = usable_providers(providers)
    if providers or not _runs_in_qfuse(model):
        statistics = qfuse.calibrate(model, reader, target=target, engine="onnxruntime", providers=providers)
    elif cache is not None:
        statistics = qfuse.calibrate(model, reader, target=target)
    else:
        return reader
    if cache is not None:
        statistics.save(cache)
    return statistics


def _runs_in_qfuse(model: qfuse.Model) -> bool:
    try:
        qfuse.Session(model)
    except qfuse.UnsupportedError as error:
        warn(f"calibrating through ONNX Runtime, because of this: {error}")
        return False
    return True

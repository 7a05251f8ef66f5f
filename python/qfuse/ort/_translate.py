"""Turns ONNX Runtime's arguments into those of qfuse.quantize."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any

import qfuse
from qfuse._errors import warn
from qfuse.ort.calibrate import CalibrationMethod
from qfuse.ort.quant_utils import QuantFormat, QuantType

if TYPE_CHECKING:
    import onnx

Options = dict[str, Any]

# For each extra option that has no counterpart, the values that ask for what qfuse does anyway.
_ALREADY_SO: dict[str, tuple[object, ...]] = {
    "ActivationRestrictedAsymmetric": (False,),
    "ActivationSymmetric": (False,),
    "AddQDQPairToWeight": (False,),
    "BlockSize": (0,),
    "CalibMovingAverage": (False,),
    "CalibMovingAverageConstant": (0.01,),
    "DedicatedQDQPair": (False,),
    "EnableSubgraph": (True,),
    "ForceQuantizeNoInputCheck": (False,),
    "MatMulConstBOnly": (True,),
    "MinimumRealRange": (None,),
    "OpTypesToExcludeOutputQuantization": ([], (), None),
    "QDQDisableWeightAdjustForInt32Bias": (False,),
    "QDQKeepRemovableActivations": (False,),
    "QDQOpTypePerChannelSupportToAxis": ({}, None),
    "SmoothQuant": (False,),
    "UseQDQContribOps": (False,),
}


def type_name(member: Enum | None) -> str | None:
    return None if member is None else QuantType._of(member).name[1:].lower()


def format_name(member: Enum | None) -> str | None:
    return None if member is None else QuantFormat._of(member).name.lower()


def method_name(member: Enum | None) -> str | None:
    if member is not None and CalibrationMethod._of(member) is CalibrationMethod.Distribution:
        raise qfuse.UnsupportedError("calibrate_method: Distribution serves float8, which qfuse does not write")
    return None if member is None else CalibrationMethod._of(member).name.lower()


def weight_options(weight_type: Enum | None, per_channel: bool | None, reduce_range: bool | None) -> Options:
    weights = type_name(weight_type)
    if reduce_range and weights not in (None, "int8"):
        warn(f"reduce_range is not implemented for {weights} weights, and has no effect")
        reduce_range = False
    per_tensor = per_channel is not None and not per_channel
    return {"weights": weights, "per_tensor_weights": per_tensor, "seven_bit_weights": bool(reduce_range)}


def take_static_extras(extras: dict[str, Any], options: Options) -> None:
    """Moves the extra options that static quantization implements from `extras` to `options`."""
    options["symmetric"] = any([extras.pop(key, False) for key in ("ActivationSymmetric", "CalibTensorRangeSymmetric")])
    percentile = extras.pop("CalibPercentile", None)
    if options["method"] == "percentile":
        options["percentile"] = percentile
    elif percentile is not None:
        warn("extra option CalibPercentile has no effect without calibrate_method=Percentile")
    if options["format"] != "qoperator" and extras.pop("AddQDQPairToWeight", False):
        options["format"] = "fake-quant"
    if extras.get("QuantizeBias") == (options["format"] != "fake-quant"):
        del extras["QuantizeBias"]
    options["ranges"] = _ranges(extras.pop("TensorQuantOverrides", None) or {})
    # These two only bound memory, and qfuse holds one sample's activations at a time.
    extras.pop("CalibMaxIntermediateOutputs", None)
    extras.pop("CalibStridedMinMax", None)


def _ranges(overrides: Mapping[str, list[dict[str, Any]]]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for name, entries in overrides.items():
        if len(entries) == 1 and entries[0].keys() == {"rmin", "rmax"}:
            ranges[name] = (float(entries[0]["rmin"]), float(entries[0]["rmax"]))
        else:
            warn(f"extra option TensorQuantOverrides has no effect on {name!r}: only rmin with rmax is implemented")
    return ranges


def warn_of_extras(extras: Mapping[str, Any], options: Options) -> None:
    already_so = {**_ALREADY_SO, "WeightSymmetric": (options["weights"] != "uint8", None)}
    for key, value in extras.items():
        if value not in already_so.get(key, ()):
            warn(f"extra option {key}={value!r} is not implemented, and has no effect")


def graph_of(source: qfuse.ModelLike) -> onnx.ModelProto:
    """For a look at the nodes. External weights stay on disk."""
    import onnx

    if isinstance(source, onnx.ModelProto):
        return source
    if isinstance(source, str | os.PathLike):
        return onnx.load(source, load_external_data=False)
    return qfuse.Model(source).to_onnx()


def selection(
    source: qfuse.ModelLike, ops: Iterable[str] | None, nodes: Iterable[str] | None, excluded: Iterable[str] | None
) -> Options:
    """ONNX Runtime quantizes a node only if it passes all three lists."""
    ops, nodes, excluded = list(ops or ()), list(nodes or ()), list(excluded or ())
    if ops and nodes:
        excluded += [n.name for n in graph_of(source).graph.node if n.name in nodes and n.op_type not in ops]
        ops = []
    return {"include_ops": ops, "include": nodes, "exclude": excluded}


def _names_in(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield node.name or next(iter(node.output), "")
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _names_in(attribute.g)


def _warn_of_unknown_nodes(source: qfuse.ModelLike, options: Options) -> None:
    listed = [name for name in options["include"] + options["exclude"] if not set(name) & set("*?")]
    known = set(_names_in(graph_of(source).graph)) if listed else set()
    for name in listed:
        if name not in known:
            warn(f'no node is named "{name}"')


def quantize_leniently(
    source: qfuse.ModelLike, model: qfuse.Model, data: Any, options: Options
) -> qfuse.QuantizeResult:
    """Scripts list ops that the model lacks and nodes that qfuse folds away, which qfuse.quantize would refuse."""
    _warn_of_unknown_nodes(source, options)
    result = qfuse.quantize(model, data, missing_ok=True, **options)
    for sentence in result.report.warnings:
        warn(sentence)
    return result

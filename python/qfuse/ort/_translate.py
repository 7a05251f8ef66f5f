"""Turns ONNX Runtime's arguments into those of qfuse.quantize."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

import qfuse
from qfuse._errors import warn
from qfuse.ort._graph import graph_of, name_of, nodes_in
from qfuse.ort.quant_utils import CalibrationMethod, QuantFormat, QuantType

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
    "ForceQuantizeNoInputCheck": (False,),
    "MatMulConstBOnly": (True,),
    "MinimumRealRange": (None,),
    "OpTypesToExcludeOutputQuantization": ([], (), None),
    "QDQDisableWeightAdjustForInt32Bias": (False,),
    "QDQKeepRemovableActivations": (False,),
    "QDQOpTypePerChannelSupportToAxis": ({}, {"MatMul": 1}, None),
    "SmoothQuant": (False,),
    "UseQDQContribOps": (False,),
}


_CALIBRATOR_ARGUMENTS = {
    "symmetric": "CalibTensorRangeSymmetric",
    "moving_average": "CalibMovingAverage",
    "averaging_constant": "CalibMovingAverageConstant",
    "max_intermediate_outputs": "CalibMaxIntermediateOutputs",
    "percentile": "CalibPercentile",
}


def given(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value is not None}


def calibrator_extras(arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    """A calibrator's arguments, by their names in `extra_options`."""
    return {_CALIBRATOR_ARGUMENTS.get(key, key): value for key, value in given(arguments or {}).items()}


def type_name(member: Enum | None) -> str | None:
    return None if member is None else QuantType._of(member).name[1:].lower().removesuffix("e4m3fn")


def format_name(member: Enum | None) -> str | None:
    return None if member is None else QuantFormat._of(member).name.lower()


def method_name(member: Enum | None) -> str | None:
    """Distribution is ONNX Runtime's method for float8, for which qfuse has its own rule."""
    method = None if member is None else CalibrationMethod._of(member)
    return None if method in (None, CalibrationMethod.Distribution) else str(method).lower()


def weight_options(weight_type: Enum | None, per_channel: bool | None, reduce_range: bool | None) -> Options:
    weights = type_name(weight_type)
    if reduce_range and weights not in (None, "int8"):
        warn(f"reduce_range is not implemented for {weights} weights, and has no effect")
        reduce_range = False
    per_tensor = per_channel is not None and not per_channel
    return {"weights": weights, "per_tensor_weights": per_tensor, "seven_bit_weights": bool(reduce_range)}


def take_static_extras(extras: dict[str, Any], options: Options) -> None:
    """Moves the extra options that static quantization implements from `extras` to `options`."""
    options["target"] = extras.pop("Target", None)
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
    centred_weights = options["weights"] != "uint8"
    already_so = {
        **_ALREADY_SO,
        "WeightSymmetric": (centred_weights, None),
        "ForceSymmetric": (False, centred_weights and options.get("symmetric")),
    }
    for key, value in extras.items():
        if value not in already_so.get(key, ()):
            warn(f"extra option {key}={value!r} is not implemented, and has no effect")


def selection(
    source: qfuse.ModelLike,
    ops: Iterable[str] | None,
    nodes: Iterable[str] | None,
    excluded: Iterable[str] | None,
    subgraphs: bool,
) -> Options:
    """ONNX Runtime quantizes a node only if it passes all three lists."""
    ops, nodes, excluded = list(ops or ()), list(nodes or ()), list(excluded or ())
    if ops and nodes:
        excluded += [n.name for n in graph_of(source).graph.node if n.name in nodes and n.op_type not in ops]
        ops = []
    if not subgraphs:
        graph = graph_of(source).graph
        excluded += sorted(set(map(name_of, nodes_in(graph))) - set(map(name_of, graph.node)))
    return {"include_ops": ops, "include": nodes, "exclude": excluded}

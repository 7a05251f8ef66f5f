"""Check the ranking from `compare`: put the worst tenth of the tensors back in float, and measure in ONNX Runtime.

usage: ranking_check.py QUANTIZE_MODEL FLOAT.onnx QDQ.onnx RANK_ON.npz MEASURE_ON.npz [OPTION_OF_COMPARE...]

Exits with 1 unless the worst tenth of all tensors, activations and weights, gains 10 dB. The quantized model must
keep the float model's node names, and its weights must not be folded or rescaled.
"""

import json
import math
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

WANTED_GAIN_DB = 10

Layer = dict[str, Any]
Outputs = list[list[Any]]


def measured_layers(program: str, reference: str, quantized: str, data: str, options: Sequence[str]) -> list[Layer]:
    command = [program, "compare", reference, quantized, "--data", data, "--threads", "1", "--json", *options]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return list(report["candidates"][0]["layers"])


def remove_pairs(model: onnx.ModelProto, layers: list[Layer], reference: onnx.ModelProto) -> None:
    """A pair that stood in for a Relu or Clip leaves that behind."""
    clamped = {node.output[0]: node.op_type for node in reference.graph.node if node.op_type in ("Relu", "Clip")}
    by_integers = {layer["quantized_tensor"]: layer for layer in layers}
    sources = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    for node in model.graph.node:
        if node.op_type != "DequantizeLinear" or node.input[0] not in by_integers:
            continue
        layer, inputs = by_integers[node.input[0]], [sources[node.input[0]]]
        op = clamped.get(layer["tensor"], "Identity")
        if op == "Clip":
            for end in ("min", "max"):
                inputs.append(f"{node.output[0]}/{end}")
                bound = np.array(layer["range"][end], np.float32)
                model.graph.initializer.append(onnx.numpy_helper.from_array(bound, inputs[-1]))
        node.CopyFrom(onnx.helper.make_node(op, inputs, list(node.output)))


def restore_weights(model: onnx.ModelProto, layers: list[Layer], reference: onnx.ModelProto) -> None:
    """Gives each layer's node the constants of the reference's node of the same name."""
    names = {layer["name"] for layer in layers}
    originals = {node.name: node for node in reference.graph.node if node.name in names}
    constants = {tensor.name: tensor for tensor in reference.graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in reference.graph.node if node.op_type == "Constant"}
    for node in model.graph.node:
        if node.name not in originals or node.op_type != originals[node.name].op_type:
            continue
        for index, name in enumerate(originals[node.name].input):
            if name in constants:
                node.input[index] = f"{node.name}/float{index}"
                array = onnx.numpy_helper.to_array(constants[name])
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, node.input[index]))


def worst_tenth(layers: list[Layer], keys: Sequence[str]) -> list[list[Layer]]:
    """Ranks the figures under all those keys together, and gives the chosen layers for each key."""
    order = sorted((layer[key], i, key) for i, layer in enumerate(layers) for key in keys if layer[key] is not None)
    chosen = order[: math.ceil(len(order) / 10)]
    return [[layers[i] for _, i, found in chosen if found == key] for key in keys]


def run(model: onnx.ModelProto, data: str) -> Outputs:
    """Without optimizations, so that the graph runs as it is written, and nothing saturates."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    arrays = dict(np.load(data))
    samples = zip(*arrays.values(), strict=True)
    return [session.run(None, dict(zip(arrays, sample, strict=True))) for sample in samples]


def sqnr_db(expected: Outputs, found: Outputs) -> float:
    """Of the worst output."""
    lowest = math.inf
    for index in range(len(expected[0])):
        want, got = (np.concatenate([row[index].ravel() for row in rows]).astype(float) for rows in (expected, found))
        lowest = min(lowest, 10 * math.log10(np.sum(want**2) / np.sum((want - got) ** 2)))
    return lowest


def main(program: str, reference_path: str, quantized: str, rank_on: str, measure_on: str, *options: str) -> int:
    layers = measured_layers(program, reference_path, quantized, rank_on, options)
    rounded = [layer for layer in layers if layer["quantized_tensor"]]
    reference = onnx.load(reference_path)
    expected = run(reference, measure_on)
    before = sqnr_db(expected, run(onnx.load(quantized), measure_on))
    print(f"{before:.1f} dB as it is. In float:")

    def gain(title: str, activations: list[Layer], weights: list[Layer] | None = None) -> float:
        model = onnx.load(quantized)
        remove_pairs(model, activations, reference)
        restore_weights(model, weights or [], reference)
        after = sqnr_db(expected, run(model, measure_on))
        counts = f"{len(activations):4} activations, {len(weights or []):3} weights"
        print(f"  {title:45} {counts}: {after:5.1f} dB ({after - before:+.1f})", flush=True)
        return after - before

    gain("all activations", rounded)
    gain("a tenth of the activations, by local SQNR", *worst_tenth(rounded, ["local_sqnr_db"]))
    gain("a tenth of the activations, by damage", *worst_tenth(rounded, ["rounding_alone_sqnr_db"]))
    both = worst_tenth(layers, ["rounding_alone_sqnr_db", "weights_alone_sqnr_db"])
    return 0 if gain("a tenth of all tensors, by damage", *both) >= WANTED_GAIN_DB else 1


if __name__ == "__main__":
    if len(sys.argv) < 6:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))

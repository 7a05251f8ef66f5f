"""Check the ranking that `compare` gives: remove the Q/DQ pairs of its worst tenth, and measure in ONNX Runtime.

usage: ranking_check.py QUANTIZE_MODEL FLOAT.onnx QDQ.onnx RANK_ON.npz MEASURE_ON.npz

Prints the same for two simpler rankings, and exits with 1 unless that of `compare` gains 10 dB.
"""

import json
import math
import subprocess
import sys
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

WANTED_GAIN_DB = 10
RANKINGS = ("rank", "local_sqnr_db", "accumulated_sqnr_db")

Layer = dict[str, Any]
Outputs = list[list[Any]]


def rounded_layers(program: str, reference: str, quantized: str, data: str) -> list[Layer]:
    command = [program, "compare", reference, quantized, "--data", data, "--threads", "1", "--json"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return [layer for layer in report["candidates"][0]["layers"] if layer["quantized_tensor"]]


def without_pairs(quantized: str, layers: list[Layer], reference: onnx.ModelProto) -> onnx.ModelProto:
    """A pair that stood in for a Relu or Clip leaves a Clip behind."""
    model = onnx.load(quantized)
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
    return model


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


def main(program: str, reference_path: str, quantized: str, rank_on: str, measure_on: str) -> int:
    layers = rounded_layers(program, reference_path, quantized, rank_on)
    tenth = math.ceil(len(layers) / 10)
    reference = onnx.load(reference_path)
    expected = run(reference, measure_on)
    before = sqnr_db(expected, run(onnx.load(quantized), measure_on))
    print(f"{len(layers)} quantized tensors, {before:.1f} dB. Without the worst {tenth}, by")
    gains = {}
    for key in RANKINGS:
        order = sorted((layer[key], index) for index, layer in enumerate(layers))
        worst = [layers[index] for _, index in order[:tenth]]
        gains[key] = sqnr_db(expected, run(without_pairs(quantized, worst, reference), measure_on)) - before
        print(f"  {key:20} {before + gains[key]:5.1f} dB ({gains[key]:+.1f})", flush=True)
    return 0 if gains["rank"] >= WANTED_GAIN_DB else 1


if __name__ == "__main__":
    if len(sys.argv) != 6:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))

"""Times ONNX Runtime's kernels on this CPU, and prints their rates as a table for src/targets/onnxruntime/rates.cpp.

Each probe is a tiny graph, which the runtime's profiler times on one thread. No real model takes part, so real models
can check the result. It needs onnx, onnxruntime and scipy, and an idle machine for a minute.
"""

from __future__ import annotations

import json
import os
import tempfile
import timeit
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from scipy.optimize import nnls

RUNS, ROUNDS = 16, 5
IMAGES = [(16, 2), (16, 112), (32, 56), (64, 80), (96, 28), (240, 14), (480, 7)]  # channels, side
HEADER = '<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]>'


@dataclass(frozen=True)
class Load:
    """As in rates.h."""

    work: float = 0
    outputs: float = 0
    operands: float = 0
    rows: float = 0


@dataclass(frozen=True)
class Probe:
    """`nodes` compute y from x. On integers, x, y and the weights get their Q and DQ."""

    nodes: str
    shape: tuple[int, ...]
    timed: dict[str, tuple[str, Load]]  # by the runtime's op: our kernel, and what one call of it does
    integers: bool = False
    weights: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def model(self) -> bytes:
        nodes, random = self.nodes, np.random.default_rng(0)
        if self.integers:
            nodes = "".join(f"{name} = DequantizeLinear({name}_stored, s) " for name in self.weights) + nodes
            nodes = f"q = QuantizeLinear(input, s, z) x = DequantizeLinear(q, s, z) {nodes}"
            nodes += " r = QuantizeLinear(y, s, z) output = DequantizeLinear(r, s, z)"
        else:
            nodes = f"x = Abs(input) {nodes} output = Neg(y)"
        constants = "float s = {0.1}, uint8 z = {128}, float[4] twice = {1, 1, 2, 2}"
        graph = f"g (float{list(self.shape)} input) => (float[] output) <{constants}> {{ {nodes} }}"
        model = onnx.parser.parse_model(HEADER + graph)
        for name, shape in self.weights.items():
            values = random.integers(-60, 60, shape).astype(np.int8 if self.integers else np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name + "_stored" * self.integers))
        return bytes(model.SerializeToString())


def conv(kernel: str, inputs: int, outputs: int, side: int, size: int, groups: int = 1, axes: int = 2) -> Probe:
    integers = kernel.startswith("integer")
    pixels, taps = side**axes, size**axes
    load = Load(
        pixels * taps * inputs * outputs / groups, pixels * outputs, pixels * taps * inputs, pixels * taps * groups
    )
    nodes = f"y = Conv <group = {groups}, pads = {[size // 2] * 2 * axes}> (x, w)"
    timed = {"QLinearConv" if integers else "Conv": (kernel, load)}
    return Probe(
        nodes, (1, inputs, *[side] * axes), timed, integers, {"w": (outputs, inputs // groups, *[size] * axes)}
    )


def layer_probes() -> Iterator[Probe]:
    for (channels, side), factor, size in product([*IMAGES, (96, 1)], (1, 3), (1, 3)):
        if side * channels * factor * size < 16000:
            for kernel in ("blocked_conv", "integer_conv"):
                yield conv(kernel, channels, channels * factor, side, size)
                yield conv(kernel, channels * factor, channels, side, size)
            yield conv("plain_conv", channels, channels * factor, side * side, size * size, axes=1)
            yield conv("integer_gemm_conv", channels + 2, channels * factor, side, size)
    for (channels, side), size in product(IMAGES, (3, 5)):
        yield conv("blocked_depthwise", channels, channels, side, size, channels)
        yield conv("integer_depthwise", channels, channels, side, size, channels)
        yield conv("integer_odd_depthwise", channels - 8, channels - 8, side, size, channels - 8)
    for channels, side in IMAGES[2:]:
        yield conv("plain_conv", channels, 2 * channels, side, 3, channels)
        yield conv("integer_gemm_conv", channels // 8, 2 * channels, side, 3, channels // 8)
        work = Load(side * side * channels * 128, side * side * 128)
        nodes, timed = "y = ConvTranspose <strides = [2, 2]> (x, w)", {"ConvTranspose": ("conv_transpose", work)}
        yield Probe(nodes, (1, channels, side, side), timed, weights={"w": (channels, 32, 2, 2)})
    for inputs, outputs, (side, size) in product((1, 3), (16, 48), ((4, 3), (112, 3), (56, 7))):
        yield conv("stem_conv", inputs, outputs, side, size)
        yield conv("integer_gemm_conv", inputs, outputs, side, size)
    for rows, (depth, width) in product((1, 16, 200), ((16, 16), (128, 512), (384, 1536), (3072, 768))):
        load = Load(rows * depth * width, rows * width, depth * width, rows * depth)
        for op, kernel in (("MatMul", "matmul"), ("QLinearMatMul", "integer_matmul")):
            yield Probe("y = MatMul(x, w)", (rows, depth), {op: (kernel, load)}, op != "MatMul", {"w": (depth, width)})


def other_probes(channels: int, side: int) -> Iterator[Probe]:
    """Those that follow a Conv see the layout that it gives."""
    shape, size, pixels = (1, channels, side, side), channels * side * side, side * side
    flat, image = Load(outputs=size), Load(outputs=size, rows=pixels)
    window, larger = Load(9 * size, size, rows=pixels), Load(outputs=4 * size, rows=4 * pixels)
    pool = "y = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> ({})"
    resize = 'y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> ({}, "", twice)'
    yield Probe('y = Resize <mode = "linear"> (x, "", twice)', shape, {"Resize": ("interpolation", larger)})
    yield Probe("t = Sigmoid(x) y = Mul(x, t)", shape, {"QuickGelu": ("silu", flat)})
    yield Probe(pool.format("x"), (1, channels + 2, side, side), {"MaxPool": ("plain_pool", window)})
    yield Probe("t = Sigmoid(x) y = Add(x, t)", shape, {"Add": ("arithmetic", flat), "Sigmoid": ("smooth", flat)})
    yield Probe("y = Softmax(x)", (pixels, channels), {"Softmax": ("costly", image)})
    yield Probe("y = ReduceSum(x)", shape, {"ReduceSum": ("reduction", flat)})
    yield Probe("y = Concat <axis = 1> (x, x)", shape, {"Concat": ("copy", Load(outputs=2 * size))})
    yield Probe("y = Transpose <perm = [0, 2, 3, 1]> (x)", shape, {"Transpose": ("transpose", flat)})
    weights: dict[str, tuple[int, ...]] = {"w": (channels, channels, 1, 1)}
    for nodes, timed in [
        (pool.format("c"), {"MaxPool": ("pool", window), "ReorderOutput": ("reorder", flat)}),
        (resize.format("c"), {"Upsample": ("resize", larger)}),
    ]:
        yield Probe(f"c = Conv(x, w) {nodes}", shape, timed, weights=weights)
    rounded = "c = Conv(x, w) p = QuantizeLinear(c, s, z) d = DequantizeLinear(p, s, z)"
    enlarged = (
        resize.format("d").replace("y =", "e =", 1) + " i = QuantizeLinear(e, s, z) f = DequantizeLinear(i, s, z)"
    )
    averaged = "e = GlobalAveragePool(d) i = QuantizeLinear(e, s, z) f = DequantizeLinear(i, s, z)"
    ports = {"QuantizeLinear": "quantize", "DequantizeLinear": "dequantize", "Transpose": "integer_transpose"}
    for nodes, timed in [
        ("y = Sigmoid(d)", {"QLinearSigmoid": ("integer_table", flat)} | {op: (k, flat) for op, k in ports.items()}),
        ("y = Add(d, x)", {"QLinearAdd": ("integer_add", flat)}),
        ("y = Mul(d, x)", {"QLinearMul": ("integer_mul", flat)}),
        (f"{averaged} y = Mul(d, f)", {"QLinearMul": ("integer_scaling", image)}),
        ("y = GlobalAveragePool(d)", {"QLinearGlobalAveragePool": ("integer_average", flat)}),
        (pool.format("d"), {"NhwcMaxPool": ("integer_pool", window)}),
        (f"{enlarged} y = Conv(f, v)", {"Resize": ("integer_resize", larger)}),
    ]:
        yield Probe(f"{rounded} {nodes}", shape, timed, True, weights | {"v": weights["w"]})


def session_for(model: bytes, profile: Path | None = None) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.enable_profiling, options.profile_file_prefix = profile is not None, str(profile)
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def profiled_ns(probe: Probe) -> dict[str, float]:
    """By op: the mean of its faster calls, since the profiler counts whole microseconds."""
    with tempfile.TemporaryDirectory() as folder:
        session = session_for(probe.model(), Path(folder, "profile"))
        feed = {"input": np.random.default_rng(1).normal(size=probe.shape).astype(np.float32)}
        for _ in range(RUNS):
            session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_text())
    calls = defaultdict(list)
    for event in events:
        if event["name"].endswith("_kernel_time"):
            calls[event["args"]["op_name"]].append(event["dur"])
    return {op: 1000 * float(np.mean(sorted(times)[: 3 * len(times) // 4])) for op, times in calls.items()}


def chain_ns(element: str, step: str, steps: int) -> float:
    """A run of so many steps with next to nothing to do. The profiler would add more than they take."""
    nodes = " ".join(step.format(x=f"v{i}", y=f"v{i + 1}", t=f"t{i}", u=f"u{i}") for i in range(steps))
    constants = "float s = {0.1}, uint8 z = {128}, int8 o = {0}"
    graph = f"g ({element}[1,16,2,2] v0) => ({element}[] v{steps}) <{constants}> {{ {nodes} }}"
    model, dtype = onnx.parser.parse_model(HEADER + graph), np.float32 if element == "float" else np.uint8
    for name, shape in (("w", (16, 16, 1, 1)), ("d", (16, 1, 3, 3))):
        weight = np.ones(shape, np.float32 if element == "float" else np.int8)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    session, feed = session_for(model.SerializeToString()), {"v0": np.zeros((1, 16, 2, 2), dtype)}
    return 1e9 * min(timeit.repeat(lambda: session.run(None, feed), number=1, repeat=ROUNDS * RUNS))


def print_fixed_costs() -> None:
    steps, depthwise = 100, "<group = 16, pads = [1, 1, 1, 1]>"
    floats = f"{{t}} = Conv({{x}}, w) {{u}} = Conv {depthwise} ({{t}}, d) {{y}} = Mul({{u}}, {{x}})"
    integers = "{t} = QLinearConv({x}, s, z, w, s, o, s, z)"
    integers += f" {{u}} = QLinearConv {depthwise} ({{t}}, s, z, d, s, o, s, z)"
    integers += " {y} = com.microsoft.QLinearMul({u}, s, z, {x}, s, z, s, z)"
    print(f"    .run = {chain_ns('float', '{y} = Neg({x})', 1):.0f},")
    print(f"    .call = {chain_ns('float', floats, steps) / (3 * steps):.0f},")
    print(f"    .integer_call = {chain_ns('uint8', integers, steps) / (3 * steps):.0f},")


def hard_swish_ns() -> float:
    """For each element. It is a part of the Conv before it, so only the difference shows."""
    plain = conv("blocked_depthwise", 96, 96, 56, 3, 96)
    gated = replace(plain, nodes=plain.nodes.replace("y =", "c =") + " y = HardSwish(c)")
    before, after = (min(profiled_ns(probe)["Conv"] for _ in range(ROUNDS)) for probe in (plain, gated))
    return (after - before) / float(np.prod(plain.shape))


def main() -> None:
    probes = [*layer_probes(), *(probe for image in IMAGES for probe in other_probes(*image))]
    # In rounds, since a machine is slow for seconds at a time.
    rounds = [[profiled_ns(probe) for probe in probes] for _ in range(ROUNDS)]
    equations = defaultdict(list)
    for probe, *tries in zip(probes, *rounds, strict=True):
        for op, (kernel, load) in probe.timed.items():
            spent = max(min(times[op] for times in tries), 1000)
            equations[kernel].append(np.array([1, load.work, load.outputs, load.operands, load.rows]) / spent)
    print_fixed_costs()
    print(f"    .hard_swish = {{0, {hard_swish_ns():.3g}, 0, 0}},")
    for kernel, rows in sorted(equations.items()):
        rate, misfit = nnls(np.array(rows), np.ones(len(rows)))  # of the relative errors
        numbers = ", ".join(f"{float(f'{value:.3g}'):g}" for value in rate[1:])  # the first is mostly the profiler's
        print(f"    .{kernel} = {{{numbers}}},  // ±{100 * misfit / np.sqrt(len(rows)):.0f}%")


if __name__ == "__main__":
    main()

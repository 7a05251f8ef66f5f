"""Write a seeded graph of many nodes and tiny tensors, and samples for it.

usage: scale_graphs.py KIND NODES SAMPLES FOLDER
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 4


class Builder:
    def __init__(self, size: int) -> None:
        self.size = size
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.outputs: list[str] = []  # beside the last result
        self.random = np.random.default_rng(0)

    def has_room(self) -> bool:
        return len(self.nodes) < self.size

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def weight(self, *shape: int, mean: float = 0.0, spread: float = 0.5) -> str:
        name = f"w{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(self.random.normal(mean, spread, shape).astype("f4"), name))
        return name

    def conv(self, x: str, spread: float = 0.5) -> str:
        return self.node("Conv", x, self.weight(WIDTH, WIDTH, 1, 1, spread=spread), self.weight(WIDTH, spread=spread))


def residual(graph: Builder) -> str:
    """Conv, Relu and Add. The branches are weak, so the sum stays finite at any depth."""
    x = graph.conv("x")
    while graph.has_room():
        x = graph.node("Add", x, graph.conv(graph.node("Relu", graph.conv(x)), spread=1 / graph.size))
    return x


def normalized(graph: Builder) -> str:
    """MatMul, Add and LayerNormalization, as in a transformer."""
    x = "x"
    while graph.has_room():
        normal = graph.node("LayerNormalization", x, graph.weight(WIDTH, mean=1, spread=0.1), graph.weight(WIDTH))
        product = graph.node("MatMul", normal, graph.weight(WIDTH, WIDTH, spread=1 / graph.size))
        x = graph.node("Add", x, graph.node("Add", product, graph.weight(WIDTH, spread=1 / graph.size)))
    return x


def wide(graph: Builder) -> str:
    """One value feeds every branch, and one Concat joins them."""
    stem, branches = graph.conv("x"), []
    while graph.has_room():
        branches.append(graph.node("Relu", graph.conv(stem)))
        branches.append(graph.node("Relu", graph.node("MatMul", stem, graph.weight(WIDTH, WIDTH))))
    joined = graph.node("Concat", *branches, axis=1)
    return graph.node("Conv", joined, graph.weight(WIDTH, WIDTH * len(branches), 1, 1))


def movement(graph: Builder) -> str:
    """Between two products, one chain of ops that share their quantization parameters."""
    x = graph.conv("x")
    while graph.has_room():
        x = graph.node("MaxPool", graph.node("Transpose", x, perm=[0, 1, 3, 2]), kernel_shape=[1, 1])
    return graph.conv(x)


def outputs(graph: Builder) -> str:
    """One value feeds every branch, and each is an output."""
    stem = graph.conv("x")
    while graph.has_room():
        graph.outputs.append(graph.conv(stem))
    return graph.conv(stem)


KINDS: dict[str, Callable[[Builder], str]] = {
    kind.__name__: kind for kind in (residual, normalized, wide, movement, outputs)
}


def write(kind: str, nodes: int, samples: int, folder: Path) -> None:
    builder, shape = Builder(nodes), [1, WIDTH, WIDTH, WIDTH]
    builder.outputs.append(KINDS[kind](builder))
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)]
    results = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, None, None, None]) for name in builder.outputs
    ]
    graph = helper.make_graph(builder.nodes, kind, inputs, results, builder.constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "model.onnx"
    )
    np.savez(folder / "data.npz", x=builder.random.normal(size=[samples, *shape]).astype("f4"))


if __name__ == "__main__":
    if len(sys.argv) != 5 or sys.argv[1] not in KINDS:
        sys.exit(f"{__doc__}\nKIND is one of: {', '.join(KINDS)}")
    write(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))

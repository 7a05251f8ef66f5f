"""The published rules of TensorRT and QNN, checked on a file with onnx alone."""

import numpy as np
import onnx

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
MOVEMENT = {"Reshape", "Transpose", "Flatten", "Gather", "Split", "Slice", "Resize", "MaxPool", "Squeeze", "Unsqueeze"}


class Graph:
    def __init__(self, path):
        self.model = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True)
        graph = self.model.graph
        self.nodes = list(graph.node)
        self.constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.types = {value.name: value.type.tensor_type for value in [*graph.input, *graph.output, *graph.value_info]}
        self.producers = {name: node for node in self.nodes for name in node.output}

    def of(self, *ops):
        return [node for node in self.nodes if node.op_type in ops]

    def readers(self, name):
        return [node for node in self.nodes if name in node.input]

    def is_float(self, name):
        if name in self.constants:
            return self.constants[name].dtype == np.float32
        return name in self.types and self.types[name].elem_type == onnx.TensorProto.FLOAT

    def dequantize(self, name):
        node = self.producers.get(name)
        return node if node is not None and node.op_type == "DequantizeLinear" else None

    def params(self, node):
        """The type, scale and zero point of a Q or DQ."""
        stated = len(node.input) > 2 and node.input[2]
        zero_point = self.constants[node.input[2]] if stated else np.zeros((), self.constants[node.input[0]].dtype)
        return zero_point.dtype.name, self.constants[node.input[1]].tolist(), zero_point.tolist()

    def activation_types(self):
        return {self.params(node)[0] for node in self.of("QuantizeLinear")}


def check_tensorrt(path):
    graph = Graph(path)
    for node in graph.nodes:
        assert node.domain == ""
        assert not node.op_type.startswith(("QLinear", "Dynamic"))
        assert not node.op_type.endswith("Integer")
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            assert not any(graph.constants[name].dtype == np.int8 for name in node.input if name in graph.constants)
    for node in graph.of("QuantizeLinear", "DequantizeLinear"):
        kind, scale, zero_point = graph.params(node)
        assert kind == "int8"
        assert not np.any(zero_point)
        assert np.size(scale) == 1 or [attribute.name for attribute in node.attribute] == ["axis"]
    for node in graph.of("Conv", "ConvTranspose", "Gemm"):
        assert graph.dequantize(node.input[0])
        assert graph.dequantize(node.input[1])
        assert all(graph.constants[name].dtype == np.float32 for name in node.input[2:])
    return graph


def check_qnn(path):
    graph = Graph(path)
    for name, kind in graph.types.items():
        assert all(dim.HasField("dim_value") for dim in kind.shape.dim), name
    for node in graph.nodes:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear", "Cast"):
            continue
        data = node.input[:1] if node.op_type in ("Resize", "Clip", "Pad") else node.input
        inputs = [graph.dequantize(name) for name in data if graph.is_float(name)]
        assert all(inputs), node.name
        outputs = [reader for name in node.output if graph.is_float(name) for reader in graph.readers(name)]
        assert all(reader.op_type == "QuantizeLinear" for reader in outputs), node.name
        for reader in outputs:
            before, after = graph.params(inputs[0]), graph.params(reader)
            assert before[0] == after[0], node.name
            assert node.op_type not in MOVEMENT or before == after, node.name
            fixed = {"Sigmoid": ("uint16", 2.0**-16, 0), "Tanh": ("uint16", 2.0**-15, 32768)}.get(node.op_type)
            assert after[0] == "uint8" or fixed in (None, after), node.name
        if node.op_type == "MatMul":
            assert np.size(graph.params(inputs[1])[1]) == 1
        if node.op_type in ("Conv", "Gemm", "LayerNormalization") and len(inputs) > 2:
            assert graph.params(inputs[2])[0] == "int32"
    return graph

"""Seeded random image networks with the odd sizes and the parts that mobile models have."""

import random

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Network:
    def __init__(self, seed):
        self.random, self.values = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.constants = [], []
        self.shape = [
            self.random.choice([1, 1, 2]),
            *(self.random.choice(c) for c in ([1, 3, 8], [6, 9, 12], [8, 13, 34])),
        ]
        self.input_shape, self.x = list(self.shape), "x"

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def normal(self, *shape, scale=1.0):
        return self.constant((self.values.normal(size=shape) * scale).astype(np.float32))

    def integers(self, *values):
        return self.constant(np.array(values, np.int64))

    def number(self, value):
        return self.constant(np.float32(value))

    def op(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def mix(self, x, inputs, outputs, kernel=(1, 1), group=1, **attributes):
        weight = self.normal(outputs, inputs // group, *kernel, scale=(inputs // group * np.prod(kernel)) ** -0.5)
        return self.op("Conv", x, weight, self.normal(outputs, scale=0.3), group=group, **attributes)

    def activation(self, x):
        def written_out_hard_swish():
            gate = self.op("Clip", self.op("Add", x, self.number(3)), self.number(0), self.number(6))
            return self.op("Div", self.op("Mul", x, gate), self.number(6))

        plain = [lambda op=op: self.op(op, x) for op in ("Relu", "HardSwish", "LeakyRelu", "Gelu", "Identity")]
        silu, clip = lambda: self.op("Mul", x, self.op("Sigmoid", x)), lambda: self.op("Clip", x, "", self.number(1))
        return self.random.choice([*plain, silu, clip, written_out_hard_swish])()

    def convolution(self):
        pick, channels = self.random.choice, self.shape[1]
        group = pick([1, 1, channels])
        outputs = (
            pick([1, 2, 5, 8, 16, 24, 70]) if group == 1 else channels * pick([1, 1, 1, 2, 3, 4][: 200 // channels])
        )
        kernel, strides = pick([(1, 1), (3, 3), (3, 3), (5, 5), (3, 5), (1, 7)]), pick([(1, 1), (1, 1), (2, 2), (1, 2)])
        pads = [pick([size // 2, size // 2, size - 1]) for size in kernel * 2]
        for axis in (0, 1):
            room = self.shape[2 + axis] + pads[axis] + pads[2 + axis] - kernel[axis]
            self.shape[2 + axis] = room // strides[axis] + 1
        self.x = self.activation(self.mix(self.x, channels, outputs, kernel, group, strides=strides, pads=pads))
        self.shape[1] = outputs

    def residual(self):
        branch = self.mix(self.x, self.shape[1], self.shape[1])
        self.x = self.activation(self.op(self.random.choice(["Add", "Sub"]), *self.random.sample([self.x, branch], 2)))

    def excitation(self):
        pooled = self.op(self.random.choice(["GlobalAveragePool", "GlobalMaxPool"]), self.x)
        gate = self.op(self.random.choice(["Sigmoid", "HardSigmoid"]), self.mix(pooled, self.shape[1], self.shape[1]))
        self.x = self.op("Mul", *self.random.sample([self.x, gate], 2))

    def broadcast(self):
        shape = [self.random.choice([1, length]) for length in self.shape][self.random.randrange(4) :]
        self.x = self.op(self.random.choice(["Add", "Mul"]), self.x, self.normal(*shape))

    def concatenation(self):
        self.x = self.op("Concat", self.activation(self.mix(self.x, self.shape[1], 3)), self.x, axis=1)
        self.shape[1] += 3

    def shuffle(self):
        batch, channels, height, width = self.shape
        if channels % 2 == 0:
            halves = self.op("Reshape", self.x, self.integers(batch, 2, channels // 2, height, width))
            self.x = self.op("Reshape", self.op("Transpose", halves, perm=[0, 2, 1, 3, 4]), self.integers(*self.shape))

    def split(self):
        if self.shape[1] > 1:
            first, rest = self.op("Split", self.x, self.integers(1, self.shape[1] - 1), axis=1, outputs=2)
            self.x = self.op("Concat", rest, first, axis=-3)

    def crop(self):
        axis, step = self.random.randint(1, 3), self.random.choice([1, 2, 3])
        if self.shape[axis] > 2:
            self.x = self.op("Slice", self.x, *(self.integers(value) for value in (1, 1000, axis, step)))
            self.shape[axis] = (self.shape[axis] - 2) // step + 1

    def pad(self):
        mode = self.random.choice(["constant", "edge"])
        self.x = self.op("Pad", self.x, self.integers(0, 0, 1, 2, 0, 0, 0, 1), mode=mode)
        self.shape[2:] = self.shape[2] + 1, self.shape[3] + 3

    def pool(self):
        op = self.random.choice(["MaxPool", "AveragePool"])
        self.x = self.op(op, self.x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 1])
        self.shape[2] = (self.shape[2] + 1) // 2

    def enlarge(self):
        if self.shape[2] * self.shape[3] > 400:
            return
        channels, kind = self.shape[1], self.random.choice(["nearest", "linear", "transposed", "DCR", "CRD"])
        self.shape[2:] = 2 * self.shape[2], 2 * self.shape[3]
        if kind == "transposed":
            weight = self.normal(channels, 3, 2, 2, scale=channels**-0.5)
            self.x = self.activation(self.op("ConvTranspose", self.x, weight, self.normal(3), strides=[2, 2]))
        elif kind in ("DCR", "CRD"):
            self.x = self.op("DepthToSpace", self.mix(self.x, channels, 12), blocksize=2, mode=kind)
        else:
            leading = self.op("Slice", self.op("Shape", self.x), self.integers(0), self.integers(2))
            sizes = self.op("Concat", leading, self.integers(*self.shape[2:]), axis=0)
            self.x = self.op("Resize", self.x, "", "", sizes, mode=kind)
        self.shape[1] = channels if kind in ("nearest", "linear") else 3

    def softmax(self):
        self.x = self.op("Add", self.x, self.op("Softmax", self.x, axis=self.random.randint(1, 3)))

    def new_axis(self):
        wider = self.op("Relu", self.op("Unsqueeze", self.x, self.integers(self.random.choice([3, -2]))))
        self.x = self.op("Squeeze", wider, self.integers(3))


def image_graph(seed):
    net = Network(seed)
    parts = [net.residual, net.excitation, net.broadcast, net.concatenation, net.shuffle, net.split, net.crop]
    parts += [net.pad, net.pool, net.enlarge, net.enlarge, net.softmax, net.new_axis]
    for _ in range(4):
        net.convolution()
        for part in net.random.sample(parts, 2):
            part()
    net.nodes.append(helper.make_node("Identity", [net.x], ["y"]))
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("x", net.input_shape), ("y", net.shape))
    )
    graph = helper.make_graph(net.nodes, "g", [x], [y], net.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)

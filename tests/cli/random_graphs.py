"""Seeded random valid graphs. Every value has the same shape, so any of them can feed any node.

In a template, $A is a recent value, $B any earlier one, and @ the result and the stem of further names.
"""

import numpy as np
from harness import build

CHANNELS, SIZE, STEPS = 4, 6, 10


def each(value, times):
    return ",".join([str(value)] * times)


def products(axes):
    window = f"kernel_shape = [{each(3, axes)}], pads = [{each(1, 2 * axes)}]"
    rows = "@s = Shape($A)  @r = Reshape($A, in_rows)"
    return [
        f"@ = Conv <{window}> ($A, w, b)",
        "@ = Conv($A, point)",
        f"@ = Conv <group = {CHANNELS}, {window}> ($A, depthwise, b)",
        f"@p = Pad($A, pads)  @ = Conv <dilations = [{each(2, axes)}]> (@p, w)",
        "@c = Conv($A, point)  @ = BatchNormalization(@c, b, b, b, variance)",
        "@c = Conv($A, point, b)  @m = Mul(@c, channels)  @ = Add(channels, @m)",
        "@w = Mul(point, two)  @ = Conv($A, @w)",
        f"@c = Conv <strides = [{each(2, axes)}]> ($A, point)  @ = Resize(@c, , twice)",
        f"@ = ConvTranspose <{window}> ($A, w, b)",
        "@ = MatMul($A, square)",
        "@m = MatMul($A, square)  @ = Add(@m, row)",
        "@ = MatMul(left, $A)",
        f"{rows}  @g = Gemm <alpha = 0.5, beta = 2.0, transB = 1> (@r, square, row)  @ = Reshape(@g, @s)",
        f"{rows}  @m = MatMul(@r, square)  @a = Add(row, @m)  @ = Reshape(@a, @s)",
        "@j = Concat <axis = 1> ($A, $B)  @ = Conv(@j, wide, b)",
    ]


def others(axes):
    window = f"kernel_shape = [{each(3, axes)}], pads = [{each(1, 2 * axes)}]"
    swapped = ",".join(map(str, [0, 1, *range(axes + 1, 1, -1)]))
    unary = ["Relu", "Relu", "Sigmoid", "LeakyRelu", "HardSwish", "HardSigmoid", "Tanh", "Identity", "Abs", "Dropout"]
    return [
        *(f"@ = {op}($A)" for op in (*unary, "Softmax", "Cast <to = 1>", "Softsign")),
        *(f"@ = {op}($A, $B)" for op in ("Add", "Add", "Mul", "Max", "Sum")),
        "@ = Add($A, $A)",
        "@ = Clip($A, zero, two)",
        "@ = Clip($A, , two)",
        "@ = Add($A, row)",
        "@ = Sub(row, $A)",
        "@ = Mul(two, $A)",
        "@k = Constant <value_float = 0.5> ()  @ = Div($A, @k)",
        "@ = PRelu($A, channels)",
        "@s = Sigmoid($A)  @ = Mul($A, @s)",
        f"@ = MaxPool <{window}> ($A)",
        f"@ = AveragePool <{window}> ($A)",
        "@g = GlobalAveragePool($A)  @s = Sigmoid(@g)  @ = Mul($B, @s)",
        f"@g = ReduceMean <axes = [{','.join(map(str, range(2, axes + 2)))}]> ($A)  @ = Add($B, @g)",
        "@s = Shape($B)  @f = Flatten($A)  @ = Reshape(@f, @s)",
        "@u = Unsqueeze($A, one)  @ = Squeeze(@u, one)",
        f"@ = Transpose <perm = [{swapped}]> ($A)",
        "@ = Gather <axis = 1> ($A, shuffle)",
        "@l, @r = Split <axis = 1> ($A)  @ = Concat <axis = 1> (@r, @l)",
        "@l, @unread = Split <axis = 1> ($A)  @ = Concat <axis = 1> (@l, @l)",
        "@j = Concat <axis = 1> ($A, $B)  @ = Slice(@j, one, five, one)",
        "@ = InstanceNormalization($A, b, b)",
        "@ = LayerNormalization($A, row, row)",
        "@c = Less($A, $B)  @ = Where(@c, $A, $B)",
        """@all = ReduceMax <keepdims = 0> (x)  @c = Less(@all, two)  @ = If(@c) <
            then_branch = @a () => (float[$S] @t) { @t = Relu($A) },
            else_branch = @b () => (float[$S] @e) { @e = Add($A, $B) }>""",
        """@ = Loop(trips, yes, $A) <body = @b (int64 @i, bool @c, float[$S] @in) => (bool @d, float[$S] @out) {
            @d = Identity(@c)  @out = Add(@in, $B) }>""",
    ]


def weight_shapes(axes):
    return {
        "w": f"4,4,{each(3, axes)}",
        "point": f"4,4,{each(1, axes)}",
        "depthwise": f"4,1,{each(3, axes)}",
        "wide": f"4,8,{each(1, axes)}",
        "b": 4,
        "channels": f"4,{each(1, axes)}",
        "square": each(SIZE, 2),
        "left": each(SIZE if axes > 1 else CHANNELS, 2),
        "row": SIZE,
    }


def constants(axes):
    return f"""<float zero = {{0}}, float two = {{2}}, float[4] variance = {{1, 2, 0.5, 1}}, bool yes = {{1}},
        int64 trips = {{2}}, int64[1] one = {{1}}, int64[1] five = {{5}}, int64[2] in_rows = {{-1, {SIZE}}},
        int64[4] shuffle = {{2, 0, 3, 2}}, float[{axes + 2}] twice = {{1, 1, {each(2, axes)}}},
        int64[{2 * axes + 4}] pads = {{0,0,{each(2, axes)},0,0,{each(2, axes)}}}>"""


def random_graph(seed):
    """Weights are shared, some values are read by nothing, and outputs may also be read by nodes."""
    random, axes = np.random.default_rng(seed), [2, 2, 1, 3][seed % 4]
    shape = f"{random.choice(['N', '1'])},{CHANNELS},{each(SIZE, axes)}"
    values, nodes = ["x"], []
    for index in range(STEPS):
        template = random.choice(products(axes) if index % 3 == 1 else products(axes)[:2] + others(axes))
        recent, earlier = random.choice(values[-2:]), random.choice(values)
        values.append(f"v{index}_")
        nodes.append(
            template.replace("$A", recent).replace("$B", earlier).replace("$S", shape).replace("@", values[-1])
        )

    weights = weight_shapes(axes)
    inputs = ", ".join(f"float[{dims}] {name}" for name, dims in {"x": shape, **weights}.items())
    # The result of step 7 is a product's, so there is always something to quantize.
    results = sorted({values[-1], values[8], random.choice(values[1:])})
    outputs = ", ".join(f"float[{shape}] {name}" for name in results)
    model = build(f"g ({inputs}) => ({outputs}) {constants(axes)} {{ {' '.join(nodes)} }}", weights, opset=17)
    for index, node in enumerate(model.graph.node):
        node.name = random.choice(["", f"/block {index}/größe"])
    return model

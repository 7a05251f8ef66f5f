"""One small graph for each form of an op, to learn what a vendor's compiler makes of it.

Convolutions give the images a and b, of the shape [1, 8, 6, 6]. Each form makes y of them.
"""

import re

import numpy as np
import onnx
from harness import build

UNARY = """Abs Acosh Asin Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Hardmax Identity
    LeakyRelu LogSoftmax LpNormalization Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus
    Softsign Tan Tanh ThresholdedRelu GlobalAveragePool GlobalMaxPool GlobalLpPool Flatten Trilu Sum
    MeanVarianceNormalization"""
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
COORDINATES = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
WINDOW = "kernel_shape = [3,3], pads = [1,1,1,1]"
RESIZE = 'y = Resize <{} = "{}", coordinate_transformation_mode = "{}"> (a, , {})'
POSITIVE = "s = Sigmoid(a)  p = Add(s, one)"
CUBE = "u = Reshape(a, cube)"
VOLUME = "t = Concat <axis = 1> (a, b, a)  u = Reshape(t, volume)"
ROWS = "r = Reshape(a, rows)"
NARROWED = {"Acosh": POSITIVE + "  y = Acosh(p)", "Asin": "t = Tanh(a)  y = Asin(t)", "Tan": "t = Tanh(a)  y = Tan(t)"}

FORMS = {
    **{op: NARROWED.get(op, f"y = {op}(a)") for op in UNARY.split()},
    **{op: f"{POSITIVE}  y = {op}(p)" for op in ("Log", "Sqrt", "Reciprocal")},
    **{op: f"y = {op}(a, b)" for op in ("Add", "Sub", "Mul", "Max", "Min", "Mean", "MatMul")},
    **{f"Reduce{op}": f"{POSITIVE}  y = Reduce{op}(p, at1)" for op in REDUCTIONS},
    **{
        f"Reduce{op} of planes": f"{POSITIVE}  y = Reduce{op} <keepdims = 0> (s, planes)"
        for op in ("Max", "Mean", "Sum")
    },
    **{
        f"Resize {mode} {way} by {scales}": RESIZE.format("mode", mode, way, scales)
        for mode in ("nearest", "linear", "cubic")
        for way in COORDINATES
        for scales in ("twice", "odd", "halved")
    },
    **{
        f"Resize {rounding} {way} by {scales}": RESIZE.format("nearest_mode", rounding, way, scales)
        for rounding in ("floor", "ceil", "round_prefer_ceil")
        for way in ("half_pixel", "asymmetric", "align_corners")
        for scales in ("twice", "odd")
    },
    "Resize antialiased": 'y = Resize <mode = "linear", antialias = 1> (a, , halved)',
    "Resize of lines": f'{ROWS}  y = Resize <mode = "linear"> (r, , longer)',
    **{f"Pad {mode}": f'y = Pad <mode = "{mode}"> (a, pads)' for mode in ("constant", "edge", "reflect", "wrap")},
    "Pad with one": "y = Pad(a, pads, one)",
    "Pad that crops": "y = Pad(a, crops)",
    "Sum of two": "y = Sum(a, b)",
    "Sum of three": "y = Sum(a, b, a)",
    "Max of three": "n = Neg(a)  y = Max(a, b, n)",
    "Max with a number": "y = Max(a, one)",
    "Mean of three": "y = Mean(a, b, a)",
    "Square": "y = Mul(a, a)",
    "Div": f"{POSITIVE}  y = Div(b, p)",
    "Div of a number": f"{POSITIVE}  y = Div(one, p)",
    "Pow": "y = Pow(a, two)",
    "Pow of a half": f"{POSITIVE}  y = Pow(p, half)",
    "Mod": f"{POSITIVE}  y = Mod <fmod = 1> (p, three)",
    "PRelu": "y = PRelu(a, slopes)",
    "Clip": "y = Clip(a, half, two)",
    "Clip beside another reader": "c = Clip(a, zero, half)  y = Add(c, a)",
    "Relu6 gate": "c = Add(a, three)  d = Clip(c, zero, six)  y = Div(d, six)",
    "HardSigmoid of a sixth": "y = HardSigmoid <alpha = 0.16666667> (a)",
    "Gelu by tanh": 'y = Gelu <approximate = "tanh"> (a)',
    "Softmax of channels": "y = Softmax <axis = 1> (a)",
    "Where": "c = Less(a, b)  y = Where(c, a, b)",
    "Where by logic": "c = Greater(a, b)  d = LessOrEqual(a, one)  e = And(c, d)  f = Not(e)  g = Or(c, f)  "
    "y = Where(g, a, a)",
    "Cast of flags": "c = Greater(a, six)  f = Cast <to = 1> (c)  y = Add(f, b)",
    "ArgMax": "g = GlobalAveragePool(a)  h = Add(g, ramp)  i = ArgMax <axis = 1> (h)  f = Cast <to = 1> (i)  "
    "y = Mul(f, b)",
    "TopK": "y, i = TopK(a, at2)",
    "TopK unsorted": "v, i = TopK <sorted = 0> (a, at2)  y = ReduceSum(v, at3)",
    "CumSum": "y = CumSum(a, axis3)",
    "CumSum of channels": "y = CumSum(a, axis1)",
    "CumSum backwards": "y = CumSum <reverse = 1, exclusive = 1> (a, axis1)",
    "Det": "c = Slice(a, zeros, twos, planes)  y = Det(c)",
    "Einsum": 'y = Einsum <equation = "nchw,ncvw->nchv"> (a, b)',
    "Einsum that sums": 'y = Einsum <equation = "nchw,nchw->nw"> (a, b)',
    "MatMul by a matrix": "y = MatMul(a, square)",
    "MatMul and bias": "m = MatMul(a, square)  y = Add(m, row)",
    "MatMul of a vector": "f = Reshape(a, flat)  y = MatMul(f, tall)",
    "MatMul then a pool": f"{ROWS}  m = MatMul(r, wide)  y = AveragePool <kernel_shape = [2], strides = [2]> (m)",
    "MatMul from the left": "y = MatMul(square, a)",
    "Transpose then MatMul": "t = Transpose <perm = [0,1,3,2]> (a)  y = MatMul(t, square)",
    "Gemm": "f = Flatten(a)  y = Gemm(f, tall)",
    "Gemm of two": "f = Flatten <axis = 2> (a)  g = Flatten <axis = 2> (b)  y = Gemm <transB = 1> (f, g)",
    "Conv in groups": "y = Conv <group = 2, strides = [2,2]> (a, grouped)",
    "Conv of one tap, padded": "y = Conv <pads = [1,2,0,1], strides = [1,2]> (x, second)",
    "MatMul of 128 inputs": "c = Slice(a, zeros, fours, planes)  f = Flatten(c)  y = MatMul(f, deep)",
    "Conv dilated": "y = Conv <dilations = [2,2], pads = [2,2,2,2]> (a, full)",
    "Conv depthwise": 'y = Conv <group = 8, auto_pad = "SAME_UPPER"> (a, depthwise)',
    "Conv of lines": f"{ROWS}  y = Conv(r, line)",
    "Conv of cubes": f"{CUBE}  y = Conv(u, block)",
    "Conv of cubes, dilated": f"{VOLUME}  y = Conv <dilations = [2,2,2], pads = [2,2,2,2,2,2]> (u, cubic)",
    "Conv of cubes, padded": f"{VOLUME}  y = Conv <pads = [1,1,1,1,1,1]> (u, cubic)",
    "MatMul of cubes": f"{VOLUME}  y = MatMul(u, square)",
    "MatMul of cubes, then Abs": f"{VOLUME}  m = MatMul(u, square)  y = Abs(m)",
    "MatMul between Convs of cubes": f"{VOLUME}  c = Conv <pads = [1,1,1,1,1,1]> (u, cubic)  m = MatMul(c, square)  "
    "y = Conv(m, cubic)",
    "Flatten of cubes and back": f"{VOLUME}  f = Flatten(u)  s = Sigmoid(f)  r = Reshape(s, volume)  "
    "y = Conv(r, cubic)",
    "Flatten of cubes and back at once": f"{VOLUME}  c = Conv <pads = [1,1,1,1,1,1]> (u, cubic)  f = Flatten(c)  "
    "r = Reshape(f, volume)  y = Conv(r, cubic)",
    "Tanh of cubes": f"{VOLUME}  y = Tanh(u)",
    "HardSigmoid of cubes": f"{VOLUME}  y = HardSigmoid(u)",
    "LayerNormalization of cubes": f"{VOLUME}  y = LayerNormalization(u, row, row)",
    "Resize of cubes": f"{VOLUME}  y = Resize(u, , larger)",
    "Resize of lines, nearest": f"{ROWS}  y = Resize(r, , longer)",
    "Conv by an activation": "k = Reshape(b, filters)  y = Conv(a, k)",
    "ConvTranspose": "y = ConvTranspose <strides = [2,2], output_padding = [1,1]> (a, full, gains)",
    "ConvTranspose dilated": "y = ConvTranspose <dilations = [2,3], pads = [1,0,1,2]> (a, full)",
    "ConvTranspose dilated, in strides": "y = ConvTranspose <dilations = [2,3], strides = [2,1]> (a, full)",
    "ConvTranspose in groups": "y = ConvTranspose <group = 2, strides = [2,2]> (a, grouped, gains)",
    "ConvTranspose depthwise": "y = ConvTranspose <group = 8, strides = [2,2]> (a, depthwise)",
    "ConvTranspose of lines": f"{ROWS}  y = ConvTranspose <strides = [2]> (r, line)",
    "ConvTranspose of cubes": f"{CUBE}  y = ConvTranspose(u, block)",
    "MaxPool": f"y = MaxPool <{WINDOW}> (a)",
    "MaxPool rounding up": "y = MaxPool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (a)",
    "MaxPool dilated": "y = MaxPool <kernel_shape = [2,2], dilations = [2,2]> (a)",
    "MaxPool of lines": f"{ROWS}  y = MaxPool <kernel_shape = [3], strides = [2]> (r)",
    "MaxPool of cubes": f"{CUBE}  y = MaxPool <kernel_shape = [2,3,2], strides = [1,2,2], pads = [0,1,0,1,1,0]> (u)",
    "AveragePool": f"y = AveragePool <{WINDOW}> (a)",
    "AveragePool with its padding": f"y = AveragePool <{WINDOW}, count_include_pad = 1> (a)",
    "AveragePool rounding up": "y = AveragePool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (a)",
    "AveragePool dilated": "y = AveragePool <kernel_shape = [2,2], dilations = [2,2]> (a)",
    "AveragePool of cubes": f"{CUBE}  y = AveragePool <kernel_shape = [2,2,2]> (u)",
    "GlobalAveragePool of cubes": f"{CUBE}  y = GlobalAveragePool(u)",
    "GlobalMaxPool of cubes": f"{CUBE}  y = GlobalMaxPool(u)",
    "GlobalMaxPool then Add": "g = GlobalMaxPool(a)  s = Add(g, b)  y = Conv(s, full)",
    "Conv times itself": "s = Mul(a, a)  y = Conv(s, full)",
    "MatMul, Relu and a pool": f"{ROWS}  m = MatMul(r, wide)  n = Relu(m)  y = MaxPool <kernel_shape = [2]> (n)",
    "MatMul then a global pool": "m = MatMul(a, square)  n = Add(m, row)  y = GlobalAveragePool(n)",
    "GlobalMaxPool beside its input": "g = GlobalMaxPool(a)  y = Add(g, a)",
    "LpPool": "y = LpPool <kernel_shape = [2,2]> (a)",
    "LRN": "y = LRN <size = 3> (a)",
    "BatchNormalization": "r = Relu(a)  y = BatchNormalization(r, gains, shifts, shifts, variances)",
    "InstanceNormalization": "y = InstanceNormalization(a, gains, shifts)",
    "InstanceNormalization of lines": f"{ROWS}  y = InstanceNormalization(r, gains, shifts)",
    "InstanceNormalization of cubes": f"{CUBE}  y = InstanceNormalization(u, pair, pair)",
    "GroupNormalization": "y = GroupNormalization <num_groups = 2> (a, gains, shifts)",
    "LayerNormalization": "y = LayerNormalization(a, row, row)",
    "LayerNormalization without a bias": f"{ROWS}  y = LayerNormalization(r, long_row)",
    "LayerNormalization of three axes": "y = LayerNormalization <axis = 1> (a, image, image)",
    "Concat": "y = Concat <axis = 2> (a, b)",
    "Split": "l, r = Split <axis = 1, num_outputs = 2> (a)  y = Sub(l, r)",
    "Slice in steps": "y = Slice(a, at1, at5, at3, at2)",
    "Slice backwards": "y = Slice(a, at5, at1, at3, flat)",
    "Gather": "y = Gather <axis = 1> (a, shuffle)",
    "Gather of one": "y = Gather <axis = 3> (a, axis1)",
    "GatherElements": "y = GatherElements <axis = 3> (a, picks)",
    "GatherND": "y = GatherND(a, places)",
    "ScatterElements": "u = Slice(b, zeros, twos, planes)  v = Slice(u, at0, at1, at1)  "
    "y = ScatterElements <axis = 3> (a, picks, v)",
    "ScatterND": "u = GatherND(b, places)  y = ScatterND(a, places, u)",
    "Tile": "y = Tile(a, repeats)",
    "Expand": "g = GlobalAveragePool(a)  y = Expand(g, repeats_of_one)",
    "Squeeze": "s = Squeeze(a, at0)  y = Unsqueeze(s, at2)",
    "Transpose of six axes": "s = Reshape(a, six_axes)  t = Transpose <perm = [0,1,4,2,5,3]> (s)  y = Reshape(t, rows)",
    "Add on six axes": "s = Reshape(a, six_axes)  t = Reshape(b, six_axes)  u = Sigmoid(t)  y = Add(s, u)",
    "DepthToSpace": "y = DepthToSpace <blocksize = 2> (a)",
    "DepthToSpace by columns": 'y = DepthToSpace <blocksize = 2, mode = "CRD"> (a)',
    "SpaceToDepth": "y = SpaceToDepth <blocksize = 2> (a)",
    "GridSample": "t = Tanh(b)  g = Reshape(t, grid)  y = GridSample(a, g)",
}

WEIGHTS = {
    "first": (8, 4, 3, 3),
    "second": (8, 4, 1, 1),
    "full": (8, 8, 3, 3),
    "grouped": (8, 4, 2, 2),
    "depthwise": (8, 1, 3, 3),
    "line": (8, 8, 3),
    "block": (2, 2, 2, 2, 2),
    "cubic": (4, 4, 3, 3, 3),
    "square": (6, 6),
    "wide": (36, 36),
    "tall": (288, 16),
    "deep": (128, 16),
    "row": (6,),
    "long_row": (36,),
    "gains": (8,),
    "shifts": (8,),
    "pair": (2,),
    "slopes": (8, 1, 1),
    "image": (8, 6, 6),
}
FLOATS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "variances": np.linspace(0.5, 2, 8)}
FLOATS |= {"twice": [1, 1, 2, 2], "odd": [1, 1, 1.5, 2.5], "halved": [1, 1, 0.5, 0.5], "longer": [1, 1, 2]}
FLOATS |= {"larger": [1, 1, 2, 2, 2], "ramp": np.float32([0, 1, 2, 9, 3, 2, 1, 0]).reshape(8, 1, 1)}
INTEGERS = {f"at{i}": [i] for i in range(6)} | {
    "axis1": 1,
    "axis3": 3,
    "planes": [2, 3],
    "zeros": [0, 0],
    "twos": [2, 2],
}
INTEGERS |= {
    "cube": [1, 2, 4, 6, 6],
    "rows": [1, 8, 36],
    "flat": [-1],
    "six_axes": [1, 2, 2, 2, 6, 6],
    "grid": [1, 12, 12, 2],
}
INTEGERS |= {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "crops": [0, 0, -1, 0, 0, 0, 0, -2], "filters": [4, 8, 3, 3]}
INTEGERS |= {"shuffle": [2, 0, -1, 2], "picks": [[[[1, 0], [3, 5]]]], "places": [[0, 3], [0, 1]]}
INTEGERS |= {"volume": [1, 4, 6, 6, 6], "fours": [4, 4], "repeats": [1, 1, 2, 3], "repeats_of_one": [1, 8, 2, 3]}


def form_graph(name):
    nodes = f"a = Conv <{WINDOW}> (x, first, shifts)  b = Conv(x, second)  {FORMS[name]}"
    used = set(re.findall(r"\w+", nodes))
    constants = {key: np.float32(value) for key, value in FLOATS.items() if key in used}
    constants |= {key: np.int64(value) for key, value in INTEGERS.items() if key in used}
    weights = {key: shape for key, shape in WEIGHTS.items() if key in used}
    inputs = [f"float{list(shape)} {key}" for key, shape in weights.items()] + [f"float {key}" for key in constants]
    model = build(f"g (float[1,4,6,6] x, {', '.join(inputs)}) => (float[] y) {{ {nodes} }}", weights, 21, constants)
    del model.opset_import[1]
    return onnx.shape_inference.infer_shapes(model)

"""The executor's quantized ops, judged by ONNX Runtime or, where that lacks a case, by onnx's reference."""

import numpy as np
import onnx
import pytest
from harness import Job, call, run_ort
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

MICROSOFT = "com.microsoft."
SEED = 5


def dtype_of(name):
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))


def integers(shape, dtype=np.uint8, low=None, high=None):
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if low is None else (low, high)
    return np.asarray(np.random.default_rng([SEED, *shape]).integers(low, high + 1, shape)).astype(dtype)


def reals(shape, low=-3.0, high=3.0, dtype=np.float32):
    return np.asarray(np.random.default_rng([SEED, *shape]).uniform(low, high, shape)).astype(dtype)


class Graph:
    """Nodes take names, arrays, which become constants, or None. The one input is called x."""

    def __init__(self, x, opset=21):
        self.x, self.opset, self.nodes, self.constants = x, opset, [], []

    def name_of(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, op, *inputs, **attributes):
        domain, _, op = op.rpartition(".")
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, list(map(self.name_of, inputs)), [output], domain=domain, **attributes))
        return output

    def job(self, folder, dtype):
        def declare(name, dtype, shape):
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

        self.nodes[-1].output[0] = "y"
        ends = [declare("x", self.x.dtype, self.x.shape)], [declare("y", dtype, None)]
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "g", *ends, self.constants)
        return Job(folder, helper.make_model(graph, opset_imports=opsets, ir_version=11), {"x": self.x[None]})

    def check(self, folder, dtype, tolerance=0, judge="ort"):
        """`judge` may also be the expected array."""
        job = self.job(folder, dtype)
        if not isinstance(judge, str):
            expected = judge
        elif judge == "ort":
            expected = run_ort(job.model, job.samples, optimize=False)["y"][0]
        else:
            expected = ReferenceEvaluator(onnx.load(job.model)).run(None, {"x": self.x})[0]
        actual = job.run(job.model)["y"][0]
        assert (actual.dtype, actual.shape) == (np.dtype(dtype), expected.shape)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=tolerance)
        if tolerance == 1:  # a step, which only a near-tie may take
            assert np.mean(actual != expected) < 0.05


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"])
def test_cast_of_every_half_to_a_narrow_float(tmp_path, name, saturate):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    graph = Graph(halves[~np.isnan(halves)].astype(np.float32), opset=23)
    graph.add("Cast", graph.add("Cast", "x", to=getattr(TensorProto, name), saturate=saturate), to=TensorProto.FLOAT)
    graph.check(tmp_path, np.float32, judge="reference")


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_cast_to_a_power_of_two(tmp_path, mode):
    graph = Graph(np.float32([0.124, 0.25, 1.1, 1.5, 1.9, 3e20, 7e-30]), opset=24)
    graph.add("Cast", graph.add("Cast", "x", to=TensorProto.FLOAT8E8M0, round_mode=mode), to=TensorProto.FLOAT)
    graph.check(tmp_path, np.float32, judge="reference")


@pytest.mark.parametrize("name", ["INT2", "UINT2", "INT4", "UINT4", "INT8", "UINT16"])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), {}),
        ((7,), {"axis": -2}),
        ((3, 2, 5), {"axis": 1, "block_size": 4}),
        ((3, 7, 3), {"axis": 2, "block_size": 2}),
    ],
)
def test_round_trip(tmp_path, name, shape, attributes):
    graph = Graph(reals((3, 7, 5)), opset=25)
    params = reals(shape, 0.2, 0.9), integers(shape, dtype_of(name), 0, 1)
    graph.add("DequantizeLinear", graph.add("QuantizeLinear", "x", *params, **attributes), *params, **attributes)
    graph.check(tmp_path, np.float32, judge="reference")


@pytest.mark.parametrize("precision", [None, "FLOAT", "BFLOAT16", "DOUBLE"])
def test_precision_of_the_division(tmp_path, precision):
    x, scale = reals((999,), -90, 90, np.float16), np.float16(0.013)
    graph = Graph(x, opset=23)
    attributes = {"precision": getattr(TensorProto, precision)} if precision else {}
    graph.add("QuantizeLinear", "x", scale, output_dtype=TensorProto.INT16, **attributes)
    dtype = dtype_of(precision or "FLOAT16")
    graph.check(tmp_path, np.int16, judge=np.rint((x.astype(dtype) / scale.astype(dtype)).astype(float)))


def test_contrib_conversions_of_32_bits(tmp_path):
    graph = Graph(reals((4, 9), -1e3, 1e3))
    params = np.float32(0.001), np.int32(0)
    graph.add(MICROSOFT + "DequantizeLinear", graph.add(MICROSOFT + "QuantizeLinear", "x", *params), *params)
    graph.check(tmp_path, np.float32, judge=np.rint(graph.x / params[0]) * params[0])


@pytest.mark.parametrize("x", [reals((5, 33)), reals((7,), 1, 2), reals((7,), -2, -1), np.zeros(3, np.float32)])
def test_dynamic_quantization(tmp_path, x):
    graph = Graph(x)
    graph.add("DynamicQuantizeLinear", "x")
    graph.nodes[0].output.extend(["scale", "zero_point"])
    graph.add("DequantizeLinear", *graph.nodes[0].output)
    graph.check(tmp_path, np.float32)


@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int8, np.uint8)])
@pytest.mark.parametrize(
    ("left", "right", "left_zero", "right_zero"),
    [
        ((5, 70), (70, 19), (5,), (19,)),
        ((2, 5, 7), (7, 3), (2, 5, 1), ()),
        ((2, 1, 5, 7), (3, 7, 4), (2, 1, 5, 1), (3, 1, 4)),
        ((7,), (7,), (), ()),
    ],
)
def test_matmul_integer(tmp_path, types, left, right, left_zero, right_zero):
    a, a_zero = integers(left, types[0]), integers(left_zero, types[0])
    b, b_zero = integers(right, types[1]), integers(right_zero, types[1])
    graph = Graph(a)
    graph.add("MatMulInteger", "x", b, a_zero, b_zero)
    per_row = a_zero[:, None] if a_zero.ndim == 1 else a_zero
    graph.check(tmp_path, np.int32, judge=np.asarray((a.astype(int) - per_row) @ (b.astype(int) - b_zero)))


@pytest.mark.parametrize("constant_left", [False, True])
@pytest.mark.parametrize(("left", "right"), [((9,), (9, 4)), ((2, 3, 9), (9,)), ((9,), (9,)), ((3, 9), (2, 9, 4))])
def test_qlinear_matmul(tmp_path, constant_left, left, right):
    a, b = integers(left), integers(right)
    graph, params = Graph(b if constant_left else a), (np.float32(0.02), np.uint8(121))
    a, b = (a, "x") if constant_left else ("x", b)
    graph.add("QLinearMatMul", a, *params, b, *params, np.float32(0.2), np.uint8(99))
    graph.check(tmp_path, np.uint8)


def test_qlinear_matmul_with_scales_per_row(tmp_path):
    a, b, scales, zeros = integers((5, 9)), integers((9, 4), np.int8), reals((5,), 0.01, 0.03), integers((5,))
    graph = Graph(a)
    graph.add("QLinearMatMul", "x", scales, zeros, b, np.float32(0.02), np.int8(0), np.float32(0.3), np.uint8(128))
    real = (a.astype(float) - zeros[:, None]) * scales[:, None] @ b * 0.02
    graph.check(tmp_path, np.uint8, judge=np.clip(np.rint(real / 0.3) + 128, 0, 255))


@pytest.mark.parametrize("zero_shape", [(), (6,)])
def test_conv_integer(tmp_path, zero_shape):
    graph, weight, zeros = Graph(integers((2, 4, 7, 6))), integers((6, 2, 3, 2)), integers(zero_shape)
    graph.add("ConvInteger", "x", weight, np.uint8(77), zeros, group=2, pads=[1, 0, 2, 1], strides=[2, 1])
    graph.check(tmp_path, np.int32, judge="reference" if zero_shape else "ort")


@pytest.mark.parametrize(("opset", "axis"), [(13, -1), (13, 1), (11, 1)])
@pytest.mark.parametrize("zero_point", [np.uint8(0), np.int8(-128)])
def test_qlinear_softmax(tmp_path, opset, axis, zero_point):
    graph = Graph(integers((3, 6, 11), zero_point.dtype))
    params = np.float32(0.04), zero_point, np.float32(1 / 256), zero_point
    graph.add(MICROSOFT + "QLinearSoftmax", "x", *params, axis=axis, opset=opset)
    graph.check(tmp_path, zero_point.dtype, tolerance=1)


def test_qlinear_where(tmp_path):
    graph, params = Graph(integers((3, 1, 5))), (np.float32(0.05), np.uint8(100))
    other = integers((4, 5)), np.float32(0.031), np.uint8(7)
    graph.add(MICROSOFT + "QLinearWhere", reals((4, 1)) > 0, "x", *params, *other, *params)
    graph.check(tmp_path, np.uint8)


@pytest.mark.parametrize("shape", [(), (6,)])
def test_dynamic_quantize_matmul(tmp_path, shape):
    graph, params = Graph(reals((2, 5, 33))), (reals(shape, 0.01, 0.02), integers(shape))
    graph.add(MICROSOFT + "DynamicQuantizeMatMul", "x", integers((33, 6)), *params, reals((6,)))
    graph.check(tmp_path, np.float32, tolerance=1e-4)


@pytest.mark.parametrize(
    ("bits", "zeros"), [(2, None), (4, None), (8, None), (2, "packed"), (4, "packed"), (8, "packed"), (4, "float")]
)
def test_matmul_n_bits(tmp_path, bits, zeros):
    graph = Graph(reals((2, 3, 40)))
    zero_points = {"packed": integers((5, (3 * bits + 7) // 8)), "float": reals((5, 3), 0, 15)}.get(zeros)
    operands = integers((5, 3, 2 * bits)), reals((5, 3), -0.02, 0.02), zero_points, None, reals((5,))
    graph.add(MICROSOFT + "MatMulNBits", "x", *operands, K=40, N=5, bits=bits, block_size=16)
    graph.check(tmp_path, np.float32, tolerance=1e-4)


def conv_transpose(graph, x):
    params = reals((3,), 0.002, 0.004), np.zeros(3, np.int8)
    weight = graph.add("DequantizeLinear", integers((4, 3, 3, 3), np.int8), *params, axis=1)
    return graph.add("Relu", graph.add("ConvTranspose", x, weight, reals((6,)), group=2, strides=[2, 2], pads=[1] * 4))


GROUPS = {
    "ConvTranspose": conv_transpose,
    "Softmax": lambda graph, x: graph.add("Softmax", x, axis=2),
    "LayerNormalization": lambda graph, x: graph.add("LayerNormalization", x, reals((9,)), reals((9,), 0, 1)),
    "InstanceNormalization": lambda graph, x: graph.add("InstanceNormalization", x, reals((4,)), reals((4,), 0, 1)),
    "Resize": lambda graph, x: graph.add("Resize", x, None, np.float32([1, 1, 2, 1.7]), mode="linear"),
    "Pad": lambda graph, x: graph.add("Pad", x, np.int64([0, 0, 1, 2, 0, 1, 0, 3]), np.float32(-0.4)),
    "SiLU": lambda graph, x: graph.add("Mul", x, graph.add("Sigmoid", x)),
}


@pytest.mark.parametrize("zero_point", [np.uint8(117), np.int8(-5)])
@pytest.mark.parametrize("name", GROUPS)
def test_group_on_integers(tmp_path, name, zero_point):
    graph = Graph(integers((2, 4, 7, 9), zero_point.dtype))
    real = GROUPS[name](graph, graph.add("DequantizeLinear", "x", np.float32(0.023), zero_point))
    graph.add("QuantizeLinear", real, np.float32(0.0291), zero_point)
    graph.check(tmp_path, zero_point.dtype, tolerance=1)


ONE = np.float32(1)
BAD = {
    "float8e5m2 zero point must be 0": ("QuantizeLinear", [ONE, np.ones((), dtype_of("FLOAT8E5M2"))], {}),
    "of shape [4, 2] for blocks of 4": ("QuantizeLinear", [reals((4, 3))], {"block_size": 4}),
    "expected packed weights of shape [2, 8]": (
        MICROSOFT + "MatMulNBits",
        [integers((2, 1, 4)), reals((2, 1))],
        {"K": 6, "N": 2, "block_size": 16},
    ),
    "expected 1 or 3 scales and zero points, found 2": (
        MICROSOFT + "DynamicQuantizeMatMul",
        [integers((6, 3)), np.float32([1, 2])],
        {},
    ),
}


@pytest.mark.parametrize("message", BAD)
def test_refusal(tmp_path, message):
    op, operands, attributes = BAD[message]
    graph = Graph(reals((4, 6)))
    graph.add("Cast", graph.add(op, "x", *operands, **attributes), to=TensorProto.FLOAT)
    job = graph.job(tmp_path, np.float32)
    done = call("run", job.model, "--data", job.data, "-o", tmp_path / "outputs.npz")
    assert done.returncode > 0
    assert message in done.stderr

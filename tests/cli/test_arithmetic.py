"""Single integer ops against ONNX Runtime, bit for bit, and weights against its saturating kernels."""

import numpy as np
import onnx
import pytest
from harness import Job, build, run_ort
from onnx.numpy_helper import to_array


def operands(random, weight_shape, channels):
    """Weights within 64 cannot saturate, so ONNX Runtime is exact on any CPU."""
    return {
        "xs": np.float32(0.0173),
        "xz": np.uint8(119),
        "w": random.integers(-64, 65, weight_shape, np.int8),
        "ws": random.uniform(0.001, 0.004, channels).astype(np.float32),
        "wz": np.zeros(channels, np.int8),
        "ys": np.float32(0.031),
        "yz": np.uint8(77),
        "b": random.integers(-9000, 9000, channels, np.int32),
    }


def assert_same_bits(folder, node, input_shape, weight_shape, channels, output="uint8"):
    random = np.random.default_rng(2)
    constants = operands(random, weight_shape, channels)
    inputs = ", ".join(f"float {name}" for name in constants)
    model = build(f"g (uint8{list(input_shape)} x, {inputs}) => ({output}[] y) {{ y = {node} }}", constants=constants)
    job = Job(folder, model, {"x": random.integers(0, 256, (8, *input_shape), np.uint8)})
    expected = run_ort(job.model, job.samples)["y"]
    assert len(np.unique(expected)) > 50
    for isa in ("auto", "scalar"):
        np.testing.assert_array_equal(job.run(job.model, "--isa", isa)["y"], expected)


@pytest.mark.parametrize(
    ("attributes", "image", "weight"),
    [
        ("pads = [1,1,1,1]", (1, 32, 28, 28), (64, 32, 3, 3)),
        ("pads = [3,3,3,3], strides = [2,2]", (1, 3, 61, 64), (24, 3, 7, 7)),
        ("group = 48, pads = [2,1,2,1]", (2, 48, 14, 14), (48, 1, 5, 3)),
        ("group = 3, dilations = [2,1]", (1, 15, 12, 12), (21, 5, 3, 2)),
        ('auto_pad = "SAME_LOWER", strides = [3]', (3, 7, 50), (9, 7, 4)),
    ],
)
def test_qlinearconv(tmp_path, attributes, image, weight):
    assert_same_bits(
        tmp_path, f"QLinearConv <{attributes}> (x, xs, xz, w, ws, wz, ys, yz, b)", image, weight, weight[0]
    )


@pytest.mark.parametrize(
    ("node", "left", "right", "output"),
    [
        ("com.microsoft.QGemm(x, xs, xz, w, ws, wz, b, ys, yz)", (197, 301), (301, 70), "uint8"),
        ("com.microsoft.QGemm <transB = 1> (x, xs, xz, w, ws, wz, b)", (1, 512), (70, 512), "float"),
        (
            "com.microsoft.QGemm <transA = 1, alpha = 0.7> (x, xs, xz, w, ws, wz, b, ys, yz)",
            (33, 40),
            (33, 70),
            "uint8",
        ),
        ("QLinearMatMul(x, xs, xz, w, ws, wz, ys, yz)", (2, 19, 65), (65, 70), "uint8"),
    ],
)
def test_matrix_products(tmp_path, node, left, right, output):
    assert_same_bits(tmp_path, node, left, right, 70, output)


def test_one_bias_serves_every_column(tmp_path):
    assert_same_bits(tmp_path, "com.microsoft.QGemm(x, xs, xz, w, ws, wz, b, ys, yz)", (5, 33), (33, 70), 1)


def test_no_pair_of_weights_can_saturate(tmp_path):
    graph = """g (float[1,3,8,8] x, float[5,3,3,3] first, float[10,1,3,3] doubling, float[7,160] m) => (float[1,7] y) {
        a = Conv(x, first)  b = Conv <group = 5> (a, doubling)  f = Flatten(b)  y = Gemm <transB = 1> (f, m) }"""
    model = build(graph, weights=["first", "doubling", "m"])
    for tensor in model.graph.initializer:  # weights of one sign are the worst case
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.abs(to_array(tensor)), tensor.name))
    stored = map(to_array, onnx.load(Job(tmp_path, model).quantize()).graph.initializer)
    weights = [array.astype(int) for array in stored if array.ndim > 1]
    assert len(weights) == 3
    for weight in weights:
        rows = np.moveaxis(weight, 1, -1).reshape(len(weight), -1)
        sums = rows[:, 0:-1:2] + rows[:, 1::2]
        assert sums.max() <= 128
        assert (np.maximum(sums.max(1), rows.max(1)) >= 127).all(), "a channel gives up more range than it must"

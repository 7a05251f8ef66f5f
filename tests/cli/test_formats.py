"""Each kind of graph, in each format, as ONNX Runtime sees it."""

import numpy as np
import onnx
import pytest
from harness import FLOAT_PRODUCTS, FORMATS, Job, build, ops_in, ops_in_ort, run_ort, sqnr_db
from onnx.numpy_helper import to_array

OPERANDS = {
    "x": "N,4,9,9",
    "w": "4,4,3,3",
    "point": "4,4,1,1",
    "depthwise": "4,1,3,3",
    "wide": "4,8,1,1",
    "up": "4,3,2,2",
    "b": "4",
    "b6": "6",
    "b9": "9",
    "plane": "9,9",
    "head": "4,6",
    "rows": "6,4",
}
CONSTANTS = """<float zero = {0}, float six = {6}, float half = {0.5}, float low = {-0.25}, int64[2] hw = {2, 3},
    float[4] twice = {1, 1, 2, 2}, int64[8] pads = {0, 0, 0, 1, 0, 0, 1, 0}>"""
SAME = "<pads = [1,1,1,1]>"

# name: (nodes, what the qoperator file must contain)
GRAPHS = {
    "residual": (f"c = Conv {SAME} (x, w, b) r = Relu(c) a = Add(r, x) s = Relu(a) y = Conv(s, w)", "QLinearAdd"),
    "separable": (
        "p = Pad(x, pads) c = Conv <group = 4> (p, depthwise, b) r = Clip(c, zero, six) y = Conv(r, point)",
        "QLinearConv",
    ),
    "silu": ("c = Conv(x, w) s = Sigmoid(c) m = Mul(c, s) y = Conv(m, w)", "QLinearSigmoid QLinearMul"),
    "leaky": ("c = Conv(x, w) r = LeakyRelu <alpha = 0.2> (c) y = Conv(r, w)", "QLinearLeakyRelu"),
    "branches": (
        f"c = Conv {SAME} (x, w) p = MaxPool <kernel_shape = [3,3], pads = [1,1,1,1]> (x) "
        "j = Concat <axis = 1> (c, p) y = Conv(j, wide)",
        "QLinearConcat MaxPool",
    ),
    "average": (
        "c = Conv(x, w) p = AveragePool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,0,0], ceil_mode = 1, "
        "dilations = [1,1]> (c) y = Conv(p, point)",
        "QLinearAveragePool",
    ),
    "overhanging_average": (
        "c = Conv(x, w) p = AveragePool <kernel_shape = [2,2], strides = [2,2], ceil_mode = 1, count_include_pad = 1> "
        "(c) y = Conv(p, point)",
        "AveragePool",
    ),
    "dilated_average": (
        "c = Conv(x, w) p = AveragePool <kernel_shape = [2,2], dilations = [2,2]> (c) y = Conv(p, point)",
        "AveragePool",
    ),
    "classifier": (
        "c = Conv(x, w, b) r = Relu(c) m = ReduceMean <keepdims = 0> (r, hw) g = Gemm <transB = 1> (m, rows, b6) "
        "h = Relu(g) y = Gemm(h, rows, b)",
        "QLinearGlobalAveragePool QGemm",
    ),
    "matmul": ("p = MatMul(x, plane) r = Relu(p) y = MatMul(r, plane)", "QLinearMatMul MatMulIntegerToFloat"),
    "matmul_with_bias": ("p = MatMul(x, plane) a = Add(p, b9) r = Relu(a) q = MatMul(r, plane) y = Add(b9, q)", ""),
    "float_clamp": (
        "p = MatMul(x, plane) r = Relu(p) a = MatMul(x, plane) s = Add(a, b9) k = Clip(s, low) y = Max(r, k)",
        "",
    ),
    "constant_operand": ("c = Conv(x, point) a = Add(c, plane) m = Mul(a, half) y = Conv(m, w)", "QLinearAdd"),
    "clamps_that_stay": (
        "c = Conv(x, w) r = Relu(c) k = Clip(c, low, half) a = Add(r, k) y = Conv(a, point)",
        "Relu Clip QLinearAdd",
    ),
    "movement": (
        "c = Conv(x, w) u, v = Split <axis = 1, num_outputs = 2> (c) j = Concat <axis = 1> (v, u) "
        "t = Transpose <perm = [0,1,3,2]> (j) z = Resize(t, , twice) y = Conv(z, w)",
        "Split Transpose Resize",
    ),
    "transposed": ("c = Conv(x, w) y = ConvTranspose <group = 2, strides = [2,2]> (c, up, b6)", "ConvTranspose"),
}


def job_for(folder, name, batch="N"):
    inputs = ", ".join(f"float[{shape}] {operand}" for operand, shape in OPERANDS.items()).replace("N", batch)
    output = "?,?" if name == "classifier" else "?,?,?,?"
    graph = f"g ({inputs}) => (float[{output}] y) {CONSTANTS} {{ {GRAPHS[name][0]} }}"
    return Job(folder, build(graph, weights=list(OPERANDS)[1:], opset=19))


@pytest.mark.parametrize("name", GRAPHS)
def test_every_format_is_accurate_and_runs_alike_everywhere(tmp_path, name):
    job = job_for(tmp_path, name)
    assert sqnr_db(run_ort(job.model, job.samples), job.run(job.model)) > 100
    paths = {form: job.quantize("--format", form, name=f"{form}.onnx") for form in FORMATS}
    assert set(GRAPHS[name][1].split()) <= set(ops_in(paths["qoperator"]))
    literal = run_ort(paths["qdq"], job.samples, optimize=False)
    for path in paths.values():
        assert job.quality(path) > 28
        assert sqnr_db(literal, run_ort(path, job.samples)) > 45
        assert sqnr_db(literal, job.run(path)) > 45


@pytest.mark.parametrize("batch", ["N", "1"])
@pytest.mark.parametrize("name", GRAPHS)
def test_onnx_runtime_fuses_every_product_of_a_default_file(tmp_path, name, batch):
    path = job_for(tmp_path, name, batch).quantize()
    assert [opset.domain for opset in onnx.load(path).opset_import] == [""]
    executed = ops_in_ort(path)
    assert not set(executed) & set(FLOAT_PRODUCTS)
    assert {op for op in GRAPHS[name][1].split() if op.startswith("Q")} <= set(executed)


@pytest.mark.parametrize(
    "options",
    [
        "--method minmax",
        "--method mse",
        "--method entropy",
        "--method percentile --percentile 99.99",
        "--activations int8",
        "--activations int8 --symmetric",
        "--symmetric",
        "--weights uint8",
    ],
)
@pytest.mark.parametrize("form", FORMATS)
def test_options_keep_the_quality(tmp_path, options, form):
    job = job_for(tmp_path, "residual")
    path = job.quantize("--format", form, *options.split())
    assert job.quality(path) > 25
    assert sqnr_db(run_ort(path, job.samples, optimize=False), job.run(path)) > 45
    zero_points = [to_array(t) for t in onnx.load(path).graph.initializer if t.name.endswith("zero_point")]
    activations, weights = ([z for z in zero_points if z.ndim == rank] for rank in (0, 1))
    assert {z.dtype.name for z in activations} == {"int8" if "--activations" in options else "uint8"}
    assert {z.dtype.name for z in weights} == {"uint8" if "--weights" in options else "int8"}
    if "--symmetric" in options:
        assert {int(z) for z in activations} == {0 if "int8" in options else 128}


def test_fake_quant_weights_are_the_integers_dequantized(tmp_path):
    job = job_for(tmp_path, "classifier")
    integers, floats = (onnx.load(job.quantize("--format", form)).graph for form in ("qdq", "fake-quant"))
    stored = {t.name: to_array(t) for t in [*integers.initializer, *floats.initializer]}
    weights = [
        [n.input for n in g.node if n.op_type == op and n.attribute and stored[n.input[0]].ndim > 1]
        for g, op in ((integers, "DequantizeLinear"), (floats, "QuantizeLinear"))
    ]
    axes = [0, 0, 1]
    for (quantized, scale, _), (real, _, _), axis in zip(*weights, axes, strict=True):
        expected = np.moveaxis(stored[quantized], axis, -1) * stored[scale]
        np.testing.assert_array_equal(np.moveaxis(stored[real], axis, -1), expected)


def test_a_last_gemm_gives_floats_that_are_not_rounded(tmp_path):
    job = job_for(tmp_path, "classifier")
    assert onnx.load(job.quantize()).graph.node[-1].op_type == "Gemm"


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("name", ["residual", "classifier"])
def test_integer_io_reports_the_parameters_of_its_ports(tmp_path, name, form):
    job = job_for(tmp_path, name)
    path = job.quantize("--integer-io", "--format", form)
    x, y = job.report["integer_ports"]
    assert [(port["name"], port["direction"]) for port in (x, y)] == [("x", "input"), ("y", "output")]
    assert onnx.load(path).graph.input[0].type.tensor_type.shape.dim[0].dim_param == "N"
    integers = np.clip(np.rint(job.samples["x"] / x["scale"]) + x["zero_point"], 0, 255).astype(np.uint8)
    output = run_ort(path, {"x": integers})["y"]
    assert output.dtype == np.uint8
    assert sqnr_db(run_ort(job.model, job.samples), {"y": (output.astype(float) - y["zero_point"]) * y["scale"]}) > 28


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("source", "cap", "expected"),
    [(9, None, 13), (17, None, 17), (13, 21, 13), (17, 13, 13), (21, 13, 13), (11, 11, 11), (17, 10, 10)],
)
def test_the_opset_rises_only_as_needed_and_obeys_its_cap(tmp_path, source, cap, expected, form):
    graph = """g (float[1,3,8,8] x, float[4,3,3,3] w, float[4] b, float[5,36] m, float[5] c) => (float[1,5] y) {
        p = Conv(x, w, b)  r = Relu(p)  q = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r)
        f = Flatten(q)  y = Gemm <transB = 1> (f, m, c) }"""
    job = Job(tmp_path, build(graph, weights="wbmc", opset=source))
    cap, expected = (11, 11) if (cap, form) == (10, "fake-quant") else (cap, expected)  # its lowest
    path = job.quantize("--format", form, *(["--opset", cap] if cap else []))
    assert {opset.domain: opset.version for opset in onnx.load(path).opset_import}[""] == expected
    assert job.quality(path) > 28

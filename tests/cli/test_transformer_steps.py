"""The executor's fused steps for transformers, judged by ONNX Runtime without its own rewrites."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import Job, build, call, run_ort
from test_quantized_ops import MICROSOFT, Graph, dtype_of, integers, reals

TORCH_PYTHON = os.environ.get("QFUSE_TORCH_PYTHON")


def check(job, steps=None, tolerance=1e-5):
    """The result is ONNX Runtime's, and has the same bits on one thread and on three."""
    found, threaded = job.run(job.model, "--threads", 1), job.run(job.model, "--threads", 3)
    for name, expected in run_ort(job.model, job.samples, optimize=False).items():
        bound = tolerance * np.abs(np.nan_to_num(expected)).max(initial=0)
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=bound, strict=True)
        np.testing.assert_array_equal(found[name], threaded[name])
    assert steps is None or job.executed_ops(job.model) == steps.split()


@pytest.mark.parametrize("mask", ["2,1,1,70", "53,70", "2,3,53,1", "4,1,1,1,70"])
def test_attention_with_its_transposes_is_one_step(tmp_path, mask):
    output = "y = Identity(o)" if mask.startswith("4") else "y = Transpose <perm = [0,2,1,3]> (o)"
    model = build(f"""g (float[2,53,3,72] q, float[2,70,1,72] k, float[1,70,3,20] v, float[{mask}] mask) => (float[] y)
        <float root = {{8}}> {{
        a = Transpose <perm = [0,2,1,3]> (q)  b = Transpose <perm = [0,2,3,1]> (k)  c = Transpose <perm = [0,2,1,3]> (v)
        s = MatMul(a, b)  t = Div(s, root)  m = Add(mask, t)  p = Softmax(m)  o = MatMul(p, c)  {output} }}""")
    check(Job(tmp_path, model), "Attention")


@pytest.mark.parametrize("guard", ["n = IsNaN(p)  w = Where(n, zero, p)", "w = Identity(p)"])
def test_a_query_that_may_attend_to_nothing(tmp_path, guard):
    mask = np.triu(np.full((5, 5), -np.inf, np.float32))
    graph = f"""g (float[2,5,4] q, float[2,4,5] k, float[2,5,3] v, float[5,5] mask) => (float[] y) <float zero = {{0}}>
        {{ s = MatMul(q, k)  m = Add(s, mask)  p = Softmax(m)  {guard}  y = MatMul(w, v) }}"""
    check(Job(tmp_path, build(graph, constants={"mask": mask})), "Attention")


def test_attention_whose_weights_are_an_output_stays_apart(tmp_path):
    graph = """g (float[2,5,4] q, float[2,4,5] k, float[2,5,3] v) => (float[] y, float[] p)
        { s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
    check(Job(tmp_path, build(graph)), "MatMul Softmax MatMul")


def scaled_product(graph, left, zero_point, scale, weight_type=np.int8):
    zero_points = integers((70,), np.uint8) if weight_type == np.uint8 else None
    sums = graph.add("MatMulInteger", left, integers((40, 70), weight_type, 0, 64), zero_point, zero_points)
    return graph.add("Mul", graph.add("Cast", sums, to=1), graph.add("Mul", scale, reals((70,), 0.01, 0.02)))


def quantize_dynamically(graph, value):
    names = [f"{value}_{part}" for part in ("bytes", "scale", "zero")]
    graph.nodes.append(onnx.helper.make_node("DynamicQuantizeLinear", [value], names))
    return names[0], names[2], names[1]


def row_peaks(graph):
    return graph.add("ReduceMax", graph.add("Abs", "x"), np.array([-1]))


@pytest.mark.parametrize("weight_type", [np.int8, np.uint8])
@pytest.mark.parametrize("shape", [(40,), (2, 70, 40)])
def test_dynamic_quantization_is_one_step_with_the_same_bits(tmp_path, shape, weight_type):
    graph = Graph(reals(shape))
    graph.add("Add", scaled_product(graph, *quantize_dynamically(graph, "x"), weight_type), reals((70,)))
    check(graph.job(tmp_path, np.float32), "ScaledMatMul", tolerance=0)


def test_dynamic_quantization_per_token_is_one_step(tmp_path):
    graph = Graph(reals((2, 70, 40)) * np.arange(70, dtype=np.float32)[:, None])
    peaks = graph.add("Max", row_peaks(graph), np.float32(1e-18))
    product = scaled_product(graph, *quantize_dynamically(graph, graph.add("Div", "x", peaks)))
    graph.add("Add", graph.add("Mul", product, peaks), reals((70,)))
    check(graph.job(tmp_path, np.float32), "ScaledMatMul")


def test_per_token_scales_around_a_plain_quantizer(tmp_path):
    graph = Graph(reals((70, 40)))
    scales = graph.add("Div", row_peaks(graph), np.float32(127))
    left = graph.add("QuantizeLinear", graph.add("Div", "x", scales), np.float32(1), np.uint8(128))
    graph.add("Mul", scaled_product(graph, left, np.uint8(128), scales), reals((3, 1, 1)))
    check(graph.job(tmp_path, np.float32), "RowPeaks Div Chain ScaledMatMul")


def test_a_product_takes_in_only_the_start_of_a_long_chain_of_scales(tmp_path):
    graph = Graph(reals((3, 40)))
    peaks = row_peaks(graph)
    product = scaled_product(graph, *quantize_dynamically(graph, "x"))
    for _ in range(24):
        product = graph.add("Mul", product, peaks)
    check(graph.job(tmp_path, np.float32), "RowPeaks ScaledMatMul Chain")


def test_the_search_for_a_scale_stops_at_a_wide_node(tmp_path):
    """Three of them in a row have a billion paths."""
    graph = Graph(reals((3, 40)))
    factor = row_peaks(graph)
    for _ in range(3):
        factor = graph.add("Max", *[factor] * 1000)
    graph.add("Mul", scaled_product(graph, *quantize_dynamically(graph, "x")), factor)
    check(graph.job(tmp_path, np.float32), "RowPeaks Max Max Max ScaledMatMul")


def test_products_share_their_quantizer(tmp_path):
    graph = Graph(reals((3, 40)))
    left = quantize_dynamically(graph, "x")
    graph.add("Mul", scaled_product(graph, *left), scaled_product(graph, *left, np.uint8))
    check(graph.job(tmp_path, np.float32), "DynamicQuantizeLinear ScaledMatMul ScaledMatMul")


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(4, 16), (4, 32), (4, 128), (8, 32)])
@pytest.mark.parametrize("level", [1, 4])
def test_matmul_nbits_rounds_its_input_where_onnx_runtime_does(tmp_path, level, bits, block, zeros, rows):
    graph, blocks = Graph(reals((rows, 200))), -(-200 // block)
    zero_points = integers((70, (blocks * bits + 7) // 8)) if zeros else None
    operands = integers((70, blocks, block * bits // 8)), reals((70, blocks), -0.02, 0.02), zero_points
    sizes = {"K": 200, "N": 70, "bits": bits, "block_size": block}
    graph.add("Add", graph.add(MICROSOFT + "MatMulNBits", "x", *operands, **sizes, accuracy_level=level), reals((70,)))
    check(graph.job(tmp_path, np.float32), "MatMulNBits")


@pytest.mark.parametrize("form", ["MatMul", "Gemm", "Transpose"])
@pytest.mark.parametrize(("name", "block"), [("INT4", 32), ("UINT4", 8), ("INT8", 0), ("UINT8", 12), ("INT4", 5)])
def test_dequantized_weights_stay_packed(tmp_path, form, name, block):
    graph, dtype = Graph(reals((3, 75))), dtype_of(name)
    order = (lambda array: array) if form == "MatMul" else (lambda array: np.ascontiguousarray(array.T))
    limits = {"INT4": (-8, 7), "UINT4": (0, 15), "INT8": (-128, 127), "UINT8": (0, 255)}[name]
    params = (-(-75 // block), 21) if block else (21,)
    operands = integers((75, 21), dtype, *limits), reals(params, 0.01, 0.02), integers(params, dtype, *limits)
    axis = int((form == "MatMul") != bool(block))
    weights = graph.add("DequantizeLinear", *map(order, operands), axis=axis, block_size=block)
    if form == "Gemm":
        graph.add("Gemm", "x", weights, reals((21,)), transB=1)
    else:
        graph.add("MatMul", "x", weights if form == "MatMul" else graph.add("Transpose", weights))
    check(graph.job(tmp_path, np.float32), form.replace("Transpose", "MatMul") if block == 5 else "BlockedMatMul")


def test_a_convolution_dequantizes_its_weights_before_the_first_run(tmp_path):
    graph = Graph(reals((1, 3, 6, 6)))
    graph.add("Conv", "x", graph.add("DequantizeLinear", integers((4, 3, 3, 3), np.int8), reals((4,), 0.1, 1), axis=0))
    check(graph.job(tmp_path, np.float32), "Transpose Conv Transpose")


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("axes", [(0, 1), (1, 0), (0, 0)])
@pytest.mark.parametrize(("name", "low"), [("INT4", -8), ("UINT4", 0)])
def test_gather_from_blocks_of_nibbles(tmp_path, name, low, axes, zeros):
    graph, shape, blocks = Graph(np.array([[0, 34], [-1, 7]])), (35, 41), [35, 41]
    blocks[axes[1]] = 3
    data, zero_points = (integers(each, dtype_of(name), low, low + 15) for each in (shape, blocks))
    operands = data, "x", reals(blocks), zero_points if zeros else None
    graph.add(MICROSOFT + "GatherBlockQuantized", *operands, gather_axis=axes[0], quantize_axis=axes[1], block_size=16)
    graph.check(tmp_path, np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_gather_from_blocks_of_bytes(tmp_path, bits, zeros, dtype):
    graph = Graph(np.array([8, 0, -2], np.int32))
    zero_points = integers((9, (3 * bits + 7) // 8)) if zeros else None
    operands = integers((9, 6 * bits)), "x", reals((9, 3), dtype=dtype), zero_points
    graph.add(MICROSOFT + "GatherBlockQuantized", *operands, bits=bits, block_size=16)
    graph.check(tmp_path, dtype)


def test_gather_from_blocks_names_scales_that_do_not_fit(tmp_path):
    graph = Graph(np.array([0]))
    graph.add(MICROSOFT + "GatherBlockQuantized", integers((9, 16)), "x", reals((9, 1)), block_size=16)
    job = graph.job(tmp_path, np.float32)
    assert (
        "expected scales of shape [9, 2]" in call("run", job.model, "--data", job.data, "-o", tmp_path / "y.npz").stderr
    )


@pytest.mark.parametrize("params", [(2,), (2, 24)])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_dynamic_lstm(tmp_path, params, dtype):
    graph, middle = Graph(reals((5, 1, 10))), 0 if dtype == np.int8 else 128
    weights = [integers((2, depth, 24), dtype, middle - 60, middle + 60) for depth in (10, 6)]
    scaling = reals(params, 0.002, 0.006), np.full(params, middle, dtype)
    operands = *weights, reals((2, 48), -0.5, 0.5), None, None, None, None, *scaling, *scaling
    graph.add(MICROSOFT + "DynamicQuantizeLSTM", "x", *operands, hidden_size=6, direction="bidirectional")
    graph.check(tmp_path, np.float32, tolerance=1e-4)


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolution_by_phases(tmp_path, seed):
    random = np.random.default_rng(seed)
    rank, (groups, inputs, outputs) = 1 + seed % 3, [(1, 5, 18), (19, 1, 1), (3, 4, 4), (2, 3, 2)][seed % 4]
    kernel, strides, dilations = (random.integers(1, most, rank).tolist() for most in (5, 4, 4))
    graph = Graph(reals((2, groups * inputs, *[7, 6, 8][:rank])))
    graph.add(
        "ConvTranspose",
        *("x", reals((groups * inputs, outputs, *kernel)), reals((groups * outputs,))),
        group=groups,
        strides=strides,
        dilations=dilations,
        pads=random.integers(0, 3, 2 * rank).tolist(),
        output_padding=[int(random.integers(stride)) for stride in strides],
    )
    check(graph.job(tmp_path, np.float32))


@pytest.mark.skipif(not TORCH_PYTHON, reason="QFUSE_TORCH_PYTHON is not set")
def test_the_parts_of_a_transformer_are_found_in_both_of_pytorchs_exporters(tmp_path):
    subprocess.run([TORCH_PYTHON, Path(__file__).with_name("export_transformer.py"), tmp_path], check=True)
    exports = sorted(tmp_path.glob("*.onnx"))
    assert len(exports) == 7
    for path in exports:
        (tmp_path / path.stem).mkdir()
        job = Job(tmp_path / path.stem, onnx.load(path))
        check(job, tolerance=1e-4)
        steps = Counter(job.executed_ops(job.model))
        wanted = {"LayerNormalization": 2, "RMSNormalization": 2, "Gelu": 3, "Silu": 1, "Attention": 2}
        assert {op: steps[op] for op in wanted} == wanted, path.name
        assert not {"ReduceMean", "Erf", "Tanh", "Sigmoid", "Softmax"} & set(steps), path.name

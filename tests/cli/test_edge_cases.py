"""Small graphs on which a quantizer easily writes a file that is slow, wrong or invalid."""

import numpy as np
import onnx
import pytest
from harness import FLOAT_PRODUCTS, Job, build, call, ops_in, ops_in_ort, random_samples, report, run_ort, sqnr_db
from test_convert import convert

MATRICES = "float[8,8] x, float[8,8] w, float[8] b"
IMAGES = "float[1,4,6,6] x, float[4,4,1,1] w"
IMAGE = "float[1,4,?,?] y"


def make(folder, inputs, outputs, nodes, constants="", opset=18):
    constants = f"<{constants}>" if constants else ""
    return Job(folder, build(f"g ({inputs}) => ({outputs}) {constants} {{ {nodes} }}", weights="wb", opset=opset))


@pytest.mark.parametrize(
    "nodes",
    [
        "t = MatMul(x, w)  y = Add(t, x)",
        "t = MatMul(x, w)  n = Neg(x)  u = MatMul(n, w)  y = Add(t, u)",
        "t = Gemm(x, w)  y = Sum(x, t)",
        "t = Gemm(x, w)  y = Transpose(t)",
        "t = Gemm(x, w, b)  y = Transpose(t)",
        "t = Gemm(x, w, b)  y = Relu(t)",
        "y = Gemm(w, x)",
    ],
)
def test_a_float_reader_does_not_keep_a_product_from_fusing(tmp_path, nodes):
    job = make(tmp_path, MATRICES, "float[8,8] y", nodes)
    path = job.quantize()
    assert job.quality(path) > 33
    for result in (path, convert(job.quantize("--format", "fake-quant", name="fake.onnx"), "qdq")):
        assert not set(ops_in_ort(result)) & set(FLOAT_PRODUCTS)


def test_an_output_whose_length_depends_on_the_data(tmp_path):
    job = make(tmp_path, MATRICES, "int64[2,N] y", "t = MatMul(x, w)  r = Relu(t)  y = NonZero(r)")
    job.quantize()
    assert job.report["outputs"][0]["skipped_samples"] > 0
    assert "changed its shape" in job.report["warnings"][0]


def test_a_small_lower_bound_is_not_rounded_to_zero(tmp_path):
    job = make(tmp_path, IMAGES, IMAGE, "t = Conv(x, w)  c = Clip(t, tiny)  y = Log(c)", "float tiny = {0.001}")
    assert np.isfinite(run_ort(job.quantize(), job.samples)["y"]).all()


def test_a_wide_softmax_gets_a_range_of_its_own(tmp_path):
    nodes = "t = Conv(x, w)  f = Flatten(t)  s = Softmax(f)  y = MatMul(s, b)"
    job = make(tmp_path, "float[1,4,20,25] x, float[4,4,1,1] w, float[2000,4] b", "float[1,4] y", nodes)
    assert job.quality(job.quantize()) > 20


def test_a_global_average_that_is_nearly_zero(tmp_path):
    nodes = "n = InstanceNormalization(x, ones, zeros)  t = Conv(n, w)  u = GlobalAveragePool(t)  y = Conv(u, w)"
    job = make(tmp_path, IMAGES, IMAGE, nodes, "float[4] ones = {1,1,1,1}, float[4] zeros = {0,0,0,0}")
    path = tmp_path / "out.onnx"
    assert (
        call(job.model, "--data", job.data, "-o", path, "--min-integer", 1).returncode == 3
    )  # the result is all noise
    assert np.abs(run_ort(path, job.samples)["y"]).max() < 0.01


def test_new_quantizers_take_the_type_of_existing_ones(tmp_path):
    nodes = """t = Conv(x, w)  q = QuantizeLinear(t, s, z)  twin = QuantizeLinear(t, s, z)
        d = DequantizeLinear(q, s, z)  e = DequantizeLinear(twin, s, z)  u = Conv(d, w)  y = Max(u, e)"""
    job = make(tmp_path, IMAGES, IMAGE, nodes, "float s = {0.04}, int8 z = {0}")
    ops = ops_in(job.quantize("--format", "qoperator"))
    assert (ops["QLinearConv"], ops["QuantizeLinear"]) == (2, 1)


def test_integer_io_calibrates_an_input_that_only_an_unreached_branch_reads(tmp_path):
    model = build(
        f"""g ({MATRICES}, bool c) => (float[8,8] y) {{ y = If(c) <
            then_branch = t () => (float[8,8] p) {{ r = Transpose(x)  p = MatMul(r, w) }},
            else_branch = e () => (float[8,8] q) {{ q = Identity(w) }}> }}""",
        weights="wb",
    )
    job = Job(tmp_path, model, random_samples(model) | {"c": np.zeros(16, bool)})
    job.quantize("--integer-io")
    assert job.report["integer_ports"][0]["scale"] > 0.02


def test_integer_io_keeps_the_names_of_odd_outputs(tmp_path):
    nodes = "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = MatMul(d, w)"
    job = make(
        tmp_path, MATRICES, "float[8,8] y, uint8[8,8] q, float[8,8] y", nodes, "float s = {0.03}, uint8 z = {128}"
    )
    assert [output.name for output in onnx.load(job.quantize("--integer-io")).graph.output] == ["y", "q", "y"]


def test_integer_io_leaves_the_scales_of_a_resize_in_float(tmp_path):
    job = make(tmp_path, IMAGES + ", float[4] s", IMAGE, "u = Resize(x, , s)  y = Conv(u, w)")
    np.savez(job.data, x=job.samples["x"], s=np.tile(np.float32([1, 1, 2, 2]), (16, 1)))
    job.quantize("--integer-io")
    assert [port["name"] for port in job.report["integer_ports"]] == ["x", "y"]
    assert '"s" stays float32' in job.report["warnings"][0]


def test_an_older_opset_gets_the_operands_that_it_needs(tmp_path):
    nodes = "t = Conv(x, w)  r = Resize(t, , s)  u, y = Split <axis = 3, num_outputs = 2> (r)"
    job = make(tmp_path, IMAGES, IMAGE, nodes, "float[4] s = {1, 1, 1, 1.5}")
    assert job.quality(job.quantize("--opset", 11)) > 30


def test_a_float16_model_with_a_sequence_and_a_table(tmp_path):
    graph = """g (int64[2] i, float16[64,64] table, float16[64,8] w) => (float16[?,8] y)
        <int64 trips = {2}, bool go = {1}> {
        x = Gather(table, i)  empty = SequenceEmpty <dtype = 10> ()
        all = Loop(trips, go, empty) <body = b (int64 n, bool c, seq(float16[2,8]) h) => (bool d, seq(float16[2,8]) o) {
            d = Identity(c)  m = MatMul(x, w)  o = SequenceInsert(h, m) }>
        y = ConcatFromSequence <axis = 0> (all) }"""
    random = np.random.default_rng(0)
    constants = {"table": random.normal(size=(64, 64)).astype("f2"), "w": random.normal(size=(64, 8)).astype("f2")}
    job = Job(tmp_path, build(graph, constants=constants), {"i": np.arange(32).reshape(16, 2)})
    path = job.quantize()
    assert job.quality(path) > 30
    assert convert(path, "qoperator").stat().st_size < 3 * 64 * 64


def test_convert_fuses_a_weight_that_is_transposed_after_its_dequantizer(tmp_path):
    nodes = """q = QuantizeLinear <output_dtype = 3> (x, s)  d = DequantizeLinear(q, s)
        wq = QuantizeLinear <axis = 0> (w, ws, wz)  wd = DequantizeLinear <axis = 0> (wq, ws, wz)
        t = Transpose(wd)  y = MatMul(d, t)"""
    constants = "float s = {0.03}, float[3] ws = {0.02, 0.03, 0.04}, int8[3] wz = {0, 0, 0}"
    job = make(tmp_path, "float[2,5,8] x, float[3,8] w", "float[2,5,3] y", nodes, constants, opset=21)
    result = convert(job.model, "qdq")
    assert report("inspect", result)["products"][0]["weight"] == "int8 per channel"
    assert not set(ops_in_ort(result)) & set(FLOAT_PRODUCTS)
    assert sqnr_db(run_ort(job.model, job.samples, optimize=False), run_ort(result, job.samples)) > 100

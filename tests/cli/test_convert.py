"""convert and inspect, on our own files and on the forms that other tools export."""

import itertools

import numpy as np
import onnx
import pytest
from harness import FLOAT_PRODUCTS, FORMATS, Job, build, call, ops_in, ops_in_ort, report, run_ort, sqnr_db
from onnx.numpy_helper import to_array
from test_formats import GRAPHS, job_for


def convert(source, form):
    target = source.with_name(f"{source.stem}-{form}.onnx")
    report("convert", source, "-o", target, "--format", form)
    onnx.checker.check_model(target, full_check=True)
    return target


@pytest.mark.parametrize("name", GRAPHS)
def test_every_direction_gives_what_quantizing_gives(tmp_path, name):
    job = job_for(tmp_path, name)
    direct = {form: job.quantize("--format", form, name=f"{form}.onnx") for form in FORMATS}
    expected = job.run(direct["qdq"])
    for source, form in itertools.permutations(FORMATS, 2):
        result = convert(direct[source], form)
        assert sqnr_db(expected, job.run(result)) > 100
        assert sqnr_db(expected, run_ort(result, job.samples)) > 45
        assert form in report("inspect", result)["forms"]
        assert ops_in(result)["Conv"] == ops_in(direct[form])["Conv"]


EXPORTS = {
    # Float weights behind Q and DQ, a float bias, and the range 0..127 as a Clip.
    "pytorch fake-quant": """
        xq = QuantizeLinear(x, s, z)  xc = Clip(xq, , limit)  xd = DequantizeLinear(xc, s, z)
        wq = QuantizeLinear <axis = 0> (w, ws, wz)  wd = DequantizeLinear <axis = 0> (wq, ws, wz)
        c = Conv(xd, wd, b)  r = Relu(c)  yq = QuantizeLinear(r, s, z)  y = DequantizeLinear(yq, s, z)""",
    # A Cast after each Q, and a bias that is computed, and truncated, in the graph.
    "pytorch eager": """
        xq = QuantizeLinear(x, s, z)  xc = Cast <to = 2> (xq)  xd = DequantizeLinear(xc, s, z)
        wq = QuantizeLinear <axis = 0> (w, ws, wz)  wd = DequantizeLinear <axis = 0> (wq, ws, wz)
        bs = Mul(ws, s)  scaled = Div(b, bs)  bq = Cast <to = 6> (scaled)
        count = Shape(bs)  zeros = ConstantOfShape(count)  bz = Cast <to = 6> (zeros)
        bd = DequantizeLinear <axis = 0> (bq, bs, bz)
        c = Conv(xd, wd, bd)  yq = QuantizeLinear(c, s, z)  yc = Cast <to = 2> (yq)  y = DequantizeLinear(yc, s, z)""",
    # A stray axis on scalar scales, data movement on the integers, and a Q per reader.
    "tf2onnx": """
        xq = QuantizeLinear <axis = 1> (x, s, z)  t = Transpose <perm = [0,1,3,2]> (xq)
        xd = DequantizeLinear <axis = 1> (t, s, z)
        wq = QuantizeLinear(w, s, signed)  wd = DequantizeLinear(wq, s, signed)  c = Conv(xd, wd, b)
        q1 = QuantizeLinear(c, s, z)  q2 = QuantizeLinear(c, s, z)
        j = Concat <axis = 1> (q1, q2)  y = DequantizeLinear(j, s, z)""",
    # A Clip on the weights, and an 8-bit bias with a scale of its own.
    "brevitas": """
        xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)
        wq = QuantizeLinear <axis = 0> (w, ws, wz)  wc = Clip(wq, low, high)
        wd = DequantizeLinear <axis = 0> (wc, ws, wz)
        bq = QuantizeLinear(b, s, signed)  bd = DequantizeLinear(bq, s, signed)
        c = Conv(xd, wd, bd)  yq = QuantizeLinear(c, s, z)  y = DequantizeLinear(yq, s, z)""",
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("name", EXPORTS)
def test_other_tools_exports_become_real_integer_models(tmp_path, name, form):
    graph = f"""g (float[1,3,6,6] x, float[4,3,3,3] w, float[4] b) => (float[1,?,4,4] y)
        <float s = {{0.03}}, uint8 z = {{64}}, uint8 limit = {{127}}, int8 signed = {{0}}, int8 low = {{-7}},
         int8 high = {{7}}, float[4] ws = {{0.01, 0.02, 0.015, 0.03}}, int8[4] wz = {{0, 0, 0, 0}}>
        {{ {EXPORTS[name]} }}"""
    job = Job(tmp_path, build(graph, weights="wb", opset=13))
    result = convert(job.model, form)
    expected, actual = (run_ort(path, job.samples, optimize=path == result)["y"] for path in (job.model, result))
    assert np.abs(expected - actual).max() < 0.031
    assert np.mean(expected != actual) < 0.02
    assert "Cast" not in ops_in(result)
    assert not set(ops_in_ort(result)) & set(FLOAT_PRODUCTS)
    stored = {to_array(tensor).dtype.name for tensor in onnx.load(result).graph.initializer if len(tensor.dims) == 4}
    assert stored == {"float32" if form == "fake-quant" else "int8"}


def test_reduce_range_writes_a_clip_after_each_activation(tmp_path):
    job = job_for(tmp_path, "residual")
    path = job.quantize("--format", "fake-quant", "--reduce-range")
    assert job.quality(path) > 24
    assert job.report["integer_share"] == 1
    assert list(report("inspect", path)["activation_quantizers"]) == ["uint8 limited to 0..127"]
    assert not set(ops_in_ort(convert(path, "qdq"))) & set(FLOAT_PRODUCTS)


def test_unknown_nodes_and_free_shapes_come_through(tmp_path):
    graph = """g (float[N,3] x, float[3,4] w) => (float[N,M] y) <float s = {0.03}, int8 z = {0}> {
        xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)  wq = QuantizeLinear(w, s, z)
        wd = DequantizeLinear(wq, s, z)  p = MatMul(xd, wd)  [odd] y = com.microsoft.Novelty <level = 3> (p) }"""
    job = Job(tmp_path, build(graph, weights="w"))
    before, after = onnx.load(job.model).graph, onnx.load(convert(job.model, "qoperator")).graph
    assert (after.node[-1], after.input, after.output) == (before.node[-1], before.input, before.output)


def test_inspect_describes_each_product(tmp_path):
    job = job_for(tmp_path, "classifier")
    floats, integers = report("inspect", job.model), report("inspect", job.quantize("--format", "qoperator"))
    assert (floats["forms"], [product["fuses"] for product in floats["products"]]) == (["float"], [False] * 3)
    assert [(p["op"], p["input"], p["weight"], p["bias"], p["fuses"]) for p in integers["products"]] == [
        (op, "uint8 per tensor", "int8 per channel", "int32 per channel", True) for op in ("Conv", "Gemm", "Gemm")
    ]
    assert "Layers: 3 of 3" in call("inspect", tmp_path / "out.onnx").stdout


def test_a_float_model_cannot_be_converted(tmp_path):
    done = call("convert", job_for(tmp_path, "leaky").model, "-o", tmp_path / "out.onnx")
    assert (done.returncode, "expected a quantized model" in done.stderr) == (2, True)

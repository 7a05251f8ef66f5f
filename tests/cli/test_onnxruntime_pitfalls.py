"""Valid graphs on which ONNX Runtime's optimizers, or its own ops, would make a plain quantized file fail."""

import onnx
import pytest
from harness import Job, build, ops_in, report, run_ort, sqnr_db


@pytest.mark.parametrize(
    "moves", ["m = Transpose <perm = [0, 2, 1]> (c)", "r = Slice(c, zero, end)  m = Reshape(r, shape)"]
)
def test_a_subgraph_may_read_moved_integers(tmp_path, moves):
    graph = f"""g (float[1,4,4] x, float[4,4,1] w) => (float[1,4,4] y)
        <int64 trips = {{2}}, int64[1] zero = {{0}}, int64[1] end = {{1}}, int64[3] shape = {{-1, 4, 4}}> {{
        c = Conv(x, w)  {moves}
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[1,4,4] s) => (bool on, float[1,4,4] t) {{
          on = Identity(go)  t = Add(s, m) }}> }}"""
    job = Job(tmp_path, build(graph, weights="w"))
    assert job.quality(job.quantize()) > 30


@pytest.mark.parametrize("options", [[], ["--mode", "dynamic"], ["--mode", "weights", "--weights", "int4"]])
@pytest.mark.parametrize(
    "front", ["q = MatMul(x, v)", "p = Gemm(x, v)  q = Tanh(p)", "p = MatMul(x, v)  s = Sigmoid(p)  q = MatMul(s, w)"]
)
def test_a_composite_op_runs_behind_onnx_runtimes_quantized_ops(tmp_path, front, options):
    graph = f"""g (float[4,32] x, float[32,32] v, float[32,32] w) => (float[1,4,32] y) <int64[1] axis = {{0}}> {{
        {front}  r = Unsqueeze(q, axis)  y = Attention <q_num_heads = 2, kv_num_heads = 2> (r, r, r) }}"""
    job = Job(tmp_path, build(graph, weights="vw", opset=23))
    path = job.quantize("--format", "qoperator", *options)
    model = onnx.load(path)
    model.graph.ClearField("value_info")  # as other tools write it
    onnx.save(model, path)
    assert sqnr_db(run_ort(path, job.samples), job.run(path)) > 30


@pytest.mark.parametrize("options", [[], ["--mode", "weights", "--weights", "int4"]])
@pytest.mark.parametrize("middle", ["q = MatMul(x, v)", "p = MatMul(x, v)  s = Add(p, x)  q = MatMul(s, v)"])
def test_ranks_are_known_behind_onnx_runtimes_quantized_ops(tmp_path, middle, options):
    graph = f"""g (float[1,4,32] x, float[32,32] v, float[1,4,8] c) => (float[1,4,32] y) {{
        {middle}  y = RotaryEmbedding <num_heads = 2> (q, c, c) }}"""
    job = Job(tmp_path, build(graph, weights="vc", opset=23))
    path = job.quantize("--format", "qoperator", *options)
    assert sqnr_db(run_ort(path, job.samples), job.run(path)) > 30


@pytest.mark.parametrize("options", [[], ["--format", "qoperator"], ["--mode", "dynamic"], ["--target", "openvino"]])
def test_wide_products_load_with_x64quantprecision(tmp_path, options):
    graph = """g (float[4,16] x, float[16,1024] v, float[16,1024] w) => (float[4,1024] y) {
        a = MatMul(x, v)  b = MatMul(x, w)  y = Mul(a, b) }"""
    job = Job(tmp_path, build(graph, weights="vw"))
    actual = run_ort(job.quantize(*options), job.samples, unsigned_weights=True)
    assert sqnr_db(run_ort(job.model, job.samples), actual) > 25


NEEDING_CHANNELS_FIRST = {
    "pads": "Pad(a, pads, , axes)",
    "pads, reflected": 'Pad <mode = "reflect"> (a, pads, , axes)',
    "scales": "Resize <axes = [3, 2]> (a, , scales)",
    "scales, all axes": "Resize <axes = [0, 1, 3, 2]> (a, , all_scales)",
    "sizes": 'Resize <axes = [-1, -2], mode = "linear"> (a, , , sizes)',
    "region": 'Resize <axes = [2, 3], coordinate_transformation_mode = "tf_crop_and_resize"> (a, region, , sizes)',
    "aspect ratio": 'Resize <axes = [2, 3], keep_aspect_ratio_policy = "not_larger"> (a, , , sizes)',
    "centred": "CenterCropPad <axes = [2, 3]> (a, sizes)",
    "cubic": 'Resize <mode = "cubic"> (a, , shrinking)',
}


@pytest.mark.parametrize("options", [["--format", "qdq"], ["--format", "qoperator"], ["--target", "qnn"]])
@pytest.mark.parametrize("name", NEEDING_CHANNELS_FIRST)
def test_an_op_survives_onnx_runtimes_move_to_channels_last(tmp_path, name, options):
    graph = f"""g (float[N,4,6,8] x, float[4,4,1,1] v, float[4,4,1,1] w) => (float[N,4,H,W] y)
        <int64[4] pads = {{1, 0, 2, 3}}, int64[2] axes = {{-1, 2}}, int64[2] sizes = {{9, 16}},
         float[2] scales = {{2, 3}}, float[4] all_scales = {{1, 1, 2, 3}}, float[4] shrinking = {{1, 1, 0.5, 0.5}},
         float[4] region = {{0.1, 0.2, 0.9, 0.7}}> {{
        a = Conv(x, v)  b = {NEEDING_CHANNELS_FIRST[name]}  y = Conv(b, w) }}"""
    job = Job(tmp_path, build(graph, weights="vw", opset=19))
    path = job.quantize(*options)
    assert job.quality(path) > 28
    assert sqnr_db(run_ort(job.model, job.samples), job.run(path)) > 28
    report("convert", path, "--format", "qdq", "-o", tmp_path / "converted.onnx")
    assert job.quality(tmp_path / "converted.onnx") > 28
    # QNN lacks CenterCropPad and gets a Pad and a Slice, which survive the move.
    stopped = name in ("aspect ratio", "cubic") or (name == "centred" and "qnn" not in options)
    assert ops_in(path)["Flatten"] == ops_in(tmp_path / "converted.onnx")["Flatten"] == stopped


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        ("q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = MatMul(d, w)", ["--mode", "weights"]),
        ("c = Conv(x, v)  q = QuantizeLinear(c, s, z)  y = DequantizeLinear(q, s, z)", ["--target", "openvino"]),
    ],
)
def test_a_product_beside_an_activation_with_scales_along_an_axis_still_runs(tmp_path, nodes, options):
    graph = f"""g (float[4,3,32] x, float[32,32] w, float[3,3,1] v) => (float[4,3,32] y)
        <float[3] s = {{0.03, 0.04, 0.05}}, uint8[3] z = {{128, 120, 130}}> {{ {nodes} }}"""
    job = Job(tmp_path, build(graph, weights="vw"))
    assert job.quality(job.quantize(*options)) > 25

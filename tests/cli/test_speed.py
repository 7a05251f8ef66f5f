"""What the job does for speed, judged by the ops that ONNX Runtime ends up with. The times themselves are bench's."""

import json

import numpy as np
import onnx
import pytest
from harness import Job, build, call, ops_in, ops_in_ort, report, run_ort, sqnr_db

PADS = "pads = [1, 1, 1, 1]"


def bottleneck(folder, channels, gate="g = Relu(d)", side=32):
    graph = f"""g (float[1,64,{side},{side}] x, float[{channels},64,1,1] u, float[{channels},1,3,3] v,
      float[{channels}] b, float[64,{channels},1,1] w) => (float[1,64,{side},{side}] y) {{
      e = Conv(x, u, b)  r = Relu(e)  d = Conv <group = {channels}, {PADS}> (r, v, b)  {gate}  y = Conv(g, w) }}"""
    return Job(folder, build(graph, "uvbw"))


def with_and_without_quick_forms(job):
    plan = job.folder / "plan.json"
    quick = job.quantize("--min-integer", 1, "--save-plan", plan)
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"quick_forms": False}))
    report(job.model, "--plan", plan, "-o", job.folder / "plain.onnx")
    return quick, job.folder / "plain.onnx"


def agreement(job, first, second):
    return sqnr_db(run_ort(first, job.samples), run_ort(second, job.samples))


def groups_in(path):
    return [a.i for node in onnx.load(path).graph.node for a in node.attribute if a.name == "group"]


def test_a_region_that_is_slower_on_integers_gets_floats_and_keeps_small_weights(tmp_path):
    graph = f"""g (float[1,8,96,96] x, float[8,1,3,3] u, float[8,1,3,3] v) => (float[1,8,96,96] y) {{
      a = Conv <group = 8, {PADS}> (x, u)  r = Relu(a)  y = Conv <group = 8, {PADS}> (r, v) }}"""
    job = Job(tmp_path, build(graph, "uv"))
    path = job.quantize()
    assert ops_in_ort(path) == ops_in_ort(job.model)
    assert (job.report["quantized_products"], job.report["relaxed_nodes"]) == (2, [])
    assert job.report["speedup"] == pytest.approx(1)
    assert {"name": "a", "op": "Conv", "reason": "it is faster in float"} in job.report["float_nodes"]
    assert job.quality(path) > 40

    assert ops_in_ort(job.quantize("--min-integer", 1))["QLinearConv"] == 2
    assert job.report["speedup"] < 0.7


def test_a_float_stem_keeps_its_max_pool_and_the_rest_runs_on_integers(tmp_path):
    graph = f"""g (float[1,1,64,64] x, float[64,1,3,3] u, float[64,64,3,3] v) => (float[1,64,32,32] y) {{
      a = Conv <{PADS}> (x, u)  r = Relu(a)  p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
      y = Conv <{PADS}> (p, v) }}"""
    job = Job(tmp_path, build(graph, "uv"))
    path = job.quantize()
    assert ops_in_ort(path)["QLinearConv"] == 1
    order = [node.op_type for node in onnx.load(path.with_suffix(".optimized.onnx")).graph.node]
    assert order.index("MaxPool") < order.index("QuantizeLinear")
    assert f"expect {job.report['speedup']:.1f} times" in call(job.model, "--data", job.data, "-o", path).stdout


def test_the_instruction_set_changes_the_stated_speed_and_no_choice(tmp_path):
    job = bottleneck(tmp_path, 256)
    words = [job.model, "--data", job.data, "-o", tmp_path / "out.onnx"]
    if call(*words, "--isa", "avx512-vnni").returncode:
        pytest.skip("this CPU has no AVX-512 VNNI")
    without, with_vnni = (report(*words, "--isa", isa) for isa in ("avx2", "avx512-vnni"))
    assert without["float_nodes"] == with_vnni["float_nodes"]
    assert 1 < without["speedup"] < with_vnni["speedup"]


def test_a_folded_weight_stays_small_through_every_command(tmp_path):
    job = bottleneck(tmp_path, 128, side=8)
    path = job.quantize("--relax-op", "Conv")
    assert not {"DequantizeLinear", "Cast", "Mul"} & set(ops_in_ort(path))
    assert report("inspect", path)["forms"] == ["weight-only"]
    found = report("compare", job.model, path, "--data", job.data)["candidates"][0]
    assert [layer["name"] for layer in found["layers"] if layer["weight_sqnr_db"]] == ["e", "d", "y"]
    for words in (["convert", path, "--format", "qoperator"], [path, "--data", job.data]):
        report(*words, "-o", tmp_path / "again.onnx")
        assert (tmp_path / "again.onnx").stat().st_size < 0.35 * job.model.stat().st_size
        assert agreement(job, path, tmp_path / "again.onnx") == np.inf


def test_a_relaxed_conv_between_integer_ones_is_not_quantized_by_the_runtime(tmp_path):
    job = bottleneck(tmp_path, 32, side=8)
    path = job.quantize("--relax", "d", "--min-integer", 0.5)
    assert ops_in_ort(path)["QLinearConv"] == 2
    assert sqnr_db(job.run(path), run_ort(path, job.samples)) > 55


SQUEEZED = "p = GlobalAveragePool(d)  m = Conv(p, w)  k = Conv(m, u)  s = Sigmoid(k)  g = Mul(d, s)"


@pytest.mark.parametrize(("channels", "padded"), [(24, 32), (72, 80), (8, 8), (45, 45), (48, 48)])
@pytest.mark.parametrize("gate", ["g = Relu(d)", SQUEEZED])
def test_channels_are_padded_for_the_quick_depthwise_kernel(tmp_path, channels, padded, gate):
    job = bottleneck(tmp_path, channels, gate, side=8)
    quick, plain = with_and_without_quick_forms(job)
    assert (groups_in(quick), groups_in(plain)) == ([padded], [channels])
    assert agreement(job, quick, plain) == np.inf
    found, expected = report("compare", job.model, quick, plain, "--data", job.data)["candidates"]
    assert found["warnings"] == []
    assert [layer["local_sqnr_db"] for layer in found["layers"]] == [
        each["local_sqnr_db"] for each in expected["layers"]
    ]


def test_channels_that_another_op_sees_are_not_padded(tmp_path):
    job = bottleneck(tmp_path, 24, "g = Softmax <axis = 1> (d)", side=8)
    assert groups_in(job.quantize("--min-integer", 1)) == [24]


@pytest.mark.parametrize("gate", ["g = HardSwish(d)", "h = HardSigmoid(d)  g = Mul(d, h)"])
def test_hard_gates_run_on_integers(tmp_path, gate):
    job = bottleneck(tmp_path, 32, gate, side=8)
    quick, plain = with_and_without_quick_forms(job)
    ops = ops_in_ort(quick)
    assert (ops["QLinearAdd"], ops["QLinearMul"], ops["DequantizeLinear"]) == (1, 1, 1)
    assert job.quality(quick) > job.quality(plain) - 0.3


def test_a_float_silu_after_integers_becomes_one_op(tmp_path):
    job = bottleneck(tmp_path, 32, "s = Sigmoid(d)  g = Mul(d, s)", side=8)
    assert ops_in_ort(job.quantize("--relax", "s", "--min-integer", 1))["QuickGelu"] == 1


@pytest.mark.parametrize("options", [["--relax", "y"], ["--min-integer", 1]])
def test_a_depth_multiplier_becomes_a_depthwise_conv(tmp_path, options):
    graph = f"g (float[1,8,6,6] x, float[32,1,3,3] w) => (float[1,32,6,6] y) {{ y = Conv <group = 8, {PADS}> (x, w) }}"
    job = Job(tmp_path, build(graph, "w"))
    path = job.quantize(*options)
    assert (groups_in(path), ops_in(path)["Gather"]) == ([32], 1)
    assert job.quality(path) > 33


def test_a_region_that_the_guard_relaxes_loses_its_equalizers(tmp_path):
    graph = f"""g (float[1,64,24,24] x, float[64,64,3,3] w) => (float[1,64,24,24] y) {{ y = Conv <{PADS}> (x, w) }}"""
    sizes = np.geomspace(1e-3, 1, 64, dtype=np.float32)[:, None, None]
    random = np.random.default_rng(3)
    model = build(graph, constants={"w": random.normal(size=(64, 64, 3, 3)).astype(np.float32) / sizes})
    job = Job(tmp_path, model, {"x": random.normal(size=(16, 1, 64, 24, 24)).astype(np.float32) * sizes})
    assert ops_in_ort(job.quantize())["Mul"] == 1
    path = job.quantize("--min-sqnr", 45)
    assert ops_in_ort(path) == ops_in_ort(job.model)
    assert job.quality(path) > 45

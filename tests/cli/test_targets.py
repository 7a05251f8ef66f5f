"""One float model, laid out for each runtime."""

import json
import os

import numpy as np
import onnx
import pytest
from harness import Job, build, call, ops_in, ops_in_ort, report, run_ort, sqnr_db
from layouts import Graph, check_qnn, check_tensorrt
from random_graphs import random_graph
from test_transformers import decoder, tokens

CNN = """g (float[N,3,16,16] x, float[8,3,3,3] w0, float[8] b0, float[8,8,3,3] w1, float[8] b1, float[8,8,3,3] w2,
  float[16,8,3,3] w3, float[16,16,1,1] w4, float[16,8,1,1] w5, float[16,4,2,2] w6, float[10,8] w7, float[10] b7)
  => (float[N,10] y) {
  [stem] c0 = Conv <pads = [1,1,1,1]> (x, w0, b0)
  r0 = Relu(c0)
  p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r0)
  [first] c1 = Conv <pads = [1,1,1,1]> (p, w1, b1)
  r1 = Relu(c1)
  c2 = Conv <pads = [1,1,1,1]> (r1, w2)
  [plain] a1 = Add(p, c2)
  r2 = Relu(a1)
  [shortcut] c5 = Conv <strides = [2,2]> (r2, w5)
  c3 = Conv <pads = [1,1,1,1], strides = [2,2]> (r2, w3)
  gate = Sigmoid(c3)
  swish = Mul(c3, gate)
  c4 = Conv(swish, w4)
  [projected] a2 = Add(c5, c4)
  [up] u = ConvTranspose <strides = [2,2]> (a2, w6)
  t = Tanh(u)
  both = Concat <axis = 1> (t, u)
  mean = GlobalAveragePool(both)
  flat = Flatten(mean)
  y = Gemm <transB = 1> (flat, w7, b7)
}"""


def cnn_model():
    return build(CNN, weights=[f"{kind}{index}" for kind in "wb" for index in range(8)])


@pytest.fixture
def cnn(tmp_path):
    return Job(tmp_path, cnn_model())


@pytest.fixture
def language_model(tmp_path):
    return Job(tmp_path, decoder(), padded_tokens())


def padded_tokens():
    samples = tokens(24, 1)
    samples["mask"][::2, :, 16:] = 0
    return samples


def named(graph, name):
    return next(node for node in graph.nodes if node.name == name)


def holds_everywhere(job, path, db):
    """ONNX Runtime and our executor both keep that much of the float model's output."""
    expected = run_ort(job.model, job.samples)
    return min(sqnr_db(expected, run_ort(path, job.samples)), sqnr_db(expected, job.run(path))) > db


def test_tensorrt_quantizes_only_the_inputs_of_products_and_the_skip_inputs(cnn):
    path = cnn.quantize("--target", "tensorrt")
    graph = check_tensorrt(path)
    for node in graph.of("DequantizeLinear"):
        assert {reader.op_type for reader in graph.readers(node.output[0])} <= {"Conv", "ConvTranspose", "Gemm", "Add"}
    for name in ("plain", "projected"):
        skip, branch = named(graph, name).input
        assert graph.dequantize(skip)
        assert graph.producers[branch].op_type == "Conv"
    assert holds_everywhere(cnn, path, 25)


def test_tensorrt_gets_no_dynamic_op_and_no_gather_of_integers(language_model):
    path = language_model.quantize("--target", "tensorrt")
    check_tensorrt(path)
    assert language_model.report["quantized_tables"] == 1
    assert holds_everywhere(language_model, path, 20)


def test_openvino_rounds_no_activation_function_and_halves_weights_whose_pairs_are_unknown(cnn):
    path = cnn.quantize("--target", "openvino")
    graph = Graph(path)
    assert not graph.dequantize(graph.of("Sigmoid")[0].input[0])

    def largest_weight(name):
        return np.abs(graph.constants[graph.dequantize(named(graph, name).input[1]).input[0]]).max()

    assert largest_weight("stem") <= 64
    assert largest_weight("up") <= 64
    assert largest_weight("first") > 100
    assert graph.params(graph.dequantize(named(graph, "up").input[0]))[::2] == ("int8", 0)
    assert holds_everywhere(cnn, path, 25)


@pytest.mark.parametrize(("activations", "db"), [("uint8", 24), ("uint16", 38)])
def test_qnn_has_a_pair_around_every_op_and_the_shapes_of_the_data(cnn, activations, db):
    path = cnn.quantize("--target", "qnn", "--activations", activations)
    graph = check_qnn(path)
    assert graph.activation_types() == {activations}
    assert cnn.report["float_nodes"] == []
    stored = onnx.load(path).graph
    assert [dim.dim_value for dim in stored.input[0].type.tensor_type.shape.dim] == [2, 3, 16, 16]
    assert [dim.dim_value for dim in stored.output[0].type.tensor_type.shape.dim] == [2, 10]
    assert holds_everywhere(cnn, path, db)


def test_qnn_takes_a_transformer_with_its_mask(language_model):
    path = language_model.quantize("--target", "qnn", "--activations", "uint16")
    graph = check_qnn(path)
    assert len(graph.of("MatMul")) == 2
    assert holds_everywhere(language_model, path, 28)


def test_the_guard_widens_some_activations_for_qnn(language_model):
    path = language_model.quantize("--target", "qnn")
    assert check_qnn(path).activation_types() == {"uint8", "uint16"}
    assert {node["activations"] for node in language_model.report["relaxed_nodes"]} == {"uint16"}
    assert holds_everywhere(language_model, path, 20)


def test_a_rule_widens_a_node_and_a_plan_repeats_it(cnn):
    config, plan = cnn.folder / "config.json", cnn.folder / "plan.json"
    config.write_text(json.dumps({"version": 1, "nodes": [{"name": "first", "activations": "uint16"}]}))
    path = cnn.quantize("--target", "qnn", "--config", config, "--save-plan", plan)
    graph = check_qnn(path)
    assert graph.params(graph.dequantize(named(graph, "first").input[0]))[0] == "uint16"
    assert graph.params(graph.dequantize(named(graph, "stem").input[0]))[0] == "uint8"
    report(cnn.model, "--plan", plan, "-o", cnn.folder / "again.onnx")
    assert (cnn.folder / "again.onnx").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("options", [["--target", "tensorrt"], ["--target", "openvino"], ["--activations", "int16"]])
def test_a_plan_keeps_the_target(cnn, options):
    path = cnn.quantize(*options, "--save-plan", cnn.folder / "plan.json")
    report(cnn.model, "--plan", cnn.folder / "plan.json", "-o", cnn.folder / "again.onnx")
    assert (cnn.folder / "again.onnx").read_bytes() == path.read_bytes()


def test_statistics_serve_the_target_that_they_were_collected_for(cnn):
    stats, path = cnn.folder / "qnn.stats", cnn.folder / "out.onnx"
    report("calibrate", cnn.model, "--data", cnn.data, "--target", "qnn", "-o", stats)
    words = [cnn.model, "--stats", stats, "--target", "qnn", "-o", path]
    assert "--input-shape" in call(*words).stderr
    report(*words, "--input-shape", "2x3x16x16")
    check_qnn(path)
    assert holds_everywhere(cnn, path, 20)


def test_an_exponent_stays_exact_and_shape_arithmetic_is_folded(tmp_path):
    graph = """g (float[N,T,8] x, float[8,8] w) => (float[N,T,8] y) <float three = {3}, int64 one = {1}> {
      m = MatMul(x, w)
      cube = Pow(m, three)
      dims = Shape(x)
      length = Gather(dims, one)
      real = Cast <to = 1> (length)
      y = Div(cube, real)
    }"""
    job = Job(tmp_path, build(graph, weights=["w"]))
    path = job.quantize("--target", "qnn", "--activations", "uint16")
    check_qnn(path)
    assert not {"Shape", "Cast"} & set(ops_in(path))
    assert holds_everywhere(job, path, 30)


def test_an_input_shape_may_differ_from_that_of_the_data(cnn):
    path = cnn.quantize("--target", "qnn", "--input-shape", "x=5,3,16,16")
    assert [dim.dim_value for dim in check_qnn(path).types["y"].shape.dim] == [5, 10]


def test_samples_of_several_shapes_need_an_input_shape(cnn):
    folder = cnn.folder / "samples"
    folder.mkdir()
    for batch in (1, 2):
        np.save(folder / f"{batch}.npy", cnn.samples["x"][0, :batch])
    done = call(cnn.model, "--data", folder, "--target", "qnn", "-o", cnn.folder / "out.onnx")
    assert done.returncode == 2
    assert "--input-shape" in done.stderr


@pytest.mark.parametrize("activations", ["uint16", "int16"])
def test_sixteen_bits_beat_eight_and_come_with_a_warning_for_onnx_runtime(cnn, activations):
    narrow = cnn.quality(cnn.quantize())
    path = cnn.quantize("--activations", activations)
    assert Graph(path).activation_types() == {activations}
    assert "computes in float" in " ".join(cnn.report["warnings"])
    assert holds_everywhere(cnn, path, narrow + 2)


def test_without_the_pair_rule_weights_use_their_whole_range(cnn):
    def largest_pair(path):
        graph = Graph(path)
        weights = graph.constants[graph.dequantize(named(graph, "first").input[1]).input[0]].astype(int)
        return np.abs(weights[:, 0::2] + weights[:, 1::2]).max()

    assert largest_pair(cnn.quantize()) <= 128
    assert largest_pair(cnn.quantize("--no-pair-rule")) > 128
    assert "VNNI" in " ".join(cnn.report["warnings"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--target", "tensorrt", "--activations", "uint8"], "takes no uint8 activations"),
        (["--target", "tensorrt", "--weights", "uint8"], "takes no uint8 weights"),
        (["--target", "openvino", "--activations", "uint16"], "takes no uint16 activations"),
        (["--target", "openvino", "--mode", "dynamic"], "no dynamic quantization"),
        (["--target", "qnn", "--format", "qoperator"], "no qoperator"),
        (["--target", "qnn", "--mode", "weights"], "static mode"),
        (["--target", "tensorRT"], "tensorrt"),
        (["--activations", "uint16", "--opset", "19"], "need 21"),
        (["--input-shape", "z=1x3x16x16"], 'no input is named "z"'),
        (["--input-shape", "x=1x4x16x16"], "takes [N, 3, 16, 16]"),
        (["--input-shape", "x=1x"], "expected a name and sizes"),
    ],
)
def test_what_a_target_cannot_do_is_an_error(cnn, options, cause):
    done = call(cnn.model, "--data", cnn.data, "-o", cnn.folder / "out.onnx", *options)
    assert done.returncode == 2
    assert cause in done.stderr
    assert not (cnn.folder / "out.onnx").exists()


def refusals(path, target):
    return [each for each in report("inspect", path, "--target", target)["findings"] if each["fault"] == "refused"]


@pytest.mark.parametrize("target", ["onnxruntime", "qfuse", "openvino", "tensorrt", "qnn"])
def test_a_target_finds_no_fault_with_its_own_files(cnn, tmp_path, target):
    (tmp_path / "text").mkdir()
    for job in (cnn, Job(tmp_path / "text", decoder(), padded_tokens())):
        path = job.quantize("--target", target, "--min-integer", 0.5)  # or such small layers would be faster in float
        findings = report("inspect", path, "--target", target)["findings"]
        assert {each["fault"] for each in findings} <= {"in_float"}
        assert job.report["warnings"] == []


def convert(job, path, *options):
    result = job.folder / "converted.onnx"
    done = call("convert", path, "-o", result, *options)
    if done.returncode == 0:
        onnx.checker.check_model(result, full_check=True)
    return result, done


def agree(job, first, second):
    return sqnr_db(run_ort(first, job.samples, optimize=False), run_ort(second, job.samples, optimize=False)) > 50


@pytest.mark.parametrize("options", [[], ["--symmetric"], ["--symmetric", "--format", "qoperator"]])
def test_convert_makes_int8_activations_uint8_for_onnx_runtime(cnn, options):
    signed = cnn.quantize("--activations", "int8", *options)
    path, done = convert(cnn, signed, "--target", "onnxruntime")
    assert done.returncode == 0, done.stderr
    assert Graph(path).activation_types() == {"uint8"}
    assert ops_in_ort(path)["QLinearConv"] == 6
    assert agree(cnn, signed, path)


def test_convert_takes_a_symmetric_model_to_tensorrt(cnn):
    centred = cnn.quantize("--symmetric")
    assert refusals(centred, "tensorrt")
    path, done = convert(cnn, centred, "--target", "tensorrt")
    assert done.returncode == 0, done.stderr
    check_tensorrt(path)
    assert agree(cnn, centred, path)


def test_convert_says_where_a_new_calibration_is_needed(cnn):
    path, done = convert(cnn, cnn.quantize(), "--target", "tensorrt")
    assert done.returncode == 4
    assert "zero point" in done.stderr
    assert "--data" in done.stderr
    assert not path.exists()


def test_convert_warns_of_what_stays_in_float(cnn):
    _, done = convert(cnn, cnn.quantize("--target", "tensorrt"), "--target", "onnxruntime")
    assert done.returncode == 0
    assert "will run in float" in done.stderr


def test_convert_fixes_shapes_for_qnn(cnn):
    free = cnn.quantize()
    assert "--input-shape" in convert(cnn, free, "--target", "qnn")[1].stderr
    path, done = convert(cnn, free, "--target", "qnn", "--input-shape", "2x3x16x16")
    assert done.returncode == 0, done.stderr
    assert not refusals(path, "qnn")
    assert agree(cnn, free, path)


@pytest.mark.parametrize("options", [["--target", "tensorrt"], ["--activations", "int8"]])
@pytest.mark.parametrize(
    "graph",
    [
        """g (float[2,5,8] x, float[8,8] w, float[8] b) => (float[2,5,8] y) { m = MatMul(x, w)
          y = Add(m, b) }""",
        """g (float[1,4,8,8] x, float[4,4,1,1] w, float[4,4,1,1] b) => (float[1,4,8,8] y, float[1,8,8,4] z) {
          m = Conv(x, w)
          y = Conv(m, b)
          z = Transpose <perm = [0,2,3,1]> (m) }""",
    ],
    ids=["bias", "movement"],
)
def test_onnx_runtime_loads_int8_activations_at_opset_21(tmp_path, graph, options):
    job = Job(tmp_path, build(graph, weights=["w", "b"], opset=21))
    assert job.quality(job.quantize(*options)) > 30


def test_an_if_on_shapes_goes_with_the_branch_that_no_longer_fits(tmp_path):
    graph = """g (float[N,8] x, float[8,8] w) => (float[N,8] y) <int64 zero = {0}, int64 one = {1}, int64[1] at = {0}> {
      m = MatMul(x, w)
      dims = Shape(m)
      rows = Gather(dims, zero)
      single = Equal(rows, one)
      y = If <then_branch = a () => (float[N,8] lone) { s = Squeeze(m, at) lone = Unsqueeze(s, at) },
              else_branch = b () => (float[N,8] many) { many = Abs(m) }> (single)
    }"""
    job = Job(tmp_path, build(graph, weights=["w"]))
    path = job.quantize("--target", "qnn")
    assert "If" not in ops_in(path)
    assert holds_everywhere(job, path, 30)


def test_a_second_job_for_qnn_keeps_the_int32_bias_of_a_normalization(tmp_path):
    graph = """g (float[2,8] x, float[8,8] w, float[8] g, float[8] b) => (float[2,8] y) {
      m = MatMul(x, w)
      y = LayerNormalization(m, g, b)
    }"""
    job = Job(tmp_path, build(graph, weights=["w", "g", "b"]))
    first, second = job.quantize("--target", "qnn"), tmp_path / "second.onnx"
    report(first, "--data", job.data, "--target", "qnn", "-o", second)
    assert ops_in(second) == ops_in(first)


def test_an_integer_output_for_qnn_may_come_from_a_float_node_and_be_read_again(tmp_path):
    graph = """g (float[2,8] x, float[8,8] w) => (float[2,8] y, float[2,8] z) { y = Softsign(x)  z = MatMul(y, w) }"""
    job = Job(tmp_path, build(graph, weights=["w"]))
    outputs = onnx.load(job.quantize("--target", "qnn", "--integer-io")).graph.output
    assert [output.type.tensor_type.elem_type for output in outputs] == [onnx.TensorProto.UINT8] * 2


@pytest.mark.parametrize(("target", "share"), [("onnxruntime", 5 / 9), ("openvino", 1)])
def test_a_conv_transpose_counts_as_integer_only_where_the_target_has_such_a_kernel(tmp_path, target, share):
    graph = """g (float[1,4,8,8] x, float[4,4,1,1] w, float[4,4,2,2] up) => (float[1,4,16,16] y) {
      c = Conv(x, w)
      u = ConvTranspose <strides = [2,2]> (c, up)
      y = Conv(u, w)
    }"""
    job = Job(tmp_path, build(graph, weights=["w", "up"]))
    job.quantize("--target", target)
    assert job.report["integer_share"] == pytest.approx(share)


def branches_on_data(folder, rows):
    """The else branch, which no sample takes, needs 3 rows."""
    graph = """g (float[N,8] x, float[8,8] w, float[3,8] fixed) => (float[N,8] y) <float low = {-100}> {
      m = MatMul(x, w)
      peak = ReduceMax <keepdims = 0> (x)
      usual = Greater(peak, low)
      [choice] y = If <
        then_branch = a () => (float[N,8] kept) {
          size = Size(m)
          some = Cast <to = 9> (size)
          kept = If <then_branch = c () => (float[N,8] p) { p = MatMul(m, w) },
                     else_branch = d () => (float[N,8] n) { n = Neg(m) }> (some) },
        else_branch = b () => (float[N,8] sum) { [needs_three] sum = Add(m, fixed) }> (usual)
    }"""
    samples = {"x": np.random.default_rng(0).normal(size=(16, rows, 8)).astype(np.float32)}
    return Job(folder, build(graph, weights=["w", "fixed"]), samples)


def test_an_if_on_data_loses_a_branch_that_cannot_run_on_the_fixed_shapes(tmp_path):
    job = branches_on_data(tmp_path, rows=2)
    path = job.quantize("--target", "qnn")
    check_qnn(path)
    (warning,) = job.report["warnings"]
    assert 'loses its else_branch, in which Add "needs_three"' in warning
    assert job.report["float_nodes"] == []
    assert holds_everywhere(job, path, 30)


def test_an_if_on_data_stays_if_both_branches_can_run(tmp_path):
    job = branches_on_data(tmp_path, rows=3)
    path = job.quantize("--target", "qnn")
    assert [each["name"] for each in refusals(path, "qnn")] == ["choice"]
    assert holds_everywhere(job, path, 30)


def test_convert_keeps_a_type_that_no_zero_point_states(tmp_path):
    graph = """g (float[2,3,8] x, float[8,8] w) => (float[2,3,8] y)
      <float s = {0.0001}, float ws = {0.01}, int8 z = {0}> {
      q = QuantizeLinear <output_dtype = 4> (x, s)  d = DequantizeLinear(q, s)
      wq = QuantizeLinear(w, ws, z)  wd = DequantizeLinear(wq, ws, z)  m = MatMul(d, wd)
      r = QuantizeLinear <output_dtype = 4> (m, s)  y = DequantizeLinear(r, s)
    }"""
    job = Job(tmp_path, build(graph, weights=["w"], opset=21))
    path, done = convert(job, job.model, "--target", "qnn")
    assert done.returncode == 0, done.stderr
    assert "Gemm" in ops_in(path)
    assert agree(job, job.model, path)


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("QFUSE_RANDOM_GRAPHS", "18:24").split(":"))))
@pytest.mark.parametrize("target", ["qfuse", "openvino", "tensorrt", "qnn", "qnn --activations uint16"])
def test_a_random_graph_is_as_close_as_reported_on_every_target(tmp_path, target, seed):
    job = Job(tmp_path, random_graph(seed))
    path = job.quantize("--threads", 1, "--target", *target.split())
    assert all(each["op"] in ("If", "Loop") for each in refusals(path, target.split()[0]))
    assert holds_everywhere(job, path, min(60, *(output["sqnr_db"] for output in job.report["outputs"])) - 3)

"""Subgraphs, half precision, fused and composite ops, and constants in odd places."""

import numpy as np
import onnx
import pytest
from harness import FLOAT_PRODUCTS, FORMATS, Job, build, ops_in, ops_in_ort, random_samples, report, run_ort, sqnr_db
from onnx import TensorProto

BRANCHES = """g (float[4,8] x, bool flag, float[8,8] v, float[8,8] w) => (float[4,8] y) {
    p = MatMul(x, v)
    r = Relu(p)
    y = If(flag) <then_branch = a () => (float[4,8] out) { [taken] out = MatMul(r, w) },
                  else_branch = b () => (float[4,8] out) { [other] q = MatMul(x, w)  out = MatMul(q, v) }> }"""


def branch_job(folder, flags):
    model = build(BRANCHES, weights="vw")
    return Job(folder, model, random_samples(model) | {"flag": np.resize(flags, 16)})


def nested_ops(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from nested_ops(attribute.g)


@pytest.mark.parametrize("form", FORMATS)
def test_both_branches_of_an_if_are_quantized(tmp_path, form):
    job = branch_job(tmp_path, [True, False])
    path = job.quantize("--format", form)
    assert (job.report["quantized_products"], job.report["integer_share"], job.report["float_nodes"]) == (4, 1, [])
    assert job.quality(path) > 30
    ops_in_ort(path)
    assert not set(nested_ops(onnx.load(path.with_suffix(".optimized.onnx")).graph)) & set(FLOAT_PRODUCTS)


def test_a_branch_that_no_sample_reached_gets_a_form_that_needs_no_data(tmp_path):
    job = branch_job(tmp_path, [True])
    path = job.quantize()
    assert job.report["quantized_products"] == 4
    job.samples["flag"][:] = False
    job.samples["x"] *= 1000
    assert job.quality(path) > 30


def test_a_batch_of_four_bit_weights_that_branches_share_runs(tmp_path):
    model = build(BRANCHES.replace("float[4,8]", "float[2,4,8]").replace("float[8,8]", "float[2,8,8]"), weights="vw")
    job = Job(tmp_path, model, random_samples(model) | {"flag": np.resize([True, False], 16)})
    path = job.quantize("--mode", "weights", "--weights", "int4", "--max-growth", 0)
    assert "Transpose" in nested_ops(onnx.load(path).graph)
    assert sqnr_db(run_ort(path, job.samples, optimize=False), job.run(path)) > 80


@pytest.mark.parametrize("target", ["onnxruntime", "qnn"])
def test_branches_with_wide_activations_may_share_a_weight(tmp_path, target):
    job = branch_job(tmp_path, [True, False])
    assert job.quality(job.quantize("--activations", "uint16", "--target", target)) > 30


def test_a_loop_body_is_calibrated_over_all_its_trips(tmp_path):
    graph = """g (float[2,8] x, float[8,8] w) => (float[2,8] y, float[3,2,8] all) <int64 trips = {3}, bool go = {1},
        float gain = {4}> {
        y, all = Loop(trips, go, x) <body = b (int64 i, bool c, float[2,8] h)
            => (bool d, float[2,8] next, float[2,8] p) {
            d = Identity(c)  p = MatMul(h, w)  next = Mul(p, gain) }> }"""
    job = Job(tmp_path, build(graph, weights="w"))
    assert sqnr_db(run_ort(job.model, job.samples), job.run(job.model)) > 100
    assert job.quality(job.quantize("--min-integer", 1)) > 15
    assert job.report["integer_share"] == 1


def test_a_loop_with_nothing_but_a_trip_count_stays_valid(tmp_path):
    graph = """g (float[4,8] x, float[8,8] w) => (float[2,4,8] y) <int64 trips = {2}> {
        y = Loop(trips, "") <body = b (int64 i, bool c) => (bool d, float[4,8] p) {
          d = Identity(c)  p = MatMul(x, w) }> }"""
    job = Job(tmp_path, build(graph, weights="w"))
    assert job.quality(job.quantize()) > 35


def test_a_float16_model_keeps_its_interface_and_does_not_grow(tmp_path):
    random = np.random.default_rng(0)
    graph = """g (float16[2,32] x, float16[32,64] w, float16[64,64] plane) => (float16[2,64] p, float16[2,64,64] y)
        <int64[1] axis = {1}> { p = MatMul(x, w)  c = Cast <to = 10> (p)  u = Unsqueeze(c, axis)  y = Add(u, plane) }"""
    constants = {"w": random.normal(size=(32, 64)).astype("f2"), "plane": random.normal(size=(64, 64)).astype("f2")}
    job = Job(tmp_path, build(graph, constants=constants), {"x": random.normal(size=(16, 2, 32)).astype("f2")})
    path = job.quantize()
    assert job.quality(path) > 30
    result = onnx.load(path).graph
    assert {port.type.tensor_type.elem_type for port in [*result.input, *result.output]} == {TensorProto.FLOAT16}
    assert path.stat().st_size < job.model.stat().st_size


def test_a_float16_model_stays_float16_for_tensorrt_but_where_it_was_float32(tmp_path):
    random = np.random.default_rng(0)
    graph = """g (float16[1,8,6,6] x, float16[8,8,3,3] w, float16[8] b, float16[24,16] m) => (float16[1,8,24,16] y)
        <float[4] scales = {1, 1, 4, 4}, float many = {1e5}> {
        c = Conv <pads = [1,1,1,1]> (x, w, b)  r = Resize(c, , scales)
        wide = Cast <to = 1> (r)  huge = Mul(wide, many)  squares = Mul(huge, huge)  mean = ReduceMean(squares)
        root = Sqrt(mean)  normed = Div(huge, root)  n = Cast <to = 10> (normed)
        shape = Shape(n)  zeros = ConstantOfShape <value = float16[1] {0}> (shape)  is_low = Less(n, zeros)
        kept = Where(is_low, zeros, n)  y = MatMul(kept, m) }"""
    shapes = {"w": (8, 8, 3, 3), "b": (8,), "m": (24, 16)}
    constants = {name: (random.normal(size=shape) / 8).astype("f2") for name, shape in shapes.items()}
    job = Job(tmp_path, build(graph, constants=constants), {"x": random.normal(size=(16, 1, 8, 6, 6)).astype("f2")})
    path = job.quantize("--target", "tensorrt")
    result = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    types = {each.name: each.type.tensor_type.elem_type for each in [*result.value_info, *result.input, *result.output]}
    types |= {each.name: each.data_type for each in result.initializer}
    scales = [types[node.input[1]] for node in result.node if node.op_type.endswith("izeLinear")]
    assert scales == [TensorProto.FLOAT16] * 6
    assert (types["squares"], types["c"], types["kept"]) == (TensorProto.FLOAT, *[TensorProto.FLOAT16] * 2)
    expected = run_ort(job.model, job.samples)
    assert sqnr_db(expected, run_ort(path, job.samples, optimize=False)) > 30
    assert sqnr_db(expected, job.run(path)) > 30
    assert job.report["warnings"] == []
    assert report("inspect", path, "--target", "tensorrt")["findings"] == []


@pytest.mark.parametrize(
    ("operands", "node", "rank"),
    [
        ("float[6,5] x, float[7,6] w", "MatMul(w, x)", 2),
        ("float[3,6,5] x, float[7,6] w", "MatMul(w, x)", 3),
        ("float[6] x, float[7,6] w", "MatMul(w, x)", 1),
        ("float[6,5] x, float[6] w", "MatMul(w, x)", 1),
        ("float[5,6] x, float[6] w", "MatMul(x, w)", 1),
        ("float[6,5] x, float[3,7,6] w", "MatMul(w, x)", 3),
        ("float[2,1,5,6] x, float[3,6,7] w", "MatMul(x, w)", 4),
        ("float[5,6] x, float[7,6] w, float[5] b", "Gemm <transB = 1, beta = 0.5> (w, x, b)", 2),
        ("float[6,5] x, float[6,7] w, float[7,1] b", "Gemm <transA = 1> (w, x, b)", 2),
    ],
)
def test_a_constant_of_any_rank_on_either_side(tmp_path, operands, node, rank):
    job = Job(tmp_path, build(f"g ({operands}) => (float[{','.join('?' * rank)}] y) {{ y = {node} }}", weights="wb"))
    path = job.quantize()
    assert job.quality(path) > 33
    assert job.report["integer_share"] == 1
    assert not set(ops_in_ort(path)) & set(FLOAT_PRODUCTS)


@pytest.mark.parametrize(
    "node",
    [
        'FusedConv <activation = "Clip", activation_params = [0.0, 0.5]> (x, w, b, x)',
        'FusedConv <activation = "LeakyRelu", activation_params = [0.3]> (x, w)',
        'FusedConv <activation = "HardSigmoid", activation_params = [0.3, 0.4]> (x, w, b)',
        'FusedGemm <activation = "Relu", transB = 1> (m, m, b)',
        'FusedGemm <activation = "LeakyRelu", activation_alpha = 0.2> (m, m)',
        "FusedMatMul <alpha = 0.5, transA = 1> (x, m)",
        "FusedMatMul <transB = 1, transBatchA = 1> (t, t)",
        "Gelu(x)",
        "BiasGelu(x, b)",
        "FastGelu(x, b)",
        "QuickGelu(x)",
        "SkipLayerNormalization <epsilon = 0.01> (t, t, b, b, b)",
    ],
)
def test_onnx_runtimes_fused_ops_are_written_out(tmp_path, node):
    graph = f"""g (float[1,4,4,4] x, float[4,4,4] t, float[4,4] m, float[4,4,1,1] w, float[4] b) => (float[] y) {{
        y = com.microsoft.{node} }}"""
    job = Job(tmp_path, build(graph, weights="wb", opset=13))
    assert sqnr_db(run_ort(job.model, job.samples), job.run(job.model)) > 100


def test_a_composite_op_runs_by_its_function_body_and_stays_whole_in_the_file(tmp_path):
    graph = """g (float[3,8] x, float[8,8] w, float[8] gain) => (float[3,8] y) {
        p = MatMul(x, w)  n = RMSNormalization(p, gain)  s = Softsign(n)  y = MatMul(s, w) }"""
    job = Job(tmp_path, build(graph, weights=["w", "gain"], opset=23))
    path = job.quantize()
    assert job.quality(path) > 28
    assert {"RMSNormalization", "Softsign"} <= set(ops_in(path))


def test_a_spectrogram_is_one_sided_unless_it_says_otherwise(tmp_path):
    graph = """g (float[1,128,1] x, float[4,15,1,1] w) => (float[A,B,C,D] y) <int64 step = {8}, int64 length = {16}> {
        s = STFT(x, step, , length)  y = Conv(s, w) }"""
    job = Job(tmp_path, build(graph, weights="w"))
    dims = onnx.load(job.quantize("--target", "qnn")).graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_value for dim in dims] == [1, 4, 9, 2]


def test_a_product_in_a_mapped_body_is_quantized(tmp_path):
    graph = """g (float[4,32] x, float[32,32] w) => (float[8,32] y) {
        r = Sin(x)  s = SequenceConstruct(x, r)
        t = SequenceMap(s) <body = b (float[4,32] e) => (float[4,32] o) { c = Cos(e)  h = MatMul(c, w)  o = Relu(h) }>
        y = ConcatFromSequence <axis = 0> (t) }"""
    job = Job(tmp_path, build(graph, weights="w"))
    path = job.quantize("--format", "qoperator")
    assert job.quality(path) > 35
    assert "MatMul" not in nested_ops(onnx.load(path).graph)


NEEDLESS = {
    "by the output of a composite op that is used": """=> (float[4,32] y) { r = Sin(x)  h = MatMul(r, w)
        label = ArgMax <axis = 1, keepdims = 0> (h)  loss, y = SoftmaxCrossEntropyLoss(x, label) }""",
    "by the branch that is taken": """=> (float[N,32] y) <float huge = {1e9}, float zero = {0}, int64[1] axis = {1}> {
        r = Sin(x)  h = MatMul(r, w)  sums = ReduceSum <keepdims = 0> (h, axis)  kept = Greater(sums, zero)
        rows = Compress <axis = 0> (h, kept)  top = ReduceMax <keepdims = 0> (x)  never = Greater(top, huge)
        y = If(never) <then_branch = a () => (float[N,32] p) { p = Relu(rows) },
                       else_branch = b () => (float[N,32] q) { q = Relu(x) }> }""",
}


@pytest.mark.parametrize("target", ["onnxruntime", "qnn"])
@pytest.mark.parametrize("ignored", NEEDLESS)
def test_a_product_is_calibrated_though_its_result_is_ignored(tmp_path, ignored, target):
    job = Job(tmp_path, build(f"g (float[4,32] x, float[32,32] w) {NEEDLESS[ignored]}", weights="w"))
    path = job.quantize("--target", target)
    assert job.quality(path) > 30
    assert "w" not in {t.name for t in onnx.load(path).graph.initializer if t.data_type == TensorProto.FLOAT}


@pytest.mark.parametrize(
    "node",
    [
        "HardSwish(c)",
        "HardSigmoid(c)",
        "Tanh(c)",
        "Gelu(c)",
        "Softmax <axis = 1> (c)",
        "Softmax(c)",
        "LayerNormalization(c, row, row)",
        "GroupNormalization <num_groups = 2> (c, b, b)",
        "InstanceNormalization(c, b, b)",
        "Pad(c, pads, half)",
        'Resize <mode = "linear"> (c, , scales)',
        "MaxPool <kernel_shape = [2,2]> (c)",
    ],
)
@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_an_op_between_two_convolutions_runs_on_integers(tmp_path, node, form):
    outputs = "f, where" if node.startswith("MaxPool") else "f"
    graph = f"""g (float[1,4,6,6] x, float[4,4,1,1] w, float[4] b, float[6] row) => (float[1,4,?,?] y)
        <int64[8] pads = {{0,0,1,0,0,0,0,2}}, float half = {{0.5}}, float[4] scales = {{1,1,2,1.5}}> {{
        c = Conv(x, w)  {outputs} = {node}  y = Conv(f, w) }}"""
    job = Job(tmp_path, build(graph, weights=["w", "b", "row"], opset=21))
    path = job.quantize("--format", form)
    assert job.report["float_nodes"] == []
    assert job.quality(path) > 25
    assert sqnr_db(run_ort(path, job.samples), job.run(path)) > 35
    assert job.executed_ops(path).count("DequantizeLinear") == 1


def test_boxes_and_scores_are_joined_in_float(tmp_path):
    graph = """g (float[1,4,6,6] x, float[4,4,1,1] w) => (float[1,8,6,6] y) <float size = {640}> {
        c = Conv(x, w)  scores = Sigmoid(c)  boxes = Mul(c, size)  y = Concat <axis = 1> (boxes, scores) }"""
    job = Job(tmp_path, build(graph, weights="w"))
    expected, actual = (run_ort(path, job.samples)["y"][:, :, 4:] for path in (job.model, job.quantize()))
    assert sqnr_db({"scores": expected}, {"scores": actual}) > 35


def test_random_ops_are_not_folded(tmp_path):
    graph = "g (float[64] x) => (float[64] y) <float[64] c = {" + ",".join("0" * 64) + "}> {"
    job = Job(tmp_path, build(graph + "r = RandomNormalLike <seed = 1.0> (c)  y = Add(x, r) }"))
    assert "RandomNormalLike" in ops_in(job.quantize())


def test_a_constant_node_that_leaves_out_all_its_outputs_is_passed_over(tmp_path):
    graph = "g (float[2] x, float[1,1,2] c, float[1,4,2] w, float[1,4,1] r) => (float[2] y) { y = Neg(x) }"
    model = build(graph, weights=["c", "w", "r"])
    model.graph.node.append(onnx.helper.make_node("LSTM", ["c", "w", "r"], [""], hidden_size=1))
    job = Job(tmp_path, model)
    assert np.array_equal(job.run(job.model)["y"], -job.samples["x"])


@pytest.mark.parametrize("outer", ["m", "x", "c"])
def test_a_branch_may_give_out_a_value_from_around_it(tmp_path, outer):
    branches = f"then_branch = t () => (float[1,2] {outer}) {{ }}, else_branch = e () => (float[1,2] {outer}) {{ }}"
    nodes = f"y = If(flag) <{branches}>  m = Neg(x)"
    model = build(f"g (float[1,2] x, bool flag) => (float[1,2] y) <float[1,2] c = {{3, 4}}> {{ {nodes} }}")
    x = np.float32([[[1, 2]], [[5, 6]]])
    job = Job(tmp_path, model, {"x": x, "flag": np.array([True, False])})
    expected = {"m": -x, "x": x, "c": np.float32([[[3, 4]]] * 2)}[outer]
    np.testing.assert_array_equal(job.run(job.model)["y"], expected)
    np.testing.assert_array_equal(run_ort(job.quantize(), job.samples)["y"], expected)

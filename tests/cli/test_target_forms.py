"""Each rewrite for a target keeps the model's results, in ONNX Runtime. test_vendors.py has the vendors' verdicts."""

import numpy as np
import onnx
import pytest
from harness import Job, build, call, ops_in, report
from op_forms import form_graph

# The form, and the op that must be gone, or else the attribute.
REWRITTEN = {
    "qnn": [
        ("ConvTranspose in groups", "group"),
        ("ConvTranspose dilated", "ConvTranspose"),
        ("ConvTranspose dilated, in strides", "dilations"),
        ("MatMul of cubes", ""),
        ("GroupNormalization", "GroupNormalization"),
        ("InstanceNormalization of cubes", ""),
        ("CumSum of channels", ""),
        ("Clip", "Clip"),
        ("Einsum", "Einsum"),
        ("Gemm of two", "Gemm"),
        ("Reciprocal", "Reciprocal"),
        ("Softsign", "Softsign"),
        ("Pad wrap", "Pad"),
        ("MaxPool dilated", "MaxPool"),
        ("MaxPool of cubes", "MaxPool"),
        ("AveragePool dilated", "AveragePool"),
        ("AveragePool rounding up", "ceil_mode"),
        ("GlobalMaxPool of cubes", "GlobalMaxPool"),
        ("Resize nearest asymmetric by odd", "Resize"),
        ("Resize ceil align_corners by twice", "Resize"),
    ],
    "openvino": [
        ("Pad wrap", "Pad"),
        ("Relu6 gate", "HardSigmoid"),
        ("MatMul of a vector", ""),
        ("Conv of one tap, padded", "strides"),
    ],
    "tensorrt": [("MaxPool dilated", "MaxPool"), ("TopK unsorted", "sorted")],
}


@pytest.mark.parametrize(("target", "form", "gone"), [(key, *row) for key, rows in REWRITTEN.items() for row in rows])
def test_a_rewrite_keeps_the_results(tmp_path, target, form, gone):
    job = Job(tmp_path, form_graph(form))
    path = job.quantize("--target", target)
    assert job.quality(path) > 28
    assert gone not in {*ops_in(path), *(each.name for node in onnx.load(path).graph.node for each in node.attribute)}
    assert report("inspect", path, "--target", target)["findings"] == []


@pytest.mark.parametrize(("spread", "float_layers"), [(1, 0), (1000, 1)])
def test_a_16_bit_conv_whose_sums_qnn_would_cut_gets_float_weights(tmp_path, spread, float_layers):
    graph = "g (float[1,2,8,8] x, float[2,1,3,3] w) => (float[1,2,6,6] y) { y = Conv <group = 2> (x, w) }"
    random, sizes = np.random.default_rng(0), np.float32([1, spread]).reshape(2, 1, 1)
    weight = random.normal(size=(2, 1, 3, 3)).astype(np.float32) * sizes[:, None]
    samples = {"x": random.normal(size=(16, 1, 2, 8, 8)).astype(np.float32) / sizes}
    job = Job(tmp_path, build(graph, constants={"w": weight}), samples)
    path = job.quantize("--target", "qnn", "--activations", "uint16")
    audit = report("inspect", path, "--target", "qnn")
    assert (audit["float_products"], audit["findings"], ops_in(path)["Max"]) == (float_layers, [], float_layers)
    assert job.quality(path) > 25


@pytest.mark.parametrize("target", ["openvino", "tensorrt"])
def test_a_job_writes_nothing_that_the_runtime_would_refuse(tmp_path, target):
    job, path = Job(tmp_path, form_graph("Det")), tmp_path / "out.onnx"
    done = call(job.model, "--data", job.data, "-o", path, "--target", target)
    assert (done.returncode, 'would refuse Det "y"' in done.stderr, path.exists()) == (4, True, False)


@pytest.mark.parametrize("target", ["tensorrt", "qnn"])
def test_an_op_that_is_too_new_is_written_out(tmp_path, target):
    graph = "g (float[4,32] x, float[32,32] w) => (float[4,32] y) { a = MatMul(x, w)  y = Swish(a) }"
    job = Job(tmp_path, build(graph, ["w"], 24))
    path = job.quantize("--target", target)
    assert (ops_in(path)["Swish"], ops_in(path)["Sigmoid"]) == (0, 1)
    assert job.report["opset"] == {"tensorrt": 24, "qnn": 21}[target]


@pytest.mark.parametrize("target", ["qnn", "tensorrt"])
def test_what_follows_from_constants_in_a_written_out_op_is_folded(tmp_path, target):
    graph = """g (float[2,2,3] x, float[2,2,1] w, int64[4] size) => (float[2,5,6,2] y)
      { t = Conv(x, w)  y = AffineGrid(t, size) }"""
    model = build(graph, "w", constants={"size": np.array([2, 3, 5, 6])}, opset=20)
    path = Job(tmp_path, model).quantize("--target", target)
    onnx.checker.check_model(path, full_check=True)
    assert not {"AffineGrid", "If", "Loop", "Range", "Ceil"} & set(ops_in(path))


def test_an_op_with_a_subgraph_stays_for_the_cpu_beside_qnn(tmp_path):
    graph = """g (float[4,32] x, float[32,32] w) => (float[4,32] y) {
      a = MatMul(x, w)  s = SequenceConstruct(a)
      m = SequenceMap <body = b (float[4,32] i) => (float[4,32] o) { o = Neg(i) }> (s)
      y = ConcatFromSequence <axis = 0> (m) }"""
    assert ops_in(Job(tmp_path, build(graph, "w")).quantize("--target", "qnn"))["SequenceMap"] == 1


def test_a_files_first_fields_differ_as_openvino_expects(tmp_path):
    model = build("g (float[4,32] x, float[32,32] w) => (float[4,32] y) { y = MatMul(x, w) }", ["w"])
    onnx.helper.set_model_props(model, {"a": "1", "b": "2"})
    path = Job(tmp_path, model).quantize()
    ir_version, graph = 1 << 3, 7 << 3 | 2
    assert list(path.read_bytes()[:3:2]) == [ir_version, graph]

"""float8 weights and activations, and the blocks that targets take, judged by ONNX Runtime."""

import numpy as np
import onnx
import pytest
from harness import Job, build, call, ops_in, report, run_ort, sqnr_db
from onnx import TensorProto
from test_targets import cnn_model

BOTH = ["--weights", "float8", "--activations", "float8"]
LAYERS = """g (int64[1,12] ids, float[1024,128] table, float[128,48] a, float[48,192] b, float[192,8] c)
  => (float[1,12,8] y) {
  x = Gather(table, ids)  p = MatMul(x, a)  q = MatMul(p, b)  r = Relu(q)  y = MatMul(r, c) }"""


@pytest.fixture
def layers(tmp_path):
    ids = np.random.default_rng(0).integers(0, 256, (16, 1, 12))
    return Job(tmp_path, build(LAYERS, ["table", "a", "b", "c"]), {"ids": ids})


def dequantized_weights(path):
    """The type and the block size, by the number of inputs."""
    graph = onnx.load(path).graph
    constants = {each.name: each for each in graph.initializer}
    weights = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
    return {
        constants[node.input[0]].dims[0]: (
            constants[node.input[0]].data_type,
            next((each.i for each in node.attribute if each.name == "block_size"), 0),
        )
        for node in graph.node
        if node.output[0] in weights
    }


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
@pytest.mark.parametrize("options", [BOTH, BOTH[:2]])
def test_a_float8_file_runs_alike_here_and_in_onnx_runtime(tmp_path, target, options):
    job = Job(tmp_path, cnn_model())
    path = job.quantize("--target", target, *options)
    types = {each.data_type for each in onnx.load(path).graph.initializer}
    assert TensorProto.FLOAT8E4M3FN in types
    assert not types & {TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32}
    assert (ops_in(path)["QuantizeLinear"] > 0) == (options == BOTH)
    as_written = run_ort(path, job.samples, optimize=False)
    assert sqnr_db(run_ort(job.model, job.samples), as_written) > 20
    assert sqnr_db(as_written, job.run(path)) > 35
    assert job.quality(path) > 20
    assert report("inspect", path, "--target", "tensorrt")["findings"] == [] or options != BOTH
    assert report("compare", job.model, path, "--data", job.data)["candidates"]


def test_fitting_gains_over_rounding_and_the_guard_holds_a_higher_bar(layers):
    quick = layers.quality(layers.quantize(*BOTH[:2], "--effort", "fast"))
    assert layers.quality(layers.quantize(*BOTH[:2])) > quick + 1
    assert layers.quality(layers.quantize(*BOTH)) < 30
    assert layers.quality(layers.quantize(*BOTH, "--min-sqnr", 30)) > 30


def test_a_plan_gives_the_same_float8_file(layers):
    plan, again = layers.folder / "plan.json", layers.folder / "again.onnx"
    path = layers.quantize(*BOTH, "--save-plan", plan)
    report(layers.model, "--plan", plan, "-o", again)
    assert again.read_bytes() == path.read_bytes()


def test_the_executor_rounds_to_float8_as_onnx_does(tmp_path):
    graph = """g (float[N] x, float s, float8e4m3fn z) => (float[N] y) {
      q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    float8 = onnx.helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
    grid = np.arange(127, dtype=np.uint8).view(float8).astype(np.float32)
    ties = (grid[1:] + grid[:-1]) / 2
    x = np.concatenate([grid, ties, np.nextafter(ties, 0), np.nextafter(ties, 999), np.float32([465, 1e30, np.inf])])
    x = np.concatenate([x, -x])
    job = Job(
        tmp_path, build(graph, opset=21, constants={"s": np.float32(1), "z": np.zeros((), float8)}), {"x": x[None]}
    )
    np.testing.assert_array_equal(job.run(job.model)["y"][0], np.clip(x, -448, 448).astype(float8).astype(np.float32))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--target tensorrt", {128: (TensorProto.INT4, 64), 48: (TensorProto.INT8, 0), 192: (TensorProto.INT4, 64)}),
        (
            "--target tensorrt --block-size 128",
            {128: (TensorProto.INT4, 128), 48: (TensorProto.INT8, 0), 192: (TensorProto.INT4, 64)},
        ),
        (
            "--target openvino --mode weights",
            {128: (TensorProto.UINT4, 32), 48: (TensorProto.UINT4, 16), 192: (TensorProto.UINT4, 32)},
        ),
    ],
)
def test_blocks_are_whole_and_of_the_targets_sizes(layers, options, expected):
    path = layers.quantize("--weights", "int4", "--min-sqnr", 5, "--max-growth", 0, *options.split())
    assert dequantized_weights(path) == expected
    assert layers.quality(path) > 14


@pytest.mark.parametrize(("weights", "bits", "least_db"), [("int8", 8, 35), ("int4", 4, 12)])
def test_webgpu_gets_packed_weights_and_float_activations(layers, weights, bits, least_db):
    path = layers.quantize("--target", "webgpu", "--weights", weights, "--min-sqnr", 5, "--effort", "fast")
    assert ops_in(path) == {"GatherBlockQuantized": 1, "MatMulNBits": 3, "Relu": 1}
    attributes = [each for node in onnx.load(path).graph.node for each in node.attribute]
    assert {each.i for each in attributes if each.name == "bits"} == {bits}
    assert "accuracy_level" not in {each.name for each in attributes}
    assert layers.quality(path) > least_db
    assert report("inspect", path, "--target", "webgpu")["findings"] == []
    findings = report("inspect", layers.quantize(), "--target", "webgpu")["findings"]
    assert "QuantizeLinear" in {finding["op"] for finding in findings}


def test_a_size_for_webgpu_takes_4_bits_where_it_must(layers):
    size = layers.quantize("--target", "webgpu").stat().st_size - 3000
    path = layers.quantize("--target", "webgpu", "--max-size", size / 1e6)
    bits = {each.i for node in onnx.load(path).graph.node for each in node.attribute if each.name == "bits"}
    assert (path.stat().st_size <= size, bits) == (True, {4, 8})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--activations float8", "both operands"),
        ("--weights float8 --activations uint8", "both operands"),
        ("--weights float8 --activations float8 --target openvino", "takes no float8"),
        ("--weights float8 --activations float8 --format qoperator", "only the format qdq"),
        ("--weights float8 --activations float8 --opset 18", "opset"),
        ("--weights int4 --target tensorrt --mode static", "only with --mode weights"),
        ("--weights int4 --target tensorrt --block-size 32", "64 to 128"),
        ("--target webgpu --mode static", "only weights"),
        ("--target qnn --weights int16", "uint16 activations"),
    ],
)
def test_what_no_kernel_takes_is_an_error(layers, options, cause):
    done = call(layers.model, "--data", layers.data, "-o", layers.folder / "out.onnx", *options.split())
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr

"""ONNX Runtime's transformer ops: the executor gives what that runtime gives, and a job quantizes through them."""

import numpy as np
import onnx
import pytest
from harness import Job, build, call, ops_in, ops_in_ort, report, run_ort, sqnr_db

ANGLES = np.outer(np.arange(16), 0.7 ** np.arange(8)).astype(np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def single_op(op, arrays, outputs):
    """`arrays` are its inputs in order, with None for one that is left out."""
    names = ["" if array is None else f"i{index}" for index, array in enumerate(arrays)]
    given = {name: np.asarray(array) for name, array in zip(names, arrays, strict=True) if name}
    types = {"float32": "float"}
    inputs = ", ".join(f"{types.get(a.dtype.name, a.dtype.name)}{list(a.shape) or ''} {n}" for n, a in given.items())
    results = [f"o{index}" if rank else '""' for index, rank in enumerate(outputs)]
    declared = ", ".join(f"float[{','.join('?' * rank)}] o{index}" for index, rank in enumerate(outputs) if rank)
    operands = ", ".join(name or '""' for name in names)
    graph = f"g ({inputs}) => ({declared}) {{ {', '.join(results)} = {op} ({operands}) }}"
    return graph, given


def assert_as_in_ort(folder, op, arrays, outputs=(3,), constant=()):
    graph, given = single_op(op, arrays, outputs)
    model = build(graph, constants={f"i{index}": given.pop(f"i{index}") for index in constant}, opset=17)
    job = Job(folder, model, {name: array[None] for name, array in given.items()})
    assert sqnr_db(run_ort(job.model, job.samples, optimize=False), job.run(job.model)) > 100


def int32(*values):
    return np.array(values, np.int32)


FLAGS = int32([1, 1, 1, 1, 1], [1, 1, 1, 0, 0])
Q, K, V = (normal(2, 5, 32, seed=seed) for seed in range(3))
PAST = [normal(2, 4, 3, 8, seed=seed) for seed in range(2)]


@pytest.mark.parametrize(
    ("attributes", "arrays", "outputs"),
    [
        ("", [Q, K, V], [3]),
        (", scale = 0.3", [Q, K[:, :3], V[:, :3, :16], normal(80)], [3]),
        ("", [Q, K, V, None, int32(5, 2)], [3]),
        (", mask_filter_value = -3.0", [Q, K, V, None, FLAGS, normal(1, 4, 5, 5)], [3]),
        ("", [Q, K, V, None, np.tril(np.ones((2, 5, 5), np.int32))], [3]),
        (", unidirectional = 1", [Q, K, V, normal(96), FLAGS], [3]),
        (", unidirectional = 1", [Q, K, V, None, None, None, *PAST], [3, 4, 4]),
        ("", [Q, *PAST], [3]),
    ],
)
def test_multi_head_attention(tmp_path, attributes, arrays, outputs):
    assert_as_in_ort(tmp_path, f"com.microsoft.MultiHeadAttention <num_heads = 4{attributes}>", arrays, outputs)


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", do_rotary = 1",
        ", do_rotary = 1, rotary_interleaved = 1, scale = 0.1",
        ", local_window_size = 2, softcap = 2.0",
    ],
)
@pytest.mark.parametrize(
    ("length", "stored", "totals"), [(5, 0, [5, 5]), (1, 4, [5, 5]), (1, 4, [5, 3]), (3, 4, [7]), (1, 9, [4, 6])]
)
@pytest.mark.parametrize(("size", "packed"), [(16, False), (32, True)])
def test_group_query_attention(tmp_path, attributes, length, stored, totals, size, packed):
    batch = len(totals)
    tokens = [normal(batch, length, heads * size, seed=seed) for seed, heads in enumerate([4, 2, 2])]
    tokens = [np.concatenate(tokens, -1), None, None] if packed else tokens
    past = [normal(batch, 2, stored, size, seed=seed) for seed in range(2)]
    tables = [np.cos(ANGLES), np.sin(ANGLES)] if "do_rotary" in attributes else []
    arrays = [*tokens, *past, int32(*totals) - 1, np.int32(max(totals)), *tables]
    op = f"com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2{attributes}>"
    assert_as_in_ort(tmp_path, op, arrays, [3, 4, 4])


@pytest.mark.parametrize("positions", [np.array([3]), np.array([[0, 1, 2, 3, 4], [7, 7, 9, 1, 0]])])
@pytest.mark.parametrize(
    ("attributes", "shape"),
    [
        ("", (2, 5, 48)),
        ("<interleaved = 1>", (2, 3, 5, 16)),
        ("<num_heads = 2, rotary_embedding_dim = 16>", (2, 5, 48)),
    ],
)
def test_rotary_embedding(tmp_path, attributes, shape, positions):
    arrays = [normal(*shape), positions, np.cos(ANGLES), np.sin(ANGLES)]
    assert_as_in_ort(tmp_path, f"com.microsoft.RotaryEmbedding {attributes}", arrays, [len(shape)])


@pytest.mark.parametrize(
    ("attributes", "width", "mask"),
    [("", 96, None), (", unidirectional = 1", 96, FLAGS), (", qkv_hidden_sizes = [16, 16, 48]", 80, int32(4, 5))],
)
def test_attention_with_its_weights_inside(tmp_path, attributes, width, mask):
    arrays = [Q, normal(32, width) / 6, normal(width), mask]
    assert_as_in_ort(tmp_path, f"com.microsoft.Attention <num_heads = 4{attributes}>", arrays, constant=[1, 2])


@pytest.mark.parametrize("positions", [None, int32([4, 3, 2, 1, 0], [0, 0, 1, 1, 2])])
def test_embeddings(tmp_path, positions):
    tables = [normal(rows, 32) for rows in (9, 7, 2)]
    arrays = [int32([1, 8, 3, 3, 0], [2, 2, 5, 0, 0]), FLAGS, *tables, normal(32), normal(32, seed=1), FLAGS, positions]
    assert_as_in_ort(tmp_path, "com.microsoft.EmbedLayerNormalization", arrays, [3, 0, 3])


def test_simplified_norms(tmp_path):
    assert_as_in_ort(tmp_path, "SimplifiedLayerNormalization <epsilon = 0.1>", [Q, normal(32)])
    op = "com.microsoft.SkipSimplifiedLayerNormalization <epsilon = 0.1>"
    assert_as_in_ort(tmp_path, op, [Q, K, normal(32), normal(32, seed=1)], [3, 0, 0, 3])


def test_a_feature_that_the_executor_lacks_is_named(tmp_path):
    op = "com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 4, smooth_softmax = 1>"
    graph, given = single_op(op, [Q, K, V, None, None, int32(4, 4), np.int32(5)], [3])
    job = Job(tmp_path, build(graph), {name: array[None] for name, array in given.items()})
    done = call("run", job.model, "--data", job.data, "-o", tmp_path / "out.npz")
    assert (done.returncode, "smooth_softmax" in done.stderr) == (4, True)


DECODER = """g (float[1,N,64] x, float[1,2,P,D] keys, float[1,2,P,D] values, float[64] gain, float[64,128] qkv,
    float[64,64] out, float[64,64] head) => (float[1,N,64] y, float[1,2,T,D] new_keys, float[1,2,T,D] new_values)
  <int32[1] one = {1}> {
  length = Shape <start = 1, end = 2> (x)  before = Shape <start = 2, end = 3> (keys)  both = Add(length, before)
  total = Cast <to = 6> (both)  last = Sub(total, one)
  n = SimplifiedLayerNormalization(x, gain)  p = MatMul(n, qkv)
  a, new_keys, new_values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
    (p, "", "", keys, values, last, total)
  o = MatMul(a, out)  m = com.microsoft.SkipSimplifiedLayerNormalization(o, x, gain)  y = MatMul(m, head) }"""


def test_a_decoder_is_calibrated_and_smoothed_through_its_fused_ops(tmp_path):
    gain = np.where(np.arange(64) % 16, 1, 60).astype(np.float32)
    weights = {name: normal(64, width) / gain[:, None] / 8 for name, width in [("qkv", 128), ("head", 64)]}
    job = Job(tmp_path, build(DECODER, ["out"], 17, weights | {"gain": gain}), {"x": normal(24, 1, 12, 64)})
    path = tmp_path / "out.onnx"
    assert report(job.model, "--data", job.data, "-o", path)["quantized_products"] == 3
    assert ops_in(path)["GroupQueryAttention"] == 1 and "Softmax" not in ops_in(path)
    assert report("compare", job.model, path, "--data", job.data)["candidates"][0]["layers"]
    job.samples = {"x": normal(4, 1, 1, 64), "keys": normal(4, 1, 2, 6, 16), "values": normal(4, 1, 2, 6, 16, seed=1)}
    assert job.quality(path) > 30


@pytest.mark.parametrize("with_data", [False, True])
def test_the_weights_inside_an_encoders_ops_are_quantized(tmp_path, with_data):
    graph = """g (int32[N,L] ids, int32[N,L] mask, float[2048,64] words, float[16,64] places, float[64] gain,
      float[64] shift, float[64,192] qkv, float[192] bias) => (float[N,L,64] y) {
      e, lengths = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", gain, shift, mask)
      y = com.microsoft.Attention <num_heads = 4> (e, qkv, bias, lengths) }"""
    samples = {
        "ids": np.random.default_rng(0).integers(0, 2048, (16, 1, 9), np.int32),
        "mask": np.ones((16, 1, 9), np.int32),
    }
    job, path = (
        Job(tmp_path, build(graph, ["words", "places", "gain", "shift", "qkv", "bias"]), samples),
        tmp_path / "out",
    )
    report(job.model, *(["--data", job.data] if with_data else []), "-o", path)
    onnx.checker.check_model(path)
    assert path.stat().st_size < 0.3 * job.model.stat().st_size
    assert ops_in_ort(path)["MultiHeadAttention"] == 1
    job.samples["mask"][..., 6:] = 0
    assert job.quality(path) > 30

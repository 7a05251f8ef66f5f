"""A small language model through every mode, judged by ONNX Runtime."""

import numpy as np
import onnx
import pytest
from harness import FLOAT_PRODUCTS, Job, build, call, ops_in, ops_in_ort, report, run_ort, sqnr_db

VOCABULARY, WIDTH = 1200, 64

DECODER = f"""g (int64[1,T] ids, int64[1,T] mask, float table, float gamma, float beta, float gamma2, float beta2,
  float wq, float wk, float wv, float up, float up_bias, float down) => (float[1,T,{VOCABULARY}] logits)
  <float one = {{1}}, float large = {{-10000}}, float eighth = {{0.125}}> {{
  e = Gather(table, ids)
  n = LayerNormalization(e, gamma, beta)
  q = MatMul(n, wq)
  k = MatMul(n, wk)
  v = MatMul(n, wv)
  kt = Transpose <perm = [0,2,1]> (k)
  raw = MatMul(q, kt)
  scaled = Mul(raw, eighth)
  real = Cast <to = 1> (mask)
  padded = Sub(one, real)
  penalty = Mul(padded, large)
  scores = Add(scaled, penalty)
  weights = Softmax(scores)
  mixed = MatMul(weights, v)
  r = Add(e, mixed)
  u = MatMul(r, up)
  ub = Add(u, up_bias)
  g = Gelu(ub)
  d = MatMul(g, down)
  r2 = Add(r, d)
  last = LayerNormalization(r2, gamma2, beta2)
  head = Transpose(table)
  logits = MatMul(last, head)
}}"""


def tokens(count, seed):
    return {
        "ids": np.random.default_rng(seed).integers(1, VOCABULARY, (count, 1, 24)),
        "mask": np.ones((count, 1, 24), np.int64),
    }


def decoder():
    """Both norms have an outlier channel, which the weights after them hardly read."""
    random = np.random.default_rng(0)
    shapes = {"wq": WIDTH, "wk": WIDTH, "wv": WIDTH, "up": 4 * WIDTH}
    constants = {name: random.normal(size=(WIDTH, size)) / 8 for name, size in shapes.items()}
    constants |= {"down": random.normal(size=(4 * WIDTH, WIDTH)) / 16, "up_bias": random.normal(size=4 * WIDTH) / 4}
    constants["table"] = random.normal(size=(VOCABULARY, WIDTH)) / 4
    for suffix in ("", "2"):
        constants["gamma" + suffix] = np.where(np.arange(WIDTH) == 5, 40, 1)
        constants["beta" + suffix] = random.normal(size=WIDTH) / 8
    for name in ("wq", "wk", "wv"):
        constants[name][5] /= 40
    constants["table"][:, 5] /= 40
    return build(DECODER, opset=20, constants={name: array.astype(np.float32) for name, array in constants.items()})


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, decoder(), tokens(48, 1))


def divergence(job, path):
    samples = tokens(12, 2)
    logits = [run_ort(model, samples)["logits"].astype(float) for model in (job.model, path)]
    expected, actual = (x - np.log(np.exp(x).sum(-1, keepdims=True)) for x in logits)
    return (np.exp(expected) * (expected - actual)).sum(-1).mean()


def without_data(job, *options, name="free.onnx"):
    job.report = report(job.model, "-o", job.folder / name, *options)
    onnx.checker.check_model(job.folder / name, full_check=True)
    return job.folder / name


def float_products(path):
    return sum(ops_in_ort(path)[op] for op in FLOAT_PRODUCTS)


def test_static_mode_smooths_outliers_and_judges_by_divergence(job):
    rough = divergence(job, job.quantize("--effort", "fast", "--min-sqnr", 0, "--min-integer", 1))
    path = job.quantize("--min-integer", 1)  # or such small layers would be faster in float
    (part,) = job.report["parts"]
    assert divergence(job, path) < min(rough, 0.005)
    assert part["divergence"] == pytest.approx(divergence(job, path), rel=0.5)
    assert float_products(path) == 2  # attention's own
    assert (job.report["quantized_products"], job.report["quantized_tables"]) == (6, 1)
    assert path.stat().st_size < 0.34 * job.model.stat().st_size  # with the table twice, 0.42


def test_padded_positions_change_nothing(tmp_path):
    short, files = tokens(16, 1), []
    padded = {name: np.pad(array, [(0, 0), (0, 0), (0, 9)]) for name, array in short.items()}
    for samples in (short, padded):
        files.append(Job(tmp_path, decoder(), samples).quantize().read_bytes())
    assert files[0] == files[1]


def test_dynamic_is_the_mode_without_data_and_smooths_after_norms(job):
    rough = divergence(job, without_data(job, "--effort", "fast"))
    path = without_data(job)
    assert ops_in_ort(path)["MatMulIntegerToFloat"] == 6
    assert float_products(path) == 2
    assert divergence(job, path) < min(rough, 0.01)
    assert (job.report["measured_samples"], job.report["integer_share"]) == (0, None)
    assert "not measured" in call(job.model, "-o", path).stdout
    assert divergence(job, job.quantize("--mode", "dynamic")) < divergence(job, path)


@pytest.mark.parametrize("form", ["qdq", "qoperator", "fake-quant"])
def test_four_bit_blocks_gain_from_data(job, form):
    options = ["--mode", "weights", "--weights", "int4", "--format", form]
    free, fitted = without_data(job, *options), job.quantize(*options, "--min-sqnr", 5)
    assert divergence(job, fitted) < divergence(job, free) < 0.1
    assert ops_in(free)["MatMulNBits"] == (5 if form == "qoperator" else 0)
    assert sqnr_db(run_ort(fitted, job.samples), job.run(fitted)) > 25


def test_eight_bit_weights_alone_lose_little(job):
    for options in ([], ["--block-size", 32]):
        path = without_data(job, "--mode", "weights", *options)
        assert ops_in(path)["DynamicQuantizeLinear"] == 0
        assert divergence(job, path) < 0.01


def test_an_excluded_gather_keeps_its_table(job):
    without_data(job, "--exclude", "e")
    assert job.report["quantized_tables"] == 0


@pytest.mark.parametrize("op", ["MatMul", "Gemm <transB = 1>"])
def test_dynamic_products_may_share_a_weight(tmp_path, op):
    graph = f"g (float[4,32] x, float[32,32] w) => (float[4,32] y) {{ a = {op} (x, w)  t = Tanh(a)  y = {op} (t, w) }}"
    job = Job(tmp_path, build(graph, weights=["w"]))
    report(job.model, "-o", path := tmp_path / "out.onnx")
    assert ops_in_ort(path)["MatMulIntegerToFloat"] == 2
    assert sum(list(tensor.dims) == [32, 32] for tensor in onnx.load(path).graph.initializer) == 1
    assert job.quality(path) > 30


def test_without_data_an_lstm_is_dynamic_and_a_convolution_asks_for_data(tmp_path):
    graph = """g (float[5,2,16] x, float[1,2,1] c, float[1,32,16] w, float[1,32,8] r) => (float[5,1,1,8] y) {
        a = Conv(x, c) y = LSTM <hidden_size = 8> (a, w, r) }"""
    job = Job(tmp_path, build(graph, ["c", "w", "r"]))
    path = without_data(job)
    assert ops_in(path)["DynamicQuantizeLSTM"] == 1 and job.report["quantized_products"] == 2
    assert any("--data" in warning for warning in job.report["warnings"])
    assert job.quality(path) > 30


@pytest.mark.parametrize(
    "options", [["--mode", "static"], ["--min-sqnr", 30], ["--max-growth", 0, "--weights", "int4"], ["--symmetric"]]
)
def test_what_needs_data_says_so(job, options):
    done = call(job.model, "-o", job.folder / "out.onnx", *options)
    assert done.returncode == 2 and "data" in done.stderr

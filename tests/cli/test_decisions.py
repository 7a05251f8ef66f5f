"""Models whose outputs do not line up from run to run: they draw noise, or choose their rows and lengths."""

import numpy as np
import pytest
from harness import Job, build, ops_in_ort, report

NOISY = """g (float[4,32] x, float[32,32] v, float[32,16] w) => (float[4,16] y) {{
  mean = MatMul(x, v)  {draw}  z = Add(mean, noise)  y = MatMul(z, w) }}"""
DRAWS = [
    "noise = RandomNormalLike(mean)",
    "noise = RandomUniform <shape = [4, 32], seed = 1.0, high = 3.0> ()",
    "p = Sigmoid(x)  noise = Bernoulli(p)",
]

HEAD = "float[1,200,32] x, float[32,4] b, float[32,1] s"
SCORED = "boxes = MatMul(x, b)  logits = MatMul(x, s)  column = Sigmoid(logits)"
CHOOSERS = {
    "suppression": f"""g ({HEAD}) => (float[1,N,4] y)
        <int64[1] most = {{50}}, float[1] overlap = {{0.3}}, float[1] least = {{0.5}}, int64 last = {{2}}> {{
      {SCORED}  scores = Transpose <perm = [0, 2, 1]> (column)
      kept = NonMaxSuppression(boxes, scores, most, overlap, least)
      rows = Gather <axis = 1> (kept, last)  y = Gather <axis = 1> (boxes, rows) }}""",
    "best rows": f"""g ({HEAD}) => (float[1,100,4] y) <int64[1] k = {{100}}, int64[1] flat = {{200}}> {{
      {SCORED}  scores = Reshape(column, flat)  best, rows = TopK(scores, k)  y = Gather <axis = 1> (boxes, rows) }}""",
    "two thresholds": f"""g ({HEAD}) => (float[1,N,4] y)
        <float least = {{0.5}}, int64[1] flat = {{200}}, float z = {{0}}, int64[2] axes = {{0, 2}}> {{
      {SCORED}  scores = Reshape(column, flat)  sure = Greater(scores, least)  some = Compress <axis = 1> (boxes, sure)
      sums = ReduceSum <keepdims = 0> (some, axes)  positive = Greater(sums, z)
      y = Compress <axis = 1> (some, positive) }}""",
    "durations": """g (float[64,32] x, float[32,1] d, float[32,32] v, float[32,16] w) => (float[N,16] y)
        <float zero = {0}, float one = {1}, float slow = {4}, int64 axis = {0}, int64[1] first = {0}> {
      logs = MatMul(x, d)  share = Sigmoid(logs)  lengths = Mul(share, slow)  frames = Ceil(lengths)
      ends = CumSum(frames, axis)  total = ReduceMax <keepdims = 0> (ends)  times = Range(zero, total, one)
      past = GreaterOrEqual(times, ends)  counts = Cast <to = 7> (past)  rows = ReduceSum <keepdims = 0> (counts, first)
      sounds = MatMul(x, v)  held = Gather(sounds, rows)  y = MatMul(held, w) }""",
}


@pytest.mark.parametrize("draw", DRAWS)
def test_a_model_s_own_noise_does_not_count_as_error(tmp_path, draw):
    job = Job(tmp_path, build(NOISY.format(draw=draw), "vw"))
    path = job.quantize()
    assert job.report["outputs"][0]["sqnr_db"] > 33
    assert job.report["relaxed_nodes"] == []
    assert path.read_bytes() == job.quantize(name="again.onnx").read_bytes()
    assert b"qfuse_" not in path.read_bytes()
    (candidate,) = report("compare", job.model, path, "--data", job.data)["candidates"]
    assert candidate["outputs"][0]["sqnr_db"] > 33
    assert candidate["layers"]


def test_a_run_draws_new_numbers_for_each_sample(tmp_path):
    job = Job(tmp_path, build(NOISY.format(draw=DRAWS[0]), "vw"), {"x": np.zeros([2, 4, 32], np.float32)})
    first, second = job.run(job.quantize())["y"]
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("target", ["onnxruntime", "qfuse", "openvino", "tensorrt"])
@pytest.mark.parametrize("name", CHOOSERS)
def test_chosen_rows_are_measured_with_the_float_model_s_choices(tmp_path, name, target):
    if target == "tensorrt" and "Compress" in CHOOSERS[name]:
        pytest.skip("TensorRT has no Compress")
    job = Job(tmp_path, build(CHOOSERS[name], "bsdvw"))
    path = job.quantize("--target", target)
    (output,) = job.report["outputs"]
    assert output["skipped_samples"] == 0
    assert 30 < output["sqnr_db"] < 60
    assert job.report["relaxed_nodes"] == []
    assert any("behind it" in part["view"] and 30 < part["sqnr_db"] < 70 for part in job.report["parts"])
    assert any("come out otherwise" in warning for warning in job.report["warnings"])
    assert b"_imposed" not in path.read_bytes()
    assert target != "onnxruntime" or "MatMul" not in ops_in_ort(path)


def test_the_guard_protects_the_scores_that_choose(tmp_path):
    """The scores ignore a loud feature, which sets the range of their input. The boxes have an input of their own."""
    scorer = np.random.default_rng(2).normal(size=[32, 1]).astype(np.float32)
    scorer[0] = 0
    text = CHOOSERS["best rows"].replace("MatMul(x, s)", "MatMul(f, s)").replace("g (", "g (float[1,200,32] f, ")
    job = Job(tmp_path, build(text, "b", constants={"s": scorer}))
    job.samples["f"][..., 0] *= 300
    np.savez(job.data, **job.samples)
    job.quantize("--effort", "fast", "--min-sqnr", 25)
    assert job.report["relaxed_nodes"][0]["name"] == "logits"
    assert min(part["sqnr_db"] for part in job.report["parts"]) > 25


def test_rows_that_are_scattered_back_are_no_choice(tmp_path):
    model = build(
        """g (float[4,32] x, float[32,16] w) => (float[4,16] y) <float zero = {0}> {
          t = MatMul(x, w)  low = Less(t, zero)  at = NonZero(low)  places = Transpose(at)
          some = GatherND(t, places)  flipped = Neg(some)  y = ScatterND(t, places, flipped) }""",
        "w",
    )
    job = Job(tmp_path, model)
    job.quantize()
    assert [part["view"] for part in job.report["parts"]] == [""]
    assert job.report["warnings"] == []

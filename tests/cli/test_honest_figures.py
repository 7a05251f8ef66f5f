"""A default job must hold on data that its samples did not show, and must not say more than it keeps."""

import numpy as np
import pytest
from harness import EXAMPLE, Job, build, call, ops_in, report, run_ort, sqnr_db

PICTURES = np.load(EXAMPLE / "calib.npz")["image"]
UNSEEN = {"image": np.load(EXAMPLE / "test.npz")["image"][:200, None]}
FILTERS = """g (float[1,1,256] x, float[16,1,5] u, float[1,16,5] v) => (float[1,1,248] y) {
  a = Conv(x, u) r = Relu(a) y = Conv(r, v) }"""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def kept_by(job, path, samples):
    return sqnr_db(run_ort(job.model, samples), run_ort(path, samples))


def said_and_kept(folder, pictures, *options):
    np.save(folder / "data.npy", pictures)
    found = report(EXAMPLE / "model.onnx", "--data", folder / "data.npy", "-o", folder / "out.onnx", *options)
    kept = sqnr_db(run_ort(EXAMPLE / "model.onnx", UNSEEN), run_ort(folder / "out.onnx", UNSEEN))
    return found["outputs"][0]["sqnr_db"], kept


def waves(count, seed):
    """Smooth, and each at a level of its own."""
    noise = normal(count, 1, 1, 263, seed=seed)
    levels = np.geomspace(0.3, 1, count, dtype=np.float32).reshape(-1, 1, 1, 1)
    return sum(noise[..., shift : shift + 256] for shift in range(8)) * levels


@pytest.mark.parametrize("noise", [0, 0.005])
def test_frames_of_a_video_count_as_their_scenes(tmp_path, noise):
    frames = np.repeat(PICTURES[:16], 8, axis=0)
    said, kept = said_and_kept(tmp_path, frames + noise * normal(*frames.shape))
    assert kept > 35 and said < kept + 6


def test_a_limit_on_samples_spreads_over_a_sorted_set(tmp_path):
    pictures = np.load(EXAMPLE / "test.npz")["image"][200:]
    order = np.argsort(np.loadtxt(EXAMPLE / "test-labels.txt")[200:], kind="stable")
    said, kept = said_and_kept(tmp_path, pictures[order], "--samples", 60)
    assert kept > 38 and said < kept + 3


@pytest.mark.parametrize("gain", [3, 0.05])
def test_a_signal_may_be_louder_or_quieter_than_the_samples(tmp_path, gain):
    job = Job(tmp_path, build(FILTERS, "uv"), {"x": waves(32, seed=1)})
    assert kept_by(job, job.quantize(), {"x": waves(8, seed=2) * np.float32(gain)}) > 20
    assert kept_by(job, job.quantize("--effort", "fast"), {"x": waves(8, seed=2) * np.float32(gain)}) < 20


def test_loud_samples_do_not_hide_ruined_quiet_ones(tmp_path):
    samples = normal(32, 8, 32)
    samples[::3] *= 0.005
    job = Job(
        tmp_path,
        build("g (float[8,32] x, float[32,32] w) => (float[8,32] y) { y = MatMul(x, w) }", "w"),
        {"x": samples},
    )
    assert kept_by(job, job.quantize(), {"x": samples[::3]}) > 20


def test_a_sum_over_time_survives_longer_inputs(tmp_path):
    graph = """g (float[1,T,16] x, float[16,16] u, float[16,16] v) => (float[1,16] y) <int64[1] time = {1}> {
      a = MatMul(x, u) r = Relu(a) s = ReduceSum <keepdims = 0> (r, time) y = MatMul(s, v) }"""
    job = Job(tmp_path, build(graph, "uv"), {"x": normal(32, 1, 20, 16)})
    assert kept_by(job, job.quantize(), {"x": normal(8, 1, 70, 16, seed=3)}) > 20


def test_a_stream_is_run_on_its_own_state(tmp_path):
    graph = """g (float[1,16] x, float[1,16] state, float[16,16] u, float[16,16] v) => (float[1,16] y, float[1,16] next)
      <float keep = {0.95}> {
      a = MatMul(x, u) r = Relu(a) k = Mul(state, keep) next = Add(k, r) y = MatMul(next, v) }"""
    job = Job(tmp_path, build(graph, "uv"), {"x": normal(64, 1, 16), "state": np.zeros((64, 1, 16), np.float32)})

    def stream(path):
        state, results = np.zeros((1, 1, 16), np.float32), []
        for frame in normal(30, 1, 1, 16, seed=4):
            outputs = run_ort(path, {"x": frame, "state": state})
            state = outputs["next"]
            results.append(outputs["y"])
        return {"y": np.stack(results)}

    assert sqnr_db(stream(job.model), stream(job.quantize())) > 20


@pytest.mark.parametrize(
    ("tail", "reason"),
    [
        ("p = Mul(s, s) e = Add(p, tiny) l = Log(e) y = MatMul(l, w)", "Log"),
        ("i = ArgMax <axis = 1, keepdims = 0> (s) l = Gather(rows, i) y = MatMul(l, w)", "choose"),
    ],
)
def test_what_feeds_a_log_or_a_choice_stays_float(tmp_path, tail, reason):
    graph = f"""g (float[4,8] x, float[8,8] u, float[8,8] rows, float[8,256] w) => (float[4,256] y)
      <float tiny = {{1e-6}}> {{ [front] s = MatMul(x, u) {tail} }}"""
    job = Job(tmp_path, build(graph, ["u", "rows", "w"]))
    for options in (["--data", job.data], []):
        found = report(job.model, *options, "-o", tmp_path / "out.onnx")
        assert found["quantized_products"] == 1
        assert [reason in node["reason"] for node in found["float_nodes"] if node["name"] == "front"] == [True]


def test_a_layer_that_saw_only_empty_tensors_needs_no_range(tmp_path):
    graph = """g (float[8,16] x, float[16,16] u, float[16,16] v) => (float[8,16] y, float[N,16] found)
      <float high = {6}, int64[1] last = {1}> {
        y = MatMul(x, u) peaks = ReduceMax <keepdims = 0> (x, last) hits = Greater(peaks, high)
        rows = Compress <axis = 0> (x, hits) found = MatMul(rows, v) }"""
    job = Job(tmp_path, build(graph, "uv"))
    sample = normal(1, 8, 16)
    sample[0, :3, 0] = 7
    expected, actual = (run_ort(path, {"x": sample})["found"] for path in (job.model, job.quantize()))
    assert expected.shape == (1, 3, 16) and sqnr_db({"": expected}, {"": actual}) > 25


def test_a_branch_that_no_sample_entered_shrinks_too(tmp_path):
    graph = """g (float[4,128] x, bool later, float[128,128] u, float[128,128] v) => (float[4,128] y) {
      y = If (later) <then_branch = a () => (float[4,128] p) { p = MatMul(x, u) },
                      else_branch = b () => (float[4,128] q) { q = MatMul(x, v) }> }"""
    job = Job(tmp_path, build(graph, "uv"), {"x": normal(16, 4, 128), "later": np.zeros(16, bool)})
    assert kept_by(job, job.quantize(), {"x": 50 * normal(4, 4, 128), "later": np.ones(4, bool)}) > 30
    assert job.report["quantized_bytes"] < 0.3 * job.report["float_bytes"]


@pytest.mark.parametrize("with_data", [False, True])
def test_a_row_gives_the_same_whatever_stands_beside_it(tmp_path, with_data):
    graph = """g (float[N,32] x, float[32,64] u, float[64,8] v) => (float[N,8] y) {
      a = MatMul(x, u) r = Relu(a) y = MatMul(r, v) }"""
    levels = np.geomspace(1e-3, 1, 32, dtype=np.float32)[:, None, None]
    job, path = Job(tmp_path, build(graph, "uv"), {"x": normal(32, 2, 32) * levels}), tmp_path / "out.onnx"
    report(job.model, *(["--data", job.data] if with_data else []), "-o", path)
    assert ops_in(path)["DequantizeLinear"] > 0
    batch = normal(1, 5, 32, seed=5) * np.float32([[1], [1], [0.01], [1000], [0]])
    together = run_ort(path, {"x": batch})["y"][0]
    assert np.array_equal(together, run_ort(path, {"x": batch[0][:, None]})["y"][:, 0])


def test_a_default_job_goes_down_to_float_weights_for_its_bar(tmp_path):
    """Two large terms cancel, so even 8-bit weights ruin the first layer."""
    half = normal(16, 16)
    graph = """g (float[8,16] x, float u, float[16,16] v) => (float[8,16] y) {
      twice = Concat <axis = 1> (x, x) [fragile] a = MatMul(twice, u) y = MatMul(a, v) }"""
    job = Job(
        tmp_path, build(graph, "v", constants={"u": np.vstack([300 * half + normal(16, 16, seed=1), -300 * half])})
    )
    assert kept_by(job, job.quantize(), {"x": normal(8, 8, 16, seed=2)}) > 20
    assert {node["name"]: node["treatment"] for node in job.report["relaxed_nodes"]}["fragile"] == "excluded"


def test_a_stray_sample_is_named(tmp_path):
    (tmp_path / "data").mkdir()
    for index, picture in enumerate(PICTURES[:32]):
        np.save(tmp_path / f"data/{index:02}.npy", picture * (255 if index == 17 else 1))
    done = call(EXAMPLE / "model.onnx", "--data", tmp_path / "data", "-o", tmp_path / "out.onnx")
    assert "reaches 254 in" in done.stderr and "17.npy" in done.stderr


def test_the_summary_stays_short_with_many_outputs(tmp_path):
    names = [f"y{i}" for i in range(40)]
    graph = f"""g (float[1,4,16] x, {", ".join(f"float[16,16] w{name}" for name in names)})
      => ({", ".join(f"float[1,4,16] {name}" for name in names)}) {{
      {" ".join(f"{n} = MatMul(x, w{n})" for n in names)} }}"""
    job = Job(tmp_path, build(graph, [f"w{name}" for name in names]))
    short, full = (
        call(job.model, "--data", job.data, "-o", tmp_path / "out.onnx", *more).stdout for more in ([], ["--verbose"])
    )
    assert len(short.splitlines()) <= 12 and "SQNR" in short and "of the multiply-adds" in short
    assert full.count("SQNR") == 40


def test_a_waveform_has_no_top_1(tmp_path):
    job = Job(tmp_path, build(FILTERS, "uv"))
    job.quantize()
    assert job.report["outputs"][0]["top1_agreement"] is None


def test_ranges_leave_room_where_few_samples_show_what_the_model_looks_for(tmp_path):
    graph = """g (float[8,16] x, float[16,16] u, float[16,16] v) => (float[8,16] y) {
      c = Abs(x)  a = MatMul(c, u)  y = MatMul(a, v) }"""
    pictures = np.random.default_rng(2).uniform(0.5, 1, (64, 8, 16)).astype(np.float32)
    job = Job(
        tmp_path, build(graph, "uv"), {"x": pictures * np.where(np.arange(64) % 22, 0.01, 1).astype("f")[:, None, None]}
    )
    path = job.quantize("--min-integer", 1, "--min-sqnr", -20)
    job.samples = {"x": 1.4 * pictures}
    assert job.quality(path) > 28

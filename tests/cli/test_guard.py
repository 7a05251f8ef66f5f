"""Accuracy: what fitting and equalizing gain, and what the guard does when that is not enough."""

import json
import re

import numpy as np
import onnx
import pytest
from harness import EXAMPLE, Job, build, call, ops_in, ops_in_ort, report, run_ort, sqnr_db


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def unseen_quality(job, path, samples):
    return sqnr_db(run_ort(job.model, samples), run_ort(path, samples))


def attempt(job, *options):
    """The exit status, the report and the messages."""
    done = call(job.model, "--data", job.data, "-o", job.folder / "out.onnx", "--json", *options)
    return done.returncode, json.loads(done.stdout), done.stderr


@pytest.fixture(scope="module")
def example_quality(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    name, images = next(iter(np.load(EXAMPLE / "test.npz").items()))
    samples = {name: images[:200, None] if images.ndim == 4 else images[:200]}
    expected = run_ort(EXAMPLE / "model.onnx", samples)

    def measure(*options):
        found = report(EXAMPLE / "model.onnx", "--data", EXAMPLE / "calib.npz", "-o", folder / "out.onnx", *options)
        return sqnr_db(expected, run_ort(folder / "out.onnx", samples)), found

    return measure


def test_normal_effort_halves_the_noise_of_fast_and_reports_the_truth(example_quality):
    (fast, _), (normal_db, found) = example_quality("--effort", "fast"), example_quality()
    assert normal_db > fast + 3
    assert abs(found["outputs"][0]["sqnr_db"] - normal_db) < 2
    assert found["held_out_samples"] == 16
    assert not found["relaxed_nodes"]


def test_four_bit_weights_gain_from_each_effort(example_quality):
    runs = [example_quality("--weights", "int4", "--effort", e, "--max-growth", 0) for e in ("fast", "normal", "best")]
    assert runs[0][0] + 3 < runs[1][0] < runs[2][0]
    assert runs[2][1]["quantized_bytes"] < 0.2 * runs[2][1]["float_bytes"]


def test_the_guard_widens_four_bit_layers_within_its_budget(example_quality):
    narrow_db, narrow = example_quality("--weights", "int4", "--max-growth", 0)
    mixed_db, mixed = example_quality("--weights", "int4")
    assert {node["weights"] for node in mixed["relaxed_nodes"]} == {"int8"}
    assert mixed_db > narrow_db + 2
    assert narrow["quantized_bytes"] < mixed["quantized_bytes"] < 1.25 * narrow["quantized_bytes"]


def test_the_summary_names_ten_relaxed_nodes_and_counts_the_others(tmp_path):
    layers = range(30)
    graph = f"""g (float[4,32] a0, {", ".join(f"float w{i}" for i in layers)}) => (float[4,32] a30) {{
                  {" ".join(f"a{i + 1} = MatMul(a{i}, w{i})" for i in layers)} }}"""
    job = Job(tmp_path, build(graph, constants={f"w{i}": np.linalg.qr(normal(32, 32, seed=i))[0] for i in layers}))
    options = ["--weights", "int4", "--max-growth", 100]
    relaxed = attempt(job, *options)[1]["relaxed_nodes"]
    assert len(relaxed) > 10
    text = call(job.model, "--data", job.data, "-o", tmp_path / "out.onnx", "--verbose", *options).stdout
    assert re.findall(r'MatMul "(.*)": .* dB', text) == [node["name"] for node in relaxed[:10]]
    others = re.findall(r"(\d+) more .*, (\S+) dB", text)
    assert sum(int(count) for count, _ in others) == len(relaxed) - 10
    gain = sum(node["gain_db"] for node in relaxed[10:])
    assert sum(float(db) for _, db in others) == pytest.approx(gain, abs=0.02)


@pytest.mark.parametrize("activation", ["r = Relu(a)", "r = Clip(a, zero, six)", "r = Identity(a)"])
def test_channels_of_very_different_sizes_are_equalized_without_new_nodes(tmp_path, activation):
    sizes = np.geomspace(1e-3, 0.3, 16).astype(np.float32)[:, None, None, None]
    model = build(
        f"""g (float[1,8,12,12] x, float w, float d, float[8,16,1,1] p) => (float[1,8,10,10] y)
            <float zero = {{0}}, float six = {{6}}> {{
              a = Conv(x, w) {activation} b = Conv <group = 16> (r, d) y = Conv(b, p) }}""",
        ["p"],
        constants={"w": normal(16, 8, 1, 1) * sizes, "d": normal(16, 1, 3, 3) / sizes},
    )
    job, unseen = Job(tmp_path, model), {"x": normal(8, 1, 8, 12, 12, seed=9)}
    assert unseen_quality(job, job.quantize("--effort", "fast"), unseen) < 15
    path = job.quantize()
    assert unseen_quality(job, path, unseen) > 27
    assert ops_in_ort(path)["QLinearConv"] == 3
    assert ops_in(path)["Mul"] == 0


def test_input_channels_with_very_different_ranges_get_one_mul(tmp_path):
    sizes = np.geomspace(1e-2, 1e3, 12).astype(np.float32)
    graph = "g (float[4,12] x, float w) => (float[4,5] y) { y = MatMul(x, w) }"
    job = Job(tmp_path, build(graph, constants={"w": normal(12, 5) / sizes[:, None]}), {"x": normal(32, 4, 12) * sizes})
    path = job.quantize()
    assert unseen_quality(job, path, {"x": normal(16, 4, 12, seed=5) * sizes}) > 28
    assert ops_in(path)["Mul"] == 1
    assert [node["reason"] for node in job.report["float_nodes"]] == ["it was added to equalize channels"]


def test_a_score_that_no_sample_reached_is_still_possible(tmp_path):
    graph = "g (float[1,4,8,8] x, float w, float b) => (float[1,1,8,8] y) { a = Conv(x, w, b) y = Sigmoid(a) }"
    constants = {"w": np.ones((1, 4, 1, 1), np.float32), "b": np.float32([-9])}
    samples = {"x": normal(16, 1, 4, 8, 8)}
    samples["x"][:, 0, :, 0, 0] = 3.5 * np.eye(4)[np.arange(16) % 4]
    job = Job(tmp_path, build(graph, constants=constants), samples)
    assert run_ort(job.model, samples)["y"].max() < 0.5
    assert run_ort(job.quantize(), {"x": np.full((1, 1, 4, 8, 8), 3, np.float32)})["y"].min() > 0.9


def fragile_chain(folder):
    """Six layers. The second's input rides on spikes in every channel, which its weight cancels."""
    weights = {f"w{i}": normal(16, 16, seed=i) / 4 for i in range(6)}
    weights["w0"] += 60 * normal(16, 1, seed=7)
    weights["w1"] -= weights["w1"].mean(0)
    layers = " ".join(f"[layer{i}] t{i + 1} = MatMul(t{i}, w{i})" for i in range(6))
    inputs = ", ".join(f"float {name}" for name in weights)
    return Job(folder, build(f"g (float[8,16] t0, {inputs}) => (float[8,16] t6) {{ {layers} }}", constants=weights))


def test_the_guard_relaxes_the_few_nodes_at_fault_and_says_what_they_gained(tmp_path):
    job = fragile_chain(tmp_path)
    status, found, messages = attempt(job, "--effort", "fast")
    assert (status, found["acceptable"], found["relaxed_nodes"]) == (3, False, [])
    assert "keeps only" in messages and "misses the quality bar" in messages
    assert job.quality(tmp_path / "out.onnx") < 10

    status, found, _ = attempt(job, "--min-sqnr", 12, "--min-integer", 0.6)
    names = [node["name"] for node in found["relaxed_nodes"]]
    assert status == 0 and "layer1" in names and set(names) <= {"layer0", "layer1"}
    assert sum(node["gain_db"] for node in found["relaxed_nodes"]) > 3
    assert unseen_quality(job, tmp_path / "out.onnx", {"t0": normal(16, 8, 16, seed=11)}) > 12
    options = ["--min-sqnr", 12, "--min-integer", 0.6, "--verbose"]
    summary = call(job.model, "--data", job.data, "-o", tmp_path / "out.onnx", *options)
    assert all(f'MatMul "{name}": ' in summary.stdout for name in names)


def test_a_bar_out_of_reach_gives_status_3_and_a_file_that_is_still_half_on_integers(tmp_path):
    job = fragile_chain(tmp_path)
    status, found, _ = attempt(job, "--min-sqnr", 90, "--min-integer", 0.5)
    assert status == 3
    assert sum(node["treatment"] in ("relaxed", "excluded") for node in found["relaxed_nodes"]) <= 3
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)


def test_an_offset_does_not_hide_damage_to_logits(tmp_path):
    graph = "g (float[4,32] x, float[32,10] w, float b) => (float[4,10] y) { y = Gemm(x, w, b) }"
    job = Job(tmp_path, build(graph, ["w"], constants={"b": np.full(10, 1000, np.float32)}))
    status, found, messages = attempt(job, "--min-sqnr", 70, "--min-integer", 1)
    assert found["outputs"][0]["sqnr_db"] > 80
    assert status == 3 and "(centred) keeps only" in messages


def test_large_boxes_do_not_hide_damage_to_the_scores_beside_them(tmp_path):
    model = build(
        """g (float[1,8,6,6] x, float box, float[2,8,1,1] score, float b) => (float[1,6,6,6] y) {
             boxes = Conv(x, box, b) logits = Conv(x, score) scores = Sigmoid(logits)
             y = Concat <axis = 1> (boxes, scores) }""",
        ["score"],
        constants={"box": normal(4, 8, 1, 1) / 1000, "b": np.full(4, 255, np.float32)},
    )
    status, found, messages = attempt(Job(tmp_path, model), "--min-sqnr", 55, "--min-integer", 1)
    assert found["outputs"][0]["sqnr_db"] > 55
    assert status == 3 and 'its part "scores"' in messages


def test_an_integer_output_is_judged_by_the_scores_behind_it(tmp_path):
    graph = "g (float[4,32] x, float[32,10] w) => (int64[4,1] y) { s = MatMul(x, w) y = ArgMax <axis = 1> (s) }"
    status, found, _ = attempt(Job(tmp_path, build(graph, ["w"])))
    assert status == 0
    assert found["parts"][0]["view"] == 'the scores "s" behind it'
    assert 30 < found["parts"][0]["sqnr_db"] < 50


def test_max_drop_guards_the_accuracy_on_labels(tmp_path):
    job = fragile_chain(tmp_path)
    labels = tmp_path / "labels.txt"
    np.savetxt(labels, run_ort(job.model, job.samples)["t6"].argmax(-1).ravel(), fmt="%d")
    job.samples = {"t0": job.samples["t0"].reshape(-1, 16)}
    np.savez(job.data, **job.samples)
    options = ["--labels", labels, "--min-sqnr", -50]
    status, found, messages = attempt(job, *options, "--max-drop", 1, "--min-integer", 1, "--format", "fake-quant")
    assert status == 3 and found["drop"] > 20 and "The score falls" in messages
    status, found, _ = attempt(job, *options, "--max-drop", 20, "--min-integer", 0)
    assert status == 0 and found["drop"] <= 20 and found["relaxed_nodes"]


def test_the_main_job_writes_a_page(tmp_path):
    job = fragile_chain(tmp_path)
    attempt(job, "--html", tmp_path / "page.html", "--exclude", "layer5")
    page = (tmp_path / "page.html").read_text()
    assert "layer3" in page and "it is excluded by request" in page


def test_a_costly_guard_says_what_it_bought(tmp_path):
    """The first product does nearly all the work, and its input has outliers that swamp the rest."""
    model = build(
        """g (float[1,32,8,8] x, float w, float[4,32,1,1] v) => (float[1,4,6,6] y) {
          a = Conv(x, w) r = Relu(a) y = Conv(r, v) }""",
        "v",
        constants={"w": normal(32, 32, 3, 3) * (np.arange(32) > 0)[:, None, None].astype(np.float32)},
    )
    job = Job(tmp_path, model)
    job.samples["x"][:, :, 0] *= 30
    np.savez(job.data, **job.samples)
    options = ["--effort", "fast", "--min-sqnr", 25]
    _, unguarded, messages = attempt(job, *options, "--min-integer", 1)
    assert "The guard moved" not in messages
    status, _, messages = attempt(job, *options)
    assert status == 0
    assert f'output "y" kept {unguarded["outputs"][0]["sqnr_db"]:.1f} dB' in messages

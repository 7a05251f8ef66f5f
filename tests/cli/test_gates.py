"""Checks that must not pass by accident."""

import json

import numpy as np
import onnx
import pytest
from harness import EXAMPLE, Job, build, call, report

LEAKY = """g (float[4,16] x, float[16,16] u, float[16,8] v) => (float[4,8] y) {{
  a = MatMul(x, u) b = LeakyRelu <alpha = {}> (a) r = Reshape(b, shape) y = MatMul(r, v) }}"""
LABELS = np.loadtxt(EXAMPLE / "test-labels.txt", dtype=int)


def leaky_job(folder, slope):
    folder.mkdir(exist_ok=True)
    graph = LEAKY.format(slope).replace("v) =>", "v, int64 shape) =>")
    return Job(folder, build(graph, "uv", constants={"shape": np.array([-1, 16])}))


def compare_example(*options):
    model = EXAMPLE / "model.onnx"
    return call("compare", model, model, "--data", EXAMPLE / "test.npz", "--layer-samples", 0, *options)


def test_labels_at_chance_pass_no_gate(tmp_path):
    np.savetxt(tmp_path / "labels.txt", np.random.default_rng(0).permutation(LABELS), fmt="%d")
    options = ["--labels", tmp_path / "labels.txt", "--max-drop", 1]
    done = compare_example(*options)
    assert (done.returncode, "chance" in done.stderr) == (3, True)
    words = [EXAMPLE / "model.onnx", "--data", EXAMPLE / "test.npz", "--effort", "fast", "-o", tmp_path / "out.onnx"]
    done = call(*words, *options)
    assert (done.returncode, "chance" in done.stderr) == (2, True)


@pytest.mark.parametrize(("heading", "status"), [("index", 0), ("", 2)])
def test_a_sorted_table_goes_by_its_index_or_is_refused(tmp_path, heading, status):
    rows = "".join(f"{index},{LABELS[index]}\n" for index in np.argsort(LABELS))
    (tmp_path / "labels.csv").write_text(f"{heading},label\n{rows}")
    done = compare_example("--labels", tmp_path / "labels.csv", "--json")
    assert done.returncode == status
    assert status or json.loads(done.stdout)["reference"]["top1"] > 90


def test_padded_positions_are_not_compared(tmp_path):
    graph = """g (int64[1,8] ids, int64[1,8] mask, float table, float[16,16] w) => (float[1,8,16] y) {
      e = Gather(table, ids) y = MatMul(e, w) }"""
    table = np.random.default_rng(0).normal(size=(20, 16)).astype(np.float32)
    ids = np.pad(np.arange(1, 17).reshape(4, 1, 4), [(0, 0), (0, 0), (0, 4)])
    job = Job(tmp_path, build(graph, "w", constants={"table": table}), {"ids": ids, "mask": np.minimum(ids, 1)})
    for row, differs in [(0, False), (1, True)]:
        other = table.copy()
        other[row] = 9
        onnx.save(build(graph, "w", constants={"table": other}), tmp_path / "other.onnx")
        done = call("compare", job.model, tmp_path / "other.onnx", "--data", job.data, "--min-sqnr", 60)
        assert done.returncode == (3 if differs else 0)


def test_outputs_that_are_all_nan_fail(tmp_path):
    graph = "g (float[4,8] x, float[8,8] w) => (float[4,8] y) { a = MatMul(x, w) b = Abs(a) c = Neg(b) y = Sqrt(c) }"
    job = Job(tmp_path, build(graph, "w"))
    done = call(job.model, "--data", job.data, "-o", tmp_path / "out.onnx")
    assert (done.returncode, "NaN" in done.stderr, (tmp_path / "out.onnx").exists()) == (2, True, False)
    assert call("compare", job.model, job.model, "--data", job.data, "--min-sqnr", 1).returncode == 3


def test_a_plan_and_statistics_fit_no_model_with_other_attributes(tmp_path):
    first, second = leaky_job(tmp_path / "first", 0.01), leaky_job(tmp_path / "second", 0.3)
    first.quantize("--save-plan", tmp_path / "plan")
    report("calibrate", first.model, "--data", first.data, "-o", tmp_path / "stats")
    for name in ("plan", "stats"):
        done = call(second.model, f"--{name}", tmp_path / name, "-o", tmp_path / "out.onnx")
        assert (done.returncode, "another model" in done.stderr) == (2, True)
    done = call(first.model, "--stats", tmp_path / "stats", tmp_path / "stats", "-o", tmp_path / "out.onnx")
    assert (done.returncode, "twice" in done.stderr) == (2, True)


def test_an_edit_of_a_plan_that_could_have_no_effect_is_refused(tmp_path):
    path = tmp_path / "plan.json"
    report(
        EXAMPLE / "model.onnx",
        "--data",
        EXAMPLE / "calib.npz",
        "--effort",
        "fast",
        "--save-plan",
        path,
        "-o",
        tmp_path / "a",
    )
    plan = json.loads(path.read_text())
    sharer = next(name for entry in plan["activations"].values() for name in entry.get("shared_with", []))
    plan["activations"][sharer] = {"type": "uint8", "scale": 0.5, "zero_point": 3}
    path.write_text(json.dumps(plan))
    done = call(EXAMPLE / "model.onnx", "--plan", path, "-o", tmp_path / "b")
    assert (done.returncode, "shares the parameters" in done.stderr) == (2, True)


def test_a_state_without_its_batch_axis_is_not_taken_for_a_row(tmp_path):
    model = build("g (float[N,4] x, float[2,N,4] state) => (float[2,N,4] y) { y = Add(x, state) }")
    job = Job(tmp_path, model, {"x": np.ones((6, 4), np.float32), "state": np.ones((6, 2, 4), np.float32)})
    done = call("run", job.model, "--data", job.data, "-o", tmp_path / "out.npz")
    assert (done.returncode, '"state"' in done.stderr) == (2, True)


def test_an_opset_is_neither_guessed_nor_lowered_past_a_mode(tmp_path):
    graph = """g (float[1,4,5,5] x, float[4,4,1,1] w) => (float[1,4,7,7] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
      c = Conv(x, w) y = Pad <mode = "wrap"> (c, pads) }"""
    for opset, options, cause in [(19, ["--opset", 18], '"wrap" came with opset 19'), (90, [], "opset 90")]:
        onnx.save(build(graph, "w", opset), tmp_path / "model.onnx")
        done = call(tmp_path / "model.onnx", "-o", tmp_path / "out.onnx", *options)
        assert (done.returncode, cause in done.stderr) == (4, True)

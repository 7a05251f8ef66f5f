"""The figures of `compare` for whole models: against NumPy, on what ONNX Runtime computes."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import PROGRAM, Job, build, call, report, run_ort

CLASSIFIER = """g (float[1,16] x, float[32,16] w1, float[10,32] w2) => (float[1,10] y) {
    [hidden] h = Gemm<transB=1>(x, w1)   r = Relu(h)   [head] y = Gemm<transB=1>(r, w2) }"""


def perturbed(job, amount, name="other.onnx"):
    model, random = onnx.load(job.model), np.random.default_rng(5)
    for tensor in model.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        if array.dtype == np.float32 and array.ndim == 2:
            noise = random.normal(size=array.shape) * array.std() * amount
            tensor.CopyFrom(onnx.numpy_helper.from_array((array + noise).astype(np.float32), tensor.name))
    onnx.save(model, job.folder / name)
    return job.folder / name


def log_softmax(logits):
    logits = logits.astype(float)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


@pytest.fixture
def job(tmp_path):
    samples = {"x": np.random.default_rng(2).normal(size=[200, 1, 16]).astype(np.float32)}
    return Job(tmp_path, build(CLASSIFIER, ["w1", "w2"]), samples)


def write_labels(job):
    """The float model gets most of them right."""
    labels = run_ort(job.model, job.samples)["y"].argmax(-1).ravel()
    labels[::5] = 3
    np.savetxt(job.folder / "labels.txt", labels, fmt="%d")
    return labels


def test_output_figures_for_several_candidates(job):
    paths = [perturbed(job, 0.7, "far.onnx"), perturbed(job, 0.05, "near.onnx")]
    labels = write_labels(job)
    found = report("compare", job.model, *paths, "--data", job.data, "--labels", job.folder / "labels.txt")
    want = run_ort(job.model, job.samples)["y"][:, 0].astype(float)
    assert (found["schema_version"], found["samples"]) == (1, 200)
    assert found["reference"]["top1"] == pytest.approx(100 * np.mean(want.argmax(1) == labels))
    assert found["reference"]["perplexity"] is None
    for path, candidate in zip(paths, found["candidates"], strict=True):
        got = run_ort(path, job.samples)["y"][:, 0].astype(float)
        assert candidate["outputs"][0].pop("name") == "y"
        assert candidate["outputs"][0] == pytest.approx(
            {
                "sqnr_db": 10 * np.log10(np.sum(want**2) / np.sum((want - got) ** 2)),
                "cosine": np.sum(want * got) / np.linalg.norm(want) / np.linalg.norm(got),
                "max_error": np.abs(want - got).max(),
                "top1_agreement": 100 * np.mean(want.argmax(1) == got.argmax(1)),
                "top5_agreement": 100 * np.mean((np.argsort(-got)[:, :5] == want.argmax(1)[:, None]).any(1)),
                "kl_divergence": np.mean(np.sum(np.exp(log_softmax(want)) * (log_softmax(want) - log_softmax(got)), 1)),
                "skipped_samples": 0,
            },
            rel=1e-4,
        )
        change = 100.0 * (got.argmax(1) == labels) - 100.0 * (want.argmax(1) == labels)
        margin = 1.96 * change.std() / np.sqrt(200)
        assert candidate["top1"] == pytest.approx(100 * np.mean(got.argmax(1) == labels))
        assert candidate["top1_change"] == pytest.approx(
            {
                "points": change.mean(),
                "low": change.mean() - margin,
                "high": change.mean() + margin,
                "lost": np.sum(change < 0),
                "gained": np.sum(change > 0),
            },
            abs=0.6,
        )
        ratios = np.sum(want**2, 1) / np.sum((want - got) ** 2, 1)
        assert [sample["index"] for sample in candidate["worst_samples"]] == list(np.argsort(ratios)[:10])
        assert (candidate["path"], candidate["min_ms"] > 0) == (str(path), True)
        assert candidate["bytes"] == pytest.approx(path.stat().st_size, abs=200)


def test_the_worst_samples_go_by_their_files(job):
    (job.folder / "samples").mkdir()
    for name, factor in [("a", 1), ("too bright", 30), ("z", 1)]:
        np.save(job.folder / "samples" / f"{name}.npy", job.samples["x"][0] * factor)
    found = report("compare", job.model, job.quantize(), "--data", job.folder / "samples")
    assert found["candidates"][0]["worst_samples"][0]["name"].endswith("too bright.npy")


def test_probabilities_are_not_taken_for_logits(tmp_path):
    graph = "g (float[1,8] x, float[8,6] w) => (float[1,6] y) { z = MatMul(x, w) y = Softmax(z) }"
    job = Job(tmp_path, build(graph, ["w"]))
    p, q = (run_ort(path, job.samples)["y"] for path in (job.model, perturbed(job, 0.5)))
    output = report("compare", job.model, tmp_path / "other.onnx", "--data", job.data)["candidates"][0]["outputs"][0]
    assert output["kl_divergence"] == pytest.approx(np.sum(p * np.log(p / q)) / len(p), rel=1e-3)


@pytest.mark.parametrize("looks_ahead", [False, True])
def test_perplexity_is_for_models_that_predict_the_next_token(tmp_path, looks_ahead):
    graph = f"""g (int64[1,12] mask, int64[1,12] ids, float[20,8] table, float[8,20] head) => (float[1,12,20] logits)
        <int64 axis = {{1}}> {{
        e = Gather(table, ids)   c = CumSum<reverse={int(looks_ahead)}>(e, axis)   logits = MatMul(c, head) }}"""
    ids = np.random.default_rng(3).integers(20, size=[6, 1, 12])
    mask = (np.arange(12) < np.arange(7, 13)[:, None, None]).astype(np.int64)
    job = Job(tmp_path, build(graph, ["table", "head"]), {"mask": mask, "ids": ids})
    other = perturbed(job, 0.5)
    found = report("compare", job.model, other, "--data", job.data)
    for path, figures in [(job.model, found["reference"]), (other, found["candidates"][0])]:
        scores = log_softmax(run_ort(path, job.samples)["logits"])[:, :, :-1]
        chosen = np.take_along_axis(scores, ids[:, :, 1:, None], -1)[..., 0][mask[:, :, 1:] == 1]
        assert figures["perplexity"] == (None if looks_ahead else pytest.approx(np.exp(-chosen.mean()), rel=1e-5))


@pytest.mark.parametrize(
    ("option", "complaint"),
    [("--min-sqnr=15", "SQNR"), ("--min-agreement=80", "agreement"), ("--max-drop=10", "accuracy fell")],
)
def test_a_missed_threshold_gives_status_3_and_still_the_result(job, option, complaint):
    write_labels(job)
    words = ["--data", job.data, "--labels", job.folder / "labels.txt", option]
    near, far = perturbed(job, 0.01, "near.onnx"), perturbed(job, 1.5, "far.onnx")
    assert call("compare", job.model, near, *words).returncode == 0
    done = call("compare", job.model, near, far, *words, "--json", "--html", job.folder / "page.html")
    assert done.returncode == 3
    assert [candidate["passed"] for candidate in json.loads(done.stdout)["candidates"]] == [True, False]
    assert complaint in done.stderr and "far.onnx" in done.stderr and "near.onnx" not in done.stderr
    assert "Failed: " in (job.folder / "page.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--max-drop", "1"], "needs --labels"),
        (["--min-sqnr", "nan"], "expected a number"),
        (["--layer-samples", "-1"], "expected a number"),
        (["--layer-samples", "2", "--damage-samples", "3"], "no more than the 2"),
        (["--html", "model.onnx"], "would replace an input"),
        (["--html", "missing/page.html"], "cannot be written"),
    ],
)
def test_bad_options(job, monkeypatch, words, message):
    monkeypatch.chdir(job.folder)
    done = call("compare", job.model, job.model, "--data", job.data, *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_failed_comparison_leaves_an_earlier_page(job):
    page = job.folder / "page.html"
    page.write_text("earlier")
    np.savez(job.data, x=np.zeros([2, 1, 5], np.float32))
    assert call("compare", job.model, job.model, "--data", job.data, "--html", page).returncode == 2
    assert page.read_text() == "earlier"


def test_a_model_against_itself_has_nothing_to_report(job):
    found = report("compare", job.model, job.model, "--data", job.data)["candidates"][0]
    assert found["outputs"][0]["sqnr_db"] == 9999
    assert (found["layers"], found["worst_samples"], found["warnings"], found["advice"]["options"]) == ([], [], [], "")


@pytest.mark.skipif("sanitize" in str(PROGRAM), reason="the sanitizer holds on to freed memory")
def test_memory_does_not_grow_with_the_samples(tmp_path):
    graph = "g (float[1,1,64,64] x, float[64,1,3,3] w) => (float[1,64,62,62] y) { y = Conv(x, w) }"
    job = Job(tmp_path, build(graph, ["w"]))
    quantized, peaks = job.quantize(), []
    for count in (10, 100):
        np.savez(job.data, x=np.resize(job.samples["x"], [count, 1, 1, 64, 64]))
        words = [PROGRAM, "compare", job.model, quantized, "--data", job.data, "--layer-samples", str(count)]
        # A child's peak starts from its parent's, so a fresh, small Python starts the program.
        script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
        done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True)
        assert f"on {count} samples" in done.stdout
        peaks.append(int(done.stdout.split()[-1]))
    assert peaks[1] < peaks[0] + 20_000  # kB; keeping one output per sample would take 90,000

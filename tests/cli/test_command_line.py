"""The commands as a user meets them: data files, messages, exit statuses, and what is left on disk."""

import os
import pty
import re
import subprocess

import numpy as np
import onnx
import pytest
from harness import EXAMPLE, PROGRAM, Job, build, call, report, run_ort, sqnr_db

GRAPH = "g (float[N,3,H,W] image, float[4,3,3,3] w) => (float[N,4,H2,W2] y) { [stem] c = Conv(image, w)  y = Tanh(c) }"
IMAGES = np.random.default_rng(0).normal(size=(12, 1, 3, 8, 8)).astype(np.float32)


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, build(GRAPH, weights="w"), {"image": IMAGES})


def assert_refused(job, words, *messages, status=2):
    """Also checks that an earlier output, and the folder, are left as they were."""
    output = job.folder / "old.onnx"
    output.write_text("precious")
    before = set(job.folder.iterdir())
    done = call(*words, "-o", output)
    assert (done.returncode, done.stdout) == (status, "")
    for message in messages:
        assert message in done.stderr
    assert output.read_text() == "precious"
    assert set(job.folder.iterdir()) == before


def test_the_example_keeps_its_accuracy(tmp_path):
    model, quantized = EXAMPLE / "model.onnx", tmp_path / "int8.onnx"
    summary = report(model, "--data", EXAMPLE / "calib.npz", "-o", quantized)
    assert (summary["relaxed_nodes"], summary["warnings"]) == ([], [])
    assert summary["integer_share"] > 0.95 and summary["speedup"] > 1
    assert summary["quantized_bytes"] == pytest.approx(quantized.stat().st_size, rel=0.005)
    assert summary["float_bytes"] == pytest.approx(model.stat().st_size, rel=0.005)

    found = report("compare", model, quantized, "--data", EXAMPLE / "test.npz", "--labels", EXAMPLE / "test-labels.txt")
    samples, labels = (
        {"image": np.load(EXAMPLE / "test.npz")["image"][:, None]},
        np.loadtxt(EXAMPLE / "test-labels.txt"),
    )
    expected, actual = run_ort(model, samples), run_ort(quantized, samples)
    classes = [outputs["logits"].argmax(-1).ravel() for outputs in (expected, actual)]
    output = found["candidates"][0]["outputs"][0]
    assert output["sqnr_db"] == pytest.approx(sqnr_db(expected, actual), abs=0.1)
    assert output["sqnr_db"] > 33
    assert output["top1_agreement"] == pytest.approx(100 * np.mean(classes[0] == classes[1]), abs=0.3)
    assert found["reference"]["top1"] == pytest.approx(100 * np.mean(classes[0] == labels))
    assert found["candidates"][0]["top1"] == pytest.approx(100 * np.mean(classes[1] == labels), abs=0.3)


def test_the_summary_says_what_stayed_float_and_quiet_says_nothing(job):
    words = (job.model, "--data", job.data, "-o", job.folder / "out.onnx")
    loud, quiet = call(*words, "--verbose"), call(*words, "--quiet")
    assert 'Tanh "y": it runs on integers only between two 8-bit tensors' in loud.stdout
    assert (loud.stderr, quiet.stdout, quiet.stderr) == ("", "", "")


def test_a_terminal_gets_one_bar_for_the_whole_job(job):
    ours, theirs = pty.openpty()
    words = [PROGRAM, job.model, "--data", job.data, "-o", job.folder / "out.onnx"]
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=theirs, check=True, timeout=60)
    os.close(theirs)
    shown = os.read(ours, 65536).decode()
    shares = [int(share) for share in re.findall(r"\] (\d+)%", shown)]
    assert shares == sorted(shares) and shares[0] < 10 and shares[-1] > 70
    assert "Calibrating 1/" in shown and "Fitting weights" in shown and "\n" not in shown
    os.close(ours)


def test_every_way_to_store_the_samples_gives_the_same_model(job):
    expected = job.quantize().read_bytes()
    np.save(job.folder / "plain.npy", IMAGES)
    np.savez_compressed(job.folder / "without batch é.npz", image=IMAGES[:, 0])
    (job.folder / "files").mkdir()
    for index, image in enumerate(IMAGES):
        np.save(job.folder / f"files/{index:02}.npy", image)
    for name in ("plain.npy", "without batch é.npz", "files"):
        job.data = job.folder / name
        assert job.quantize("--threads", 3).read_bytes() == expected


def test_samples_of_different_shapes_need_a_folder_for_their_outputs(job):
    (job.folder / "in").mkdir()
    for size in (5, 7):
        np.savez(job.folder / f"in/{size}.npz", image=IMAGES[0, :, :, :size])
    words = ("run", job.model, "--data", job.folder / "in", "-o")
    done = call(*words, job.folder / "out.npz")
    assert (done.returncode, "write to a folder" in done.stderr) == (2, True)
    assert report(*words, job.folder / "out")["samples"] == 2
    assert [np.load(path)["y"].shape for path in sorted((job.folder / "out").iterdir())] == [(1, 4, 3, 6), (1, 4, 5, 6)]
    assert call(*words, job.folder / "out").returncode == 2
    assert {path.name for path in job.folder.iterdir()} == {"model.onnx", "data.npz", "in", "out"}


def test_values_that_are_not_finite_leave_the_ranges_alone_and_are_reported(job):
    broken = np.full_like(IMAGES[:1], np.nan)
    broken[0, 0, 0, 0, :2] = np.inf, -np.inf
    expected = job.quantize().read_bytes()
    np.savez(job.data, image=np.concatenate([broken, IMAGES]))
    assert job.quantize().read_bytes() == expected
    assert '"image" held NaN or infinity' in job.report["warnings"][0]


def test_bench_reports_times_and_a_profile(job):
    found = report("bench", job.quantize(), "--data", job.data, "--seconds", 0, "--isa", "scalar", "--profile")
    assert 0 < found["min_ms"] <= found["median_ms"]
    assert found["isa"] == "scalar"
    assert ("stem", "QLinearConv") in [(node["name"], node["op"]) for node in found["profile"]]


def test_names_and_metadata_survive(job):
    model = onnx.load(job.model)
    model.doc_string, model.graph.doc_string, model.graph.node[0].doc_string = "model", "graph", "node"
    model.graph.node[1].name = 'a "name"\nwith <odd> parts'
    for holder in (model, model.graph, model.graph.node[0], model.graph.input[0]):
        holder.metadata_props.add(key="k", value="v")
    onnx.save(model, job.model)
    result = onnx.load(job.quantize())
    conv = next(node for node in result.graph.node if node.name == "stem")
    assert (result.doc_string, result.graph.doc_string, conv.doc_string) == ("model", "graph", "node")
    assert [holder.metadata_props[0].value for holder in (result, result.graph, conv)] == ["v"] * 3
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert job.report["float_nodes"][0]["name"] == model.graph.node[1].name


def test_external_data_is_read_and_written(tmp_path):
    job = Job(tmp_path, build("g (float[1,64] x, float[64,64] w) => (float[1,64] y) { y = MatMul(x, w) }", weights="w"))
    onnx.save(onnx.load(job.model), job.model, save_as_external_data=True, location="weights.bin")
    assert job.quality(job.quantize("--external-data")) > 30
    assert (tmp_path / "out.onnx.data").stat().st_size == 64 * 64

    model = onnx.load(job.model, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = f"../{tmp_path.name}/weights.bin"
    job.model.write_bytes(model.SerializeToString())
    assert_refused(job, [job.model, "--data", job.data], 'initializer "w"', "must lie in the model's folder")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "an empty file"),
        (b"hello, world", "of another kind"),
        (b"PK\3\4", "a zip archive"),
    ],
)
def test_a_file_that_is_no_model(job, content, message):
    path = job.folder / "other.onnx"
    if content is not None:
        path.write_bytes(content)
    assert_refused(job, [path, "--data", job.data], str(path), message)


@pytest.mark.parametrize(
    ("arrays", "messages"),
    [
        ({"input": IMAGES}, ['"image"', 'found "input"']),
        ({"input": IMAGES, "labels": np.arange(12)}, ['found "input", "labels"']),
        ({"image": IMAGES, "labels": np.arange(4)}, ["has 4 samples", "has 12"]),
        ({"image": IMAGES.transpose(0, 1, 3, 4, 2)}, ["[N, 3, H, W]", "found [1, 8, 8, 3]"]),
        ({"image": IMAGES[:, 0, 0]}, ["[N, 3, H, W]", "found [8, 8]"]),
        ({"image": IMAGES[..., :2]}, ['Conv "stem"', "a window of 3 does not fit an axis of 2"]),
        ({"image": IMAGES.astype(np.uint8)}, ["float32, found uint8"]),
        ({"image": IMAGES[:0]}, ["at least one sample"]),
        ({"image": np.array([{}], object)}, ["pickled"]),
        ({"image": np.array(["text"])}, ["numbers or booleans"]),
    ],
)
def test_wrong_data(job, arrays, messages):
    np.savez(job.data, **arrays)
    assert_refused(job, [job.model, "--data", job.data], str(job.data), *messages)


def test_missing_truncated_and_corrupt_data(job):
    words, content = [job.model, "--data", job.data], job.data.read_bytes()
    job.data.write_bytes(content[:-100])
    assert_refused(job, words, "expected a NumPy")
    job.data.write_bytes(content[:1000] + b"\0\0\0\0" + content[1004:])
    assert_refused(job, words, "damaged")
    job.data.unlink()
    assert_refused(job, words, str(job.data), "No such file")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--frobnicate", "--frobnicate"),
        ("--format tflite", "tflite"),
        ("--isa mmx", "mmx"),
        ("--threads -1", "threads"),
        ("--percentile 99", "needs --method percentile"),
        ("--activations int8 --weights uint8", "no kernel"),
    ],
)
def test_wrong_options(job, options, message):
    assert_refused(job, [job.model, "--data", job.data, *options.split()], message)


def test_what_is_valid_but_unsupported_has_its_own_status(tmp_path):
    job = Job(tmp_path, build("g (float[2] x) => (float[2] y) { y = com.microsoft.Novelty(x) }"))
    assert_refused(job, [job.model, "--data", job.data], "com.microsoft.Novelty", status=4)
    job = Job(tmp_path, build("g (float[2] x) => (float[2] y) { y = Gelu(x) }", opset=20))
    assert_refused(job, [job.model, "--data", job.data, "--opset", 13], "Gelu", "opset 20 to 13", status=4)


def test_an_output_never_replaces_an_input_or_a_special_file(job):
    os.mkfifo(job.folder / "pipe")
    before = job.model.read_bytes()
    for output in (job.model, job.data, job.folder, job.folder / "pipe", job.folder / "missing/out.onnx"):
        done = call(job.model, "--data", job.data, "-o", output)
        assert (done.returncode, str(output) in done.stderr) == (2, True)
    assert job.model.read_bytes() == before
    assert (job.folder / "pipe").is_fifo()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\ufeff1\r\n 2\r\n\r\n0", None),
        ("1\n2\n", "only 2"),
        ("1\n2\n0\n0\n", "expected 3"),
        ("1\ncat\n", "line 2"),
        ("1\n2\n3\n", "0 to 2"),
    ],
)
def test_labels(tmp_path, content, message):
    job = Job(
        tmp_path, build("g (float[1,3] x) => (float[1,3] y) { y = Relu(x) }"), {"x": np.eye(3, dtype="f")[[1, 2, 0]]}
    )
    (tmp_path / "labels.txt").write_text(content)
    done = call("compare", job.model, job.model, "--data", job.data, "--labels", tmp_path / "labels.txt")
    assert done.returncode == (2 if message else 0)
    assert message in done.stderr if message else "100.0% -> 100.0%" in done.stdout

"""What a job must not do to earlier files, to the terminal, and to the user's privacy."""

import subprocess

import numpy as np
import pytest
from harness import PROGRAM, Job, build, call

GRAPH = "g (float[1,32] x, float[32,32] w) => (float[1,32] y) { y = MatMul(x, w) }"
ERASE = "\x1b[1A\x1b[2K"


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, build(GRAPH, weights=["w"]))


def save_samples(job, name="{:02}.npy", dtypes="f" * 12):
    (job.folder / "samples").mkdir()
    for index, (sample, dtype) in enumerate(zip(job.samples["x"], dtypes, strict=False)):
        np.save(job.folder / "samples" / name.format(index), sample.astype(dtype))
    return job.folder / "samples"


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_a_private_file_stays_private_and_so_do_its_weights(job, mode):
    (job.folder / "out.onnx").touch()
    (job.folder / "out.onnx").chmod(mode)
    job.quantize("--external-data")
    assert [path.stat().st_mode & 0o777 for path in job.folder.glob("out.onnx*")] == [mode, mode]


def test_a_closed_stream_does_not_become_the_output(job):
    samples = save_samples(job, dtypes="ffffffdddddd")  # the first double gets a note, while the output is open
    for name, redirection in [("open.npz", "2>/dev/null"), ("closed.npz", "2>&-")]:
        words = [PROGRAM, "run", job.model, "--data", samples, "--quiet", "-o", job.folder / name]
        subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *words], check=True)
    assert (job.folder / "open.npz").read_bytes() == (job.folder / "closed.npz").read_bytes()


def test_file_names_cannot_steer_the_terminal(job):
    samples, result = save_samples(job, "{:02}" + ERASE + ".npy"), job.folder / f"out{ERASE}.onnx"
    printed = [call(job.model, "--data", samples, "-o", result).stdout]
    printed.append(call("compare", job.model, result, "--data", samples).stdout)
    printed.append(call("inspect", job.folder / f"missing{ERASE}").stderr)
    assert [("\x1b" in text, r"\x1b[2K" in text) for text in printed] == [(False, True)] * 3


@pytest.mark.parametrize("option", ["--data", "--config", "--save-plan"])
def test_an_empty_value_is_no_absent_option(job, option):
    done = call(job.model, option, "", "-o", job.folder / "out.onnx")
    assert (done.returncode, f"{option}: its value is empty" in done.stderr) == (2, True)


@pytest.mark.parametrize("fault", ["labels", "nothing to measure"])
def test_a_job_that_fails_leaves_the_earlier_model(job, fault):
    result = job.folder / "out.onnx"
    result.write_bytes(b"earlier")
    options = ["--labels", job.folder / "missing.txt", "--html", job.folder / "page.html"] if fault == "labels" else []
    if fault == "nothing to measure":
        np.savez(job.data, x=job.samples["x"] * np.nan)
    done = call(job.model, "--data", job.data, "-o", result, *options)
    assert (done.returncode, result.read_bytes()) == (2, b"earlier")


def test_a_page_names_no_folder_but_tells_its_models_apart(job):
    samples, page = save_samples(job), job.folder / "page.html"
    np.save(samples / "03.npy", job.samples["x"][3] * np.nan)
    job.data = samples
    for name in ("first", "second"):
        (job.folder / name).mkdir()
        job.quantize("--html", page, name=f"{name}/out.onnx")
    assert (str(job.folder) in page.read_text(), "NaN or infinity in 03.npy" in page.read_text()) == (False, True)
    call("compare", job.model, *job.folder.glob("*/out.onnx"), "--data", samples, "--html", page)
    assert [part in page.read_text() for part in (str(job.folder), "first/out.onnx")] == [False, True]

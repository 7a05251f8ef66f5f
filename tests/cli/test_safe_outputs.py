"""What a job must not do to earlier files, to the terminal, and to the user's privacy."""

import shutil
import signal
import subprocess
import time

import numpy as np
import onnx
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


def test_a_result_holds_no_stack_trace_and_no_newer_ir_version_than_it_needs(job):
    model = onnx.load(job.model)
    model.ir_version = 11
    trace = 'File "/home/someone/net.py", line 12, in forward'
    model.graph.node[0].doc_string = trace
    onnx.helper.set_metadata_props(model.graph.node[0], {"pkg.torch.onnx.stack_trace": trace, "layer": "kept"})
    onnx.save(model, job.model)
    result = job.quantize()
    assert [word in result.read_bytes() for word in (b"someone", b"kept")] == [False, True]
    assert onnx.load(result).ir_version == 8


def test_external_data_follows_its_model(job):
    def names():
        return sorted(path.name for path in job.folder.rglob("out.onnx*"))

    for _ in range(3):
        job.quantize("--external-data")
    assert names() == ["out.onnx", "out.onnx.data"] and job.report["data_path"].endswith("out.onnx.data")
    (job.folder / "link.onnx").symlink_to("out.onnx")
    job.quantize("--external-data", name="link.onnx")
    assert job.quality(job.folder / "out.onnx") > 30 and not list(job.folder.glob("link*.data"))
    job.quantize()
    assert names() == ["out.onnx"]


def test_a_backup_of_the_earlier_model_keeps_its_weights(job):
    shutil.copy(job.quantize("--external-data"), job.folder / "backup.onnx")
    expected = job.quality(job.folder / "backup.onnx")
    job.quantize("--external-data", "--weights", "int4")
    assert job.quality(job.folder / "backup.onnx") == expected


def test_ctrl_c_leaves_nothing_behind(job):
    np.save(job.folder / "many.npy", np.zeros((200_000, 1, 32), np.float32))
    words = [PROGRAM, "run", job.model, "--data", job.folder / "many.npy", "-o", job.folder / "results"]
    before = set(job.folder.iterdir())
    with subprocess.Popen(words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while process.poll() is None and not any(job.folder.glob("*/*")):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert (process.returncode, set(job.folder.iterdir())) == (-signal.SIGINT, before)


def test_a_configuration_may_come_through_a_pipe(job):
    words = [PROGRAM, job.model, "--config", "/dev/stdin", "-o", job.folder / "out.onnx"]
    done = subprocess.run(words, input='{"version": 7}', capture_output=True, text=True, check=False)
    assert (done.returncode, "version" in done.stderr) == (4, True)


def test_a_nameless_array_is_taken_and_a_surplus_one_is_named(job):
    expected = job.quantize().read_bytes()
    np.savez(job.data, job.samples["x"])
    assert job.quantize().read_bytes() == expected
    np.savez(job.data, **job.samples, extra=job.samples["x"])
    done = call(job.model, "--data", job.data, "-o", job.folder / "out.onnx")
    assert ('no input "extra"' in done.stderr, (job.folder / "out.onnx").read_bytes()) == (True, expected)

"""A job's time limit, its log, and its memory. No test here depends on the machine's speed."""

import json
import os
import re
import subprocess
import sys
import time

import numpy as np
import pytest
from capped import SANITIZED
from harness import EXAMPLE, PROGRAM, Job, build, call, report, run_ort, sqnr_db
from toy_folders import decoders, encoder, language_model, save_folder, sentences

MODEL = [EXAMPLE / "model.onnx", "--data", EXAMPLE / "calib.npz"]
UNSEEN = {"image": np.load(EXAMPLE / "test.npz")["image"][:100, None]}
NO_TIME = ["--time-limit", 1e-9]
# A child's peak starts from its parent's, so a small process starts the job.
PEAK = """import os, subprocess, sys
job = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, job.returncode, usage = os.wait4(job.pid, 0)
print(job.returncode, usage.ru_maxrss // 1024)"""


def was_cut(warnings):
    return any("time limit cut the job short" in warning for warning in warnings)


def test_fast_effort_checks_more_samples_before_it_fails(tmp_path):
    graph = """g (float[1,2,64,64] x, float[96,2,1,1] u, float[96,96,3,3] v) => (float[1,96,?,?] y)
      { a = Conv(x, u)  y = Conv(a, v) }"""
    second_only = np.random.default_rng(0).standard_normal((96, 2, 1, 1), np.float32) * np.float32([[[0]], [[1]]])
    model = build(graph, "v", constants={"u": second_only})

    def checked(first_gain):
        samples = np.random.default_rng(1).standard_normal((48, 1, 2, 64, 64), np.float32)
        samples[:, :, 0] *= first_gain  # the input's range then drowns the channel that counts
        job = Job(tmp_path, model, {"x": samples})
        options = ["--effort", "fast", "--min-integer", 1, "--json"]
        done = call(job.model, "--data", job.data, "-o", tmp_path / "out.onnx", *options)
        return done.returncode, json.loads(done.stdout)["measured_samples"]

    status, count = checked(1)
    assert status == 0 and count < 30
    assert checked(1000) == (3, 48)


def test_an_ample_limit_changes_no_byte(tmp_path):
    free = report(*MODEL, "-o", tmp_path / "free")
    limited = report(*MODEL, "-o", tmp_path / "limited", "--time-limit", 1e6)
    assert (tmp_path / "free").read_bytes() == (tmp_path / "limited").read_bytes()
    assert free["warnings"] == limited["warnings"]


@pytest.mark.parametrize("options", [[], ["--effort", "best"], ["--mode", "dynamic"], ["--max-size", 10]])
def test_without_time_a_job_still_gives_a_model_and_says_so(tmp_path, options):
    found = report(*MODEL, "-o", tmp_path / "out", "--save-plan", tmp_path / "plan", *NO_TIME, *options)
    assert was_cut(found["warnings"]) and found["samples"] == 4
    assert sqnr_db(run_ort(MODEL[0], UNSEEN), run_ort(tmp_path / "out", UNSEEN)) > 20
    report(MODEL[0], "--plan", tmp_path / "plan", "-o", tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "out").read_bytes()


def test_a_bar_that_there_was_no_time_for_counts_as_missed(tmp_path):
    assert call(*MODEL, "-o", tmp_path / "out", "--min-sqnr", 60).returncode == 0
    assert call(*MODEL, "-o", tmp_path / "out", "--min-sqnr", 60, *NO_TIME).returncode == 3


def test_a_model_that_is_broken_for_want_of_time_is_mended_all_the_same(tmp_path):
    """One column of the input drowns the others, and the weights ignore it."""
    random = np.random.default_rng(0)
    x, w = random.standard_normal((32, 4, 32), np.float32), random.standard_normal((32, 32), np.float32)
    x[..., 0] *= 1e4
    w[0] = 0
    graph = "g (float[4,32] x, float w) => (float[4,32] y) { y = MatMul(x, w) }"
    job = Job(tmp_path, build(graph, constants={"w": w}), {"x": x})
    assert call(job.model, "--data", job.data, "-o", tmp_path / "out", "--effort", "fast").returncode == 3
    assert sqnr_db(run_ort(job.model, job.samples), run_ort(job.quantize(*NO_TIME), job.samples)) > 30


@pytest.mark.parametrize("kind", ["own text", "4 bits", "translator"])
def test_a_folder_keeps_to_the_limit_too(tmp_path, kind):
    graphs = (
        {"encoder_model.onnx": encoder()} | decoders() if kind == "translator" else {"model.onnx": language_model()}
    )
    (tmp_path / "text.txt").write_text("\n".join(sentences(400)))
    options = [] if kind == "own text" else ["--data", tmp_path / "text.txt"]
    options += ["--weights", "int4"] if kind == "4 bits" else []
    folder = save_folder(tmp_path / "float", graphs)
    found = report(folder, "-o", tmp_path / "out", *options, *NO_TIME)
    assert was_cut(found["warnings"])
    assert {file.name for file in (tmp_path / "out").glob("*.onnx")} == set(graphs)


@pytest.mark.parametrize("seconds", ["0", "-1", "nan"])
def test_a_limit_must_be_positive(tmp_path, seconds):
    done = call(*MODEL, "-o", tmp_path / "out", f"--time-limit={seconds}")
    assert done.returncode == 2 and "time-limit" in done.stderr


def test_a_log_gets_a_plain_line_once_a_job_has_taken_a_while(tmp_path):
    """The job waits for its configuration."""
    jobs, pipes = [], []
    for name, options in (("loud", []), ("quiet", ["--quiet"])):
        os.mkfifo(tmp_path / name)
        words = [PROGRAM, *MODEL, "-o", tmp_path / f"{name}.onnx", "--config", tmp_path / name, "--effort", "fast"]
        jobs.append(subprocess.Popen([*words, *options], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True))
        pipes.append((tmp_path / name).open("w"))
    time.sleep(5)
    for pipe in pipes:
        with pipe:
            pipe.write('{"version": 1}')
    loud, quiet = (job.communicate()[1] for job in jobs)
    assert re.match(r"progress: \d+ s, \d+%, Calibrating 1/\d+\n", loud)
    assert "\r" not in loud and quiet == ""


@pytest.mark.skipif(SANITIZED, reason="ASan holds freed memory back")
@pytest.mark.parametrize("effort", ["fast", "normal"])
def test_peak_memory_does_not_grow_with_the_samples(tmp_path, effort):
    graph = """g (float[1,3,160,160] x, float[32,3,3,3] u, float[32,32,3,3] v, float[8,32,3,3] w) => (float[1,8,?,?] y)
      { a = Conv(x, u)  r = Relu(a)  b = Conv(r, v)  s = Relu(b)  y = Conv <strides = [8,8]> (s, w) }"""
    samples = np.random.default_rng(0).standard_normal((640, 1, 3, 160, 160), np.float32)  # 197 MB
    job = Job(tmp_path, build(graph, "uvw"), {"x": samples})

    def peak(count):
        words = [PROGRAM, job.model, "--data", job.data, "-o", tmp_path / "out", "--effort", effort, "--samples", count]
        printed = subprocess.check_output([sys.executable, "-c", PEAK, *map(str, words), "--threads", "2"])
        status, megabytes = map(int, printed.split())
        assert status == 0
        return megabytes

    few, many = peak(64), peak(640)
    assert many < 1.15 * few and few < 250

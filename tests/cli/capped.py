"""Runs the program under caps on memory and CPU time, which a refusal must come well within."""

import resource
import subprocess

from harness import PROGRAM

SANITIZED = "sanitize" in str(PROGRAM)


def call_capped(*words, seconds=5):
    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds * (30 if SANITIZED else 1),) * 2)
        if not SANITIZED:  # ASan reserves terabytes of addresses
            resource.setrlimit(resource.RLIMIT_AS, (1 << 30,) * 2)

    threads = [] if words[0] in ("inspect", "convert") else ["--threads", "1"]
    command = [PROGRAM, *map(str, words), *threads]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", preexec_fn=cap, check=False)


def assert_bad(words, *messages, seconds=5):
    done = call_capped(*words, seconds=seconds)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    for message in messages:
        assert message in done.stderr


def commands(job, runs_only=False):
    """Every way to give the program a model."""
    data, out = ["--data", job.data], job.folder / "out"
    running = [
        [job.model, *data, "-o", out],
        ["run", job.model, *data, "-o", out],
        ["bench", job.model, *data],
        ["compare", job.model, job.model, *data],
        ["calibrate", job.model, *data, "-o", out],
    ]
    others = [[job.model, "-o", out], ["inspect", job.model], ["convert", job.model, "--format", "qdq", "-o", out]]
    return running if runs_only else running + others

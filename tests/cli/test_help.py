"""Help, suggestions, and what only a terminal gets."""

import os
import pty
import re
import shlex
import subprocess

import pytest
from harness import EXAMPLE, PROGRAM, call, report

COMMANDS = ["", "compare", "run", "bench", "convert", "inspect"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_screen(command):
    done = call(*command.split(), "--help")
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (0, "")
    assert len(lines) <= 45
    assert max(map(len, call(*command.split(), "--help-all").stdout.splitlines())) <= 80


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_lack_nothing_but_their_files(command):
    examples = call(*command.split(), "--help").stdout.split("Examples:\n")[1].split("\n\n")[0]
    for example in examples.replace("\\\n", "").splitlines():
        assert ": cannot be read: No such file" in call(*shlex.split(example)[1:]).stderr


def test_rare_options_wait_for_help_all():
    assert ("--isa" in call("--help").stdout, "--isa" in call("--help-all").stdout) == (False, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("m.onnx --data d --ouptut o", 'unknown option --ouptut; did you mean "--output"?'),
        ("m.onnx --data d -o o --thread=2", 'did you mean "--threads"?'),
        ("m.onnx --data d -o o --format qoperater", 'did you mean "qoperator"?'),
        ("m.onnx --data d -o o --frobnicate", "unknown option --frobnicate; see quantize-model --help"),
        ("comapre a.onnx b.onnx --data d", 'did you mean "compare"?'),
        ("quantize m.onnx --data d -o o", "needs no command word"),
        ("compare a b --data d --label l", 'did you mean "--labels"?'),
        ("run m.onnx -o o", "--data is required"),
        ("run m.onnx -o o --data d --samples -1", "--samples: expected a whole number from 1"),
        ("m.onnx -o o --samples 3", "--samples requires --data"),
    ],
)
def test_mistakes(words, message):
    done = call(*words.split())
    assert done.returncode == 2
    assert message in done.stderr


def test_the_version_names_the_instruction_set():
    isa = report("bench", EXAMPLE / "model.onnx", "--data", EXAMPLE / "calib.npz", "--seconds", 0)["isa"]
    assert re.fullmatch(rf"quantize-model [\d.]+ \({isa}\)\n", call("--version").stdout)


def on_terminal(*words, **environment):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | environment
    subprocess.run(
        [PROGRAM, *words], stdout=subprocess.DEVNULL, stderr=theirs, env=environment, check=False, timeout=60
    )
    os.close(theirs)
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    return shown


def test_only_a_terminal_gets_colour():
    assert "\033[1;31merror:" in on_terminal("--frobnicate")
    assert "\033[1" not in on_terminal("--frobnicate", NO_COLOR="1")
    assert "\033" not in on_terminal("--frobnicate", TERM="dumb")
    assert "\033" not in call("--frobnicate").stderr


def test_progress_shows_the_time_remaining(tmp_path):
    words = ("run", EXAMPLE / "model.onnx", "--data", EXAMPLE / "calib.npz", "--samples", "4", "-o", tmp_path / "y.npz")
    assert re.search(r"\] 25% .*\d\dm:\d\ds.* Running 1/4", on_terminal(*words))

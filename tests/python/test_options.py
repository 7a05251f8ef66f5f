"""Each row of the library's table of options reaches Python and the command line."""

import inspect
import subprocess
from pathlib import Path

import pytest
import qfuse
from qfuse import _native

PROGRAM = Path(_native.__file__).parents[2] / "bin/quantize-model"
FLAGS = {key: flag for key, _, flag, _ in _native.quantize_keywords()}


@pytest.mark.parametrize("key", FLAGS)
def test_each_option_is_a_keyword_that_is_read(mlp, key):
    assert inspect.signature(qfuse.quantize).parameters[key].kind is inspect.Parameter.KEYWORD_ONLY
    assert f"\n{key} ({FLAGS[key]})" in qfuse.quantize.__doc__
    with pytest.raises(TypeError, match=f"^{key}: cannot take"):
        qfuse.quantize(mlp, **{key: [object()]})


@pytest.mark.skipif(not PROGRAM.exists(), reason="the program is not built beside the extension")
def test_each_option_is_a_flag():
    shown = subprocess.run([PROGRAM, "--help-all"], capture_output=True, text=True, check=True).stdout
    assert set(FLAGS.values()) <= {line.split()[0] for line in shown.splitlines() if line}


@pytest.mark.parametrize("key", ["exclud", "isa", "options"])
def test_another_keyword_is_an_error(key):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{key}'"):
        qfuse.quantize("missing.onnx", **{key: None})


def test_excluding_wins_over_relaxing_in_any_order(mlp):
    expected = qfuse.quantize(mlp, exclude="first").model.to_bytes()
    assert qfuse.quantize(mlp, exclude="first", relax="first").model.to_bytes() == expected
    assert qfuse.quantize(mlp, relax="first", exclude="f*").model.to_bytes() == expected

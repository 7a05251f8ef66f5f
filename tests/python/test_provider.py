from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import qfuse
import qfuse.provider


def test_it_joins_the_options_that_it_is_given(mlp, samples):
    options = onnxruntime.SessionOptions()
    for isa in (None, "scalar", None):  # as when a notebook's cell runs again
        assert qfuse.provider.add_to(options, isa=isa) is options
    plugged = onnxruntime.InferenceSession(mlp.SerializeToString(), options)
    assert plugged.get_providers()[0] == qfuse.provider.get_ep_name()
    assert Path(qfuse.provider.get_library_path()).is_file()
    [found] = plugged.run(None, {"x": samples[0]})
    assert np.array_equal(found, qfuse.Session(mlp, isa="scalar").run({"x": samples[0]})["y"])


def test_an_old_onnx_runtime_gets_a_message(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.22.1")
    with pytest.raises(qfuse.UnsupportedError, match=r"1\.23 or later, found 1\.22\.1"):
        qfuse.provider.add_to()

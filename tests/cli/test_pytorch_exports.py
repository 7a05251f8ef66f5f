"""Real exports from PyTorch. QFUSE_TORCH_PYTHON names a Python that has torch, onnx and onnxscript."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import FLOAT_PRODUCTS, FORMATS, ops_in_ort, report, run_ort, sqnr_db

PYTHON = os.environ.get("QFUSE_TORCH_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="QFUSE_TORCH_PYTHON is not set")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    root = tmp_path_factory.mktemp("pytorch")
    subprocess.run([PYTHON, Path(__file__).with_name("export_from_pytorch.py"), root], check=True)
    return root


def run_ours(model, folder):
    report("run", model, "--data", folder / "data.npz", "-o", folder / "out.npz")
    return np.load(folder / "out.npz")["y"][0]


def test_functions_give_what_pytorch_gives(exports):
    folders = sorted(exports.glob("float-*"))
    assert len(folders) == 20
    for folder in folders:
        found, expected = run_ours(folder / "model.onnx", folder), np.load(folder / "expected.npy")
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True, err_msg=folder.name)


@pytest.mark.parametrize("form", FORMATS)
def test_quantized_and_fake_quantized_models_convert_to_integer_ones(exports, form):
    folders = sorted(exports.glob("quantized-*"))
    assert len(folders) == 8
    for folder in folders:
        result, samples = folder / f"{form}.onnx", dict(np.load(folder / "data.npz"))
        products = report("convert", folder / "model.onnx", "-o", result, "--format", form)["products"]
        assert [product["fuses"] for product in products] == [True] * 3, folder.name
        assert not set(ops_in_ort(result)) & set(FLOAT_PRODUCTS), folder.name
        found = {"y": run_ours(result, folder)}
        assert sqnr_db({"y": np.load(folder / "expected.npy")}, found) > 28, folder.name
        assert sqnr_db({"y": run_ort(folder / "model.onnx", samples, optimize=False)["y"][0]}, found) > 35, folder.name

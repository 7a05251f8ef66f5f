"""Files that c68ea39 wrote for released/model.onnx, with `--save-plan`, with `calibrate`, and by hand."""

import json

import numpy as np
import pytest
from harness import ROOT, call, report, run_ort, sqnr_db

RELEASED = ROOT / "tests/cli/released"
MODEL = RELEASED / "model.onnx"
SAMPLES = {"x": np.random.default_rng(7).normal(size=(16, 1, 4, 8, 8)).astype(np.float32)}


def test_a_plan_gives_the_model_that_it_gave(tmp_path):
    report(MODEL, "--plan", RELEASED / "plan.json", "-o", tmp_path / "out.onnx", "--save-plan", tmp_path / "plan.json")
    expected = run_ort(RELEASED / "quantized.onnx", SAMPLES, optimize=False)
    assert sqnr_db(expected, run_ort(tmp_path / "out.onnx", SAMPLES, optimize=False)) > 100
    before, after = (json.loads((folder / "plan.json").read_text()) for folder in (RELEASED, tmp_path))
    assert before["equalization"] and before["weights"]
    assert {**after, "model": before["model"]} == before


@pytest.mark.parametrize("with_new_shard", [False, True])
def test_statistics_open_and_merge_with_new_ones(tmp_path, with_new_shard):
    files = [RELEASED / "data.stats"]
    if with_new_shard:
        np.savez(tmp_path / "data.npz", **SAMPLES)
        files.append(tmp_path / "new.stats")
        report("calibrate", MODEL, "--data", tmp_path / "data.npz", "-o", files[1])
    found = report(MODEL, "--stats", *files, "--config", RELEASED / "config.json", "-o", tmp_path / "out.onnx")
    assert found["samples"] == 32 + 16 * with_new_shard
    assert "head" in [node["name"] for node in found["float_nodes"]]
    assert sqnr_db(run_ort(MODEL, SAMPLES), run_ort(tmp_path / "out.onnx", SAMPLES)) > 20


@pytest.mark.parametrize(("option", "name"), [("--plan", "plan.json"), ("--stats", "data.stats")])
def test_they_still_fit_no_other_model(tmp_path, option, name):
    done = call(ROOT / "examples/fashion_mnist/model.onnx", option, RELEASED / name, "-o", tmp_path / "out.onnx")
    assert (done.returncode, "another model" in done.stderr) == (2, True)

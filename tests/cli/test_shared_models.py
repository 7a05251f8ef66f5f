"""Real and awkward models from the folder `shared` beside the checkout. Skipped without it."""

import importlib
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import FORMATS, PROGRAM, ROOT, report, run_ort, sqnr_db
from plugin import needs_plugin, run_plugged

SHARED = ROOT.parent / "shared"
pytestmark = pytest.mark.skipif(not SHARED.exists(), reason=f"{SHARED} is missing")


def folders(kind):
    return pytest.mark.parametrize("folder", sorted(SHARED.glob(f"data/{kind}/*/")), ids=lambda folder: folder.name)


def samples_for(folder, count=2):
    """The model's own samples or real photographs, where it has a recipe for them; otherwise noise."""
    about = json.loads((folder / "about.json").read_text())
    if (folder / "calib.npz").exists():
        return {name: array[:count] for name, array in np.load(folder / "calib.npz").items()}
    if about.get("images"):
        return importlib.import_module("cases").photographs(about, SHARED / "data/imagenet/calib", 8 * count)
    random, samples = np.random.default_rng(0), {}
    for name, spec in about["inputs"].items():
        shape, dtype = [count, *spec["shape"]], np.dtype(spec["dtype"])
        low, high = (0.001, 0.01) if "scale" in name else (-1, 1)
        samples[name] = (
            random.uniform(low, high, shape) if dtype.kind == "f" else random.integers(0, 64, shape)
        ).astype(dtype)
    return samples


@pytest.fixture(autouse=True)
def judge_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(SHARED / "yardstick")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def run_ours(model, folder):
    report("run", model, "--data", folder / "data.npz", "-o", folder / "outputs.npz")
    return dict(np.load(folder / "outputs.npz"))


def test_the_judge_passes_every_tricky_case():
    command = f"'{PROGRAM}' {{model}} --data {{calib}} -o {{out}}"
    words = [sys.executable, "-B", SHARED / "yardstick/cases.py", SHARED / "data/tricky", command, "--as-is"]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@folders("wild")
def test_a_wild_model_runs(tmp_path, folder):
    samples = samples_for(folder)
    np.savez(tmp_path / "data.npz", **samples)
    assert sqnr_db(run_ort(folder / "model.onnx", samples), run_ours(folder / "model.onnx", tmp_path)) > 70


@folders("wild")
def test_a_wild_model_keeps_its_quality_on_other_data(tmp_path, folder):
    judge, bounds = importlib.import_module("cases"), json.loads((folder / "case.json").read_text())
    model, out, (given, unseen) = folder / "model.onnx", tmp_path / "out.onnx", judge.load_samples(folder)
    np.savez(tmp_path / "data.npz", **given)
    summary = report(model, "--data", tmp_path / "data.npz", "-o", out)
    kept = judge.lowest_sqnr(*(judge.run(path, unseen, exact=False) for path in (model, out)))
    assert summary["quantized_products"] > 0 and out.stat().st_size < model.stat().st_size
    assert kept > bounds["min_sqnr_db"]


@folders("prequantized")
def test_a_quantized_model_runs_before_and_after_convert(tmp_path, folder):
    model, samples = folder / "model.onnx", samples_for(folder)
    np.savez(tmp_path / "data.npz", **samples)
    converted = [tmp_path / f"{form}.onnx" for form in FORMATS]
    for form, path in zip(FORMATS, converted, strict=True):
        report("convert", model, "-o", path, "--format", form)
        run_ort(path, samples)
    # ONNX Runtime's fused kernels saturate on some of these, so it judges an unfused form, without optimizations.
    fused = "qoperator" in report("inspect", model)["forms"]
    expected = run_ort(converted[0] if fused else model, samples, optimize=False)
    for path in (model, *converted):
        assert sqnr_db(expected, run_ours(path, tmp_path)) > 25
    if all(each.data_type != onnx.TensorProto.FLOAT8E4M3FN for each in onnx.load(converted[0]).graph.initializer):
        assert_each_op_is_within_one_step(converted[0], samples, tmp_path)


@needs_plugin
@folders("wild")
def test_a_wild_model_gives_the_same_with_the_plugin(folder):
    samples = samples_for(folder)
    assert sqnr_db(run_ort(folder / "model.onnx", samples), run_plugged(folder / "model.onnx", samples, threads=2)) > 70


@needs_plugin
@folders("prequantized")
def test_a_quantized_model_gives_the_same_with_the_plugin(folder):
    model, samples = folder / "model.onnx", samples_for(folder)
    found = run_plugged(model, samples)
    # Without VNNI, ONNX Runtime's own kernels saturate on some of these, unless they are unfused or unsigned.
    modes = [{}, {"optimize": False}, {"unsigned_weights": True}]
    assert any(sqnr_db(run_ort(model, samples, **mode), found) > 30 for mode in modes)


def assert_each_op_is_within_one_step(path, samples, folder):
    """Cuts the graph at each QuantizeLinear, and gives every piece the inputs that it has in ONNX Runtime."""
    model = onnx.load(path)
    names = [node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    if not names:
        return
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, folder / "exposed.onnx")
    expected = run_ort(folder / "exposed.onnx", samples, optimize=False)

    for node in model.graph.node:
        node.input[:] = [f"{name} given" if name in expected else name for name in node.input]
    given = {f"{name} given": array for name, array in expected.items()}
    for name, array in given.items():
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape[1:])
        )
    onnx.save(model, folder / "cut.onnx")
    np.savez(folder / "data.npz", **samples, **given)
    for name, array in run_ours(folder / "cut.onnx", folder).items():
        assert np.abs(array.astype(int) - expected[name]).max() <= 1, name

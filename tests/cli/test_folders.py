"""What a folder's result holds, and that it is written whole or not at all."""

import json
import shutil

import numpy as np
import onnx
import pytest
from harness import call, report, run_ort, sqnr_db
from toy_folders import WORDS, encoder, save_folder

TOKENS = np.random.default_rng(0).integers(3, WORDS, (16, 1, 12))
SAMPLES = {"input_ids": TOKENS, "attention_mask": np.ones_like(TOKENS)}


@pytest.fixture
def source(tmp_path):
    folder = save_folder(tmp_path / "source", {"onnx/model.onnx": encoder()})
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    np.savez(tmp_path / "data.npz", **SAMPLES)
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def move_weights_out(graph, name):
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location=name)


def test_the_result_has_the_same_files_and_only_its_graphs_differ(source, tmp_path):
    (source / ".git").mkdir()
    (source / ".git/config").write_text("secret")
    result = report(source, "--data", tmp_path / "data.npz", "-o", tmp_path / "out")
    before, after = contents(source), contents(tmp_path / "out")
    assert after.keys() == before.keys() - {".git/config"}
    assert [name for name in after if after[name] != before[name]] == ["onnx/model.onnx"]
    assert len(after["onnx/model.onnx"]) < 0.3 * len(before["onnx/model.onnx"])
    expected, actual = (run_ort(folder / "onnx/model.onnx", SAMPLES) for folder in (source, tmp_path / "out"))
    assert sqnr_db(expected, actual) > 20
    assert (result["samples"], result["held_out"], result["task"]["samples"]) == (16, True, 4)


def test_a_quantized_variant_is_copied_unless_the_suffix_takes_its_name(source, tmp_path):
    report(source / "onnx/model.onnx", "-o", source / "onnx/model_quantized.onnx", "--mode", "weights")
    theirs = (source / "onnx/model_quantized.onnx").read_bytes()
    assert report(source, "-o", tmp_path / "plain")["skipped"] == ["onnx/model_quantized.onnx"]
    assert contents(tmp_path / "plain")["onnx/model_quantized.onnx"] == theirs
    report(source, "-o", tmp_path / "named", "--suffix", "_quantized")
    assert contents(tmp_path / "named/onnx") == {
        "model_quantized.onnx": contents(tmp_path / "plain")["onnx/model.onnx"]
    }
    found = report("compare", source, tmp_path / "named", "--data", tmp_path / "data.npz")["candidates"][0]
    assert found["graphs"][0]["path"].endswith("named/onnx/model_quantized.onnx")


@pytest.mark.parametrize("ending", [".data", "_data"])
def test_external_data_and_the_configurations_that_name_it_follow_the_suffix(source, tmp_path, ending):
    move_weights_out(source / "onnx/model.onnx", "model.onnx" + ending)
    (source / "genai_config.json").write_text('{"model": {"decoder": {"filename": "onnx/model.onnx", "size": 1.5}}}')
    (source / "config.json").write_text('{"transformers.js_config": {"use_external_data_format": {"model.onnx": 2}}}')
    report(source, "-o", tmp_path / "out", "--suffix", "_q")
    after = contents(tmp_path / "out")
    assert {name for name in after if name.startswith("onnx/")} == {"onnx/model_q.onnx", "onnx/model_q.onnx" + ending}
    assert json.loads(after["genai_config.json"]) == {
        "model": {"decoder": {"filename": "onnx/model_q.onnx", "size": 1.5}}
    }
    assert json.loads(after["config.json"])["transformers.js_config"]["use_external_data_format"] == {"model_q.onnx": 1}
    assert (
        sqnr_db(run_ort(source / "onnx/model.onnx", SAMPLES), run_ort(tmp_path / "out/onnx/model_q.onnx", SAMPLES)) > 20
    )


def test_a_snapshot_of_the_hubs_cache_becomes_real_files_and_a_link_elsewhere_stays_a_link(source, tmp_path):
    snapshot, blobs = tmp_path / "snapshots/abc", tmp_path / "blobs"
    shutil.copytree(source, blobs)
    for name in contents(blobs):
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to(blobs / name)
    (tmp_path / "private").write_text("key")
    (snapshot / "README.md").symlink_to(tmp_path / "private")
    report(snapshot, "-o", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").rglob("*") if path.is_symlink()] == ["README.md"]


def test_a_second_run_replaces_the_first_but_never_other_files(source, tmp_path):
    out = tmp_path / "out"
    report(source, "-o", out)
    first = contents(out)
    report(f"{source}/", "-o", f"{out}/", "--mode", "weights")
    second = contents(out)
    assert second.keys() == first.keys()
    assert second != first
    (out / "notes.txt").write_text("mine")
    done = call(source, "-o", out)
    assert (done.returncode, 'would lose "notes.txt"' in done.stderr) == (2, True)
    assert contents(out) == second | {"notes.txt": b"mine"}
    assert {path.name for path in tmp_path.iterdir()} == {"source", "out", "data.npz"}


def test_a_failure_while_writing_leaves_the_earlier_result(source, tmp_path):
    report(source, "-o", tmp_path / "out")
    earlier = contents(tmp_path / "out")
    (source / "vocab.txt").symlink_to("gone")
    done = call(source, "-o", tmp_path / "out", "--mode", "weights")
    assert (done.returncode, "vocab.txt" in done.stderr) == (2, True)
    assert contents(tmp_path / "out") == earlier
    assert {path.name for path in tmp_path.iterdir()} == {"source", "out", "data.npz"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("source -o source", "apart from its source"),
        ("source -o source/int8", "apart from its source"),
        ("source -o .", "apart from its source"),
        ("source -o data.npz", "found a file"),
        ("source -o out.onnx", "a folder's result is a folder"),
        ("source -o missing/out", "cannot be written"),
        ("source -o out --suffix /../../x", "cannot hold a slash"),
        ("source -o out --save-plan plan.json", "--save-plan: it takes one graph's file"),
        ("source -o out --exclude nothing", 'no node is named "nothing"'),
        ("source -o out --data data.npz --html source/config.json", "would replace an input"),
        ("source/onnx/model.onnx -o out.onnx --suffix _q", "--suffix"),
        ("source/onnx/model.onnx -o out.onnx --data lines.txt", "the model's whole folder"),
        ("source/1_Pooling/.. -o out --data lines.txt --labels lines.txt", "--labels"),
        ("inspect source", "one graph's file"),
        ("compare source source/onnx/model.onnx --data data.npz", "expected a folder"),
    ],
)
def test_mistakes_are_named_before_the_work(source, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lines.txt").write_text("w5 w6\n")
    before = contents(tmp_path)
    done = call(*words.split())
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert contents(tmp_path) == before


def test_a_folder_of_safetensors_gets_the_command_that_exports_it(source, tmp_path):
    shutil.rmtree(source / "onnx")
    (source / "model.safetensors").write_bytes(b"")
    done = call(source, "-o", tmp_path / "out")
    assert (done.returncode, f"optimum-cli export onnx -m '{source}'" in done.stderr) == (2, True)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_cosine_and_neighbours_are_those_of_onnx_runtimes_embeddings(source, tmp_path, pooling):
    (source / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": pooling == "cls"}))
    report(source, "-o", tmp_path / "out", "--mode", "weights", "--weights", "int4", "--format", "fake-quant")
    embeddings = []
    for folder in (source, tmp_path / "out"):
        states = run_ort(folder / "onnx/model.onnx", SAMPLES, optimize=False)["last_hidden_state"][:, 0]
        pooled = states.mean(1) if pooling == "mean" else states[:, 0]
        embeddings.append(pooled / np.linalg.norm(pooled, axis=1, keepdims=True))
    cosines = (embeddings[0] * embeddings[1]).sum(1)
    nearest = [np.argsort(-rows @ rows.T)[:, 1:5] for rows in embeddings]
    kept = 100 * np.mean([np.isin(*pair) for pair in zip(*nearest, strict=True)])
    page = tmp_path / "page.html"
    found = report("compare", source, tmp_path / "out", "--data", tmp_path / "data.npz", "--html", page)
    error = found["candidates"][0]["task"]["embedding"]
    assert 1 - error["mean_cosine"] == pytest.approx(1 - cosines.mean(), rel=0.01)
    assert 1 - error["least_cosine"] == pytest.approx(1 - cosines.min(), rel=0.01)
    assert (error["neighbours"], error["kept_neighbours"]) == (4, kept)
    assert kept < 100
    assert f"{kept:.1f}%" in page.read_text()

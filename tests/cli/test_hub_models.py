"""Real models from the hub, exported and then loaded by the libraries that people use. `./dev test --full` installs
those, and names their folder in QFUSE_HUB_PEERS."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, report
from plugin import NAME, link_provider_module

PEERS = Path(os.environ.get("QFUSE_HUB_PEERS", ""))
pytestmark = [pytest.mark.full, pytest.mark.skipif(not PEERS.name, reason="QFUSE_HUB_PEERS is not set")]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPEECH = ROOT.parent / "shared/data/audio"
SENTENCES = [line for line in (ROOT / "docs/calibration.md").read_text().splitlines() if line[:1].isalpha()]


def peer(name, *words):
    environment = os.environ | {"LD_LIBRARY_PATH": str(PEERS / "torch/lib"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    environment |= {"ORT_DISABLE_TELEMETRY": "1", "ORTGENAI_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(
        [PEERS / name / "bin/python", *words], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def exported(repository, by="optimum"):
    """Kept for the next run."""
    folder = PEERS / "exports" / by / repository
    partial = folder.with_name(folder.name + ".partial")
    if not folder.exists():
        if by == "optimum":
            peer(by, "-m", "optimum.commands.optimum_cli", "export", "onnx", "-m", repository, partial)
        else:
            options = ["-p", "fp32", "-e", "cpu", "-c", PEERS / "downloads", "--extra_options", "hf_token=false"]
            peer(by, "-m", "onnxruntime_genai.models.builder", "-m", repository, "-o", partial, *options)
        partial.rename(folder)
    return folder


def results(loader, folder, *inputs):
    script = Path(__file__).with_name("load_in_peers.py")
    return json.loads(
        peer("genai" if loader == "genai" else "optimum", script, loader, folder, *inputs).splitlines()[-1]
    )


def lines(tmp_path, texts):
    (tmp_path / "lines.txt").write_text("\n".join(texts))
    return tmp_path / "lines.txt"


@pytest.mark.parametrize(("exporter", "has_data"), [("optimum", True), ("genai", False)])
def test_a_language_model_answers(tmp_path, exporter, has_data):
    data = ["--data", ROOT / "docs/command-line.md", "--samples", 8] * has_data
    result = report(exported(SMOLLM2, exporter), "-o", tmp_path / "out", *data)
    assert result["task"]["generation"]["divergence"] < 0.01
    assert "Paris" in results(exporter, tmp_path / "out", "What is the capital of France?")[0]


def test_a_language_model_answers_at_five_bits_for_each_weight(tmp_path):
    data = ["--data", ROOT / "docs/command-line.md", "--samples", 12]
    result = report(exported(SMOLLM2, "genai"), "-o", tmp_path / "out", *data, "--max-size", 90)
    assert sum(path.stat().st_size for path in (tmp_path / "out").glob("model.onnx*")) <= 90e6
    assert result["task"]["generation"]["divergence"] < 0.07
    assert "Paris" in results("genai", tmp_path / "out", "What is the capital of France?")[0]


def test_the_manuals_snippet_lets_genai_generate_through_the_plugin(tmp_path):
    report(exported(SMOLLM2, "genai"), "-o", tmp_path / "smollm2-int4", "--weights", "int4", "--effort", "fast")
    link_provider_module(tmp_path)
    snippet = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugin.md").read_text(), re.DOTALL)[1]
    generate = """
tokenizer, settings = og.Tokenizer(model), og.GeneratorParams(model)
settings.set_search_options(max_length=24)
generator = og.Generator(model, settings)
generator.append_tokens(tokenizer.encode("The capital of France is"))
while not generator.is_done():
    generator.generate_next_token()
print(tokenizer.decode(generator.get_sequence(0)))
del generator, model"""
    profiled = snippet.replace(
        "model = ",
        """config.overlay('{"model": {"decoder": {"session_options": {"enable_profiling": "p"}}}}')\nmodel = """,
    )
    assert "Paris" in peer("genai", "-B", "-c", f"import os\nos.chdir({str(tmp_path)!r})\n{profiled}{generate}")
    profile = next(tmp_path.glob("p_*.json")).read_text()
    assert NAME in profile and "GroupQueryAttention" not in profile


def test_t5_translates_from_merged_and_from_separate_decoders(tmp_path):
    task = "translate English to German: "
    source = exported("google-t5/t5-small")
    report(
        source, "--data", lines(tmp_path, [task + line for line in SENTENCES]), "--samples", 32, "-o", tmp_path / "out"
    )
    texts = [task + "The house is wonderful.", task + "I like to read."]
    expected = results("seq2seq", source, *texts)
    assert "Haus" in expected[0]
    assert results("seq2seq", tmp_path / "out", *texts) == expected
    (tmp_path / "out/decoder_model_merged.onnx").unlink()
    assert results("seq2seq", tmp_path / "out", *texts) == expected


@pytest.mark.skipif(not SPEECH.exists(), reason="../shared has the recordings")
def test_whisper_transcribes(tmp_path):
    source, clip = exported("openai/whisper-tiny"), SPEECH / "eval/00.wav"
    report(source, "--data", SPEECH / "calib", "-o", tmp_path / "out")
    expected = results("speech", source, clip)
    assert len(expected[0].split()) > 3
    assert results("speech", tmp_path / "out", clip) == expected


def test_minilm_from_the_hub_embeds_in_sentence_transformers(tmp_path):
    name = "Xenova/all-MiniLM-L6-v2"
    result = report(f"hf://{name}", "--data", lines(tmp_path, SENTENCES), "-o", tmp_path / "out")
    texts = ["A man is playing a guitar.", "Prices rose again in March."]
    ours, theirs = (np.array(results("embed", place, *texts)) for place in (tmp_path / "out", name))
    assert 0.995 < (ours * theirs).sum(1).min() < 0.99999
    assert result["task"]["embedding"]["mean_cosine"] == pytest.approx((ours * theirs).sum(1).mean(), abs=0.002)


def test_the_manuals_snippet_runs_sentence_transformers_on_the_plugin(tmp_path):
    name = "Xenova/all-MiniLM-L6-v2"
    report(f"hf://{name}", "--target", "qfuse", "--data", lines(tmp_path, SENTENCES), "-o", tmp_path / "minilm-int8")
    link_provider_module(tmp_path)
    snippet = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugin.md").read_text(), re.DOTALL)[-1]
    shown = "print(json.dumps([model[0].auto_model.session.get_providers(), embeddings.tolist()]))"
    printed = peer("optimum", "-B", "-c", f"import json, os\nos.chdir({str(tmp_path)!r})\n{snippet}{shown}")
    providers, ours = json.loads(printed.splitlines()[-1])
    assert providers[0] == NAME
    theirs = np.array(results("embed", name, "A man is playing a guitar.", "Prices rose again in March."))
    assert ((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1)).min() > 0.995

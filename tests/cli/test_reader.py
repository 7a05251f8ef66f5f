"""Text, audio and pictures, through a folder's own tokenizer and processor."""

import json
import os
import sys
import wave

import numpy as np
import pytest
from harness import build, call, report
from PIL import Image
from toy_folders import decoders, encoder, language_model, save_folder, sentences

LINES = sentences(12)
PAIRS = list(zip(LINES[::2], LINES[1::2], strict=True))
WHISPER = {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 1}


@pytest.fixture
def embedder(tmp_path):
    return save_folder(tmp_path / "embedder", {"model.onnx": encoder()})


def quantized(folder, data, *options):
    """The bytes of the result, which are equal only for equal samples."""
    report(folder, "--data", data, "-o", folder.parent / "out", "--effort", "fast", "--min-integer", 1, *options)
    return (folder.parent / "out/model.onnx").read_bytes()


def as_arrays(tmp_path, texts):
    tokens = np.array([[int(word[1:]) for word in text.split()] for text in texts])
    np.savez(tmp_path / "data.npz", input_ids=tokens, attention_mask=tokens * 0 + 1)
    return tmp_path / "data.npz"


def json_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "\n".join(LINES)),
        ("windows.TXT", "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n"),
        ("labelled.tsv", "sentence\tlabel\n" + "".join(f"{line}\tgood\n" for line in LINES)),
        ("pairs.tsv", "".join(f"{index}\t{a}\t{b}\t0.5\n" for index, (a, b) in enumerate(PAIRS))),
        ("sheet.csv", "id,text\n" + "".join(f'{index},"{line}"\n' for index, line in enumerate(LINES))),
        ("strings.jsonl", json_lines(LINES)),
        ("fields.jsonl", json_lines({"id": "a1", "query": a, "passage": b, "score": 1} for a, b in PAIRS)),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_text_as_users_save_it_gives_the_tokens_of_its_lines(embedder, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert quantized(embedder, tmp_path / name) == quantized(embedder, as_arrays(tmp_path, LINES))


def test_a_reranker_reads_a_pair_as_one_sample(tmp_path):
    model = encoder()
    model.graph.node[-1].output[0] = model.graph.output[0].name = "logits"
    folder = save_folder(tmp_path / "reranker", {"model.onnx": model})
    (tmp_path / "pairs.jsonl").write_text(json_lines(PAIRS))
    assert quantized(folder, tmp_path / "pairs.jsonl") == quantized(folder, as_arrays(tmp_path, map(" ".join, PAIRS)))


def test_chats_go_through_the_template_and_run_on(tmp_path):
    folder = save_folder(tmp_path / "writer", {"model.onnx": language_model()})
    openai = [{"messages": [{"role": "user", "content": a}, {"role": "assistant", "content": b}]} for a, b in PAIRS[:2]]
    sharegpt = [{"conversations": [{"from": "human", "value": a}, {"from": "gpt", "value": b}]} for a, b in PAIRS[2:3]]
    (tmp_path / "chats.jsonl").write_text(json_lines(openai + sharegpt))
    same = as_arrays(tmp_path, [" ".join(f"w1 {line} w2" for line in LINES[:6])])
    assert quantized(folder, tmp_path / "chats.jsonl", "--symmetric") == quantized(folder, same, "--symmetric")


def save_wave(path, rate, channels=1, seconds=1.0):
    times = np.arange(int(rate * seconds)) / rate
    signal = sum(np.sin(2 * np.pi * hertz * times * (1 + times / 9)) for hertz in range(100, 6000, 170)) / 40
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(np.repeat(signal * 32767, channels).astype("<i2").tobytes())
    return path


def test_audio_at_any_rate_gives_the_same_features(tmp_path):
    folder = save_folder(tmp_path / "listener", {"model.onnx": encoder(audio=True)}, preprocessor_config=WHISPER)
    ranges = []
    for rate, channels in ((16000, 1), (44100, 2)):
        quantized(folder, save_wave(tmp_path / "sound.wav", rate, channels), "--symmetric")
        found = report("compare", folder, tmp_path / "out", "--data", tmp_path / "sound.wav")
        ranges.append(
            [layer["range"]["max"] for layer in found["candidates"][0]["graphs"][0]["layers"] if layer["range"]]
        )
    assert ranges[0] == pytest.approx(ranges[1], rel=0.03)


def test_long_recordings_are_cut_and_transcripts_beside_them_are_noted(tmp_path):
    graphs = {"encoder_model.onnx": encoder(audio=True)} | decoders()
    folder = save_folder(tmp_path / "listener", graphs, preprocessor_config=WHISPER)
    (tmp_path / "clips").mkdir()
    save_wave(tmp_path / "clips/long.WAV", 22050, seconds=3.5)
    (tmp_path / "clips/long.txt").write_text("words")
    done = call(folder, "--data", tmp_path / "clips", "-o", tmp_path / "out", "--json")
    assert json.loads(done.stdout)["samples"] == 4
    assert 'leaves out "long.txt"' in done.stderr


def test_pictures_go_through_the_processor_and_need_no_python_with_a_preset(tmp_path, monkeypatch):
    model = build(
        "g (float[1,3,8,8] pixel_values, float[4,3,3,3] w) => (float[1,4,6,6] y) { y = Conv(pixel_values, w) }", "w"
    )
    processor = {
        "image_processor_type": "ViTImageProcessor",
        "size": {"height": 8, "width": 8},
        "image_mean": [0, 0, 0],
        "image_std": [1, 1, 1],
    }
    folder = save_folder(tmp_path / "viewer", {"model.onnx": model}, preprocessor_config=processor)
    (tmp_path / "photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 20, 30, 3), np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"photos/{index}.png")
    theirs = quantized(folder, tmp_path / "photos")
    monkeypatch.setenv("QFUSE_PYTHON", "/no/python")
    assert quantized(folder, tmp_path / "photos", "--preprocess", "unit") == theirs


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("latin.txt", "w5 caf\xe9".encode("latin-1"), "latin.txt: expected text in UTF-8"),
        ("wide.txt", "w5 w6".encode("utf-16-le"), "wide.txt: expected text in UTF-8"),
        ("blank.txt", b" \n\n", "blank.txt: expected at least one sample"),
        ("broken.jsonl", b'"w5"\n{"text": ', "broken.jsonl:2: expected JSON"),
        ("numbers.jsonl", b'{"score": 1}', "numbers.jsonl:1: expected a text"),
        ("sound.wav", b"RIFF", "the model takes text, and this is audio"),
    ],
)
def test_bad_data_is_named(embedder, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    done = call(embedder, "--data", tmp_path / name, "-o", tmp_path / "out")
    assert (done.returncode, message in done.stderr, (tmp_path / "out").exists()) == (2, True, False), done.stderr


@pytest.mark.parametrize("python", ["/no/python", sys.executable])
def test_a_python_without_the_libraries_gets_the_pip_command(embedder, tmp_path, monkeypatch, python):
    (tmp_path / "lines.txt").write_text("w5")
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden/transformers.py").write_text("raise ModuleNotFoundError(name='transformers')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "hidden"))
    monkeypatch.setenv("QFUSE_PYTHON", python)
    done = call(embedder, "--data", tmp_path / "lines.txt", "-o", tmp_path / "out")
    assert (done.returncode, 'pip install "qfuse[hub]"' in done.stderr) == (4, True)


def test_no_code_of_the_folder_runs_even_from_inside_it(embedder, tmp_path, monkeypatch):
    for name in ("transformers", "json", "custom"):
        (embedder / f"{name}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"tokenizer_class": "Custom", "auto_map": {"AutoTokenizer": ["custom.Custom", "custom.Custom"]}}
    (embedder / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "lines.txt").write_text("w5 w6")
    monkeypatch.chdir(embedder)
    done = call(os.curdir, "--data", "../lines.txt", "-o", "../out")
    assert not (tmp_path / "ran").exists()
    assert (done.returncode, "its tokenizer cannot be loaded" in done.stderr) == (2, True)

"""The tables about quantized files, and about the job that makes them."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from catalogue import MODELS
from corpus import MISSED_THE_BAR, PROGRAM, VARIANTS, Corpus, Figures
from tables import print_heading, print_row

# Beside the default.
FURTHER_VARIANTS = {"minilm": ["no-data"], "distilbert-sst2": ["no-data"], "distilgpt2": ["int4"], "smollm2": ["int4"]}
OPTIONS = ["fast-minmax", "fast", "minmax", "mse", "default", "best", "no-pair-rule"]
TARGETS = ["tensorrt", "qnn", "qnn-16"]
CONVOLUTIONAL = ["resnet18", "efficientnet-lite0"]


def options_of(variant: str) -> str:
    return f"`{VARIANTS[variant]}`" if VARIANTS[variant] else {"default": "None", "no-data": "Without data"}[variant]


def cell(figures: Figures, key: str, unit: str = "") -> str:
    return f"{figures[key]:.1f}{unit}" if key in figures else ""


def print_accuracy(corpus: Corpus) -> None:
    columns = ["Model", "Options", "SQNR, dB", "Top-1 agreement", "Accuracy or perplexity", "Size"]
    print_heading("Accuracy", columns)
    for name in corpus.chosen(MODELS):
        files = {variant: corpus.ours(name, variant) for variant in ["default", *FURTHER_VARIANTS.get(name, [])]}
        exact, *rows = corpus.judge(name, files.values())
        for (variant, file), row in zip(files.items(), rows, strict=True):
            scores = [cell(figures, "accuracy", "%") or cell(figures, "perplexity") for figures in (exact, row)]
            size = file.stat().st_size / corpus.source(name).stat().st_size
            cells = [cell(row, "sqnr_db"), cell(row, "agreement", "%"), " → ".join(filter(None, scores))]
            print_row([name, options_of(variant), *cells, f"{size:.3f}"])


def print_variants(corpus: Corpus, title: str, variants: list[str]) -> None:
    names = corpus.chosen(CONVOLUTIONAL)
    columns = [corpus.judge(name, [corpus.ours(name, variant) for variant in variants])[1:] for name in names]
    print_heading(f"{title}, SQNR in dB", ["Options", *names])
    for variant, *rows in zip(variants, *columns, strict=True):
        print_row([options_of(variant), *(cell(row, "sqnr_db") for row in rows)])


def print_openvino(corpus: Corpus) -> None:
    print_heading("In OpenVINO", ["Model", "SQNR, qfuse", "NNCF", "ms, qfuse", "NNCF"])
    for name in corpus.chosen([*CONVOLUTIONAL, "minilm"]):
        files = [corpus.ours(name, "openvino"), corpus.nncf(name)]
        errors = corpus.judge(name, files, "--engine", "openvino")[1:]
        times = corpus.judge(name, files, "--engine", "openvino", "--time", corpus.args.rounds)[1:]
        print_row([name, *(cell(row, "sqnr_db") for row in errors), *(f"{row['ms']:.2f}" for row in times)])


def print_speed_ups(corpus: Corpus) -> None:
    print_heading("Speed-up over float in ONNX Runtime", ["Model", "Speed-up", "As the job states it"])
    for name in corpus.chosen(name for name, source in MODELS.items() if source.reads != "text"):
        before, after = corpus.judge(name, [corpus.ours(name)], "--time", corpus.args.rounds)
        stated = json.loads(corpus.ours(name).with_suffix(".json").read_text())["speedup"]
        print_row([name, f"{before['ms'] / after['ms']:.2f}", f"{stated:.2f}"])


def cost_of(*command: object) -> str:
    words = [str(word) for word in command]
    start = time.perf_counter()
    job = subprocess.Popen(words, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    job.returncode = os.waitstatus_to_exitcode(status)
    if job.returncode not in (0, MISSED_THE_BAR):
        raise subprocess.CalledProcessError(job.returncode, words)
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss // 1024:,} MB"


def print_jobs(corpus: Corpus) -> None:
    print_heading("The main job", ["Model", "`--effort fast`", "`normal`", "ONNX Runtime", "NNCF"])
    for name in corpus.chosen(["resnet18", "distilbert-sst2"]):
        with tempfile.TemporaryDirectory() as folder:
            files = [corpus.source(name), "--data", corpus.source(name, "calib.npz"), "-o", Path(folder, "out.onnx")]
            job = [PROGRAM, *files, "--threads", max(corpus.args.threads)]
            cells = [cost_of(*job, "--effort", effort) for effort in ("fast", "normal")]
        costs = [corpus.run_peer(peer, name) for peer in ("onnxruntime", "nncf")]
        print_row([name, *cells, *(f"{cost['seconds']:.1f} s, {cost['megabytes']:,} MB" for cost in costs)])


PARTS: dict[str, Callable[[Corpus], None]] = {
    "accuracy": print_accuracy,
    "options": lambda corpus: print_variants(corpus, "Options", OPTIONS),
    "targets": lambda corpus: print_variants(corpus, "Targets", TARGETS),
    "openvino": print_openvino,
    "speed-up": print_speed_ups,
    "job": print_jobs,
}

"""The tables of docs/accuracy.md and docs/targets.md. The yardstick's judge runs each file in ONNX Runtime."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from corpus import NNCF, PROGRAM, VARIANTS, Corpus, output_of
from tables import print_heading, print_row

# Model: the peer whose file is the one to match in speed, and the variants beside the default.
ACCURACY = {
    "resnet18": ("ort-minmax", ["int4-best"]),
    "resnet50": ("ort-minmax", []),
    "efficientnet-lite0": ("ort-minmax", []),
    "vit-base": ("ort-dynamic", []),
    "minilm": ("ort-dynamic", ["no-data"]),
    "distilbert-sst2": ("ort-dynamic", ["no-data"]),
    "distilgpt2": ("ort-dynamic", []),
    "smollm2": ("ort-dynamic", ["int4"]),
}
OPTIONS = ["fast-minmax", "fast", "minmax", "mse", "", "best", "no-pair-rule"]
TARGETS = {"resnet18": ["tensorrt", "qnn"], "efficientnet-lite0": ["tensorrt", "qnn"], "vit-base": ["qnn-16"]}


def print_accuracy(corpus: Corpus) -> None:
    figures = ["Float", "Quantized", "SQNR, dB", "Size", "Float products", "Speed-up", "Over the peer's file"]
    print_heading("Accuracy", ["Model", "Variant", *figures])
    for name in corpus.present(list(ACCURACY)):
        peer, others = ACCURACY[name]
        variants = ["", *others]
        files = [corpus.ours(name, variant) for variant in variants]
        *ours, theirs = corpus.scores(name, *files, corpus.peer(name, peer))
        for variant, row in zip(variants, ours, strict=True):
            cells = [f"{row[key]:.2f}" if key in row else "" for key in ("float", "score", "sqnr_db")]
            cells += [f"{row['size_ratio']:.3f}", str(row["float_products"]), f"{row['ort_speedup']:.2f}"]
            print_row([name, variant, *cells, f"{theirs['ort_ms'] / row['ort_ms']:.2f}"])


def print_options(corpus: Corpus) -> None:
    names = corpus.present(["resnet18", "efficientnet-lite0"])
    columns = [
        corpus.scores(name, *(corpus.ours(name, variant) for variant in OPTIONS), may_saturate=False) for name in names
    ]
    print_heading("Options, SQNR in dB", ["Options", *names])
    for variant, *rows in zip(OPTIONS, *columns, strict=True):
        print_row([f"`{VARIANTS[variant]}`" if variant else "None", *(f"{row['sqnr_db']:.1f}" for row in rows)])


def print_small_models(corpus: Corpus) -> None:
    print_heading("Small models, lowest SQNR in dB", ["Model", "Summary", "Other data", "Verdict"])
    folder = corpus.args.yardstick / "../data/wild"
    with tempfile.TemporaryDirectory() as scratch:
        summary = Path(scratch, "summary.json")
        job = ["sh", "-c", '"$@" > "$0"', summary, PROGRAM, "{model}", "--data", "{calib}", "-o", "{out}", "--json"]
        for case in sorted(path.parent.name for path in folder.glob("*/case.json")):
            command = [corpus.python, corpus.args.yardstick / "cases.py", folder, shlex.join(map(str, job))]
            # It exits with 1 for a case that misses its bar.
            verdict = subprocess.run([*command, "--as-is", "--only", case], stdout=subprocess.PIPE, text=True).stdout
            judged = re.match(r"(\w+) \S+ +(\S+) dB", verdict)
            if not judged:
                print_row([case, "", "", verdict.partition("\n")[0]])
                continue
            claimed = min(output["sqnr_db"] for output in json.loads(summary.read_text())["outputs"])
            print_row([case, f"{claimed:.1f}", judged[2], judged[1]])


def print_targets(corpus: Corpus) -> None:
    print_heading("Targets, in ONNX Runtime", ["Model", "Options", "SQNR, dB"])
    for name in corpus.present(list(TARGETS)):
        rows = corpus.scores(name, *(corpus.ours(name, variant) for variant in TARGETS[name]))
        for variant, row in zip(TARGETS[name], rows, strict=True):
            print_row([name, f"`{VARIANTS[variant]}`", f"{row['sqnr_db']:.1f}"])
    print_heading("In OpenVINO", ["Model", "SQNR, qfuse", "NNCF", "ms, qfuse", "NNCF"])
    script = Path(__file__).with_name("openvino_scores.py")
    for name in corpus.present(["resnet18", "efficientnet-lite0", "minilm"]):
        files = [corpus.source(name), corpus.ours(name, "openvino"), corpus.peer(name, NNCF[name])]
        scores = json.loads(output_of(corpus.python, script, corpus.args.yardstick, name, *files))
        print_row([name, *(f"{db:.1f}" for db in scores["sqnr_db"]), *(f"{ms:.2f}" for ms in scores["ms"])])


def cost_of(*command: object) -> str:
    words = [str(word) for word in command]
    start = time.perf_counter()
    job = subprocess.Popen(words, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    job.returncode = os.waitstatus_to_exitcode(status)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, words)
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss // 1024:,} MB"


def print_jobs(corpus: Corpus) -> None:
    print_heading("The main job", ["Model", "`--effort fast`", "`normal`", "ONNX Runtime", "NNCF"])
    for name in corpus.present(["resnet18", "distilbert-sst2"]):
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "out.onnx")
            job = [PROGRAM, corpus.source(name), "--data", corpus.source(name, "calib.npz"), "-o", out]
            cells = [cost_of(*job, "--effort", effort) for effort in ("fast", "normal")]
            # A peer's own clock leaves out the start of Python.
            costs = [corpus.run_peer(name, peer, out) for peer in ("ort-minmax", NNCF[name])]
        print_row([name, *cells, *(f"{cost['seconds']:.1f} s, {cost['peak_mb']:,} MB" for cost in costs)])


PARTS = {
    "accuracy": print_accuracy,
    "options": print_options,
    "small": print_small_models,
    "targets": print_targets,
    "job": print_jobs,
}

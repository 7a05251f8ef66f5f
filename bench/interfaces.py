"""The table of each feature through each interface, beside its peer."""

import json
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from catalogue import MODELS
from corpus import PROGRAM, Corpus, json_of, output_of
from tables import print_heading, print_row

TIMER = PROGRAM.with_name("feature-timer")
LIBRARIES = {"cpp": "C++", "c": "C"}
SCRIPTS = {"python": "Python", "drop-in": "Drop-in", "plugin": "Plugin"}
REPEATED_SECONDS = 2  # what is quicker runs again, up to --rounds times in all


class Feature(NamedTuple):
    title: str
    command: str
    peer: str


STATIC = "{model} --data {data} -o {output} --threads {threads} --effort "
COMPARE = "compare {model} {quantized} --data {data} --threads {threads}"
RUN = "run {quantized} --data {data} -o {output}.npz --threads {threads}"
FEATURES = {
    "fast": Feature("Static, `fast`", STATIC + "fast", "`quantize_static`"),
    "normal": Feature("Static, `normal`", STATIC + "normal", "NNCF"),
    "best": Feature("Static, `best`", STATIC + "best", "NNCF"),
    "dynamic": Feature("Dynamic", "{model} -o {output} --threads {threads}", "`quantize_dynamic`"),
    "int4": Feature(
        "4-bit weights",
        "{model} -o {output} --threads {threads} --mode weights --weights int4",
        "`MatMulNBitsQuantizer`",
    ),
    "calibrate": Feature(
        "`calibrate`", "calibrate {model} --data {data} -o {output} --threads {threads}", "`create_calibrator`"
    ),
    "outputs": Feature("`compare`, outputs", COMPARE + " --layer-samples 0", "Two sessions"),
    "layers": Feature("`compare`, layers", COMPARE, "Those and `qdq_loss_debug`"),
    "load": Feature("Load, and run once", RUN + " --samples 1", "A session"),
    "run": Feature("`run`", RUN, "A session"),
    "convert": Feature("`convert`", "convert {quantized} -o {output} --format qoperator", "Saving a fused graph"),
    "inspect": Feature("`inspect`", "inspect {quantized}", "That, and reading it"),
}


def seconds_of(interface: str, feature: str, job: dict[str, object]) -> float | None:
    if interface in LIBRARIES:
        found: float | None = json.loads(output_of(TIMER, interface, feature, *job.values()))
    elif interface != "command":
        found = json_of("time_feature.py", interface, feature, *job.values())
    else:
        start = time.perf_counter()
        output_of(PROGRAM, *(word.format_map(job) for word in FEATURES[feature].command.split()))
        found = time.perf_counter() - start
    return found


def best_of(rounds: int, interface: str, feature: str, job: dict[str, object]) -> float | None:
    times: list[float] = []
    while len(times) < rounds and sum(times) < REPEATED_SECONDS:
        if (seconds := seconds_of(interface, feature, job)) is None:
            return None
        times.append(seconds)
    return min(times)


def print_interfaces(corpus: Corpus) -> None:
    os.environ["PYTHONPATH"] = str(PROGRAM.parents[1].resolve() / "python")
    interfaces = {"command": "Command", **LIBRARIES, **SCRIPTS}
    for name in corpus.args.models or [name for name, source in MODELS.items() if source.untuned]:
        files = {"model": corpus.source(name), "quantized": corpus.ours(name), "data": corpus.source(name, "calib.npz")}
        nncf = corpus.run_peer("nncf", name)["seconds"]
        print_heading(f"{name}, seconds", ["Feature", *interfaces.values(), "Peer", "Is", "Peer over the slowest"])
        for key, feature in FEATURES.items():
            with tempfile.TemporaryDirectory() as folder:
                job = {**files, "output": Path(folder, "out.onnx"), "threads": max(corpus.args.threads)}
                ours = [best_of(corpus.args.rounds, interface, key, job) for interface in interfaces]
                peer = best_of(corpus.args.rounds, "peer", key, job) or nncf
            cells = ["" if seconds is None else f"{seconds:.2f}" for seconds in (*ours, peer)]
            print_row([feature.title, *cells, feature.peer, f"{peer / max(filter(None, ours)):.1f}"])

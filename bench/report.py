"""Print the manual's figures, each beside its peers: speed by default, and accuracy and the job's cost on request.

The first run installs PyTorch and the peers into ~/.cache/qfuse, and fetches each model that it needs into build/bench.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import quality
from catalogue import MODELS
from corpus import PROGRAM, Corpus, Times, output_of
from interfaces import print_interfaces
from tables import print_heading, print_row

KERNELS = Path("build/release/bin/kernel-benchmarks")
DECODER = "smollm2"
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
MODEL_PARTS = ["int8", "capped", "float", "int4"]
SPEED_PARTS = ["kernels", *MODEL_PARTS, "plugin"]


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].split(":", 1)[1].strip() if names else platform.machine()


def run_kernels(pattern: str, *options: str) -> Any:
    return json.loads(output_of(KERNELS, f"--benchmark_filter={pattern}", "--benchmark_format=json", *options))


def simd_isas() -> list[str]:
    """From the fastest down."""
    names: list[str] = run_kernels("^bytes/add", "--benchmark_min_time=1x")["context"]["isas"].split()
    return names[:0:-1] or names


def kernel_rates(isa: str, rounds: int) -> dict[tuple[str, str], float]:
    """The best GMAC/s by kind and layer. A kind that this build lacks is absent."""
    options = ["--benchmark_min_time=0.03s", f"--benchmark_repetitions={rounds}", f"--isa={isa}"]
    rates: dict[tuple[str, str], float] = {}
    for run in run_kernels("^(limit|int8|onednn)/", "--benchmark_enable_random_interleaving", *options)["benchmarks"]:
        kind, layer, _ = run["name"].split("/")
        if run["run_type"] == "iteration" and "MAC" in run:
            rates[kind, layer] = max(run["MAC"] / 1e9, rates.get((kind, layer), 0))
    return rates


def print_kernels(isas: list[str], rounds: int) -> None:
    rates = [kernel_rates(isa, rounds) for isa in isas]
    layers = sorted(layer for kind, layer in rates[0] if kind == "int8")
    print_heading("Kernels, GMAC/s", ["Layer", *(cell for isa in isas for cell in (f"`{isa}`", "Of limit", "oneDNN"))])
    limits = [rate.get(("limit", "registers")) for rate in rates]
    print_row(
        ["Register-only limit", *(cell for limit in limits for cell in (f"{limit:.0f}" if limit else "", "", ""))]
    )
    for layer in [*layers, None]:
        cells = [f"`{layer}`" if layer else "Geometric mean"]
        for rate, limit in zip(rates, limits, strict=True):
            ours, theirs = (
                [rate[kind, name] for name in ([layer] if layer else layers) if (kind, name) in rate]
                for kind in ("int8", "onednn")
            )
            cells += [
                f"{geometric_mean(ours):.0f}",
                f"{geometric_mean(ours) / limit:.0%}" if limit else "",
                f"{geometric_mean(theirs):.0f}" if theirs else "",
            ]
        print_row(cells)
    if not any(kind == "onednn" for kind, _ in rates[0]):
        print("\nSkipped oneDNN: the benchmarks were built without it.")


def print_times(case: str, rows: dict[str, Times]) -> None:
    def ratio(peer: str, group: Sequence[Times]) -> str:
        complete = all(peer in times for times in group)
        return f"{geometric_mean(times[peer] / times['qfuse'] for times in group):.2f}" if complete else ""

    for name, times in rows.items():
        cells = [f"{times[engine]:.2f}" if engine in times else "" for engine in ("qfuse", *PEERS)]
        print_row([case, name, *cells, *(ratio(peer, [times]) for peer in PEERS)])
    if len(rows) > 1:
        means = [ratio(peer, list(rows.values())) for peer in PEERS]
        print_row([case, "**Geometric mean**", "", "", "", *(f"**{mean}**" if mean else "" for mean in means)])


def print_models(corpus: Corpus, isas: list[str]) -> None:
    parts, names = (
        corpus.args.parts,
        corpus.chosen(name for name, source in MODELS.items() if source.reads != "text" and source.times_engines),
    )
    decoders = corpus.chosen([DECODER]) if "int4" in parts else []
    ratios = [f"Speed over {peer}" for peer in PEERS.values()]
    print_heading("Models, ms per sample", ["Case", "Model", "qfuse", *PEERS.values(), *ratios])
    for threads in corpus.args.threads:
        on = f"{threads} thread{'s' if threads > 1 else ''}"
        if "int8" in parts:
            print_times(f"int8, {on}", {name: corpus.int8(name, "--threads", threads) for name in names})
        if "float" in parts:
            rows = {name: corpus.times(name, corpus.source(name), "--threads", threads) for name in names}
            print_times(f"float, {on}", rows)
        for name in decoders:
            model = corpus.ours(name, "int4")
            print_times(
                f"int4, one token, {on}", {name: corpus.times(name, model, "--threads", threads, "--one-token")}
            )
    for isa in isas[1:] if "capped" in parts else []:
        print_times(f"int8, `{isa}`, 1 thread", {name: corpus.int8(name, "--isa", isa) for name in names})


def print_plugin(corpus: Corpus) -> None:
    print_heading("The plugin, ms per sample", ["Threads", "Model", "Plugin", "`bench`", "ONNX Runtime", "Speed-up"])
    for threads in corpus.args.threads:
        for name in corpus.chosen(name for name, source in MODELS.items() if source.reads != "text"):
            times = corpus.plugged(name, threads)
            figures = [times["plugin"], times["qfuse"], times["onnxruntime"], times["onnxruntime"] / times["plugin"]]
            print_row([str(threads), name, *(f"{figure:.2f}" for figure in figures)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=[*SPEED_PARTS, "interfaces", *quality.PARTS],
        default=SPEED_PARTS,
        help="by default, those of speed",
    )
    parser.add_argument("--models", nargs="+", choices=MODELS, help="by default, all that a part has")
    parser.add_argument(
        "--threads",
        nargs="+",
        type=int,
        default=sorted({1, os.cpu_count() or 1}),
        help="models are timed on each number, and quantized on the greatest",
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns of each engine; the best counts")
    parser.add_argument("--sentences", type=Path, help="judge on a table like GLUE's SST-2/dev.tsv, which has labels")
    parser.add_argument("--text", type=Path, help="judge language models on the start of this text")
    args = parser.parse_args()
    if args.rounds < 1 or min(args.threads) < 1:
        parser.error("--rounds and --threads must be 1 or more")
    for file in filter(None, [args.sentences, args.text]):
        if not file.is_file():
            parser.error(f"{file} is no file")

    print(f"{cpu_name()}, {os.cpu_count()} cores, {output_of(PROGRAM, '--version').strip()}")
    isas = simd_isas() if {"kernels", "capped"} & set(args.parts) else []
    if "kernels" in args.parts:
        print_kernels(isas, args.rounds)
    if set(args.parts) & set(MODEL_PARTS):
        print_models(Corpus(args), isas)
    if "plugin" in args.parts:
        print_plugin(Corpus(args))
    if "interfaces" in args.parts:
        print_interfaces(Corpus(args))
    for part in filter(quality.PARTS.__contains__, args.parts):
        quality.PARTS[part](Corpus(args))


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"failed with status {error.returncode}: {' '.join(error.cmd)}")

"""Print the tables of docs/performance.md: kernels beside oneDNN, and models beside ONNX Runtime and OpenVINO."""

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

PROGRAM = Path("build/release/bin/quantize-model")
KERNELS = Path("build/release/bin/kernel-benchmarks")
MODELS = {
    "resnet18": "nncf",
    "resnet50": "nncf",
    "efficientnet-lite0": "nncf",
    "minilm": "nncf-transformer",
    "distilbert-sst2": "nncf-transformer",
    "vit-base": "nncf-transformer",
}
DECODER = "smollm2"
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
PARTS = ["kernels", "int8", "capped", "float", "int4"]

Times = dict[str, float]


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def print_row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(title: str, cells: Sequence[str]) -> None:
    print(f"\n### {title}\n")
    print_row(cells)
    print("|" + "---|" * len(cells))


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


class Corpus:
    """The yardstick's models, and the quantized files, which are made where they are missing."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.python = args.data / "judge/bin/python"

    def source(self, name: str, file: str = "model.onnx") -> Path:
        return Path(self.args.data, "corpus", name, file)

    def present(self, names: Sequence[str]) -> list[str]:
        wanted = [name for name in names if not self.args.models or name in self.args.models]
        for name in wanted:
            if not self.source(name).exists():
                print(f"\nSkipped {name}: {self.source(name)} is missing.")
        return [name for name in wanted if self.source(name).exists()]

    def ours(self, name: str, suffix: str = "", options: Sequence[str] = ()) -> Path:
        path = Path("build/bench", f"{name}{suffix}.onnx")
        if self.args.quantized and (given := Path(self.args.quantized, path.name)).exists():
            return given
        if not path.exists() or path.stat().st_mtime < PROGRAM.stat().st_mtime:
            print(f"quantizing {name} into {path}", file=sys.stderr)
            path.parent.mkdir(parents=True, exist_ok=True)
            output_of(PROGRAM, self.source(name), "--data", self.source(name, "calib.npz"), "-o", path, *options)
        return path

    def nncf(self, name: str) -> Path:
        path = Path(self.args.peers, f"{name}-nncf.onnx")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            script = self.args.yardstick / "peers.py"
            output_of(self.python, script, MODELS[name], self.source(name), self.source(name, "calib.npz"), path)
        return path

    def times(self, name: str, model: Path, *options: object) -> Times:
        script, data = Path(__file__).with_name("engine_times.py"), self.source(name, "calib.npz")
        times: Times = json.loads(
            output_of(self.python, script, PROGRAM, model, data, "--rounds", self.args.rounds, *options)
        )
        return times

    def int8(self, name: str, *options: object) -> Times:
        return self.times(name, self.ours(name), *options, "--also", self.nncf(name))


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
    parts, names = corpus.args.parts, corpus.present(list(MODELS))
    decoders = corpus.present([DECODER]) if "int4" in parts else []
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
            model = corpus.ours(name, "-int4", ["--mode", "weights", "--weights", "int4"])
            print_times(
                f"int4, one token, {on}", {name: corpus.times(name, model, "--threads", threads, "--one-token")}
            )
    for isa in isas[1:] if "capped" in parts else []:
        print_times(f"int8, `{isa}`, 1 thread", {name: corpus.int8(name, "--isa", isa) for name in names})


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--yardstick", type=Path, help="the folder of the yardstick's scripts")
    parser.add_argument("--data", type=Path, help="the folder that its setup script has filled")
    parser.add_argument("--quantized", type=Path, help="use the files NAME.onnx in this folder; others are made")
    parser.add_argument("--peers", type=Path, default="build/bench", help="where NAME-nncf.onnx is kept")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", choices=[*MODELS, DECODER])
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, os.cpu_count() or 1}))
    parser.add_argument("--rounds", type=int, default=5, help="turns of each engine; the best counts")
    args = parser.parse_args()
    if bool(args.yardstick) != bool(args.data):
        parser.error("--yardstick and --data go together")
    if args.rounds < 1 or min(args.threads) < 1:
        parser.error("--rounds and --threads must be 1 or more")
    for needed in [args.yardstick / "peers.py", args.data / "judge/bin/python"] if args.data else []:
        if not needed.exists():
            parser.error(f"{needed} is missing")
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"

    isas = simd_isas()
    print(f"{cpu_name()}, {os.cpu_count()} cores, {isas[0]}")
    if "kernels" in args.parts:
        print_kernels(isas, args.rounds)
    if args.parts != ["kernels"] and args.data:
        print_models(Corpus(args), isas)
    elif args.parts != ["kernels"]:
        print("\nSkipped whole models: they need --yardstick and --data.")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"failed with status {error.returncode}: {' '.join(error.cmd)}")

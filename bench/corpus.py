"""The pretrained models that the benchmarks run on, and each tool's quantized files of them."""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PROGRAM = Path("build/release/bin/quantize-model")
NNCF = {
    "resnet18": "nncf",
    "resnet50": "nncf",
    "efficientnet-lite0": "nncf",
    "minilm": "nncf-transformer",
    "distilbert-sst2": "nncf-transformer",
    "vit-base": "nncf-transformer",
}
LANGUAGE_MODELS = ["distilgpt2", "smollm2"]
VARIANTS = {
    "": "",
    "no-data": "",
    "int4": "--mode weights --weights int4",
    "int4-best": "--weights int4 --effort best",
    "fast-minmax": "--effort fast --method minmax",
    "fast": "--effort fast",
    "minmax": "--method minmax",
    "mse": "--method mse",
    "best": "--effort best",
    "no-pair-rule": "--no-pair-rule",
    "openvino": "--target openvino",
    "tensorrt": "--target tensorrt",
    "qnn": "--target qnn",
    "qnn-16": "--target qnn --activations uint16",
}

Times = dict[str, float]


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


class Corpus:
    """Quantized files are made where they are missing."""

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

    def ours(self, name: str, variant: str = "") -> Path:
        path = Path("build/bench", f"{name}-{variant}.onnx" if variant else f"{name}.onnx")
        if self.args.quantized and (given := Path(self.args.quantized, path.name)).exists():
            return given
        if not path.exists() or path.stat().st_mtime < PROGRAM.stat().st_mtime:
            print(f"quantizing {name} into {path}", file=sys.stderr)
            path.parent.mkdir(parents=True, exist_ok=True)
            data = [] if variant == "no-data" else ["--data", self.source(name, "calib.npz")]
            output_of(PROGRAM, self.source(name), *data, "-o", path, *VARIANTS[variant].split())
        return path

    def peer(self, name: str, peer: str) -> Path:
        path = Path(self.args.peers, f"{name}-{peer}.onnx")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            self.run_peer(name, peer, path)
        return path

    def run_peer(self, name: str, peer: str, path: Path) -> Any:
        """Its time and peak memory."""
        return self.rows_of("peers.py", peer, self.source(name), self.source(name, "calib.npz"), path)[-1]

    def rows_of(self, script: str, *arguments: object) -> list[Any]:
        lines = output_of(self.python, self.args.yardstick / script, *arguments).splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    def scores(self, name: str, *files: Path, may_saturate: bool = True) -> list[Any]:
        mode = ["--as-is"] if may_saturate else []
        return self.rows_of("score.py", self.args.data / "corpus", name, *files, *mode)

    def times(self, name: str, model: Path, *options: object) -> Times:
        script, data = Path(__file__).with_name("engine_times.py"), self.source(name, "calib.npz")
        times: Times = json.loads(
            output_of(self.python, script, PROGRAM, model, data, "--rounds", self.args.rounds, *options)
        )
        return times

    def int8(self, name: str, *options: object) -> Times:
        return self.times(name, self.ours(name), *options, "--also", self.peer(name, NNCF[name]))

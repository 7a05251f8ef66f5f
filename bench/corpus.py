"""The benchmarks' files: float models, and each tool's quantized ones. All are made on first use, in build/bench.

What needs NumPy or a peer runs in a process of its own. So the kernels' tables need no download, and a job's peak
memory, which starts from its parent's, is its own.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from catalogue import MODELS

HERE = Path(__file__).parent
FOLDER = Path("build/bench")
PROGRAM = Path(os.environ.get("QFUSE_PROGRAM", "build/release/bin/quantize-model"))
CONDA_PACKAGES = ["python 3.11.*", "pip", "pytorch 2.13.* cpu*", "torchvision"]
NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}
MISSED_THE_BAR = 3  # the file was written all the same
VARIANTS = {
    "default": "",
    "no-data": "",
    "int4": "--mode weights --weights int4",
    "fast-minmax": "--effort fast --method minmax",
    "fast": "--effort fast",
    "minmax": "--method minmax",
    "mse": "--method mse",
    "best": "--effort best",
    "no-pair-rule": "--no-pair-rule",
    "qfuse": "--target qfuse",
    "openvino": "--target openvino",
    "tensorrt": "--target tensorrt",
    "qnn": "--target qnn",
    "qnn-16": "--target qnn --activations uint16",
}

Times = dict[str, float]
Figures = dict[str, float]


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


@functools.cache
def python() -> Path:
    """One with PyTorch and the peers."""
    prefix = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "qfuse/bench-python")
    stamp, wanted = prefix / "complete", f"{CONDA_PACKAGES}\n{(HERE / 'requirements.txt').read_text()}"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing PyTorch and the peers into {prefix}", file=sys.stderr)
        output_of(sys.executable, HERE.parent / "cmake/fetch_packages.py", prefix, *CONDA_PACKAGES)
        pip = [prefix / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
        output_of(*pip, "--requirement", HERE / "requirements.txt")
        stamp.write_text(wanted)
    os.environ.update(NO_TELEMETRY)
    return prefix / "bin/python"


def json_of(script: str, *arguments: object) -> Any:
    return json.loads(output_of(python(), HERE / script, *arguments))


class Corpus:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args

    def chosen(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if (name in self.args.models if self.args.models else not MODELS[name].untuned)]

    def source(self, name: str, file: str = "model.onnx") -> Path:
        if not (FOLDER / name / "model.onnx").exists():
            print(f"fetching {MODELS[name].repo} into {FOLDER / name}", file=sys.stderr)
            output_of(python(), HERE / "fetch_model.py", name, FOLDER / name)
        return FOLDER / name / file

    def ours(self, name: str, variant: str = "default") -> Path:
        path = self.source(name, f"qfuse-{variant}.onnx")
        if not path.exists() or path.stat().st_mtime < PROGRAM.stat().st_mtime:
            print(f"quantizing into {path}", file=sys.stderr)
            data = [] if variant == "no-data" else ["--data", self.source(name, "calib.npz")]
            options = [*VARIANTS[variant].split(), "--threads", max(self.args.threads)]
            try:
                report = output_of(PROGRAM, self.source(name), *data, "-o", path, *options, "--json")
            except subprocess.CalledProcessError as error:
                if error.returncode != MISSED_THE_BAR:
                    raise
                report = error.stdout
            path.with_suffix(".json").write_text(report)
        return path

    def nncf(self, name: str) -> Path:
        path = self.source(name, "nncf.onnx")
        if not path.exists():
            self.run_peer("nncf", name)
        return path

    def run_peer(self, peer: str, name: str) -> Any:
        """Its time and peak memory."""
        path = self.source(name, f"{peer}.onnx")
        print(f"quantizing into {path}", file=sys.stderr)
        return json_of("peer_quantizers.py", peer, name, path.parent, path)

    def judge(self, name: str, files: Iterable[Path], *options: object) -> list[Figures]:
        """The float model's figures, and then each file's."""
        data = {"sentences": self.args.sentences, "text": self.args.text}.get(MODELS[name].reads)
        on = ["--on", data] if data else []
        return list(json_of("judge.py", name, self.source(name), *files, *on, *options))

    def times(self, name: str, model: Path, *options: object) -> Times:
        data = self.source(name, "calib.npz")
        return dict(json_of("engine_times.py", PROGRAM, model, data, "--rounds", self.args.rounds, *options))

    def plugged(self, name: str, threads: int) -> Times:
        plugin, others = PROGRAM.parents[1] / "lib/libqfuse_provider.so", [self.ours(name), self.source(name)]
        return self.times(name, self.ours(name, "qfuse"), "--plugin", plugin, "--threads", threads, "--also", *others)

    def int8(self, name: str, *options: object) -> Times:
        return self.times(name, self.ours(name), *options, "--also", self.nncf(name))

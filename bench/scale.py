"""Print how each command's CPU time and peak memory grow with the nodes of a graph, or with the samples."""

import argparse
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

# NumPy and onnx run in processes of their own, because a child's peak memory starts from its parent's.
GRAPHS = Path(__file__).with_name("scale_graphs.py")
REPEAT_SAMPLES = """import sys, numpy as np
source, count, target = sys.argv[1:]
np.savez(target, **{name: np.resize(a, (int(count), *a.shape[1:])) for name, a in np.load(source).items()})"""

KINDS = ["residual", "normalized", "wide", "movement", "outputs"]
GRAPH_SAMPLES = 8
COMMANDS = {
    "static": "model.onnx --data data.npz -o static.onnx --threads 1",
    "dynamic": "model.onnx -o dynamic.onnx --threads 1",
    "calibrate": "calibrate model.onnx --data data.npz -o statistics --threads 1",
    "convert": "convert static.onnx --format qoperator -o converted.onnx",
    "inspect": "inspect static.onnx",
    "run": "run static.onnx --data data.npz -o outputs.npz --threads 1",
    "compare": "compare model.onnx static.onnx --data data.npz --threads 1",
}
READ_SAMPLES = [name for name, words in COMMANDS.items() if "--data" in words]
COUNTER = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=counts"]
MISSED_THE_BAR = 3  # the job was done all the same


class Cost(NamedTuple):
    work: float  # CPU seconds, or billions of instructions
    megabytes: float


def measure(options: argparse.Namespace, command: str, folder: Path) -> Cost | str:
    """The cost, or else why there is none."""
    with tempfile.TemporaryFile("w+") as messages:
        job = subprocess.Popen(
            [*(COUNTER if options.instructions else []), options.program.resolve(), *COMMANDS[command].split()],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=messages,
        )
        resource.prlimit(job.pid, resource.RLIMIT_CPU, (options.limit, options.limit + 1))
        _, status, usage = os.wait4(job.pid, 0)
        job.returncode = os.waitstatus_to_exitcode(status)
        if job.returncode in (0, MISSED_THE_BAR):
            work = usage.ru_utime + usage.ru_stime
            if options.instructions:
                work = int((folder / "counts").read_text().split()[-1]) / 1e9
            return Cost(work, usage.ru_maxrss / 1024)
        if job.returncode == -signal.SIGXCPU:
            return f"over {options.limit} s"
        messages.seek(0)
        return f"status {job.returncode} {messages.read().strip()[-100:]}"


def cells(small: Cost | str, large: Cost | str) -> str:
    if isinstance(small, str) or isinstance(large, str):
        return " | ".join(cost if isinstance(cost, str) else f"{cost.work:.2f}" for cost in (small, large)) + " ||||"
    work = f"{small.work:.2f} | {large.work:.2f} | {large.work / small.work:.1f}"
    return f"{work} | {small.megabytes:.0f} | {large.megabytes:.0f} | {large.megabytes / small.megabytes:.1f}"


def print_rows(options: argparse.Namespace, title: str, write_job: Callable[[int, Path], None]) -> bool:
    """Returns whether every command finished."""
    finished = True
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(tempfile.mkdtemp(dir=scratch)) for _ in options.sizes]
        for size, folder in zip(options.sizes, folders, strict=True):
            write_job(size, folder)
        for command in options.commands:
            costs = [measure(options, command, folder) for folder in folders]
            finished &= all(isinstance(cost, Cost) for cost in costs)
            print(f"| {title} | {command} | {cells(*costs)} |", flush=True)
    return finished


def write_graph(kind: str, nodes: int, folder: Path) -> None:
    subprocess.run([sys.executable, GRAPHS, kind, str(nodes), str(GRAPH_SAMPLES), folder], check=True)


def write_samples(model: Path, data: Path, count: int, folder: Path) -> None:
    (folder / "model.onnx").symlink_to(model.resolve())
    subprocess.run([sys.executable, "-c", REPEAT_SAMPLES, data, str(count), folder / "data.npz"], check=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the path of quantize-model")
    growths = parser.add_subparsers(dest="growth", required=True)
    nodes = growths.add_parser("nodes", help="generated graphs of two sizes")
    nodes.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    samples = growths.add_parser("samples", help="one model, with its samples repeated to reach two numbers")
    samples.add_argument("model", type=Path)
    samples.add_argument("data", type=Path, help="an .npz file")
    for growth, sizes, commands in ((nodes, [5_000, 50_000], list(COMMANDS)), (samples, [128, 1_280], READ_SAMPLES)):
        growth.add_argument("--sizes", nargs=2, type=int, default=sizes)
        growth.add_argument("--commands", nargs="+", choices=COMMANDS, default=commands, help="some need static first")
        growth.add_argument("--limit", type=int, default=300, help="the CPU seconds after which a command is stopped")
        growth.add_argument("--instructions", action="store_true", help="count those with valgrind, and not seconds")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    small, large = (f"{size:,}" for size in options.sizes)
    unit = "Billion instructions" if options.instructions else "Seconds"
    print(f"| Model | Command | {unit}, {small} | {large} | Ratio | MB, {small} | {large} | Ratio |")
    print("|---|---|" + "--:|" * 6)
    if options.growth == "nodes":
        jobs = {kind: partial(write_graph, kind) for kind in options.kinds}
    else:
        jobs = {options.model.resolve().parent.name: partial(write_samples, options.model, options.data)}
    finished = [print_rows(options, title, write_job) for title, write_job in jobs.items()]
    return 0 if all(finished) else 1


if __name__ == "__main__":
    sys.exit(main())

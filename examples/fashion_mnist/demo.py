"""Quantize the example CNN, and print its accuracy, size and speed before and after.

usage: demo.py QUANTIZE_MODEL OUTPUT_FOLDER
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(os.path.relpath(Path(__file__).parent))


def measure(*command: str | Path) -> Any:
    return json.loads(subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE).stdout)


def main(program: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    models = {"float": HERE / "model.onnx", "int8": folder / "int8.onnx"}
    job = [str(word) for word in (program, models["float"], "--data", HERE / "calib.npz", "-o", models["int8"])]
    print(f"\n$ {shlex.join(job)}", flush=True)
    subprocess.run(job, check=True)

    test = ("--data", HERE / "test.npz")
    comparison = measure(program, "compare", *models.values(), *test, "--labels", HERE / "test-labels.txt")
    accuracy = {"float": comparison["reference"]["top1"], "int8": comparison["candidates"][0]["top1"]}
    print(f"\n{'':6}{'accuracy':>10}{'size':>10}{'time':>11}")
    for name, path in models.items():
        timing = measure(program, "bench", path, *test, "--threads", "1")
        print(f"{name:6}{accuracy[name]:9.1f}%{path.stat().st_size / 1e3:7.0f} kB{timing['min_ms']:8.3f} ms")
    print(f"\nOn {comparison['samples']} Fashion-MNIST test images; time for one, on one thread with {timing['isa']}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

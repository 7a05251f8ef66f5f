"""Print the main job's peak memory for two numbers of calibration samples.

usage: peak_memory.py QUANTIZE_MODEL MODEL.onnx CALIB.npz

The samples are repeated to reach each number.
"""

import os
import subprocess
import sys
import tempfile
from multiprocessing import Process
from pathlib import Path

import numpy as np

COUNTS = (64, 1024)


def write_samples(source: str, count: int, target: Path) -> None:
    arrays = {name: np.resize(array, (count, *array.shape[1:])) for name, array in np.load(source).items()}
    np.savez(target, allow_pickle=False, **arrays)


def peak_megabytes(program: str, model: str, source: str, count: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data.npz")
        # In a process of its own, because a child's peak starts from its parent's.
        writer = Process(target=write_samples, args=(source, count, data))
        writer.start()
        writer.join()
        job = subprocess.Popen([program, model, "--data", str(data), "-o", f"{scratch}/out.onnx", "--quiet"])
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit("quantize-model failed")
    return usage.ru_maxrss / 1024


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    for samples in COUNTS:
        print(f"{samples:5} samples: {peak_megabytes(sys.argv[1], sys.argv[2], sys.argv[3], samples):.1f} MB")

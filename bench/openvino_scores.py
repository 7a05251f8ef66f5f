"""Print, as JSON, the output SQNR and the best milliseconds of quantized files in OpenVINO, on one thread."""

import argparse
import importlib
import itertools
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from engine_times import TURN_SECONDS, openvino, openvino_request

SAMPLES = 250
ROUNDS = 5


def outputs_of(model: Path, task: Any) -> Any:
    request = openvino_request(model, {}, threads=1)
    feeds = itertools.islice(task.evaluation(), SAMPLES)
    return np.stack([task.reduce(request.infer(feed)[0], feed) for feed in feeds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick")
    parser.add_argument("task")
    parser.add_argument("reference", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    sys.path.append(args.yardstick)
    tasks = importlib.import_module("tasks")
    task = tasks.TASKS[args.task]
    expected = outputs_of(args.reference, task)
    sqnr_db = [tasks.sqnr_db(expected, outputs_of(file, task)) for file in args.files]
    timers = [openvino(file, next(task.calibration()), threads=1) for file in args.files]
    rounds = [[timer(TURN_SECONDS) for timer in timers] for _ in range(ROUNDS)]
    print(json.dumps({"sqnr_db": sqnr_db, "ms": np.min(rounds, axis=0).tolist()}))


if __name__ == "__main__":
    main()

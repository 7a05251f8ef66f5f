"""Time one model in qfuse, ONNX Runtime and OpenVINO, and print each one's best milliseconds as JSON.

The engines take turns on the first sample. The two peers also try the files after --also, and their best one counts.
Under --isa, OpenVINO is capped at the same instruction set, and ONNX Runtime, which has no cap, is left out.
With --plugin, ONNX Runtime with that library takes OpenVINO's place.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Feed = dict[str, Any]
Timer = Callable[[float], float]

ONEDNN_CAPS = {"avx2": "AVX2", "avx-vnni": "AVX2_VNNI", "avx512bw": "AVX512_CORE", "avx512-vnni": "AVX512_CORE_VNNI"}
TURN_SECONDS = 0.4


def best_ms(run: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(1000 * (time.perf_counter() - start))
    return min(times)


def onnxruntime_session(model: Path, threads: int, plugin: Path | None = None) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it spins through the others' turns
    if plugin:
        ort.register_execution_provider_library("qfuse", str(plugin.resolve()))
        options.add_provider_for_devices([each for each in ort.get_ep_devices() if "Qfuse" in each.ep_name], {})
    return ort.InferenceSession(str(model), options, providers=None if plugin else ["CPUExecutionProvider"])


def onnxruntime(model: Path, feed: Feed, threads: int, plugin: Path | None = None) -> Timer:
    session = onnxruntime_session(model, threads, plugin)
    return partial(best_ms, lambda: session.run(None, feed))


def openvino_request(model: Path, feed: Feed, threads: int) -> Any:
    """With the shapes of the inputs that `feed` has."""
    os.environ["CI"] = "true"  # turns telemetry off
    import openvino as ov

    core = ov.Core()
    network = core.read_model(model)
    if feed:
        network.reshape({name: list(value.shape) for name, value in feed.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_HYPER_THREADING": True,
    }
    return core.compile_model(network, "CPU", settings).create_infer_request()


def openvino(model: Path, feed: Feed, threads: int) -> Timer:
    request = openvino_request(model, feed, threads)
    return partial(best_ms, lambda: request.infer(feed, share_inputs=True, share_outputs=True))


def qfuse(command: list[str], seconds: float) -> float:
    result = subprocess.run([*command, "--seconds", str(seconds), "--json"], check=True, stdout=subprocess.PIPE)
    return float(json.loads(result.stdout)["min_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--also", type=Path, nargs="*", default=[])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--isa", default="auto", choices=["auto", *ONEDNN_CAPS])
    parser.add_argument("--plugin", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--one-token", action="store_true", help="cut the last axis of each input to 1")
    args = parser.parse_args()
    feed = {name: np.array(a[0][..., :1] if args.one_token else a[0]) for name, a in np.load(args.data).items()}
    if args.isa != "auto":
        os.environ["ONEDNN_MAX_CPU_ISA"] = ONEDNN_CAPS[args.isa]

    timers: list[tuple[str, Timer]] = []
    engines: list[Callable[[Path, Feed, int], Timer]] = [onnxruntime, openvino] if args.isa == "auto" else [openvino]
    if args.plugin:
        engines = [onnxruntime]
        timers.append(("plugin", onnxruntime(args.model, feed, args.threads, args.plugin)))
    for engine in engines:
        for model in [args.model, *args.also]:
            try:
                timers.append((engine.__name__, engine(model, feed, args.threads)))
            except Exception as error:  # each engine has its own exception types
                print(f"skipped: {engine.__name__} on {model}: {str(error)[:200]}", file=sys.stderr)
    best: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        sample = Path(folder, "sample.npz")
        stacked: Feed = {name: value[None] for name, value in feed.items()}
        np.savez(sample, **stacked)
        command = [args.program, "bench", args.model, "--data", sample, "--threads", args.threads, "--isa", args.isa]
        timers.append(("qfuse", partial(qfuse, [str(word) for word in command])))
        for _ in range(args.rounds):
            for name, timer in timers:
                ms = timer(TURN_SECONDS)
                best[name] = min(ms, best.get(name, ms))
    print(json.dumps(best))


if __name__ == "__main__":
    main()

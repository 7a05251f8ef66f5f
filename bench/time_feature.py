"""Do one feature through an interface in Python or through its peer, and print the seconds, or null if there is none.

usage: time_feature.py python|drop-in|plugin|peer FEATURE FLOAT QUANTIZED DATA OUTPUT THREADS
The seconds leave out the imports.
"""
# mypy: disable-error-code="import-not-found, import-untyped"

import contextlib
import importlib
import json
import logging
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime as ort
from peer_quantizers import feeds_in, reader_of

Features = dict[str, Callable[[], object]]
LAYER_SAMPLES = 16  # compare's default


class Job(NamedTuple):
    model: Path
    quantized: Path
    data: Path
    output: Path
    threads: int

    def session(self, model: Path, options: Any = None) -> Any:
        options = options or ort.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 3
        return ort.InferenceSession(model, options)

    def runs(self, start: Callable[[], Callable[[Any], object]]) -> Features:
        return {
            "load": lambda: start()(next(feeds_in(self.data, 1))),
            "run": lambda: list(map(start(), feeds_in(self.data))),
        }


def in_python(job: Job) -> Features:
    import qfuse

    def quantize(data: Path | None = None, **options: Any) -> None:
        qfuse.quantize(job.model, data, threads=job.threads, **options).model.save(job.output)

    return {
        **{effort: partial(quantize, job.data, effort=effort) for effort in ("fast", "normal", "best")},
        "dynamic": quantize,
        "int4": partial(quantize, mode="weights", weights="int4"),
        "calibrate": lambda: qfuse.calibrate(job.model, job.data, threads=job.threads).save(job.output),
        "layers": lambda: qfuse.compare(job.model, job.quantized, job.data, threads=job.threads),
        **job.runs(lambda: qfuse.Session(job.quantized, threads=job.threads).run),
    }


def script_for(package: str, job: Job, static: str) -> Features:
    """The same calls serve ONNX Runtime's quantizer and the drop-in. `static` is the effort that its job stands for."""
    tools, blocks = importlib.import_module(package), importlib.import_module(f"{package}.matmul_nbits_quantizer")

    def int4() -> None:
        quantizer = blocks.MatMulNBitsQuantizer(str(job.model), block_size=32, is_symmetric=True)
        quantizer.process()
        quantizer.model.save_model_to_file(str(job.output))

    def calibrate() -> None:
        calibrator = tools.create_calibrator(job.model, augmented_model_path=str(job.output))
        calibrator.collect_data(reader_of(job.data))
        list(calibrator.compute_data().values())

    settings = {"per_channel": True, "activation_type": tools.QuantType.QUInt8}
    return {
        static: lambda: tools.quantize_static(job.model, job.output, reader_of(job.data), **settings),
        "dynamic": lambda: tools.quantize_dynamic(job.model, job.output, per_channel=True),
        "int4": int4,
        "calibrate": calibrate,
    }


def in_plugin(job: Job) -> Features:
    from qfuse import provider

    return job.runs(lambda: partial(job.session(job.quantized, provider.add_to()).run, None))


def in_peers(job: Job) -> Features:
    from onnxruntime.quantization import qdq_loss_debug

    def outputs() -> list[float]:
        first, second = job.session(job.model), job.session(job.quantized)
        return [np.square(first.run(None, feed)[0] - second.run(None, feed)[0]).sum() for feed in feeds_in(job.data)]

    def activations(model: Path) -> Any:
        qdq_loss_debug.modify_model_output_intermediate_tensors(model, job.output)
        return qdq_loss_debug.collect_activations(str(job.output), reader_of(job.data, LAYER_SAMPLES))

    def layers() -> None:
        outputs()
        pairs = qdq_loss_debug.create_activation_matching(activations(job.quantized), activations(job.model))
        qdq_loss_debug.compute_activation_error(pairs)

    def fuse() -> None:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(job.output)
        job.session(job.quantized, options)

    def inspect() -> list[str]:
        fuse()
        return [node.op_type for node in onnx.load(job.output).graph.node]

    return {
        **script_for("onnxruntime.quantization", job, "fast"),
        **job.runs(lambda: partial(job.session(job.quantized).run, None)),
        "outputs": outputs,
        "layers": layers,
        "convert": fuse,
        "inspect": inspect,
    }


INTERFACES: dict[str, Callable[[Job], Features]] = {
    "python": in_python,
    "drop-in": lambda job: script_for("qfuse.ort", job, "normal"),
    "plugin": in_plugin,
    "peer": in_peers,
}


def seconds_of(feature: Callable[[], object]) -> float:
    logging.disable()
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        feature()
    return time.perf_counter() - start


if __name__ == "__main__":
    if len(sys.argv) != 8 or sys.argv[1] not in INTERFACES:
        sys.exit(__doc__)
    model, quantized, data, output = map(Path, sys.argv[3:7])
    chosen = INTERFACES[sys.argv[1]](Job(model, quantized, data, output, int(sys.argv[7]))).get(sys.argv[2])
    print(json.dumps(chosen and seconds_of(chosen)))

"""Quantize a fetched model with another tool, and print the job's seconds and peak memory as JSON.

The seconds leave out the start of Python.
"""
# mypy: disable-error-code="import-not-found, import-untyped"

import argparse
import contextlib
import json
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from catalogue import MODELS
from onnxruntime import quantization

PER_CHANNEL_OPSET = 13


def feeds_in(data: Path, count: int | None = None) -> Iterator[dict[str, Any]]:
    stacked = dict(np.load(data))
    return (dict(zip(stacked, arrays, strict=True)) for arrays in islice(zip(*stacked.values(), strict=True), count))


def reader_of(data: Path, count: int | None = None) -> Any:
    feeds = feeds_in(data, count)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(feeds, None)

    return Reader()


def run_peer(peer: str, name: str, folder: Path, scratch: Path) -> Path:
    prepared, result = scratch / "prepared.onnx", scratch / "result.onnx"
    model = onnx.load(folder / "model.onnx")
    if {entry.domain: entry.version for entry in model.opset_import}[""] < PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    onnx.save(model, prepared)
    del model
    quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)

    if peer == "onnxruntime":
        reader = reader_of(folder / "calib.npz")
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(prepared, result, reader, per_channel=True, activation_type=unsigned)
    else:
        # NNCF imports PyTorch wherever that is installed, which would count toward its time and memory.
        sys.modules["torch"] = None  # type: ignore[assignment]
        import nncf

        feeds = list(feeds_in(folder / "calib.npz"))
        settings = {"subset_size": len(feeds), "preset": nncf.QuantizationPreset.MIXED}
        if MODELS[name].has_attention:
            settings["model_type"] = nncf.ModelType.TRANSFORMER
        onnx.save(nncf.quantize(onnx.load(prepared), nncf.Dataset(feeds), **settings), result)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["onnxruntime", "nncf"])
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("folder", type=Path, help="what fetch_model.py has filled")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    start = time.perf_counter()
    with tempfile.TemporaryDirectory(dir=args.output.parent) as scratch, contextlib.redirect_stdout(sys.stderr):
        run_peer(args.peer, args.name, args.folder, Path(scratch)).rename(args.output)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"seconds": time.perf_counter() - start, "megabytes": megabytes}))


if __name__ == "__main__":
    main()

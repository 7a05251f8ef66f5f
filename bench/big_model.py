"""Print the peak memory of quantizing the weights of a synthetic decoder that is too large for a single file.

usage: big_model.py QUANTIZE_MODEL [--gigabytes 3] [--bits B] [--folder DIR] [-- OPTIONS]

OPTIONS go to quantize-model, after `--mode weights`. With --bits, the job gets 8 samples of 256 tokens, and the
`--max-size` of that many bits for each weight. With --convert, the weights are int8 already, and `convert` loads and
saves them. Private memory leaves out the pages of mapped files. All files are deleted afterwards.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from multiprocessing import Process
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper

WIDTH, HIDDEN, VOCABULARY = 2048, 8192, 32000


class Writer:
    """Builds a graph whose matrices go straight to the data file."""

    def __init__(self, data: BinaryIO, quantized: bool) -> None:
        self.data, self.quantized = data, quantized
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def node(self, op: str, *inputs: str) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"]))
        return str(self.nodes[-1].output[0])

    def filled(self, shape: tuple[int, ...], value: float) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.full(shape, value, np.float32), name))
        return name

    def matrix(self, rows: int, columns: int) -> str:
        step = 1 / (64 * rows**0.5)
        integers = self.random.integers(-64, 65, (rows, columns), dtype=np.int8)
        content = (integers if self.quantized else integers * np.float32(step)).tobytes()
        tensor = TensorProto(name=f"c{len(self.constants)}", dims=[rows, columns], data_location=TensorProto.EXTERNAL)
        tensor.data_type = TensorProto.INT8 if self.quantized else TensorProto.FLOAT
        for key, value in {"location": "model.data", "offset": self.data.tell(), "length": len(content)}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(content)
        self.constants.append(tensor)
        return self.node("DequantizeLinear", tensor.name, self.filled((), step)) if self.quantized else tensor.name


def write_model(folder: Path, gigabytes: float, quantized: bool) -> None:
    with (folder / "model.data").open("wb") as data:
        graph = Writer(data, quantized)
        stream = graph.node("Gather", graph.matrix(VOCABULARY, WIDTH), "ids")
        while data.tell() < gigabytes * 1e9:
            normal = graph.node("LayerNormalization", stream, graph.filled((WIDTH,), 1))
            hidden = graph.node("Relu", graph.node("MatMul", normal, graph.matrix(WIDTH, HIDDEN)))
            stream = graph.node("Add", stream, graph.node("MatMul", hidden, graph.matrix(HIDDEN, WIDTH)))
    inputs = [helper.make_tensor_value_info("ids", TensorProto.INT64, ["batch", "tokens"])]
    outputs = [helper.make_tensor_value_info(stream, TensorProto.FLOAT, ["batch", "tokens", WIDTH])]
    whole = helper.make_graph(graph.nodes, "decoder", inputs, outputs, graph.constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def megabytes(folder: Path, pattern: str) -> float:
    return sum(path.stat().st_size for path in folder.glob(pattern)) / 1e6


def peak_private_megabytes(pid: int) -> float:
    """Watches what `ulimit -d` caps, until the process ends."""
    peak = 0
    while found := re.search(r"VmData:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
        peak = max(peak, int(found[1]))
        time.sleep(0.02)
    return peak * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("options", nargs="*")
    parser.add_argument("--gigabytes", type=float, default=3)
    parser.add_argument("--bits", type=float)
    parser.add_argument("--folder", help="where the files go: on a disk, not in memory")
    parser.add_argument("--convert", action="store_true")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        folder = Path(scratch)
        # In a process of its own, because a child's peak starts from its parent's.
        writer = Process(target=write_model, args=(folder, arguments.gigabytes, arguments.convert))
        writer.start()
        writer.join()
        if writer.exitcode:
            sys.exit("the model could not be written")
        files = [str(folder / "model.onnx"), "-o", str(folder / "out.onnx")]
        words = ["convert", *files, "--format", "qdq"] if arguments.convert else [*files, "--mode", "weights"]
        if arguments.bits:
            np.savez(folder / "ids.npz", ids=np.random.default_rng(0).integers(0, VOCABULARY, (8, 1, 256)))
            size = megabytes(folder, "model.*") * arguments.bits / 32
            words += ["--data", str(folder / "ids.npz"), "--max-size", str(size)]
        job = subprocess.Popen([arguments.program, *words, *arguments.options], stdout=subprocess.DEVNULL)
        private = peak_private_megabytes(job.pid)
        _, status, usage = os.wait4(job.pid, 0)
        if status:
            sys.exit("quantize-model failed")
        size, peak = megabytes(folder, "model.*"), usage.ru_maxrss * 1024 / 1e6
        print(f"model {size:.0f} MB, result {megabytes(folder, 'out.*'):.0f} MB")
        seconds = usage.ru_utime + usage.ru_stime
        print(f"peak memory {peak:.0f} MB ({peak / size:.2f} of the model), private {private:.0f} MB")
        print(f"CPU time {seconds:.1f} s")


if __name__ == "__main__":
    main()

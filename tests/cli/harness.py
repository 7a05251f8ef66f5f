"""Drives the program, and judges its files with onnx and ONNX Runtime."""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / os.environ.get("QFUSE_PROGRAM", "build/release/bin/quantize-model")
EXAMPLE = ROOT / "examples/fashion_mnist"
FORMATS = ["qdq", "qoperator", "fake-quant"]
FLOAT_PRODUCTS = ["Conv", "FusedConv", "NhwcFusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"]


def call(*words):
    """Leaves out the lines of progress, which come with the time."""
    done = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=300, check=False)
    done.stderr = re.sub(r"(?m)^progress: .*\n", "", done.stderr)
    return done


def report(*words):
    done = call(*words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def build(graph, weights=(), opset=18, constants=None):
    """A graph in ONNX's text syntax. Inputs named in `weights` get seeded values, those in `constants` these."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> {graph}')
    random = np.random.default_rng(0)
    for value in list(model.graph.input):
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        if value.name in weights:
            array = (random.normal(size=shape) / np.sqrt(max(np.prod(shape[1:]), 4))).astype(np.float32)
        elif constants and value.name in constants:
            array = constants[value.name]
        else:
            continue
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        model.graph.input.remove(value)
    return model


def random_samples(model, count=16):
    random = np.random.default_rng(1)
    shapes = {v.name: [dim.dim_value or 2 for dim in v.type.tensor_type.shape.dim] for v in model.graph.input}
    return {name: random.normal(size=[count, *shape]).astype(np.float32) for name, shape in shapes.items()}


def ort_session(path, optimize=True, save_to=None, unsigned_weights=False):
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(save_to or "")
    if unsigned_weights:
        options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def run_ort(path, samples, optimize=True, unsigned_weights=False):
    session = ort_session(path, optimize, unsigned_weights=unsigned_weights)
    feeds = [dict(zip(samples, map(np.asarray, row), strict=True)) for row in zip(*samples.values(), strict=True)]
    results = [session.run(None, feed) for feed in feeds]
    return {output.name: np.stack([result[i] for result in results]) for i, output in enumerate(session.get_outputs())}


def ops_in(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def ops_in_ort(path):
    """The ops that ONNX Runtime really executes."""
    optimized = path.with_suffix(".optimized.onnx")
    ort_session(path, save_to=optimized)
    return ops_in(optimized)


def sqnr_db(expected, actual):
    """The lowest over the outputs."""
    assert {name: a.shape for name, a in expected.items()} == {name: a.shape for name, a in actual.items()}
    powers = [
        (np.square(a, dtype=float).sum(), np.square(a.astype(float) - actual[n]).sum()) for n, a in expected.items()
    ]
    assert np.isfinite(powers).all()
    return min(10 * np.log10(signal / noise) if noise else np.inf for signal, noise in powers)


class Job:
    """A model and its samples, saved in a folder."""

    def __init__(self, folder, model, samples=None):
        self.folder, self.model, self.data = folder, folder / "model.onnx", folder / "data.npz"
        self.samples = random_samples(model) if samples is None else samples
        onnx.save(model, self.model)
        np.savez(self.data, **self.samples)

    def quantize(self, *options, name="out.onnx"):
        """Returns the path of a file that has passed the checker, and keeps the report."""
        self.report = report(self.model, "--data", self.data, "-o", self.folder / name, *options)
        onnx.checker.check_model(self.folder / name, full_check=True)
        return self.folder / name

    def run(self, path, *options):
        report("run", path, "--data", self.data, "-o", self.folder / "outputs.npz", *options)
        return dict(np.load(self.folder / "outputs.npz"))

    def quality(self, path):
        return sqnr_db(run_ort(self.model, self.samples), run_ort(path, self.samples))

    def executed_ops(self, path):
        return [
            node["op"] for node in report("bench", path, "--data", self.data, "--seconds", 0, "--profile")["profile"]
        ]

"""The openvino target in OpenVINO itself, held to the kernels that saturate."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from harness import Job, build, run_ort, sqnr_db
from test_targets import cnn_model

pytestmark = pytest.mark.full

RUN = """
import json, sys
import numpy as np
import openvino as ov
model, data, out = sys.argv[1:]
core, samples = ov.Core(), np.load(data)["x"]
network = core.read_model(model)
network.reshape(list(samples[0].shape))
compiled = core.compile_model(network, "CPU", {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"})
np.save(out, np.stack([compiled(sample)[0] for sample in samples]))
infos = [op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()]
products = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")
print(json.dumps([i["runtimePrecision"].astype(str) for i in infos if i["layerType"].astype(str) in products]))
"""

BRIGHT = """g (float[1,3,12,12] x, float w0, float w1, float w2, float w3) => (float[1,4,16,16] y) {
  first = Conv(x, w0)
  depthwise = Conv <group = 16> (first, w1)
  point = Conv(depthwise, w2)
  y = ConvTranspose <strides = [2,2]> (point, w3)
}"""


def run_openvino(job, path, isa):
    """Returns the outputs, and the precision of each product's kernel."""
    environment = os.environ | {"CI": "true", "ONEDNN_MAX_CPU_ISA": isa}  # CI turns telemetry off
    words = [sys.executable, "-c", RUN, path, job.data, job.folder / "y.npy"]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=True)
    return {"y": np.load(job.folder / "y.npy")}, json.loads(done.stdout)


def test_every_product_runs_on_integers(tmp_path):
    job = Job(tmp_path, cnn_model())
    outputs, precisions = run_openvino(job, job.quantize("--target", "openvino"), "AVX2")
    assert len(precisions) == 8
    assert set(precisions) <= {"u8", "i8"}
    assert sqnr_db(run_ort(job.model, job.samples), outputs) > 25


@pytest.mark.parametrize("isa", ["AVX2", "AVX512_CORE"])
def test_large_weights_on_bright_inputs_saturate_only_without_the_pair_rule(tmp_path, isa):
    random = np.random.default_rng(0)
    shapes = {"w0": (16, 3, 3, 3), "w1": (16, 1, 3, 3), "w2": (16, 16, 1, 1), "w3": (16, 4, 2, 2)}
    constants = {name: random.uniform(0.8, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    samples = {"x": random.uniform(0.7, 1, (8, 1, 3, 12, 12)).astype(np.float32)}
    job = Job(tmp_path, build(BRIGHT, constants=constants), samples)

    def agreement(*options):
        path = job.quantize("--target", "openvino", "--effort", "fast", *options)
        return sqnr_db(job.run(path), run_openvino(job, path, isa)[0])

    assert agreement() > 45
    assert agreement("--no-pair-rule") < 20

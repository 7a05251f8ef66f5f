"""The emulation of ONNX Runtime on a CPU without VNNI, against NumPy and against ONNX Runtime on an emulated CPU."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import Job, build, call, report, run_ort, sqnr_db
from onnxruntime import quantization as q
from test_compare_layers import constants, ort_static

MIXED = """g (float[2,3,9,9] x, float[16,3,3,3] w1, float[16] b1, float[16,1,3,3] w2, float[12,8,2,3] w3,
              float[20,240] w4, float[20] b4, float[20,9] w5) => (float[2,9] y) {
    [odd] a = Conv<pads=[1,0,1,2]>(x, w1, b1)   [depthwise] b = Conv<group=16, pads=[1,1,1,1]>(a, w2)
    [grouped] c = Conv<group=2, strides=[2,2], dilations=[2,1], pads=[0,1,0,1]>(b, w3)   f = Flatten(c)
    [gemm] d = Gemm<transB=1>(f, w4, b4)   t = Tanh(d)   [matmul] y = MatMul(t, w5) }"""
MIXED_WEIGHTS = ["w1", "b1", "w2", "w3", "w4", "b4", "w5"]
RUN_ONNX_RUNTIME = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
for path in sys.argv[2:]:
    session = onnxruntime.InferenceSession(path, options)
    numpy.save(path + ".npy", [session.run(None, {"x": x})[0] for x in numpy.load(sys.argv[1])["x"]])
"""


def saturation(job, path, *words):
    return report("compare", job.model, path, "--data", job.data, *words)["candidates"][0]["saturation"]


def test_a_matrix_product_saturates_as_numpy_says(tmp_path):
    job = Job(tmp_path, build("g (float[4,33] x, float[33,8] w) => (float[4,8] y) { y = MatMul(x, w) }", ["w"]))
    w = constants(job.model)["w"]
    scales = np.abs(w).max(0) / 127
    integers = np.round(w / scales).astype(np.int8)
    graph = """g (float[4,33] x, int8[33,8] w, float[8] ws) => (float[4,8] y) <float s = {0.02}, uint8 z = {150}> {
        i = QuantizeLinear(x, s, z)   d = DequantizeLinear(i, s, z)   wd = DequantizeLinear(w, ws)
        [product] y = MatMul(d, wd) }"""
    onnx.save(build(graph, constants={"w": integers, "ws": scales}), tmp_path / "q.onnx")
    stored = np.clip(np.round(job.samples["x"] / np.float32(0.02)) + 150, 0, 255)
    products = np.pad(stored[..., None] * integers, [(0, 0), (0, 0), (0, 1), (0, 0)])
    sums = np.clip(products[:, :, ::2] + products[:, :, 1::2], -32768, 32767).sum(2) - 150 * integers.sum(0)
    found = saturation(job, tmp_path / "q.onnx")
    wanted = sqnr_db(run_ort(job.model, job.samples), {"y": sums * 0.02 * scales})
    assert (found["products_at_risk"], found["saturated_products"]) == (1, ["product"])
    assert found["sqnr_db"] == pytest.approx(wanted, abs=0.001)
    assert found["sqnr_db"] < found["exact_sqnr_db"] - 5


def test_safe_files_pass_the_gate_and_others_do_not(tmp_path):
    job = Job(tmp_path, build(MIXED, MIXED_WEIGHTS))
    gate = ["--data", job.data, "--forbid-saturation", "--layer-samples", 0]
    assert call("compare", job.model, job.quantize(), *gate).returncode == 0
    for options in ({"reduce_range": True}, {"weight_type": q.QuantType.QUInt8}):
        assert call("compare", job.model, ort_static(job, **options), *gate).returncode == 0
    done = call("compare", job.model, ort_static(job), *gate)
    assert (done.returncode, "4 of its layers can saturate" in done.stderr) == (3, True)


@pytest.mark.full
def test_onnx_runtime_on_a_cpu_without_vnni_loses_just_as_much(tmp_path):
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs x86-64 and qemu-x86_64, from Debian's qemu-user")
    job = Job(tmp_path, build(MIXED, MIXED_WEIGHTS))
    forms = {"qdq": {}, "qoperator": {"quant_format": q.QuantFormat.QOperator}}
    forms["int8"] = {"activation_type": q.QuantType.QInt8}
    paths = [ort_static(job, **options).rename(tmp_path / f"{name}.onnx") for name, options in forms.items()]
    paths.append(tmp_path / "dynamic.onnx")
    q.quantize_dynamic(job.model, paths[-1], per_channel=True, op_types_to_quantize=["MatMul", "Gemm"])
    haswell = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", RUN_ONNX_RUNTIME, job.data, *paths]
    subprocess.run(haswell, check=True, capture_output=True)
    expected = run_ort(job.model, job.samples)
    for path in paths:
        found = saturation(job, path)
        assert found["sqnr_db"] == pytest.approx(sqnr_db(expected, {"y": np.load(f"{path}.npy")}), abs=0.01), path
        assert found["sqnr_db"] < found["exact_sqnr_db"] - 5

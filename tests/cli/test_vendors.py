"""Files for each target in its vendor's own compiler: the numbers, and inspect's prediction of the partition."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import Job, call, report, run_ort, sqnr_db
from image_graphs import image_graph
from op_forms import FORMS, form_graph
from random_graphs import random_graph
from test_shared_models import SHARED, samples_for

pytestmark = pytest.mark.full

WILD = SHARED / "data/wild"
# Only QNN has the CPU beside it, so for the others a job must refuse what cannot be rewritten.
REFUSED = {"openvino": {"Det", "GatherElements", "Resize antialiased"}, "tensorrt": {"Det", "Resize antialiased"}}
# The first fails in float too. For the second, QNN's provider leaves Transposes of its own to the CPU.
NOT_JUDGED = {("webgpu", "Resize antialiased"), ("qnn", "Add on six axes")}


class Compiler:
    def __init__(self, target):
        self.target, python, environment = target, sys.executable, os.environ | {"CI": "true"}  # no telemetry
        if target != "openvino":
            if "QFUSE_VENDORS" not in os.environ:
                pytest.skip("QFUSE_VENDORS is not set")
            folder = Path(os.environ["QFUSE_VENDORS"])
            python = folder / "vendors/bin/python"
        if target == "webgpu":
            environment |= {
                "VK_DRIVER_FILES": str(next((folder / "vulkan/share/vulkan/icd.d").glob("lvp*"))),
                "LD_LIBRARY_PATH": str(folder / "vulkan/lib"),
                "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
            }
        words = [python, Path(__file__).with_name("in_vendor.py"), target]
        self.process = subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )

    def load(self, path, data, count=2):
        print(json.dumps([str(path), str(data), count]), file=self.process.stdin, flush=True)
        facts = json.loads(self.process.stdout.readline())
        assert "error" not in facts, facts["error"]
        return facts

    def check(self, model, data, path, *options, slack=4, predicts=True, count=2):
        """Returns the compiler's facts about the job's file."""
        done = call(model, "--data", data, "-o", path, "--target", self.target, *options)
        assert done.returncode in (0, 3), done.stderr
        facts = self.load(path, data, count)
        if self.target == "tensorrt":
            return facts
        samples = {name: values[:count] for name, values in np.load(data).items()}
        expected = run_ort(model, samples, optimize=False)
        found = dict(zip(expected, np.load(f"{path}.npz").values(), strict=True))
        as_written = sqnr_db(expected, run_ort(path, samples, optimize=False))
        assert sqnr_db(expected, found) > min(as_written - slack, 30)
        if self.target == "qnn" and predicts:
            findings = report("inspect", path, "--target", "qnn")["findings"]
            named = sorted(finding["op"] for finding in findings if "on the CPU" in finding["reason"])
            assert named == [op for op in facts["on_cpu"] if not op.endswith("izeLinear")]
        return facts


@pytest.fixture(scope="module", params=["qnn", "openvino", "tensorrt", "webgpu"])
def compiler(request):
    compiler = Compiler(request.param)
    yield compiler
    compiler.process.communicate()


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_an_op_comes_out_right_or_is_refused(tmp_path, compiler, form):
    if (compiler.target, form) in NOT_JUDGED:
        pytest.skip("the runtime has a fault here that no file of ours changes")
    job, path = Job(tmp_path, form_graph(form)), tmp_path / "out.onnx"
    if form in REFUSED.get(compiler.target, ()):
        done = call(job.model, "--data", job.data, "-o", path, "--target", compiler.target)
        assert (done.returncode, form.split()[0] in done.stderr, path.exists()) == (4, True, False)
        return
    facts = compiler.check(job.model, job.data, path)
    if compiler.target == "webgpu":
        assert set(facts["on_cpu"]) <= set(compiler.load(job.model, job.data)["on_cpu"])


@pytest.mark.parametrize("compiler", ["qnn"], indirect=True)
@pytest.mark.parametrize("form", [form for form in FORMS if not form.startswith("Resize") or "twice" in form])
def test_each_form_in_16_bits(tmp_path, compiler, form):
    if ("qnn", form) in NOT_JUDGED:
        pytest.skip("the runtime has a fault here that no file of ours changes")
    job = Job(tmp_path, form_graph(form))
    compiler.check(job.model, job.data, tmp_path / "out.onnx", "--activations", "uint16")


@pytest.mark.parametrize("seed", range(40))
def test_random_image_models(tmp_path, compiler, seed):
    if (compiler.target, seed) == ("webgpu", 18):
        pytest.skip("WebGPU computes the float model wrongly")
    job = Job(tmp_path, image_graph(seed))
    compiler.check(job.model, job.data, tmp_path / "out.onnx", slack=6)


@pytest.mark.parametrize("compiler", ["qnn"], indirect=True)
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_with_volumes_and_control_flow(tmp_path, compiler, seed):
    job = Job(tmp_path, random_graph(seed))
    compiler.check(job.model, job.data, tmp_path / "out.onnx", slack=6, predicts=False)


@pytest.mark.parametrize("compiler", ["tensorrt"], indirect=True)
@pytest.mark.parametrize("options", ["--weights float8 --activations float8", "--weights float8", "--weights int4"])
@pytest.mark.parametrize("form", ["Conv depthwise", "MatMul and bias", "Gemm", "MatMul of 128 inputs"])
def test_tensorrt_builds_engines_of_float8_and_int4(tmp_path, compiler, form, options):
    job = Job(tmp_path, form_graph(form))
    assert compiler.check(job.model, job.data, tmp_path / "out.onnx", *options.split()) == {}


@pytest.mark.skipif(not WILD.exists(), reason=f"{WILD} is missing")
@pytest.mark.parametrize(
    "name", ["fastestdet", "magika", "mnist", "ppocr-cls", "selfie-segmentation", "ultraface-rfb320"]
)
def test_wild_models(tmp_path, monkeypatch, compiler, name):
    monkeypatch.syspath_prepend(SHARED / "yardstick")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    np.savez(tmp_path / "data.npz", **{key: values[:16] for key, values in samples_for(WILD / name, 16).items()})
    facts = compiler.check(WILD / name / "model.onnx", tmp_path / "data.npz", tmp_path / "out.onnx", slack=6, count=16)
    assert compiler.target != "qnn" or facts == {"partitions": 1, "on_cpu": []}

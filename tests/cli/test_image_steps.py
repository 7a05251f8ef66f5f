"""The executor's steps for image networks, against ONNX Runtime. QFUSE_IMAGE_GRAPHS=FIRST:END chooses the seeds."""

import os

import pytest
from harness import Job, build, random_samples, report, run_ort, sqnr_db
from image_graphs import image_graph
from test_random_graphs import isas  # noqa: F401
from test_targets import cnn_model

SEEDS = range(*map(int, os.environ.get("QFUSE_IMAGE_GRAPHS", "0:30").split(":")))


def job_for(folder, seed):
    model = image_graph(seed)
    return Job(folder, model, random_samples(model, 8))


@pytest.mark.parametrize("seed", SEEDS)
def test_floats_agree_on_every_instruction_set_and_any_threads(tmp_path, seed, isas):  # noqa: F811
    job = job_for(tmp_path, seed)
    expected = run_ort(job.model, job.samples, optimize=False)
    for isa in isas:
        alone = job.run(job.model, "--isa", isa, "--threads", 1)
        assert sqnr_db(expected, alone) > 100, isa
    assert (job.run(job.model, "--threads", 3)["y"] == alone["y"]).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_targets_file_computes_what_it_says(tmp_path, seed, isas):  # noqa: F811
    job = job_for(tmp_path, seed)
    path = job.quantize("--target", "qfuse", "--effort", "fast" if seed % 2 else "normal")
    exact, literal = run_ort(job.model, job.samples), run_ort(path, job.samples, optimize=False)
    # A near-tie that falls the other way moves later roundings too, but by far less than quantizing does.
    for isa in isas:
        assert sqnr_db(literal, job.run(path, "--isa", isa)) >= sqnr_db(exact, literal) + 5, isa


def test_all_between_two_layers_happens_in_the_first(tmp_path):
    graph = """g (float[1,8,12,12] x, float[24,8,1,1] a, float[24,1,3,3] b, float[24,24,1,1] c, float[24,24,1,1] d,
      float[8,24,1,1] e, float[8,4,2,2] f) => (float[1,4,24,24] y) {
      wide = Conv(x, a)  swish = HardSwish(wide)
      mixed = Conv <group = 24, pads = [1,1,1,1]> (swish, b)  gate = Sigmoid(mixed)  silu = Mul(mixed, gate)
      mean = GlobalAveragePool(silu)  squeezed = Conv(mean, c)  positive = Relu(squeezed)
      excited = Conv(positive, d)  share = HardSigmoid(excited)  scaled = Mul(silu, share)
      narrow = Conv(scaled, e)  sum = Add(narrow, x)
      up = ConvTranspose <strides = [2,2]> (sum, f)  y = Sigmoid(up)
    }"""
    job = Job(tmp_path, build(graph, weights="abcdef"))
    floats = [op for op in job.executed_ops(job.model) if op != "Transpose"]
    assert floats == ["Conv", "Conv", "GlobalAveragePool", "Conv", "Conv", "Conv", "Conv", "DepthToSpace"]
    steps = job.executed_ops(job.quantize("--target", "qfuse", "--effort", "fast"))
    assert set(steps) == {
        "Transpose",
        "QuantizeLinear",
        "ScaledConv",
        "QLinearConv",
        "GlobalAveragePool",
        "DepthToSpace",
    }
    assert steps.count("QuantizeLinear") == 2


def test_the_target_rounds_no_result_that_only_floats_read(tmp_path):
    job = Job(tmp_path, cnn_model())
    default = job.quality(job.quantize("--min-integer", 1))
    path = job.quantize("--target", "qfuse")
    assert (job.report["integer_share"], job.report["warnings"]) == (1, [])
    assert job.quality(path) > default
    audit = report("inspect", path, "--target", "qfuse")
    assert (audit["products"], audit["findings"]) == (8, [])
    floats = report("inspect", job.model, "--target", "qfuse")
    assert (floats["float_products"], {each["reason"] for each in floats["findings"]}) == (8, {"it is not quantized"})

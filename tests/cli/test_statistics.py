"""calibrate, --shard and --stats."""

import numpy as np
import onnx
import pytest
from harness import FORMATS, Job, build, call, ops_in, random_samples, report

CNN = """g (float[1,3,8,8] x, float[8,3,3,3] a, float[8,8,3,3] b, float[128,5] c) => (float[1,5] y) {
  p = Conv <pads = [1,1,1,1]> (x, a)
  r = Relu(p)
  m = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r)
  q = Conv <pads = [1,1,1,1]> (m, b)
  s = Sigmoid(q)
  t = Add(s, m)
  f = Flatten(t)
  y = MatMul(f, c)
}"""


@pytest.fixture
def job(tmp_path):
    model = build(CNN, "abc")
    growing = np.linspace(0.5, 2, 32, dtype=np.float32).reshape(-1, 1, 1, 1, 1)  # shards differ in their ranges
    return Job(tmp_path, model, {"x": random_samples(model, 32)["x"] * growing})


def calibrate(job, shard="0/1"):
    path = job.folder / f"{shard.replace('/', '-')}.stats"
    report("calibrate", job.model, "--data", job.data, "--shard", shard, "-o", path)
    return path


def quantize(job, files, *options):
    path = job.folder / "from-stats.onnx"
    job.report = report(job.model, "--stats", *files, "-o", path, *options)
    onnx.checker.check_model(path, full_check=True)
    return path


@pytest.mark.parametrize("method", ["auto", "minmax", "entropy"])
@pytest.mark.parametrize("shards", [("0/3", "1/3", "2/3"), ("3/3", "2/3", "1/3")])
def test_shards_give_the_unsharded_model(job, shards, method):
    whole = quantize(job, [calibrate(job)], "--method", method).read_bytes()
    assert quantize(job, [calibrate(job, shard) for shard in shards], "--method", method).read_bytes() == whole
    assert job.report["samples"] == 32
    assert job.report["outputs"] == []
    assert ["not measured" in warning for warning in job.report["warnings"]] == [True]


@pytest.mark.parametrize(
    "options",
    [
        *(f"--format {name}" for name in FORMATS),
        *(f"--exclude-op {op}" for op in ("Relu", "MaxPool", "Sigmoid", "Add", "Flatten", "MatMul")),
        "--relax q",
        "--activations int8 --symmetric",
        "--opset 11",
    ],
)
def test_one_file_serves_any_options(job, options):
    assert job.quality(quantize(job, [calibrate(job)], *options.split())) > 25


def test_options_that_change_the_graph(job):
    statistics = [calibrate(job)]
    assert job.quality(quantize(job, statistics, "--weights", "int4")) > 10
    quantize(job, statistics, "--integer-io")
    assert len(job.report["integer_ports"]) == 2


def test_ranges_are_those_of_the_data(job):
    model = onnx.load(quantize(job, [calibrate(job)], "--method", "minmax"))
    node = next(node for node in model.graph.node if node.input[0] == "x")
    scale = next(onnx.numpy_helper.to_array(each) for each in model.graph.initializer if each.name == node.input[1])
    assert scale == pytest.approx(np.ptp(job.samples["x"]) / 255, rel=0.01)


def test_missing_and_empty_shards(job):
    quantize(job, [calibrate(job, "0/40"), calibrate(job, "39/40")])
    assert job.report["samples"] == 1
    assert "The statistics hold only 2 of 40 shards." in job.report["warnings"]
    assert "found none" in call(job.model, "--stats", calibrate(job, "39/40"), "-o", job.folder / "o").stderr


def test_a_branch_that_no_sample_took_gets_a_form_that_needs_no_data(tmp_path):
    graph = """g (float[2,16] x, bool first, float[16,16] a, float[16,16] b) => (float[2,16] y) {
      y = If(first) <
        then_branch = t () => (float[2,16] u) { e = Exp(x)  u = MatMul(e, a) },
        else_branch = f () => (float[2,16] v) { n = Neg(x)  v = MatMul(n, b) }>
    }"""
    model = build(graph, "ab")
    job = Job(tmp_path, model, random_samples(model) | {"first": np.zeros(16, bool)})
    path = quantize(job, [calibrate(job)])
    assert job.report["quantized_products"] == 2
    assert ops_in(path)["If"] == 1
    assert job.quality(path) > 25
    job.samples["first"][:] = True
    assert job.quality(path) > 25


def test_refusals(job):
    good, output = calibrate(job, "0/2"), job.folder / "o.onnx"
    (job.folder / "other").mkdir()
    other = Job(job.folder / "other", build(CNN.replace("Sigmoid", "Tanh"), "abc"))
    content = good.read_bytes()
    files = {"cut": content[:-20], "flipped": content[:99] + b"\xff" + content[100:], "empty": b""}
    for name, changed in (files | {"newer": content[:16] + b"\x02" + content[17:]}).items():
        (job.folder / name).write_bytes(changed)
    for words, status, message in [
        ([calibrate(other)], 2, "another model"),
        ([good, calibrate(other)], 2, "another model"),
        ([good, good], 2, "twice"),
        ([job.model], 2, "expected statistics"),
        ([job.folder / "cut"], 2, "truncated"),
        ([job.folder / "flipped"], 2, "damaged"),
        ([job.folder / "empty"], 2, "found nothing"),
        ([job.folder / "newer"], 4, "version 2"),
        ([good, "--data", job.data], 2, "excludes"),
        ([good, "--min-sqnr", 30], 2, "needs data"),
        ([good, "--mode", "dynamic"], 2, "static"),
    ]:
        done = call(job.model, "--stats", *words, "-o", output)
        assert (done.returncode, message in done.stderr, output.exists()) == (status, True, False), done.stderr
    assert "would replace" in call(job.model, "--stats", good, "-o", good).stderr


@pytest.mark.parametrize("shard", ["3/2", "0/0", "1", "1/", "a/b", "1/2/3"])
def test_a_wrong_shard(job, shard):
    done = call("calibrate", job.model, "--data", job.data, "--shard", shard, "-o", job.folder / "s")
    assert (done.returncode, "--shard: expected I/N" in done.stderr) == (2, True)

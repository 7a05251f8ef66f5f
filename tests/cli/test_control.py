"""Rules for nodes and tensors, plans, and repeatability."""

import json

import numpy as np
import onnx
import pytest
from harness import EXAMPLE, FORMATS, Job, build, call, ops_in, ops_in_ort, report
from onnx import numpy_helper

CNN = """g (float[1,4,10,10] x, float[8,4,3,3] w1, float[8] b1, float[8,8,1,1] w2, float[8,8,3,3] w3, float[8,5] m,
            float[5] b) => (float[1,5] y) {
  [stem] c1 = Conv(x, w1, b1)
  [act] r1 = Relu(c1)
  ["block/a"] c2 = Conv(r1, w2)
  ["block/add"] s = Add(c2, r1)
  c3 = Conv(s, w3)
  p = GlobalAveragePool(c3)
  f = Flatten(p)
  [head] h = MatMul(f, m)
  [bias] y = Add(h, b)
}"""


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, build(CNN, ["w1", "b1", "w2", "w3", "m", "b"]))


def weights_of(path):
    """For each product: the type of its stored weight, the values, and the number of scales."""
    graph = onnx.load(path).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}
    found = {}
    for node in (node for node in graph.node if node.op_type in ("Conv", "Gemm")):
        names = producers[node.input[1]].input if node.input[1] in producers else [node.input[1]]
        values = constants[producers[names[0]].input[0] if names[0] in producers else names[0]]  # behind a Cast
        found[node.name] = (values.dtype.name, values, constants[names[1]].size if len(names) > 1 else 0)
    return found


def float_weights(path):
    return {name for name, (kind, _, _) in weights_of(path).items() if kind == "float32"}


def refusal(job, *options):
    done = call(job.model, "-o", job.folder / "refused.onnx", *options)
    assert done.returncode in (2, 4), done.stderr
    assert not (job.folder / "refused.onnx").exists()
    return done.stderr


def write(job, content, name="config.json"):
    (job.folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return job.folder / name


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--exclude", "stem", "--exclude", "c3"], {"stem", "c3"}),
        (["--exclude", "block/*"], {"block/a"}),
        (["--exclude-op", "MatMul"], {"head"}),
        (["--include", "st?m", "--include-op", "MatMul"], {"block/a", "c3"}),
        (["--exclude-op", "Conv", "--relax", "stem"], {"block/a", "c3"}),
    ],
)
def test_nodes_are_picked_by_name_pattern_or_op(job, options, expected):
    path = job.quantize(*options)
    assert float_weights(path) == expected
    assert expected <= {node["name"] for node in job.report["float_nodes"]}
    assert job.quality(path) > 25


def test_onnx_runtime_does_not_quantize_an_excluded_node_between_quantized_ones(job):
    assert ops_in_ort(job.quantize("--exclude", "block/a"))["QLinearConv"] == 2


def test_a_relaxed_node_keeps_integer_weights(job):
    path = job.quantize("--relax", "stem")
    assert not float_weights(path)
    assert ops_in_ort(path)["QLinearConv"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--exclude", "stemm"], 'no node is named "stemm"; did you mean "stem"?'),
        (["--relax", "nothing*"], 'matches "nothing*"'),
        (["--include-op", "conv"], 'did you mean "Conv"'),
        (["--exclude", "bias"], "folded into"),
        (["--min-integer", 2], "min-integer"),
        (["--max-growth", 0.1], "needs int4"),
        (["--max-drop", 1], "labels"),
        (["--min-sqnr", "nan"], "min-sqnr"),
        (["--block-size", 32], "--mode weights"),
        (["--weights", "int4", "--opset", 17], "21"),
        (["--mode", "dynamic", "--symmetric"], "static mode"),
    ],
)
def test_a_wrong_option_is_refused(job, options, message):
    assert message in refusal(job, "--data", job.data, *options)


def test_per_tensor_and_seven_bit_weights(job):
    path = job.quantize("--per-tensor-weights", "--seven-bit-weights")
    assert all(60 < abs(values).max() <= 63 and scales == 1 for _, values, scales in weights_of(path).values())
    assert job.quality(path) > 25


def test_a_config_sets_treatments_weights_and_ranges(job):
    config = {
        "version": 1,
        "nodes": [
            {"op": "Conv", "weights": "int4"},
            {"name": "stem", "weights": "uint8"},
            {"name": "head", "treatment": "dynamic"},
        ],
        "tensors": {"c1": {"min": 0, "max": 5.1}},
    }
    path = job.quantize("--config", write(job, "\ufeff// a comment\r\n" + json.dumps(config)))
    assert [kind for kind, _, _ in weights_of(path).values()] == ["uint8", "int4", "int4"]
    assert ops_in(path)["MatMulInteger"] == 1
    scale = next(tensor for tensor in onnx.load(path).graph.initializer if tensor.name == "c1_scale")
    assert numpy_helper.to_array(scale) == pytest.approx(0.02)
    assert job.quality(path) > 15


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "parse error"),
        ({}, '"version" is missing'),
        ({"version": 2}, "reads up to 1"),
        ({"version": 1, "node": []}, 'did you mean "nodes"'),
        ('{"version": 1, "nodes": [], "nodes": []}', "stands twice"),
        ({"version": 1, "nodes": [{"name": "stem"}]}, 'nodes[0]: expected "treatment", "weights" or'),
        ({"version": 1, "nodes": [{"name": "stem", "op": "Conv", "weights": "int8"}]}, "found 2"),
        ({"version": 1, "nodes": [{"name": "stem", "treatment": "float"}]}, "one of integer, dynamic"),
        ({"version": 1, "nodes": [{"name": "stem", "treatment": "dynamic"}]}, 'Conv "stem" cannot be dynamic'),
        ({"version": 1, "nodes": [{"name": "act", "weights": "int4"}]}, "no node with a weight"),
        ({"version": 1, "tensors": {"r2": {"min": 0, "max": 1}}}, 'no quantized activation is named "r2"'),
        ({"version": 1, "tensors": {"r1": {"min": 1, "max": 0}}}, "min under its max"),
        ({"version": 1, "tensors": {"r1": {"min": "0", "max": 1}}}, '"min": expected'),
    ],
)
def test_a_wrong_config_is_refused(job, content, message):
    assert message in refusal(job, "--data", job.data, "--config", write(job, content))


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--effort", "fast", "--reduce-range"],
        ["--weights", "int4", "--relax", "stem"],
        ["--mode", "weights", "--weights", "int4", "--block-size", 16],
        ["--mode", "dynamic"],
        ["--opset", 11, "--integer-io"],
    ],
)
@pytest.mark.parametrize("form", FORMATS[:2])
def test_a_plan_gives_the_same_bytes_without_data(job, options, form):
    first = job.quantize(*options, "--format", form, "--save-plan", job.folder / "plan.json")
    found = report(job.model, "--plan", job.folder / "plan.json", "--format", form, "-o", job.folder / "again.onnx")
    assert (job.folder / "again.onnx").read_bytes() == first.read_bytes()
    assert found["measured_samples"] == 0


def test_an_edited_plan_is_followed(job):
    job.quantize("--save-plan", job.folder / "plan.json")
    plan = json.loads((job.folder / "plan.json").read_text())
    plan["nodes"]["stem"]["treatment"] = "excluded"
    plan["nodes"]["c3"]["weights"] = "int4"
    plan["activations"]["r1"]["scale"] = 0.03125
    path = job.folder / "edited.onnx"
    report(job.model, "--plan", write(job, plan, "plan.json"), "-o", path)
    assert [kind for kind, _, _ in weights_of(path).values()] == ["float32", "int8", "int4", "int8"]
    assert any(np.array_equal(numpy_helper.to_array(t), 0.03125) for t in onnx.load(path).graph.initializer)
    assert job.quality(path) > 15


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda plan: plan.update(model="0"), "made for another model"),
        (lambda plan: plan["nodes"].update(nobody={}), 'no node is named "nobody"'),
        (lambda plan: plan["activations"].pop("x"), '"x" is to be quantized'),
        (lambda plan: plan["activations"]["x"].update(scale=0), "a positive number"),
        (lambda plan: plan["activations"]["x"].update(zero_point=256), "0 to 255"),
        (lambda plan: plan["weights"]["stem"]["integers"].update(shape=[2**35]), "as many values"),
        (lambda plan: plan["weights"].update(stem=plan["weights"]["c3"]), "does not fit"),
    ],
)
def test_a_wrong_plan_is_refused(job, edit, message):
    job.quantize("--effort", "fast", "--save-plan", job.folder / "plan.json")
    plan = json.loads((job.folder / "plan.json").read_text())
    edit(plan)
    assert message in refusal(job, "--plan", write(job, plan, "plan.json"))


def test_a_plan_takes_no_other_decisions_and_replaces_no_file_of_the_job(job):
    assert "--effort cannot be used with --plan" in refusal(job, "--plan", "plan.json", "--effort", "fast")
    assert "would replace" in refusal(job, "--save-plan", job.folder / "refused.onnx")


@pytest.mark.parametrize("options", [[], ["--weights", "int4", "--effort", "best"], ["--min-sqnr", 46]])
def test_the_bytes_do_not_depend_on_the_thread_count(tmp_path, options):
    results = set()
    for threads in (1, 2, 3):
        data = ["--data", EXAMPLE / "calib.npz", "--samples", 24]
        done = call(EXAMPLE / "model.onnx", *data, "-o", tmp_path / "out.onnx", "--threads", threads, *options)
        assert done.returncode in (0, 3), done.stderr
        results.add((tmp_path / "out.onnx").read_bytes())
    assert len(results) == 1

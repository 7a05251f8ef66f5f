"""A model means the same after its opset is raised: to 13 on loading, and to 21 for blocks of weights."""

import numpy as np
import pytest
from capped import assert_bad, call_capped
from harness import Job, build, report, run_ort

SHAPE = "float[1,4,3,5]"
SHRINK = "s = Constant<value=float[4]{1,1,0.7,0.7}>()"
PLACES = "int64[1,1,1,2] i = {3,1}, float[1,1,1,2] u = {7,8}"
REGIONS = "float[1,4] r = {0.2,0.4,3.5,1.8}, int64[1] b = {0}"
BRANCH = "t () => (float[1,1,3,5] a) { a = ReduceSum<axes=[1]>(x) }"
OTHER_BRANCH = "e () => (float[1,1,3,5] b) { b = ReduceMax<axes=[1]>(x) }"

NODES = [
    (7, "", "y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)"),
    (7, "float[4] s = {1,2,3,4}", "y = BatchNormalization<spatial=1>(x, s, s, s, s)"),
    (9, "", "y = Slice<starts=[1,0], ends=[3,-1], axes=[1,3]>(x)"),
    (9, "", "y = Slice<starts=[0,1], ends=[1,3]>(x)"),
    (9, "", "y, i = TopK<k=2>(x)"),
    (9, PLACES, "y = Scatter<axis=3>(x, i, u)"),
    (10, "", f"{SHRINK}  y = Resize(x, s)"),
    (10, "", "y = Clip<max=0.5>(x)"),
    (10, "", "h = Cast<to=11>(x)  c = Pad<pads=[0,0,1,0,0,0,0,2], value=1.5>(h)  y = Cast<to=1>(c)"),
    (10, "", "h = Cast<to=10>(x)  s = Sign(h)  c = Clip<min=-0.5, max=0.25>(s)  y = Cast<to=1>(c)"),
    (10, "", 'y = Pad<pads=[0,0,1,0,0,0,0,2], mode="edge">(x)'),
    (10, "", "y = Dropout<ratio=0.3>(x)"),
    (11, "", "y = Softmax(x)"),
    (11, "", "y = LogSoftmax<axis=-2>(x)"),
    (11, "", "y = Softmax<axis=3>(x)"),
    (11, "", "y = Hardmax<axis=2>(x)"),
    (11, "", "a, y = Split<axis=1, split=[1,3]>(x)"),
    (11, "", "a, y = Split<axis=1>(x)"),
    (11, "", "a = Squeeze<axes=[0]>(x)  y = Unsqueeze<axes=[-1]>(a)"),
    (11, "", "a = ReduceSumSquare<axes=[1]>(x)  b = ReduceSum<axes=[2]>(a)  y = ReduceMean<axes=[3]>(b)"),
    (13, "", "a = ReduceL1<axes=[1], keepdims=0>(x)  y = ReduceLogSum(a)"),
    (11, "bool c = {1}", f"y = If(c) <then_branch = {BRANCH}, else_branch = {OTHER_BRANCH}>"),
    (13, REGIONS, "y = RoiAlign<output_height=2, output_width=2>(x, r, b)"),
    (16, "float[1,1,2,2] g = {0.1,0.3,-0.5,0.7}", 'y = GridSample<mode="bicubic">(x, g)'),
    (17, "int64[1] a = {4}", "s = Unsqueeze(x, a)  y = DFT(s)"),
    (18, "float[2] s = {2,3}, float[2] b = {1,-1}", "y = GroupNormalization<num_groups=2>(x, s, b)"),
]


def job_of(folder, opset, constants, nodes):
    return Job(folder, build(f"g ({SHAPE} x) => (y) <{constants}> {{ {nodes} }}", opset=opset))


@pytest.mark.parametrize(("opset", "constants", "nodes"), NODES)
def test_a_raised_node_gives_what_onnx_runtime_gives_for_the_old_one(tmp_path, opset, constants, nodes):
    job = job_of(tmp_path, opset, constants, nodes)
    expected, raised = run_ort(job.model, job.samples)["y"], tmp_path / "raised.onnx"
    assert report(job.model, "--mode", "weights", "--weights", "int4", "-o", raised)["opset"] == 21
    for actual in (job.run(job.model), job.run(raised), run_ort(raised, job.samples)):
        np.testing.assert_allclose(actual["y"], expected, atol=1e-4)


CHANNELS = np.float32([1, 2, 3, 4]).reshape(4, 1, 1)


@pytest.mark.parametrize(
    ("opset", "nodes", "function"),
    [
        (6, "y = Add<broadcast=1, axis=1>(x, c)", lambda x: x + CHANNELS),
        (6, "y = Mul<broadcast=1, axis=1>(x, m)", lambda x: x * np.arange(12).reshape(4, 3, 1)),
        (6, "b = Less<broadcast=1, axis=1>(x, c)  y = Cast<to=1>(b)", lambda x: x < CHANNELS),
        (6, "y = PRelu(x, c)", lambda x: np.where(x < 0, x * CHANNELS, x)),
        (6, "y = Upsample<height_scale=2.0, width_scale=1.0>(x)", lambda x: x.repeat(2, axis=-2)),
        (4, "r = Relu<consumed_inputs=[0]>(x)  y = Reshape<shape=[6,10]>(r)", lambda x: x.clip(0).reshape(-1, 6, 10)),
        (3, "y = Concat(x, x)", lambda x: np.concatenate([x, x], axis=2)),
    ],
)
def test_opsets_that_onnx_runtime_does_not_load(tmp_path, opset, nodes, function):
    job = job_of(tmp_path, opset, "float[4] c = {1,2,3,4}, float[4,3] m = {0,1,2,3,4,5,6,7,8,9,10,11}", nodes)
    np.testing.assert_allclose(job.run(job.model)["y"], function(job.samples["x"]), rtol=1e-6)


@pytest.mark.parametrize(
    ("opset", "nodes", "message"),
    [
        (6, "y = Dropout<is_test=0>(x)", "training mode"),
        (6, "y = Add<broadcast=1, axis=3>(x, x)", "do not fit from axis 3"),
        (7, "y = BatchNormalization<spatial=0>(x, x, x, x, x)", "for each pixel"),
        (8, "y = ImageScaler(x)", "does not exist"),
        (1, "y = Pad<paddings=[0,0,0,0,0,0,0,0]>(x)", "Pad"),
    ],
)
def test_a_node_without_a_newer_form_is_refused(tmp_path, opset, nodes, message):
    done = call_capped("inspect", job_of(tmp_path, opset, "", nodes).model)
    assert done.returncode == 4
    assert f"from opset {opset} to 13" in done.stderr
    assert message in done.stderr


def test_an_old_model_with_an_empty_operand_is_refused_like_a_new_one(tmp_path):
    job = job_of(tmp_path, 11, "float[0] d = {}, float[2] v = {0,1}", "y = OneHot(x, d, v)")
    assert_bad(["run", job.model, "--data", job.data, "-o", tmp_path / "out.npz"], "OneHot")


def with_function(folder, opset, body):
    function = f'<domain: "f", opset_import: ["" : {opset}]> F (p) => (q) {{ {body} }}'
    model = build(f"g ({SHAPE} x) => ({SHAPE} y) {{ a = Abs(x)  b = f.F(a)  y = Neg(b) }} {function}")
    model.opset_import.add(domain="f", version=1)
    return Job(folder, model)


@pytest.mark.parametrize("opset", [11, 20])
def test_a_function_of_another_opset_is_inlined_if_its_ops_are_the_same(tmp_path, opset):
    job = with_function(tmp_path, opset, "q = Add(p, p)")
    np.testing.assert_array_equal(job.run(job.model)["y"], -2 * abs(job.samples["x"]))


def test_a_function_whose_op_has_changed_since_its_opset_is_refused(tmp_path):
    done = call_capped("inspect", with_function(tmp_path, 11, "q = Softmax(p)").model)
    assert done.returncode == 4
    assert 'the function "F": Softmax "q"' in done.stderr


def test_a_model_with_an_input_of_no_element_type_is_not_lowered(tmp_path):
    model = build(f"g ({SHAPE} x) => (bool y) {{ y = OptionalHasElement(x) }}")
    job = Job(tmp_path, model)
    model.graph.input[0].type.tensor_type.elem_type = 0
    job.model.write_bytes(model.SerializeToString())
    done = call_capped(job.model, "--opset", 17, "-o", tmp_path / "out.onnx")
    assert done.returncode == 4
    assert "from opset 18 to 17" in done.stderr

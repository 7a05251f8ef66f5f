"""Broken models get exit status 2 and a message that names the place."""

import numpy as np
import onnx
import pytest
from capped import assert_bad, call_capped, commands
from harness import Job, build

PRODUCT = "g (float[1,32] x, float[32,32] w) => (float[1,32] y) { m = MatMul(x, w)  y = Relu(m) }"
X = {"x": np.ones([2, 1, 32], np.float32)}


def truncate(model):
    return model.SerializeToString()[:-100]


def make_cycle(model):
    model.graph.node[0].input[0] = "y"


def dangle(model):
    model.graph.node[1].input[0] = "nowhere"


def add_attribute(model):
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("slope", 1))


def set_dims(*dims):
    def change(model):
        model.graph.initializer[0].dims[:] = dims

    return change


def declare(length):
    def change(model):
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = length

    return change


def poison(model):
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:-4] + np.float32("nan").tobytes()


def add_quantizer(scale):
    def change(model):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(scale), "s"))
        model.graph.node[1].input[0] = "d"
        model.graph.node.append(onnx.helper.make_node("QuantizeLinear", ["m", "s"], ["q"]))
        model.graph.node.append(onnx.helper.make_node("DequantizeLinear", ["q", "s"], ["d"]))

    return change


def mismatch_zero_point(model):
    operands = {"i": np.ones([32, 32], np.int32), "s": np.float32(1), "z": np.int8(0)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in operands.items())
    model.graph.node[0].input[1] = "d"
    model.graph.node.append(onnx.helper.make_node("DequantizeLinear", list(operands), ["d"]))


@pytest.mark.parametrize(
    ("change", "messages"),
    [
        (truncate, ["truncated"]),
        (make_cycle, ['MatMul "m"', "cycle"]),
        (dangle, ['Relu "y"', '"nowhere"']),
        (add_attribute, ['Relu "y"', "slope"]),
        (set_dims(1 << 15, 1 << 15), ['initializer "w"', "found 4096"]),
        (set_dims(-32, -32), ['initializer "w"', "negative"]),
        (set_dims(1 << 62, 4), ['initializer "w"', "too large"]),
        (declare(-7), ['input "x"', "negative"]),
        (declare(1 << 62), ['input "x"', "too large"]),
        (poison, ['MatMul "m"', '"w" holds NaN']),
        (add_quantizer(0), ['QuantizeLinear "q"', "positive, finite scale, found 0"]),
        (add_quantizer(-1), ['QuantizeLinear "q"', "found -1"]),
        (add_quantizer("inf"), ['QuantizeLinear "q"', "found inf"]),
        (mismatch_zero_point, ['DequantizeLinear "d"', "the zero point is int8, but the values are int32"]),
    ],
)
def test_every_command_refuses_a_broken_model(tmp_path, change, messages):
    model = build(PRODUCT, weights="w")
    job = Job(tmp_path, model, X)
    job.model.write_bytes(change(model) or model.SerializeToString())
    for words in commands(job):
        assert_bad(words, str(job.model), *messages)
    assert not (tmp_path / "out").exists()


def test_every_command_that_runs_refuses_an_index_out_of_range(tmp_path):
    graph = "g (int64[1] i, float[4,32] t, float[32,32] w) => (float[1,32] y) { r = Gather(t, i)  y = MatMul(r, w) }"
    job = Job(tmp_path, build(graph, weights="tw"), {"i": np.int64([[4], [4]])})
    for words in commands(job, runs_only=True):
        assert_bad(words, 'Gather "r"', "index 4 is out of range")


BIG = 2**63 - 1

# Kinds of fault that reading the code and fuzzing found. x is float[1,1,2,2], and holds ones.
FAULTS = [
    (18, "", "y = qfuse.Table(x, x)", "reserved"),
    (18, "", "y = com.microsoft.QLinearAdd(x)", "input 1 is missing"),
    (18, "", "y = Concat<axis=0>(x, , x)", "input 1 is missing"),
    (18, "", "y = MaxPool<kernel_shape=[1,1], strides=[0,1]>(x)", "expected strides from 1"),
    (23, "", "y = Attention<q_num_heads=1, kv_num_heads=0>(x, x, x)", "expected kv_num_heads from 1"),
    (18, "int64 n = {0}", "s = SplitToSequence(x, n)  y = ConcatFromSequence<axis=0>(s)", "the length 0"),
    (18, "int64[2] a = {2,2}, int64[2] b = {0,1}", "y = Col2Im(x, a, b)", "the length 0"),
    (21, "float s = {2}, uint8[3] z = {1,2,3}", "y = QuantizeLinear<block_size=5>(x, s, z)", "for blocks of 5"),
    (18, "float[0] d = {}, float[2] v = {0,1}", "y = OneHot(x, d, v)", "OneHot"),
    (18, "float[1,1,1] w = {1}", "y = Conv(x, w)", "axes"),
    (18, "int64[1] n = {30000000000}", "s = ConstantOfShape<value=int64[1]{1}>(n)  y = Expand(x, s)", "axes"),
    (18, "", "s = SequenceConstruct(x)  y = Concat<axis=0>(s, s)", "found a sequence"),
    (18, "", "s = SequenceConstruct(x)  y = SequenceConstruct(s, s)", "found a sequence"),
    (18, f"int64[8] p = {{0,0,0,{BIG},0,0,0,{BIG}}}", "y = Pad(x, p)", "out of range"),
    (18, "", f"y = Conv<pads=[0,0,0,{BIG}]>(x, x)", "expected pads from"),
    (18, "int64[2] a = {1,1}", "y = Slice(x, a, a, a)", "named twice"),
    (18, "", f"y = ConvTranspose<output_padding=[{BIG},0]>(x, x)", "too large"),
    (18, "", "a = Sub(x, x)  s = ReduceMax<keepdims=0>(a)  y = QuantizeLinear(x, s)", "positive, finite scale"),
]


@pytest.mark.parametrize(("opset", "constants", "nodes", "message"), FAULTS)
def test_a_wrong_node(tmp_path, opset, constants, nodes, message):
    model = build(f"g (float[1,1,2,2] x) => (y) <{constants}> {{ {nodes} }}", opset=opset)
    model.opset_import.add(domain="qfuse", version=1)
    job = Job(tmp_path, model, {"x": np.ones([1, 1, 1, 2, 2], np.float32)})
    assert_bad(["run", job.model, "--data", job.data, "-o", tmp_path / "out.npz"], message)


def test_a_clip_of_another_type_than_its_integers_is_not_converted(tmp_path):
    nodes = "q = QuantizeLinear(x, s, z)  c = Clip(q, low)  y = DequantizeLinear(c, s, z)"
    model = build(f"g (float[4] x) => (float[4] y) <float s = {{1}}, int8 z = {{0}}, int32 low = {{3}}> {{ {nodes} }}")
    job = Job(tmp_path, model)
    assert_bad(["convert", job.model, "--target", "onnxruntime", "-o", tmp_path / "out.onnx"], "int32")


def test_a_mapped_body_must_fit_its_node(tmp_path):
    body = "b (float[1] p, float[1] q) => (float[1] r) { r = Add(p, q) }"
    model = build(f"g (float[1] x) => (y) {{ s = SequenceConstruct(x)  y = SequenceMap(s) <body = {body}> }}")
    job = Job(tmp_path, model)
    assert_bad(["run", job.model, "--data", job.data, "-o", tmp_path / "out.npz"], 'SequenceMap "y"')


def test_mapped_sequences_must_be_of_one_length(tmp_path):
    body = "b (float[1] p, float[1] q) => (float[1] r) { r = Add(p, q) }"
    nodes = f"s = SequenceConstruct(x, x)  t = SequenceConstruct(x)  y = SequenceMap(s, t) <body = {body}>"
    job = Job(tmp_path, build(f"g (float[1] x) => (y) {{ {nodes} }}"))
    assert_bad(
        ["run", job.model, "--data", job.data, "-o", tmp_path / "out.npz"], 'SequenceMap "y"', "differ in length"
    )


@pytest.mark.parametrize(
    ("node", "found"), [("Optional <type = float[1]> ()", "an empty optional"), ("SequenceConstruct(t)", "a sequence")]
)
def test_an_output_that_is_no_tensor_cannot_be_measured(tmp_path, node, found):
    job = Job(
        tmp_path, build(f"g (float[1,8] x, float[8,8] w) => (float[1,8] t, y) {{ t = MatMul(x, w)  y = {node} }}", "w")
    )
    assert_bad([job.model, "--data", job.data, "-o", tmp_path / "out.onnx"], found)


def test_a_sequence_without_a_declared_type_can_be_mapped(tmp_path):
    body = "b (float[1] p) => (float[1] r) { r = Neg(p) }"
    nodes = f"s = SequenceConstruct(x, x)  m = SequenceMap(s) <body = {body}>  y = ConcatFromSequence<axis=0>(m)"
    job = Job(tmp_path, build(f"g (float[1] x) => (float[2] y) {{ {nodes} }}"), {"x": np.float32([[3]])})
    assert job.run(job.model)["y"].tolist() == [[-3, -3]]


def test_inference_survives_an_input_of_unknown_type(tmp_path):
    model = build("g (float[2,2] x) => (y) { u = com.microsoft.Unknown(x)  y = EyeLike<dtype=1>(u) }")
    assert call_capped("inspect", Job(tmp_path, model).model).returncode == 0


def test_any_byte_but_zero_is_true(tmp_path):
    odd = np.uint8([0, 1, 2, 255]).view(bool)
    model = build("g (bool[4] x, bool[4] c) => (bool[4] y) { n = Not(x)  y = Xor(n, c) }", constants={"c": odd[::-1]})
    job = Job(tmp_path, model, {"x": odd[None]})
    assert job.run(job.model)["y"].view(np.uint8).tolist() == [[0, 1, 1, 0]]


@pytest.fixture
def external(tmp_path):
    (tmp_path / "home").mkdir()
    job = Job(tmp_path / "home", build(PRODUCT, weights="w"), X)
    onnx.save(onnx.load(job.model), job.model, save_as_external_data=True, location="w.bin")
    return job


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../home/w.bin", "must lie in the model's folder"),
        ("location", "sub/../w.bin", "must lie in the model's folder"),
        ("location", "{folder}/w.bin", "must lie in the model's folder"),
        ("location", "absent.bin", "No such file"),
        ("location", ".", "found a folder"),
        ("offset", "1", "the file has 4096"),
        ("offset", str(2**64 - 1), "the file has 4096"),
        ("offset", "-4", "no number"),
        ("length", "8", "needs 4096 bytes"),
    ],
)
def test_wrong_external_data(external, key, value, message):
    model = onnx.load(external.model, load_external_data=False)
    entry = next(each for each in model.graph.initializer[0].external_data if each.key == key)
    entry.value = value.format(folder=external.folder)
    external.model.write_bytes(model.SerializeToString())
    assert_bad(["inspect", external.model], 'initializer "w"', message)


def test_a_link_cannot_lead_out_of_the_folder(external, tmp_path):
    (external.folder / "w.bin").rename(tmp_path / "private")
    (external.folder / "w.bin").symlink_to("../private")
    assert_bad(["inspect", external.model], 'initializer "w"', "is a link to")


@pytest.mark.parametrize(("links", "store"), [("snapshots/0123", "blobs"), ("any/where", "store")])
def test_a_model_whose_files_are_links_loads(external, tmp_path, links, store):
    expected = external.run(external.model)["y"]
    for folder in (links, store):
        (tmp_path / folder).mkdir(parents=True)
    for name, blob in [("model.onnx", "aa"), ("w.bin", "bb")]:
        (external.folder / name).rename(tmp_path / store / blob)
        (tmp_path / links / name).symlink_to(f"../../{store}/{blob}")
    assert np.array_equal(external.run(tmp_path / links / "model.onnx")["y"], expected)
    assert call_capped(tmp_path / links / "model.onnx", "-o", tmp_path / "out.onnx").returncode == 0

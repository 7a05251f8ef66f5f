"""What `compare` says about layers, on files from qfuse and from ONNX Runtime's quantizer."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import PROGRAM, ROOT, Job, build, random_samples, report, run_ort, sqnr_db
from onnxruntime import quantization as q

CNN = """g (float[1,4,12,12] x, float[16,4,3,3] w1, float[16] b1, float[16,16,3,3] w2, float[16] b2, float[16,10] w3)
    => (float[1,10] y) {
    [first] c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)   r1 = Relu(c1)
    [second] c2 = Conv<pads=[1,1,1,1]>(r1, w2, b2)   r2 = Relu(c2)   [sum] s = Add(r1, r2)
    [pool] p = MaxPool<kernel_shape=[12,12]>(s)   f = Flatten(p)   [head] y = MatMul(f, w3) }"""
CNN_WEIGHTS = ["w1", "b1", "w2", "b2", "w3"]
MLP = """g (float[8,64] x, float[64,64] w1, float[64] b, float[64,32] w2) => (float[8,32] y) {
    [up] h = MatMul(x, w1)   a = Add(h, b)   t = Tanh(a)   [down] y = MatMul(t, w2) }"""


class Reader(q.CalibrationDataReader):
    def __init__(self, samples):
        self.feeds = (dict(zip(samples, row, strict=True)) for row in zip(*samples.values(), strict=True))

    def get_next(self):
        return next(self.feeds, None)


def ort_static(job, source=None, **options):
    options = {"per_channel": True, "activation_type": q.QuantType.QUInt8} | options
    q.quantize_static(source or job.model, job.folder / "ort.onnx", Reader(job.samples), **options)
    return job.folder / "ort.onnx"


def judged(job, path, *words):
    found = report("compare", job.model, path, "--data", job.data, *words)["candidates"][0]
    assert found["warnings"] == []
    return found


def by_name(found):
    return {layer["name"]: layer for layer in found["layers"]}


def constants(path):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def edited(path, target, **changes):
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.name in changes:
            array = onnx.numpy_helper.to_array(tensor)
            tensor.CopyFrom(onnx.numpy_helper.from_array(changes[tensor.name](array).astype(array.dtype), tensor.name))
    onnx.save(model, target)
    return target


def without_names(path):
    model, names = onnx.load(path), {}
    ports = {value.name for value in [*model.graph.input, *model.graph.output]} | {""}
    for tensor in model.graph.initializer:
        tensor.name = names.setdefault(tensor.name, f"v{len(names)}")
    for node in model.graph.node:
        node.name = ""
        for values in (node.input, node.output):
            values[:] = [name if name in ports else names.setdefault(name, f"v{len(names)}") for name in values]
    del model.graph.value_info[:]
    onnx.save(model, path)
    return path


def db(want, got):
    return sqnr_db({"": want}, {"": got})


def test_a_layers_figures_are_numpys(tmp_path):
    graph = """g (float[8,64] x, float[64,32] w, float[32,8] v) => (float[8,8] y) {
        [product] h = MatMul(x, w)   r = Relu(h)   y = MatMul(r, v) }"""
    job = Job(tmp_path, build(graph, ["w", "v"]))
    x, w, v = job.samples["x"], constants(job.model)["w"], constants(job.model)["v"]
    integers, step = np.round(w / 0.01).astype(np.int8), np.float32(1.5 / 255)
    rounded = """g (float[8,64] x, int8[64,32] w, float[32,8] v) => (float[8,8] y)
        <float xs = {0.03}, uint8 xz = {128}, float ws = {0.01}, float s = {0.005882353}, uint8 z = {0}> {
        xq = QuantizeLinear(x, xs, xz)   xd = DequantizeLinear(xq, xs, xz)   wd = DequantizeLinear(w, ws)
        r = MatMul(xd, wd)   rq = QuantizeLinear(r, s, z)   rd = DequantizeLinear(rq, s, z)   y = MatMul(rd, v) }"""
    onnx.save(build(rounded, constants={"w": integers, "v": v}), tmp_path / "rounded.onnx")
    first, layer = judged(job, tmp_path / "rounded.onnx")["layers"]

    def pair(values):
        return np.clip(np.round(values / step), 0, 255) * step

    exact, wd, xd = np.maximum(x @ w, 0), integers * 0.01, np.clip(np.round(x / 0.03), -128, 127) * 0.03
    assert (first["op"], first["local_sqnr_db"]) == ("Input", pytest.approx(db(x, xd), abs=0.01))
    assert (layer["name"], layer["tensor"], layer["quantized_tensor"], layer["rank"]) == ("product", "r", "rq", 1)
    wanted = {
        "weight_sqnr_db": db(w, wd),
        "local_sqnr_db": db(exact, pair(x @ wd)),
        "accumulated_sqnr_db": db(exact, pair(xd @ wd)),
        "weights_alone_sqnr_db": db(exact @ v, np.maximum(x @ wd, 0) @ v),
        "rounding_alone_sqnr_db": db(exact @ v, pair(exact) @ v),
    }
    assert {key: layer[key] for key in wanted} == pytest.approx(wanted, abs=0.01)
    clipped = 100 * np.mean(exact > 1.5 + step / 2)
    assert layer["range"] == pytest.approx({"min": 0, "max": 1.5, "clipped_percent": clipped}, abs=0.03)


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize("form", ["qdq", "qoperator", "fake-quant", "ort-qdq", "ort-qoperator", "ort-int8"])
def test_layers_are_matched_through_fusions_and_renames(tmp_path, form, renamed):
    job = Job(tmp_path, build(CNN, CNN_WEIGHTS))
    peers = {
        "ort-qdq": {},
        "ort-qoperator": {"quant_format": q.QuantFormat.QOperator},
        "ort-int8": {"activation_type": q.QuantType.QInt8, "extra_options": {"DedicatedQDQPair": True}},
    }
    path = ort_static(job, **peers[form]) if form in peers else job.quantize("--format", form)
    found = judged(job, without_names(path) if renamed else path)
    layers = by_name(found)
    assert (layers["first"]["tensor"], layers["second"]["tensor"]) == ("r1", "r2")
    for name in ("first", "second", "head"):
        assert 30 < layers[name]["weight_sqnr_db"] < 60
    assert all(30 < layer["local_sqnr_db"] < 70 for layer in found["layers"])
    assert layers["head"]["accumulated_sqnr_db"] == pytest.approx(found["outputs"][0]["sqnr_db"], abs=0.5)
    assert sum(layer["damage_percent"] for layer in found["layers"]) == pytest.approx(100)
    assert layers["first"]["min_ms"] > 0


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize(("graph", "names"), [(MLP, ["up", "down"]), (CNN, ["first", "second", "head"])])
def test_dynamic_files(tmp_path, graph, names, renamed):
    job, path = Job(tmp_path, build(graph, [*CNN_WEIGHTS, "b"])), tmp_path / "dynamic.onnx"
    q.quantize_dynamic(job.model, path, weight_type=q.QuantType.QUInt8)
    layers = judged(job, without_names(path) if renamed else path)["layers"]
    assert [layer["name"] for layer in layers] == names
    for layer in layers:
        assert 30 < layer["local_sqnr_db"] < 60 and 35 < layer["weight_sqnr_db"] < 60
        assert (layer["quantized_tensor"], layer["rescaled"]) == (None, False)


def test_packed_4_bit_weights(tmp_path):
    job = Job(tmp_path, build("g (float[8,64] x, float[64,32] w) => (float[8,32] y) { [p] y = MatMul(x, w) }", ["w"]))
    blocks = constants(job.model)["w"].T.reshape(32, 2, 32)
    scales = np.abs(blocks).max(-1, keepdims=True) / 7
    codes = (np.round(blocks / scales) + 8).astype(np.uint8)
    graph = """g (float[8,64] x, uint8[32,2,16] b, float[32,2] s) => (float[8,32] y) {
        y = com.microsoft.MatMulNBits<K=64, N=32, bits=4, block_size=32>(x, b, s) }"""
    packed = {"b": codes[..., ::2] | codes[..., 1::2] << 4, "s": scales[..., 0]}
    onnx.save(build(graph, constants=packed), tmp_path / "packed.onnx")
    found = judged(job, tmp_path / "packed.onnx")
    (layer,) = found["layers"]
    assert layer["weight_sqnr_db"] == pytest.approx(db(blocks, (codes - 8.0) * scales), abs=0.01)
    assert layer["alone_sqnr_db"] == pytest.approx(job.quality(tmp_path / "packed.onnx"), abs=0.01)
    assert found["advice"]["options"] == "--exclude p"


CHAIN = """g (float[1,4,12,12] x, float[16,4,3,3] w1, float[16] b1, float[8,16,1,1] w2, float[8] b2)
    => (float[1,8,5,5] y) {
    [first] c = Conv(x, w1, b1)   r = %s(c)   p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
    [second] y = Conv(p, w2, b2) }"""
FACTORS = np.geomspace(0.5, 2, 16)


@pytest.mark.parametrize(("between", "shift"), [("Relu", 0), ("Identity", 1)])
def test_equalized_channels_are_no_error(tmp_path, between, shift):
    job = Job(tmp_path, build(CHAIN % between, CNN_WEIGHTS))
    shifts, w2 = np.linspace(-shift, shift, 16), constants(job.model)["w2"][..., 0, 0]
    equalized = edited(
        job.model,
        tmp_path / "equalized.onnx",
        w1=lambda w: w * FACTORS[:, None, None, None],
        b1=lambda b: b * FACTORS + shifts,
        w2=lambda w: w / FACTORS[:, None, None],
        b2=lambda b: b - w2 @ (shifts / FACTORS),
    )
    assert job.quality(equalized) > 100
    layers = by_name(judged(job, ort_static(job, equalized)))
    assert (layers["first"]["rescaled"], layers["second"]["rescaled"]) == (True, False)
    for name in ("first", "second"):
        assert min(layers[name][key] for key in ("local_sqnr_db", "accumulated_sqnr_db", "weight_sqnr_db")) > 28


def test_channels_scaled_by_mistake_are_error(tmp_path):
    job = Job(tmp_path, build(CHAIN % "Relu", CNN_WEIGHTS))
    changes = {"w1": lambda w: w * FACTORS[:, None, None, None], "b1": lambda b: b * FACTORS}
    found = judged(job, ort_static(job, edited(job.model, tmp_path / "wrong.onnx", **changes)))
    first = by_name(found)["first"]
    assert (first["rank"], first["rescaled"], first["weight_sqnr_db"] < 10) == (1, False, True)
    assert found["advice"]["exclude"] == ["first"]


def test_a_reader_that_stays_float_does_not_see_the_rounding(tmp_path):
    graph = """g (float[8,16] x) => (float[8,16] y) <float small = {0.01}, float s = {0.5}, uint8 z = {128}> {
        %s   m = Mul(%s, small)   y = Add(m, x) }"""
    job = Job(tmp_path, build(graph % ("", "x")))
    onnx.save(build(graph % ("i = QuantizeLinear(x, s, z) d = DequantizeLinear(i, s, z)", "d")), tmp_path / "q.onnx")
    (layer,) = judged(job, tmp_path / "q.onnx")["layers"]
    assert layer["alone_sqnr_db"] == pytest.approx(job.quality(tmp_path / "q.onnx"), abs=0.01)


def test_a_subgraph_counts_as_one_layer(tmp_path):
    graph = """g (float[8,16] x, float[16,16] w, float[16,16] v) => (float[8,16] y) <float zero = {0}> {
        [outer] h = MatMul(x, w)   total = ReduceSum<keepdims=0>(x)   positive = Greater(total, zero)
        [branch] y = If(positive) <then_branch = a () => (float[8,16] p) { n = Tanh(h) p = MatMul(n, v) },
                                   else_branch = b () => (float[8,16] m) { m = Neg(h) }> }"""
    job = Job(tmp_path, build(graph, ["w", "v"]))
    found = report("compare", job.model, job.quantize(), "--data", job.data)["candidates"][0]
    assert 30 < by_name(found)["branch"]["local_sqnr_db"] < 60
    assert "inside subgraphs" in found["warnings"][0]


@pytest.mark.parametrize("name", ["", 'it\'s $(a) `b` "c" *', "-o", "two\nlines\\'", "名前"])
def test_advice_survives_a_shell(tmp_path, name):
    model = build(CHAIN % "Relu", CNN_WEIGHTS)
    model.graph.node[0].name = name
    job = Job(tmp_path, model)
    advice = judged(job, edited(job.model, tmp_path / "wrong.onnx", w1=lambda w: np.round(w * 8) / 8))["advice"]
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {advice['options']}"], capture_output=True, check=True)
    assert advice["exclude"] == [name or "c"]
    assert printed.stdout.decode().split("\0")[:-1] == (
        ["--exclude=-o"] if name == "-o" else ["--exclude", name or "c"]
    )


def test_removing_the_worst_tenth_repairs_a_model_that_local_sqnr_would_not(tmp_path):
    """Beside a large mask the scores lose everything, and still have the best SQNR in the model."""
    steps = " ".join(f"m{i} = MatMul(t{i}, w{i}) t{i + 1} = Add(m{i}, t{i})" for i in range(4))
    weights = ", ".join(f"float[16,16] w{i}" for i in range(4))
    graph = f"""g (float[8,16] x, float[16] mask, {weights}) => (float[8,16] t4) {{
        [masking] masked = Add(x, mask)   t0 = Softmax(masked)   {steps} }}"""
    mask = np.where(np.arange(16) < 12, 0, -1e4).astype(np.float32)
    model = build(graph, [f"w{i}" for i in range(4)], constants={"mask": mask})
    job = Job(tmp_path, model, random_samples(model, 8))
    quantized = ort_static(job)
    found = judged(job, quantized)
    worst = min(found["layers"], key=lambda layer: layer["rank"])
    assert worst is max(found["layers"], key=lambda layer: layer["local_sqnr_db"])
    assert (worst["name"], found["advice"]["relax"]) == ("masking", ["masking"])
    assert sqnr_db(run_ort(job.model, job.samples), run_ort(quantized, job.samples)) < 10
    check = [sys.executable, ROOT / "bench/ranking_check.py", PROGRAM, job.model, quantized, job.data, job.data]
    done = subprocess.run(check, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr

"""`inspect --target onnxruntime` against what ONNX Runtime really does."""

from itertools import product

import numpy as np
import onnx
import pytest
from audit_graphs import ANY_TOKENS, IMAGE, MATRIX, TOKENS, audit, save, with_fault
from harness import FLOAT_PRODUCTS, FORMATS, ROOT, Job, build, ops_in, ort_session, report
from onnxruntime import quantization as q

SHARED = ROOT.parent / "shared"
IN, OUT = "d = pair(x,s,u) ", " y = pair(c,s2,u)"
SIGNED = "d = pair(x,s,i) "


def check_prediction(path, folder):
    ort_session(path, save_to=folder / "optimized.onnx")
    # In its blocked layout it writes a BatchNormalization or a Mul as a Conv, which is none of the file's products.
    nodes = onnx.load(folder / "optimized.onnx").graph.node
    ops = [node.op_type for node in nodes if not node.name.endswith(("_bn_nchwc", "_mul_nchwc"))]
    result = audit(path, "onnxruntime")
    assert result["float_products"] == sum(op in [*FLOAT_PRODUCTS, "ConvTranspose"] for op in ops), (ops, result)
    assert not with_fault(result, "refused")
    return result


CONVS = {
    "fused": IN + "c = Conv(d,W,B)" + OUT,
    "no Q": IN + "y = Conv(d,W,B)",
    "float bias": IN + "c = Conv(d,W,bf)" + OUT,
    "float weight": IN + "c = Conv(d,wf,bf)" + OUT,
    "float weight and norm": IN + "a = Conv(d,wf) c = BatchNormalization(a,bf,bf,bf,bf)" + OUT,
    "norm": IN + "a = Conv(d,W) c = BatchNormalization(a,bf,bf,bf,bf)" + OUT,
    "int8 bias": IN + "b = DQ<axis=0>(b8,bs) c = Conv(d,W,b)" + OUT,
    "bias scale": IN + "b = DQ<axis=0>(bi,ws) c = Conv(d,W,b)" + OUT,
    "fake quantization": IN + "v = pair(wf,s,i) c = Conv(d,v)" + OUT,
    "redundant Relu": IN + "a = Conv(d,W) c = Relu(a) y = pair(c,s,u0)",
    "needed Relu": IN + "a = Conv(d,W) c = Relu(a)" + OUT,
    "redundant Clip": IN + "a = Conv(d,W) c = Clip(a,zero,six) y = pair(c,ss,u0)",
    "needed Clip": IN + "a = Conv(d,W) c = Clip(a,zero,six) y = pair(c,s,u0)",
    "also an output": IN + "z = Conv(d,W) y = pair(z,s,u)",
    "equal Qs": IN + "c = Conv(d,W) y = pair(c,s,u) z = pair(c,s,u)",
    "twin Qs": IN + "c = Conv(d,W) y = pair(c,s,u) z = pair(c,s,twin)",
    "int8": SIGNED + "c = Conv(d,W) y = pair(c,s,i)",
    "int8 with two readers": SIGNED + "c = Conv(d,W) y = pair(c,s,i) z = Neg(d)",
    "int8 by output_dtype": "a = Q<output_dtype=3>(x,s) d = DQ(a,s) c = Conv(d,W)" + OUT,
    "uint16": "d = pair(x,s,u16) c = Conv(d,W) y = pair(c,s,u16)",
    "double pair": IN + "e = pair(d,s2,u) c = Conv(e,W)" + OUT,
    "double pair and bias": "e = pair(x,s2,u) d = pair(e,s,u) c = Conv(d,W,B)" + OUT,
    "pools around": IN + "e = MaxPool<kernel_shape=[2,2]>(d) a = Conv(e,W) c = MaxPool<kernel_shape=[2,2]>(a)" + OUT,
    "Flatten after": IN + "a = Conv(d,W) c = Flatten(a)" + OUT,
    "Pad before": IN + "e = Pad(d,pads) c = Conv(e,W)" + OUT,
    "no-ops": IN + "e = Identity(d) a = Conv(e,W) c = Mul(a,one)" + OUT,
    "Sum of one": IN + "e = Sum(d) c = Conv(e,W)" + OUT,
    "transposed": IN + "v = DQ(w,s,i) c = ConvTranspose(d,v)" + OUT,
    "equal Convs": "a = Conv(x,wf) b = Conv(x,wf) y = Add(a,b)",
    "constant If": "y = If(yes) <then_branch = a () => (float p) { p = Conv(x,wf) },"
    " else_branch = b () => (float r) { r = Neg(x) }>",
    "constant If behind a DQ": IN + "c = If(yes) <then_branch = a () => (float[] p) { p = Conv(d,W) },"
    " else_branch = b () => (float[] r) { r = Neg(x) }>" + OUT,
}
MATRICES = {
    "to floats": IN + "y = MatMul(d,M)",
    "to a Q": IN + "c = MatMul(d,M)" + OUT,
    "Relu to floats": IN + "c = MatMul(d,M) r = Relu(c) y = Neg(r)",
    "Relu as output": IN + "c = MatMul(d,M) y = Relu(c)",
    "scales on rows": IN + "c = MatMul(d,MT)" + OUT,
    "input by channel": "d = pair(x,ws,ucs) c = MatMul(d,M)" + OUT,
    "weight transposed by perm": IN + "v = Transpose<perm=[1,0]>(MT) y = MatMul(d,v)",
    "transposed weight": IN + "v = Transpose(MT) y = MatMul(d,v)",
    "float weight": IN + "c = MatMul(d,mf)" + OUT,
    "int4 weight": IN + "v = DQ(m4,s) y = MatMul(d,v)",
    "blocks": IN + "v = DQ<axis=0,block_size=16>(m,blocks) y = MatMul(d,v)",
    "float bias": IN + "c = MatMul(d,M) y = Add(c,bf)",
    "float bias and Q": IN + "a = MatMul(d,M) c = Add(a,bf)" + OUT,
    "int32 bias": IN + "c = MatMul(d,M) y = Add(B,c)",
    "int8 with two readers": SIGNED + "y = MatMul(d,M) z = Neg(d)",
    "residual": IN + "c = MatMul(d,M) y = Add(c,x)",
    "weight only": "c = MatMul(x,M) y = Add(c,bf)",
    "weight only and residual": "c = MatMul(x,M) y = Add(c,x)",
    "weight only and Q": "c = MatMul(x,M)" + OUT,
    "weight only in blocks": "v = DQ<axis=0,block_size=16>(m4,blocks) y = MatMul(x,v)",
    "computed shape": "h = Shape(x) r = Reshape(x,h) d = pair(r,s,u) c = MatMul(d,M) y = Add(c,bf)",
    "constant product": "v = MatMul(mf,mf) y = MatMul(x,v)",
}
GEMMS = {
    "int32 bias": IN + "y = Gemm(d,M,B)",
    "float bias": IN + "y = Gemm(d,M,bf)",
    "input by channel": "d = pair(x,ws,ucs) y = Gemm(d,M)",
    "alpha": IN + "y = Gemm<alpha=2.0>(d,M)",
    "alpha and bias": IN + "y = Gemm<alpha=2.0>(d,M,B)",
    "Sum": IN + "c = Gemm(d,M) y = Sum(c,x)",
    "Transpose": IN + "c = Gemm(d,M) y = Transpose<perm=[1,0]>(c)",
    "int8 with two readers": SIGNED + "y = Gemm(d,M) z = Neg(d)",
    "weight only, transposed": "y = Gemm<transB=1>(x,MT)",
    "two activations": IN + "t = Transpose<perm=[1,0]>(d) y = MatMul(d,t)",
    "constant on the left": IN + "v = DQ(m,s,i) t = Transpose<perm=[1,0]>(d) y = MatMul(v,t)",
}
PATTERNS = [
    pytest.param(body, shape, id=f"{name} {shape}")
    for table, shapes in [(CONVS, [IMAGE]), (MATRICES, [MATRIX, TOKENS, ANY_TOKENS]), (GEMMS, [MATRIX])]
    for name, body in table.items()
    for shape in shapes
]


@pytest.mark.parametrize(("body", "shape"), PATTERNS)
def test_patterns(tmp_path, body, shape):
    check_prediction(save(tmp_path, body, shape), tmp_path)


SUSPECTS = {
    "dilations": (IN + "c = AveragePool<kernel_shape=[2,2],dilations=[1,1]>(d)" + OUT, IMAGE),
    "plain pool": (IN + "c = AveragePool<kernel_shape=[2,2]>(d)" + OUT, IMAGE),
    "Gemm's bias scale": (IN + "b = DQ<axis=0>(bi,bf) y = Gemm(d,M,b)", MATRIX),
    "MatMul's axis": (IN + "y = MatMul(d,MT)", MATRIX),
    "int8 before data movement": (SIGNED + "e = Transpose<perm=[1,0]>(d) y = Neg(e)", MATRIX),
    "int8 before data movement, opset 19": (SIGNED + "e = Transpose<perm=[1,0]>(d) y = Neg(e)", MATRIX, 19),
    "int8 after data movement": ("a = Neg(x) e = Transpose<perm=[1,0]>(a) y = pair(e,s,i)", MATRIX),
    "Gemm's axis": (IN + "y = Gemm(d,MT)", MATRIX),
    "Conv's axis": (IN + "v = DQ<axis=1>(w,ws,wz) c = Conv(d,v)" + OUT, IMAGE),
    "Conv's input by channel": ("d = pair(x,ws,ucs) c = Conv(d,W)" + OUT, IMAGE),
    "MatMul's input by channel": ("d = pair(x,ws,ucs) y = MatMul(d,M)", MATRIX),
    "Gemm's input by channel": ("d = pair(x,ws,ucs) y = Gemm(d,M)", MATRIX),
    "Conv's output by channel": (IN + "c = Conv(d,W) y = pair(c,ws,ucs)", IMAGE),
    "Gemm in blocks": (IN + "v = DQ<axis=0,block_size=16>(m,blocks) y = Gemm(d,v)", MATRIX),
    "output_dtype": ("a = Q<output_dtype=3>(x,s,i) d = DQ(a,s,i) y = MatMul(d,M)", MATRIX),
}


@pytest.mark.parametrize("name", SUSPECTS)
def test_refused_is_what_fails_or_changes_results(tmp_path, name):
    path = save(tmp_path, *SUSPECTS[name])
    plain = ort_session(path, optimize=False)
    feed = {"x": np.random.default_rng(0).normal(size=plain.get_inputs()[0].shape).astype(np.float32)}
    try:
        broken = not np.allclose(ort_session(path).run(None, feed)[0], plain.run(None, feed)[0], atol=0.075)
    except Exception:  # its exceptions have no common base
        broken = True
    assert bool(with_fault(audit(path, "onnxruntime"), "refused")) == broken


@pytest.mark.parametrize(
    "op",
    [
        *["Add(d,d)", "Mul(d,d)", "Add(d,x)", "Add(d,K)", "Sub(d,d)", "Concat<axis=1>(d,d)", "Where(yes,d,d)"],
        *["Sigmoid(d)", "Tanh(d)", "Softmax(d)", "Flatten(d)", "Pad(d,pads)", "GlobalMaxPool(d)", "ReduceMax(d)"],
    ],
)
@pytest.mark.parametrize("scale", ["s", "s2"])
def test_other_ops_between_pairs(tmp_path, op, scale):
    path = save(tmp_path, f"{IN} c = {op} y = pair(c,{scale},u)")
    result = check_prediction(path, tmp_path)
    assert bool(with_fault(result, "in_float")) == (ops_in(tmp_path / "optimized.onnx")["DequantizeLinear"] > 1)


NETWORKS = {
    "residual": """g (float[1,4,8,8] x, float[8,4,3,3] w1, float[8] b1, float[8,8,3,3] w2, float[8,1,3,3] w3,
                      float[8,4,2,2] w4, float[5,4] w5, float[5] b5) => (float[1,5] y) {
        c1 = Conv(x, w1, b1)  r1 = Relu(c1)  p = MaxPool<kernel_shape=[2,2]>(r1)
        c2 = Conv<pads=[1,1,1,1]>(p, w2)  a = Add(c2, p)  r2 = Relu(a)
        c3 = Conv<group=8>(r2, w3)  g = Sigmoid(c3)  m = Mul(c3, g)  t = ConvTranspose(m, w4)
        v = GlobalAveragePool(t)  f = Flatten(v)  y = Gemm<transB=1>(f, w5, b5) }""",
    **{
        f"attention over {tokens}": f"""g (float[1,{tokens},16] x, float[16] g, float[16] b, float[16,16] wq,
                      float[16,16] wk, float[16,16] wv, float[16,16] wo, float[16] bq, float[16] bo)
                      => (float[1,{tokens},16] y) <int64[4] heads = {{0,0,2,8}}, int64[3] whole = {{0,0,16}}> {{
        n = LayerNormalization(x, g, b)  q0 = MatMul(n, wq)  q1 = Add(q0, bq)  k1 = MatMul(n, wk)  v1 = MatMul(n, wv)
        q2 = Reshape(q1, heads)  k2 = Reshape(k1, heads)  v2 = Reshape(v1, heads)
        q = Transpose<perm=[0,2,1,3]>(q2)  k = Transpose<perm=[0,2,3,1]>(k2)  v = Transpose<perm=[0,2,1,3]>(v2)
        s = MatMul(q, k)  p = Softmax(s)  a = MatMul(p, v)  t = Transpose<perm=[0,2,1,3]>(a)  r = Reshape(t, whole)
        o = MatMul(r, wo)  ob = Add(o, bo)  y = Add(ob, x) }}"""
        for tokens in ["6", "N"]
    },
}


def job_for(name, folder):
    graph = NETWORKS[name]
    return Job(folder, build(graph, weights={value.name for value in build(graph).graph.input} - {"x"}))


class Reader(q.CalibrationDataReader):
    def __init__(self, job):
        self.feeds = iter([{"x": job.samples["x"][0]}])

    def get_next(self):
        return next(self.feeds, None)


PEER_OPTIONS = {
    "qoperator": {"quant_format": q.QuantFormat.QOperator},
    "per channel": {"per_channel": True},
    "products only": {"op_types_to_quantize": ["Conv", "MatMul", "Gemm"]},
    "symmetric": {"extra_options": {"ActivationSymmetric": True, "QuantizeBias": False}},
    "dedicated pairs": {"extra_options": {"DedicatedQDQPair": True}},
    "fake quantization": {"extra_options": {"AddQDQPairToWeight": True, "QDQKeepRemovableActivations": True}},
    "bare outputs": {"extra_options": {"OpTypesToExcludeOutputQuantization": ["Conv", "MatMul", "Gemm"]}},
    "contrib": {"extra_options": {"UseQDQContribOps": True}},
}


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("options", PEER_OPTIONS)
@pytest.mark.parametrize("activations", [q.QuantType.QUInt8, q.QuantType.QInt8])
def test_files_of_its_own_quantizer(tmp_path, network, options, activations):
    job, path = job_for(network, tmp_path), tmp_path / "peer.onnx"
    q.quantize_static(job.model, path, Reader(job), activation_type=activations, **PEER_OPTIONS[options])
    check_prediction(path, tmp_path)


@pytest.mark.parametrize("network", NETWORKS)
def test_float_and_dynamic_files(tmp_path, network):
    job = job_for(network, tmp_path)
    check_prediction(job.model, tmp_path)
    q.quantize_dynamic(job.model, tmp_path / "peer.onnx")
    check_prediction(tmp_path / "peer.onnx", tmp_path)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    ("mode", "form"), [*product(["static", "weights"], FORMATS), *product(["dynamic"], FORMATS[:2])]
)
def test_our_files(tmp_path, network, mode, form):
    path = job_for(network, tmp_path).quantize("--mode", mode, "--format", form, "--threads", 1)
    assert not with_fault(check_prediction(path, tmp_path), "saturates")


@pytest.mark.parametrize("network", NETWORKS)
def test_saturation_agrees_with_compare(tmp_path, network):
    job, path = job_for(network, tmp_path), tmp_path / "peer.onnx"
    q.quantize_static(job.model, path, Reader(job), activation_type=q.QuantType.QUInt8, per_channel=True)
    at_risk = report("compare", job.model, path, "--data", job.data)["candidates"][0]["saturation"]["products_at_risk"]
    assert len(with_fault(audit(path, "onnxruntime"), "saturates")) == at_risk > 0


@pytest.mark.skipif(not SHARED.exists(), reason=f"{SHARED} is missing")
@pytest.mark.parametrize(
    "folder",
    [*sorted(SHARED.glob("data/prequantized/*/")), *sorted(SHARED.glob("data/tricky/*/"))],
    ids=lambda folder: folder.name,
)
def test_shared_models(tmp_path, folder):
    path = folder / "model.onnx"
    if (folder / "case.json").exists():
        report(path, "--data", folder / "calib.npz", "-o", tmp_path / "ours.onnx", "--effort", "fast", "--threads", 1)
        check_prediction(tmp_path / "ours.onnx", tmp_path)
    onnx.save(onnx.load(path), tmp_path / "whole.onnx")  # ONNX Runtime's optimized file would refer to external data
    check_prediction(tmp_path / "whole.onnx", tmp_path)

import timeit

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

C, S = 96, 56


def t(name, mid, q=True):
    pre = "q0=QuantizeLinear(i,s,z) x0=DequantizeLinear(q0,s,z) W=DequantizeLinear(wq,s) D=DequantizeLinear(dq,s) c=Conv(x0,W) q1=QuantizeLinear(c,s,z) x=DequantizeLinear(q1,s,z) "
    post = " q2=QuantizeLinear(y,s,z) x2=DequantizeLinear(q2,s,z) e=Conv<group=96,pads=[1,1,1,1],strides=[2,2]>(x2,D) q3=QuantizeLinear(e,s,z) o=DequantizeLinear(q3,s,z)"
    if not q:
        pre = "x=Conv(i,w) "
        post = " o=Conv<group=96,pads=[1,1,1,1],strides=[2,2]>(y,d)"
    m = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 17,"com.microsoft":1]> g (float[1,16,{S},{S}] i) => (float[] o) <float s={{0.1}},float s2={{0.004}}, uint8 z={{128}},uint8 z0={{0}},float three={{3}},float six={{6}},float zero={{0}}> {{ {pre}{mid}{post} }}'
    )
    for nm, a in dict(
        w=np.ones((C, 16, 1, 1), "f"),
        wq=np.ones((C, 16, 1, 1), "b"),
        d=np.ones((C, 1, 3, 3), "f"),
        dq=np.ones((C, 1, 3, 3), "b"),
        k=np.ones((C, 1, 1), "f") * 1.1,
        k2=np.ones((C, 1, 1), "f") * 0.9,
        kq=np.ones((C, 1, 1), "B"),
        kv=np.ones(C, "f") * 0.1,
        zv=np.ones(C, "B"),
        kd=np.ones((C, 1, 1, 1), "f"),
    ).items():
        m.graph.initializer.append(onnx.numpy_helper.from_array(a, nm))
    o = ort.SessionOptions()
    o.intra_op_num_threads = 1
    o.log_severity_level = 3
    o.optimized_model_filepath = "/tmp/w/o.onnx"
    s = ort.InferenceSession(m.SerializeToString(), o)
    x = {"i": np.random.randn(1, 16, S, S).astype("f")}
    r = min(timeit.repeat(lambda: s.run(None, x), number=1, repeat=200)) * 1e9 / (C * S * S)
    print(
        f"{name:14} {r:.3f}",
        " ".join(
            n.op_type.replace("Linear", "L").replace("uantize", "") for n in onnx.load("/tmp/w/o.onnx").graph.node
        ),
    )


t("none", "y=Identity(x)")
t("silu", "g=Sigmoid(x) y=Mul(x,g)")
t("silu int", "g=Sigmoid(x) gq=QuantizeLinear(g,s2,z0) gd=DequantizeLinear(gq,s2,z0) y=Mul(x,gd)")
t("silu sum", "u=Sum(x) g=Sigmoid(u) y=Mul(u,g)")
t("silu clip", "u=Relu(x) g=Sigmoid(u) y=Mul(u,g)")
t("quick", "y=com.microsoft.QuickGelu<alpha=1.0>(x)")
t("silu eq", "u=Mul(x,k) g=Sigmoid(u) v=Mul(u,g) y=Mul(v,k2)")
t("hswish", "y=HardSwish(x)")
t("hsig", "g=HardSigmoid(x) y=Mul(x,g)")
t("hsig int", "g=HardSigmoid(x) gq=QuantizeLinear(g,s2,z0) gd=DequantizeLinear(gq,s2,z0) y=Mul(x,gd)")
t(
    "add int",
    "tq=QuantizeLinear(three,s,z) td=DequantizeLinear(tq,s,z) g=Add(x,td) gq=QuantizeLinear(g,s2,z0) gd=DequantizeLinear(gq,s2,z0) y=Mul(x,gd)",
)
t("add only", "tq=QuantizeLinear(three,s,z) td=DequantizeLinear(tq,s,z) y=Add(x,td)")
t("hswish eq", "u=Mul(x,k) v=HardSwish(u) y=Mul(v,k2)")
t("mul", "y=Mul(x,k)")
t("qmul", "kk=DequantizeLinear(kq,s,z0) y=Mul(x,kk)")
t("axisdq", "u=DequantizeLinear<axis=1>(q1,kv,zv) y=Abs(u)")
t("bn", "y=BatchNormalization(x,kv,kv,kv,kv)")
for n, m in [
    ("none", "y=Identity(x)"),
    ("silu", "g=Sigmoid(x) y=Mul(x,g)"),
    ("hswish", "y=HardSwish(x)"),
    ("hsig", "g=HardSigmoid<alpha=0.16666667>(x) y=Mul(x,g)"),
    ("hsig .2", "g=HardSigmoid(x) y=Mul(x,g)"),
    ("hs+mul", "v=HardSwish(x) y=Mul(v,k)"),
    ("prelu", "y=PRelu(x,k)"),
    ("se", "p=GlobalAveragePool(x) g=Sigmoid(p) y=Mul(x,g)"),
]:
    t("F " + n, m, False)

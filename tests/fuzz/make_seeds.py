"""Writes the inputs that the fuzzers start from.

usage: make_seeds.py PROGRAM NODE_CASES FOLDER
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

LARGEST_SEED = 8000
RANDOM = np.random.default_rng(0)

# Inputs whose names start with w become weights. The first graph is the one that plans and statistics are for.
GRAPHS = [
    """g (float[1,2,4,4] x, float[4,2,3,3] w1, float[4] w2, float[4,1,1,1] w3, float[16,4] w4) => (float[1,4] y) {
      a = Conv<pads=[1,1,1,1]>(x, w1, w2)  b = Relu(a)  c = Conv<group=4>(b, w3)  d = Add(c, b)
      e = MaxPool<kernel_shape=[2,2], strides=[2,2]>(d)  f = Flatten(e)  y = Gemm(f, w4, w2) }""",
    """g (float[1,2,4,4] x, float[2,2,2,2] w1, float[2] w2, float[2,1,1] w3) => (float[1,4,1,1] y)
      <float[4] s = {1,1,2,2}, int64[8] p = {0,0,1,1,0,0,1,1}, float[2] v = {1,2}> {
      q = Pad(x, p)  r = Conv(q, w1)  n = BatchNormalization(r, w2, w2, w2, v)  m = Mul(n, w3)
      a = ConvTranspose<strides=[2,2]>(m, w1, w2)  b = LeakyRelu(a)  c = Resize<mode="linear">(b, , s)
      d = Sigmoid(c)  e = Mul(c, d)  i = InstanceNormalization(e, w2, w2)  f = Concat<axis=1>(i, d)
      h = AveragePool<kernel_shape=[2,2]>(f)  y = GlobalAveragePool(h) }""",
    """g (float[1,4,16] x, float[16,16] w1, float[16] w2) => (float[1,4,16] y)
      <int64[4] s = {1,4,2,8}, int64[3] t = {1,4,16}, float d = {2}> {
      n = LayerNormalization(x, w2, w2)  m = MatMul(n, w1)  a = Add(m, w2)  r = Reshape(a, s)
      q = Transpose<perm=[0,2,1,3]>(r)  k = Transpose<perm=[0,2,3,1]>(r)  e = MatMul(q, k)  f = Div(e, d)
      p = Softmax(f)  o = MatMul(p, q)  u = Transpose<perm=[0,2,1,3]>(o)  v = Reshape(u, t)
      g = com.microsoft.BiasGelu(v, w2)  y = com.microsoft.FusedMatMul<transB=1>(g, w1) }""",
    """g (float[3,1,4] x, float[1,8,4] w1, float[1,8,2] w2, float[1,16] w3) => (float[3,1,1,2] y) {
      y = LSTM<hidden_size=2>(x, w1, w2, w3) }""",
    """g (float[2,4] x, float[4,4] w1) => (float[2,4] y) <int64 n = {2}, bool t = {1}> {
      y = Loop(n, t, x) <body = b (int64 i, bool c, float[2,4] s) => (bool d, float[2,4] r) {
        d = Identity(c)
        r = If(c) <then_branch = p () => (float[2,4] u) { u = MatMul(s, w1) },
                   else_branch = q () => (float[2,4] v) { v = local.Twice(s) }> }> }
      <domain: "local", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }""",
    """g (float[6,4] x, float[4,4] w1, float[4,2] w2) => (float[N,2] y, int64[N] z)
      <float zero = {0}, float huge = {1e9}, int64[1] last = {1}> {
      h = MatMul(x, w1)  s = ReduceSum<keepdims=0>(h, last)  k = Greater(s, zero)  r = Compress<axis=0>(h, k)
      t = ReduceMax<keepdims=0>(x)  c = Less(t, huge)
      y = If(c) <then_branch = p () => (float[N,2] u) { u = MatMul(r, w2) },
                 else_branch = q () => (float[N,2] v) { v = MatMul(x, w2) }>
      z = ArgMax<axis=1, keepdims=0>(r) }""",
    """g (float[2,4] x, float[4,4] w1, float[4,4] w2) => (float[4,4] y) {
      h = MatMul(x, w1)  a = Softsign(h)  s = SequenceConstruct(x, a)
      m = SequenceMap(s) <body = b (float[2,4] e) => (float[2,4] o) { p = MatMul(e, w2)  o = Selu(p) }>
      y = ConcatFromSequence<axis=0>(m) }""",
]
JOBS = [
    ["--format", "qdq"],
    ["--format", "qoperator"],
    ["--format", "fake-quant"],
    ["--weights", "int4"],
    ["--mode", "dynamic"],
    ["--mode", "weights", "--weights", "int4", "--block-size", "16"],
    ["--mode", "weights", "--weights", "int4", "--block-size", "16", "--format", "qoperator"],
    ["--target", "qfuse"],
    ["--target", "openvino"],
    ["--target", "tensorrt"],
    ["--target", "qnn"],
]


def with_constants(model, arrays):
    for value in [each for each in model.graph.input if each.name in arrays]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(arrays[value.name], value.name))
        model.graph.input.remove(value)
    return model


def random_like(value, *leading):
    shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    return RANDOM.normal(size=[*leading, *shape]).astype(np.float32)


def write_jobs(program, folder, seeds):
    """Small models, and all that the program makes of them."""
    header = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1, "local" : 1]>'
    for index, graph in enumerate(GRAPHS):
        model = onnx.parser.parse_model(header + graph)
        with_constants(model, {each.name: random_like(each) for each in model.graph.input if each.name[0] == "w"})
        path, data = seeds / f"model/own-{index}", folder / "data.npz"
        path.write_bytes(model.SerializeToString())
        np.savez(data, x=random_like(model.graph.input[0], 4))
        for number, options in enumerate(JOBS):
            plan = ["--save-plan", seeds / f"documents/plan-{number}"] if index == 0 else []
            words = [program, path, "--data", data, "-o", f"{path}-{number}", "--threads", "1", *options, *plan]
            done = subprocess.run(words, capture_output=True, text=True, check=False)
            if done.returncode not in (0, 3) and "would refuse" not in done.stderr:  # a target may lack an op
                sys.exit(done.stderr)
        if index == 0:
            shutil.copy(path, folder / "tiny.onnx")
            statistics = seeds / "statistics/tiny"
            subprocess.run([program, "calibrate", path, "--data", data, "-o", statistics, "--quiet"], check=True)
            statistics.write_bytes(statistics.read_bytes()[:-8])  # the target adds the checksum


def write_node_cases(cases, seeds):
    """All inputs but the first become constants, so that shapes and indices keep values that work."""
    for number, case in enumerate(sorted(cases.iterdir())):
        if "_expanded" in case.name:
            continue
        model = onnx.load(case / "model.onnx")
        arrays = {
            value.name: onnx.numpy_helper.to_array(onnx.load_tensor(case / f"test_data_set_0/input_{index}.pb"))
            for index, value in enumerate(model.graph.input)
            if index > 0 and value.type.HasField("tensor_type")
        }
        with_constants(model, {name: array for name, array in arrays.items() if array.nbytes <= 1024})
        if model.ByteSize() > LARGEST_SEED:
            continue
        (seeds / case.name).write_bytes(model.SerializeToString())
        if number % 4 == 0:  # for the raising of old opsets
            model.opset_import[0].version = 5 + number // 4 % 8
            (seeds / f"{case.name}-old").write_bytes(model.SerializeToString())


def write_arrays(seeds):
    pictures = RANDOM.normal(size=[2, 2, 4, 4])
    arrays = [pictures.astype(code) for code in ("<f4", ">f8", "<f2", "i1", "?")]
    arrays += [np.asfortranarray(arrays[0]), np.arange(4), np.eye(3, dtype="u1"), np.zeros([2, 0]), np.float32(1)]
    for index, array in enumerate(arrays):
        np.save(seeds / f"{index}.npy", array)
        np.savez(seeds / f"{index}-stored.npz", x=array)
        np.savez_compressed(seeds / f"{index}-deflated.npz", x=array, y=array)


def write_texts(seeds):
    tables = [
        "0\n1\n2\n",
        "file,label\r\na.png,0\r\ncats/1.jpg,1\r\ndogs/1.jpg,2\r\n",
        '\ufeffid\tname\tlabel\n0\t"a ""b"""\t1.0\n1\t"c\nd"\t2e0\n',
        "a 3\nphotos/cats/1 1\ndogs\\1.jpg 0\n",
        "a.png;cat\ncats/1.jpg;cat\ndogs/1.jpg;dog\n",
    ]
    for index, table in enumerate(tables):
        (seeds / f"labels/{index}").write_text(table, encoding="utf-8")
    (seeds / "labels/wide").write_text(tables[1], encoding="utf-16")
    rules = [{"name": "a", "treatment": "excluded"}, {"op": "Gemm", "treatment": "per-token", "weights": "int8"}]
    configs = [{"nodes": rules, "include": [{"pattern": "*?"}]}, {"tensors": {"b": {"min": 0, "max": 6.5}}}]
    for index, config in enumerate(configs):
        (seeds / f"documents/config-{index}").write_text("// rules\n" + json.dumps({"version": 1, **config}))


def main(program, cases, folder):
    seeds = folder / "seeds"
    shutil.rmtree(seeds, ignore_errors=True)
    for target in ("arrays", "documents", "labels", "model", "statistics"):
        (seeds / target).mkdir(parents=True)
    write_jobs(program, folder, seeds)
    write_node_cases(cases, seeds / "model")
    write_arrays(seeds / "arrays")
    write_texts(seeds)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/fashion_mnist"


@pytest.fixture
def samples():
    return list(np.random.default_rng(1).normal(size=(12, 4, 128)).astype(np.float32))


@pytest.fixture
def mlp():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[N, 128] x) => (float[N, 64] y) {
          h = MatMul(x, w1)
          r = Relu(h)
          half = Constant<value = float {0.5}>()
          p = MatMul(r, w2)
          y = Mul(p, half)
        }""")
    random = np.random.default_rng(0)
    for name, shape in {"w1": (128, 256), "w2": (256, 64)}.items():
        weight = (random.normal(size=shape) / 12).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    for node, name in zip(model.graph.node, ["first", "relu", "constant", "second", "scale"], strict=True):
        node.name = name
    return model


@pytest.fixture
def foreign(mlp):
    """With an op that only ONNX Runtime runs."""
    mlp.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    mlp.graph.node[1].CopyFrom(
        onnx.helper.make_node("Scaler", ["h"], ["r"], domain="ai.onnx.ml", scale=[2.0], offset=[0.0])
    )
    return mlp


@pytest.fixture
def folder(tmp_path, monkeypatch, mlp):
    """The working directory, with the example's files and mlp.onnx."""
    for name in ("model.onnx", "calib.npz", "test.npz", "test-labels.txt"):
        (tmp_path / name).write_bytes((EXAMPLE / name).read_bytes())
    onnx.save(mlp, tmp_path / "mlp.onnx")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def sqnr():
    """Of one model against another, both in ONNX Runtime."""

    def run(model, batch):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        session = onnxruntime.InferenceSession(source, options)
        return session.run(None, {session.get_inputs()[0].name: batch})[0]

    def measure(reference, candidate, batch):
        exact = run(reference, batch)
        return 10 * np.log10(np.sum(exact**2) / np.sum((run(candidate, batch) - exact) ** 2))

    return measure

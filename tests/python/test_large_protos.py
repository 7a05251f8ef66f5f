"""A ModelProto may hold more than the 2 GB that its bytes can."""

import numpy as np
import onnx
import pytest
import qfuse
from qfuse import _model, ort


@pytest.mark.parametrize("limit", [1000, 140_000], ids=["initializers", "constants"])
def test_weights_go_in_through_a_file(mlp, monkeypatch, limit):
    """A low limit stands in for 2 GB. The first weight alone passes one, and the Constant node then the other."""
    second = onnx.numpy_helper.to_array(mlp.graph.initializer.pop())
    listed = onnx.helper.make_tensor("w2", onnx.TensorProto.FLOAT, second.shape, second.ravel())
    mlp.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w2"], value=listed))
    before, expected = mlp.SerializeToString(), qfuse.Model(mlp)
    sizes = []
    load = qfuse._native.Model.load
    monkeypatch.setattr(_model, "_LARGEST_PROTO", limit)
    monkeypatch.setattr(qfuse._native.Model, "load", lambda path: sizes.append(size_of(path)) or load(path))
    model = qfuse.Model(mlp)
    assert len(sizes) == 1 and sizes[0] < 1000 and mlp.SerializeToString() == before
    assert model.to_bytes() == expected.to_bytes()


def size_of(path):
    return onnx.load(path, load_external_data=False).ByteSize()


def test_weights_come_out_through_a_file(mlp, samples, sqnr, monkeypatch):
    def refuse(self):
        raise qfuse.UnsupportedError("too large")

    monkeypatch.setattr(qfuse.Model, "to_bytes", refuse)
    quantizer = ort.MatMulNBitsQuantizer(mlp, bits=8)
    quantizer.process()
    assert 35 < sqnr(mlp, quantizer.model.model, samples[0]) < 60


@pytest.mark.full
def test_a_proto_over_2_gb(mlp, samples, tmp_path):
    """Takes about 6 GB of memory. The tables stay float, so that the result is over 2 GB too."""
    graph, rows = mlp.graph, 2**20
    graph.input.append(onnx.helper.make_tensor_value_info("row", onnx.TensorProto.INT64, []))
    for index in range(3):
        table = graph.initializer.add(name=f"table{index}", data_type=onnx.TensorProto.FLOAT, dims=[rows, 180])
        table.raw_data = np.float32(index + 1).tobytes() * (rows * 180)
        graph.node.append(onnx.helper.make_node("Gather", [table.name, "row"], [f"out{index}"]))
        graph.output.append(onnx.helper.make_tensor_value_info(f"out{index}", onnx.TensorProto.FLOAT, [180]))
    quantizer = ort.MatMulNBitsQuantizer(mlp, bits=8)
    quantizer.process()
    assert not any(tensor.external_data for tensor in graph.initializer)
    assert sum(len(tensor.raw_data) for tensor in graph.initializer) > 2**31
    assert sum(len(tensor.raw_data) for tensor in quantizer.model.model.graph.initializer) > 2**31
    quantizer.model.save_model_to_file(tmp_path / "out.onnx")
    outputs = qfuse.Session(tmp_path / "out.onnx").run({"x": samples[0], "row": np.int64(rows - 1)})
    assert [outputs[f"out{index}"][-1] for index in range(3)] == [1, 2, 3]
    for file in tmp_path.iterdir():
        file.unlink()

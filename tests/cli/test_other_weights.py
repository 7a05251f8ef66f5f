"""Constants that belong to no layer shrink too, and so do weights that cannot have 8 bits."""

import numpy as np
import onnx
import pytest
from harness import Job, build, ops_in, random_samples, report

LITTLE_GAIN = "Most multiply-adds still run in float, so expect little gain in speed."


def recurrent(op, gates, batch):
    return f"""g (float[6,{batch},48] x, float[2,{32 * gates},48] w, float[2,{32 * gates},32] r)
      => (float[6,2,{batch},32] y) {{ y = {op} <hidden_size = 32, direction = "bidirectional"> (x, w, r) }}"""


def gathered(shape):
    return f"""g (float[4,5] x, float[5,{shape}] w, float[5,{shape}] r) => (float[4,{shape}] y) {{
      i = ArgMax <axis = 1, keepdims = 0> (x)  a = Gather(w, i)  b = Gather(r, i)  y = Add(a, b) }}"""


GRAPHS = {
    "one sequence": recurrent("LSTM", 4, 1),
    "lstm": recurrent("LSTM", 4, 3),
    "gru": recurrent("GRU", 3, 1),
    "rnn": recurrent("RNN", 1, 2),
    "einsum": """g (float[3,4,32] x, float[4,32,32] w, float[4,32,32] r) => (float[3,4,32] y) {
      a = Einsum <equation = "bgi,gio->bgo"> (x, w)  y = Einsum <equation = "gio,bgi->bgo"> (r, a) }""",
    "experts": gathered("32,32"),
    "small tables": gathered("512"),
}


def size_ratio(job, path):
    return path.stat().st_size / job.model.stat().st_size


def scaled_down(model):
    """So that a recurrence does not blow errors up."""
    for tensor in model.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.numpy_helper.from_array(values / values.std() / 12, tensor.name))
    return model


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize("name", GRAPHS)
def test_every_kind_of_weight_shrinks(tmp_path, name, with_data):
    job, path = Job(tmp_path, scaled_down(build(GRAPHS[name], "wr"))), tmp_path / "out.onnx"
    found = report(
        job.model, *(["--data", job.data] if with_data else []), "-o", path, "--save-plan", tmp_path / "plan"
    )
    onnx.checker.check_model(path, full_check=True)
    assert size_ratio(job, path) < 0.33
    assert job.quality(path) > 33
    assert found["quantized_products"] + found["quantized_tables"] > 0 and found["warnings"] in ([], [LITTLE_GAIN])
    assert ops_in(path)["DynamicQuantizeLSTM"] == (name == "one sequence")
    report(job.model, "--plan", tmp_path / "plan", "-o", tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == path.read_bytes()


def test_they_get_the_bits_that_the_bar_needs_and_a_rule_leaves_them_alone(tmp_path):
    job = Job(tmp_path, scaled_down(build(GRAPHS["one sequence"], "wr")))
    path = job.quantize("--min-sqnr", 70)
    assert 0.45 < size_ratio(job, path) < 0.55 and job.quality(path) > 70
    path = job.quantize("--exclude-op", "LSTM")
    assert job.quality(path) == np.inf


def test_a_table_of_coordinates_stays_exact(tmp_path):
    graph = """g (float[4,500] x, float[500,4] w) => (float[4,4] y) {
      i = ArgMax <axis = 1, keepdims = 0> (x)  y = Gather(w, i) }"""
    job = Job(tmp_path, build(graph, "w"))
    assert job.quality(job.quantize()) == np.inf


def test_a_spectrum_for_a_log_has_16_bit_weights(tmp_path):
    graph = """g (float[4,128] x, float[128,128] w) => (float[4,128] y) <float least = {1e-6}> {
      s = MatMul(x, w)  p = Mul(s, s)  f = Add(p, least)  y = Log(f) }"""
    job, path = Job(tmp_path, build(graph, "w")), tmp_path / "out.onnx"
    report(job.model, "-o", path)
    assert size_ratio(job, path) < 0.55 and job.quality(path) > 50


def test_both_branches_of_a_merged_model_share_the_fitted_weight(tmp_path):
    graph = """g (float[8,64] x, bool first, float[64,64] w) => (float[8,64] y) { y = If(first) <
      then_branch = t () => (float[8,64] u) { u = MatMul(x, w) },
      else_branch = f () => (float[8,64] v) { n = Neg(x)  v = MatMul(n, w) }> }"""
    model = build(graph, "w")
    job = Job(tmp_path, model, random_samples(model, 64) | {"first": np.ones(64, bool)})
    job.samples["x"] = np.cumsum(job.samples["x"], axis=-1)  # correlated, so that a fit differs from rounding
    np.savez(job.data, **job.samples)
    path = job.quantize()
    assert size_ratio(job, path) < 0.45
    job.samples["first"][:] = False
    assert job.quality(path) > 30


def test_a_model_with_a_scikit_learn_head_is_calibrated_up_to_it(tmp_path):
    graph = """g (float[4,64] x, float[64,64] w, float[64,3] v) => (float[4,3] y) {
      a = MatMul(x, w)  r = Relu(a)  e = MatMul(r, v)  y = ai.onnx.ml.Normalizer <norm = "L2"> (e) }"""
    model = build(graph, "wv")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    job = Job(tmp_path, model)
    path = job.quantize()
    assert (ops_in(path)["Normalizer"], job.report["integer_share"]) == (1, 1)
    assert [output["name"] for output in job.report["outputs"]] == ["e"]
    assert "ai.onnx.ml" in job.report["warnings"][0]
    assert job.quality(path) > 25

"""Arrays as users save them, fixed batch sizes, and a decoder's past."""

import zipfile

import numpy as np
import onnx
import pytest
from feeding import fed, refusal
from harness import Job, build, call, run_ort, sqnr_db

VALUES = np.random.default_rng(0).normal(size=(11, 3, 5)).astype(np.float32)
WHOLE = np.arange(165).reshape(VALUES.shape)


@pytest.mark.parametrize("form", ["npy", "compressed", "folder"])
@pytest.mark.parametrize(
    ("element", "stored", "note"),
    [
        ("float", np.asfortranarray(VALUES), "Fortran order"),
        ("float", VALUES.astype(">f4"), "big-endian"),
        ("float", np.asfortranarray(VALUES.astype(">f8")), "float64 data to float32"),
        ("float", WHOLE, "int64 data to float32"),
        ("int64", WHOLE.astype(np.int32), "int32 data to int64"),
        ("int32", WHOLE.astype(float), "float64 data to int32"),
        ("bool", WHOLE % 2, "int64 data to bool"),
    ],
)
def test_conversions_are_said_once(tmp_path, form, element, stored, note):
    path = tmp_path / {"npy": "x.npy", "compressed": "x.npz", "folder": "x"}[form]
    if form == "folder":
        path.mkdir()
        for index, sample in enumerate(stored):
            np.save(path / f"{index:02}.npy", sample.copy("K"))
    else:
        np.save(path, stored) if form == "npy" else np.savez_compressed(path, x=stored)
    found, notes = fed(tmp_path, f"{element}[1,3,5]", path, "--samples", 7)
    np.testing.assert_array_equal(found[:, 0], stored[:7])
    assert notes.count(note) == 1


def test_a_fortran_array_longer_than_one_read(tmp_path):
    values = np.random.default_rng(0).normal(size=(300, 20, 31)).astype(np.float32)
    np.save(tmp_path / "x.npy", np.asfortranarray(values))
    np.testing.assert_array_equal(fed(tmp_path, "float[20,31]", tmp_path / "x.npy")[0], values)


def test_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16)
    np.savez(tmp_path / "x.npz", x=VALUES)
    monkeypatch.undo()
    assert b"PK\6\6" in (tmp_path / "x.npz").read_bytes()
    np.testing.assert_array_equal(fed(tmp_path, "float[3,5]", tmp_path / "x.npz")[0], VALUES)


@pytest.mark.parametrize(
    ("element", "value"),
    [("int32", 2**40), ("int64", 0.5), ("int64", np.nan), ("uint64", -1), ("float", 1e300), ("bool", 2)],
)
def test_a_conversion_that_loses_more_than_precision_is_refused(tmp_path, element, value):
    np.save(tmp_path / "x.npy", np.array([[1], [value]]))
    message = refusal(tmp_path, f"{element}[1]", tmp_path / "x.npy")
    assert "x.npy, sample 1" in message
    assert "cannot hold the value" in message


def test_picture_options_are_refused_for_arrays(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    assert "are for pictures" in refusal(tmp_path, "float[3,5]", tmp_path / "x.npy", "--preprocess", "unit")


def test_a_limit_reads_no_further(tmp_path):
    (tmp_path / "x").mkdir()
    np.save(tmp_path / "x/0.npy", VALUES[0])
    (tmp_path / "x/1.npy").write_text("broken")
    assert "1.npy" in refusal(tmp_path, "float[3,5]", tmp_path / "x")
    assert len(fed(tmp_path, "float[3,5]", tmp_path / "x", "--samples", 1)[0]) == 1


@pytest.mark.parametrize("names", [("", ""), ("b", "a")])
def test_onnx_test_data_goes_by_name_or_else_by_number(tmp_path, names):
    job = Job(tmp_path, build("g (float[3,5] a, float[3,5] b) => (float[3,5] y) { y = Sub(a, b) }"))
    for index, sample in enumerate(VALUES):
        folder = tmp_path / f"test_data_set_{index}"
        folder.mkdir()
        for number, array in enumerate([3 * sample, sample]):
            onnx.save_tensor(onnx.numpy_helper.from_array(array, names[number]), folder / f"input_{number}.pb")
        (folder / "output_0.pb").touch()
    expected = (3 * VALUES - VALUES) * (-1 if names[0] else 1)
    job.data = tmp_path
    np.testing.assert_array_equal(job.run(job.model)["y"], expected)
    job.data = tmp_path / "test_data_set_10"
    np.testing.assert_array_equal(job.run(job.model)["y"], expected[10:])
    (job.data / "input_1.pb").write_text("broken")
    assert "test_data_set_10: input_1.pb" in call("bench", job.model, "--data", job.data).stderr


@pytest.mark.parametrize("count", [2, 8, 11])
@pytest.mark.parametrize("with_axis", [False, True])
def test_a_fixed_batch_gives_one_output_per_sample(tmp_path, count, with_axis):
    np.save(tmp_path / "x.npy", VALUES[:count, None] if with_axis else VALUES[:count])
    found, notes = fed(tmp_path, "float[4,3,5]", tmp_path / "x.npy")
    np.testing.assert_array_equal(found, VALUES[:count, None])
    assert "groups of 4" in notes
    assert ("repeated" in notes) == (count != 8)


def test_a_fixed_batch_with_an_input_that_has_no_batch_axis(tmp_path):
    graph = "g (float[4,5] x, float gain, float[5,8] w) => (float[4,8] y) { p = MatMul(x, w)  y = Mul(p, gain) }"
    job = Job(tmp_path, build(graph, "w"), {"x": VALUES[:, 0], "gain": np.full(11, 2, "f")})
    expected = 2 * VALUES[:, :1] @ onnx.numpy_helper.to_array(onnx.load(job.model).graph.initializer[0])
    assert sqnr_db({"y": expected}, job.run(job.quantize())) > 30
    np.savez(job.data, x=VALUES[:, 0], gain=np.arange(11, dtype="f"))
    assert 'sample 1: input "gain" has no batch axis' in call("bench", job.model, "--data", job.data).stderr


def test_samples_that_cannot_share_a_batch(tmp_path):
    (tmp_path / "x").mkdir()
    for length in (3, 4):
        np.save(tmp_path / f"x/{length}.npy", VALUES[0, 0, :length])
    assert "4.npy: input" in refusal(tmp_path, "float[2,L]", tmp_path / "x")


DECODER = """g (float[B,T,8] x, float[B,P,8] memo, float[8,8] w) => (float[B,T,Q] y, float[B,Q,8] kept) {
  fresh = MatMul(x, w)
  same = Concat <axis = -2> (memo)
  kept = Concat <axis = -2> (same, fresh)
  keys = Transpose <perm = [0,2,1]> (kept)
  y = MatMul(x, keys) }"""
STACKED = """g (float[B,T,8] x, float[1,C,P,8] memo, float[8,8] w) => (float[B,Q,8] y, float[1,B,Q,8] kept)
  <int64[1] a = {0}> {
  fresh = MatMul(x, w)
  keys = Squeeze(memo, a)
  y = Concat <axis = 1> (keys, fresh)
  kept = Unsqueeze(y, a) }"""
MERGED = """g (float[B,T,8] x, float[B,P,8] memo, bool[1] go, float[8,8] w) => (float[B,Q,8] kept) {{
  fresh = MatMul(x, w)
  kept = If (go) <
    {} = later () => (float[B,Q,8] a) {{ a = Concat <axis = 1> (memo, fresh) }},
    {} = first () => (float[B,Q,8] b) {{ b = Neg(fresh) }} > }}"""
TOKENS = np.random.default_rng(0).normal(size=(16, 2, 3, 8)).astype(np.float32)
NO_PAST = np.zeros((16, 2, 0, 8), "f")


@pytest.mark.parametrize(
    ("graph", "given", "supplied"),
    [
        (DECODER, {}, {"memo": NO_PAST}),
        (STACKED, {}, {"memo": NO_PAST[:, None]}),
        (MERGED.format("then_branch", "else_branch"), {}, {"memo": NO_PAST, "go": np.zeros((16, 1), bool)}),
        (MERGED.format("else_branch", "then_branch"), {}, {"memo": NO_PAST, "go": np.ones((16, 1), bool)}),
        (MERGED.format("then_branch", "else_branch"), {"memo": TOKENS}, {"go": np.ones((16, 1), bool)}),
    ],
    ids=["plain", "stacked", "merged", "merged the other way", "merged with a past"],
)
def test_a_decoder_gets_what_the_data_lacks(tmp_path, graph, given, supplied):
    job = Job(tmp_path, build(graph, "w"), {"x": TOKENS, **given})
    expected = run_ort(job.model, job.samples | supplied)
    assert sqnr_db(expected, job.run(job.model)) > 100
    for form in ("qdq", "qoperator"):
        quantized = job.quantize("--format", form)
        assert sqnr_db(expected, job.run(quantized)) > 25
    done = call("compare", job.model, quantized, "--data", job.data)
    assert done.returncode == 0, done.stderr
    assert all(done.stderr.count(f'"{name}"') == 1 for name in supplied)


@pytest.mark.parametrize(
    "body",
    [
        "y = Concat <axis = 1> (memo, x)",
        "r = Relu(x)  c = Concat <axis = 1> (memo, r)  y = Relu(c)",
        "r = Relu(x)  y = Concat <axis = 2> (memo, r)",
    ],
)
def test_another_missing_input_is_no_past(tmp_path, body):
    job = Job(tmp_path, build(f"g (float[B,T,8] x, float[B,P,8] memo) => (float[B,Q,R] y) {{ {body} }}"), {"x": TOKENS})
    assert 'each model input ("x", "memo"), found "x"' in call("bench", job.model, "--data", job.data).stderr

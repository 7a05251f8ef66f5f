"""External data, saving that fails halfway, and decoders with a cache."""

import os
import resource
import signal
import subprocess

import numpy as np
import onnx
import pytest
from harness import PROGRAM, Job, build, report, run_ort

WEIGHTS_ONLY = """g (float[1,300] x, int8[300,301] q, float[301] s, float[301] b) => (float[1,301] y) {
    w = DequantizeLinear(q, s)  p = MatMul(x, w)  y = Add(p, b) }"""


def weights_only_job(folder):
    constants = {"q": np.random.default_rng(0).integers(-64, 64, (300, 301), dtype=np.int8), "s": np.ones(301, "f")}
    return Job(folder, build(WEIGHTS_ONLY, weights="b", constants=constants))


@pytest.mark.parametrize("lead", [0, 1])
def test_external_data_at_any_offset_is_read_and_saved(tmp_path, lead):
    job = weights_only_job(tmp_path)
    expected = run_ort(job.model, job.samples, optimize=False)["y"]
    model = onnx.load(job.model)
    with (tmp_path / "weights.bin").open("wb") as data:
        data.write(bytes(lead))
        for tensor in model.graph.initializer:
            onnx.external_data_helper.set_external_data(tensor, "weights.bin", data.tell(), len(tensor.raw_data))
            data.write(tensor.raw_data)
            tensor.ClearField("raw_data")
    job.model.write_bytes(model.SerializeToString())
    np.testing.assert_allclose(job.run(job.model)["y"], expected, atol=1e-2)
    for options in ([], ["--external-data"]):
        report("convert", job.model, "-o", tmp_path / "out.onnx", "--format", "qdq", *options)
        np.testing.assert_allclose(
            run_ort(tmp_path / "out.onnx", job.samples, optimize=False)["y"], expected, atol=1e-2
        )


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        return False
    return True


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("options", [[], ["--external-data"]])
def test_a_save_that_stops_halfway_leaves_the_folder_as_it_was(tmp_path, killed, options):
    """A limit on file size fails a write as a full disk does, or ends the process there as an interrupt does."""
    if killed and not has_unnamed_files(tmp_path):
        pytest.skip("this file system has no unnamed files")
    job = weights_only_job(tmp_path)
    (tmp_path / "out.onnx").write_text("old")
    before = sorted(tmp_path.iterdir())

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    words = [PROGRAM, "convert", job.model, "-o", tmp_path / "out.onnx", "--format", "qdq", *options]
    done = subprocess.run(words, preexec_fn=limit, capture_output=True, text=True, check=False)
    assert done.returncode == -signal.SIGXFSZ if killed else "cannot be written" in done.stderr
    assert sorted(tmp_path.iterdir()) == before
    assert (tmp_path / "out.onnx").read_text() == "old"


@pytest.mark.parametrize("past", [0, 5])
def test_a_merged_decoder_runs_with_and_without_its_cache(tmp_path, past):
    def branch(name, keys):
        return f"""{name} () => (float[1,2,T,8] {name}_y, float[1,2,L,8] {name}_k) {{
            {name}_n = MatMul(x, w)  {name}_k = {keys}  {name}_t = Transpose <perm = [0,1,3,2]> ({name}_k)
            {name}_s = MatMul(x, {name}_t)  {name}_p = Softmax({name}_s)  {name}_y = MatMul({name}_p, {name}_k) }}"""

    model = build(
        f"""g (float[1,2,T,8] x, float[1,2,P,8] past, bool[1] use_cache, float[8,8] w)
              => (float[1,2,T,8] y, float[1,2,L,8] present) {{
            y, present = If(use_cache) <then_branch = {branch("a", "Concat <axis = 2> (past, a_n)")},
                                        else_branch = {branch("b", "Identity(b_n)")}> }}""",
        weights="w",
    )
    random = np.random.default_rng(0)
    for use_cache in (False, True):
        samples = {"x": random.normal(size=(2, 1, 2, 3, 8)), "past": random.normal(size=(2, 1, 2, past, 8))}
        samples = {name: array.astype("f") for name, array in samples.items()} | {
            "use_cache": np.full((2, 1), use_cache)
        }
        job = Job(tmp_path, model, samples)
        found = job.run(job.model)
        for name, expected in run_ort(job.model, samples).items():
            np.testing.assert_allclose(found[name], expected, atol=1e-5, strict=True)

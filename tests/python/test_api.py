import io
import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnx.reference
import pytest
import qfuse


def test_every_form_of_model_and_data_gives_one_result(folder, mlp, samples, sqnr):
    def reusing():
        buffer = np.empty_like(samples[0])
        for sample in samples:
            buffer[:] = sample
            yield buffer

    np.savez("x.npz", x=samples)
    expected = qfuse.quantize(mlp, samples, threads=1).model.to_bytes()
    assert sqnr(mlp, expected, samples[0]) > 30
    for model, data in [
        ("mlp.onnx", reusing()),
        (folder / "mlp.onnx", folder / "x.npz"),
        (mlp.SerializeToString(), ({"x": np.asfortranarray(s)} for s in samples)),
        (pickle.loads(pickle.dumps(qfuse.Model(mlp))), [(s.astype(">f8"),) for s in samples]),
        (mlp, {"x": np.stack(samples)}),
    ]:
        assert qfuse.quantize(model, data, threads=1).model.to_bytes() == expected


def test_torch_tensors(mlp, samples):
    torch = pytest.importorskip("torch")
    tensors = (torch.tensor(sample, requires_grad=True) for sample in samples)
    assert qfuse.quantize(mlp, tensors).model.to_bytes() == qfuse.quantize(mlp, samples).model.to_bytes()


def test_threads_share_a_session(mlp, samples):
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(qfuse.Session(mlp, threads=1).run, samples))
    reference = onnx.reference.ReferenceEvaluator(mlp)
    for sample, output in zip(samples, outputs, strict=True):
        np.testing.assert_allclose(output["y"], reference.run(None, {"x": sample})[0], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"mode": "fast"}, qfuse.InputError, "mode: expected one of"),
        ({"exclude": "frist"}, ValueError, 'did you mean "first"'),
        ({"weights": "float16"}, qfuse.UnsupportedError, "weights"),
        ({"block_size": "big"}, TypeError, "block_size"),
        ({"data": []}, qfuse.InputError, "at least one sample"),
        ({"data": 3}, TypeError, "iterable"),
        ({"data": [np.ones((2, 5))]}, qfuse.InputError, "sample 0"),
        ({"data": [(np.ones((2, 128)), 7)]}, qfuse.InputError, "label"),
        ({"data": [np.array(["a"])]}, qfuse.InputError, "real numbers"),
        ({"data": (1 / 0 for _ in "x")}, ZeroDivisionError, "division"),
        ({"engine": "onnxruntime", "providers": ["None"]}, qfuse.InputError, "providers"),
        ({"model": b"junk"}, qfuse.InputError, "."),
    ],
)
def test_errors_are_typed(mlp, samples, options, kind, words):
    with pytest.raises(kind, match=words):
        qfuse.quantize(**{"model": mlp, "data": samples, **options})


def test_another_thread_runs_meanwhile_and_can_interrupt(folder):
    # The callback is not Python code, so only the binding can let go of the GIL and look for signals.
    log = io.StringIO()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits "ignore"

    def interrupt():
        while not log.getvalue():
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=interrupt, daemon=True)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        qfuse.calibrate("model.onnx", "test.npz", threads=1, progress=partial(print, file=log))
    thread.join()
    assert len(log.getvalue().splitlines()) < 500


def test_the_metric_gets_models(mlp, samples):
    def metric(model):
        return -np.abs(qfuse.Session(model).run(samples[0])["y"] - exact).max()

    exact = qfuse.Session(mlp).run(samples[0])["y"]
    result = qfuse.quantize(mlp, samples, metric=metric, max_drop=1)
    assert result.report.drop == pytest.approx(-metric(result.model), abs=1e-5)


def test_a_missed_bar_warns(mlp, samples):
    with pytest.warns(qfuse.QfuseWarning, match="quality bar"):
        assert not qfuse.quantize(mlp, samples, min_sqnr=200, min_integer=1).report.acceptable


def test_reports_show_names_as_text(mlp, samples, sqnr, tmp_path):
    mlp.graph.node[0].name = "<b>"
    result = qfuse.quantize(mlp, samples, exclude="<b>")
    assert "&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert "<b>" in str(result.report)
    comparison = qfuse.compare(mlp, result.model, samples)
    expected = sqnr(mlp, result.model.to_bytes(), np.concatenate(samples))
    assert comparison.outputs[0].sqnr_db == pytest.approx(expected, abs=0.2)
    comparison.save_html(tmp_path / "page.html")
    assert "second" in comparison._repr_html_() and "second" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("engine", ["qfuse", "onnxruntime"])
def test_shards_merge_to_the_whole(mlp, samples, engine):
    parts = [qfuse.calibrate(mlp, samples, shard=(i, 3), engine=engine) for i in (2, 0, 1)]
    merged = pickle.loads(pickle.dumps(qfuse.Statistics.merge(parts)))
    whole = qfuse.calibrate(mlp, samples, engine=engine)
    assert merged.samples == len(samples)
    assert qfuse.quantize(mlp, merged).model.to_bytes() == qfuse.quantize(mlp, whole).model.to_bytes()


def test_onnxruntime_calibrates_an_op_that_we_lack(folder, foreign, samples, sqnr):
    np.savez("x.npz", x=samples)
    with pytest.raises(qfuse.UnsupportedError, match="Scaler"):
        qfuse.quantize(foreign, samples)
    result = qfuse.quantize(foreign, "x.npz", engine="onnxruntime")
    assert result.report.quantized_products == 2 and "not measured" in str(result.report)
    assert sqnr(foreign, result.model.to_bytes(), samples[0]) > 30


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_after_its_parent_has_used_threads(mlp):
    session, batch = qfuse.Session(mlp, threads=2), np.ones((2048, 128), np.float32)
    expected = session.run({"x": batch})["y"]

    def in_child():
        for each in (session, qfuse.Session(mlp, threads=2)):
            assert np.array_equal(each.run({"x": batch})["y"], expected)

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0

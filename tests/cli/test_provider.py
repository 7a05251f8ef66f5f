"""The plugin, in ONNX Runtime's own wheel."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import EXAMPLE, FORMATS, Job, build, ort_session, random_samples, run_ort, sqnr_db
from image_graphs import image_graph
from plugin import NAME, PLUGIN, link_provider_module, needs_plugin, plugged, run_plugged, steps_of
from random_graphs import random_graph
from test_targets import cnn_model

pytestmark = needs_plugin

NODE_CASES = Path(os.environ.get("QFUSE_NODE_CASES", ""))
FREE = """g (float[N,3,H,W] x, float[32,3,3,3] a, float[32,32,3,3] b) => (float[N,32,H,W] y) {
  first = Conv <pads = [1,1,1,1]> (x, a)  swish = HardSwish(first)  y = Conv <pads = [1,1,1,1]> (swish, b)
}"""


def steps(job, path=None, **options):
    session = plugged(path or job.model, profile_in=job.folder, **options)
    session.run(None, {name: np.asarray(values[0]) for name, values in job.samples.items()})
    return steps_of(session)


def picture(*shape):
    return {"x": np.random.default_rng(shape).normal(size=shape).astype(np.float32)}


@pytest.fixture
def free(tmp_path):
    return Job(tmp_path, build(FREE, weights="ab"), {"x": picture(8, 1, 3, 20, 20)["x"]})


@pytest.mark.skipif(not NODE_CASES.name, reason="QFUSE_NODE_CASES is not set")
def test_onnxs_node_tests_give_the_same_with_it_as_without(tmp_path):
    taken, wrong = 0, []
    for case in sorted(NODE_CASES.iterdir()):
        try:
            alone = ort_session(case / "model.onnx")
            arrays = [onnx.load_tensor(path) for path in sorted(case.glob("test_data_set_0/input_*.pb"))]
            names = [value.name for value in onnx.load(case / "model.onnx").graph.input]
            feed = dict(zip(names, map(onnx.numpy_helper.to_array, arrays), strict=True))
            expected = alone.run(None, feed)
        except Exception:  # ONNX Runtime lacks the op or the type, or an input is no tensor
            continue
        session = plugged(case / "model.onnx", profile_in=tmp_path)
        results = session.run(None, feed)
        if "qfuse" not in steps_of(session):
            continue
        taken += 1
        for want, found in zip(expected, results, strict=True):
            same_kind = (want.shape, want.dtype) == (found.shape, found.dtype)
            if not (same_kind and np.allclose(want, found, rtol=1e-4, atol=1e-5, equal_nan=True)):
                wrong.append(case.name)
    assert wrong == []
    assert taken > 800


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("graph", [random_graph, image_graph])
def test_random_graphs_give_the_same_with_it_as_without(tmp_path, graph, seed):
    model = graph(seed)
    job = Job(tmp_path, model, random_samples(model, 8))
    exact = run_ort(job.model, job.samples, optimize=False)
    assert sqnr_db(exact, run_plugged(job.model, job.samples, optimize=seed % 2 == 0)) > 90
    path = job.quantize("--effort", "fast", "--min-integer", 1, "--format", FORMATS[seed % 3])
    assert sqnr_db(exact, run_plugged(path, job.samples)) > sqnr_db(exact, run_ort(path, job.samples)) - 3


def test_it_takes_a_whole_model_and_gives_the_executors_bits(tmp_path):
    job = Job(tmp_path, cnn_model())
    path = job.quantize("--target", "qfuse")
    assert steps(job, path) == ["qfuse"]
    assert (run_plugged(path, job.samples, optimize=False)["y"] == job.run(path)["y"]).all()
    assert sqnr_db(job.run(path), run_plugged(path, job.samples)) > 60


def test_it_leaves_what_it_lacks_and_parts_without_a_product(tmp_path):
    graph = """g (float[2,8] x, float[8,8] a, float[8,8] b) => (float[2,8] y) {
      first = MatMul(x, a)  foreign = Celu(first)  second = MatMul(foreign, b)  both = Add(second, first)
      again = Celu(both)  y = Neg(again)
    }"""
    job = Job(tmp_path, build(graph, weights="ab"))
    assert steps(job) == ["qfuse", "Celu", "qfuse", "Celu", "Neg"]
    path = job.quantize("--min-integer", 1)
    assert steps(job, path) == ["qfuse", "Celu", "qfuse", "Celu", "Neg"]
    assert sqnr_db(run_ort(path, job.samples), run_plugged(path, job.samples)) > 40


@pytest.mark.parametrize(
    ("other", "expected"), [("Neg", ["qfuse"]), ("Celu", ["qfuse", "If", "qfuse"])], ids=["whole", "by branch"]
)
def test_an_if_runs_whole_where_it_can(tmp_path, other, expected):
    graph = f"""g (float[2,8] x, float[8,8] a, float[8,8] b) => (float[2,8] y) {{
      h = MatMul(x, a)  squares = Mul(h, h)  peak = ReduceMax <keepdims = 0> (squares)  yes = Cast <to = 9> (peak)
      y = If(yes) <then_branch = t () => (float[2,8] p) {{ p = MatMul(h, b) }},
                   else_branch = e () => (float[2,8] q) {{ q = {other}(x) }}>
    }}"""
    job = Job(tmp_path, build(graph, weights="ab"))
    assert sorted(steps(job)) == sorted(expected)
    job.samples["x"][0] = 0  # takes the other branch
    assert sqnr_db(run_ort(job.model, job.samples), run_plugged(job.model, job.samples)) > 100


def test_an_initializer_that_is_an_input_can_be_overridden(tmp_path):
    model = build("g (float[2,8] x, float[8,8] a) => (float[2,8] y) { y = MatMul(x, a) }", weights="a")
    model.graph.input.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [8, 8]))
    onnx.save(model, tmp_path / "model.onnx")
    session, feed = plugged(tmp_path / "model.onnx"), picture(2, 8)
    stored = onnx.numpy_helper.to_array(model.graph.initializer[0])
    assert np.allclose(session.run(None, feed)[0], feed["x"] @ stored, atol=1e-5)
    assert np.allclose(session.run(None, feed | {"a": np.eye(8, dtype=np.float32)})[0], feed["x"])


@pytest.mark.parametrize("threads", [1, 2])
def test_runs_of_any_shapes_may_overlap(free, threads):
    path = free.quantize("--target", "qfuse")
    feeds = [picture(1 + index % 3, 3, 5 + 7 * (index % 5), 40 - index) for index in range(32)] + [picture(0, 3, 4, 4)]
    one_by_one, session = plugged(path), plugged(path, threads)
    expected = [one_by_one.run(None, feed)[0] for feed in feeds]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda feed: session.run(None, feed)[0], 4 * feeds))
    assert all(np.array_equal(a, b) for a, b in zip(4 * expected, found, strict=True))
    assert sqnr_db({"y": ort_session(path).run(None, feeds[7])[0]}, {"y": expected[7]}) > 40


@pytest.mark.parametrize("threads", [1, 2])
def test_it_starts_no_thread_of_its_own(free, threads):
    session = plugged(free.model, threads)
    before = set(Path("/proc/self/task").iterdir())
    session.run(None, picture(1, 3, 128, 128))
    assert set(Path("/proc/self/task").iterdir()) <= before


def test_an_error_names_the_node_and_the_session_goes_on(tmp_path):
    graph = """g (float[N,8] x, int64[1] row, float[8,8] a) => (float[1,8] y) {
      h = MatMul(x, a)  [pick] y = Gather(h, row) }"""
    onnx.save(build(graph, weights="a"), tmp_path / "model.onnx")
    session = plugged(tmp_path / "model.onnx", threads=2)
    with pytest.raises(Exception, match='Gather "pick": index 5 is out of range'):
        session.run(None, picture(2, 8) | {"row": np.array([5])})
    assert session.run(None, picture(2, 8) | {"row": np.array([1])})[0].shape == (1, 8)
    assert session.get_providers()[0] == NAME


@pytest.mark.parametrize(
    "tail",
    [
        "y = Slice(h, last, greatest, last, last)",
        'y = MaxPool <kernel_shape = [3,3], dilations = [2,2], auto_pad = "SAME_UPPER"> (h)',
        'y = ConvTranspose <strides = [3,3], auto_pad = "SAME_UPPER"> (h, k)',
        "y = MaxPool <kernel_shape = [5,7], strides = [2,7]> (h)",
        "y = AveragePool <kernel_shape = [7,7], strides = [7,7]> (h)",
        "q = QuantizeLinear(h, negative, middle)  y = DequantizeLinear(q, negative, middle)",
        "column = ReduceSum(h, last)  y = Sub(column, none)",
    ],
)
def test_corners_give_the_same_with_it_as_without(tmp_path, tail):
    graph = f"""g (float[N,2,H,4] x, float[4,4] a, float[2,2,2,2] k) => (float[A,B,C,D] y) <int64[1] last = {{-1}},
      int64[1] greatest = {{{2**63 - 1}}}, float negative = {{-0.1}}, uint8 middle = {{128}}, float[0] none = {{}}>
      {{ h = MatMul(x, a)  {tail} }}"""
    onnx.save(build(graph, weights="ak"), tmp_path / "model.onnx")
    feed = picture(1, 2, 4, 4)
    [expected], [found] = (load(tmp_path / "model.onnx").run(None, feed) for load in (ort_session, plugged))
    assert found.shape == expected.shape
    assert np.allclose(found, expected, atol=1e-5)


def test_its_options(free):
    feed = picture(1, 3, 9, 9)
    assert np.allclose(*(plugged(free.model, isa=isa).run(None, feed)[0] for isa in ("scalar", "auto")), atol=1e-4)
    with pytest.raises(Exception, match='unknown instruction set "mmx"'):
        plugged(free.model, isa="mmx")
    with pytest.raises(Exception, match='no option "speed"'):
        plugged(free.model, speed="high")


def test_it_exports_two_functions_and_brings_no_protobuf():
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--just-symbols", PLUGIN], text=True)
    assert symbols.split() == ["CreateEpFactories", "ReleaseEpFactory"]
    assert not re.search("onnx|protobuf|absl", subprocess.check_output(["ldd", PLUGIN], text=True))


def printed_with(version, folder, script):
    install = ["install", "--quiet", "--no-deps", "--target", folder, f"onnxruntime=={version}"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    link_provider_module(folder)
    done = subprocess.run([sys.executable, "-B", "-c", script], cwd=folder, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


@pytest.mark.full
def test_the_oldest_release_runs_it(tmp_path):
    script = f"""if True:
        import numpy, onnxruntime, qfuse.provider
        options = qfuse.provider.add_to()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        session = onnxruntime.InferenceSession({str(EXAMPLE / "model.onnx")!r}, options)
        [logits] = session.run(None, dict(image=numpy.ones((1, 1, 28, 28), "float32")))
        print(onnxruntime.__version__, session.get_providers()[0], logits.shape)"""
    assert f"1.23.2 {NAME} (1, 10)" in printed_with("1.23.2", tmp_path, script)


@pytest.mark.full
def test_the_release_before_gets_a_message_in_c_and_in_python(tmp_path):
    script = """if True:
        import glob, qfuse.provider
        from ctypes import CDLL, CFUNCTYPE, POINTER, c_char_p, c_void_p, cast
        host, plugin = CDLL(glob.glob("onnxruntime/capi/libonnxruntime.so*")[0]), CDLL("qfuse/libqfuse_provider.so")
        host.OrtGetApiBase.restype, plugin.CreateEpFactories.restype = POINTER(c_void_p), c_void_p
        base = host.OrtGetApiBase()
        get_error_message = CFUNCTYPE(POINTER(c_void_p), c_void_p)(base[0])(1)[2]
        status = plugin.CreateEpFactories(None, base, None, None, None, None)
        print(cast(get_error_message, CFUNCTYPE(c_char_p, c_void_p))(status))
        qfuse.provider.add_to()"""
    assert printed_with("1.22.1", tmp_path, script).count("needs ONNX Runtime 1.23 or later, found 1.22.1") == 2

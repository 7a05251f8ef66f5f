"""--max-size and 4-bit weights: what fits, and what ONNX Runtime makes of it."""

import itertools
import json
import re
import resource
import signal
import subprocess
import time

import numpy as np
import onnx
import pytest
from harness import EXAMPLE, PROGRAM, Job, build, call, ops_in, ops_in_ort, report, run_ort, sqnr_db
from test_generators import STEPS, text_divergence, translation_divergence
from toy_folders import WORDS, decoders, encoder, language_model, save_folder, sentences

UNPACKING = ["BitShift", "BitwiseAnd", "BitwiseOr"]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(sentences(400)))
    return tmp_path / "text.txt"


@pytest.fixture
def writer(tmp_path):
    return save_folder(tmp_path / "writer", {"model.onnx": language_model()})


def megabytes(*files):
    return sum(path.stat().st_size for file in files for path in file.parent.glob(file.name + "*")) / 1e6


def widths(result):
    return {count["bits"] for count in result["bits"]}


def chain(folder, layers=4, width=256, tokens=64, samples=16):
    """Residual blocks whose inputs are correlated, so that there is something to fit."""
    nodes = [
        f"n{i} = LayerNormalization(x{i}, gain)  h{i} = MatMul(n{i}, up{i})  r{i} = Relu(h{i}) "
        f"d{i} = MatMul(r{i}, down{i})  x{i + 1} = Add(x{i}, d{i})"
        for i in range(layers)
    ]
    names = [f"{kind}{i}" for i in range(layers) for kind in ("up", "down")]
    declared = ", ".join(f"float[{width}, {width}] {name}" for name in names)
    graph = (
        f"g (float[1, {tokens}, {width}] x0, float[{width}] gain, {declared}) "
        f"=> (float[1, {tokens}, {width}] x{layers}) {{ {' '.join(nodes)} }}"
    )
    random = np.random.default_rng(2)
    inputs = random.normal(size=(samples, 1, tokens, 24)) @ random.normal(size=(24, width)) / 5
    model = build(graph, names, constants={"gain": np.ones(width, np.float32)})
    return Job(folder, model, {"x0": np.float32(inputs)})


def test_a_language_model_fits_each_size_and_gains_from_more(writer, text, tmp_path):
    found = []
    for size in (0.19, 0.23, 0.27, 0.31):
        out = tmp_path / str(size)
        result = report(writer, "--data", text, "-o", out, "--max-size", size, "--external-data")
        assert 0.88 * size < megabytes(out / "model.onnx") <= size
        onnx.checker.check_model(out / "model.onnx", full_check=True)
        found.append(text_divergence(writer, out))
        assert result["held_out"]
        assert result["task"]["generation"]["divergence"] == pytest.approx(found[-1], rel=0.4)  # on shorter texts
    assert all(larger < smaller / 2 for smaller, larger in itertools.pairwise(found))
    assert not list(tmp_path.glob("*.work"))


def test_onnx_runtime_unpacks_on_loading_and_runs_only_packed_layers(writer, text, tmp_path):
    result = report(writer, "--data", text, "-o", tmp_path / "out", "--max-size", 0.27)["graphs"][0]
    path = tmp_path / "out/model.onnx"
    assert widths(result) & {5, 6, 7}
    assert ops_in(path)["BitShift"] > 0
    executed = ops_in_ort(path)
    assert [executed[op] for op in [*UNPACKING, "DequantizeLinear"]] == [0] * 4
    assert executed["MatMulNBits"] >= 7
    assert executed["GatherBlockQuantized"] == 1
    assert result["unpacked_bytes"] > result["quantized_bytes"]


def test_int4_alone_packs_and_writes_its_own_text(writer, tmp_path):
    result = report(writer, "-o", tmp_path / "out", "--weights", "int4")
    report(writer, "-o", tmp_path / "rough", "--weights", "int4", "--effort", "fast")
    report(writer, "-o", tmp_path / "standard", "--weights", "int4", "--mode", "weights", "--effort", "fast")
    assert result["wrote_own_text"]
    assert min(widths(result["graphs"][0])) == 4
    assert {node.domain for node in onnx.load(tmp_path / "standard/model.onnx").graph.node} == {""}
    assert megabytes(tmp_path / "out/model.onnx") < 0.8 * megabytes(tmp_path / "standard/model.onnx")
    assert text_divergence(writer, tmp_path / "out") < text_divergence(writer, tmp_path / "rough") / 1.5


@pytest.mark.parametrize("graphs", ["merged", "apart"])
def test_a_size_holds_for_the_graphs_that_are_loaded_together(text, tmp_path, graphs):
    files = {name: model for name, model in decoders().items() if graphs == "merged" or "merged" not in name}
    source = save_folder(tmp_path / "translator", {"encoder_model.onnx": encoder()} | files)
    size = {"merged": 0.62, "apart": 0.88}[graphs]
    result = report(source, "--data", text, "--samples", 32, "-o", tmp_path / "out", "--max-size", size)
    if graphs == "merged":
        assert [graph["shares_weights"] for graph in result["graphs"]] == [False, False, True, True]
    loaded = {tmp_path / "out" / name for name in ["encoder_model.onnx", *STEPS[graphs]]}
    assert 0.85 * size < megabytes(*loaded) <= size
    assert translation_divergence(source, tmp_path / "out", STEPS[graphs]) < 0.05


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize("shape", [(256, 512), (200, 333)])
def test_each_width_is_stored_at_its_size_and_runs_alike_everywhere(tmp_path, bits, shape):
    depth, channels = shape
    graph = f"g (float[8, {depth}] x, float[{depth}, {channels}] w) => (float[8, {channels}] y) {{ y = MatMul(x, w) }}"
    job = Job(tmp_path, build(graph, ["w"]))
    report(job.model, "-o", tmp_path / "first.onnx", "--max-size", 1, "--save-plan", tmp_path / "plan.json")
    plan = json.loads((tmp_path / "plan.json").read_text())
    (node,) = (node for node in plan["nodes"].values() if "parts" in node)
    node["parts"] = [{"channels": channels, "bits": bits, "block_size": 32}]
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    path = tmp_path / "out.onnx"
    report(job.model, "--plan", tmp_path / "plan.json", "-o", path)
    onnx.checker.check_model(path, full_check=True)
    blocks = channels * -(-depth // 32)
    assert 4 * bits * blocks < path.stat().st_size < (4 * bits + 2) * blocks + 4000
    assert min(6 * bits - 5, 40) < job.quality(path) < 6 * bits
    assert sqnr_db(run_ort(path, job.samples), job.run(path)) > 60
    assert sqnr_db(run_ort(path, job.samples), run_ort(path, job.samples, optimize=False)) > 40  # then in float


def test_the_bytes_go_to_the_channels_that_matter(tmp_path):
    graph = """g (float[64, 1024] x, float[1024, 2048] w, float[2048] k) => (float[64, 2048] y) {
        p = MatMul(x, w)  t = Tanh(p)  y = Mul(t, k) }"""
    job = Job(tmp_path, build(graph, ["w"], constants={"k": np.float32([1] * 1536 + [16] * 512)}))
    path = job.quantize("--max-size", 1.45)
    layers = [node for node in onnx.load(path).graph.node if node.op_type == "MatMulNBits"]
    attributes = [{each.name: each.i for each in node.attribute} for node in layers]
    assert [(each["N"], each["bits"]) for each in attributes] == [(1536, 4), (512, 8)]
    report(job.model, "-o", tmp_path / "blind.onnx", "--max-size", 1.45)
    assert job.quality(path) > job.quality(tmp_path / "blind.onnx") + 6


def test_fitting_gains_and_threads_change_no_byte(tmp_path):
    job = chain(tmp_path)
    fitted = job.quantize("--max-size", 0.32, "--threads", 1)
    assert job.quantize("--max-size", 0.32, "--threads", 3, name="again.onnx").read_bytes() == fitted.read_bytes()
    assert job.report["outputs"][0]["sqnr_db"] == pytest.approx(job.quality(fitted), abs=2)
    assert job.quality(fitted) > job.quality(job.quantize("--max-size", 0.32, "--effort", "fast", name="f.onnx")) + 4


def test_without_odd_bits_no_code_is_unpacked(tmp_path):
    job = chain(tmp_path)
    path = job.quantize("--max-size", 0.42, "--no-odd-bits")
    assert widths(job.report) == {4, 8}
    assert [ops_in(path)[op] for op in UNPACKING] == [0] * 3
    assert job.quality(job.quantize("--max-size", 0.42, name="odd.onnx")) > job.quality(path) + 3


def test_the_other_commands_read_the_result(tmp_path):
    job = chain(tmp_path)
    path = job.quantize("--max-size", 0.38)
    assert widths(job.report) & {5, 6, 7}
    compared = report("compare", job.model, path, "--data", job.data)["candidates"][0]
    assert compared["outputs"][0]["sqnr_db"] == pytest.approx(job.quality(path), abs=0.1)
    assert len(compared["layers"]) >= 8
    assert [layer["op"] for layer in report("inspect", path)["products"]] == ["MatMulNBits"] * 8
    report("convert", path, "--format", "qdq", "-o", tmp_path / "standard.onnx")
    assert ops_in(tmp_path / "standard.onnx")["MatMulNBits"] == 0
    assert sqnr_db(run_ort(path, job.samples), run_ort(tmp_path / "standard.onnx", job.samples)) > 60


def test_rules_hold_within_the_size(tmp_path):
    job = chain(tmp_path)
    path = job.quantize("--max-size", 0.6, "--exclude", "h1")
    assert megabytes(path) <= 0.6
    assert [node["name"] for node in job.report["float_nodes"] if "request" in node["reason"]] == ["h1"]
    assert ops_in(path)["MatMul"] == 1


@pytest.mark.parametrize("has_data", [True, False])
@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
def test_a_cnn_fits_too(tmp_path, target, has_data):
    model, test = EXAMPLE / "model.onnx", {name: rows[:64] for name, rows in np.load(EXAMPLE / "test.npz").items()}
    name = onnx.load(model).graph.input[0].name
    samples = {name: next(iter(test.values()))[:, None]}
    found = []
    for size in (0.1, 0.13):
        options = ["--max-size", size, "--target", target, *["--data", EXAMPLE / "calib.npz"] * has_data]
        report(model, "-o", tmp_path / "out.onnx", *options)
        assert 0.8 * size < megabytes(tmp_path / "out.onnx") <= size
        found.append(sqnr_db(run_ort(model, samples), run_ort(tmp_path / "out.onnx", samples)))
    assert found[0] > (25 if has_data else 12)
    assert found[1] > found[0] + 2
    if target == "onnxruntime":
        assert [ops_in_ort(tmp_path / "out.onnx")[op] for op in [*UNPACKING, "DequantizeLinear"]] == [0] * 4


@pytest.mark.parametrize("kind", ["matrices", "convolutions"])
def test_a_size_that_is_too_small_gets_one_that_works(tmp_path, kind):
    model = chain(tmp_path).model if kind == "matrices" else EXAMPLE / "model.onnx"
    done = call(model, "-o", tmp_path / "out.onnx", "--max-size", 0.01)
    assert done.returncode == 2
    assert not (tmp_path / "out.onnx").exists()
    least = re.search(r"does not fit in 0.01 MB; with the fewest bits, it takes ([\d.]+) MB", done.stderr)[1]
    assert 2 in widths(report(model, "-o", tmp_path / "out.onnx", "--max-size", least))
    assert megabytes(tmp_path / "out.onnx") <= float(least)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-size", 0], "above 0"),
        (["--max-size", "nan"], "max-size"),
        (["--max-size", 1, "--mode", "static"], "takes no other --mode"),
        (["--max-size", 1, "--target", "qnn"], "float activations"),
        (["--max-size", 1, "--block-size", 32], "block-size: it cannot be used with max-size"),
        (["--max-size", 1, "--opset", 17], "21 or more"),
        (["--no-odd-bits"], "needs --max-size"),
    ],
)
def test_options_that_contradict_a_size_are_refused(tmp_path, options, message):
    done = call(EXAMPLE / "model.onnx", "--data", EXAMPLE / "calib.npz", "-o", tmp_path / "out.onnx", *options)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize("kind", ["language", "convolutions"])
def test_a_plan_gives_the_same_bytes(tmp_path, kind):
    model, data, size = EXAMPLE / "model.onnx", EXAMPLE / "calib.npz", 0.11
    if kind == "language":
        tokens = np.random.default_rng(0).integers(3, WORDS, (16, 1, 64))
        job = Job(tmp_path, language_model(has_past=False), {"input_ids": tokens, "attention_mask": tokens * 0 + 1})
        model, data, size = job.model, job.data, 0.25
    report(model, "--data", data, "-o", tmp_path / "a.onnx", "--max-size", size, "--save-plan", tmp_path / "plan.json")
    report(model, "-o", tmp_path / "b.onnx", "--plan", tmp_path / "plan.json")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_a_large_plan_keeps_its_arrays_beside_it(tmp_path):
    graph = "g (float[1, 4096] x, float[4096, 8200] w) => (float[1, 8200] y) { y = MatMul(x, w) }"
    job, plan = Job(tmp_path, build(graph, ["w"])), tmp_path / "plan.json"
    report(job.model, "-o", tmp_path / "a.onnx", "--max-size", 30, "--save-plan", plan)
    (first,) = tmp_path.glob("plan.json.*.data")
    report(job.model, "-o", tmp_path / "a.onnx", "--max-size", 40, "--save-plan", plan)
    (side,) = tmp_path.glob("plan.json.*.data")
    assert side != first
    assert plan.stat().st_size < 10_000
    report(job.model, "-o", tmp_path / "b.onnx", "--plan", plan)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    side.write_bytes(side.read_bytes()[:-1])
    assert "offset" in call(job.model, "-o", tmp_path / "b.onnx", "--plan", plan).stderr
    side.unlink()
    done = call(job.model, "-o", tmp_path / "b.onnx", "--plan", plan)
    assert (done.returncode, side.name in done.stderr) == (2, True)


def test_a_killed_job_goes_on_and_gives_the_same_bytes(tmp_path):
    job = chain(tmp_path, layers=24, samples=32)
    whole = job.quantize("--max-size", 2, name="whole.onnx")
    work = tmp_path / "out.onnx.work"

    def kill_after_a_checkpoint(size):
        command = [PROGRAM, job.model, "--data", job.data, "-o", tmp_path / "out.onnx", "--max-size", str(size)]
        known = set(work.glob("*-state.checkpoint"))
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and set(work.glob("*-state.checkpoint")) == known:
                time.sleep(0.001)
            process.kill()
        assert process.returncode == -signal.SIGKILL

    kill_after_a_checkpoint(1.9)  # of another job, which must not be taken up
    kill_after_a_checkpoint(2)
    (work / "notes.txt").write_text("mine")
    assert job.quantize("--max-size", 2).read_bytes() == whole.read_bytes()
    assert job.report["resumed_layers"] > 0
    assert [path.name for path in work.iterdir()] == ["notes.txt"]


@pytest.mark.full
def test_a_model_is_fitted_in_less_memory_than_it_takes(tmp_path):
    width, layers = 1024, 400
    nodes = [f"h{i} = MatMul(x{i}, w{i})  t{i} = Tanh(h{i})  x{i + 1} = Add(x{i}, t{i})" for i in range(layers)]
    model = build(f"g (float[1, 128, {width}] x0) => (float[1, 128, {width}] x{layers}) {{ {' '.join(nodes)} }}")
    random = np.random.default_rng(0)
    with (tmp_path / "weights").open("wb") as weights:
        for i in range(layers):
            tensor = model.graph.initializer.add(name=f"w{i}", dims=[width, width], data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": weights.tell()}.items():
                tensor.external_data.add(key=key, value=str(value))
            weights.write((random.standard_normal((width, width), np.float32) / 320).tobytes())
    job = Job(tmp_path, model, {"x0": random.standard_normal((4, 1, 128, width), np.float32)})
    cap = 0.8 * (tmp_path / "weights").stat().st_size
    done = subprocess.run(
        [PROGRAM, job.model, "--data", job.data, "-o", tmp_path / "out.onnx", "--max-size", "300", "--threads", "2"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (int(cap),) * 2),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert megabytes(tmp_path / "out.onnx") <= 300


def test_the_page_plots_size_against_divergence(writer, text, tmp_path):
    folders = [tmp_path / name for name in ("small", "large")]
    for folder, size in zip(folders, (0.2, 0.3), strict=True):
        report(writer, "--data", text, "-o", folder, "--max-size", size)
    report("compare", writer, *folders, "--data", text, "--samples", 2, "--html", tmp_path / "page.html")
    chart = re.search(r'aria-label="Divergence against size">(.*?)</svg>', (tmp_path / "page.html").read_text(), re.S)
    small, large = np.float64(re.findall(r'class="local"[^>]* d="M([\d.]+) ([\d.]+)h0"', chart[1]))
    assert (large > small).all()  # further right, and lower

"""Properties that hold for any valid graph. QFUSE_RANDOM_GRAPHS=FIRST:END chooses other seeds."""

import functools
import os

import numpy as np
import onnx
import pytest
from harness import FLOAT_PRODUCTS, FORMATS, Job, build, call, ops_in_ort, random_samples, report, run_ort, sqnr_db
from random_graphs import random_graph

# In 131, equalization adds nodes between two products.
SEEDS = range(*map(int, chosen.split(":"))) if (chosen := os.environ.get("QFUSE_RANDOM_GRAPHS")) else [*range(24), 131]
ISAS = ["scalar", "avx2", "avx-vnni", "avx512bw", "avx512-vnni", "neon", "neon-dotprod", "neon-i8mm"]
OWN = "/own"


class Case:
    """A graph, quantized in every format."""

    def __init__(self, folder, seed):
        model = random_graph(seed)
        onnx.checker.check_model(model, full_check=True)
        self.job = Job(folder, model, random_samples(model, 12))
        self.expected = run_ort(self.job.model, self.job.samples, optimize=False)
        self.paths = {form: self.job.quantize("--format", form, "--threads", 1, name=form) for form in FORMATS}
        self.relaxed = bool(self.job.report["relaxed_nodes"])
        self.reported_db = {output["name"]: min(output["sqnr_db"], 80) for output in self.job.report["outputs"]}

    @functools.cached_property
    def literal(self):
        """The integer tensors and the outputs of the QDQ file, with each op run as it is written."""
        model = onnx.load(self.paths["qdq"])
        names = [node.output[0] for node in model.graph.node if node.op_type.endswith("QuantizeLinear")]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        onnx.save(model, self.job.folder / "exposed")
        return run_ort(self.job.folder / "exposed", self.job.samples, optimize=False)

    def op_by_op(self, form):
        """A job in which each op reads the QDQ file's integers, so that no difference is passed on.

        Returns it with the op behind each integer output.
        """
        model, samples, ops = onnx.load(self.paths[form]), dict(self.job.samples), {}
        for node in model.graph.node:
            name, integers = node.output[0], self.literal.get(node.output[0])
            if integers is None or integers.dtype != np.uint8:
                continue
            samples[name], ops[name + OWN], node.output[0] = integers, node.op_type, name + OWN
            for ports, port in ((model.graph.input, name), (model.graph.output, name + OWN)):
                ports.append(onnx.helper.make_tensor_value_info(port, onnx.TensorProto.UINT8, integers.shape[1:]))
        (folder := self.job.folder / f"{form}.cut").mkdir(exist_ok=True)
        return Job(folder, model, samples), ops


@pytest.fixture(scope="module", params=SEEDS)
def case(request, tmp_path_factory):
    return Case(tmp_path_factory.mktemp("graph"), request.param)


@pytest.fixture(scope="module")
def isas(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("isas"), random_graph(0))
    words = ["run", job.model, "--data", job.data, "-o", job.folder / "out.npz", "--isa"]
    return [isa for isa in ISAS if call(*words, isa).returncode == 0]


def steps_between(first, second):
    return np.abs(first.astype(int) - second).max()


def without_names(path):
    """Each node with what it reads. A second job names nodes, and writes folded weights anew."""
    graph = onnx.load(path).graph
    sources = {t.name: (t.data_type, list(t.dims), t.raw_data) for t in graph.initializer}
    nodes = []
    for node in graph.node:
        nodes.append((node.op_type, list(node.attribute), [sources.get(name, name) for name in node.input]))
        sources |= {name: (len(nodes), index) for index, name in enumerate(node.output)}
    return nodes, [(output, sources.get(output.name)) for output in graph.output]


def test_tidying_keeps_the_float_results(case):
    assert sqnr_db(case.expected, case.job.run(case.job.model)) > 80
    tidy = case.job.quantize("--exclude", "*", name="tidy")
    assert sqnr_db(case.expected, run_ort(tidy, case.job.samples, optimize=False)) > 80


def test_every_format_runs_and_is_as_close_as_reported(case):
    assert min(case.reported_db.values()) > 10
    assert case.relaxed or not set(ops_in_ort(case.paths["qdq"])) & set(FLOAT_PRODUCTS)
    for path in case.paths.values():
        for found in (case.job.run(path), run_ort(path, case.job.samples)):
            for name, reported in case.reported_db.items():
                expected, actual = case.expected[name], found[name]
                pooled, *alone = (
                    min(sqnr_db({name: a}, {name: b}), 80)
                    for a, b in [(expected, actual), *zip(expected, actual, strict=True)]
                )
                # The report allows for other data, as far as the samples differ.
                assert min(alone) - 1 < reported < pooled + 0.5, name


@pytest.mark.parametrize("mode", ["dynamic", "weights"])
def test_the_modes_without_data_stay_close(case, mode):
    path = case.job.folder / mode
    summary = report(case.job.model, "--mode", mode, "-o", path, "--threads", 1)
    onnx.checker.check_model(path, full_check=True)
    assert not [node for node in summary["float_nodes"] if "no dynamic form" in node["reason"]]
    assert sqnr_db(case.expected, run_ort(path, case.job.samples)) > 15


def test_the_formats_agree_within_one_step_per_op(case):
    for form in FORMATS:
        job, ops = case.op_by_op(form)
        assert ops
        for found in (job.run(job.model), run_ort(job.model, job.samples, optimize=False)):
            for name, op in ops.items():
                assert steps_between(found[name], case.literal[name.removesuffix(OWN)]) <= 1, (form, op, name)
            floats = {name: case.literal[name] for name in case.expected}
            assert sqnr_db(floats, {name: found[name] for name in floats}) > 70, form


def test_quantizing_twice_changes_nothing(case):
    first = case.paths["qdq"]
    assert case.job.quantize("--threads", 2, name="repeated").read_bytes() == first.read_bytes()
    report(first, "--data", case.job.data, "-o", case.job.folder / "again", "--threads", 1)
    assert without_names(case.job.folder / "again") == without_names(first)


def test_a_second_job_quantizes_what_the_guard_left_only_if_asked_to(tmp_path):
    graph = "g (float[4,32] x, float[32,32] w) => (float[4,32] y) { y = MatMul(x, w) }"
    job = Job(tmp_path, build(graph, "w"))
    first = job.quantize("--min-sqnr", 120)
    assert [entry.key for entry in onnx.load(first).metadata_props] == ["qfuse.float:y"]
    words = [first, "--data", job.data, "-o", tmp_path / "again"]
    assert report(*words)["quantized_products"] == 0
    assert report(*words, "--include", "y")["quantized_products"] == 1


def test_every_instruction_set_agrees(case, isas):
    job, ops = case.op_by_op("qoperator")
    scalar, *results = (job.run(job.model, "--isa", isa) for isa in isas)
    assert results
    for found in results:
        for name, op in ops.items():
            # Only what is rounded from floats may differ, since those do in their last bits.
            assert steps_between(found[name], scalar[name]) <= op.endswith("QuantizeLinear"), (op, name)
        assert (
            sqnr_db({name: scalar[name] for name in case.expected}, {name: found[name] for name in case.expected}) > 80
        )

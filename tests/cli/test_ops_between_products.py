"""Each of ONNX's node tests, between two products, must give a file that ONNX Runtime runs.

QFUSE_OP_SEED chooses other surroundings and options.
"""

import os
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import Job, call, ort_session
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

pytestmark = pytest.mark.full

SEED = int(os.environ.get("QFUSE_OP_SEED", "0"))
REFUSALS = (
    RuntimeError,  # a type that NumPy lacks
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    ort_errors.Fail,
    ort_errors.InvalidArgument,
    ort_errors.InvalidGraph,
    ort_errors.NotImplemented,
    ort_errors.RuntimeException,
)
OPTIONS = [
    "",
    "--format qoperator",
    "--format fake-quant",
    "--mode dynamic",
    "--mode weights --weights int4 --format qoperator",
    "--target qfuse",
    "--target openvino",
    "--target tensorrt",
    "--target qnn",
]


def stored(case, name):
    return numpy_helper.to_array(onnx.load_tensor(case / f"test_data_set_0/{name}.pb"))


def case_op(case):
    return onnx.load(case / "model.onnx").graph.node[0].op_type


def is_float_array(array):
    return array.dtype == np.float32 and array.ndim > 0 and 0 < array.size < 50_000


def product(graph, source, result, shape):
    """Keeps the values nearly as they are, so that they stay within what the op takes."""
    is_image = len(shape) >= 3
    weight = np.eye(shape[1 if is_image else -1], dtype=np.float32) + np.float32(0.01)
    weight = weight.reshape(weight.shape + (1,) * (len(shape) - 2)) if is_image else weight
    graph.initializer.append(numpy_helper.from_array(weight, f"{result}_weight"))
    return helper.make_node("Conv" if is_image else "MatMul", [source, f"{result}_weight"], [result])


def surrounded(case, choose):
    """The model and its samples. None unless the first input is an array of floats, and all ports are tensors."""
    model = onnx.load(case / "model.onnx")
    graph = model.graph
    if not graph.input or not all(port.type.HasField("tensor_type") for port in (*graph.input, *graph.output)):
        return None
    first, *others = (stored(case, f"input_{index}") for index in range(len(graph.input)))
    if not is_float_array(first):
        return None
    graph.initializer.extend(map(numpy_helper.from_array, others, (port.name for port in graph.input[1:])))
    graph.node.insert(0, product(graph, "data", graph.input[0].name, first.shape))
    del graph.input[1:]
    graph.input[0].name = "data"

    index = choose.randrange(len(graph.output))  # the others go unused
    del graph.output[index + 1 :]
    del graph.output[:index]
    if is_float_array(result := stored(case, f"output_{index}")):
        graph.node.append(product(graph, graph.output[0].name, "answer", result.shape))
        graph.output[0].CopyFrom(helper.make_tensor_value_info("answer", TensorProto.FLOAT, [None] * result.ndim))
    model.ir_version = max(model.ir_version, 7)
    return model, {"data": np.stack([first * np.float32(factor) for factor in np.linspace(0.9, 1.1, 9)])}


def check_and_run(path, samples):
    onnx.checker.check_model(path, full_check=True)
    session = ort_session(path)
    for sample in samples["data"]:
        session.run(None, {"data": sample})


def run_here(job, path):
    return call("run", path, "--data", job.data, "--samples", 1, "-o", job.folder / "outputs.npz", "--threads", 1)


def test_every_op_between_products_gives_a_file_that_runs(tmp_path):
    written, faults = 0, []
    for case in sorted(Path(os.environ["QFUSE_NODE_CASES"]).iterdir()):
        choose = random.Random(f"{SEED} {case.name}")
        if "_expanded" in case.name or "onnx_ml" in case.name or not (parts := surrounded(case, choose)):
            continue
        job, path, options = Job(tmp_path, *parts), tmp_path / "out.onnx", choose.choice(OPTIONS)
        try:
            check_and_run(job.model, job.samples)
        except REFUSALS:
            continue
        if run_here(job, job.model).returncode == 4:
            continue  # the executor lacks the op, or NumPy the type
        try:
            done = call(job.model, "--data", job.data, "-o", path, "--threads", 1, *options.split())
            if not any(
                np.size(output) for output in ort_session(job.model).run(None, {"data": job.samples["data"][0]})
            ):
                assert (done.returncode, "nothing can be measured" in done.stderr) == (2, True)
                continue
            if done.returncode == 4 and f"would refuse {case_op(case)} " in done.stderr:
                continue  # the target lacks the op, and test_vendors.py holds that to its compiler
            assert done.returncode in (0, 3), done.stderr
            check_and_run(path, job.samples)
            done = run_here(job, path)
            assert done.returncode == 0, done.stderr
            written += 1
        except (AssertionError, *REFUSALS) as error:
            faults.append(f"{case.name} {options}: {error}")
    assert not faults, "\n".join(faults)
    assert written > 500

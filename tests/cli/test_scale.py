"""Graphs of many nodes. bench/scale.py measures their time and memory."""

import resource
import subprocess

import numpy as np
from capped import SANITIZED
from harness import PROGRAM, Job, build, report

IMAGE = "float[1,2,2,2]"
STACK = (400 if SANITIZED else 200) * 1024  # ASan enlarges every frame


def chain(stem, first, ops):
    """The nodes, and the last one's result."""
    names = [first, *(f"{stem}{index}" for index in range(len(ops)))]
    return " ".join(f"{names[index + 1]} = {op}({names[index]})" for index, op in enumerate(ops)), names[-1]


def test_a_deep_graph_needs_no_deep_stack(tmp_path):
    """A recursion along a chain of 1,500 nodes would overflow this stack, as one along 50,000 does the usual 8 MB."""
    before, start = chain("a", "x", ["Transpose <perm = [0,1,3,2]>"] * 1500)
    between, end = chain("b", "c", ["Transpose <perm = [0,2,1,3]>", "Relu"] * 750)
    nodes = f"{before}  c = Conv({start}, w)  {between}  y = Conv({end}, w)"
    job = Job(tmp_path, build(f"g ({IMAGE} x, float[2,2,1,1] w) => ({IMAGE} y) {{ {nodes} }}", "w"))
    data = "--data data.npz --samples 2 --threads 1"
    for command in (
        f"model.onnx {data} -o static.onnx",
        "convert static.onnx --format qoperator -o fused.onnx",
        f"run fused.onnx {data} -o outputs.npz",
        "model.onnx -o dynamic.onnx",
        f"compare model.onnx dynamic.onnx {data}",
    ):
        done = subprocess.run(
            [PROGRAM, *command.split()],
            cwd=job.folder,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (STACK, STACK)),
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, (command, done.stderr)


def test_compare_traces_some_layers_of_a_huge_graph_and_finds_the_bad_one(tmp_path):
    """All layers but one are exact, so that few need a run."""
    count, bad = 2400, 1234

    def branches(name, layer):
        nodes = " ".join(layer(index) for index in range(count))
        joined = ", ".join(f"v{index}" for index in range(count))
        constants = "<float fine = {0.25}, float coarse = {4}, int8 zero = {0}>"
        graph = f"g (float[8] x) => (float[?] y) {constants} {{ {nodes}  y = Concat <axis = 0> ({joined}) }}"
        (tmp_path / name).mkdir()
        return Job(tmp_path / name, build(graph), {"x": np.arange(-8, 8, dtype="f").reshape(2, 8)})

    def rounded(index):
        params = f"{'coarse' if index == bad else 'fine'}, zero"
        quantize = f"q{index} = QuantizeLinear(n{index}, {params})"
        return f"n{index} = Neg(x)  {quantize}  v{index} = DequantizeLinear(q{index}, {params})"

    reference = branches("float", lambda index: f"n{index} = Neg(x)  v{index} = Identity(n{index})")
    found = report(
        "compare", reference.model, branches("int8", rounded).model, "--data", reference.data, "--threads", 1
    )
    layers, warnings = (found["candidates"][0][key] for key in ("layers", "warnings"))
    traced = sum(layer["rounding_alone_sqnr_db"] is not None for layer in layers)
    assert 0 < traced < len(layers) == count
    assert any(f"only {traced} of the {count} layers" in warning for warning in warnings)
    worst = min(layers, key=lambda layer: layer["rank"])
    assert (worst["quantized_tensor"], worst["damage_percent"]) == (f"q{bad}", 100)

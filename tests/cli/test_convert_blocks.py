"""`convert` and `inspect` on blocked weights and tables that NumPy packed, judged by ONNX Runtime."""

import numpy as np
import onnx
import pytest
from harness import FORMATS, build, ops_in, ops_in_ort, report, run_ort, sqnr_db

ROWS, WIDTH, BLOCK = 101, 96, 32
BLOCKS = WIDTH // BLOCK


def packed_constants(bits, zero_points):
    random = np.random.default_rng(0)
    return {
        "codes": random.integers(0, 256, [ROWS, BLOCKS, BLOCK * bits // 8], np.uint8),
        "scales": random.uniform(0.01, 0.03, [ROWS, BLOCKS]).astype(np.float32),
        "zeros": random.integers(0, 256, [ROWS, (BLOCKS * bits + 7) // 8], np.uint8) if zero_points else None,
    }


def with_constants(graph, constants):
    model = build(graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in constants.items() if a is not None)
    return model


def head(bits, zero_points):
    zeros = ", zeros" if zero_points else ""
    sizes = f"K = {WIDTH}, N = {ROWS}, bits = {bits}, block_size = {BLOCK}"
    return f"com.microsoft.MatMulNBits <{sizes}> (x, codes, scales{zeros})"


def convert(source, form):
    target = source.with_name(f"{source.stem}-{form}.onnx")
    report("convert", source, "-o", target, "--format", form)
    onnx.checker.check_model(target, full_check=True)
    return target


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_tied_table_goes_through_every_format(tmp_path, bits, zero_points):
    constants = packed_constants(bits, zero_points)
    constants["table"] = constants["codes"].reshape(ROWS, -1)
    zeros = ", zeros" if zero_points else ""
    graph = f"""g (int64[2,3] ids) => (float[2,3,{ROWS}] y) {{
        rows = com.microsoft.GatherBlockQuantized <bits = {bits}, block_size = {BLOCK}> (table, ids, scales{zeros})
        x = Tanh(rows)
        y = {head(bits, zero_points)} }}"""
    source = tmp_path / "model.onnx"
    onnx.save(with_constants(graph, constants), source)
    samples = {"ids": np.random.default_rng(1).integers(-ROWS, ROWS, [4, 2, 3])}
    expected = run_ort(source, samples)

    files = {form: convert(source, form) for form in FORMATS}
    for path in files.values():
        assert sqnr_db(expected, run_ort(path, samples, optimize=False)) > 100
    assert all(not node.domain for node in onnx.load(files["qdq"]).graph.node)
    assert ops_in_ort(files["qdq"])["MatMulNBits"] == 1
    assert files["qoperator"].stat().st_size < source.stat().st_size - 0.9 * constants["codes"].size

    for path in [files["qdq"], files["fake-quant"]]:
        back = convert(path, "qoperator")
        assert ops_in(back)["MatMulNBits"] == 1
        assert sqnr_db(expected, run_ort(back, samples)) > 35  # the kernel now rounds its input to int8

    described = report("inspect", files["qdq"])
    assert described["forms"] == ["weight-only"]
    assert described["products"][0]["weight"] == f"{'u' * zero_points}int{bits} in blocks of {BLOCK}"


@pytest.mark.parametrize("bits", [4, 8])
def test_onnx_runtime_loads_a_weight_that_two_branches_share(tmp_path, bits):
    def branch(name):
        return f"{name} () => (float[2,{ROWS}] {name}_y) {{ {name}_y = {head(bits, True)} }}"

    graph = f"""g (float[2,{WIDTH}] x, bool c) => (float[2,{ROWS}] y) {{
        y = If (c) <then_branch = {branch("a")}, else_branch = {branch("b")}> }}"""
    source = tmp_path / "model.onnx"
    onnx.save(with_constants(graph, packed_constants(bits, True)), source)
    samples = {
        "x": np.random.default_rng(1).normal(size=[2, 2, WIDTH]).astype(np.float32),
        "c": np.array([True, False]),
    }
    converted = convert(source, "qdq")
    assert sqnr_db(run_ort(source, samples), run_ort(converted, samples)) > 35
    assert converted.stat().st_size < 1.5 * source.stat().st_size


@pytest.mark.parametrize("reader", ["y = Add(p, r)", "c = Relu(p) y = Mul(c, r)", "c = Clip(p) y = Mul(c, r)"])
def test_a_reader_does_not_keep_a_weight_from_its_kernel(tmp_path, reader):
    graph = f"g (float[2,{WIDTH}] x, float[2,{ROWS}] r) => (float[2,{ROWS}] y) {{ p = {head(4, True)} {reader} }}"
    onnx.save(with_constants(graph, packed_constants(4, True)), tmp_path / "model.onnx")
    assert ops_in_ort(convert(tmp_path / "model.onnx", "qdq"))["MatMulNBits"] == 1

"""Past a limit, the program refuses within a gigabyte and a few seconds of CPU time."""

import io
import struct
import zipfile
import zlib

import numpy as np
import onnx
import pytest
from capped import SANITIZED, assert_bad, call_capped
from harness import Job, build
from PIL import Image

X = {"x": np.ones([1, 1], np.float32)}


def run_words(job, data=None):
    return ["run", job.model, "--data", data or job.data, "-o", job.folder / "out.npz"]


def delimited(field, content):
    length, size = b"", len(content)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([field << 3 | 2]) + length + bytes([size]) + content


def nested_ifs(depth):
    """As bytes, since protobuf's own classes do not go so deep."""
    leaf = build("g () => (float[1] y) { y = Identity(x) }").graph
    graph = leaf.SerializeToString()
    for _ in range(depth):
        node = onnx.helper.make_node("If", ["c"], ["y"], else_branch=leaf).SerializeToString()
        branch = onnx.AttributeProto(name="then_branch", type=onnx.AttributeProto.GRAPH).SerializeToString()
        node += delimited(5, branch + delimited(6, graph))
        graph = delimited(1, node) + onnx.GraphProto(name="g", output=leaf.output).SerializeToString()
    return build("g (float[1] x) => () <bool c = {1}> {}").SerializeToString() + delimited(7, graph)


@pytest.mark.parametrize(("depth", "message"), [(24, None), (25, "limit of 24"), (200, "limit of 24")])
def test_nested_subgraphs(tmp_path, depth, message):
    job = Job(tmp_path, build("g (float[1] x) => (float[1] y) { y = Relu(x) }"), X)
    job.model.write_bytes(nested_ifs(depth))
    if message:
        assert_bad(run_words(job), message)
    else:
        assert job.run(job.model)["y"].tolist() == [[1]]


@pytest.mark.parametrize(
    ("count", "body", "last", "message"),
    [
        (40, "t = f.F{next}(a)  b = f.F{next}(t)", "b = Relu(a)", "expand to more than the limit"),
        (70, "b = f.F{next}(a)", "b = Relu(a)", "deeper than the limit of 64"),
        (2, "b = f.F{next}(a)", "b = f.F0(a)", "calls itself"),
    ],
)
def test_local_functions(tmp_path, count, body, last, message):
    bodies = [body.format(next=index + 1) for index in range(count)] + [last]
    header = '<domain: "f", opset_import: ["" : 18, "f" : 1]>'
    functions = "".join(f"{header} F{index} (a) => (b) {{ {each} }}" for index, each in enumerate(bodies))
    model = build("g (float[1] x) => (float[1] y) { y = f.F0(x) }" + functions)
    model.opset_import.add(domain="f", version=1)
    assert_bad(run_words(Job(tmp_path, model, X)), message)


def loop(count, condition, inner="r = Identity(s)", result="y", carried="x"):
    names = f"(int64 i{result}, bool c{result}, float[1] s) => (bool d{result}, float[1] r)"
    return f"{result} = Loop({count}, yes, {carried}) <body = b {names} {{ d{result} = {condition}  {inner} }}>"


@pytest.mark.parametrize(
    ("constants", "nodes", "messages"),
    [
        ("int64[2] n = {1000000, 1000000}", "y = Expand(x, n)", ['Expand "y"', "limit is 68719476736 elements"]),
        ("int64[1] n = {20000000000}", "y = ConstantOfShape(n)", ['ConstantOfShape "y"', "80000000000 bytes"]),
        ("int64[1] n = {20000000000}", "y = Tile(x, n)", ['Tile "y"', "too large"]),
        ("int64[2] n = {0, 20000000000}", "y = Pad(x, n)", ['Pad "y"', "too large"]),
        ("int64 a = {0}, int64 b = {1}, int64 n = {20000000000}", "y = Range(a, n, b)", ['Range "y"', "too large"]),
        ("int64[1] n = {2000000}", "e = Expand(x, n)  y = SplitToSequence(e)", ["2000000 items"]),
        ("int64 n = {1000000000000}, bool yes = {1}", loop("n", "Identity(cy)"), ['Loop "y"', "4194304 trips"]),
        (
            "int64 n = {4194304}, bool yes = {1}",
            loop("n", "Identity(cy)", loop("n", "Identity(cr)", result="r", carried="s")),
            ['Loop "y"', "4194304 trips"],
        ),
    ],
)
def test_tensors_and_loops(tmp_path, constants, nodes, messages):
    job = Job(tmp_path, build(f"g (float[1] x) => (y) <{constants}> {{ {nodes} }}"), X)
    assert_bad(run_words(job), *messages)


@pytest.mark.skipif(SANITIZED, reason="millions of trips take minutes there")
def test_a_loop_whose_condition_never_fails(tmp_path):
    job = Job(tmp_path, build(f"g (float[1] x) => (y) <bool yes = {{1}}> {{ {loop('', 'Or(cy, cy)')} }}"), X)
    assert_bad(run_words(job), 'Loop "y"', "4194304 trips", seconds=30)


def test_a_large_constant_is_not_computed_just_to_look_at_the_model(tmp_path):
    graph = "g (float[1] x) => (y) <int64[1] n = {2000000000}> { c = ConstantOfShape(n)  y = Add(x, c) }"
    assert call_capped("inspect", Job(tmp_path, build(graph), X).model).returncode == 0


def huge_png(file):
    header = b"IHDR" + struct.pack(">II", 20000, 20000) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


def huge_jpeg(file):
    at = file.index(b"\xff\xc2") + 5
    return file[:at] + struct.pack(">HH", 60000, 60000) + file[at + 4 :]


def many_scans(file):
    return file[:-2] + file[file.rindex(b"\xff\xda") : -2] * 600 + file[-2:]


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [("png", huge_png, "20000x20000"), ("jpeg", huge_jpeg, "60000x60000"), ("jpeg", many_scans, "more scans")],
)
def test_pictures(tmp_path, kind, change, message):
    job = Job(tmp_path, build("g (float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Relu(x) }"))
    file, path = io.BytesIO(), tmp_path / f"picture.{kind}"
    Image.new("RGB", (8, 8)).save(file, kind, progressive=True)
    path.write_bytes(change(file.getvalue()))
    assert_bad([*run_words(job, path), "--preprocess", "unit"], str(path), message)


def write_bomb(path):
    """It only claims its 2 GB, which must be enough."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (1, 500_000_000)})
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.filelist[0].file_size += 2_000_000_000


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (write_bomb, "expands to more than the limit"),
        (lambda path: np.savez(path, *[np.int8(0)] * 10001), "10001 entries"),
        (lambda path: np.savez(path, x=np.zeros([1 << 30, 0], np.float32)), "all empty"),
    ],
)
def test_archives(tmp_path, write, message):
    job = Job(tmp_path, build("g (float[n] x) => (float[n] y) { y = Relu(x) }"), X)
    write(job.data)
    assert_bad(run_words(job), str(job.data), message)

"""Element-wise, indexing, sorting, Einsum and random ops, on what ONNX's node tests leave out."""

import numpy as np
import onnx.helper
import pytest
from harness import Job, build, call, run_ort

RANDOM = np.random.default_rng(3)
LEAST = np.iinfo(np.int64).min


def floats(*shape, dtype=np.float32):
    return RANDOM.normal(size=shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64):
    return RANDOM.integers(low, high, shape, dtype)


def job_of(folder, node, inputs, outputs="y", runs=1, opset=24):
    """The inputs are named a, b, c. Their axes are symbolic, so that it is the executor that checks them."""
    arrays = dict(zip("abcd", map(np.asarray, inputs), strict=False))
    model = build(f"g () => () {{ {outputs} = {node} }}", opset=opset)
    for name, array in arrays.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        axes = [f"{name}{axis}" for axis in range(array.ndim)]
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, axes))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split(", "))
    model = onnx.shape_inference.infer_shapes(model)
    return Job(folder, model, {name: np.stack([array] * runs) for name, array in arrays.items()})


def results(folder, node, inputs, outputs="y", runs=1):
    job = job_of(folder, node, inputs, outputs, runs)
    return job.run(job.model)


def assert_matches(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    else:
        np.testing.assert_array_equal(actual, expected)


def name_of(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("node", "inputs", "outputs"),
    [
        ("Mod(a, b)", [integers(-99, 99, 4, 9, dtype=np.int8), np.int8([[-7], [3], [-1], [50]])], "y"),
        ("Mod <fmod = 1> (a, b)", [floats(3, 1, 5), floats(4, 1)], "y"),
        ("Mean(a, b, c)", [floats(3, 4), floats(3, 4), floats(3, 4)], "y"),
        ("ReduceLogSumExp <keepdims = 0> (a, b)", [1000 * floats(3, 4, 5), [0, -1]], "y"),
        ("Hardmax <axis = 1> (a)", [floats(2, 9, 5).round()], "y"),
        ("CumSum <exclusive = 1, reverse = 1> (a, b)", [integers(-9, 9, 3, 7, 2, dtype=np.int32), -2], "y"),
        ("LpNormalization <p = 1, axis = 1> (a)", [floats(2, 3, 4) * np.float32([0, 1, 1, 1])], "y"),
        ("Det(a)", [floats(2, 3, 6, 6)], "y"),
        ("ReduceL1(a, b)", [integers(-9, 9, 3, 4, dtype=np.int32), [1]], "y"),
        ("ReduceLogSum(a, b)", [integers(1, 99, 3, 4), [0]], "y"),
        ("BatchNormalization(a, b, c, d, b)", [floats(5), *np.float32([[2], [3], [-1]])], "y"),
        ("BatchNormalization(a, b, c, d, b)", [floats(2, 1, 3), *np.float16([[2], [3], [-1]])], "y"),
        ("LayerNormalization(a, b)", [np.float16([[1000, 1000.5]]), np.float16([0, 0])], "y, mean, deviation"),
        ("GatherElements <axis = 1> (a, b)", [floats(4, 5, 6), integers(-5, 5, 3, 9, 2)], "y"),
        ("GatherND <batch_dims = 2> (a, b)", [floats(2, 3, 4, 5, 2), integers(-4, 4, 2, 3, 7, 2)], "y"),
        (
            'ScatterElements <axis = -1, reduction = "mul"> (a, b, c)',
            [integers(-9, 9, 4, 5), integers(-5, 5, 3, 8), integers(-3, 3, 3, 8)],
            "y",
        ),
        ('ScatterND <reduction = "min"> (a, b, c)', [floats(3, 4, 5), integers(-3, 3, 9, 2, 2), floats(9, 2, 5)], "y"),
        ('TensorScatter <mode = "circular"> (a, b, c)', [floats(2, 3, 5, 4), floats(2, 3, 3, 4), [4, 11]], "y"),
        ("OneHot <axis = 1> (a, b, c)", [integers(-7, 7, 3, 4), 5, np.float32([-1, 2])], "y"),
        ("NonZero(a)", [floats(3, 4, 5).round()], "y"),
        ("Compress <axis = 1> (a, b)", [floats(2, 5, 3), [True, False, True]], "y"),
        ("Trilu <upper = 0> (a, b)", [floats(2, 3, 7, 4), -2], "y"),
        ("EyeLike <k = -1, dtype = 7> (a)", [floats(5, 3)], "y"),
        ("ReverseSequence(a, b)", [floats(5, 3, 2, 2), [5, 1, 3]], "y"),
        ("TopK <axis = 1> (a, b)", [floats(2, 300, 3).round(), [40]], "y, z"),
        ("TopK <largest = 0> (a, b)", [integers(-5, 5, 3, 20), [20]], "y, z"),
        ("Unique <sorted = 0> (a)", [integers(-9, 9, 6, 7)], "w, x, y, z"),
        ("Unique <axis = 1> (a)", [integers(-1, 1, 2, 30, 2, dtype=np.int8)], "w, x, y, z"),
    ],
    ids=name_of,
)
def test_agrees_with_onnx_runtime(tmp_path, node, inputs, outputs):
    job = job_of(tmp_path, node, inputs, outputs)
    actual = job.run(job.model)
    for name, expected in run_ort(job.model, job.samples).items():
        assert_matches(actual[name], expected)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("op", ["ReduceL1", "ReduceLogSum", "ReduceSumSquare"])
def test_reductions_from_before_they_had_function_bodies(tmp_path, op, opset):
    values = floats(3, 40, 5) + 1
    job = job_of(tmp_path, f"{op} <axes = [-2], keepdims = 0> (a)", [values], opset=opset)
    assert_matches(job.run(job.model)["y"], run_ort(job.model, job.samples)["y"])


@pytest.mark.parametrize("node", ["Transpose(a)", "Gather(a, b)", "Concat <axis = 0> (a)", "Squeeze(a)"])
def test_moving_halves_keeps_every_bit(tmp_path, node):
    """A detour through float32 would change the NaNs, and convert a whole table to take one row of it."""
    bits = np.arange(2**16, dtype=np.uint16)
    moved = results(tmp_path, node, [bits.view(np.float16), bits.astype(np.int64)])["y"][0]
    np.testing.assert_array_equal(moved.view(np.uint16), bits)


@pytest.mark.parametrize(
    ("node", "inputs", "expected"),
    [
        ("Reshape(a, b)", [floats(0, 3, 4), [0, -1]], floats(0, 12)),
        ("Reshape(a, b)", [floats(2, 0, 4), [0, -1]], floats(2, 0)),
        ("MatMul(a, b)", [floats(10**5, 1, 0, 0), floats(10**5, 0, 0)], floats(10**5, 10**5, 0, 0)),
        ("Pow(a, b)", [[3, -7, -1, 2, 0], [39, 21, -3, -1, 0]], [3**39, -(7**21), -1, 0, 1]),
        ("Pow(a, b)", [np.float32([1001]), np.float16([2])], np.float32([1002001])),
        ("Mod(a, b)", [[LEAST, 2**62 + 1], [-1, -2]], [0, -1]),
        ('BitShift <direction = "LEFT"> (a, b)', [np.uint8([255]), np.uint8([1, 8, 64])], np.uint8([254, 0, 0])),
        ("ReduceLogSumExp(a, b)", [[[-np.inf, -np.inf], [np.inf, np.inf]], [1]], [[-np.inf], [np.inf]]),
        ("Det(a)", [np.float32([[0, 1], [0, 2]])], np.float32(0)),
        ("Trilu(a, b)", [[[1, 2], [3, 4]], LEAST], [[1, 2], [3, 4]]),
        ("OneHot(a, b, c)", [np.float16([1]), 2, np.float32([0, 2049])], np.float32([[0, 2049]])),
        ("Unique(a)", [[np.nan, 0.0, -np.inf, -0.0, np.nan]], [-np.inf, 0, np.nan]),
        ("NonZero(a)", [np.float32(2)], np.zeros((0, 1), np.int64)),
    ],
    ids=name_of,
)
def test_extreme_values(tmp_path, node, inputs, expected):
    np.testing.assert_array_equal(results(tmp_path, node, inputs)["y"][0], np.asarray(expected), strict=True)


def test_sequences_with_one_start_keep_their_own_ends(tmp_path):
    model = build("""g (float[1] a, float[1] b) => (float[?] y) {
        none = SequenceEmpty()  start = SequenceInsert(none, a)
        left = SequenceInsert(start, a)  right = SequenceInsert(start, b)  longer = SequenceInsert(left, b)
        s = ConcatFromSequence <axis = 0> (start)  l = ConcatFromSequence <axis = 0> (left)
        r = ConcatFromSequence <axis = 0> (right)  m = ConcatFromSequence <axis = 0> (longer)
        y = Concat <axis = 0> (s, l, r, m) }""")
    job = Job(tmp_path, model, {"a": np.float32([[1]]), "b": np.float32([[2]])})
    assert job.run(job.model)["y"].ravel().tolist() == [1, 1, 1, 1, 2, 1, 1, 2]


def test_a_loop_appends_without_copying_its_sequence(tmp_path):
    """Copies would come to 45 billion items."""
    model = build("""g (int64 trips) => (int64[?] y) <bool go = {1}> {
        none = SequenceEmpty <dtype = 7> ()
        all = Loop(trips, go, none) <body = b (int64 i, bool c, seq(int64) s) => (bool d, seq(int64) t) {
            d = Identity(c)  t = SequenceInsert(s, i) }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (all) }""")
    job = Job(tmp_path, model, {"trips": np.array([300_000])})
    np.testing.assert_array_equal(job.run(job.model)["y"].ravel(), np.arange(300_000))


@pytest.mark.parametrize(
    ("equation", "inputs"),
    [
        ("bhid,bhjd->bhij", [floats(2, 3, 37, 19), floats(2, 3, 41, 19)]),
        ("...ij, ...jk", [floats(2, 1, 3, 4), floats(1, 5, 4, 2)]),
        ("i...i->...i", [floats(3, 2, 4, 3)]),
        ("iij,jk,kl,m->li", [floats(3, 3, 4), floats(4, 5), floats(5, 2), floats(6)]),
        ("bA", [floats(2, 3, dtype=np.float64)]),
        ("ii", [integers(-9, 9, 4, 4, dtype=np.int32)]),
        ("ij,jk->ki", [integers(-(2**30), 2**30, 3, 4), integers(-(2**30), 2**30, 4, 5)]),
        ("ij,ij->i", [floats(3, 1), floats(3, 4)]),
        (",i->i", [floats(), floats(3)]),
        ("ij,jk->ik", [floats(2, 0), floats(0, 3)]),
    ],
    ids=name_of,
)
def test_einsum(tmp_path, equation, inputs):
    node = f'Einsum <equation = "{equation}"> ({", ".join("abcd"[: len(inputs)])})'
    assert_matches(results(tmp_path, node, inputs)["y"][0], np.einsum(equation, *inputs))


@pytest.mark.parametrize(
    ("node", "dtype", "mean", "deviation"),
    [
        ("RandomNormal <seed = 1.0, shape = [20000], mean = 3.0, scale = 2.0> ()", np.float32, 3, 2),
        ("RandomNormalLike <seed = 1.0, dtype = 11> (a)", np.float64, 0, 1),
        ("RandomUniform <seed = 1.0, shape = [20000], low = -2.0, high = 4.0> ()", np.float32, 1, 3**0.5),
        ("RandomUniformLike <seed = 1.0> (a)", np.float16, 0.5, 12**-0.5),
        ("RandomUniformLike <seed = 1.0, dtype = 1> (a)", np.float32, 0.5, 12**-0.5),
        ("Multinomial <seed = 1.0, sample_size = 20000> (b)", np.int32, 1.5, 0.75**0.5),
    ],
)
def test_a_seed_fixes_a_stream_of_the_right_distribution(tmp_path, node, dtype, mean, deviation):
    inputs = [np.zeros(20000, np.float16), np.float32([[500, -np.inf, 500 + np.log(3)]])]
    draws, again = (results(tmp_path, node, inputs, runs=2)["y"] for _ in range(2))
    np.testing.assert_array_equal(draws, again)
    assert draws.dtype == dtype
    assert not np.array_equal(draws[0], draws[1])
    np.testing.assert_allclose(
        [draws.mean(dtype=float), draws.std(dtype=float)], [mean, deviation], atol=deviation / 40
    )


def test_without_a_seed_every_process_draws_anew(tmp_path):
    assert not np.array_equal(*(results(tmp_path, "RandomNormalLike(a)", [floats(9)])["y"] for _ in range(2)))


@pytest.mark.parametrize(
    ("node", "inputs", "message"),
    [
        ("Mod(a, b)", [[1], [0]], "divided by zero"),
        ("Det(a)", [floats(2, 3)], "expected square matrices"),
        ("MatMul(a, b)", [floats(200_000, 1, 1, 1), floats(200_000, 1, 1)], "is too large"),
        ("ConvTranspose(a, b)", [floats(1, 1, 200_000), floats(1, 1, 200_000)], "is too large"),
        ("Dropout(a, b, c)", [floats(2), np.float32(0.5), True], "only with a ratio of 0"),
        ("GatherElements(a, b)", [floats(2, 2), [[0, 2]]], "index 2 is out of range"),
        ("GatherElements(a, b)", [floats(2, 2), [[0, 0, 0]]], "do not fit data"),
        ("GatherND(a, b)", [floats(2, 2), [[0, 0, 0]]], "do not fit data"),
        ("ScatterND(a, b, c)", [floats(2, 2), [[0]], floats(1, 3)], "expected updates of float32 [1, 2]"),
        ("TensorScatter(a, b, c)", [floats(1, 4, 2), floats(1, 2, 2), [3]], "write index from 0 to 2"),
        ("Compress(a, b)", [floats(1), [False, True]], "selects entry 1"),
        ("ReverseSequence(a, b)", [floats(2, 1), [3]], "length from 0 to 2"),
        ('Einsum <equation = "ij,jk"> (a, b)', [floats(2, 3), floats(4, 2)], "should have the length 3"),
        ('Einsum <equation = "ii"> (a)', [floats(1, 3)], "should have the length 1"),
        ("Multinomial(a)", [np.float32([[np.nan, 0]])], "no NaN"),
    ],
    ids=name_of,
)
def test_bad_input_is_explained(tmp_path, node, inputs, message):
    job = job_of(tmp_path, node, inputs)
    done = call("run", job.model, "--data", job.data, "-o", tmp_path / "outputs.npz")
    assert done.returncode > 0
    assert message in done.stderr

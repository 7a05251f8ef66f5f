"""Recurrent, resampling, windowed, detection and signal ops, on what ONNX's node tests leave out."""

import numpy as np
import onnx
import pytest
from harness import Job, call, run_ort
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
MAPPINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def normal(*shape, scale=1.0):
    return (np.random.default_rng(shape).normal(size=shape) * scale).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def one_node(folder, op, inputs, outputs=("y",), opset=22, fed=1, **attributes):
    """The first `fed` inputs come from the data, the others are constants, and None is an absent one."""
    names = ["" if value is None else f"in{i}" for i, value in enumerate(inputs)]
    given = [(name, np.asarray(value)) for name, value in zip(names, inputs, strict=True) if name]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, **attributes)],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in given[:fed]],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [numpy_helper.from_array(array, name) for name, array in given[fed:]],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    model = onnx.shape_inference.infer_shapes(model)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
    # Two samples, so that what an op keeps between calls is used again.
    return Job(folder, model, {name: np.stack([array, array]) for name, array in given[:fed]})


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=tolerance, atol=tolerance, strict=True)


def assert_like_ort(job, tolerance=2e-5):
    assert_close(job.run(job.model), run_ort(job.model, job.samples, optimize=False), tolerance)


def assert_like_reference(job):
    feed = {name: array[0] for name, array in job.samples.items()}
    (expected,) = ReferenceEvaluator(str(job.model)).run(None, feed)
    assert_close(job.run(job.model), {"y": np.stack([expected, expected])})


def recurrent_inputs(op, directions=1, lengths=(6, 2, 0, 5), width=19):
    columns, state = GATES[op] * width, normal(directions, 4, width)
    inputs = [normal(6, 4, 7), normal(directions, columns, 7, scale=0.3), normal(directions, columns, width, scale=0.2)]
    inputs += [normal(directions, 2 * columns, scale=0.3), np.array(lengths, np.int32), state]
    return inputs + ([state[:, ::-1] * 2, normal(directions, 3 * width)] if op == "LSTM" else [])


def recurrent_outputs(op):
    return ["y", "h", "c"][: 3 if op == "LSTM" else 2]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {}),
        ("RNN", {"clip": 0.5}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.8}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.7}),
    ],
)
def test_recurrent_ops_on_ragged_batches(tmp_path, op, attributes, direction):
    inputs = recurrent_inputs(op, 2 if direction == "bidirectional" else 1)
    job = one_node(tmp_path, op, inputs, recurrent_outputs(op), hidden_size=19, direction=direction, **attributes)
    assert_like_ort(job)


@pytest.mark.parametrize(
    ("activations", "alphas", "betas"),
    [
        (["HardSigmoid", "LeakyRelu", "Softsign", "Sigmoid", "ScaledTanh", "Elu"], [0.3, 0.1, 0.9, 0.7], [0.4, 1.2]),
        (["Sigmoid", "Affine", "Softplus", "Sigmoid", "ThresholdedRelu", "Relu"], [0.5, 0.2], [0.1]),
    ],
)
def test_activations_take_their_parameters_in_turn(tmp_path, activations, alphas, betas):
    attributes = {"activations": activations, "activation_alpha": alphas, "activation_beta": betas}
    inputs = recurrent_inputs("LSTM", 2)
    assert_like_ort(one_node(tmp_path, "LSTM", inputs, hidden_size=19, direction="bidirectional", **attributes), 1e-4)


@pytest.mark.parametrize("outputs", [["", "h"], ["", "", "c"], ["y", "", "c"]])
def test_lstm_with_absent_outputs_and_fed_weights(tmp_path, outputs):
    assert_like_ort(one_node(tmp_path, "LSTM", recurrent_inputs("LSTM")[:3], outputs, fed=3, hidden_size=19))


@pytest.mark.parametrize("op", GATES)
def test_batch_first_layout_only_moves_axes(tmp_path, op):
    inputs, attributes = recurrent_inputs(op, 2), {"hidden_size": 19, "direction": "bidirectional"}
    job = one_node(tmp_path, op, inputs, recurrent_outputs(op), **attributes)
    expected = {name: np.moveaxis(array, -2, 1) for name, array in run_ort(job.model, job.samples).items()}
    swapped = [array.swapaxes(0, 1) if i in (0, 5, 6) else array for i, array in enumerate(inputs)]
    job = one_node(tmp_path, op, swapped, recurrent_outputs(op), layout=1, **attributes)
    assert_close(job.run(job.model), expected)


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "nearest"},
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
    ],
)
def test_resize_up_and_down(tmp_path, mapping, attributes):
    inputs = [normal(2, 3, 11, 9), None, None, ints(2, 3, 4, 20)]
    assert_like_ort(one_node(tmp_path, "Resize", inputs, coordinate_transformation_mode=mapping, **attributes))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_crops_beyond_the_image(tmp_path, mode):
    inputs = [normal(2, 3, 8, 9), floats(0, 0, -0.2, 0.9, 1, 1, 0.7, 0.1), None, ints(2, 3, 8, 5)]
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    assert_like_reference(one_node(tmp_path, "Resize", inputs, mode=mode, **attributes))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_rounds_and_saturates_bytes(tmp_path, dtype, mode):
    image, scales = np.random.default_rng(0).integers(0, 256, (1, 2, 7, 6)).astype(dtype), floats(1, 1, 1.7, 2.3)
    job = one_node(tmp_path, "Resize", [image.astype(np.float32), None, scales], mode=mode)
    exact = run_ort(job.model, job.samples)["y"].clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    job = one_node(tmp_path, "Resize", [image, None, scales], mode=mode)
    actual = job.run(job.model)["y"]
    assert actual.dtype == dtype
    assert np.abs(actual - exact).max() <= 0.501


@pytest.mark.parametrize("dtype", [np.int64, np.float16, np.bool_])
def test_nearest_resize_keeps_every_bit(tmp_path, dtype):
    image = (ints(0, 1, 2**60 + 1) if dtype == np.int64 else floats(0, 1, 0.1)).astype(dtype)
    job = one_node(tmp_path, "Resize", [image, None, floats(2)])
    np.testing.assert_array_equal(job.run(job.model)["y"][0], image.repeat(2), strict=True)


def test_resize_with_the_mapping_of_opset_11(tmp_path):
    inputs = [normal(1, 2, 5, 7), floats(), floats(1, 1, 1.5, 0.6)]
    attributes = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    assert_like_ort(one_node(tmp_path, "Resize", inputs, opset=11, **attributes))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int8])
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_max_pool_indices(tmp_path, dtype, order, rank):
    image = np.random.default_rng(0).integers(-9, 9, (2, 9, *[8, 7, 6][:rank])) * 2 + 1  # with many ties
    image = image.astype(dtype)
    window = {"kernel_shape": [3, 2, 2][:rank], "strides": [2] * rank, "dilations": [1, 2, 1][:rank]}
    attributes = {"pads": [1] * rank + [0] * rank, "ceil_mode": 1, "storage_order": order, **window}
    assert_like_ort(one_node(tmp_path, "MaxPool", [image], ["y", "indices"], **attributes), 0)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample_far_outside(tmp_path, mode, padding, align):
    inputs = [normal(2, 3, 5, 6), normal(2, 7, 4, 2, scale=2)]
    assert_like_ort(one_node(tmp_path, "GridSample", inputs, mode=mode, padding_mode=padding, align_corners=align))


IMAGE = normal(2, 6, 9, 8)
REGIONS = floats([0, 0, 15, 17], [-6, 3, 7, 30], [5, 5, 5.5, 5.2], [40, 40, 50, 50])
ALIGN_INPUTS = [IMAGE, REGIONS, ints(1, 0, 1, 0)]
BINS = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "opset": 16}
BOXES = [np.abs(normal(2, 60, 4)), normal(2, 3, 60).round(1), ints(9), floats(0.3)]
UNPOOL_INPUTS = [normal(2, 3, 2, 2), np.arange(24).reshape(2, 3, 2, 2) * 4]
UNPOOL = {"kernel_shape": [2, 2], "strides": [2, 2]}
DEFORM_INPUTS = [IMAGE, normal(4, 3, 3, 2), normal(2, 36, 5, 7, scale=2), normal(4), normal(2, 18, 5, 7)]
DEFORM = {"group": 2, "offset_group": 3, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Resize", [IMAGE, None, None, ints(5, 20)], {"axes": [3, 2], "keep_aspect_ratio_policy": "not_larger"}),
        ("Resize", [normal(1, 2, 4, 5, 3), None, floats(1, 1, 2, 0.7, 1.5)], {"mode": "linear"}),
        ("LpPool", [IMAGE], {"kernel_shape": [3, 2], "p": 3, "pads": [1, 0, 1, 1], "strides": [2, 2], "ceil_mode": 1}),
        ("GlobalLpPool", [IMAGE], {"p": 1, "opset": 18}),
        ("LRN", [IMAGE], {"size": 5, "alpha": 0.5, "beta": 0.6, "bias": 2.0}),
        ("MaxUnpool", UNPOOL_INPUTS, UNPOOL),
        ("MaxUnpool", [*UNPOOL_INPUTS, ints(2, 3, 5, 5)], UNPOOL),
        ("Col2Im", [normal(2, 18, 20), ints(7, 6), ints(2, 3)], {"strides": [2, 1], "pads": [1, 0, 1, 1]}),
        ("DeformConv", DEFORM_INPUTS, DEFORM),
        ("GroupNormalization", [IMAGE, normal(6), normal(6) + 1], {"num_groups": 3}),
        ("GridSample", [IMAGE, normal(2, 3, 4, 2)], {"mode": "bicubic", "opset": 16}),
        ("GridSample", [normal(2, 2, 3, 4, 5), normal(2, 3, 2, 4, 3)], {"padding_mode": "reflection"}),
        ("RoiAlign", ALIGN_INPUTS, BINS),
        ("RoiAlign", ALIGN_INPUTS, {"mode": "max", "sampling_ratio": 2, **BINS}),
        ("RoiAlign", ALIGN_INPUTS, {"coordinate_transformation_mode": "output_half_pixel", **BINS}),
        ("MaxRoiPool", [IMAGE, np.c_[floats(1, 0, 1, 0), REGIONS]], {"pooled_shape": [3, 2], "opset": 18}),
        ("NonMaxSuppression", BOXES, {}),
        ("NonMaxSuppression", [*BOXES, floats(0.5)], {"center_point_box": 1}),
        ("NonMaxSuppression", BOXES[:2], {}),
        ("STFT", [normal(2, 100, 1), np.int64(7), normal(20)], {}),
        ("STFT", [normal(1, 50, 2), np.int64(9), None, np.int64(16)], {"onesided": 0}),
        ("MelWeightMatrix", [*ints(40, 512, 16000), *floats(20, 7600)], {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_like_onnx_runtime(tmp_path, op, inputs, attributes):
    assert_like_ort(one_node(tmp_path, op, inputs, **attributes), 1e-4)


def test_group_normalization_with_a_scale_per_group(tmp_path):
    scale, bias = normal(3), normal(3) + 1
    job = one_node(tmp_path, "GroupNormalization", [IMAGE, scale.repeat(2), bias.repeat(2)], num_groups=3)
    expected = run_ort(job.model, job.samples)
    job = one_node(tmp_path, "GroupNormalization", [IMAGE, scale, bias], num_groups=3)
    assert_close(job.run(job.model), expected)


@pytest.mark.parametrize("length", [1, 7, 12, 22])
@pytest.mark.parametrize(
    ("inverse", "onesided", "transform"),
    [(0, 0, np.fft.fft), (1, 0, np.fft.ifft), (0, 1, np.fft.rfft), (1, 1, np.fft.irfft)],
)
def test_dft_cuts_and_pads(tmp_path, length, inverse, onesided, transform):
    signal = normal(2, 9, 3, 1 if transform is np.fft.rfft else 2)
    result = transform(signal[..., 0] + 1j * signal[..., 1] if signal.shape[-1] == 2 else signal[..., 0], length, 1)
    expected = np.stack([result.real, result.imag] if np.iscomplexobj(result) else [result], -1)
    job = one_node(tmp_path, "DFT", [signal, np.int64(length), np.int64(-3)], inverse=inverse, onesided=onesided)
    np.testing.assert_allclose(job.run(job.model)["y"][0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("GRU", recurrent_inputs("GRU", lengths=(6, 7, 1, 1)), {"hidden_size": 19}, "lengths from 0 to 6, found 7"),
        ("LSTM", recurrent_inputs("GRU"), {"hidden_size": 19}, "expected the shape [1, 76, 7]"),
        ("RNN", recurrent_inputs("RNN"), {"hidden_size": 19, "activations": ["Swish"]}, '"Swish" is not supported'),
        ("Resize", [IMAGE, None, floats(1, 1, -1, 1)], {}, "expected positive scales"),
        ("MaxUnpool", [UNPOOL_INPUTS[0], UNPOOL_INPUTS[1] + 4], UNPOOL, "the index 96 is outside"),
        ("Col2Im", [normal(1, 4, 5), ints(4, 4), ints(2, 2)], {}, "expected 9 blocks, found 5"),
        ("DeformConv", DEFORM_INPUTS[:3], {"group": 2}, "expected offsets of shape"),
        ("GroupNormalization", [IMAGE, normal(4), normal(4)], {"num_groups": 3}, "expected 6 or 3 scales"),
        ("GridSample", [IMAGE, normal(1, 3, 3, 2)], {}, "does not suit an image"),
        ("RoiAlign", [IMAGE, REGIONS, ints(0, 0, 2, 0)], {}, "outside a batch of 2"),
        ("RoiAlign", [IMAGE, REGIONS * 1e20, ints(0, 0, 0, 0)], {}, "sampling points"),
        ("NonMaxSuppression", [BOXES[0], normal(2, 3, 59)], {}, "do not suit scores"),
        ("DFT", [normal(1, 8, 1), np.int64(0)], {}, "expected a positive dft_length"),
        ("STFT", [normal(1, 8, 1), np.int64(2), normal(9)], {}, "does not fit a signal of 8"),
        ("MelWeightMatrix", [*ints(8, 16, 8000), *floats(0, 9000)], {}, "above half the rate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(tmp_path, op, inputs, attributes, message):
    job = one_node(tmp_path, op, inputs, **attributes)
    done = call("run", job.model, "--data", job.data, "-o", tmp_path / "outputs.npz")
    assert done.returncode > 0
    assert message in done.stderr


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("op", "opset", "scales"), [("Upsample", 9, (1.7, 3)), ("Resize", 10, (2, 1.3)), ("Resize", 10, (0.6, 0.5))]
)
def test_resize_raised_from_old_opsets(tmp_path, op, opset, mode, scales):
    assert_like_ort(one_node(tmp_path, op, [IMAGE, floats(1, 1, *scales)], opset=opset, mode=mode))


@pytest.mark.parametrize("opset", [10, 13])
def test_roi_align_did_not_shift_before_opset_16(tmp_path, opset):
    assert_like_ort(one_node(tmp_path, "RoiAlign", ALIGN_INPUTS, **{**BINS, "opset": opset}))


@pytest.mark.parametrize(("opset", "axis"), [(17, 1), (20, 2)])
def test_default_axis_of_dft(tmp_path, opset, axis):
    signal = normal(2, 4, 6, 1)
    job = one_node(tmp_path, "DFT", [signal], opset=opset)
    np.testing.assert_allclose(job.run(job.model)["y"][0, ..., :1], np.fft.fft(signal, axis=axis).real, atol=1e-5)

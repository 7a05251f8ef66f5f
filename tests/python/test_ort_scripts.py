"""The calls that public projects make, each on a small model."""

import inspect
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxruntime.quantization as theirs
import pytest
import qfuse
from onnx import TensorProto
from onnxruntime.quantization.CalTableFlatBuffers.TrtTable import TrtTable
from qfuse import ort
from qfuse.ort import CalibrationMethod, QuantFormat, QuantizationMode, QuantType, registry
from qfuse.ort.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model
from qfuse.ort.matmul_4bits_quantizer import MatMul4BitsQuantizer
from qfuse.ort.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from qfuse.ort.onnx_quantizer import ONNXQuantizer
from qfuse.ort.preprocess import quant_pre_process

pytestmark = pytest.mark.usefixtures("folder")

FIRST, SECOND = 128 * 256, 256 * 64  # the sizes of the two weights


class Reader(ort.CalibrationDataReader):
    def __init__(self, samples, name="x"):
        self.samples = ({name: sample} for sample in samples)

    def get_next(self):
        return next(self.samples, None)


@pytest.fixture
def said():
    """The warnings so far, as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: " ".join(str(warning.message) for warning in caught)


@pytest.fixture
def images(folder):
    return np.load("calib.npz")["image"][:16].reshape(-1, 1, 1, 28, 28)


@pytest.fixture
def kept(sqnr, samples):
    """The SQNR of out.onnx against the MLP."""
    return lambda: sqnr("mlp.onnx", "out.onnx", np.concatenate(samples))


def nodes(op):
    return [node for node in onnx.load("out.onnx").graph.node if node.op_type == op]


def weight_types():
    tensors = {np.prod(tensor.dims): tensor.data_type for tensor in onnx.load("out.onnx").graph.initializer}
    return tensors[FIRST], tensors[SECOND]


def quantizers():
    """The scale and the zero point of each tensor that has constant ones."""
    constants = {tensor.name: tensor for tensor in onnx.load("out.onnx").graph.initializer}
    return {
        node.input[0]: [onnx.numpy_helper.to_array(constants[name]) for name in node.input[1:]]
        for node in nodes("QuantizeLinear")
        if node.input[1] in constants and node.input[0] not in constants
    }


def activation_types():
    return {zero_point.dtype.name for _, zero_point in quantizers().values()}


def calibrated(samples, *arguments, **keywords):
    calibrator = ort.create_calibrator("mlp.onnx", *arguments, **keywords)
    calibrator.collect_data(Reader(samples))
    return calibrator.compute_data()


def quantize_qdq(ranges, extras=None):
    types = TensorProto.INT8, TensorProto.UINT8
    quantizer = ort.QDQQuantizer("mlp.onnx", True, False, *types, ranges, [], [], [], extras)
    onnx.save(quantizer.quantize_model(), "out.onnx")


@pytest.mark.parametrize("form", ["dynamic", "qoperator", "qdq"])
def test_optimum(mlp, samples, kept, said, form):
    """Its reader gives lists, and it passes every option, with None for those of other methods."""
    ranges, ops = None, registry.IntegerOpsRegistry
    if form != "dynamic":
        ops = registry.QDQRegistry if form == "qdq" else registry.QLinearOpsRegistry
        options = dict.fromkeys(["num_bins", "num_quantized_bins", "percentile"])
        calibrator = ort.create_calibrator(
            model="mlp.onnx", op_types_to_calibrate=[], calibrate_method=CalibrationMethod.MinMax,
            augmented_model_path="augmented.onnx", use_external_data_format=False,
            extra_options={**options, "symmetric": False, "moving_average": False, "averaging_constant": 0.01},
        )  # fmt: skip
        assert isinstance(calibrator, ort.CalibraterBase)
        calibrator.collect_data(Reader(sample.tolist() for sample in samples))
        ranges = calibrator.compute_data()
    extras = dict.fromkeys(["ActivationSymmetric", "EnableSubgraph", "ForceSymmetric", "AddQDQPairToWeight"], False)
    extras.update(WeightSymmetric=True, DedicatedQDQPair=False, QDQOpTypePerChannelSupportToAxis={"MatMul": 1})
    mode = QuantizationMode.IntegerOps if form == "dynamic" else QuantizationMode.QLinearOps
    kind, own = (
        (ort.QDQQuantizer, {}) if form == "qdq" else (ONNXQuantizer, {"mode": mode, "static": form != "dynamic"})
    )
    quantizer = kind(
        model=mlp, per_channel=False, reduce_range=False, weight_qType=QuantType.QInt8, tensors_range=ranges,
        activation_qType=QuantType.QUInt8, nodes_to_quantize=[], nodes_to_exclude=[],
        op_types_to_quantize=list(ops.keys()), extra_options=extras, **own,
    )  # fmt: skip
    quantizer.quantize_model()
    quantizer.model.save_model_to_file("out.onnx", False)
    assert "no effect" not in said()
    assert weight_types() == (TensorProto.INT8,) * 2 and kept() > 30
    assert ("x" in quantizers()) == (form != "dynamic")
    assert bool(nodes("QLinearMatMul")) == (form == "qoperator")


@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
def test_transformers_js_at_8_bits(mlp, kept, weight_type):
    before = mlp.SerializeToString()
    quantizer = ONNXQuantizer(
        mlp, None, None, mode=QuantizationMode.IntegerOps, static=False, weight_qType=weight_type,
        activation_qType=QuantType.QUInt8, tensors_range=None, nodes_to_quantize=[], nodes_to_exclude=[],
        op_types_to_quantize=set(registry.IntegerOpsRegistry.keys()) - {"Conv"},
        extra_options={"EnableSubgraph": True, "MatMulConstBOnly": True},
    )  # fmt: skip
    quantizer.quantize_model()
    onnx.save(quantizer.model.model, "out.onnx")
    assert weight_types() == (weight_type.tensor_type,) * 2 and kept() > 30
    assert mlp.SerializeToString() == before


@pytest.mark.parametrize("bnb", [False, True])
def test_transformers_js_at_4_bits(mlp, kept, said, bnb):
    if bnb:
        quantizer = MatMulBnb4Quantizer(model=mlp, block_size=64, quant_type=MatMulBnb4Quantizer.NF4)
    else:
        quantizer = MatMul4BitsQuantizer(model=mlp, block_size=64, is_symmetric=True, accuracy_level=None)
    quantizer.process()
    onnx.save(quantizer.model.model, "out.onnx")
    assert [onnx.helper.get_node_attr_value(node, "block_size") for node in nodes("MatMulNBits")] == [64, 64]
    assert kept() > 15 and ("quant_type" in said()) == bnb


def test_convert_graph_to_onnx_of_transformers(mlp, kept):
    """It passes bools for the types."""
    ops = list(registry.IntegerOpsRegistry)
    quantizer = ONNXQuantizer(mlp, False, False, QuantizationMode.IntegerOps, False, True, False, None, None, None, ops)
    quantizer.quantize_model()
    onnx.save(quantizer.model.model, "out.onnx")
    assert weight_types() == (TensorProto.UINT8,) * 2 and kept() > 30


@pytest.mark.parametrize("get_config", [ort.get_qdq_config, get_qnn_qdq_config])
def test_olive(samples, sqnr, monkeypatch, get_config):
    """It patches a calibrator, and passes the attributes of a config to quantize_static."""
    monkeypatch.setattr(ort.MinMaxCalibrater, "augment_graph", lambda self: pytest.fail("nothing needs this"))
    quant_pre_process(
        input_model_path="mlp.onnx", output_model_path="ready.onnx", auto_merge=True, save_as_external_data=True,
        verbose=3,
    )  # fmt: skip
    config = get_config(
        model_input="ready.onnx", calibration_data_reader=Reader(samples), weight_type=QuantType["QInt8"],
        activation_type=QuantType["QUInt8"], calibrate_method=CalibrationMethod["MinMax"], per_channel=False,
        calibration_providers=None, op_types_to_quantize=None, nodes_to_exclude=[], weight_symmetric=True,
    )  # fmt: skip
    config.nodes_to_exclude.append("second")
    arguments = {name: value for name, value in inspect.getmembers(config) if not name.startswith("_")}
    ort.quantize_static("ready.onnx", "out.onnx", **{**arguments, "use_external_data_format": True})
    assert Path("out.onnx").stat().st_size < FIRST
    assert weight_types() == (TensorProto.INT8, TensorProto.FLOAT) and sqnr("mlp.onnx", "out.onnx", samples[0]) > 30
    assert bool(nodes("Gemm")) == (get_config is get_qnn_qdq_config)


def test_ultralytics_for_int8(images, sqnr):
    others = [node.name for node in onnx.load("model.onnx").graph.node if node.op_type not in ("Conv", "Gemm")]
    ort.quantize_static("model.onnx", "out.onnx", Reader(images, "image"), nodes_to_exclude=others)
    assert quantizers() and sqnr("model.onnx", "out.onnx", np.concatenate(images)) > 20


@pytest.mark.parametrize("prepare", [ort.quant_pre_process, qnn_preprocess_model], ids=["ultralytics", "guide"])
def test_qnn_in_ultralytics_and_in_the_guide_of_onnxruntime(images, sqnr, prepare):
    prepare("model.onnx", "ready.onnx")
    reader = Reader(images, "image")
    config = get_qnn_qdq_config("ready.onnx", reader, activation_type=QuantType.QUInt16, weight_type=QuantType.QUInt8)
    ort.quantize("ready.onnx", "out.onnx", config)
    [image] = onnx.load("out.onnx").graph.input
    assert [dim.dim_value for dim in image.type.tensor_type.shape.dim] == [1, 1, 28, 28]
    assert activation_types() == {"uint16"} and sqnr("model.onnx", "out.onnx", images[0]) > 25


def test_qnn_preprocessing_moves_channels_and_fixes_shapes():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[N, 2, 3, 4] x) => (float[N, 2, 3, 4] y) { y = Softmax<axis = 1>(x) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1), "w"))
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", TensorProto.FLOAT, []))
    assert qnn_preprocess_model(
        model, "out.onnx", True, inputs_to_make_channel_last=["x"], outputs_to_make_channel_last=["y"],
        dynamic_input_shapes=[("x", "5,2,3,4")],
    )  # fmt: skip
    assert len(onnx.load("out.onnx").graph.input) == 1
    session = onnxruntime.InferenceSession("out.onnx")
    x = np.random.default_rng(0).normal(size=(5, 3, 4, 2)).astype(np.float32)
    assert session.get_inputs()[0].shape == list(x.shape) and len(model.graph.node) == 1
    np.testing.assert_allclose(session.run(["y"], {"x": x})[0], np.exp(x) / np.exp(x).sum(-1, keepdims=True), 1e-5)
    with pytest.raises(qfuse.InputError, match="inputs_to_make_channel_last"):
        qnn_preprocess_model(model, "out.onnx", inputs_to_make_channel_last=["y"])


def test_a_layout_of_external_data_that_we_lack_warns(said):
    layout = {"all_tensors_to_one_file": False, "external_data_location": "w", "external_data_size_threshold": 0}
    layout["external_data_convert_attribute"] = True
    qnn_preprocess_model("mlp.onnx", "out.onnx", **layout)
    assert not said()
    qnn_preprocess_model("mlp.onnx", "out.onnx", save_as_external_data=True, **layout)
    assert all(name in said() for name in layout)


@pytest.mark.parametrize("name", ["QDQ", "QOperator"])
def test_the_cpu_example_of_onnxruntime(images, sqnr, name):
    ort.quantize_static(
        "model.onnx", "out.onnx", Reader(images, "image"), quant_format=QuantFormat.from_string(name),
        per_channel=False, weight_type=QuantType.QInt8, optimize_model=False,
    )  # fmt: skip
    assert bool(nodes("QLinearConv")) == (name == "QOperator")
    assert quantizers() and sqnr("model.onnx", "out.onnx", np.concatenate(images)) > 20


def test_the_tensorrt_resnet_example_of_onnxruntime(images, said):
    """Its reader opens the augmented model. The table has the activations and the bounds of ONNX Runtime's own."""
    calibrator = ort.create_calibrator("model.onnx", [], augmented_model_path="augmented.onnx")
    calibrator.set_execution_providers(["AbsentExecutionProvider"])
    [image] = onnxruntime.InferenceSession("augmented.onnx").get_inputs()
    calibrator.collect_data(Reader(images, image.name))
    ort.write_calibration_table(calibrator.compute_data())
    assert "AbsentExecutionProvider" in said()

    reference = theirs.create_calibrator("model.onnx", [])
    reference.collect_data(Reader(images, image.name))
    ranges = reference.compute_data().items()
    expected = {name: np.abs(each.range_value).max() for name, each in ranges if "Constant" not in name}
    table = TrtTable.GetRootAsTrtTable(Path("calibration.flatbuffers").read_bytes(), 0)
    rows = {row.Key().decode(): row.Value().decode() for row in map(table.Dict, range(table.DictLength()))}
    assert {name: float(value) for name, value in rows.items()} == pytest.approx(expected, rel=0.01)
    assert list(rows) == sorted(rows)  # the provider looks names up by bisection
    assert dict(map(str.split, Path("calibration.cache").read_text().splitlines())) == rows
    assert json.loads(Path("calibration.json").read_text()).keys() == rows.keys()


def test_the_tensorrt_bert_example_of_onnxruntime(mlp, samples, kept, said):
    """It collects in strides, and has the names and positions of older releases."""
    ops = ["MatMul", "Add"]
    calibrator = ort.create_calibrator("mlp.onnx", ops, calibrate_method=theirs.CalibrationMethod.Percentile)
    for start in range(0, len(samples), 4):
        calibrator.collect_data(Reader(samples[start : start + 4]))
    ranges = calibrator.compute_range()
    ort.write_calibration_table(ranges)
    assert set(ranges) == {"x", "h", "r", "p"}
    assert ranges["x"].range_value == pytest.approx((np.min(samples), np.max(samples)), rel=0.01)
    extras = dict.fromkeys(["ActivationSymmetric", "AddQDQPairToWeight", "DedicatedQDQPair"], True)
    quantizer = ort.QDQQuantizer(
        mlp, True, False, QuantizationMode.QLinearOps, True, QuantType.QInt8, QuantType.QInt8, ranges, [], [], ops,
        {**extras, "OpTypesToExcludeOutputQuantization": ops},
    )  # fmt: skip
    quantizer.quantize_model()
    quantizer.model.save_model_to_file("out.onnx", False)
    assert weight_types() == (TensorProto.FLOAT,) * 2 and 25 < kept() < 60
    assert activation_types() == {"int8"} and all(zero_point == 0 for _, zero_point in quantizers().values())
    assert "DedicatedQDQPair" in said() and "OpTypesToExcludeOutputQuantization" in said()


def test_funasr(kept):
    ort.quantize_dynamic(
        model_input="mlp.onnx", model_output="out.onnx", op_types_to_quantize=["MatMul"], per_channel=True,
        reduce_range=False, weight_type=QuantType.QUInt8, nodes_to_exclude=["second", "constant", "scale"],
    )  # fmt: skip
    assert weight_types() == (TensorProto.UINT8, TensorProto.FLOAT) and kept() > 30


def test_txtai(mlp, kept, said):
    """It writes over its input."""
    onnx.save(mlp, "out.onnx")
    ort.quantize_dynamic("out.onnx", "out.onnx", extra_options={"MatMulConstBOnly": False})
    assert weight_types() == (TensorProto.INT8,) * 2 and kept() > 30 and "MatMulConstBOnly" in said()


def test_fast_t5(kept, said):
    unsigned = QuantType.QUInt8
    ort.quantize_dynamic("mlp.onnx", "out.onnx", per_channel=True, activation_type=unsigned, weight_type=unsigned)
    assert weight_types() == (TensorProto.UINT8,) * 2 and kept() > 30 and "no effect" not in said()


def test_registries_and_type_numbers_are_those_of_onnxruntime():
    for name in registry.__all__:
        assert getattr(registry, name).keys() == getattr(theirs.registry, name).keys()
    assert all(member.tensor_type == theirs.QuantType[member.name].tensor_type for member in QuantType)


def test_a_calibrator_gives_its_method_to_the_ranges_and_to_the_quantizer(samples, said):
    options = {"percentile": 90, "symmetric": True, "num_bins": 64}
    ranges = calibrated(samples, calibrate_method=CalibrationMethod.Percentile, extra_options=options)
    bound = np.percentile(samples, 90)
    assert ranges["x"].range_value == pytest.approx((-bound, bound), rel=0.05) and "num_bins" in said()
    ranges = calibrated(samples, calibrate_method=CalibrationMethod.Percentile, extra_options={"percentile": 99.9})
    quantize_qdq(pickle.loads(pickle.dumps(ranges)))
    assert 255 * quantizers()["x"][0] == pytest.approx(np.ptp(np.percentile(samples, [0.1, 99.9])), rel=0.05)


def test_ranges_of_an_op_that_we_lack_and_of_a_tensor_of_zeros(foreign, samples):
    calibrator = ort.create_calibrator(foreign, ["Scaler"], calibrate_method=CalibrationMethod.Entropy)
    with pytest.raises(qfuse.InputError, match="collect_data"):
        calibrator.compute_data()
    calibrator.collect_data(Reader(samples))
    ranges = calibrator.compute_data()
    assert set(ranges) == {"h", "r"} and ranges["r"].highest == pytest.approx(2 * ranges["h"].highest)
    assert calibrated([0 * samples[0]])["x"].range_value == pytest.approx((0, 1))  # an empty range has no scale


def test_a_changed_range_reaches_the_model(samples):
    ranges = calibrated(samples)
    ranges["x"] = ort.TensorData(lowest=np.float32(-5), highest=np.float32(5.2))
    quantize_qdq(ranges)
    assert quantizers()["x"] == [pytest.approx(0.04), 125]
    with pytest.raises(qfuse.UnsupportedError, match="tensors_range"):
        quantize_qdq({"x": (-1.0, 1.0)})


@pytest.mark.parametrize("name", ["y", "absent"])
def test_a_range_for_a_tensor_that_is_not_quantized_warns(samples, kept, said, name):
    overrides = {each: [{"rmin": -5, "rmax": 5.2}] for each in ("x", name)}
    ort.quantize_static("mlp.onnx", "out.onnx", Reader(samples), extra_options={"TensorQuantOverrides": overrides})
    assert f'"{name}"' in said() and quantizers()["x"] == [pytest.approx(0.04), 125] and kept() > 25


@pytest.mark.parametrize("types", [["weight_type", "activation_type"], ["weight_type"]])
def test_float8(samples, kept, said, types):
    float8 = dict.fromkeys(types, theirs.QuantType.QFLOAT8E4M3FN)
    method = CalibrationMethod.Distribution
    ort.quantize_static("mlp.onnx", "out.onnx", Reader(samples), calibrate_method=method, **float8)
    assert TensorProto.FLOAT8E4M3FN in weight_types() and activation_types() == {"float8_e4m3fn"}
    assert kept() > 20 and "Distribution" not in said()


def test_distribution_warns_beside_integers(samples):
    with pytest.warns(qfuse.QfuseWarning, match="Distribution"):
        ort.quantize_static("mlp.onnx", "out.onnx", Reader(samples), calibrate_method=CalibrationMethod.Distribution)


@pytest.mark.parametrize("enabled", [True, False])
def test_subgraphs_stay_float_on_request(mlp, enabled):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[N, 128] x, bool c) => (float[N, 64] y) {
          h = MatMul(x, w1)
          y = If(c) <then_branch = t () => (float[N, 64] a) { a = MatMul(h, w2) },
                     else_branch = e () => (float[N, 64] b) { r = Relu(h) b = MatMul(r, w2) }>
        }""")
    model.graph.initializer.extend(mlp.graph.initializer)
    ort.quantize_dynamic(model, "out.onnx", extra_options={"EnableSubgraph": enabled})
    assert (Path("out.onnx").stat().st_size > FIRST + 4 * SECOND) != enabled

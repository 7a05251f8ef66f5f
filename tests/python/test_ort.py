import warnings

import numpy as np
import onnx
import onnxruntime.quantization as theirs
import pytest
import qfuse
from qfuse import ort
from qfuse.ort import matmul_nbits_quantizer as nbits
from qfuse.ort.matmul_4bits_quantizer import MatMul4BitsQuantizer

STATIC = """
import numpy as np
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quant_pre_process, quantize_static

class Reader(CalibrationDataReader):
    def __init__(self):
        self.images = iter(np.load("calib.npz")["image"][:32])
    def get_next(self):
        return next(({"image": image.reshape(1, 1, 28, 28)} for image in self.images), None)

quant_pre_process("model.onnx", "ready.onnx", skip_symbolic_shape=True)
quantize_static("ready.onnx", "out.onnx", Reader(), quant_format=QuantFormat.QDQ, per_channel=True,
                activation_type=QuantType.QUInt8, weight_type=QuantType.QInt8)
"""
DYNAMIC = """
from onnxruntime.quantization import QuantType, quantize_dynamic
quantize_dynamic("mlp.onnx", "out.onnx", weight_type=QuantType.QUInt8, op_types_to_quantize=["MatMul", "Attention"])
"""
FOUR_BIT = """
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
quantizer = MatMulNBitsQuantizer("mlp.onnx", block_size=32, is_symmetric=True)
quantizer.process()
quantizer.model.save_model_to_file("out.onnx", False)
"""
EIGHT_BIT = FOUR_BIT.replace("block_size=32, is_symmetric=True", "bits=8")


class Reader:
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(({"x": sample} for sample in self.samples), {})


def weights(path="out.onnx"):
    arrays = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    return {array.size: array for array in arrays if array.ndim == 2}


@pytest.mark.parametrize("script", [STATIC, DYNAMIC, FOUR_BIT, EIGHT_BIT], ids=["static", "dynamic", "4-bit", "8-bit"])
def test_a_script_is_as_accurate_with_the_import_changed(folder, samples, sqnr, script):
    images = np.load("test.npz")["image"].reshape(-1, 1, 28, 28)
    model, batch = ("model.onnx", images) if script is STATIC else ("mlp.onnx", np.concatenate(samples))
    figures = []
    for package in ("onnxruntime.quantization", "qfuse.ort"):
        exec(script.replace("onnxruntime.quantization", package), {})
        assert (folder / "out.onnx").stat().st_size < 0.6 * (folder / model).stat().st_size
        figures.append(sqnr(model, "out.onnx", batch))
    print(figures)
    assert figures[1] >= figures[0]


def test_explicit_arguments_are_honoured_with_their_enums(folder, samples):
    ort.quantize_static(
        "mlp.onnx", "out.onnx", Reader(samples), theirs.QuantFormat.QDQ, ["MatMul", "Conv"], False, True,
        theirs.QuantType.QInt8, nodes_to_exclude=["second", "constant"], optimize_model=False,
        calibrate_method=theirs.CalibrationMethod.MinMax, extra_options={"ActivationSymmetric": True},
    )  # fmt: skip
    graph = onnx.load("out.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert np.abs(weights()[128 * 256]).max() <= 63 and weights()[256 * 64].dtype == np.float32
    quantizers = [node for node in graph.node if node.op_type == "QuantizeLinear"]
    assert quantizers and all(constants[n.input[2]].dtype == np.int8 and constants[n.input[2]] == 0 for n in quantizers)
    assert all(constants[node.input[1]].size == 1 for node in graph.node if node.op_type == "DequantizeLinear")


def test_what_has_no_effect_warns_by_name(folder):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        extras = {"Misspelt": 1, "DedicatedQDQPair": True, "SmoothQuant": False}
        ort.quantize_dynamic("mlp.onnx", "out.onnx", nodes_to_exclude=["absent"], extra_options=extras)
    said = " ".join(str(warning.message) for warning in caught)
    assert all(name in said for name in ("Misspelt", "DedicatedQDQPair", "absent")) and "SmoothQuant" not in said
    assert {warning.filename for warning in caught} == {__file__}


def test_ops_that_the_model_lacks_select_nothing(folder):
    with pytest.warns(qfuse.QfuseWarning, match="No weight could be quantized"):
        ort.quantize_dynamic("mlp.onnx", "out.onnx", ["Conv"], activation_type=ort.QuantType.QUInt8)
    assert [array.dtype for array in weights().values()] == [np.float32] * 2


def test_sixteen_bit_activations(folder, samples):
    with pytest.warns(qfuse.QfuseWarning, match="computes in float"):
        ort.quantize_static("mlp.onnx", "out.onnx", Reader(samples), activation_type=ort.QuantType.QUInt16)
    assert onnx.TensorProto.UINT16 in {tensor.data_type for tensor in onnx.load("out.onnx").graph.initializer}


def test_configs(folder, samples):
    config = ort.get_qdq_config("mlp.onnx", Reader(samples), nodes_to_exclude=lambda _, node: node.name == "first")
    ort.quantize("mlp.onnx", "out.onnx", config)
    assert (weights()[128 * 256].dtype, weights()[256 * 64].dtype) == (np.float32, np.int8)
    ort.quantize("mlp.onnx", "out.onnx", ort.DynamicQuantConfig(None, ["MatMul"], ["first"]))
    assert (weights()[128 * 256].dtype, weights()[256 * 64].dtype) == (np.int8, np.float32)
    with pytest.raises(TypeError):
        ort.quantize("mlp.onnx", "out.onnx", {})


def test_a_cache_replaces_the_reader(folder, samples):
    with pytest.raises(ValueError, match="calibration_data_reader"):
        ort.quantize_static("mlp.onnx", "a.onnx", calibration_cache_path="cache")
    ort.quantize_static("mlp.onnx", "a.onnx", Reader(samples), calibration_cache_path="cache")
    ort.quantize_static("mlp.onnx", "b.onnx", calibration_cache_path="cache")
    assert (folder / "a.onnx").read_bytes() == (folder / "b.onnx").read_bytes()


def test_an_op_that_we_lack_goes_through_onnxruntime(folder, foreign, samples, sqnr):
    with pytest.warns(qfuse.QfuseWarning, match="through ONNX Runtime"):
        ort.quantize_static(foreign, "out.onnx", Reader(samples))
    assert 30 < sqnr(foreign, "out.onnx", samples[0]) < 60


def test_weight_only_arguments(mlp, samples):
    config = nbits.GPTQWeightOnlyQuantConfig(Reader(samples), block_size=64)
    quantizer = MatMul4BitsQuantizer(mlp, accuracy_level=1, nodes_to_exclude=["second"], algo_config=config)
    quantizer.process()
    [node] = [node for node in quantizer.model.model.graph.node if node.op_type == "MatMulNBits"]
    attributes = {attribute.name: attribute.i for attribute in node.attribute}
    assert (attributes["bits"], attributes["block_size"], attributes["accuracy_level"]) == (4, 64, 1)

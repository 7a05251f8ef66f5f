"""The names of `onnxruntime.quantization`, on top of qfuse. An argument that is left out takes qfuse's default."""

from qfuse.ort.calibrate import CalibrationDataReader, CalibrationMethod
from qfuse.ort.matmul_nbits_quantizer import MatMulNBitsQuantizer
from qfuse.ort.quant_utils import QuantFormat, QuantizationMode, QuantType
from qfuse.ort.quantize import (
    DynamicQuantConfig,
    StaticQuantConfig,
    get_qdq_config,
    quantize,
    quantize_dynamic,
    quantize_static,
)
from qfuse.ort.shape_inference import quant_pre_process

__all__ = [
    "CalibrationDataReader",
    "CalibrationMethod",
    "DynamicQuantConfig",
    "MatMulNBitsQuantizer",
    "QuantFormat",
    "QuantType",
    "QuantizationMode",
    "StaticQuantConfig",
    "get_qdq_config",
    "quant_pre_process",
    "quantize",
    "quantize_dynamic",
    "quantize_static",
]

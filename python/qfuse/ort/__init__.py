"""The names of `onnxruntime.quantization`, on top of qfuse. An argument that is left out takes qfuse's default."""

from qfuse.ort.calibrate import (
    CalibraterBase,
    CalibrationDataReader,
    CalibrationMethod,
    MinMaxCalibrater,
    TensorData,
    TensorsData,
    create_calibrator,
)
from qfuse.ort.matmul_nbits_quantizer import MatMulNBitsQuantizer
from qfuse.ort.qdq_quantizer import QDQQuantizer
from qfuse.ort.quant_utils import QuantFormat, QuantizationMode, QuantType, write_calibration_table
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
    "CalibraterBase",
    "CalibrationDataReader",
    "CalibrationMethod",
    "DynamicQuantConfig",
    "MatMulNBitsQuantizer",
    "MinMaxCalibrater",
    "QDQQuantizer",
    "QuantFormat",
    "QuantType",
    "QuantizationMode",
    "StaticQuantConfig",
    "TensorData",
    "TensorsData",
    "create_calibrator",
    "get_qdq_config",
    "quant_pre_process",
    "quantize",
    "quantize_dynamic",
    "quantize_static",
    "write_calibration_table",
]

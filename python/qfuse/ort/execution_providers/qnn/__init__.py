"""Quantizing for Qualcomm's NPU, through qfuse's target `qnn`."""

from qfuse.ort.execution_providers.qnn.preprocess import qnn_preprocess_model
from qfuse.ort.execution_providers.qnn.quant_config import get_qnn_qdq_config

__all__ = ["get_qnn_qdq_config", "qnn_preprocess_model"]

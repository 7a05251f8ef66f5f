"""The name that older releases of ONNX Runtime gave to MatMulNBitsQuantizer."""

from __future__ import annotations

from typing import Any

from qfuse._model import ModelLike
from qfuse.ort.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    GPTQWeightOnlyQuantConfig,
    HQQWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
    RTNWeightOnlyQuantConfig,
)

__all__ = [
    "DefaultWeightOnlyQuantConfig",
    "GPTQWeightOnlyQuantConfig",
    "HQQWeightOnlyQuantConfig",
    "MatMul4BitsQuantizer",
    "RTNWeightOnlyQuantConfig",
]


class MatMul4BitsQuantizer(MatMulNBitsQuantizer):
    """Takes the same arguments, without `bits`."""

    def __init__(self, model: ModelLike, *arguments: Any, **keywords: Any) -> None:
        super().__init__(model, 4, *arguments, **keywords)

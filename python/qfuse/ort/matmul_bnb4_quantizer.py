"""Four bits for scripts that ask for those of bitsandbytes."""

from __future__ import annotations

from collections.abc import Iterable

from qfuse._errors import warn
from qfuse._model import ModelLike
from qfuse.ort.matmul_nbits_quantizer import MatMulNBitsQuantizer

__all__ = ["MatMulBnb4Quantizer"]


class MatMulBnb4Quantizer(MatMulNBitsQuantizer):
    """Writes MatMulNBits with int4 weights, which have the same size."""

    FP4 = 0
    NF4 = 1

    def __init__(
        self, model: ModelLike, quant_type: int, block_size: int, nodes_to_exclude: Iterable[str] | None = None
    ) -> None:
        warn(f"quant_type={quant_type} is not implemented: the weights are int4 in MatMulNBits, and not FP4 or NF4")
        super().__init__(model, 4, block_size, nodes_to_exclude=nodes_to_exclude)

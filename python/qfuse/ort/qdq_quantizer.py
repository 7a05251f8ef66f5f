"""The class behind the QDQ format, which scripts also use directly."""

from __future__ import annotations

from typing import Any

from qfuse._model import ModelLike
from qfuse.ort.onnx_quantizer import ONNXQuantizer
from qfuse.ort.quant_utils import QuantFormat, QuantizationMode

__all__ = ["QDQQuantizer"]


class QDQQuantizer(ONNXQuantizer):
    """Takes the arguments of ONNXQuantizer, without `mode` and `static` or, as in older releases, with them."""

    _format = QuantFormat.QDQ

    def __init__(
        self, model: ModelLike, per_channel: bool | None, reduce_range: bool | None, *arguments: Any, **keywords: Any
    ) -> None:
        if not arguments:
            keywords = {"mode": QuantizationMode.QLinearOps, "static": True, **keywords}
        elif type(arguments[0]).__name__ != "QuantizationMode":  # by name, so that ONNX Runtime's own serves too
            arguments = (QuantizationMode.QLinearOps, True, *arguments)
        super().__init__(model, per_channel, reduce_range, *arguments, **keywords)

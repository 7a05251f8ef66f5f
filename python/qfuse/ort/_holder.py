"""A quantizer's `model`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import qfuse
from qfuse._model import PathLike

if TYPE_CHECKING:
    import onnx


class ModelHolder:
    """Stands for ONNX Runtime's ONNXModel. It makes a ModelProto only on demand, since that copies the weights."""

    def __init__(self, model: qfuse.Model) -> None:
        self._model = model
        self._proto: onnx.ModelProto | None = None

    @property
    def model(self) -> onnx.ModelProto:
        if self._proto is None:
            self._proto = self._model.to_onnx()
        return self._proto

    def _current(self) -> qfuse.Model:
        return self._model if self._proto is None else qfuse.Model(self._proto)

    def save_model_to_file(self, output_path: PathLike, use_external_data_format: bool = False) -> None:
        self._current().save(output_path, external_data=use_external_data_format)

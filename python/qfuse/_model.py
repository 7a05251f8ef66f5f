"""Models, from wherever users have them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Protocol, Union

from qfuse import _native

if TYPE_CHECKING:
    import onnx


class Proto(Protocol):
    def SerializeToString(self) -> bytes: ...


PathLike = str | os.PathLike[str]
ModelLike = Union["Model", PathLike, bytes, Proto]


class Model:
    """An ONNX model, from a path, bytes or an onnx.ModelProto. It never changes, so threads may share it."""

    _handle: _native.Model

    def __init__(self, source: ModelLike) -> None:
        if isinstance(source, Model):
            self._handle = source._handle
        elif isinstance(source, str | os.PathLike):
            self._handle = _native.Model.load(os.fspath(source))
        elif isinstance(source, bytes | bytearray | memoryview):
            self._handle = _native.Model.from_bytes(source)
        elif hasattr(source, "SerializeToString"):
            self._handle = _native.Model.from_bytes(source.SerializeToString())
        else:
            raise TypeError(f"model: expected a path, bytes, a ModelProto or a Model, found {type(source).__name__}")

    @classmethod
    def _wrap(cls, handle: _native.Model) -> Model:
        model = cls.__new__(cls)
        model._handle = handle
        return model

    @property
    def input_names(self) -> list[str]:
        return self._handle.input_names()

    @property
    def output_names(self) -> list[str]:
        return self._handle.output_names()

    def save(self, path: PathLike, *, external_data: bool = False) -> None:
        """Replaces the file whole or not at all. A model of 2 GB or more always gets external data."""
        self._handle.save(os.fspath(path), bool(external_data))

    def to_bytes(self) -> bytes:
        return self._handle.to_bytes()

    def to_onnx(self) -> onnx.ModelProto:
        import onnx

        return onnx.load_model_from_string(self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<qfuse.Model {self.input_names} -> {self.output_names}>"

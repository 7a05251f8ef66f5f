"""Models, from wherever users have them."""

from __future__ import annotations

import os
from contextlib import suppress
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, Union

from qfuse import _native
from qfuse._errors import UnsupportedError

if TYPE_CHECKING:
    import onnx


class Proto(Protocol):
    def SerializeToString(self) -> bytes: ...


PathLike = str | os.PathLike[str]
ModelLike = Union["Model", PathLike, bytes, Proto]

_LARGEST_PROTO = 2**31 - 1
_LARGEST_INLINE_TENSOR = 1024  # elements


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
            self._handle = _from_proto(source)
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

        with suppress(UnsupportedError):  # over 2 GB, which a proto can hold and its bytes cannot
            return onnx.load_model_from_string(self.to_bytes())
        with TemporaryDirectory() as folder:
            self.save(Path(folder, "model.onnx"), external_data=True)
            return onnx.load(Path(folder, "model.onnx"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<qfuse.Model {self.input_names} -> {self.output_names}>"


def _from_proto(proto: Any) -> _native.Model:
    stored = _serialized(proto)
    if stored is not None:
        return _native.Model.from_bytes(stored)
    # The weights stay mapped after their file is deleted.
    with TemporaryDirectory() as folder:
        outline, path = type(proto)(), Path(folder, "model.onnx")
        with Path(folder, "weights").open("wb") as weights:
            _copy_without_weights(proto, outline, weights)
        path.write_bytes(outline.SerializeToString())
        return _native.Model.load(os.fspath(path))


def _serialized(proto: Any) -> bytes | None:
    """None for a proto that is too large. The initializers mostly tell, which spares the memory for an attempt."""
    if not hasattr(proto, "graph"):
        return bytes(proto.SerializeToString())
    from google.protobuf.message import EncodeError  # type: ignore[import-not-found, import-untyped, unused-ignore]

    if sum(len(tensor.raw_data) for tensor in proto.graph.initializer) > _LARGEST_PROTO:
        return None
    try:
        stored: bytes = proto.SerializeToString()
    except (EncodeError, ValueError):  # by protobuf's version, which may also give bytes that nothing can parse
        return None
    return stored if len(stored) <= _LARGEST_PROTO else None


def _copy_without_weights(source: Any, target: Any, weights: BinaryIO) -> None:
    """Copies a message, with its large tensors as external data. onnx's own helper would change the source."""
    import onnx

    is_numbers = isinstance(source, onnx.TensorProto) and source.data_type != source.STRING and not source.external_data
    if is_numbers and prod(source.dims) > _LARGEST_INLINE_TENSOR:
        raw = source.raw_data or onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(source)).raw_data
        target.name, target.data_type, target.data_location = source.name, source.data_type, source.EXTERNAL
        target.dims.extend(source.dims)
        weights.write(bytes(-weights.tell() % 64))  # aligned, so that it can be read in place
        for key, value in {"location": Path(weights.name).name, "offset": weights.tell(), "length": len(raw)}.items():
            target.external_data.add(key=key, value=str(value))
        weights.write(raw)
        return
    target.SetInParent()  # an empty message, such as a scalar's shape, differs from none
    for field, value in source.ListFields():
        place = getattr(target, field.name)
        if hasattr(place, "ListFields"):
            _copy_without_weights(value, place, weights)
        elif hasattr(place, "add"):
            for each in value:
                _copy_without_weights(each, place.add(), weights)
        elif hasattr(place, "extend"):
            place.extend(value)
        else:
            setattr(target, field.name, value)

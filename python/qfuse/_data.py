"""Turns users' arrays and data sets into what the extension reads."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from qfuse._errors import InputError, UnsupportedError
from qfuse._model import PathLike

Arrays = dict[str, NDArray[Any]]
# An element type by its number in ONNX, a shape, and a buffer with the elements.
Encoded = tuple[int, Sequence[int], Any]


class Reader(Protocol):
    def get_next(self) -> Mapping[str, Any] | None: ...


Data = PathLike | Iterable[Any] | Reader

_NUMBERS = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
}
_DTYPES = {number: name for name, number in _NUMBERS.items()}


def as_array(value: Any) -> NDArray[Any]:
    if hasattr(value, "detach"):  # a torch tensor, which may have a gradient or lie on a GPU
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def named_arrays(sample: Any, input_names: Sequence[str]) -> Arrays:
    """A lone array gets the empty name, by which the library knows a model's only input."""
    if isinstance(sample, Mapping):
        return {str(name): as_array(value) for name, value in sample.items()}
    if isinstance(sample, tuple | list) and any(getattr(value, "ndim", 0) > 0 for value in sample):
        if len(sample) > len(input_names):
            raise InputError(
                f"expected an array for each of the inputs {list(input_names)}, found {len(sample)}; "
                "if the data gives (inputs, label), pass only the inputs"
            )
        return {name: as_array(value) for name, value in zip(input_names, sample, strict=False)}
    return {"": as_array(sample)}


def encode(arrays: Arrays) -> dict[str, Encoded]:
    encoded: dict[str, Encoded] = {}
    for name, array in arrays.items():
        if array.dtype.name not in _NUMBERS:
            place = f'"{name}"' if name else "a sample"
            raise InputError(f"{place}: expected an array of real numbers, found {array.dtype} elements")
        dense = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
        encoded[name] = (_NUMBERS[array.dtype.name], array.shape, dense)
    return encoded


def decode(tensors: Mapping[str, Encoded]) -> Arrays:
    arrays = {}
    for name, (number, shape, elements) in tensors.items():
        if number not in _DTYPES:
            raise UnsupportedError(f'"{name}" has the ONNX element type {number}, which NumPy lacks')
        arrays[name] = np.frombuffer(elements, _DTYPES[number]).reshape(shape)
    return arrays


def _unstack(stacked: Mapping[str, Any]) -> list[Arrays]:
    arrays = {name: as_array(value) for name, value in stacked.items()}
    counts = {array.shape[:1] for array in arrays.values()}
    if len(counts) != 1 or () in counts:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise InputError(f"data: expected arrays with the same number of samples on axis 0, found {shapes}")
    return [{name: array[i] for name, array in arrays.items()} for i in range(counts.pop()[0])]


def _read(reader: Reader) -> Iterator[Mapping[str, Any]]:
    while sample := reader.get_next():
        yield sample


def _length(samples: object) -> int | None:
    try:
        return len(samples) if isinstance(samples, Sized) else None
    except (TypeError, NotImplementedError):  # a loader of a stream has __len__, which raises
        return None


def stream(data: Any, input_names: Sequence[str]) -> str | tuple[Iterator[dict[str, Encoded]], int | None]:
    """A path, or the samples and their number where it is known. Nothing is read from an iterator yet."""
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    samples: Any
    if isinstance(data, Mapping):
        samples = _unstack(data)
    elif hasattr(data, "get_next"):
        samples = _read(data)
    elif isinstance(data, Iterable) or hasattr(data, "__getitem__"):
        samples = data
    else:
        raise TypeError(f"data: expected a path or an iterable of samples, found {type(data).__name__}")
    return (encode(named_arrays(sample, input_names)) for sample in samples), _length(samples)


def class_indexes(labels: Any) -> list[int]:
    array = as_array([] if labels is None else labels)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"labels: expected class indexes, found {array.dtype} elements")
    return [int(label) for label in array.ravel()]

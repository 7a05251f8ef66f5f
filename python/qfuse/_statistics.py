"""Calibrating apart from quantizing: in shards, or in ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from qfuse import _data, _native, _onnxruntime
from qfuse._errors import InputError
from qfuse._model import Model, ModelLike, PathLike

Engine = Literal["qfuse", "onnxruntime"]
Progress = Callable[[str, int, int | None], object]


class Statistics:
    """The distributions of one model's tensors, from `calibrate` or `load`. `quantize` takes them in place of data."""

    def __init__(self, _handle: _native.Statistics) -> None:
        self._handle = _handle

    @staticmethod
    def load(path: PathLike) -> Statistics:
        return Statistics(_native.Statistics.load(os.fspath(path)))

    @staticmethod
    def merge(parts: Iterable[Statistics]) -> Statistics:
        """Neither the order nor the grouping of the parts changes the result."""
        return Statistics(_native.Statistics.merge([part._handle for part in parts]))

    @property
    def samples(self) -> int:
        return self._handle.samples()

    def save(self, path: PathLike) -> None:
        self._handle.save(os.fspath(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self._handle.to_bytes(),)

    def __repr__(self) -> str:
        return f"<qfuse.Statistics of {self.samples} samples>"


def _from_bytes(stored: bytes) -> Statistics:
    return Statistics(_native.Statistics.from_bytes(stored))


def calibrate(
    model: ModelLike,
    data: _data.Data,
    *,
    target: str | None = None,
    shard: tuple[int, int] = (0, 1),
    engine: Engine = "qfuse",
    providers: Sequence[Any] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Statistics:
    """Collects statistics. `shard=(i, n)` takes every nth sample, starting with the one at i, which counts from 0."""
    if not 0 <= shard[0] < shard[1]:
        raise InputError(f"shard: expected (i, n) with 0 <= i < n, found {shard}")
    if engine not in ("qfuse", "onnxruntime"):
        raise InputError(f'engine: expected "qfuse" or "onnxruntime", found {engine!r}')
    if engine == "qfuse" and providers is not None:
        raise InputError('providers: it needs engine="onnxruntime"')
    model = Model(model)
    samples = _data.stream(data, model.input_names)
    if engine == "onnxruntime":
        return Statistics(_onnxruntime.observe(model, target, samples, shard, providers, threads, progress))
    options = {"target": target, "shard": shard, "threads": threads, "progress": progress}
    return Statistics(_native.calibrate(model._handle, samples, options))

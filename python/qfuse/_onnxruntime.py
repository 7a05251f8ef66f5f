"""Feeds the library's observer from ONNX Runtime's runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from qfuse import _data, _native
from qfuse._errors import InputError, UnsupportedError
from qfuse._model import Model

_DTYPES = {"float": "float32", "double": "float64"}  # ONNX Runtime spells the others as NumPy does


def observe(
    model: Model,
    target: str | None,
    data: str | tuple[Iterator[dict[str, _data.Encoded]], int | None],
    shard: tuple[int, int],
    providers: Sequence[Any] | None,
    threads: int | None,
    progress: Callable[[str, int, int | None], object] | None,
) -> _native.Statistics:
    observer = _native.Observer(model._handle, {"target": target})
    tensors = observer.tensors()
    samples, size = (iter(_native.DataFile(model._handle, data).next, None), None) if isinstance(data, str) else data
    total = None if size is None else len(range(shard[0], size, shard[1]))
    done = 0
    # Through a file, since bytes hold at most 2 GB.
    with TemporaryDirectory() as folder:
        path = str(Path(folder) / "observed.onnx")
        observer.model().save(path, False)
        session = _session(path, providers, threads)
        for done, (index, sample) in enumerate(islice(enumerate(samples), shard[0], None, shard[1]), start=1):
            try:
                values = session.run(tensors, _feed(session.get_inputs(), _data.decode(sample)))
            except Exception as error:  # ONNX Runtime's exceptions share no base class
                raise InputError(f"sample {index}: {error}") from error
            for tensor, value in zip(tensors, values, strict=False):
                observer.observe(tensor, np.ascontiguousarray(value, np.float32))
            if progress:
                progress("Calibrating", done, total)
    if done == 0 and shard[1] == 1:
        raise InputError("the data: expected at least one sample, found none")
    return observer.statistics()


def _session(path: str, providers: Sequence[Any] | None, threads: int | None) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise ImportError('engine="onnxruntime" needs the package onnxruntime, or one of its GPU builds') from error

    available = onnxruntime.get_available_providers()
    for provider in providers or ():
        if (provider if isinstance(provider, str) else provider[0]) not in available:
            raise InputError(f"providers: expected some of {available}, found {provider!r}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    options.log_severity_level = 3
    try:
        return onnxruntime.InferenceSession(path, options, providers=providers or ["CPUExecutionProvider"])
    except Exception as error:
        raise UnsupportedError(f"ONNX Runtime cannot load the model: {error}") from error


def _feed(inputs: Sequence[Any], arrays: _data.Arrays) -> _data.Arrays:
    """As qfuse's executor does, names a lone array, adds a missing batch axis, and converts within a kind."""
    feed = {inputs[0].name: arrays[""]} if "" in arrays and len(inputs) == 1 else dict(arrays)
    for wanted in inputs:
        if wanted.name in feed:
            element = wanted.type.removeprefix("tensor(").removesuffix(")")
            array = feed[wanted.name].astype(_DTYPES.get(element, element), casting="same_kind", copy=False)
            feed[wanted.name] = array[np.newaxis] if array.ndim + 1 == len(wanted.shape) else array
    return feed

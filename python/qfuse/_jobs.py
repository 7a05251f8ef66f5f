"""Quantizing, comparing and running. An option that is None takes the library's default."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast, overload

from qfuse import _data, _keywords, _native
from qfuse._errors import InputError, warn
from qfuse._folder import Folder, FolderComparison, FolderResult, is_folder
from qfuse._model import Model, ModelLike, PathLike
from qfuse._results import Comparison, QuantizeResult
from qfuse._statistics import Engine, Progress, Statistics, calibrate

_MISSED = "the quantized model misses the quality bar; see the report"


@overload
def quantize(model: Folder, data: _data.Data | None = None, **options: Any) -> FolderResult: ...
@overload
def quantize(model: ModelLike, data: _data.Data | Statistics | None = None, **options: Any) -> QuantizeResult: ...
@_keywords.documented
def quantize(
    model: ModelLike | Folder,
    data: _data.Data | Statistics | None = None,
    *,
    missing_ok: bool = False,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    config: PathLike | None = None,
    labels: Any = None,
    metric: Callable[[Model], float] | None = None,
    engine: Engine = "qfuse",
    providers: Sequence[Any] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> QuantizeResult | FolderResult:
    """Quantizes a float model: statically with data, which is read once, and dynamically without.

    A Folder, a directory or "hf://OWNER/NAME" gives a FolderResult, and its data may be a path to text or audio.

    The options are those of quantize-model. A model that misses the quality bar is returned with a warning.
    """
    options = _keywords.checked(options)
    options.update(missing_ok=missing_ok, ranges=ranges, config=config, threads=threads, progress=progress)
    options["labels"] = _data.class_indexes(labels)
    if metric is not None:
        options["metric"] = lambda handle: float(metric(Model._wrap(handle)))

    if is_folder(model):
        if engine != "qfuse" or providers is not None or isinstance(data, Statistics):
            raise InputError("engine, providers and statistics take one graph's file, and not a folder")
        return _quantize_folder(Folder(cast(Folder, model)), data, options)
    model = Model(cast(ModelLike, model))
    if engine != "qfuse" or providers is not None:
        if data is None or isinstance(data, Statistics):
            raise InputError("engine and providers need samples to calibrate on")
        target = options.get("target")
        data = calibrate(
            model, data, target=target, engine=engine, providers=providers, threads=threads, progress=progress
        )
    source: list[Any] = []
    if data is not None:
        source.append(data._handle if isinstance(data, Statistics) else _data.stream(data, model.input_names))
    handle, report = _native.quantize(model._handle, source, options)
    if not report.acceptable:
        warn(_MISSED)
    return QuantizeResult(model=Model._wrap(handle), report=report)


def _quantize_folder(folder: Folder, data: _data.Data | None, options: dict[str, Any]) -> FolderResult:
    handle, report = _native.quantize_folder(folder._handle, [] if data is None else [_data.stream(data, [])], options)
    if not report.acceptable:
        warn(_MISSED)
    return FolderResult(model=Folder._wrap(handle), report=report)


@overload
def compare(
    reference: Folder,
    candidate: Folder | PathLike,
    data: _data.Data,
    *,
    labels: Any = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> FolderComparison: ...
@overload
def compare(
    reference: ModelLike,
    candidate: ModelLike,
    data: _data.Data,
    *,
    labels: Any = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Comparison: ...
def compare(
    reference: ModelLike | Folder,
    candidate: ModelLike | Folder,
    data: _data.Data,
    *,
    labels: Any = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Comparison | FolderComparison:
    """Measures what any tool's quantized model has lost. `labels` has the class of each row of the first output."""
    options = {"labels": _data.class_indexes(labels), "threads": threads, "progress": progress}
    if is_folder(reference):
        first, second = (Folder(cast(Folder, each))._handle for each in (reference, candidate))
        return _native.compare_folders(first, second, _data.stream(data, []), options)
    reference, candidate = Model(cast(ModelLike, reference)), Model(cast(ModelLike, candidate))
    samples = _data.stream(data, reference.input_names)
    return _native.compare(reference._handle, candidate._handle, samples, options)


class Session:
    """A model, float or quantized, made ready to run. Threads may share it."""

    def __init__(self, model: ModelLike, *, threads: int | None = None, isa: str | None = None) -> None:
        model = Model(model)
        self._input_names = model.input_names
        self._output_names = model.output_names
        self._handle = _native.Session(model._handle, {"threads": threads, "isa": isa})

    def run(self, inputs: Any) -> _data.Arrays:
        """Takes one sample, and gives the outputs by name, in the model's order."""
        outputs = _data.decode(self._handle.run(_data.encode(_data.named_arrays(inputs, self._input_names))))
        return {name: outputs[name] for name in self._output_names}

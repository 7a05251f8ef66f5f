"""Quantizing, comparing and running. An option that is None takes the library's default."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from qfuse import _data, _keywords, _native
from qfuse._errors import InputError, warn
from qfuse._model import Model, ModelLike, PathLike
from qfuse._results import Comparison, QuantizeResult
from qfuse._statistics import Engine, Progress, Statistics, calibrate


@_keywords.documented
def quantize(
    model: ModelLike,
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
) -> QuantizeResult:
    """Quantizes a float model: statically with data, which is read once, and dynamically without.

    The options are those of quantize-model. A model that misses the quality bar is returned with a warning.
    """
    options = _keywords.checked(options)
    options.update(missing_ok=missing_ok, ranges=ranges, config=config, threads=threads, progress=progress)
    options["labels"] = _data.class_indexes(labels)
    if metric is not None:
        options["metric"] = lambda handle: float(metric(Model._wrap(handle)))

    model = Model(model)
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
        warn("the quantized model misses the quality bar; see the report")
    return QuantizeResult(model=Model._wrap(handle), report=report)


def compare(
    reference: ModelLike,
    candidate: ModelLike,
    data: _data.Data,
    *,
    labels: Any = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Measures what any tool's quantized model has lost. `labels` has the class of each row of the first output."""
    reference = Model(reference)
    options = {"labels": _data.class_indexes(labels), "threads": threads, "progress": progress}
    samples = _data.stream(data, reference.input_names)
    return _native.compare(reference._handle, Model(candidate)._handle, samples, options)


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

"""Quantizing, comparing and running. An option that is None takes the library's default."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from qfuse import _data, _native
from qfuse._errors import InputError, warn
from qfuse._model import Model, ModelLike, PathLike
from qfuse._results import Comparison, QuantizeReport, QuantizeResult, with_records
from qfuse._statistics import Engine, Progress, Statistics, Target, calibrate

_SELECTORS = ("include", "include_ops", "exclude", "exclude_ops", "relax", "relax_ops")


def quantize(
    model: ModelLike,
    data: _data.Data | Statistics | None = None,
    *,
    target: Target | None = None,
    mode: Literal["static", "dynamic", "weights"] | None = None,
    format: Literal["qdq", "qoperator", "fake-quant"] | None = None,
    effort: Literal["fast", "normal", "best"] | None = None,
    weights: str | None = None,
    activations: str | None = None,
    method: Literal["auto", "minmax", "mse", "entropy", "percentile"] | None = None,
    percentile: float | None = None,
    symmetric: bool | None = None,
    reduce_range: bool | None = None,
    per_tensor_weights: bool | None = None,
    seven_bit_weights: bool | None = None,
    pair_rule: bool | None = None,
    block_size: int | None = None,
    opset: int | None = None,
    integer_io: bool | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    include: Iterable[str] = (),
    include_ops: Iterable[str] = (),
    exclude: Iterable[str] = (),
    exclude_ops: Iterable[str] = (),
    relax: Iterable[str] = (),
    relax_ops: Iterable[str] = (),
    missing_ok: bool = False,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    config: PathLike | None = None,
    min_sqnr: float | None = None,
    min_integer: float | None = None,
    max_growth: float | None = None,
    max_drop: float | None = None,
    labels: Any = None,
    metric: Callable[[Model], float] | None = None,
    engine: Engine = "qfuse",
    providers: Sequence[Any] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> QuantizeResult:
    """Quantizes a float model: statically with data, which is read once, and dynamically without.

    The options are those of quantize-model. A model that misses the quality bar is returned with a warning.
    """
    options = dict(locals())
    options["labels"] = _data.class_indexes(labels)
    for key in _SELECTORS:
        options[key] = [options[key]] if isinstance(options[key], str) else list(options[key])
    if metric is not None:
        options["metric"] = lambda handle: float(metric(Model._wrap(handle)))

    model = Model(model)
    if engine != "qfuse" or providers is not None:
        if data is None or isinstance(data, Statistics):
            raise InputError("engine and providers need samples to calibrate on")
        data = calibrate(
            model, data, target=target, engine=engine, providers=providers, threads=threads, progress=progress
        )
    source: list[Any] = []
    if data is not None:
        source.append(data._handle if isinstance(data, Statistics) else _data.stream(data, model.input_names))
    handle, fields = _native.quantize(model._handle, source, options)
    report = QuantizeReport(**with_records(fields))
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
    page, fields = _native.compare(reference._handle, Model(candidate)._handle, samples, options)
    return Comparison(_page=page, **with_records(fields))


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

"""The range of each tensor of a model as it was given, with those that qfuse would fold away or leave in float."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import qfuse
from qfuse import _native, _onnxruntime
from qfuse.ort import _jobs
from qfuse.ort._configs import StaticQuantConfig

# qfuse chooses ranges only while it quantizes, so each tensor takes its turn as the input of this layer.
_LAYER = """<ir_version: 8, opset_import: ["" : 13]>
    layer (float[N, 1, 1, 1] x) => (float[N, 1, 1, 1] y) <float[1, 1, 1, 1] w = {1}> { y = Conv(x, w) }"""


def measure(model: qfuse.Model, config: StaticQuantConfig) -> dict[str, tuple[float, float]]:
    import onnx.parser

    asked = _jobs.static_options(model, config)
    options = {"method": asked["method"] or "minmax", "percentile": asked.get("percentile")}
    layer = qfuse.Model(onnx.parser.parse_model(_LAYER))
    observers: dict[str, _native.Observer] = defaultdict(lambda: _native.Observer(layer._handle, {}))
    for name, values in _float_tensors(model, config):
        telling = _extremes(values) if options["method"] == "minmax" else values
        for tensor in observers[name].tensors():
            observers[name].observe(tensor, telling)
    ranges = {}
    for name, observer in observers.items():
        statistics = qfuse.Statistics(observer.statistics())
        report = qfuse.quantize(layer, statistics, integer_io=True, symmetric=asked["symmetric"], **options).report
        [port] = [port for port in report.integer_ports if port.is_input]
        highest = (255 - port.zero_point) * port.scale
        ranges[name] = (-highest if asked["symmetric"] else -port.zero_point * port.scale, highest)
    return ranges


def _extremes(values: Any) -> Any:
    """Quicker to find than a histogram. Only an observer leaves out NaN and infinities."""
    ends = np.array([values.min(initial=0), values.max(initial=0)])
    return ends if np.isfinite(ends).all() else values


def _float_tensors(model: qfuse.Model, config: StaticQuantConfig) -> Iterator[tuple[str, Any]]:
    """For each sample, the activations around the config's ops."""
    import onnx

    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        model.save(path, external_data=True)
        proto = onnx.load(path, load_external_data=False)
        nodes = [node for node in proto.graph.node if node.op_type != "Constant"]
        ops = set(config.op_types_to_quantize or (node.op_type for node in nodes))
        wanted = {name for node in nodes if node.op_type in ops for name in (*node.input, *node.output) if name}
        outputs = [name for node in nodes for name in node.output if name in wanted]
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(outputs) - set(model.output_names))
        path.write_bytes(proto.SerializeToString())
        session = _onnxruntime._session(str(path), _jobs.usable_providers(config.calibration_providers), None)
        for index, sample in enumerate(config.calibration_data_reader):
            try:
                feed = _onnxruntime._feed(session.get_inputs(), sample)
                values = {**feed, **dict(zip(outputs, session.run(outputs, feed), strict=False))}
            except Exception as error:  # ONNX Runtime's exceptions share no base class
                raise qfuse.InputError(f"sample {index}: {error}") from error
            for name, value in values.items():
                if name in wanted and isinstance(value, np.ndarray) and value.dtype.kind == "f":
                    yield name, np.ascontiguousarray(value, np.float32)

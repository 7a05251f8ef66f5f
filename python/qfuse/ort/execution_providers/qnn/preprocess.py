"""Changes to a float model's inputs and outputs, before it is quantized for QNN."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from qfuse._errors import InputError, warn
from qfuse._model import Model, ModelLike, PathLike
from qfuse.ort._graph import nodes_in
from qfuse.ort.shape_inference import quant_pre_process

if TYPE_CHECKING:
    import onnx

__all__ = ["qnn_preprocess_model"]


def qnn_preprocess_model(
    model_input: ModelLike,
    model_output: PathLike,
    exclude_initializer_from_input: bool = False,
    fuse_layernorm: bool = False,
    save_as_external_data: bool = False,
    all_tensors_to_one_file: bool | None = None,
    external_data_location: str | None = None,
    external_data_size_threshold: int = 1024,
    external_data_convert_attribute: bool = False,
    inputs_to_make_channel_last: Iterable[str] | None = None,
    outputs_to_make_channel_last: Iterable[str] | None = None,
    dynamic_input_shapes: Iterable[tuple[str, str]] | None = None,
) -> bool:
    """Always writes the model, and so returns True. Quantizing for QNN fuses LayerNorm and Gelu in any case."""
    if save_as_external_data and external_data_convert_attribute:
        warn("external_data_convert_attribute is not implemented, and has no effect")
    source = Model(model_input)
    model = source.to_onnx()
    if exclude_initializer_from_input:
        for port in [port for port in model.graph.input if port.name not in source.input_names]:
            model.graph.input.remove(port)
    for name, shape in dynamic_input_shapes or ():
        dims, sizes = _dims_of(model.graph.input, name, "dynamic_input_shapes"), shape.split(",")
        if len(dims) != len(sizes):
            raise InputError(f'dynamic_input_shapes: "{name}" has {len(dims)} axes, found {shape!r}')
        for dim, size in zip(dims, sizes, strict=True):
            dim.dim_value = int(size)
    for name in inputs_to_make_channel_last or ():
        _make_channel_last(model.graph, name, is_input=True)
    for name in outputs_to_make_channel_last or ():
        _make_channel_last(model.graph, name, is_input=False)
    quant_pre_process(
        model,
        model_output,
        save_as_external_data=save_as_external_data,
        all_tensors_to_one_file=all_tensors_to_one_file,
        external_data_location=external_data_location,
        external_data_size_threshold=external_data_size_threshold,
    )
    return True


def _dims_of(ports: Iterable[onnx.ValueInfoProto], name: str, argument: str) -> list[onnx.TensorShapeProto.Dimension]:
    by_name = {port.name: port for port in ports}
    if name not in by_name:
        raise InputError(f'{argument}: expected one of {list(by_name)}, found "{name}"')
    return list(by_name[name].type.tensor_type.shape.dim)


def _make_channel_last(graph: onnx.GraphProto, name: str, *, is_input: bool) -> None:
    import onnx

    argument = f"{'inputs' if is_input else 'outputs'}_to_make_channel_last"
    dims = _dims_of(graph.input if is_input else graph.output, name, argument)
    if len(dims) < 3:
        raise InputError(f'{argument}: expected 3 axes or more, and "{name}" has {len(dims)}')
    to_last = [0, *range(2, len(dims)), 1]
    for dim, moved in zip(dims, [dims[axis].SerializeToString() for axis in to_last], strict=True):
        dim.ParseFromString(moved)
    inner = f"{name}_channels_first"
    for node in nodes_in(graph):
        for names in (node.input, node.output):
            names[:] = [inner if each == name else each for each in names]
    for value in graph.value_info:
        value.name = inner if value.name == name else value.name
    if is_input:
        to_first = [to_last.index(axis) for axis in range(len(dims))]
        graph.node.insert(0, onnx.helper.make_node("Transpose", [name], [inner], f"{name}_transpose", perm=to_first))
    else:
        graph.node.append(onnx.helper.make_node("Transpose", [inner], [name], f"{name}_transpose", perm=to_last))

"""Looks at a model's nodes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import qfuse

if TYPE_CHECKING:
    import onnx


def graph_of(source: qfuse.ModelLike) -> onnx.ModelProto:
    """For reading only, since it may be the caller's own proto. External weights stay on disk."""
    import onnx

    if isinstance(source, onnx.ModelProto):
        return source
    if isinstance(source, str | os.PathLike):
        return onnx.load(source, load_external_data=False)
    return qfuse.Model(source).to_onnx()


def nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """With those of subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_in(attribute.g)


def name_of(node: onnx.NodeProto) -> str:
    """qfuse knows a node without a name by its first output."""
    return str(node.name or next(iter(node.output), ""))

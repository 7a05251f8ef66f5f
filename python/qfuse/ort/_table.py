"""The calibration table that the providers for TensorRT and MIGraphX read."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qfuse._model import PathLike


def bounds_of(value: Any) -> tuple[float, float]:
    """Of a TensorData, ours or ONNX Runtime's, or of the pair that older releases had in its place."""
    lowest, highest = getattr(value, "range_value", value)[:2]
    return float(np.min(lowest)), float(np.max(highest))


def write_calibration_table(calibration_cache: Mapping[str, Any], dir: PathLike = ".") -> None:
    """Writes the ranges to calibration.json, and their magnitudes to calibration.flatbuffers and calibration.cache."""
    ranges = {name: bounds_of(calibration_cache[name]) for name in sorted(calibration_cache)}
    magnitudes = {name: str(max(map(abs, bounds))) for name, bounds in ranges.items()}
    Path(dir, "calibration.flatbuffers").write_bytes(_flatbuffer(magnitudes))
    Path(dir, "calibration.cache").write_text("".join(f"{name} {each}\n" for name, each in magnitudes.items()), "utf-8")
    Path(dir, "calibration.json").write_text(json.dumps(ranges))


def _flatbuffer(entries: Mapping[str, str]) -> bytes:
    """The schema is a table with one vector, of tables with two strings."""
    import flatbuffers  # type: ignore[import-not-found, import-untyped, unused-ignore]

    builder = flatbuffers.Builder()

    def table(*fields: int) -> int:
        builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            builder.PrependUOffsetTRelativeSlot(slot, field, 0)
        return int(builder.EndObject())

    rows = [table(*map(builder.CreateString, entry)) for entry in entries.items()]
    builder.StartVector(4, len(rows), 4)
    for row in reversed(rows):
        builder.PrependUOffsetTRelative(row)
    builder.Finish(table(builder.EndVector()))
    return bytes(builder.Output())

"""The arguments of a static or a dynamic job."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any


class _Config:
    """Scripts add to a config's lists and options after making it, so those are never None."""

    def __post_init__(self) -> None:
        for name, kind in (("nodes_to_quantize", list), ("nodes_to_exclude", list), ("extra_options", dict)):
            setattr(self, name, kind(getattr(self, name) or ()))


@dataclass
class StaticQuantConfig(_Config):
    """The arguments of quantize_static, for `quantize`."""

    calibration_data_reader: Any
    calibrate_method: Enum | None = None
    quant_format: Enum | None = None
    activation_type: Enum | None = None
    weight_type: Enum | None = None
    op_types_to_quantize: Iterable[str] | None = None
    nodes_to_quantize: Iterable[str] | None = None
    nodes_to_exclude: Iterable[str] | None = None
    per_channel: bool | None = None
    reduce_range: bool | None = None
    use_external_data_format: bool = False
    calibration_providers: Sequence[Any] | None = None
    extra_options: Mapping[str, Any] | None = None


@dataclass
class DynamicQuantConfig(_Config):
    """The arguments of quantize_dynamic, for `quantize`."""

    weight_type: Enum | None = None
    op_types_to_quantize: Iterable[str] | None = None
    nodes_to_quantize: Iterable[str] | None = None
    nodes_to_exclude: Iterable[str] | None = None
    per_channel: bool | None = None
    reduce_range: bool | None = None
    use_external_data_format: bool = False
    extra_options: Mapping[str, Any] | None = None

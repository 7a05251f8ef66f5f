"""What the jobs return, as plain data that shows itself in a terminal and in a notebook."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape

from qfuse import _native
from qfuse._model import Model, PathLike

_LAYERS_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class OutputError:
    """How far an output is from the float model's. `top1_agreement` is in percent, where it has rows of scores."""

    name: str
    sqnr_db: float
    cosine: float
    max_error: float
    top1_agreement: float | None


@dataclass(frozen=True, kw_only=True)
class FloatNode:
    name: str
    op: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class RelaxedNode:
    """A node that got more precision than the others. `weights` and `activations` are the types, where widened."""

    name: str
    op: str
    treatment: str
    weights: str | None
    activations: str | None
    gain_db: float


@dataclass(frozen=True, kw_only=True)
class IntegerPort:
    """An 8-bit graph input or output: real = (integer - zero_point) * scale."""

    name: str
    is_input: bool
    type: str
    scale: float
    zero_point: int


@dataclass(frozen=True, kw_only=True)
class LayerError:
    """A layer's SQNR with exact inputs, with the candidate's own, and at the outputs if it alone were quantized."""

    name: str
    op: str
    local_sqnr_db: float
    accumulated_sqnr_db: float
    alone_sqnr_db: float
    damage_percent: float


@dataclass(frozen=True)
class _Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


class _Shown:
    """Text and HTML from one description."""

    def _sentences(self) -> list[str]:
        raise NotImplementedError

    def _tables(self) -> list[_Table]:
        raise NotImplementedError

    def __str__(self) -> str:
        lines = self._sentences()
        for table in filter(lambda table: table.rows, self._tables()):
            rows = [table.headings, *table.rows]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += [f"{table.title}:", *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        parts = [f"<p>{escape(sentence)}</p>" for sentence in self._sentences()]
        for table in filter(lambda table: table.rows, self._tables()):
            rows = _html_row("th", table.headings) + "".join(_html_row("td", row) for row in table.rows)
            parts.append(f"<table><caption>{table.title}</caption>{rows}</table>")
        return f"<div>{''.join(parts)}</div>"


def _html_row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _output_table(outputs: Iterable[OutputError]) -> _Table:
    rows = [
        (
            o.name,
            f"{o.sqnr_db:.1f} dB",
            f"{o.cosine:.5f}",
            "" if o.top1_agreement is None else f"{o.top1_agreement:.1f}%",
        )
        for o in outputs
    ]
    return _Table("Error", ("Output", "SQNR", "Cosine", "Top-1 agreement"), rows)


@dataclass(frozen=True, kw_only=True)
class QuantizeReport(_Shown):
    """What the job did. `outputs` is empty where error was not measured."""

    acceptable: bool
    samples: int
    measured_samples: int
    float_bytes: int
    quantized_bytes: int
    opset: int
    outputs: list[OutputError]
    drop: float | None
    quantized_products: int
    quantized_tables: int
    integer_share: float | None
    speedup: float | None
    relaxed_nodes: list[RelaxedNode]
    float_nodes: list[FloatNode]
    integer_ports: list[IntegerPort]
    warnings: list[str]
    bits: dict[int, int]
    """From a job for a size: how many weights have each width."""
    unpacked_bytes: int | None
    resumed_layers: int

    def _sentences(self) -> list[str]:
        widths = [f"{bits} for {count / sum(self.bits.values()):.1%}" for bits, count in self.bits.items()]
        share = "" if self.integer_share is None else f"; {self.integer_share:.1%} of the multiply-adds are integer"
        return [
            *([] if self.acceptable else ["The model misses the quality bar."]),
            f"Size: {self.float_bytes:,} -> {self.quantized_bytes:,} bytes, at opset {self.opset}",
            *([f"Bits: {', '.join(widths)} of the weights"] if widths else []),
            f"Quantized layers: {self.quantized_products}; tables: {self.quantized_tables}{share}",
            f"Error was measured on {self.measured_samples} of {self.samples} samples."
            if self.outputs
            else "Error was not measured. Check it with qfuse.compare.",
            *(f"Warning: {sentence}" for sentence in self.warnings),
        ]

    def _tables(self) -> list[_Table]:
        relaxed = [
            (n.name, n.op, n.weights or n.activations or n.treatment, f"{n.gain_db:+.2f} dB")
            for n in self.relaxed_nodes
        ]
        groups: dict[tuple[str, str], list[str]] = {}
        for node in self.float_nodes:
            groups.setdefault((node.op, node.reason), []).append(node.name)
        floats = [(op, str(len(names)), names[0], reason) for (op, reason), names in groups.items()]
        ports = [(p.name, p.type, f"{p.scale:.9g}", str(p.zero_point)) for p in self.integer_ports]
        return [
            _output_table(self.outputs),
            _Table("Relaxed for accuracy", ("Node", "Op", "Given", "Gain"), relaxed),
            _Table("Left in float", ("Op", "Nodes", "First", "Reason"), floats),
            _Table("Integer inputs and outputs", ("Name", "Type", "Scale", "Zero point"), ports),
        ]


@dataclass(frozen=True, kw_only=True)
class QuantizeResult:
    model: Model
    report: QuantizeReport

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


@dataclass(frozen=True, kw_only=True)
class Comparison(_Shown):
    """A candidate against its reference. Top-1 accuracies are in percent; `layers` is in the order of execution."""

    verdict: str
    samples: int
    outputs: list[OutputError]
    reference_top1: float | None
    candidate_top1: float | None
    reference_perplexity: float | None
    candidate_perplexity: float | None
    layers: list[LayerError]
    warnings: list[str]
    _page: _native.Page = field(repr=False, compare=False)

    def save_html(self, path: PathLike) -> None:
        """Writes the full page, with charts and advice, as one file that needs no other."""
        _native.save_pages(os.fspath(path), [self._page])

    def _sentences(self) -> list[str]:
        sentences = [self.verdict]
        if self.reference_top1 is not None:
            sentences.append(f"Top-1 accuracy: {self.reference_top1:.1f}% -> {self.candidate_top1:.1f}%")
        if self.reference_perplexity is not None and self.candidate_perplexity is not None:
            sentences.append(f"Perplexity: {self.reference_perplexity:.2f} -> {self.candidate_perplexity:.2f}")
        return sentences + [f"Warning: {sentence}" for sentence in self.warnings]

    def _tables(self) -> list[_Table]:
        worst = sorted(self.layers, key=lambda layer: -layer.damage_percent)[:_LAYERS_SHOWN]
        rows = [(x.name, x.op, f"{x.alone_sqnr_db:.1f} dB", f"{x.damage_percent:.1f}%") for x in worst]
        return [_output_table(self.outputs), _Table("Worst layers", ("Layer", "Op", "Alone", "Damage"), rows)]

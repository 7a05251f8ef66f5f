"""A model as the Hugging Face hub lays it out, and what the jobs return for one."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field

from qfuse import _native
from qfuse._model import Model, PathLike
from qfuse._results import Comparison, QuantizeReport, _Shown, _Table

_native.set_default_python(sys.executable or "")


class Folder:
    """ONNX graphs beside their tokenizer and configuration, from a directory or "hf://OWNER/NAME"."""

    _handle: _native.Folder

    def __init__(self, source: Folder | PathLike) -> None:
        self._handle = source._handle if isinstance(source, Folder) else _native.Folder.open(os.fspath(source))

    @classmethod
    def _wrap(cls, handle: _native.Folder) -> Folder:
        folder = cls.__new__(cls)
        folder._handle = handle
        return folder

    @property
    def graph_files(self) -> list[str]:
        return self._handle.graph_files()

    def graph(self, file: str) -> Model:
        return Model._wrap(self._handle.graph(file))

    def save(self, path: PathLike, *, suffix: str = "", external_data: bool = False) -> None:
        """Writes the graphs and copies the other files, whole or not at all. `suffix` goes before ".onnx"."""
        self._handle.save(os.fspath(path), suffix, bool(external_data))

    def __repr__(self) -> str:
        return f"<qfuse.Folder {self.graph_files}>"


def is_folder(source: object) -> bool:
    return isinstance(source, Folder) or (
        isinstance(source, str | os.PathLike) and _native.is_folder(os.fspath(source))
    )


@dataclass(frozen=True, kw_only=True)
class GeneratedTexts:
    sample: str
    prompt: str
    reference: str
    candidate: str


@dataclass(frozen=True, kw_only=True)
class TaskError:
    """A generator has the first figures, and an embedding model the others. Shares are in percent."""

    verdict: str
    samples: int
    divergence: float | None = None
    equal_tokens: float | None = None
    texts: list[GeneratedTexts] = field(default_factory=list)
    mean_cosine: float | None = None
    least_cosine: float | None = None
    kept_neighbours: float | None = None

    def _sentences(self) -> list[str]:
        return [f"On {self.samples} samples: {self.verdict}"] if self.verdict else []


@dataclass(frozen=True, kw_only=True)
class FolderReport(_Shown):
    """`graphs` goes by the source's file. `skipped` are those that were quantized already."""

    acceptable: bool
    samples: int
    task: TaskError
    graphs: dict[str, QuantizeReport]
    skipped: list[str]
    warnings: list[str]

    def _sentences(self) -> list[str]:
        return [
            *([] if self.acceptable else ["The model misses the quality bar."]),
            *self.task._sentences(),
            *(f"Quantized already: {file}" for file in self.skipped),
            *(f"Warning: {sentence}" for sentence in self.warnings),
        ]

    def _tables(self) -> list[_Table]:
        rows = [(file, f"{each.float_bytes:,}", f"{each.quantized_bytes:,}") for file, each in self.graphs.items()]
        return [_Table("Bytes", ("Graph", "Float", "Quantized"), rows)]


@dataclass(frozen=True, kw_only=True)
class FolderResult:
    model: Folder
    report: FolderReport

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


@dataclass(frozen=True, kw_only=True)
class FolderComparison(_Shown):
    """`graphs` holds an encoder's comparison and its decoder's, or that of each graph that takes the samples."""

    task: TaskError
    graphs: list[Comparison]
    warnings: list[str]

    def save_html(self, path: PathLike) -> None:
        """Writes the full page, with the texts side by side, as one file that needs no other."""
        _native.save_pages(os.fspath(path), [graph._page for graph in self.graphs])

    def _sentences(self) -> list[str]:
        verdicts = [graph.verdict for graph in self.graphs]
        return [*self.task._sentences(), *verdicts, *(f"Warning: {sentence}" for sentence in self.warnings)]

    def _tables(self) -> list[_Table]:
        rows = [(each.prompt or each.sample, each.reference, each.candidate) for each in self.task.texts]
        return [_Table("Texts", ("Prompt", "Float", "Quantized"), rows)]

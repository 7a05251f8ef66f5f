"""Quantizes ONNX models, runs them, and measures what was lost."""

from qfuse import _native
from qfuse._errors import Error, InputError, QfuseWarning, UnsupportedError
from qfuse._folder import Folder, FolderComparison, FolderReport, FolderResult
from qfuse._jobs import Session, compare, quantize
from qfuse._model import Model, ModelLike
from qfuse._results import Comparison, QuantizeReport, QuantizeResult
from qfuse._statistics import Statistics, calibrate

__version__: str = _native.version()

__all__ = [
    "Comparison",
    "Error",
    "Folder",
    "FolderComparison",
    "FolderReport",
    "FolderResult",
    "InputError",
    "Model",
    "ModelLike",
    "QfuseWarning",
    "QuantizeReport",
    "QuantizeResult",
    "Session",
    "Statistics",
    "UnsupportedError",
    "calibrate",
    "compare",
    "quantize",
]

"""The exceptions, which the extension raises too, and the warning."""

import inspect
import warnings


class Error(Exception):
    """Base of the errors that are not qfuse's own fault. The message names the file, node or option."""


class InputError(Error, ValueError):
    """A model, data set, path or option is wrong."""


class UnsupportedError(Error, NotImplementedError):
    """The input is valid, but needs something that qfuse does not implement."""


class QfuseWarning(UserWarning):
    """The job went on, but not quite as it was asked to, or with a poor result."""


def warn(sentence: str) -> None:
    """Points at the nearest caller outside the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "qfuse":
        frame, level = frame.f_back, level + 1
    warnings.warn(sentence, QfuseWarning, stacklevel=level)

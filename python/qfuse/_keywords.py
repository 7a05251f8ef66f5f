"""The keywords that `quantize` has from the library's table of options."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from typing import Any, TypeVar

from qfuse import _native

Function = TypeVar("Function", bound=Callable[..., Any])

_ROWS = _native.quantize_keywords()
_EXAMPLES = {key: example for key, example, _, _ in _ROWS}


def _parameter(key: str, example: object) -> inspect.Parameter:
    if example == ():
        return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=(), annotation="Iterable[str]")
    kinds: dict[type, str] = {list: f"Literal{example}", dict: "Mapping[str, Sequence[int]]"}
    annotation = kinds.get(type(example), type(example).__name__) + " | None"
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def documented(function: Function) -> Function:
    """Shows help() and inspect.signature() each keyword, in place of **options."""
    signature = inspect.signature(function)
    model, data, *own, _ = signature.parameters.values()
    keywords = [_parameter(key, example) for key, example in _EXAMPLES.items()]
    vars(function)["__signature__"] = signature.replace(parameters=[model, data, *keywords, *own])
    lines = [f"{key} ({flag}): {sentence}".removesuffix(": ") for key, _, flag, sentence in _ROWS]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
    return function


def checked(options: dict[str, Any]) -> dict[str, Any]:
    """Refuses an unknown keyword as Python would, and makes a list of each rule's names."""
    for key, value in options.items():
        if key not in _EXAMPLES:
            raise TypeError(f"quantize() got an unexpected keyword argument {key!r}")
        if _EXAMPLES[key] == ():
            options[key] = [value] if isinstance(value, str) else list(value)
        elif isinstance(value, os.PathLike):
            options[key] = os.fspath(value)
    return options

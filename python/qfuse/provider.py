"""qfuse's kernels inside ONNX Runtime, as a plugin execution provider."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any

from qfuse._errors import UnsupportedError

__all__ = ["add_to", "get_ep_name", "get_library_path"]

_OLDEST_ONNXRUNTIME = (1, 23)
_ISA_ENTRY = "ep.qfuseexecutionprovider.isa"
_registering = threading.Lock()


def get_library_path() -> str:
    """The file for `onnxruntime.register_execution_provider_library`."""
    return str(Path(__file__).with_name("libqfuse_provider.so"))


def get_ep_name() -> str:
    """The provider's name among ONNX Runtime's devices."""
    return "QfuseExecutionProvider"


def add_to(options: Any = None, *, isa: str | None = None) -> Any:
    """Puts the provider into an `onnxruntime.SessionOptions`, or into a new one, and returns that."""
    import onnxruntime

    if tuple(int(part) for part in onnxruntime.__version__.split(".")[:2]) < _OLDEST_ONNXRUNTIME:
        oldest = ".".join(map(str, _OLDEST_ONNXRUNTIME))
        raise UnsupportedError(f"qfuse's plugin needs ONNX Runtime {oldest} or later, found {onnxruntime.__version__}")

    def devices() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == get_ep_name()][:1]

    with _registering:
        if not devices():
            onnxruntime.register_execution_provider_library(get_ep_name(), get_library_path())
    options = onnxruntime.SessionOptions() if options is None else options
    try:
        earlier = options.get_session_config_entry(_ISA_ENTRY)
    except RuntimeError:  # the provider is not in them yet
        options.add_provider_for_devices(devices(), {"isa": isa or "auto"})
    else:
        if isa not in (None, earlier):
            options.add_session_config_entry(_ISA_ENTRY, isa)
    return options

"""Runs files in ONNX Runtime with qfuse's execution provider."""

import functools
import json
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from harness import PROGRAM, ROOT

PLUGIN = PROGRAM.parents[1] / "lib/libqfuse_provider.so"
NAME = "QfuseExecutionProvider"
needs_plugin = pytest.mark.skipif(not PLUGIN.exists(), reason="this build has no plugin")


@functools.cache
def devices():
    ort.register_execution_provider_library("qfuse", str(PLUGIN))
    return [device for device in ort.get_ep_devices() if device.ep_name == NAME]


def link_provider_module(folder):
    """Makes `qfuse.provider` importable from there, without the extension, which serves one release of Python."""
    (folder / "qfuse").mkdir()
    for file in (PLUGIN, ROOT / "python/qfuse/provider.py", ROOT / "python/qfuse/_errors.py"):
        (folder / "qfuse" / file.name).symlink_to(file)


def plugged(path, threads=1, optimize=True, profile_in=None, **plugin_options):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.enable_profiling = profile_in is not None
    options.profile_file_prefix = str(Path(profile_in or "") / "profile")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_provider_for_devices(devices(), plugin_options)
    return ort.InferenceSession(str(path), options)


def run_plugged(path, samples, **options):
    session = plugged(path, **options)
    feeds = [dict(zip(samples, map(np.asarray, row), strict=True)) for row in zip(*samples.values(), strict=True)]
    results = [session.run(None, feed) for feed in feeds]
    return {output.name: np.stack([result[i] for result in results]) for i, output in enumerate(session.get_outputs())}


def steps_of(session):
    """Of a profiled session's runs: the op of each step that ONNX Runtime took itself, and "qfuse" for each of ours."""
    events = json.loads(Path(session.end_profiling()).read_text())
    kernels = [event["args"] for event in events if event["name"].endswith("_kernel_time")]
    return ["qfuse" if kernel["provider"] == NAME else kernel["op_name"] for kernel in kernels]

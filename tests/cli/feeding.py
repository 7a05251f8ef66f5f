"""Shows what the program feeds a model, by running one that returns its input."""

import numpy as np
import onnx
from harness import build, call


def save_identity(folder, declaration):
    path = folder / "identity.onnx"
    onnx.save(build(f"g ({declaration} x) => ({declaration} y) {{ y = Identity(x) }}"), path)
    return path


def run_identity(folder, declaration, data, *options):
    return call("run", save_identity(folder, declaration), "--data", data, "-o", folder / "fed.npz", *options)


def fed(folder, declaration, data, *options):
    """The samples on axis 0, and standard error."""
    done = run_identity(folder, declaration, data, *options)
    assert done.returncode == 0, done.stderr
    return np.load(folder / "fed.npz")["y"], done.stderr


def refusal(folder, declaration, data, *options):
    done = run_identity(folder, declaration, data, *options)
    assert done.returncode == 2, done.stderr
    assert not (folder / "fed.npz").exists()
    return done.stderr

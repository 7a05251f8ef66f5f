"""Installs the package into a clean environment, removes what it was built in, and runs the main job there.

usage: check_install.py [wheel | git]

`wheel` builds the working tree's files, and `git` gives pip the URL of the checked-out commit.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "examples/fashion_mnist"
LARGEST_WHEEL = 25e6

JOB = """
import qfuse
result = qfuse.quantize("model.onnx", "calib.npz", effort="fast", threads=1)
assert result.report.outputs[0].sqnr_db > 20, result.report
"""
FOLDER_JOB = """
import qfuse
result = qfuse.quantize("writer", "text.txt")
assert result.report.task.divergence < 0.01, result.report
"""
MAKE_FOLDER = """
import pathlib, sys
sys.path.insert(0, sys.argv[1])
import toy_folders as toy
toy.save_folder(pathlib.Path("writer"), {"model.onnx": toy.language_model()})
pathlib.Path("text.txt").write_text(" ".join(toy.sentences(200)))
"""
WITH_PEERS = """
import {}, {}, {}
import numpy
model = qfuse.quantize(onnx.load("model.onnx"), threads=1).model.to_onnx()
onnx.checker.check_model(model, full_check=True)
feed = dict(image=numpy.ones((1, 1, 28, 28), "float32"))
[theirs] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
[ours] = qfuse.Session(model).run(feed).values()
assert numpy.allclose(ours, theirs, atol=0.1)
import qfuse.provider
plugged = onnxruntime.InferenceSession(model.SerializeToString(), qfuse.provider.add_to())
assert plugged.get_providers()[0] == qfuse.provider.get_ep_name()
assert numpy.allclose(ours, plugged.run(None, feed)[0], atol=1e-3)
"""


def run(*words: str | Path, cwd: Path = ROOT) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    # With the developer's settings, the build shares ./dev's downloads and what ccache has kept.
    environment["SKBUILD_CMAKE_DEFINE"] = "QFUSE_WERROR=ON;QFUSE_TESTS=ON;QFUSE_BENCHMARKS=ON"
    environment.setdefault("CXX", "c++")
    return subprocess.run(words, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def build_wheel(python: Path, folder: Path) -> Path:
    with TemporaryDirectory() as copy:
        for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
            if (ROOT / name).is_file():
                (Path(copy) / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(ROOT / name, Path(copy) / name)
        run(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, copy)
    [wheel] = folder.glob("*.whl")
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB")
    if wheel.stat().st_size >= LARGEST_WHEEL:
        sys.exit("The wheel is too large.")
    return wheel


def check_libraries(environment: Path) -> None:
    [package] = environment.glob("lib/python*/site-packages/qfuse")
    for binary in (package / "bin/quantize-model", *package.glob("*.so")):
        for line in run("ldd", binary).splitlines():
            place = line.partition("=> ")[2]
            if place and not place.startswith((str(environment), "/lib", "/usr/lib")):
                sys.exit(f"{binary.name} needs a library from outside the wheel and the system: {line.strip()}")


def check_folders(environment: Path, folder: Path) -> None:
    python = environment / "bin/python"
    run(python, "-B", "-c", MAKE_FOLDER, ROOT / "tests/cli", cwd=folder)
    job = [str(environment / "bin/quantize-model"), "writer", "--data=text.txt", "-o", "int8", "--quiet"]
    if "qfuse[hub]" not in subprocess.run(job, cwd=folder, capture_output=True, text=True, check=False).stderr:
        sys.exit("Without the extra, quantize-model does not name it.")
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", "qfuse[hub]")
    run(*job, cwd=folder)
    run(python, "-c", FOLDER_JOB, cwd=folder)


def check(kind: str, folder: Path) -> None:
    environment = folder / "venv"
    python = environment / "bin/python"
    run(sys.executable, "-m", "venv", environment)
    commit = run("git", "rev-parse", "HEAD").strip()
    source = build_wheel(python, folder) if kind == "wheel" else f"git+{ROOT.as_uri()}@{commit}"
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", source)
    installed = {line.partition("==")[0] for line in run(python, "-m", "pip", "list", "--format=freeze").split()}
    if installed - {"pip", "setuptools"} != {"qfuse", "numpy"}:
        sys.exit(f"Expected only qfuse and NumPy, found {sorted(installed)}")
    check_libraries(environment)
    if not any(environment.glob("lib/python*/site-packages/qfuse-*/licenses/bundled/*onnx*/*")):
        sys.exit("The licences of the bundled libraries are missing.")

    for name in ("model.onnx", "calib.npz"):
        shutil.copy(EXAMPLE / name, folder)
    run(python, "-c", JOB, cwd=folder)
    run(environment / "bin/quantize-model", "model.onnx", "--data=calib.npz", "-o", "8.onnx", "--quiet", cwd=folder)
    if not (folder / "8.onnx").exists():
        sys.exit("quantize-model wrote no model.")
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", "onnx", "onnxruntime")
    for order in (("qfuse", "onnx", "onnxruntime"), ("onnxruntime", "onnx", "qfuse")):
        run(python, "-c", WITH_PEERS.format(*order), cwd=folder)
    check_folders(environment, folder)
    print(f"The {kind} install works.")


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["wheel"], ["git"]):
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch:
        check([*sys.argv, "wheel"][1], Path(scratch).resolve())

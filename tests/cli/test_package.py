"""The installed package, used from outside the checkout: the program, the examples and the manual's snippets."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import EXAMPLE, ROOT, ops_in, ort_session

pytestmark = pytest.mark.full

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "qfuse"
ONNXRUNTIME = "onnxruntime-cpp==1.24.2"
SNIPPETS = [
    pytest.param(language, code, id=f"{language}-{index}")
    for index, (language, code) in enumerate(
        re.findall(r"```(cpp|c)\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)
    )
]


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=900, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it was installed."""
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", ROOT / "build/release", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.glob("**/libqfuse.so")).parent


@pytest.fixture
def folder(tmp_path):
    for name in ("model.onnx", "calib.npz", "test.npz"):
        shutil.copy(EXAMPLE / name, tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    onnxruntime = CACHE / ONNXRUNTIME.replace("==", "-")
    if not (onnxruntime / "complete").exists():
        run(sys.executable, ROOT / "cmake/fetch_packages.py", onnxruntime, ONNXRUNTIME)
        (onnxruntime / "complete").touch()
    source = shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("examples") / "source")
    built = source.with_name("built")
    run("cmake", "-S", source, "-B", built, f"-DCMAKE_PREFIX_PATH={prefix};{onnxruntime}")
    run("cmake", "--build", built)
    return built


def test_nothing_comes_from_the_checkout_or_the_downloads(prefix, libraries):
    for binary in (prefix / "bin/quantize-model", *libraries.glob("libqfuse*.so")):
        loaded = run("ldd", binary) + run("readelf", "--dynamic", binary)
        assert [word for word in (f"{ROOT}/", f"{CACHE}/", "not found") if word in loaded] == []
    for file in (*libraries.glob("cmake/qfuse/*"), *libraries.glob("pkgconfig/*")):
        assert [word for word in (f"{ROOT}/", f"{CACHE}/") if word in file.read_text()] == []


def test_the_program_runs_the_manuals_commands(prefix, folder):
    commands = re.search(r"```sh\n(.*?)```", (ROOT / "docs/calibration.md").read_text(), re.DOTALL)[1].splitlines()
    for command in [*commands, "quantize-model model.onnx --data calib.npz -o main.onnx"]:
        run(*shlex.split(command), cwd=folder, env={"PATH": str(prefix / "bin")})
    for name in ("int8.onnx", "main.onnx"):
        onnx.checker.check_model(folder / name, full_check=True)
        assert ops_in(folder / name)["QuantizeLinear"] > 0


def test_only_public_names_are_exported(prefix, libraries):
    public = set(re.findall(r"\w+", "".join(header.read_text() for header in prefix.glob("include/qfuse/*.h"))))
    for name in ("libqfuse.so", "libqfuse-kernels.so"):
        for line in run("nm", "--dynamic", "--defined-only", "--demangle", libraries / name).splitlines():
            symbol = re.sub(r"^\w+ \w (typeinfo for |typeinfo name for |vtable for )?|\[abi:\w+\]", "", line)
            assert symbol.startswith("qfuse"), symbol
            assert set(re.findall(r"qfuse::(\w+)", symbol)) <= public, symbol
            assert not re.search(r"qfuse::(ir|io|qdq|kernels|runtime|job|calibrate|metrics)::", symbol), symbol


def test_all_that_the_program_and_the_c_header_need_is_exported(prefix, libraries):
    exported = set(run("nm", "--dynamic", "--defined-only", "--just-symbols", libraries / "libqfuse.so").split())
    objects = (ROOT / "build/release/tools").glob("**/*.o")
    # The table of options is private to our own front ends, which link it statically.
    needed = set(re.findall(r"_ZNK?5qfuse(?!3cli|7options)\w+", run("nm", "--undefined-only", *objects)))
    declared = set(re.findall(r"(qfuse_\w+)\(", (prefix / "include/qfuse/c_api.h").read_text()))
    assert needed
    assert (needed | declared) - exported == set()


def test_a_project_without_cxx_finds_the_package(prefix, tmp_path):
    shutil.copy(ROOT / "examples/c_program/quantize.c", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.21)
        project(app C)
        find_package(qfuse REQUIRED)
        add_executable(app quantize.c)
        target_link_libraries(app qfuse::qfuse)""")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "built", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "built")
    assert "libqfuse.so" in run("ldd", tmp_path / "built/app")


def test_the_c_program(examples, folder):
    printed = run(examples / "c-program", "model.onnx", "calib.npz", "test.npz", "int8.onnx", cwd=folder)
    assert float(re.search(r"test: logits keeps (\S+) dB", printed)[1]) > 20
    assert ops_in(folder / "int8.onnx")["QLinearConv"] > 0


def test_the_tiny_engine_needs_no_onnx(examples):
    assert run(examples / "tiny-engine").split() == ["horizontal", "vertical"]
    assert not re.search("libonnx|libprotobuf", run("ldd", examples / "tiny-engine"))


def test_onnx_runtime_calibrates_a_custom_op(examples, tmp_path):
    run(sys.executable, ROOT / "examples/onnxruntime_host/make_model.py", tmp_path / "custom.onnx")
    printed = run(examples / "onnxruntime-host", "custom.onnx", "int8.onnx", cwd=tmp_path)
    products, decibels = re.fullmatch(r"(\d+) layers quantized, (\S+) dB\n", printed).groups()
    assert int(products) == 3
    assert 25 < float(decibels) < 60
    assert ops_in(tmp_path / "int8.onnx")["Squash"] == 1


def test_a_cxx_program_loads_the_plugin(examples, prefix, folder):
    run(prefix / "bin/quantize-model", "model.onnx", "--data=calib.npz", "--target=qfuse", "-o", "8.onnx", cwd=folder)
    found = np.array(run(examples / "with-plugin", folder / "8.onnx").split(), float)
    [expected] = ort_session(folder / "8.onnx").run(None, {"image": np.ones((1, 1, 28, 28), np.float32)})
    assert np.allclose(found, expected[0], atol=0.1)


@pytest.mark.parametrize(("language", "code"), SNIPPETS)
def test_a_snippet_runs(libraries, folder, language, code):
    package = "qfuse-kernels" if "qfuse/kernels.h" in code else "qfuse"
    environment = os.environ | {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", package, env=environment))
    compiler = ["cc", "-std=c99"] if language == "c" else ["c++", "-std=c++20"]
    (folder / f"app.{language}").write_text(code)
    run(*compiler, "-Wall", "-Wpedantic", "-Werror", f"app.{language}", *flags, f"-Wl,-rpath,{libraries}", cwd=folder)
    run(folder / "a.out", cwd=folder)

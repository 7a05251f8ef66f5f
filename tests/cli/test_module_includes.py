"""The build's check that a module includes only what it links."""

import shutil
import subprocess

import pytest
from harness import ROOT


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is missing")
@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ('#include "core/low.h"', True),
        ('#include "ir/own.h"  // its own; and so fine', True),
        ("#include <fmt/format.h>", True),
        ('// #include "runtime/high.h"', True),
        ('#include "runtime/high.h"', False),
        ("#  include <runtime/high.h>", False),
        ('#include "../runtime/high.h"', False),
    ],
)
def test_includes(tmp_path, line, allowed):
    for name in ["core/low.h", "ir/own.h", "runtime/high.h"]:
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "ir/user.cpp").write_text(f"{line}\n")
    settings = [f"-DROOT={tmp_path}", "-DMODULE=ir", "-DALLOWED=ir,core"]
    command = ["cmake", *settings, "-P", ROOT / "cmake/CheckIncludes.cmake"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode == 0) == allowed, done.stderr
    assert allowed or "user.cpp" in done.stderr

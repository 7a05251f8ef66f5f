"""scikit-build-core's backend, followed by auditwheel, so that a wheel from any `pip install` carries its libraries.

auditwheel gives each library a name of its own, which keeps it apart from those that onnx and torch bring.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bundled_licences import add_licences
from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    with TemporaryDirectory() as scratch:
        bare = Path(scratch) / build.build_wheel(scratch, config_settings)
        add_licences(bare, Path((config_settings or {}).get("build-dir", "build/wheel")))
        repaired = Path(scratch) / "repaired"
        subprocess.run([sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", repaired, bare], check=True)
        [wheel] = repaired.iterdir()
        shutil.move(wheel, Path(wheel_directory) / wheel.name)
        return wheel.name

"""Install pinned conda-forge packages into a folder, without conda and without root.

usage: fetch_packages.py PREFIX SPEC...
"""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

INSTALLER = "py-rattler==0.30.0"


def fetch_installer(folder: Path) -> None:
    python = Path(sys.executable)
    if subprocess.run([python, "-m", "pip", "--version"], capture_output=True, check=False).returncode:
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        python = folder / "venv/bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--target", folder / "site", INSTALLER], check=True)
    sys.path.insert(0, str(folder / "site"))


async def install(prefix: Path, specs: list[str]) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)


def main(prefix: Path, specs: list[str]) -> int:
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted run left behind
    with tempfile.TemporaryDirectory() as scratch:
        try:
            fetch_installer(Path(scratch))
        except subprocess.CalledProcessError:
            print(f"pip could not install {INSTALLER} from PyPI.", file=sys.stderr)
            return 1
        try:
            asyncio.run(install(prefix, specs))
        except Exception as error:  # rattler's exceptions share no base class
            print(f"conda-forge could not be reached, or lacks a package: {error}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))

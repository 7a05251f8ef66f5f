"""Puts the licences of what a wheel bundles into that wheel."""

import json
import re
import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path
from zipfile import ZipFile


def downloaded(prefix: Path) -> dict[str, bytes]:
    """Of every package there, since headers that were compiled in count too."""
    files = {}
    for record in (json.loads(path.read_text()) for path in sorted(prefix.glob("conda-meta/*.json"))):
        name = record["name"]
        files[f"{name}/ABOUT"] = f"{name} {record['version']}, from conda-forge: {record.get('license')}\n".encode()
        folder = Path(record.get("extracted_package_dir", prefix)) / "info/licenses"
        files |= {f"{name}/{p.relative_to(folder)}": p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    return files


def installed(libraries: list[Path]) -> dict[str, bytes]:
    """Of the system's libraries, where its packages are Debian's."""
    if not shutil.which("dpkg-query"):
        return {}
    names = [f"*/{library.name}" for library in libraries]
    owners = subprocess.run(["dpkg-query", "--search", *names], capture_output=True, text=True, check=False).stdout
    paths = {Path("/usr/share/doc", line.partition(":")[0], "copyright") for line in owners.splitlines()}
    return {f"{path.parent.name}/copyright": path.read_bytes() for path in paths if path.exists()}


def add_licences(wheel: Path, build_folder: Path) -> None:
    """auditwheel, which runs afterwards, lists them in the wheel's record."""
    [program] = build_folder.glob("bin/quantize-model")
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    libraries = [Path(path).resolve() for path in re.findall(r"=> (/.*) \(0x", listing)]
    prefixes = {path.parents[1] for path in libraries if (path.parents[1] / "conda-meta").is_dir()}
    files = installed([path for path in libraries if path.parents[1] not in prefixes])
    for prefix in prefixes:
        files |= downloaded(prefix)
    for path in distribution("nanobind").files or []:
        if path.name.startswith("LICENSE"):
            files[f"nanobind/{path.name}"] = path.read_binary()
    with ZipFile(wheel, "a") as archive:
        [metadata] = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
        for name, content in sorted(files.items()):
            archive.writestr(f"{Path(metadata).parent}/licenses/bundled/{name}", content)

"""Find a local build of a compiler from the path that the user gives."""

import hashlib
import importlib.machinery
import sys
from pathlib import Path
from typing import NamedTuple

from qdlab.errors import QdlabError


class Package(NamedTuple):
    """A compiler as Python installs it."""

    title: str
    example: str
    """A release's number."""
    marker: str
    """A file that only its folder has."""
    extension: str
    """Its native module, without the suffix."""

    @property
    def name(self) -> str:
        """Of its module, its distribution and the option that chooses a release."""
        return self.title.lower()


class Build(NamedTuple):
    path: Path
    """A wheel, or the package's folder."""
    key: str
    """Changes with every rebuild, so that a warm process never serves the build before."""


def find(package: Package, given: str) -> Build:
    path, name = Path(given).expanduser().resolve(), package.name
    if path.is_file() and path.name.startswith(f"{name}-") and path.suffix == ".whl":
        return _build(path, [path])
    if not path.is_dir():
        takes = f"a release such as {package.example}, or the folder or wheel of a local build"
        raise QdlabError(f"--{name} takes {takes}, not {given!r}.")
    # Where it lies in a folder of packages, a checkout and an environment.
    patterns = (name, f"python/{name}", f"lib/python3*/site-packages/{name}")
    candidates = [path, *(found for pattern in patterns for found in path.glob(pattern))]
    folders = [folder for folder in candidates if (folder / package.marker).is_file()]
    if not folders:
        raise QdlabError(f"{given} holds no build of {package.title}: there is no package `{name}` in it.")
    for folder in folders:
        if any((folder / f"{package.extension}{each}").exists() for each in importlib.machinery.EXTENSION_SUFFIXES):
            files = [file for file in folder.rglob("*") if file.suffix in (".py", ".so", ".bc") and file.exists()]
            return _build(folder, files)
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    lack = f"it has no `{package.extension}` for it"
    raise QdlabError(f"The {package.title} in {given} is not built for {python}: {lack}.")


def _build(path: Path, files: list[Path]) -> Build:
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]
    return Build(path, f"local-{hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]}")

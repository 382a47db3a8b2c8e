"""Find a local build of Quadrants from the path that the user gives."""

import hashlib
import importlib.machinery
import sys
from pathlib import Path
from typing import Final, NamedTuple

from qdlab.errors import QdlabError

_PACKAGE_IN: Final = ("quadrants", "python/quadrants", "lib/python3*/site-packages/quadrants")
"""Where it lies in a folder of packages, a checkout and an environment."""
_EXTENSION: Final = "_lib/core/quadrants_python"


class Build(NamedTuple):
    path: Path
    """A wheel, or the package's folder."""
    key: str
    """Changes with every rebuild, so that a warm process never serves the build before."""


def find(given: str) -> Build:
    path = Path(given).expanduser().resolve()
    if path.is_file() and path.name.startswith("quadrants-") and path.suffix == ".whl":
        return _build(path, [path])
    if not path.is_dir():
        raise QdlabError(
            f"--quadrants takes a release such as 1.6.0, or the folder or wheel of a local build, not {given!r}."
        )
    folders = [path, *(found for pattern in _PACKAGE_IN for found in path.glob(pattern))]
    packages = [folder for folder in folders if (folder / "lang" / "__init__.py").is_file()]
    if not packages:
        raise QdlabError(f"{given} holds no build of Quadrants: there is no package `quadrants` in it.")
    for package in packages:
        if any((package / f"{_EXTENSION}{suffix}").exists() for suffix in importlib.machinery.EXTENSION_SUFFIXES):
            files = [file for file in package.rglob("*") if file.suffix in (".py", ".so", ".bc") and file.exists()]
            return _build(package, files)
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    raise QdlabError(f"The Quadrants in {given} is not built for {python}: it has no `{_EXTENSION}` for it.")


def _build(path: Path, files: list[Path]) -> Build:
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]
    return Build(path, f"local-{hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]}")

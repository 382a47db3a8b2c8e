"""The releases of Triton."""

import os
from functools import partial
from typing import Final

from packaging.version import Version

from qdlab.compilers.python import releases
from qdlab.compilers.python.builds import Package
from qdlab.compilers.python.releases import LOCAL as LOCAL
from qdlab.compilers.python.releases import is_local as is_local
from qdlab.errors import QdlabError
from qdlab.observer import Progress

OPTION: Final = "triton"
OLDEST: Final = "3.5"
NEWEST_TESTED: Final = "3.9.0"
INSTALL: Final = "pip install 'qdlab[triton]'"
_PACKAGE: Final = Package("Triton", NEWEST_TESTED, marker="language/__init__.py", extension="_C/libtriton")

installed = partial(releases.installed, _PACKAGE)
cached = partial(releases.cached, _PACKAGE)
cached_bytes = partial(releases.cached_bytes, _PACKAGE)
_local_builds: Final[list[str | None]] = []
"""Those that this process has used. A trace does not say where one lies."""


def _is_too_old(version: str) -> bool:
    return Version(version) < Version(OLDEST)


def folder_for(choice: str | os.PathLike[str] | None, progress: Progress) -> str | None:
    """The folder to put first on the path, or None for the installed release."""
    version = installed() if choice is None else str(choice)
    if version is None:
        raise QdlabError(f"Triton is not installed; run: {INSTALL}")
    if not is_local(choice) and _is_too_old(version):
        raise QdlabError(f"qdlab follows Triton from {OLDEST} on, and not {version}; choose a release with --triton.")
    folder = releases.folder_for(_PACKAGE, choice, progress)
    if is_local(choice):
        _local_builds.append(folder)
    return folder


def folder_of(version: str, choice: str | os.PathLike[str] | None = None) -> str | None:
    """For the release that a trace was made with, unless there is another `choice`."""
    if choice is None and is_local(version):
        if not _local_builds:
            raise QdlabError(f"This trace was made with Triton {version}; explore its program with --triton PATH.")
        return _local_builds[-1]
    return folder_for(choice or version, lambda _text: None)


def finals(progress: Progress) -> tuple[list[str], bool]:
    found, is_online = releases.finals(_PACKAGE, progress)
    return [each for each in found if not _is_too_old(each)], is_online


def described(version: str, choice: object) -> str:
    """A trace's `version`."""
    return version + LOCAL if is_local(choice) else version


def caveat(version: str) -> str:
    return releases.caveat(_PACKAGE, version, NEWEST_TESTED)

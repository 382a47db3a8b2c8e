"""Which release of a compiler a run uses: the installed one, another fetched once into a cache, or a local build."""

import contextlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

from packaging.version import InvalidVersion, Version

from qdlab import cache
from qdlab.compilers.python import builds
from qdlab.compilers.python.builds import Package
from qdlab.errors import QdlabError
from qdlab.observer import Download, Progress

LOCAL: Final = " (local build)"
"""Follows the version of one."""
_LONGEST_FETCH: Final = 900
_PYTHON: Final = f"Python {sys.version_info.major}.{sys.version_info.minor}"


def _for_this_python() -> Path:
    return cache.folder() / sys.implementation.cache_tag


def _version(choice: object) -> Version | None:
    try:
        return None if isinstance(choice, os.PathLike) else Version(str(choice))
    except InvalidVersion:
        return None


def is_local(choice: object) -> bool:
    """Whether the value of the option is a path."""
    return choice is not None and _version(choice) is None


def number(version: str) -> Version:
    """Of a trace's `version`."""
    return Version(version.removesuffix(LOCAL))


def installed(package: Package) -> str | None:
    try:
        return importlib.metadata.version(package.name)
    except importlib.metadata.PackageNotFoundError:
        return None


def caveat(package: Package, version: str, newest_tested: str) -> str:
    """What every verdict from that release has to add."""
    if Version(number(version).public) <= Version(newest_tested):
        return ""
    release = f"{package.title} {number(version)}"
    return f"{release} is newer than any release that this qdlab was tested with ({newest_tested})."


def folder_for(package: Package, choice: str | os.PathLike[str] | None, progress: Progress) -> str | None:
    """The folder to put first on the worker's path, or None for the installed release."""
    if choice is None:
        return None
    if (version := _version(choice)) is None:
        build = builds.find(package, str(choice))
        return _made_once(build.key, lambda draft: _install(package, build.path, draft, progress))
    if version == _version(installed(package)):
        return None
    return _made_once(f"{package.name}-{version}", lambda draft: _fetch(package, version, draft, progress))


def _made_once(name: str, make: Callable[[Path], None]) -> str:
    """Make it beside its place and rename, so that a killed download leaves nothing that looks whole."""
    folder = _for_this_python() / name
    if folder.is_dir():
        return str(folder)

    import filelock

    draft = Path(f"{folder}.partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
                try:
                    make(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise QdlabError(f"Cannot write to {folder.parent}: {error.strerror}; set QDLAB_CACHE.") from None
    return str(folder)


def _folders(package: Package) -> list[Path]:
    return list(_for_this_python().glob(f"{package.name}-*[0-9]"))


def cached(package: Package) -> list[str]:
    return sorted((folder.name.removeprefix(f"{package.name}-") for folder in _folders(package)), key=number)


def cached_bytes(package: Package) -> int:
    return sum(file.lstat().st_size for folder in _folders(package) for file in folder.rglob("*"))


def finals(package: Package, progress: Progress) -> tuple[list[str], bool]:
    """The final releases that this Python can install, oldest first, and whether the package index was reached.

    uv cannot list versions, so it is asked for the newest below each in turn. That way it uses the user's own index.
    """
    import uv

    command = [uv.find_uv_bin(), "pip", "compile", "-", "--quiet", "--no-deps", "--only-binary=:all:", "--no-header"]
    command += ["--no-annotate", "--prerelease=disallow", "--python", sys.executable]
    listed = _for_this_python() / f"{package.name}-releases.txt"
    known = listed.read_text().split() if listed.exists() else []
    found: list[str] = []
    while not found or found[-1] not in known:
        progress(f"Listing the releases of {package.title}: {len(found)} so far")
        wanted = f"{package.name}<{found[-1]}" if found else package.name
        answer = subprocess.run(command, input=wanted, capture_output=True, text=True, check=False)
        if not (version := re.search(rf"^{package.name}==([\d.]+)$", answer.stdout, re.MULTILINE)):
            if not found or "No solution found" not in answer.stderr or "network" in answer.stderr:
                here = {installed(package) or "", *cached(package), *known}
                return sorted((each for each in here if re.fullmatch(r"[\d.]+", each)), key=number), False
            break
        found.append(version[1])
    everything = sorted({*known, *found}, key=number)
    with contextlib.suppress(OSError):
        listed.parent.mkdir(parents=True, exist_ok=True)
        (draft := listed.with_suffix(f".{os.getpid()}")).write_text("\n".join(everything))
        draft.replace(listed)
    return everything, True


def _fetch(package: Package, version: Version, folder: Path, progress: Progress) -> None:
    title, started = package.title, time.monotonic()

    def tick() -> None:
        progress(Download(f"Fetching {title} {version} ({time.monotonic() - started:.0f} s)"))

    refusal = _uv_install(f"{package.name}=={version}", folder, tick)
    if refusal is None:
        return
    if "No solution found" in refusal and "offline" not in refusal and "network" not in refusal:
        others = ", ".join(finals(package, progress)[0])
        raise QdlabError(f"{title} has no wheel of {version} for {_PYTHON} on this platform; it has {others}.")
    raise QdlabError(f"{title} {version} is not in the cache and could not be fetched; check the network connection.")


def _install(package: Package, build: Path, folder: Path, progress: Progress) -> None:
    """A package is linked to, and not its parent, whose other packages would stand in for ours."""
    if build.is_dir():
        folder.mkdir()
        (folder / package.name).symlink_to(build)
    elif (refusal := _uv_install(str(build), folder, lambda: progress(f"Unpacking {build.name}"))) is not None:
        raise QdlabError(f"{build.name} cannot be installed for {_PYTHON} ({refusal[:300]}).")


def _uv_install(requirement: str, folder: Path, tick: Callable[[], None]) -> str | None:
    """None, or what uv has against it."""
    import uv

    command = [uv.find_uv_bin(), "pip", "install", "--quiet", "--color=never", "--no-deps", "--only-binary=:all:"]
    command += ["--compile-bytecode", "--python", sys.executable, "--target", str(folder), requirement]
    deadline = time.monotonic() + _LONGEST_FETCH
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        try:
            while time.monotonic() < deadline:
                tick()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output = child.communicate(timeout=0.2)[0].decode(errors="replace")
                    return " ".join(output.split()) if child.returncode else None
        finally:
            child.kill()
    return f"it took more than {_LONGEST_FETCH} s"

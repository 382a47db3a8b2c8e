"""Other releases of Quadrants, each fetched once into a cache."""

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

from qdlab.errors import QdlabError

_VERSION: Final = re.compile(r"\d+(\.\d+){1,3}((a|b|rc|\.post|\.dev)\d+)*")
_LONGEST_FETCH: Final = 900


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("QDLAB_CACHE") or platformdirs.user_cache_path("qdlab"))


def folder_for(version: str | None, progress: Callable[[str], None]) -> str | None:
    """The folder to put first on the worker's path, or None for the installed release."""
    if version is None:
        return None
    version = str(version).removeprefix("v")
    if not _VERSION.fullmatch(version):
        raise QdlabError(f"--quadrants takes a release such as 1.3.0, not {version!r}.")
    if version == importlib.metadata.version("quadrants"):
        return None
    folder = cache_folder() / sys.implementation.cache_tag / f"quadrants-{version}"
    if not folder.is_dir():
        import filelock

        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{folder}.lock"):
                if not folder.is_dir():
                    _fetch(version, folder, progress)
        except OSError as error:
            raise QdlabError(f"Cannot write to {folder.parent}: {error.strerror}; set QDLAB_CACHE.") from None
    return str(folder)


def cached() -> list[Path]:
    return list((cache_folder() / sys.implementation.cache_tag).glob("quadrants-*[0-9]"))


def number(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def finals(progress: Callable[[str], None]) -> tuple[list[str], bool]:
    """The final releases that this Python can install, oldest first, and whether the package index was reached.

    uv cannot list versions, so it is asked for the newest below each in turn. That way it uses the user's own index.
    """
    import uv

    command = [uv.find_uv_bin(), "pip", "compile", "-", "--quiet", "--no-deps", "--only-binary=:all:", "--no-header"]
    command += ["--no-annotate", "--prerelease=disallow", "--python", sys.executable]
    cache = cache_folder() / sys.implementation.cache_tag
    listed = cache / "releases.txt"
    known = listed.read_text().split() if listed.exists() else []
    found: list[str] = []
    while not found or found[-1] not in known:
        progress(f"Listing Quadrants' releases: {len(found)} so far")
        wanted = f"quadrants<{found[-1]}" if found else "quadrants"
        answer = subprocess.run(command, input=wanted, capture_output=True, text=True, check=False)
        if not (version := re.search(r"^quadrants==([\d.]+)$", answer.stdout, re.MULTILINE)):
            if not found or "No solution found" not in answer.stderr or "network" in answer.stderr:
                fetched = [folder.name.removeprefix("quadrants-") for folder in cached()]
                here = {importlib.metadata.version("quadrants"), *fetched, *known}
                return sorted((each for each in here if re.fullmatch(r"[\d.]+", each)), key=number), False
            break
        found.append(version[1])
    everything = sorted({*known, *found}, key=number)
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        (draft := cache / f"releases.{os.getpid()}").write_text("\n".join(everything))
        draft.replace(listed)
    return everything, True


def _fetch(version: str, folder: Path, progress: Callable[[str], None]) -> None:
    """Install beside the folder and rename, so that a killed download leaves nothing that looks whole."""
    import uv

    draft = Path(f"{folder}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    command = [uv.find_uv_bin(), "pip", "install", "--quiet", "--color=never", "--no-deps", "--only-binary=:all:"]
    command += ["--compile-bytecode", "--python", sys.executable, "--target", str(draft), f"quadrants=={version}"]
    deadline = time.monotonic() + _LONGEST_FETCH
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as fetch:
        try:
            output = None
            while output is None and time.monotonic() < deadline:
                progress(f"Fetching Quadrants {version}")
                try:
                    output = fetch.communicate(timeout=0.2)[0].decode(errors="replace")
                except subprocess.TimeoutExpired:
                    continue
            if fetch.returncode == 0:
                draft.rename(folder)
                return
        finally:
            fetch.kill()
            shutil.rmtree(draft, ignore_errors=True)
    said = " ".join((output or "").split())
    if "No solution found" in said and "offline" not in said and "network" not in said:
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise QdlabError(f"Quadrants has no release {version} for Python {python} on this platform.")
    raise QdlabError(f"Quadrants {version} is not in the cache and could not be fetched; check the network connection.")

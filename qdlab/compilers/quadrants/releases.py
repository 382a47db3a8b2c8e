"""Other releases of Quadrants, each fetched once into a cache."""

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

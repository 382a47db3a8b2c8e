"""Find the `opt` that is to run a pipeline."""

import functools
import os
import re
import shutil
import subprocess
from typing import Final, NamedTuple

from qdlab.errors import QdlabError

_SECONDS: Final = 60
_NAMES: Final = ("opt", *(f"opt-{major}" for major in range(40, 12, -1)))
HOW_TO_GET: Final = (
    "install LLVM's `opt` (apt install llvm, brew install llvm or conda install llvm-tools), or name one with --opt"
)


class Found(NamedTuple):
    path: str
    version: str

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])


def _answer(path: str, flag: str) -> str:
    try:
        done = subprocess.run([path, flag], capture_output=True, timeout=_SECONDS, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return (done.stdout + done.stderr).decode(errors="replace")


@functools.cache
def _version(path: str, _modified: float) -> str | None:
    found = re.search(r"LLVM version (\d+\.[\w.+-]+)", _answer(path, "--version"))
    return found and found[1]


def _at(name: str) -> Found | None:
    path = shutil.which(name)
    version = path and _version(os.path.abspath(path), os.path.getmtime(path))
    return Found(os.path.abspath(path), version) if path and version else None


def named(name: str) -> Found:
    if found := _at(name):
        return found
    fault = "does not answer --version as LLVM's opt does" if shutil.which(name) else "is not a program that can be run"
    raise QdlabError(f"--opt: {name} {fault}.")


def passes_of(path: str) -> list[str]:
    return re.findall(r"^  ([\w-]+)", _answer(path, "--print-passes"), re.MULTILINE)


def on_path() -> Found | None:
    """The newest, since it reads the IR of the older ones."""
    return max(filter(None, map(_at, _NAMES)), key=lambda found: found.major, default=None)

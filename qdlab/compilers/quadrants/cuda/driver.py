"""Build the compile-only `libcuda.so` for a release of Quadrants, once."""

import hashlib
import importlib.machinery
import mmap
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Final

from qdlab import cache

_SOURCE: Final = Path(__file__).with_name("driver.c")
_LONGEST_BUILD: Final = 60


class NoDriver(Exception):
    """The message says why, and what to do about it."""


def library(search_path: list[str]) -> Path:
    """For the Quadrants that is first on that path."""
    spec = importlib.machinery.PathFinder.find_spec("quadrants", search_path)
    binary = next(Path(spec.origin).parent.glob("_lib/core/*.so"), None) if spec and spec.origin else None
    if sys.platform != "linux" or binary is None:
        raise NoDriver("this build of Quadrants has no CUDA back end")
    source, stat = _SOURCE.read_text(), binary.stat()
    key = hashlib.sha256(f"{source}{binary}{stat.st_size}{stat.st_mtime_ns}".encode()).hexdigest()[:16]
    built = cache.folder() / f"compile-only-{key}.so"
    if not built.exists():
        others = sorted(_looked_up(binary) - set(re.findall(r"\bcu[A-Z]\w+", source)))
        _build(source + "".join(f"int {name}(void) {{ return SUCCESS; }}\n" for name in others), built)
    return built


def _looked_up(binary: Path) -> set[str]:
    with open(binary, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return {name.decode() for name in re.findall(rb"cu[A-Z][a-z]\w+(?=\0)", data)}


def _build(source: str, built: Path) -> None:
    named = shlex.split(os.environ.get("CC", ""))
    compiler = named or [found for name in ("cc", "gcc", "clang") if (found := shutil.which(name))][:1]
    if not compiler:
        raise NoDriver("the compile-only CUDA driver needs a C compiler; install gcc or clang")
    try:
        built.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built.parent) as folder:
            # Once it is loaded, its own name answers Quadrants' `dlopen("libcuda.so")`.
            flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so,-Bsymbolic", "-x", "c", "-", "-o", f"{folder}/driver"]
            done = subprocess.run(
                [*compiler, *flags], input=source, capture_output=True, text=True, timeout=_LONGEST_BUILD, check=False
            )
            if done.returncode:
                said = done.stderr.strip().partition("\n")[0] or f"exit status {done.returncode}"
                raise NoDriver(f"`{Path(compiler[0]).name}` could not build the compile-only CUDA driver ({said})")
            os.replace(f"{folder}/driver", built)
    except (OSError, subprocess.TimeoutExpired) as error:
        said = getattr(error, "strerror", None) or "it took too long"
        raise NoDriver(f"the compile-only CUDA driver could not be built ({said}); check CC and QDLAB_CACHE") from None

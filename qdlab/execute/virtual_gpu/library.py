"""Build the `libcuda.so` that passes each call on to Python, once for each program that looks names up in it."""

import hashlib
import mmap
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from qdlab import cache

_LONGEST_BUILD: Final = 60
_ARGUMENTS: Final = [f"a{at}" for at in range(11)]
"""No call has more, and none of them is a float."""
_OWN_CALLS: Final = ("cuEventDestroy_v2",)
"""qdlab's timing makes these, whether or not the program does."""


class NoDriver(Exception):
    """The message says why."""


def for_client(binary: Path) -> Path:
    stat = binary.stat()
    key = hashlib.sha256(f"{_source(_OWN_CALLS)}{binary}{stat.st_size}{stat.st_mtime_ns}".encode()).hexdigest()[:16]
    built = cache.folder() / f"libcuda-{key}.so"
    if not os.path.exists(built):
        _build(_source(sorted({*_looked_up(binary), *_OWN_CALLS})), built)
    return built


def _source(names: Sequence[str]) -> str:
    parameters, arguments = ", ".join(f"long {each}" for each in _ARGUMENTS), ", ".join(_ARGUMENTS)
    lines = [f'const char *qdlab_names = "{" ".join(names)}";', f"int (*qdlab_calls[{len(names)}])({parameters});"]
    lines += [f"int {name}({parameters}) {{ return qdlab_calls[{at}]({arguments}); }}" for at, name in enumerate(names)]
    return "\n".join(lines)


def _looked_up(binary: Path) -> set[str]:
    with open(binary, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return {name.decode() for name in re.findall(rb"cu[A-Z][a-z]\w+(?=\0)", data)}


def _build(source: str, built: Path) -> None:
    named = shlex.split(os.environ.get("CC", ""))
    compiler = named or [found for name in ("cc", "gcc", "clang") if (found := shutil.which(name))][:1]
    if not compiler:
        raise NoDriver("the virtual GPU's driver needs a C compiler; install gcc or clang")
    try:
        built.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built.parent) as folder:
            flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so", "-x", "c", "-", "-o", f"{folder}/driver"]
            done = subprocess.run(
                [*compiler, *flags], input=source, capture_output=True, text=True, timeout=_LONGEST_BUILD, check=False
            )
            if done.returncode:
                said = done.stderr.strip().partition("\n")[0] or f"exit status {done.returncode}"
                raise NoDriver(f"`{Path(compiler[0]).name}` could not build the virtual GPU's driver ({said})")
            os.replace(f"{folder}/driver", built)
    except (OSError, subprocess.TimeoutExpired) as error:
        said = getattr(error, "strerror", None) or "it took too long"
        raise NoDriver(f"the virtual GPU's driver could not be built ({said}); check CC and QDLAB_CACHE") from None

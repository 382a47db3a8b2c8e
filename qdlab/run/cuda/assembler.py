"""Run NVIDIA's `ptxas` and `nvdisasm`, which need no GPU."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Final, NamedTuple

from qdlab.run.cuda import cubin, ptx_text, sass

INSTALL: Final = "pip install 'qdlab[ptx]'"
_LONGEST: Final = 120
_VERSION: Final = re.compile(r"^([ \t]*\.version[ \t]+)[\d.]+", re.MULTILINE)
_KNOWN_VERSION: Final = re.compile(r"Unsupported \.version .*current version is '([\d.]+)'")
_USAGE: Final = re.compile(
    r"Function properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads\s+"
    r"ptxas info\s*: Used (\d+) registers(?:.*?(\d+) bytes smem)?"
)


class AssemblerError(Exception):
    """The message names the tool, and has its first complaint."""


class Usage(NamedTuple):
    """In bytes, but for the registers."""

    stack: int
    spill_stores: int
    spill_loads: int
    registers: int
    shared: int


class Assembled(NamedTuple):
    cubin: bytes
    usage: dict[str, Usage]
    seconds: float


def is_switched_off(tool: str) -> bool:
    return os.environ.get(f"QDLAB_{tool.upper()}") == ""


def find(tool: str) -> str | None:
    """`QDLAB_PTXAS` or `QDLAB_NVDISASM`, else NVIDIA's wheel, else a CUDA toolkit on the PATH."""
    chosen = os.environ.get(f"QDLAB_{tool.upper()}")
    if chosen is None:
        from cuda import pathfinder

        found = pathfinder.find_nvidia_binary_utility(tool) or shutil.which(tool)
    else:
        found = chosen and shutil.which(chosen)
    return os.path.abspath(found) if found else None


def _run(name: str, command: list[str], folder: str) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_LONGEST
        )
    except subprocess.TimeoutExpired:
        raise AssemblerError(f"`{name}` was stopped after {_LONGEST} s") from None
    except OSError as error:
        raise AssemblerError(f"`{name}` could not be started ({error.strerror})") from None
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if re.search("error|fatal", line)]
        said = " ".join(lines[0].removeprefix(name).split())[:300] if lines else f"exit status {done.returncode}"
        raise AssemblerError(f"`{name}` refuses it ({said})")
    return done


@functools.lru_cache(maxsize=32)
def assemble(ptxas: str, ptx: str, target: str) -> Assembled:
    """A compiler writes the newest `.version` that it knows, and seldom uses anything that came with it."""
    try:
        return _assemble(ptxas, ptx, target)
    except AssemblerError as error:
        if known := _KNOWN_VERSION.search(str(error)):
            with contextlib.suppress(AssemblerError):
                return _assemble(ptxas, _VERSION.sub(rf"\g<1>{known[1]}", ptx, count=1), target)
        raise


def _assemble(ptxas: str, ptx: str, target: str) -> Assembled:
    entries = ptx_text.entries(ptx)
    with tempfile.TemporaryDirectory(prefix="qdlab-") as folder:
        Path(folder, "module.ptx").write_text(ptx, "ascii", "replace")  # it refuses anything else, even in a comment
        keep_functions = [] if entries else ["--compile-only"]
        command = [ptxas, "-v", "-lineinfo", f"-arch={target}", *keep_functions, "module.ptx", "-o", "cubin"]
        start = time.perf_counter()
        said = _run("ptxas", command, folder)
        seconds = time.perf_counter() - start
        usage = {
            name: Usage(*(int(figure or 0) for figure in figures))
            for name, *figures in _USAGE.findall(said.stderr + said.stdout)
        }
        of_entries = {name: usage[name] for name in entries if name in usage}
        return Assembled(Path(folder, "cubin").read_bytes(), of_entries, seconds)


@functools.lru_cache(maxsize=32)
def disassemble(nvdisasm: str, binary: bytes) -> list[sass.Line]:
    with tempfile.TemporaryDirectory(prefix="qdlab-") as folder:
        Path(folder, "cubin").write_bytes(binary)
        command = [nvdisasm, "--print-code", "cubin"]
        try:
            listing = _run("nvdisasm", [*command, "--print-life-ranges", "--life-range-mode", "count"], folder).stdout
        except AssemblerError:  # it cannot follow every jump through a register
            listing = _run("nvdisasm", command, folder).stdout
    return sass.lines_of(listing, cubin.origins(binary))

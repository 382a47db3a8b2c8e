"""Where a worker is while it cannot answer: in which launch, and at which of the user's lines.

A kernel that spins holds Python's lock. So the worker keeps its launch in a mapped file, and `faulthandler`, which
needs no lock, writes its stack when it gets a signal.
"""

import contextlib
import faulthandler
import mmap
import os
import re
import runpy
import signal
import struct
import sysconfig
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Final, NamedTuple

_LAUNCH: Final = "launch"
_STACK: Final = "stack"
_NUMBERS: Final = struct.Struct("qq")
_ASK: Final = signal.SIGURG
"""Harmless to a process that has no handler for it."""
_LONGEST_ANSWER: Final = 1.0
_FRAME: Final = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_INSTALLED: Final = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))

Position = tuple[str, int]


class Running(NamedTuple):
    kernel: int
    launch: int


def is_library(file: str, package: str) -> bool:
    """Whether a frame is the compiler's or ours. `package` is the compiler's folder."""
    ours = f"{Path(__file__).parents[2]}{os.sep}"
    return file.startswith((package + os.sep, ours, runpy.__file__, "<frozen ", "<string>"))


def users_line(stack: Sequence[Position], package: str) -> Position | None:
    """The innermost frame of the user's own, or else of an installed package. The outermost comes first."""
    outside = [frame for frame in stack if not is_library(frame[0], package)]
    own = [frame for frame in outside if not frame[0].startswith(_INSTALLED)]
    return next(reversed(own or outside), None)


class Beacon:
    """The worker's side."""

    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, _LAUNCH), "w+b") as file:
            file.truncate(_NUMBERS.size)
            self._numbers = mmap.mmap(file.fileno(), _NUMBERS.size)
        faulthandler.register(_ASK, os.open(os.path.join(folder, _STACK), os.O_WRONLY | os.O_CREAT))

    @contextlib.contextmanager
    def launching(self, running: Running) -> Generator[None]:
        _NUMBERS.pack_into(self._numbers, 0, *running)
        try:
            yield
        finally:
            _NUMBERS.pack_into(self._numbers, 0, 0, 0)


def running(folder: Path) -> Running | None:
    with contextlib.suppress(FileNotFoundError, struct.error):
        found = Running(*_NUMBERS.unpack((folder / _LAUNCH).read_bytes()))
        return found if found.launch else None
    return None


def position(folder: Path, pid: int, package: str) -> Position | None:
    """For a worker that is about to be killed: reading the stack of a running thread may crash it."""
    dump, deadline = "", time.monotonic() + _LONGEST_ANSWER
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        (folder / _STACK).stat()
        os.kill(pid, _ASK)
        # The main thread comes last, and began in `python -c`.
        while 'File "<string>", line 1 in <module>' not in dump and time.monotonic() < deadline:
            time.sleep(0.005)
            dump = (folder / _STACK).read_text("ascii", "replace")
    threads = [_FRAME.findall(thread) for thread in dump.split("\n\n")]
    launching = [frames for frames in threads if any(function == "launch_kernel" for _, _, function in frames)]
    frames = (launching or threads)[-1]
    stack = [(_unescaped(file), int(line)) for file, line, _ in reversed(frames) if file != "<string>"]
    return users_line(stack, package)


def _unescaped(file: str) -> str:
    """`faulthandler` writes only ASCII."""
    return re.sub(r"\\(x\w{2}|u\w{4}|U\w{8})", lambda found: chr(int(found[1][1:], 16)), file)

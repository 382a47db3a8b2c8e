"""Keep a compile-only run from changing anything. It repeats a program that has already had its effects.

A file opened for writing is the null device, and the program goes on. Starting a process or opening a connection is
refused. Linux's Landlock, where the kernel has it, also stops what native libraries write by themselves.
"""

import builtins
import ctypes
import io
import os
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, Final

from qdlab.compilers.quadrants.worker.wrapping import wrap

_WRITING: Final = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGES: Final = (
    "mkdir", "rmdir", "remove", "unlink", "rename", "replace", "link", "symlink", "truncate", "chmod", "utime",
)  # fmt: skip
_REFUSED: Final = frozenset({
    "subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.kill", "os.killpg",
    "socket.connect", "socket.bind", "socket.sendto", "sqlite3.connect",
})  # fmt: skip
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE: Final = 1 << 1
_REMOVE_OR_MAKE: Final = 0x1FF0
_TRUNCATE: Final = 1 << 14
_NO_NEW_PRIVILEGES: Final = 38


def confine(folder: str) -> None:
    """Only `folder` may be written from here on."""
    inside = os.path.realpath(folder) + os.sep

    def is_free(path: Any) -> bool:
        return isinstance(path, int) or (os.path.realpath(os.fsdecode(path)) + os.sep).startswith(inside)

    def open_file(original: Callable[..., Any], file: Any, mode: str = "r", *rest: Any, **named: Any) -> Any:
        if set(mode).isdisjoint("wax+") or is_free(file):
            return original(file, mode, *rest, **named)
        return original(os.devnull, mode.replace("x", "w"), *rest, **named)

    def open_descriptor(original: Callable[..., Any], path: Any, flags: int, *rest: Any, **named: Any) -> Any:
        is_harmless = not flags & _WRITING or is_free(path)
        return original(path, flags, *rest, **named) if is_harmless else original(os.devnull, os.O_RDWR)

    def change(original: Callable[..., Any], *arguments: Any, **named: Any) -> None:
        paths: list[Any] = [
            each for each in (*arguments, *named.values()) if isinstance(each, str | bytes | os.PathLike)
        ]
        base = os.getcwd() if named.get("dir_fd") is None else f"/proc/self/fd/{named['dir_fd']}"
        if all(is_free(os.path.join(base, os.fsdecode(path))) for path in paths):
            original(*arguments, **named)

    def sleep(original: Callable[[float], None], seconds: float) -> None:
        original(min(seconds, 0.005))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        writes = event == "open" and arguments[2] & _WRITING and arguments[0] != os.devnull
        if event in _REFUSED or (writes and not is_free(arguments[0])):
            raise PermissionError(f"{event} is refused while compiling for CUDA")

    os.environ["TMPDIR"] = tempfile.tempdir = folder
    sys.dont_write_bytecode = True
    for owner in (builtins, io):
        wrap(owner, "open", open_file)
    wrap(os, "open", open_descriptor)
    for name in _CHANGES:
        wrap(os, name, change)
    wrap(time, "sleep", sleep)
    sys.addaudithook(audit)
    _landlock(folder)


def _landlock(folder: str) -> None:
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    version = libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)
    if version < 1:
        return
    writing = _WRITE_FILE | _TRUNCATE * (version >= 3)
    rules = libc.syscall(_CREATE_RULESET, struct.pack("=Q", writing | _REMOVE_OR_MAKE), ctypes.c_size_t(8), 0)
    for path, allowed in ((folder, writing | _REMOVE_OR_MAKE), (os.devnull, writing)):
        place = os.open(path, os.O_PATH)
        libc.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", allowed, place), 0)
        os.close(place)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    libc.syscall(_RESTRICT_SELF, rules, 0)
    os.close(rules)

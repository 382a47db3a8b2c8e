"""Quadrants' own modules. They are untyped, and their insides differ by release, so they are used as `Any`."""

import ctypes
import functools
import importlib
import importlib.metadata
import re
import signal
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any, Final

qd: Any = importlib.import_module("quadrants")
impl: Any = importlib.import_module("quadrants.lang.impl")
misc: Any = importlib.import_module("quadrants.lang.misc")
kernels: Any = importlib.import_module("quadrants.lang.kernel")
core: Any = importlib.import_module("quadrants._lib").core

VERSION: Final = importlib.metadata.version("quadrants")
RELEASE: Final = tuple(map(int, re.findall(r"\d+", VERSION)[:3]))
_LOG_LEVELS: Final = ("trace", "debug", "info", "warn", "error", "critical")
_libc: Final = ctypes.CDLL(None)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Have `wrapper(original, *arguments)` stand for a function or method, in the releases that have it."""
    original = getattr(owner, name, None)
    if original is not None:

        @functools.wraps(original)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(original, *arguments, **keywords)

        setattr(owner, name, wrapped)


@contextmanager
def configured(**options: object) -> Generator[Any]:
    config = impl.get_runtime().prog.config()
    before = {name: getattr(config, name) for name in options}
    for name, value in options.items():
        setattr(config, name, value)
    try:
        yield config
    finally:
        for name, value in before.items():
            setattr(config, name, value)


def log_level() -> str:
    return next((level for level in _LOG_LEVELS if core.logging_effective(level)), "critical")


def end_at_once_on_crashes() -> None:
    """Quadrants' own handlers call `exit`. From a kernel's thread, with torch loaded, that waits for ever."""
    for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL):
        _libc.signal(number, None)


def flush() -> None:
    """Python and C buffer their output apart, and a kernel's `print` is C's."""
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream is not None and not stream.closed:
            stream.flush()
    _libc.fflush(None)

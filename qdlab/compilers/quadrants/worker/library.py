"""Quadrants' own modules. They are untyped, and their insides differ by release, so they are used as `Any`."""

import ctypes
import importlib
import importlib.metadata
import inspect
import operator
import os
import signal
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Final

from packaging.version import Version

from qdlab.compilers.quadrants import overrides

qd: Any = importlib.import_module("quadrants")
impl: Any = importlib.import_module("quadrants.lang.impl")
misc: Any = importlib.import_module("quadrants.lang.misc")
kernels: Any = importlib.import_module("quadrants.lang.kernel")
core: Any = importlib.import_module("quadrants._lib").core

FOLDER: Final[str] = os.path.dirname(qd.__file__)


def _version() -> str:
    """A local build may have no metadata beside it, and the installed release's would be wrong for it."""
    for beside in importlib.metadata.distributions(name="quadrants", path=[os.path.dirname(os.path.realpath(FOLDER))]):
        return beside.version
    return ".".join(map(str, qd.__version__))


VERSION: Final = _version()
RELEASE: Final = Version(VERSION).release
SOURCE_CACHE: Final = "src_ll_cache" if "src_ll_cache" in inspect.signature(qd.init).parameters else "src_keyed_cache"
"""The switch of `fastcache`, which has its new name from 1.6.0 on."""
_LOG_LEVELS: Final = ("trace", "debug", "info", "warn", "error", "critical")
_libc: Final = ctypes.CDLL(None)


def given(text: str) -> dict[str, Any]:
    """Keyword arguments of `qd.init`, from their source."""
    options = overrides.parse(text)
    for name, value in options.items():
        if isinstance(value, overrides.Member):
            options[name] = operator.attrgetter(value.name)(qd)
    return options


def renamed(owner: Any, *names: str) -> Any:
    """An attribute that releases call by different names, the newest first. 1.6.0 warns of the old ones."""
    return getattr(owner, next((name for name in names if hasattr(owner, name)), names[0]))


def parameters_of(kernel: Any) -> list[Any]:
    return renamed(kernel, "_declared_arg_metas", "arg_metas")


@contextmanager
def overridden(owner: Any, **values: object) -> Generator[Any]:
    before = {name: getattr(owner, name) for name in values}
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield owner
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


def configured(**options: object) -> AbstractContextManager[Any]:
    return overridden(impl.get_runtime().prog.config(), **options)


def log_level() -> str:
    return next((level for level in _LOG_LEVELS if core.logging_effective(level)), "critical")


def end_at_once_on_crashes() -> None:
    """Quadrants' own handlers call `exit`. From a kernel's thread, with torch loaded, that waits for ever."""
    for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL):
        _libc.signal(number, None)

"""Compile PTX for this CPU, and launch its kernels in this process."""

import contextlib
import ctypes
import functools
import math
import os
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, Final

import msgspec
import numpy as np

from qdlab import cache
from qdlab.errors import CannotRun, SourceError
from qdlab.execute.virtual_gpu.errors import DriverError, Lack, Status
from qdlab.execute.virtual_gpu.memory import Mapping
from qdlab.languages import ptx
from qdlab.languages.ptx import parser
from qdlab.languages.ptx.lower import modules
from qdlab.languages.ptx.lower.modules import Entry
from qdlab.run import cpu
from qdlab.run.cpu import layout, output, runtime, server, traps
from qdlab.run.cpu.layout import Stop, Word
from qdlab.run.cpu.sites import Site
from qdlab.run.launch import Launch

_libc: Final = ctypes.CDLL(None)
_libm: Final = ctypes.CDLL("libm.so.6")
_DEFAULT_ENVIRONMENT: Final = ctypes.c_void_p(-1)  # glibc's FE_DFL_ENV
_ALL_FUEL: Final = 1 << 62
_jit: Final = functools.partial(server.jit, "large")
"""It shares its process with a program, which maps gigabytes wherever it likes."""
_Write = Callable[[str], None]


class _Compiled(msgspec.Struct):
    code: bytes
    entries: dict[str, Entry]
    sites: dict[int, Site]
    """Those that have something to say."""
    needs_helpers: bool


@functools.cache
def _own_version() -> list[tuple[str, int, int]]:
    files = (file for package in (ptx, cpu) for file in sorted(Path(package.__path__[0]).rglob("*.py")))
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _compile(text: str, level: int) -> bytes:
    try:
        entries, lowered, sites = modules.native(parser.parse(text), "module")
    except SourceError as error:
        raise Lack(f"it cannot read line {error.line} of the PTX ({error.reason})") from None
    except CannotRun as reason:
        raise Lack(f"it cannot load the PTX, because {reason}") from None
    telling = {number: site for number, site in enumerate(sites) if site.text}
    needs_helpers = runtime.NEEDS_HELPERS.search(lowered) is not None
    code = _jit().compiled(lowered, level)
    return msgspec.msgpack.encode(_Compiled(code, entries, telling, needs_helpers))


@contextlib.contextmanager
def _ieee_arithmetic() -> Generator[None]:
    """The program may have had this thread flush denormals, as Quadrants does."""
    saved = ctypes.create_string_buffer(64)
    _libm.fegetenv(saved)
    _libm.fesetenv(_DEFAULT_ENVIRONMENT)
    try:
        yield
    finally:
        _libm.fesetenv(saved)


class Processor:
    def __init__(self) -> None:
        self._block = Mapping.of(layout.SIZE)
        self._state, self._words, self._printed = (
            np.frombuffer(self._block.pages, np.int64, count, place)
            for place, count in (
                (0, len(Word)),
                (layout.WORDS, layout.MOST_WORDS),
                (layout.OUTPUT, 2 * layout.MOST_PRINTED),
            )
        )
        self._compiled: dict[tuple[str, int], _Compiled] = {}

    def load(self, text: str, level: int = 1) -> dict[str, "Kernel"]:
        """Each load has variables of its own. At `level` 0 the code is slower, and made much sooner."""
        jit = _jit()
        if (text, level) not in self._compiled:
            with _ieee_arithmetic():
                key = text, level, jit.identity, _own_version()
                data = cache.kept("virtual-gpu", key, lambda: _compile(text, level))
            self._compiled[text, level] = msgspec.msgpack.decode(data, type=_Compiled)
        compiled = self._compiled[text, level]
        if compiled.needs_helpers:
            jit.library(runtime.helpers(), 0)
        engine = jit.linked(compiled.code)
        kernels = {name: Kernel(self, engine, entry, compiled.sites) for name, entry in compiled.entries.items()}
        kernels.pop("")(Launch("", (1, 1, 1), (1, 1, 1), 0, [], []), [])
        return kernels

    def run(
        self, address: int, entry: Entry, launch: Launch, parameters: Sequence[bytes], write: _Write
    ) -> tuple[Stop, int]:
        """Gives why it stopped, and the site."""
        state, run = self._state, _jit().run
        state[:] = 0
        state[Word.FUEL], state[Word.THREAD] = _ALL_FUEL, -1
        modules.set_out(self._words, entry, launch, parameters)
        with _ieee_arithmetic():
            run(self._block.address, address)
            while state[Word.STOP] == Stop.PAUSED:
                write(self._take_printed())
                run(self._block.address, None)
        return Stop(state[Word.STOP]), int(state[Word.SITE])

    def failed_assertion(self) -> str:
        """The message of the one that stopped the latest run, as in `: x > 0`, or nothing."""
        address = int(self._state[Word.FIRST_DETAIL])
        return f": {ctypes.string_at(address).decode(errors='replace')}" if address else ""

    def _take_printed(self) -> str:
        text = output.text(self._printed[: 2 * self._state[Word.PRINTED]].reshape(-1, 2))
        self._state[Word.PRINTED] = 0
        return text


def _print(text: str) -> None:
    """To C's standard output, as a real driver does."""
    _libc.fflush(None)
    os.write(1, text.encode())


class Kernel:
    def __init__(self, processor: Processor, engine: Any, entry: Entry, sites: dict[int, Site]) -> None:
        self._processor, self._engine, self._entry, self._sites = processor, engine, entry, sites
        self._address: int = engine.get_function_address(entry.symbol)
        self.sizes = entry.sizes

    def __call__(self, launch: Launch, parameters: Sequence[bytes], write: _Write = _print) -> None:
        if min(*launch.grid, *launch.block) < 1 or math.prod(launch.block) > layout.MOST_THREADS:
            raise DriverError(Status.INVALID_VALUE, f"a grid of {launch.grid} and blocks of {launch.block}")
        stop, site = self._processor.run(self._address, self._entry, launch, parameters, write)
        if stop == Stop.FINISHED:
            return
        _, cause, text = self._sites[site] if stop == Stop.AT_SITE else Site(0, *traps.reason_for(stop))
        words = traps.placed(text, "", " elsewhere").replace("{thread}", "a thread").replace("{1}", "more")
        if cause == "limit":
            raise Lack(words)
        if cause == "assertion":
            raise DriverError(Status.ASSERT, f"the kernel {words}{self._processor.failed_assertion()}")
        raise DriverError(Status.LAUNCH_FAILED, f"the kernel {words}")

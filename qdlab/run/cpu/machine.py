"""Our side of the machine: load lowered code, set a run up, and run it."""

import atexit
import contextlib
import ctypes
import mmap
import os
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from typing import IO, Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import CannotRun, OutOfTime
from qdlab.run.child import Child, Died, Pool
from qdlab.run.cpu import layout, parking
from qdlab.run.cpu.layout import Stop, Word
from qdlab.run.cpu.sites import Origin
from qdlab.run.cpu.variation import Variation

POISON: Final = (0, 0x5A5A5A5A5A5A5A5A, ~0x5A5A5A5A5A5A5A5A)
"""The bits to flip in an undefined value, by `Variation.poison`. Each bit is flipped by one of them."""
_SERVER: Final = "qdlab.run.cpu.server."
_CLOSE_ON_EXEC: Final = 1  # MFD_CLOEXEC
_FIRST_CAPACITY: Final = 1 << 16


def _memory_file() -> IO[bytes]:
    """On Linux, one that no disk backs: writing to the map of a file on a full disk would kill this process."""
    if sys.platform != "linux":
        return tempfile.TemporaryFile()
    # conda's and uv's Pythons are built for an older C library, so their `os` lacks this call.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"qdlab", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return os.fdopen(descriptor, "r+b")


class Machine(Child):
    def __init__(self) -> None:
        self._file = _memory_file()
        self.block: NDArray[np.uint8] = np.zeros(0, np.uint8)
        self._words: NDArray[np.int64] = np.zeros(0, np.int64)
        self.loaded: set[str] = set()
        """The entries of the modules that the process holds."""
        super().__init__(_SERVER + "jit", [self._file.fileno()])

    def __getitem__(self, word: Word) -> int:
        return int(self._words[word])

    def __setitem__(self, word: Word, value: int) -> None:
        self._words[word] = value

    def words(self, place: int, count: int) -> NDArray[np.int64]:
        return self.block[place : place + 8 * count].view(np.int64)

    def _ask(self, verb: str, *arguments: object) -> Any:
        try:
            return self.call(_SERVER + verb, *arguments)
        except TimeoutError:
            raise OutOfTime from None
        except Died as death:
            how, said = death.args
            reason = next((line for line in said.splitlines() if "ERROR" in line), f"it {how}")
            raise CannotRun(f"the process that executes the IR died ({reason[:200]})") from None

    def reserve(self, size: int = layout.SIZE) -> None:
        """Replace the block by `size` zero bytes."""
        self._clear()
        try:
            self._file.truncate(size)
            block = np.frombuffer(mmap.mmap(self._file.fileno(), size), np.uint8)
        except OSError as error:
            raise CannotRun(f"{size >> 30} GiB of address space could not be reserved ({error.strerror})") from None
        base = self._ask("attach", self._file.fileno(), size)
        self.block, self._words = block, block[: layout.FREE_LISTS].view(np.int64)
        self[Word.BASE] = base

    def _clear(self) -> None:
        self.block, self._words = np.zeros(0, np.uint8), np.zeros(0, np.int64)
        self._file.truncate(0)

    def library(self, module: str) -> None:
        """Make a module's functions callable from every later one. It is optimised, and compiled only once."""
        self._ask("library", module)

    def load(self, entry: str, *modules: str) -> None:
        """Compile modules as they stand, unoptimised. Later modules can call their functions."""
        if entry not in self.loaded:
            self._ask("load", list(modules))
            self.loaded.add(entry)

    def reset(self, variation: Variation, fuel: int, *, previous: int = layout.PREVIOUS - layout.HEAP) -> None:
        """Begin a run. `previous` is the distance from a byte to the room for its previous value."""
        undefined = self.words(layout.UNDEFINED_SITES, self[Word.UNDEFINED_COUNT]) % layout.MOST_SITES
        self.block[layout.UNDEFINED_FLAGS + undefined] = 0
        kept = {word: self[word] for word in (Word.BASE, Word.HEAP_DIRTY)}
        self.block[: layout.FRAMES] = 0
        settings = {
            Word.FUEL: fuel,
            Word.ORDER: variation.order,
            Word.POISON: POISON[variation.poison],
            Word.FOCUS: variation.focus,
            Word.JITTER: variation.jitter,
            Word.RANDOM: variation.seed << 40,
            Word.WATCHES_RACES: variation.watches_races and not variation.jitter,
            Word.STALE: previous if variation.stale else 0,
            Word.CAPACITY: _FIRST_CAPACITY,
            Word.THREAD: -1,
        }
        for word, value in (kept | settings).items():
            self[word] = value

    def run(self, entry: str, on_pause: Callable[[int], None] | None = None) -> Stop:
        """`on_pause` is given the site."""
        self._ask("run", entry)
        while on_pause and self[Word.STOP] == Stop.PAUSED:
            on_pause(self[Word.SITE])
            self._ask("run", "")
        return Stop(self[Word.STOP])

    def printed(self) -> NDArray[np.int64]:
        """A `Record` and its bits in each row."""
        return self.words(layout.OUTPUT, 2 * self[Word.PRINTED]).reshape(-1, 2).copy()

    def undefined(self) -> list[Origin]:
        """The first undefined value of each site, in the order that they came."""
        return list(map(Origin.of, self.words(layout.UNDEFINED_SITES, self[Word.UNDEFINED_COUNT]).tolist()))

    def take_digests(self, count: int) -> NDArray[np.int64]:
        """For each of so many operations and each of its ports, how many values it saw and a hash of them."""
        digests = self.words(layout.DIGESTS, 2 * layout.PORTS * count)
        taken = digests.reshape(count, layout.PORTS, 2).copy()
        digests[:] = 0
        return taken

    def release(self) -> None:
        if self.loaded or self.block.size:
            self.deadline = time.monotonic() + 10
            with contextlib.suppress(CannotRun):
                self._ask("forget")
        self.loaded.clear()
        self._clear()
        super().release()

    def stop(self) -> None:
        super().stop()
        self.loaded.clear()
        self._clear()


_pool: Final = Pool(Machine)
atexit.register(parking.clear)


def warm(count: int = 1) -> None:
    """Have so many starting up, without waiting for them."""
    parking.clear()
    _pool.warm(count)


@contextlib.contextmanager
def borrow(deadline: float) -> Generator[Machine]:
    parking.clear()
    with _pool.borrow(deadline) as machine:
        machine.revive()
        yield machine

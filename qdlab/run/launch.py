"""One launch of a kernel, as plain data that any device can carry out.

Host code always runs on the CPU. At a launch it stops, and hands over the kernel's parameters with all the memory that
they reach. Pointers are kept apart as links, since each device has addresses of its own.
"""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Shape = tuple[int, int, int]


class Link(NamedTuple):
    """The eight bytes at `place` point `offset` bytes into one of the launch's buffers."""

    place: int
    buffer: int
    offset: int


class Region(NamedTuple):
    data: bytes
    links: tuple[Link, ...] = ()
    symbol: str = ""
    """If it is a variable of the device's module, its name."""

    def placed(self, addresses: Sequence[int]) -> bytes:
        """Its bytes, where the buffers have these addresses."""
        if not self.links:
            return self.data
        data = bytearray(self.data)
        for place, buffer, offset in self.links:
            data[place : place + 8] = (addresses[buffer] + offset).to_bytes(8, "little")
        return bytes(data)

    @classmethod
    def found(cls, data: bytes, addresses: Sequence[int], sizes: Sequence[int]) -> "Region":
        """The reverse of `placed`: any aligned word that points into a buffer, or just past it, is a link."""
        order = np.argsort(addresses)
        starts, lengths = (np.array(each, np.uint64)[order] for each in (addresses, sizes))
        words = np.frombuffer(data, np.uint64, len(data) // 8)
        places = np.flatnonzero((words >= starts[0]) & (words <= starts[-1] + lengths[-1]))
        nearest = np.searchsorted(starts, words[places], "right") - 1
        offsets = words[places] - starts[nearest]
        inside = offsets <= lengths[nearest]
        columns = (8 * places[inside], order[nearest[inside]], offsets[inside])
        return cls(data, tuple(map(Link, *(column.tolist() for column in columns))))


class Launch(NamedTuple):
    kernel: str
    grid: Shape
    block: Shape
    shared: int
    """Bytes of dynamic shared memory."""
    parameters: list[Region]
    buffers: list[Region]
    stores_pointers: bool = False
    """Whether the kernel may leave pointers in the buffers."""


class Result(NamedTuple):
    buffers: list[Region]
    printed: bytes = b""
    records: bytes = b""
    """From the machine, its own records of what was printed."""


Device = Callable[[Launch], Result]


class Unfit(Exception):
    """The parameters are not those of the PTX, so nothing was launched."""


def require_fit(kernel: str, given: Sequence[int], declared: Sequence[int] | None) -> None:
    """The driver reads each parameter by the size that the PTX declares, whatever it is given."""
    if declared is None:
        raise Unfit(f"the PTX has no `.entry` called `{kernel}`")
    if list(given) != list(declared):
        raise Unfit(f"`{kernel}` is passed parameters of {list(given)} bytes, and its PTX declares {list(declared)}")


class Parameters:
    """What `cuLaunchKernel` takes: a table with the address of each parameter's bytes."""

    def __init__(self, values: Sequence[bytes | int]) -> None:
        """An integer is the address of bytes that lie elsewhere."""
        padded = [each.ljust(-(-len(each) // 16) * 16, b"\0") if isinstance(each, bytes) else b"" for each in values]
        self._bytes = ctypes.create_string_buffer(b"".join(padded))
        starts = itertools.accumulate(map(len, padded), initial=ctypes.addressof(self._bytes))
        places = [start if isinstance(each, bytes) else each for each, start in zip(values, starts, strict=False)]
        self._table = (ctypes.c_void_p * max(len(places), 1))(*places)
        self.address = ctypes.addressof(self._table)

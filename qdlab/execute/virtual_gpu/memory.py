"""The virtual GPU's memory, which is the host's. Pages that nothing touches cost nothing."""

import bisect
import ctypes
import mmap
from typing import Final, NamedTuple

from qdlab.execute.virtual_gpu.errors import DriverError, Status

_NO_RESERVE: Final = 0x4000  # Linux's MAP_NORESERVE


class Mapping(NamedTuple):
    pages: mmap.mmap
    address: int

    @classmethod
    def of(cls, size: int) -> "Mapping":
        try:
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        except (OSError, OverflowError):
            raise DriverError(Status.OUT_OF_MEMORY, f"{size:,} bytes could not be mapped") from None
        return cls(pages, ctypes.addressof(ctypes.c_char.from_buffer(pages)))


class Allocation(NamedTuple):
    mapping: Mapping
    size: int
    is_on_host: bool


class Memory:
    def __init__(self) -> None:
        self._allocations: dict[int, Allocation] = {}
        self._starts: list[int] = []

    def allocate(self, size: int, *, on_host: bool = False) -> int:
        mapping = Mapping.of(size + mmap.PAGESIZE)
        self._allocations[mapping.address] = Allocation(mapping, size, on_host)
        bisect.insort(self._starts, mapping.address)
        return mapping.address

    def free(self, address: int) -> None:
        if address in self._allocations:
            self._allocations.pop(address).mapping.pages.close()
            del self._starts[bisect.bisect_left(self._starts, address)]
        elif address:
            raise DriverError(Status.INVALID_VALUE, "what is freed was not allocated")

    def holder(self, address: int, size: int = 0) -> Allocation:
        at = bisect.bisect_right(self._starts, address) - 1
        if at < 0 or address + size > self._starts[at] + self._allocations[self._starts[at]].size:
            raise DriverError(Status.INVALID_VALUE, "the address is not the GPU's")
        return self._allocations[self._starts[at]]

    def copy(self, target: int, source: int, size: int, *, on_device: tuple[int, ...]) -> None:
        for address in on_device if size else ():
            self.holder(address, size)
        ctypes.memmove(target, source, size)

    def fill(self, address: int, pattern: bytes, count: int) -> None:
        """Whole pages of zeros are given back to the system."""
        size = len(pattern) * count
        if not size:
            return
        pages, start = self.holder(address, size).mapping
        first, end = address - start, address - start + size
        inner = range(first + -first % mmap.PAGESIZE, end - end % mmap.PAGESIZE)
        if any(pattern) or not inner:
            pages[first:end] = pattern * count
            return
        pages[first : inner.start], pages[inner.stop : end] = bytes(inner.start - first), bytes(end - inner.stop)
        pages.madvise(mmap.MADV_DONTNEED, inner.start, len(inner))

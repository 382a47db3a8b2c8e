"""Keep large kernels' listings packed, and only the latest few unpacked, so that memory does not grow with a trace."""

import weakref
import zlib
from collections.abc import Sequence
from typing import Final

import msgspec

from qdlab.ir import packing
from qdlab.ir.model import Listing

LEAST_LINES: Final = 50_000
"""Fewer are not worth packing."""
MOST_OPEN_LINES: Final = 3_000_000
"""A line costs about 150 bytes. The two latest stores stay open whatever their size, since they may be compared."""

_open: Final["weakref.WeakKeyDictionary[PackedStore, None]"] = weakref.WeakKeyDictionary()


class PackedStore:
    def __init__(self, packed: packing.PackedIR, listings: Sequence[Listing]) -> None:
        """`packed` holds those listings, in order."""
        self.rows: Final = len(packed.ids)
        self._bytes = zlib.compress(msgspec.msgpack.encode(packed), 1)
        self._listings = [weakref.ref(listing) for listing in listings]
        self._lines = sum(map(len, listings))
        for at, listing in enumerate(listings):
            listing.stored = self, at
        self._note_open()

    def __len__(self) -> int:
        return len(self._listings)

    def packed(self) -> packing.PackedIR:
        return msgspec.msgpack.decode(zlib.decompress(self._bytes), type=packing.PackedIR)

    def open(self) -> None:
        self._note_open()
        try:
            for known, made in zip(self._listings, packing.unpack(self.packed(), trusted=True), strict=True):
                if (listing := known()) is not None:
                    listing.ops, listing.names = made.ops, made.names
        except BaseException:  # an interrupt
            self._close()
            raise

    def _note_open(self) -> None:
        _open[self] = None
        for store in list(_open)[:-2]:
            if sum(each._lines for each in _open) > MOST_OPEN_LINES:
                store._close()

    def _close(self) -> None:
        del _open[self]
        for known in self._listings:
            if (listing := known()) is not None:
                listing.ops = listing.names = ()
                del listing.ops, listing.names


def unpack(packed: packing.PackedIR) -> list[Listing]:
    """As `packing.unpack`, for a file of any size."""
    lines = packing.lines_in(packed)
    if lines > packing.MOST_LINES:
        raise ValueError(f"it holds more than {packing.MOST_LINES:,} lines of IR")
    if lines <= MOST_OPEN_LINES:
        return packing.unpack(packed)
    listings: list[Listing] = []
    for piece in packing.split(packed, LEAST_LINES):
        PackedStore(piece, made := packing.unpack(piece))
        listings += made
    return listings

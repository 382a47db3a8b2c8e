"""The file that holds the recorded bytes. Equal ones are stored once, and room that qdlab has let go is used again."""

import hashlib
import os
from collections.abc import Collection

from qdlab.compilers.quadrants.messages import MEMORY, Span


class Store:
    def __init__(self, folder: str) -> None:
        self.used = 0
        self._file = os.open(os.path.join(folder, MEMORY), os.O_RDWR | os.O_CREAT)
        self._stored: dict[bytes, Span] = {}
        self._gaps: list[Span] = []
        self._end = 0

    def put(self, data: memoryview) -> Span:
        digest = hashlib.sha1(data, usedforsecurity=False).digest()
        if digest not in self._stored:
            span, written = self._allocate(len(data)), 0
            while written < span.size:
                written += os.pwrite(self._file, data[written:], span.offset + written)
            self._stored[digest] = span
        return self._stored[digest]

    def __getitem__(self, span: Span) -> bytes:
        return os.pread(self._file, span.size, span.offset)

    def _allocate(self, size: int) -> Span:
        self.used += size
        for at, gap in enumerate(self._gaps):
            if gap.size >= size:
                self._gaps[at : at + 1] = [Span(gap.offset + size, gap.size - size)] * (gap.size > size)
                return Span(gap.offset, size)
        self._end += size
        return Span(self._end - size, size)

    def keep_only(self, spans: Collection[Span]) -> None:
        self._stored = {digest: span for digest, span in self._stored.items() if span in spans}
        self._gaps, self._end, self.used = [], 0, sum(span.size for span in spans)
        for span in sorted(span for span in spans if span.size):
            self._gaps += [Span(self._end, span.offset - self._end)] * (span.offset > self._end)
            self._end = span.offset + span.size

"""Read a journal's entries as the executions of lines."""

import math
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.run import values
from qdlab.run.cpu.journal.layout import LINE_SHIFT, PLACE_SHIFT, RECORD_SHIFT, WIDTH_SHIFT, Entry, extent_key
from qdlab.run.cpu.journal.request import Words
from qdlab.run.cpu.layout import FLOATS, Record

Value = NDArray[Any]
_VALUES: Final = (Entry.GIVES, Entry.TAKES, Entry.CARRIES)
_FLOAT_KINDS: Final = {int(record): kind for kind, record in FLOATS.items()}


class Event(NamedTuple):
    """One execution of a line. If that is a loop, `carries` are of its latest turn."""

    line: int
    at: int
    """The place of its first entry."""
    turned_at: int
    """That of its latest turn's, or -1."""
    nth: int
    """How many times the line was reached before."""
    gives: list[Value]
    takes: list[Value]
    carries: list[Value]


class _Line(NamedTuple):
    places: Words
    """Of all its entries."""
    reached: Words
    turned: Words
    """These two are indices into `places`."""


class Log:
    def __init__(self, entries: Words) -> None:
        self._entries = entries
        lines = entries[:, 0] >> LINE_SHIFT
        self._order = np.argsort(lines, kind="stable")
        found, starts, counts = np.unique(lines[self._order], return_index=True, return_counts=True)
        self._spans = {
            line: (start, start + count) for line, start, count in np.stack([found, starts, counts], 1).tolist()
        }
        self._lines: dict[int, _Line] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def lines(self) -> list[int]:
        return list(self._spans)

    def _line(self, line: int) -> _Line:
        if line not in self._lines:
            places = self._order[slice(*self._spans.get(line, (0, 0)))]
            kinds = self._entries[places, 0] & 15
            self._lines[line] = _Line(
                places, (kinds == Entry.REACHED).nonzero()[0], (kinds == Entry.TURNED).nonzero()[0]
            )
        return self._lines[line]

    def latest(self, line: int, before: int) -> Event | None:
        """The line's last execution, as far as it had come before that entry."""
        places, reached, turned = self._line(line)
        end = int(places.searchsorted(before))
        nth, turns = int(reached.searchsorted(end)), turned[: turned.searchsorted(end)]
        start = int(reached[nth - 1]) if nth else int(turns[-1]) if len(turns) else end
        if start == end:
            return None
        turns = turns[turns.searchsorted(start) :]
        own = np.r_[places[start : turns[0]], places[turns[-1] : end]] if len(turns) else places[start:end]
        turned_at = places.item(turns.item(-1)) if len(turns) else -1
        return _event(line, int(places[start]), turned_at, max(nth - 1, 0), self._entries[own].tolist())

    def lasts(self) -> list[Event]:
        """The last execution of each line, in their order. It is `latest` for all of them at once."""
        found: dict[int, tuple[int, int, list[list[int]]]] = {}
        for at, entry in enumerate(self._entries.tolist()):
            line, kind = entry[0] >> LINE_SHIFT, entry[0] & 15
            if kind == Entry.REACHED or line not in found:
                found[line] = at, -1, []
            if kind == Entry.TURNED:
                start, _, own = found[line]
                found[line] = start, at, [each for each in own if each[0] & 15 == Entry.TAKES]
            found[line][2].append(entry)
        events = (_event(line, at, turned_at, 0, own) for line, (at, turned_at, own) in found.items())
        return sorted(events, key=lambda event: event.at)

    def every(self, line: int) -> dict[Entry, list[Value]]:
        """Each of the line's values, with a first axis for each time that it had one. Its shape must not change."""
        keys, words = self._entries[self._line(line).places].T
        found = {entry: list[Value]() for entry in _VALUES}
        for key in sorted(set(keys.tolist()), key=lambda key: key >> PLACE_SHIFT):
            if key & 15 < Entry.GIVES or key >> RECORD_SHIFT & 15 == Record.LAYOUT:
                continue
            entry, is_own = Entry(key & 15), keys == key
            count = int(np.count_nonzero(is_own[1:] & ~is_own[:-1]) + is_own[0])
            extents, flat = (
                words[keys == extent_key(line, entry, key >> PLACE_SHIFT & 0xFFFF)],
                scalars_of(key, words[is_own]),
            )
            shape = extents[: len(extents) // count].tolist()
            if extents.tolist() == shape * count and flat.size == count * math.prod(shape):
                found[entry].append(flat.reshape(count, *shape))
        return found


def _event(line: int, at: int, turned_at: int, nth: int, entries: list[list[int]]) -> Event:
    found = _decoded(entries)
    return Event(
        line, at, turned_at, nth, gives=found[Entry.GIVES], takes=found[Entry.TAKES], carries=found[Entry.CARRIES]
    )


def kind_in(key: int) -> str:
    return _FLOAT_KINDS.get(key >> RECORD_SHIFT & 15) or f"i{key >> WIDTH_SHIFT & 0xFF}"


def scalars_of(key: int, words: Words) -> Value:
    """One in the low bits of each word."""
    dtype = values.dtype_of(kind_in(key), unsigned=key >> RECORD_SHIFT & 15 == Record.UNSIGNED)
    return values.decode(words.view(np.uint64), kind_in(key), dtype)


def _decoded(entries: list[list[int]]) -> dict[Entry, list[Value]]:
    extents: dict[tuple[int, int], list[int]] = {}
    scalars: dict[tuple[int, int], tuple[int, list[int]]] = {}
    for key, bits in entries:
        value = key & 15, key >> PLACE_SHIFT & 0xFFFF
        if key >> RECORD_SHIFT & 15 == Record.LAYOUT:
            extents.setdefault(value, []).append(bits)
        elif key & 15 >= Entry.GIVES:
            scalars.setdefault(value, (key, []))[1].append(bits)
    found = {entry: list[Value]() for entry in _VALUES}
    for value, (key, words) in scalars.items():
        flat, shape = scalars_of(key, np.array(words, np.int64)), extents.get(value, [])
        found[Entry(value[0])].append(flat.reshape(shape) if math.prod(shape) == flat.size else flat)
    return found

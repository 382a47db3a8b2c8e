"""What a run leaves to compare, and which of it counts.

A pass may refine what the program leaves undefined, and may move any object that only the module knows. So the first
step's run on a set of inputs says which bytes count. In every run on those inputs, the others are read as zeros.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.languages.llvm import parameters
from qdlab.languages.llvm.layout import is_vector, lanes, machine_kind
from qdlab.languages.llvm.writer import Channel, Image
from qdlab.run import values
from qdlab.run.cpu import events, layout
from qdlab.run.cpu.journal.request import Cells, cells_from
from qdlab.run.cpu.layout import Field, Kind, Word
from qdlab.run.cpu.memory import Bytes, Memory
from qdlab.run.cpu.output import Records
from qdlab.run.cpu.shadows import POISONED
from qdlab.run.values import Values

_MOST_FOLLOWED: Final = 16
_LASTING: Final = (Kind.HEAP, Kind.STATIC, Kind.CONSTANT)


@dataclass(frozen=True)
class Piece:
    """One result, as bytes."""

    data: Bytes
    marks: Bytes
    """As the machine has them."""
    width: int
    """Of an element."""
    decode: Callable[[Bytes], NDArray[Any]]
    may_hold_pointers: bool = False
    may_be_undefined: bool = False
    """Whether a correct program may leave anything there that it does not care about."""
    is_returned: bool = False
    is_event: bool = False
    is_count: bool = False
    """Whether it is 0 in a run that lacks it."""
    pointer: int = 0
    """To its bytes, if they lay in memory."""


Pieces = dict[str, Piece]


def behind(name: str) -> str:
    """The name of what a result points to."""
    return f"the memory at {name}"


def typed(data: Bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    return data[: len(data) // dtype.itemsize * dtype.itemsize].view(dtype)


def of_bytes(data: Bytes, marks: Bytes, kind: str) -> Piece:
    """For memory that holds that type."""
    dtype = parameters.dtype_of(kind)
    return Piece(data, marks, dtype.itemsize, lambda kept: typed(kept, dtype), may_hold_pointers=True)


def of_object(memory: Memory, number: int, kind: str) -> Piece:
    piece = of_bytes(memory.data(number).copy(), memory.marks(number).copy(), kind)
    return replace(piece, pointer=layout.pointer_to(number))


def of_words(words: NDArray[np.int64], marks: Bytes, kind: str, shape: tuple[int, ...]) -> Piece:
    """A scalar of that type in each. A pointer is read as its object's number and its offset."""

    def decode(data: Bytes) -> NDArray[Any]:
        bits = data.view(np.uint64)
        if kind != "ptr":
            return values.decode(bits, machine_kind(kind), values.dtype_of(machine_kind(kind))).reshape(shape)
        numbers, offsets = np.divmod(bits.view(np.int64) - layout.TAG, 1 << layout.OFFSET_BITS)
        is_wild = ~_are_pointers(bits)
        pairs = np.where(is_wild, 0, numbers), np.where(is_wild, bits.view(np.int64), offsets - layout.ORIGIN)
        return np.stack(pairs, 1).reshape(*shape, 2)

    return Piece(words.view(np.uint8), marks, 8, decode, may_hold_pointers=kind == "ptr")


def _are_pointers(words: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """A run has far fewer objects than a pointer can number, which tells them from most other numbers."""
    numbers = (words - np.uint64(layout.TAG)) >> np.uint64(layout.OFFSET_BITS)
    return (numbers > 0) & (numbers < layout.MOST_OBJECTS // 2)


def _channel(records: Records, number: int) -> Records:
    return records[records[:, 0] % (1 << events.POISON_SHIFT) == (number << events.CHANNEL_SHIFT | events.RECORD)]


def decisions(records: Records) -> bytes:
    return _channel(records, events.DECISIONS)[:, 1].tobytes()


def of_events(records: Records, channels: Mapping[Channel, int]) -> Pieces:
    found: Pieces = {}
    for (name, kind), number in channels.items() if len(records) else ():
        if not len(own := _channel(records, number)):
            continue
        is_poison, is_unwritten = (
            np.unpackbits((own[:, 0] >> shift).astype(np.uint8), bitorder="little")
            for shift in (events.POISON_SHIFT, events.UNWRITTEN_SHIFT)
        )
        words, marks = own[:, 1].copy(), (is_poison * POISONED + 1 - is_unwritten).astype(np.uint8)
        if kind == "void":
            piece = replace(of_words(np.array([len(own)], np.int64), marks[:8], "i64", ()), is_count=True)
        elif kind:
            piece = of_words(words, marks, lanes(kind)[1], (-1, lanes(kind)[0]) if is_vector(kind) else (-1,))
        else:
            piece = of_bytes(words.view(np.uint8), marks, "i32")
        found[name] = replace(piece, may_be_undefined=True, is_event=True)
    return found


class _Link(NamedTuple):
    """A pointer among the results that leads to the heap, or to a global of the module's own."""

    holder: str
    word: int
    type: str
    size: int


@dataclass
class Baseline:
    """What the first step's run on some inputs settles for all the others."""

    decisions: bytes
    last_event: int = 0
    """For a run that does not end: the call of a declared function after which every run is stopped."""
    first: Pieces = field(default_factory=Pieces)
    unfollowed: list[str] = field(default_factory=list[str])
    """The results that hold a pointer of which only being null counts."""
    _kept: dict[str, Bytes] = field(default_factory=dict[str, Bytes])
    """The bits that count, unless all do."""
    _pointers: dict[str, NDArray[np.intp]] = field(default_factory=dict[str, NDArray[np.intp]])
    """The words of which it counts only whether they are null."""
    _links: dict[str, _Link] = field(default_factory=dict[str, _Link])

    def take(self, pieces: Pieces, memory: Memory, image: Image, roots: Iterable[str]) -> None:
        """What the `roots` point to is added to the pieces."""
        stable, seen = image.outside.stable if image.outside else [], set[int]()
        waiting, roots = list(pieces), set(roots)
        for name in waiting:
            piece = self.first[name] = pieces[name]
            if not piece.marks.all():
                self._kept[name] = np.minimum(piece.marks, 1) * np.uint8(0xFF)
            words = typed(piece.data, np.dtype(np.uint64))
            if not piece.may_hold_pointers or not len(places := _are_pointers(words).nonzero()[0]):
                continue
            numbers = (words[places].view(np.int64) - layout.TAG) >> layout.OFFSET_BITS
            is_moved = ~np.isin(numbers, stable) & (numbers <= memory.machine[Word.ROWS])
            self._pointers[name] = places[is_moved]
            for place in self._pointers[name][:_MOST_FOLLOWED].tolist() if name in roots else ():
                number, offset = layout.locate(int(words[place]))
                is_lasting = memory.row(number)[Field.KIND] in _LASTING and len(memory.data(number))
                if not is_lasting or number in seen or len(seen) == _MOST_FOLLOWED:
                    continue
                seen.add(number)
                pointee = behind(name if len(words) == 1 else f"word {place} of {name}")
                kind = image.stored.get(int(memory.row(number)[Field.WRITER]), "i8")
                link = self._links[pointee] = _Link(name, place, kind, max(len(memory.data(number)) - offset, 0))
                pieces[pointee] = _followed(memory, piece, link)
                waiting.append(pointee)
                roots.add(pointee)
            if name in roots and not seen.issuperset(numbers[is_moved].tolist()):
                self.unfollowed.append(name)

    def follow(self, pieces: Pieces, memory: Memory) -> None:
        """The same for a later run."""
        for name, link in self._links.items():
            if link.holder in pieces and len(pieces[link.holder].data) >= 8 * link.word + 8:
                pieces[name] = _followed(memory, pieces[link.holder], link)

    def leave_out(self, varied: Sequence[Pieces], *, is_meant: bool, has_padding: bool) -> None:
        """Elements that are undefined, by the runs that vary undefined values.

        `is_meant` says that the program spells out all that it leaves undefined, so that it is no mistake anywhere.
        With `has_padding`, an element may be a whole struct, so only its undefined bits go.
        """
        undefined = {name: _undefined(piece, [each.get(name) for each in varied]) for name, piece in self.first.items()}
        if not has_padding:
            undefined = {name: _by_elements(bits, self.first[name].width) for name, bits in undefined.items()}
        returned = [name for name, piece in self.first.items() if piece.is_returned]
        is_alone = len(returned) == len(self.first)
        returns_nothing = all((undefined[name] == 0xFF).all() for name in returned) and (is_alone or not is_meant)
        for name, piece in self.first.items():
            if (is_meant or piece.may_be_undefined) and not (piece.is_returned and returns_nothing):
                self._kept[name] = self._kept.get(name, np.uint8(0xFF)) & ~undefined[name]

    def values(self, pieces: Pieces) -> Values:
        found: Values = {name: np.array(0, np.int64) for name, first in self.first.items() if first.is_count}
        for name, piece in pieces.items():
            first, data = self.first.get(name, piece), piece.data
            if len(data) == len(first.data):
                piece = first
                data = data & self._kept[name] if name in self._kept else data
                if len(places := self._pointers.get(name, ())):
                    words = typed(data := data.copy(), np.dtype(np.uint64))
                    words[places] = words[places] != 0
            found[name] = piece.decode(data)
        return found

    def cells(self, pieces: Pieces) -> dict[str, Cells]:
        """Where the elements of the `values` lay."""
        found: dict[str, Cells] = {}
        for name, piece in pieces.items():
            first = self.first.get(name, piece)
            if piece.pointer and len(piece.data) == len(first.data):
                found[name] = cells_from(piece.pointer, first.decode(piece.data), is_bf16=first.width == 2)
        return found

    def flaw(self, pieces: Pieces) -> str | None:
        """What the run does, if a byte that counts is poison or was never written."""
        for name, piece in pieces.items():
            if name in self.first and len(piece.marks) == len(self.first[name].marks) and (piece.marks != 1).any():
                marks = piece.marks[self._kept[name] != 0] if name in self._kept else piece.marks
                if (marks != 1).any():
                    return f"leaves {'poison' if marks.max() > 1 else 'bytes that were never written'} in {name}"
        return None


def _followed(memory: Memory, holder: Piece, link: _Link) -> Piece:
    """Empty if the pointer leads to less than it did."""
    pointer = int(typed(holder.data, np.dtype(np.int64))[link.word])
    number, offset = layout.locate(pointer)
    within = slice(offset, offset + link.size) if memory.at(pointer, link.size) is not None else slice(0)
    piece = of_bytes(memory.data(number)[within].copy(), memory.marks(number)[within].copy(), link.type)
    return replace(piece, may_be_undefined=True, pointer=pointer)


def _undefined(first: Piece, varied: Sequence[Piece | None]) -> Bytes:
    """Its bits that are."""
    found = np.zeros(len(first.data), np.uint8)
    for each in varied:
        if each and len(each.data) == len(found):
            found |= np.where(each.marks == 1, each.data ^ first.data, np.uint8(0xFF))
    found[first.marks == 0] = 0
    return found


def _by_elements(bits: Bytes, width: int) -> Bytes:
    """All those of each element that has one."""
    elements = bits[: len(bits) // width * width].reshape(-1, width)
    elements[elements.any(1)] = 0xFF
    return bits

"""Many listings as a few columns of small numbers. `docs/format.md` describes the layout."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, compress, count, filterfalse, islice, repeat
from operator import ne, sub
from typing import Final

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from qdlab.ir.model import DEF, NOWHERE, USE, Form, Listing, Location, Op

MOST_LINES: Final = 60_000_000
"""Copy runs expand, so a small file could otherwise describe an endless listing."""
_WIDEST_INDENT: Final = 4096


class PackedForm(Struct, array_like=True):
    text: str
    kind: str
    role: int
    memory: tuple[str, ...]
    level: int


class PackedListing(Struct, array_like=True):
    base: int
    """An earlier listing to copy from, or -1."""
    runs: list[int]
    """Pairs (start, count): lines of `base` from `start`, or with start -1 the next unread operations."""
    renumbered: bool
    """Whether copied lines count their names up, like new ones, and do not keep those of `base`."""
    names: dict[int, str]
    """The names, by line, that are not as predicted."""


class PackedIR(Struct):
    forms: list[PackedForm]
    locations: list[Location]
    ids: list[int]
    """Each operation's identity less that of the operation before."""
    form: list[int]
    parent: list[int]
    """Differences, like `ids`."""
    indent: list[int]
    where: list[int]
    operands: list[int]
    """The user's identity less the operand's; an operation has as many as its form has holes for them."""
    listings: list[PackedListing]


def _next_name(name: str) -> str:
    return str(int(name) + 1) if name.isascii() and name.isdigit() and len(name) < 10 else "0"


def _differences(numbers: Iterable[int], last: int) -> list[int]:
    numbers = list(numbers)
    return list(map(sub, numbers, [last, *numbers]))


def empty() -> PackedIR:
    return PackedIR([], [], [], [], [], [], [], [], [])


class Packer:
    """Packs one listing after another."""

    def __init__(self) -> None:
        self.packed: Final = empty()
        self.listings: Final[dict[Listing, int]] = {}
        self._forms: dict[Form, int] = {}
        self._locations: dict[Location | None, int] = {None: -1}
        self._last = 0, 0

    def add(self, listing: Listing, base: Listing | None) -> None:
        """If `base` has been added, what they have in common is stored once."""
        base = base if base in self.listings else None
        position = dict(zip(map(id, base.ops), count())) if base else {}
        sources = list(map(position.get, map(id, listing.ops), repeat(-1)))
        self._add_rows(list(compress(listing.ops, map((-1).__eq__, sources))))
        names = _names(listing, base.names if base else (), sources)
        self.packed.listings.append(PackedListing(self.listings[base] if base else -1, _runs(sources), *names))
        self.listings[listing] = len(self.listings)

    def _add_rows(self, ops: list[Op]) -> None:
        if not ops:
            return
        packed = self.packed
        ids, forms, _, parents, indents, places = zip(*ops, strict=True)
        for form in filterfalse(self._forms.__contains__, dict.fromkeys(forms)):
            self._forms[form] = len(packed.forms)
            packed.forms.append(PackedForm(form.text, form.kind, form.role, form.memory, form.level))
        for where in filterfalse(self._locations.__contains__, dict.fromkeys(places)):
            self._locations[where] = len(packed.locations)
            packed.locations.append(where)
        packed.ids += _differences(ids, self._last[0])
        packed.form += map(self._forms.__getitem__, forms)
        packed.parent += _differences(parents, self._last[1])
        packed.indent += indents
        packed.where += map(self._locations.__getitem__, places)
        packed.operands += [op.id - use for op in ops for use in op.operands]
        self._last = ids[-1], parents[-1]


def _runs(sources: list[int]) -> list[int]:
    found = np.array(sources, np.int64)
    starts = np.flatnonzero(found != np.concatenate([[-2], found[:-1] + (found[:-1] >= 0)])[: len(found)])
    return np.stack([found[starts], np.diff(starts, append=len(found))], -1).reshape(-1).tolist()


def _names(listing: Listing, old_names: Sequence[str], sources: list[int]) -> tuple[bool, dict[int, str]]:
    """Whether copied lines count their names up, and the names that are not as predicted."""
    names, ops = listing.names, listing.ops
    unlike = list(compress(count(), map(ne, map([*old_names, None].__getitem__, sources), names)))
    renumbered = (len(unlike) - sources.count(-1)) * 4 > len(sources)
    surprises: dict[int, str] = {}
    last = ""
    for at in range(len(ops)) if renumbered else unlike:
        name = names[at]
        if sources[at] >= 0 and not renumbered:
            predicted = None
        elif DEF in ops[at].form.text:
            predicted, last = _next_name(last), name
        else:
            predicted = ""
        if name != predicted:
            surprises[at] = name
    return renumbered, surprises


def joined(pieces: Iterable[PackedIR]) -> PackedIR:
    whole, locations, last_id, last_parent = empty(), dict[Location, int](), 0, 0
    for piece in pieces:
        places = [*(locations.setdefault(where, len(locations)) for where in piece.locations), -1]
        first = len(whole.listings)
        whole.listings += [replace(each, base=each.base + first * (each.base >= 0)) for each in piece.listings]
        if piece.ids:
            whole.ids += [piece.ids[0] - last_id, *piece.ids[1:]]
            whole.parent += [piece.parent[0] - last_parent, *piece.parent[1:]]
            last_id, last_parent = sum(piece.ids), sum(piece.parent)
        whole.form += map(list(range(len(whole.forms), len(whole.forms) + len(piece.forms))).__getitem__, piece.form)
        whole.forms += piece.forms
        whole.indent += piece.indent
        whole.where += map(places.__getitem__, piece.where)
        whole.operands += piece.operands
    whole.locations = list(locations)
    return whole


def lines_in(packed: PackedIR) -> int:
    return sum(max(length, 0) for listing in packed.listings for length in listing.runs[1::2])


def split(packed: PackedIR, least_lines: int) -> Iterator[PackedIR]:
    """Pieces that copy nothing from each other, and are no smaller than they need be to have so many lines."""
    earliest = list(accumulate((each.base % len(packed.listings) for each in reversed(packed.listings)), min))[::-1]
    uses = [form.text.count(USE) for form in packed.forms]
    piece, lines, first, rows, operands, last_id, last_parent = empty(), 0, 0, slice(0, 0), slice(0, 0), 0, 0
    for end, listing in enumerate(packed.listings, 1):
        piece.listings.append(replace(listing, base=listing.base - first * (listing.base >= 0)))
        lines += sum(listing.runs[1::2])
        rows = slice(rows.start, rows.stop + sum(compress(listing.runs[1::2], map((0).__gt__, listing.runs[::2]))))
        if end < len(packed.listings) and (lines < least_lines or earliest[end] < end):
            continue
        forms = {form: at for at, form in enumerate(dict.fromkeys(packed.form[rows]))}
        operands = slice(operands.stop, operands.stop + sum(map(uses.__getitem__, packed.form[rows])))
        piece.forms, piece.form = [packed.forms[form] for form in forms], [forms[form] for form in packed.form[rows]]
        piece.ids, piece.parent, piece.indent = packed.ids[rows], packed.parent[rows], packed.indent[rows]
        piece.where, piece.operands, piece.locations = packed.where[rows], packed.operands[operands], packed.locations
        if piece.ids:
            piece.ids[0] += last_id
            piece.parent[0] += last_parent
            last_id, last_parent = sum(piece.ids), sum(piece.parent)
        yield piece
        piece, lines, first, rows = empty(), 0, end, slice(rows.stop, rows.stop)


def unpack(packed: PackedIR, *, trusted: bool = False) -> list[Listing]:
    """Raises ValueError or IndexError if the columns do not fit together."""
    if not all(0 <= indent <= _WIDEST_INDENT for indent in packed.indent):
        raise ValueError("an indent is out of range")
    forms = [Form(form.text, form.kind, form.role, form.memory, form.level) for form in packed.forms]
    uses = [form.text.count(USE) for form in forms]
    if sum(uses[form] for form in packed.form) != len(packed.operands):
        raise ValueError("operands are missing")
    offsets = iter(packed.operands)
    locations: list[Location | None] = [*packed.locations, None]
    columns = zip(
        accumulate(packed.ids), packed.form, accumulate(packed.parent), packed.indent, packed.where, strict=True
    )
    table = (
        Op(op, forms[form], tuple([op - by for by in islice(offsets, uses[form])]), parent, indent, locations[where])
        for op, form, parent, indent, where in columns
    )
    listings: list[Listing] = []
    for listing in packed.listings:
        base = listings[listing.base] if listing.base >= 0 else Listing((), ())
        ops: list[Op] = []
        names: list[str] = []
        last = ""
        for start, length in zip(listing.runs[::2], listing.runs[1::2], strict=True):
            run = base.ops[start : start + length] if start >= 0 else list(islice(table, length))
            if len(run) != length:
                raise ValueError("a run of lines is cut short")
            ops += run
            if start >= 0 and not listing.renumbered:
                names += base.names[start : start + length]
                continue
            for op in run:
                if DEF in op.form.text:
                    last = listing.names.get(len(names)) or _next_name(last)
                names.append(last if DEF in op.form.text else "")
        for at, name in listing.names.items():
            names[at] = name
        if not trusted:
            _check_references(ops)
        listings.append(Listing(ops, names))
    return listings


def _check_references(ops: list[Op]) -> None:
    known = {op.id for op in ops}
    if len(known) != len(ops) or NOWHERE in known or not known.issuperset([u for op in ops for u in op.operands]):
        raise ValueError("an operation is missing or repeated")

"""Many listings as a few columns of small numbers. `docs/format.md` describes the layout."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, islice, pairwise
from typing import Final

from msgspec import Struct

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


def _differences(numbers: Iterable[int]) -> list[int]:
    return [later - earlier for earlier, later in pairwise([0, *numbers])]


def pack(listings: Sequence[tuple[Listing, int]]) -> PackedIR:
    """Pack listings, each given with the index of an earlier one that it resembles, or -1."""
    table: list[Op] = []
    packed = [_against(listing, listings[base][0] if base >= 0 else None, base, table) for listing, base in listings]
    forms = {form: at for at, form in enumerate(dict.fromkeys(op.form for op in table))}
    locations = {where: at for at, where in enumerate(dict.fromkeys(op.where for op in table if op.where))}
    return PackedIR(
        forms=[PackedForm(form.text, form.kind, form.role, form.memory, form.level) for form in forms],
        locations=list(locations),
        ids=_differences(op.id for op in table),
        form=[forms[op.form] for op in table],
        parent=_differences(op.parent for op in table),
        indent=[op.indent for op in table],
        where=[locations[op.where] if op.where else -1 for op in table],
        operands=[op.id - use for op in table for use in op.operands],
        listings=packed,
    )


def _against(listing: Listing, base: Listing | None, base_index: int, table: list[Op]) -> PackedListing:
    position = {id(op): at for at, op in enumerate(base.ops)} if base else {}
    sources = [position.get(id(op), -1) for op in listing.ops]
    runs: list[int] = []
    expected = None
    for op, source in zip(listing.ops, sources, strict=True):
        if source == expected:
            runs[-1] += 1
        else:
            runs += (source, 1)
        if source < 0:
            table.append(op)
        expected = source + 1 if source >= 0 else -1
    old_names = base.names if base else ()
    renamed = sum(
        source >= 0 and old_names[source] != name for source, name in zip(sources, listing.names, strict=True)
    )
    renumbered = renamed * 4 > len(sources)
    surprises: dict[int, str] = {}
    last = ""
    for at, (op, source, name) in enumerate(zip(listing.ops, sources, listing.names, strict=True)):
        if source >= 0 and not renumbered:
            predicted = old_names[source]
        elif DEF in op.form.text:
            predicted, last = _next_name(last), name
        else:
            predicted = ""
        if name != predicted:
            surprises[at] = name
    return PackedListing(base_index, runs, renumbered, surprises)


def unpack(packed: PackedIR) -> list[Listing]:
    """Raises ValueError or IndexError if the columns do not fit together."""
    if sum(max(count, 0) for listing in packed.listings for count in listing.runs[1::2]) > MOST_LINES:
        raise ValueError(f"it holds more than {MOST_LINES:,} lines of IR")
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
        for start, count in zip(listing.runs[::2], listing.runs[1::2], strict=True):
            run = base.ops[start : start + count] if start >= 0 else list(islice(table, count))
            if len(run) != count:
                raise ValueError("a run of lines is cut short")
            ops += run
            if start >= 0 and not listing.renumbered:
                names += base.names[start : start + count]
                continue
            for op in run:
                if DEF in op.form.text:
                    last = listing.names.get(len(names)) or _next_name(last)
                names.append(last if DEF in op.form.text else "")
        for at, name in listing.names.items():
            names[at] = name
        _check_references(ops)
        listings.append(Listing(ops, names))
    return listings


def _check_references(ops: list[Op]) -> None:
    known = {op.id for op in ops}
    if len(known) != len(ops) or NOWHERE in known or not known.issuperset([u for op in ops for u in op.operands]):
        raise ValueError("an operation is missing or repeated")

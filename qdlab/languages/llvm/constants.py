"""Constants that are `undef` or `poison`, as a whole or in part."""

import re
from collections.abc import Iterator
from typing import Final

from qdlab.languages.llvm import poison, syntax
from qdlab.languages.llvm.layout import Layout, is_aggregate, is_vector, lanes
from qdlab.languages.llvm.module import Function
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer, like, splat
from qdlab.run.cpu import numbers, shadows

UNDEFINED: Final = re.compile(r'(?<![\w.$%@"\\-])(?:undef|poison)\b(?![^"]*"(?:$|[,\] }>]))')
ACTION: Final = "uses `undef` or `poison`{at}"
_WHOLE: Final = ("undef", "poison")
_MOST_BYTES: Final = 1024


def zeroed(given: Operand) -> Operand:
    return Operand(given.type, UNDEFINED.sub("zeroinitializer", given.value))


def _members(layout: Layout, given: Operand) -> Iterator[tuple[int, Operand]]:
    """With their offsets."""
    members = list(layout.members(layout.resolved(given.type)))
    if given.value in _WHOLE:
        return ((offset, Operand(kind, given.value)) for offset, kind in members)
    inner = given.value[2:-2] if given.value.startswith("<{") else given.value[1:-1]
    return ((offset, syntax.operand(text)) for (offset, _), text in zip(members, syntax.split(inner), strict=True))


def holes(layout: Layout, given: Operand) -> Iterator[tuple[int, int]]:
    """The offset and the size of each undefined part of a global's first value."""
    if given.value in _WHOLE:
        yield 0, layout.size(given.type)
    elif given.value[0] in "[{<" and UNDEFINED.search(given.value):
        for offset, member in _members(layout, given):
            yield from ((offset + within, size) for within, size in holes(layout, member))


def lanes_that_are(given: Operand, words: tuple[str, ...] = _WHOLE) -> str | None:
    """A mask for a scalar or a vector, unless none is."""
    if given.value in words:
        return splat(like(given.type, "i1"), "true")
    listed = syntax.split(given.value[1:-1]) if given.value.startswith("<") else []
    marks = [lane.rpartition(" ")[2] in words for lane in listed]
    return f"<{', '.join(f'i1 {int(mark)}' for mark in marks)}>" if any(marks) else None


def stand_in(w: Writer, line: int, given: Operand) -> str:
    """A value in its place. It is made at the function's start, since a phi can have nothing before it."""
    body, w.out = w.out, w.prologue
    site = w.site(line, "filler" if is_aggregate(given.type) or is_vector(given.type) else "undef", ACTION)
    if w.image.mode.varies and w.module.layout.size(given.type) <= _MOST_BYTES:
        value, shadow = _varied(w, site, given)
        name = w.emit(f"freeze {value}")
        poison.add(w, name, shadow)
    else:
        w.call(numbers.poison, site, "true")
        name = zeroed(given).value
    w.out = body
    return name


def _varied(w: Writer, site: int, given: Operand) -> tuple[Operand, Operand]:
    """A value and its shadow."""
    value, shadow = zeroed(given), Operand(poison.type_of(w, given.type), poison.CLEAN)
    if value == given:
        return value, shadow
    if is_aggregate(given.type):
        parts = [_varied(w, site, member) for _, member in _members(w.module.layout, given)]
        value = Operand(value.type, w.joined(value.type, [part for part, _ in parts]))
        return value, Operand(shadow.type, w.joined(shadow.type, [part for _, part in parts]))
    if mask := lanes_that_are(given, ("undef",) if w.is_exact else _WHOLE):
        value = w.varied(value, mask, site)
        shadow = poison.where(w, w.call(shadows.taints), Operand(shadow.type, mask))
    if w.is_exact and (mask := lanes_that_are(given, ("poison",))):
        is_followed = w.call(shadows.arises, site, "true")
        shadow = poison.either(w, shadow, poison.where(w, is_followed, Operand(shadow.type, mask)))
    return value, shadow


def picks(mask: Operand) -> list[int | None]:
    """The lanes that a shuffle takes."""
    if mask.value.startswith("<"):
        listed = [each.rpartition(" ")[2] for each in syntax.split(mask.value[1:-1])]
    else:
        listed = [mask.value.replace("zeroinitializer", "0").removesuffix(")").rpartition(" ")[2]] * lanes(mask.type)[0]
    return [int(each) if each.isdecimal() else None for each in listed]


def is_unseen(function: Function, each: Instruction, at: int) -> bool:
    """Whether no member of that operand is ever looked at, as when it only starts a chain of insertions."""
    kind = each.operands[at].type
    count = len(syntax.split(kind[1:-1])) if kind.startswith("{") else lanes(kind)[0]
    return bool(count) and _are_unseen(function, each, at, set(range(count)))


def _are_unseen(function: Function, each: Instruction, at: int, members: set[int]) -> bool:
    if each.opcode == "shufflevector":
        first = at * lanes(each.type)[0]
        return members.isdisjoint(pick - first for pick in picks(each.operands[2]) if pick is not None)
    if each.opcode not in ("insertelement", "insertvalue") or at or len(each.operands) != 3:
        return False
    index = each.operands[2].value or each.operands[2].type
    if not index.isdecimal() or int(index) not in members:
        return False
    rest = members - {int(index)}
    return not rest or all(_are_unseen(function, user, place, rest) for user, place in function.users[each.result])

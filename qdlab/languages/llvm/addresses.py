"""`getelementptr`. Each index moves the pointer, and each move is held to `inbounds`, `nusw` and `nuw`."""

import re
from collections.abc import Iterator, Sequence
from typing import Final

from qdlab.languages.llvm import constants, poison
from qdlab.languages.llvm.layout import bits, is_vector, lanes
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer, like
from qdlab.run.cpu import shadows

_PROMISES: Final = {
    "inbounds": shadows.IN_BOUNDS | shadows.NO_SIGNED_WRAP,
    "nusw": shadows.NO_SIGNED_WRAP,
    "nuw": shadows.NO_UNSIGNED_WRAP,
}


def offset(w: Writer, each: Instruction) -> None:
    space = re.search(r"ptr addrspace\((\d+)\)", each.printed)
    if w.is_exact and (width := w.module.index_bits(space[1] if space else "0")) < 64:
        each = each._replace(operands=tuple(_narrowed(w, one, width) for one in each.operands))
    w.define(each, f"getelementptr {each.type}, {', '.join(map(str, each.operands))}")
    shape = next((one.type for one in each.operands if is_vector(one.type)), "ptr")
    poison.inherit(w, each, like(shape, "ptr"))
    flags = [flag for flag in each.flags if flag in _PROMISES]
    if not (w.is_exact and flags):
        return
    if shape == "ptr":
        poison.add(w, each.result, _strays(w, each, flags, each.operands))
        return
    count = lanes(shape)[0]
    columns = [_lanes_of(w, one, count) for one in each.operands]
    marks = [_strays(w, each, flags, row) for row in zip(*columns, strict=True)]
    if w.tracks:
        poison.add(w, each.result, Operand(like(shape, "i1"), w.joined(like(shape, "i1"), marks)))


def _narrowed(w: Writer, given: Operand, width: int) -> Operand:
    """A target with narrow pointers drops the high bits of an index."""
    if lanes(given.type)[1] == "ptr" or bits(lanes(given.type)[1]) <= width or re.fullmatch(r"\d{1,2}", given.value):
        return given
    narrow = Operand(like(given.type, f"i{width}"), w.emit(f"trunc {given} to {like(given.type, f'i{width}')}"))
    poison.add(w, narrow.value, poison.of(w, given))
    return narrow


def _lanes_of(w: Writer, given: Operand, count: int) -> list[Operand]:
    """A struct's index is the same constant in every lane, and must stay a constant."""
    if not is_vector(given.type):
        return [given] * count
    if given.value.startswith(("zeroinitializer", "splat (i")) and None not in (numbers := constants.picks(given)):
        return [Operand(lanes(given.type)[1], str(number) if "ptr" not in given.type else "null") for number in numbers]
    return list(w.members(given))


def _moves(w: Writer, kind: str, indices: Sequence[Operand]) -> Iterator[tuple[Operand, int]]:
    """Each index, with the bytes that one of it moves."""
    types = w.module.layout
    for at, index in enumerate(indices):
        resolved = types.resolved(kind)
        if not at:
            yield index, types.size(kind)
        elif lanes(resolved)[0] or resolved.startswith("["):
            kind = lanes(resolved)[1]
            yield index, types.size(kind)
        else:
            distance, kind = types.member(resolved, int(index.value))
            yield Operand("i64", str(distance)), 1


def _strays(w: Writer, each: Instruction, flags: Sequence[str], operands: Sequence[Operand]) -> Operand:
    """The shadow that one lane's promises give."""
    promises = shadows.NULL_IS_EMPTY if w.null_is_empty and "addrspace" not in each.printed else 0
    for flag in flags:
        promises |= _PROMISES[flag]
    site = w.site(each.line, "tracked", f"breaks the promise of the `getelementptr {' '.join(flags)}`{{at}}")
    pointer, shadow = operands[0], Operand("i1", poison.CLEAN)
    moves = [(index, stride) for index, stride in _moves(w, each.type, operands[1:]) if index.value != "0"]
    for at, (index, stride) in enumerate(moves, 1):
        count = w.emit(f"sext {index} to i64") if bits(index.type) < 64 else w.convert(index, "i64")
        is_followed = w.call(shadows.strays, site, pointer, count, stride, promises)
        if w.tracks:
            shadow = poison.either(w, shadow, Operand("i1", is_followed))
        if at < len(moves):
            pointer = w.at_offset(pointer, w.emit(f"mul i64 {count}, {stride}"))
    return shadow

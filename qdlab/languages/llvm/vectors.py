"""Instructions and intrinsics that move lanes about, and those that load and store some lanes only."""

import re
from collections.abc import Sequence
from typing import Final

from qdlab.languages.llvm import constants, poison
from qdlab.languages.llvm.known import Found, means
from qdlab.languages.llvm.layout import bits, is_vector, is_word, lanes
from qdlab.languages.llvm.poison import CLEAN
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer, like
from qdlab.run.cpu import layout, shadows
from qdlab.run.cpu.layout import Manner

_VECTOR: Final = r"@llvm\.vector\."


def element(w: Writer, each: Instruction) -> None:
    """`extractelement` and `insertelement`."""
    *values, index = each.operands
    count, scalar = lanes(values[0].type)
    kind, verb = (scalar, "extracts from") if each.opcode == "extractelement" else (values[0].type, "inserts")
    outside = None
    if not (index.value.isdecimal() and int(index.value) < count):
        poison.inherit(w, each, kind, [index])
        wide = f"i{max(bits(index.type), 64)}"
        number = w.convert(index, wide)
        outside = w.emit(f"icmp uge {wide} {number}, {count}")
        index = Operand(wide, w.emit(f"select i1 {outside}, {wide} 0, {wide} {number}"))
    marks = [poison.of(w, one) for one in values]
    if any(shadow.value != CLEAN for shadow in marks):
        moved = w.emit(f"{each.opcode} {', '.join(map(str, marks))}, {index}")
        poison.add(w, each.result, Operand(like(kind, "i1"), moved))
    result = Operand(kind, w.emit(f"{each.opcode} {', '.join(map(str, values))}, {index}"))
    if outside:
        result = poison.arise(w, each, result, w.splat(like(kind, "i1"), outside), f"{verb} outside a vector{{at}}")
    w.alias(each, result)


def lanes_of(w: Writer, vector: Operand) -> list[Operand]:
    """Each with its shadow."""
    found = [Operand(lane.type, w.emit(f"freeze {lane}")) for lane in w.members(vector)]
    for lane, shadow in zip(found, w.members(poison.of(w, vector)), strict=True):
        poison.add(w, lane.value, shadow)
    return found


def constant(element: str, numbers: Sequence[int]) -> Operand:
    return Operand(f"<{len(numbers)} x {element}>", f"<{', '.join(f'{element} {number}' for number in numbers)}>")


def _shuffled(w: Writer, first: Operand, second: Operand, picks: Sequence[int]) -> Operand:
    """The result's shadow is the same shuffle of the operands'."""
    mask = constant("i32", picks)
    left, right = poison.of(w, first), poison.of(w, second)
    shadow = CLEAN if left.value == right.value == CLEAN else w.emit(f"shufflevector {left}, {right}, {mask}")
    result = Operand(like(mask.type, lanes(first.type)[1]), w.emit(f"shufflevector {first}, {second}, {mask}"))
    poison.add(w, result.value, Operand(like(mask.type, "i1"), shadow))
    return result


def _give(w: Writer, each: Instruction, result: Operand) -> None:
    poison.add(w, each.result, poison.of(w, result))
    w.alias(each, result)


def shuffle(w: Writer, each: Instruction) -> None:
    first, second, mask = each.operands
    result = _shuffled(w, first, second, [pick or 0 for pick in constants.picks(mask)])
    if holds := constants.lanes_that_are(mask):
        site = w.site(each.line, "filler", "uses an undefined lane of a shuffle{at}")
        if not w.is_exact:
            result = w.varied(result, holds, site)
        elif (is_followed := w.call(shadows.arises, site, "true")) and w.tracks:
            poison.add(w, each.result, poison.where(w, is_followed, Operand(like(mask.type, "i1"), holds)))
    _give(w, each, result)


def _picked(w: Writer, vectors: Sequence[Operand], picks: Sequence[int]) -> Operand:
    """From the lanes of all these vectors, one after another."""
    result, start = None, 0
    for vector in vectors:
        own = range(start, start := start + lanes(vector.type)[0])
        part = _shuffled(w, vector, vector, [pick - own.start if pick in own else 0 for pick in picks])
        blend = [at + len(picks) if pick in own else at for at, pick in enumerate(picks)]
        result = _shuffled(w, result, part, blend) if result else part
    assert result
    return result


def _start(w: Writer, each: Instruction, overload: int) -> int:
    """An index into a scalable vector counts in `vscale`s, if the part is scalable too."""
    is_scaled = each.callee.split(".")[3 + overload].startswith("nxv")
    return int(each.operands[-1].value) * (w.module.vscale if is_scaled else 1)


@means(_VECTOR + r"extract\.(?!last).*")
def extract(w: Writer, each: Instruction, _: Found) -> None:
    start = _start(w, each, 0)
    _give(w, each, _picked(w, each.operands[:1], range(start, start + lanes(each.type)[0])))


@means(_VECTOR + r"insert\..*")
def insert(w: Writer, each: Instruction, _: Found) -> None:
    start, count = _start(w, each, 1), lanes(each.type)[0]
    part = range(start, start + lanes(each.operands[1].type)[0])
    _give(w, each, _picked(w, each.operands[:2], [count + at - start if at in part else at for at in range(count)]))


@means(_VECTOR + r"reverse\..*")
def reverse(w: Writer, each: Instruction, _: Found) -> None:
    _give(w, each, _picked(w, each.operands, range(lanes(each.type)[0])[::-1]))


@means(_VECTOR + r"splice\.(left|right)\..*")
def splice(w: Writer, each: Instruction, found: Found) -> None:
    count, offset = lanes(each.type)[0], each.operands[2].value
    if not offset.isdecimal():
        w.stop(each, "limit", "the program splices vectors{at} at an offset that is no constant")
        return
    start = int(offset) if found[1] == "left" else count - int(offset)
    _give(w, each, _picked(w, each.operands[:2], range(start, start + count)))


@means(_VECTOR + r"interleave\d\..*")
def interleave(w: Writer, each: Instruction, _: Found) -> None:
    count, ways = lanes(each.operands[0].type)[0], len(each.operands)
    _give(w, each, _picked(w, each.operands, [way * count + at for at in range(count) for way in range(ways)]))


@means(_VECTOR + r"deinterleave(\d)\..*")
def deinterleave(w: Writer, each: Instruction, found: Found) -> None:
    count, ways = lanes(each.operands[0].type)[0], int(found[1])
    parts = [_picked(w, each.operands, range(way, count, ways)) for way in range(ways)]
    if w.tracks:
        kind = poison.type_of(w, each.type)
        poison.add(w, each.result, Operand(kind, w.joined(kind, [poison.of(w, part) for part in parts])))
    w.alias(each, Operand(each.type, w.joined(each.type, parts)))


@means(_VECTOR + r"partial\.reduce\.add\..*")
def partial_sum(w: Writer, each: Instruction, _: Found) -> None:
    """Which lane takes which addend is open. Only their total is ever used."""
    (total, addends), count = each.operands, lanes(each.type)[0]
    poison.inherit(w, each, each.type)
    for start in range(0, lanes(addends.type)[0], count):
        total = Operand(each.type, w.emit(f"add {total}, {_picked(w, [addends], range(start, start + count)).value}"))
    w.alias(each, total)


@means(r"@llvm\.vscale\..*")
def vscale(w: Writer, each: Instruction, _: Found) -> None:
    w.give(each, str(w.module.vscale))


@means(r"@llvm\.get\.active\.lane\.mask\..*")
def active_lanes(w: Writer, each: Instruction, _: Found) -> None:
    (base, end), count = each.operands, lanes(each.type)[0]
    poison.inherit(w, each, each.type)
    left = w.convert(Operand(base.type, w.emit(f"call {base.type} @llvm.usub.sat({end}, {base})")), "i64")
    w.define(each, f"icmp ult {constant('i64', range(count))}, {w.splat(like(each.type, 'i64'), left)}")


def _bits_of_mask(w: Writer, mask: Operand) -> Operand:
    whole = f"i{lanes(mask.type)[0]}"
    return Operand(whole, w.emit(f"bitcast {like(mask.type, 'i1')} {w.emit(f'icmp ne {mask}, {CLEAN}')} to {whole}"))


@means(r"@llvm\.experimental\.cttz\.elts\..*")
def first_active_lane(w: Writer, each: Instruction, _: Found) -> None:
    """The lanes after it may be poison, as those past an early exit are."""
    mask, promise = each.operands
    active = _bits_of_mask(w, mask)
    if (shadow := poison.of(w, mask)).value != CLEAN:
        up_to_first = w.emit(f"xor {active}, {w.emit(f'sub {active}, 1')}")
        seen = w.emit(f"and {_bits_of_mask(w, shadow)}, {up_to_first}")
        poison.add(w, each.result, Operand("i1", w.emit(f"icmp ne {active.type} {seen}, 0")))
    count = Operand(active.type, w.emit(f"call {active.type} @llvm.cttz({active}, i1 false)"))
    result = Operand(each.type, w.convert(count, each.type))
    if promise.value == "true":
        result = poison.arise(w, each, result, w.emit(f"icmp eq {active}, 0"), "finds no active lane{at}")
    w.define(each, f"freeze {result}")


@means(r"@llvm\.experimental\.vector\.extract\.last\.active\..*")
def last_active_lane(w: Writer, each: Instruction, _: Found) -> None:
    vector, mask, result = each.operands
    shadow = poison.of(w, result)
    poison.inherit(w, each, each.type, [mask])
    for is_on, lane, mark in zip(w.members(mask), w.members(vector), w.members(poison.of(w, vector)), strict=True):
        shadow = Operand("i1", w.emit(f"select {is_on}, {mark}, {shadow}"))
        result = Operand(each.type, w.emit(f"select {is_on}, {lane}, {result}"))
    poison.add(w, each.result, shadow)
    w.alias(each, result)


# Masked memory


def _addresses(w: Writer, pointer: Operand, mask: Operand, size: int, *, is_packed: bool) -> Operand:
    """Each lane's. Packed lanes lie one after another, with no room for those that are off."""
    if is_vector(pointer.type):
        return pointer
    offsets = constant("i64", range(0, lanes(mask.type)[0] * size, size))
    if is_packed:
        ends = [Operand("i64", "0")]
        for is_on in w.members(mask):
            ends.append(Operand("i64", w.emit(f"add {ends[-1]}, {w.emit(f'select {is_on}, i64 {size}, i64 0')}")))
        offsets = Operand(offsets.type, w.joined(offsets.type, ends[:-1]))
    return Operand(like(mask.type, "ptr"), w.emit(f"getelementptr i8, {pointer}, {offsets}"))


def _spilled(w: Writer, given: Operand, room: str = "") -> Operand:
    place = Operand("ptr", w.scratch(room or given.type))
    w.out.append(f"store {given}, {place}, align 1")
    return place


@means(r"@llvm\.masked\.(load|gather|expandload|store|scatter|compressstore)\..*")
def masked(w: Writer, each: Instruction, found: Found) -> None:
    """A lane that is off touches nothing, and its address may be anything."""
    is_load = each.type != "void"
    pointer, mask, values = each.operands if is_load else (*each.operands[1:], each.operands[0])
    count, element = lanes(values.type)
    if not (is_word(element) and bits(element) in (8, 16, 32, 64)):
        w.stop(each, "limit", f"the program has a masked access{{at}} to lanes of `{element}`")
        return
    size = bits(element) // 8
    poison.require(w, each.line, mask, "has poison in a mask{at}")
    if (shadow := poison.fitted(w, poison.of(w, pointer), mask.type)).value != CLEAN:
        used = Operand(mask.type, w.emit(f"and {mask}, {shadow.value}"))
        poison.forbid(w, each.line, used, "uses poison as an address{at}")
    addresses = _addresses(w, pointer, mask, size, is_packed=found[1] in ("expandload", "compressstore"))
    promised = int(stated[1]) if (stated := re.search(r" align (\d+)", each.printed)) else 1
    manner = layout.aligned(Manner.PLAIN, promised if is_vector(pointer.type) else min(promised, size))
    switches = Operand(like(mask.type, "i8"), w.emit(f"zext {mask} to {like(mask.type, 'i8')}"))
    place = _spilled(w, values, f"[2 x {values.type}]")
    marks = w.at_offset(place, count * size)
    poison.to_bytes(w, marks, poison.of(w, values), values.type)
    site = w.site(each.line)
    routine = shadows.load_lanes if is_load else shadows.store_lanes
    w.call(routine, site, count, size, manner, _spilled(w, addresses), _spilled(w, switches), place)
    if not is_load:
        w.image.stored[site] = values.type
        return
    if w.tracks:
        poison.add(w, each.result, poison.from_bytes(w, marks, values.type))
    w.define(each, f"load {values.type}, {place}, align 1")

"""A call of a function that is only declared, and whose meaning is not known.

It is an event, unless its attributes let passes drop or merge it: its arguments, and the memory that it may read, are
among the results. What it gives back is made up, from nothing but what it may depend on.
"""

import itertools
import re
import zlib
from typing import Final

from qdlab.errors import CannotRun
from qdlab.languages.llvm import allocators, attributes, names, poison
from qdlab.languages.llvm.layout import bits, is_float, is_vector, is_word, lanes
from qdlab.languages.llvm.outside import ANYTHING, Effects
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer
from qdlab.run.cpu import events, layout, numbers, objects

POINTED_TO: Final = '@"a made-up function"'
"""What a call reaches through a pointer that qdlab made up."""
_FRESH_BYTES: Final = 1024
_DEPTH: Final = 2


def count_of(callee: str) -> str:
    return f"the number of calls of {names.quoted(callee)}"


def call(w: Writer, each: Instruction) -> None:
    outside, callee = w.image.outside, names.quoted(each.callee)
    effects = outside.effects(each.callee) if outside and not each.callee.startswith("@llvm.") else None
    effects = ANYTHING if each.callee == POINTED_TO else effects
    if effects and "noreturn" in effects.function:
        w.stop(each, "assertion", f"calls {callee}{{at}}, which does not return")
    elif effects and attributes.argument(effects.function, "allockind"):
        allocators.as_allocator(w, each, effects)
    elif effects and (effects.is_event or not effects.is_library) and _has_leaves(w, each):
        _made_up_call(w, each, effects)
    else:
        w.stop(each, "limit", f"the program calls the external function {callee}{{at}}, whose meaning is not known")


def _has_leaves(w: Writer, each: Instruction) -> bool:
    try:
        for kind in (each.type, *(one.type for one in each.operands)):
            w.module.layout.leaves(kind)
    except CannotRun:
        return False
    return True


def _made_up_call(w: Writer, each: Instruction, effects: Effects) -> None:
    site, identity = w.site(each.line), zlib.crc32(each.callee.encode())
    w.image.declared[each.callee] = effects
    if effects.is_event:
        w.call(events.record_word, site, w.channel(count_of(each.callee), "void"), 1, 0)
        w.call(events.record_word, site, w.channel("the order of calls", "i32"), identity, 0)
        _record(w, each, effects, site)
    returned = [one for at, one in enumerate(each.operands) if "returned" in effects.of_parameter(at)]
    written = [at for at, one in enumerate(each.operands) if one.type == "ptr" and _may_write(effects, at)]
    w.image.makes_up_values |= bool(written or (each.result and not returned)) and each.callee != POINTED_TO
    for at in written if not effects.is_library else ():
        _write_through(w, each.operands[at], effects.of_parameter(at), site, is_event=effects.is_event)
    has_state = effects.is_event or "inaccessiblemem" in effects.reads
    changes_state = effects.is_event and "inaccessiblemem" in effects.writes
    drawn = w.call(events.draw_for, identity, int(has_state), int(changes_state))
    if not each.result:
        return
    if returned and returned[0].type == each.type:
        poison.inherit(w, each, each.type, returned[:1])
        w.define(each, f"freeze {returned[0]}")
        return
    if not effects.is_event:
        drawn = _with_arguments(w, each, effects, drawn, site)
    w.define(each, f"freeze {each.type} {_made_up(w, each, effects, drawn)}")


def _may_read(effects: Effects, at: int) -> bool:
    words = effects.of_parameter(at)
    is_blind = any(word in ("writeonly", "readnone") or word.startswith(("initializes(", "sret(")) for word in words)
    return "argmem" in effects.reads and not is_blind and not effects.is_library


def _may_write(effects: Effects, at: int) -> bool:
    words = effects.of_parameter(at)
    is_barred = any(word in ("readonly", "readnone") or word.startswith("byval(") for word in words)
    return "argmem" in effects.writes and not is_barred


def _record(w: Writer, each: Instruction, effects: Effects, site: int) -> None:
    callee, function = names.quoted(each.callee), w.module.functions.get(each.callee)
    sees_all = "other" in effects.reads and not effects.is_library
    for at, one in enumerate(each.operands):
        is_fixed = function is not None and at < len(function.parameters)
        name = f"argument {at + 1} of {callee}" + ("" if is_fixed else f" (as `{one.type}`)")
        copied = attributes.argument(effects.of_parameter(at), "byval")
        if not copied:
            _record_value(w, name, one, site)
        if one.type == "ptr" and (copied or _may_read(effects, at)):
            most = w.module.layout.size(copied) if copied else events.MOST_SEEN
            w.call(
                events.record_memory, site, w.channel(f"the memory at {name}"), _usable(w, one), most, _DEPTH * sees_all
            )
    assert w.image.outside
    for name, number in w.image.outside.watched if sees_all else ():
        channel = w.channel(f"`{name}` at the calls of {callee}")
        w.call(events.record_memory, site, channel, layout.pointer_to(number), events.MOST_SEEN_BEYOND, 0)


def _usable(w: Writer, pointer: Operand) -> Operand:
    """Poison points to nothing, so that what was seen through it does not count."""
    shadow = poison.of(w, pointer)
    return pointer if shadow.value == poison.CLEAN else Operand("ptr", w.emit(f"select {shadow}, ptr null, {pointer}"))


def _record_value(w: Writer, name: str, given: Operand, site: int) -> None:
    is_one_channel = is_word(lanes(given.type)[1] if is_vector(given.type) else given.type)
    for at, (leaf, is_poison) in enumerate(zip(w.leaves(given), poison.of_leaves(w, given), strict=True)):
        channel = w.channel(name, given.type) if is_one_channel else w.channel(f"part {at} of {name}", leaf.type)
        w.call(events.record_word, site, channel, w.word(leaf), is_poison)


def _write_through(w: Writer, pointer: Operand, words: attributes.Words, site: int, *, is_event: bool) -> None:
    """It writes what it promises to, and otherwise only what was never written, so that the program's data last."""
    stated = re.findall(r"\((-?\d+), (-?\d+)\)", attributes.argument(words, "initializes") or "")
    ranges = [(int(start), int(end)) for start, end in stated]
    if result := attributes.argument(words, "sret"):
        ranges.append((0, w.module.layout.size(result)))
    for start, end in ranges:
        w.call(objects.fill, site, w.at_offset(pointer, start), 0, end - start)
    if is_event:
        w.call(events.fill_in, site, pointer)


def _with_arguments(w: Writer, each: Instruction, effects: Effects, drawn: str, site: int) -> str:
    """Addresses are left out, since they differ from step to step."""
    for at, one in enumerate(each.operands):
        poison.add(
            w, each.result, poison.fitted(w, poison.anywhere(w, poison.of(w, one)), poison.type_of(w, each.type))
        )
        words = [w.word(leaf) for leaf in w.leaves(one) if leaf.type != "ptr"]
        if one.type == "ptr" and _may_read(effects, at):
            words.append(w.call(events.first_byte, site, one))
        for word in words:
            drawn = w.call(numbers.mix, w.add(drawn, word))
    return drawn


def _made_up(w: Writer, each: Instruction, effects: Effects, drawn: str) -> str:
    turns, within = itertools.count(), attributes.argument(effects.result, "range")

    def leaf(kind: str) -> str:
        word = w.call(numbers.mix, w.add(drawn, next(turns)))
        if kind == "ptr" and "noalias" in effects.result:
            size = max(_FRESH_BYTES, int(attributes.argument(effects.result, "dereferenceable") or 0))
            return w.from_word(allocators.zeroed_memory(w, each, str(size)), kind)
        if kind == "ptr":
            return w.from_word(w.call(events.made_up_pointer, word), kind)
        if within and is_word(lanes(each.type)[1]):
            ((low, high),) = attributes.bounds(within)
            step = w.emit(f"urem i64 {word}, {min((high - low) % (1 << bits(kind)), 64) or 1}")
            return w.from_word(w.add(step, low), kind)
        if is_float(kind):
            eighths = w.emit(f"uitofp i64 {w.emit(f'and i64 {word}, 31')} to double")
            return w.convert(Operand("double", w.emit(f"fmul double {eighths}, 0.125")), kind)
        return w.from_word(word if kind == "i1" else w.call(events.made_up_integer, word), kind)

    return w.assembled(each.type, leaf)

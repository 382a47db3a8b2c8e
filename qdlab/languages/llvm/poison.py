"""Follow poison, lane by lane. Beside each value runs its shadow: the same shape, with an `i1` for each scalar.

A shadow is true just where LLVM's reference manual makes the value poison. Branching on poison, or using it as an
address or a divisor, stops the run. `undef` is no poison: its bits are flipped instead, as are those that `freeze`
chooses. Only a run that varies undefined values has shadows. Any other merely notes where they arise.
"""

from collections.abc import Callable, Sequence
from typing import Final

from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.layout import bits, is_aggregate, is_vector, is_word, lanes, word_widths
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import PASSED_SHADOWS, Writer, like, splat
from qdlab.run.cpu import shadows
from qdlab.run.cpu.sites import Cause

CLEAN: Final = "zeroinitializer"


def type_of(w: Writer, kind: str) -> str:
    if not is_aggregate(kind):
        return like(kind, "i1")
    kind = w.module.layout.resolved(kind)
    if kind[0] == "[":
        return f"[{lanes(kind)[0]} x {type_of(w, lanes(kind)[1])}]"
    return f"{{ {', '.join(type_of(w, member) for _, member in w.module.layout.members(kind))} }}"


def _forward(name: str) -> str:
    return f'%"qd.shadow {syntax.bare(name)}"'


def of(w: Writer, given: Operand) -> Operand:
    """Its shadow."""
    kind = type_of(w, given.type)
    if not w.tracks or not given.value.startswith("%") or given.type == "metadata":
        return Operand(kind, CLEAN)
    if given.value in w.shadows or given.value.startswith("%qd."):
        return Operand(kind, w.shadows.get(given.value, CLEAN))
    w.awaited[given.value] = kind
    return Operand(kind, _forward(given.value))


def settle(w: Writer, name: str) -> None:
    """Call it once all is known about a value's shadow."""
    shadow = w.shadows.setdefault(name, CLEAN)
    if kind := w.awaited.pop(name, None):
        w.out.append(f"{_forward(name)} = freeze {kind} {shadow}")


def either(w: Writer, first: Operand, second: Operand) -> Operand:
    """Of two shadows of one type."""
    if CLEAN in (first.value, second.value):
        return second if first.value == CLEAN else first
    if is_aggregate(first.type):
        pairs = zip(w.members(first), w.members(second), strict=True)
        return Operand(first.type, w.joined(first.type, [either(w, *pair) for pair in pairs]))
    return Operand(first.type, w.emit(f"or {first}, {second.value}"))


def add(w: Writer, name: str, shadow: Operand) -> None:
    if w.tracks and name:
        w.shadows[name] = either(w, Operand(shadow.type, w.shadows.get(name, CLEAN)), shadow).value


def anywhere(w: Writer, *given: Operand) -> Operand:
    """Whether any lane of these shadows is set."""
    found = Operand("i1", CLEAN)
    for shadow in (each for each in given if each.value != CLEAN):
        if is_aggregate(shadow.type):
            found = either(w, found, anywhere(w, *w.members(shadow)))
        else:
            found = either(w, found, Operand("i1", w.any_lane(shadow.type, shadow.value)))
    return found


def fitted(w: Writer, shadow: Operand, kind: str) -> Operand:
    """As a shadow of that type: lane for lane if they have as many, and otherwise all or nothing."""
    if shadow.type == kind or shadow.value == CLEAN:
        return Operand(kind, shadow.value)
    if is_aggregate(kind):
        return Operand(kind, w.joined(kind, [fitted(w, shadow, each) for _, each in w.module.layout.members(kind)]))
    return Operand(kind, w.splat(kind, anywhere(w, shadow).value))


def inherit(w: Writer, each: Instruction, kind: str, operands: Sequence[Operand] | None = None) -> None:
    """The result, of that type, is poison where an operand is."""
    for one in (each.operands if operands is None else operands) if w.tracks and each.result else ():
        add(w, each.result, fitted(w, of(w, one), type_of(w, kind)))


def forbid(w: Writer, line: int, shadow: Operand, action: str) -> None:
    if (found := anywhere(w, shadow)).value != CLEAN:
        w.stop_if(line, found.value, "undefined", action)


def require(w: Writer, line: int, given: Operand, action: str) -> None:
    if w.tracks:
        forbid(w, line, of(w, given), action)


def where(w: Writer, is_followed: str, holds: Operand) -> Operand:
    if holds.type == "i1":
        return Operand("i1", is_followed)
    return Operand(holds.type, w.emit(f"select i1 {is_followed}, {holds}, {holds.type} {CLEAN}"))


def arising(w: Writer, line: int, holds: Operand, action: str, cause: Cause = "tracked") -> Operand:
    """The shadow of poison that arises in those lanes."""
    is_followed = w.call(shadows.arises, w.site(line, cause, action), w.any_lane(holds.type, holds.value))
    return where(w, is_followed, holds) if w.tracks else Operand(holds.type, CLEAN)


def arise(w: Writer, each: Instruction, value: Operand, holds: str, action: str) -> Operand:
    """Gives the result. Threads trade values in ways that no shadow follows, so a kernel's poison is flipped."""
    if not w.is_exact:
        return w.varied(value, holds, w.site(each.line, "poison", action))
    add(w, each.result, arising(w, each.line, Operand(like(value.type, "i1"), holds), action))
    return value


def of_leaves(w: Writer, given: Operand) -> list[str]:
    """An `i1` for each of `Writer.leaves`."""
    return _of_leaves(w, given.type, of(w, given))


def _of_leaves(w: Writer, kind: str, shadow: Operand) -> list[str]:
    if bits(kind):
        return [shadow.value] * len(word_widths(kind))
    pairs = zip(w.module.layout.members(w.module.layout.resolved(kind)), w.members(shadow), strict=True)
    return [flag for (_, member), part in pairs for flag in _of_leaves(w, member, part)]


# Instructions that compute


def _divided(w: Writer, each: Instruction) -> None:
    dividend, divisor = each.operands
    require(w, each.line, divisor, "divides by poison{at}")
    if each.opcode[0] == "s" and (shadow := of(w, dividend)).value != CLEAN:
        by_minus_one = w.emit(f"icmp eq {divisor}, {splat(each.type, -1)}")
        forbid(w, each.line, Operand(shadow.type, w.emit(f"and {shadow}, {by_minus_one}")), "divides poison by -1{at}")
    inherit(w, each, each.type)


def _selected(w: Writer, each: Instruction) -> None:
    condition, *choices = each.operands
    first, second = (of(w, one) for one in choices)
    if (first.value, second.value) != (CLEAN, CLEAN):
        add(w, each.result, Operand(first.type, w.emit(f"select {condition}, {first}, {second}")))
    inherit(w, each, choices[0].type, [condition])


def _as_integers(kind: str) -> str:
    return like(kind, f"i{bits(lanes(kind)[1])}")


def _widened(w: Writer, shadow: Operand, kind: str) -> Operand:
    """All the bits of each lane of that type."""
    wide = _as_integers(kind)
    return shadow if wide == shadow.type else Operand(wide, w.emit(f"sext {shadow} to {wide}"))


def _reinterpreted(w: Writer, each: Instruction) -> None:
    shadow, kind = of(w, each.operands[0]), type_of(w, each.type)
    if shadow.value == CLEAN or shadow.type == kind or not (is_vector(shadow.type) and is_vector(kind)):
        inherit(w, each, each.type)
        return
    every_bit = w.emit(f"bitcast {_widened(w, shadow, each.operands[0].type)} to {_as_integers(each.type)}")
    add(w, each.result, Operand(kind, w.emit(f"icmp ne {_as_integers(each.type)} {every_bit}, {CLEAN}")))


_RULES: Final[dict[str, Callable[[Writer, Instruction], None]]] = {
    **dict.fromkeys(("sdiv", "udiv", "srem", "urem"), _divided),
    "select": _selected,
    "bitcast": _reinterpreted,
}


def propagate(w: Writer, each: Instruction) -> None:
    if each.opcode in _RULES:
        _RULES[each.opcode](w, each)
    else:
        inherit(w, each, each.type)


def frozen(w: Writer, given: Operand, shadow: Operand) -> Operand:
    if shadow.value == CLEAN:
        return given
    if not is_aggregate(given.type):
        return w.flipped(given, shadow.value, w.call(shadows.flips))
    pairs = zip(w.members(given), w.members(shadow), strict=True)
    return Operand(given.type, w.joined(given.type, [frozen(w, *pair) for pair in pairs]))


def freeze(w: Writer, each: Instruction) -> None:
    shadow = of(w, each.operands[0])
    if shadow.value != CLEAN:
        kept = w.emit(f"select i1 {w.call(shadows.taints)}, {shadow}, {shadow.type} {CLEAN}")
        add(w, each.result, Operand(shadow.type, kept))
    w.define(each, f"freeze {frozen(w, each.operands[0], shadow)}")


# Memory and calls


def has_whole_bytes(kind: str) -> bool:
    return is_vector(kind) and not bits(lanes(kind)[1]) % 8


def from_bytes(w: Writer, place: Operand, kind: str) -> Operand:
    """The shadow of a value of that type, from real memory in which its bytes of poison are not 0."""
    whole = _as_integers(kind) if has_whole_bytes(kind) else f"i{8 * w.module.layout.stored_size(kind)}"
    found = w.emit(f"icmp ne {whole} {w.emit(f'load {whole}, {place}, align 1')}, {CLEAN}")
    return fitted(w, Operand(like(whole, "i1"), found), type_of(w, kind))


def to_bytes(w: Writer, place: Operand, shadow: Operand, kind: str) -> None:
    """The reverse, for a vector of whole bytes."""
    w.out.append(f"store {_widened(w, shadow, kind)}, {place}, align 1")


def loaded(w: Writer, pointer: Operand, kind: str) -> Operand:
    """The shadow of what was just loaded."""
    size = w.module.layout.stored_size(kind)
    if is_word(kind):
        return Operand("i1", w.call(shadows.holds_poison, pointer, size))
    if is_aggregate(kind):
        members = w.module.layout.members(w.module.layout.resolved(kind))
        parts = [loaded(w, w.at_offset(pointer, offset), member) for offset, member in members]
        return Operand(type_of(w, kind), w.joined(type_of(w, kind), parts))
    place = Operand("ptr", w.scratch(kind))
    w.call(shadows.read_poison, pointer, size, place)
    return from_bytes(w, place, kind)


def stored(w: Writer, pointer: Operand, kind: str, shadow: Operand) -> None:
    """After a store."""
    if shadow.value == CLEAN:
        return
    size = w.module.layout.stored_size(kind)
    if is_aggregate(kind):
        members = w.module.layout.members(w.module.layout.resolved(kind))
        for (offset, member), part in zip(members, w.members(shadow), strict=True):
            stored(w, w.at_offset(pointer, offset), member, part)
    elif has_whole_bytes(kind):
        to_bytes(w, place := Operand("ptr", w.scratch(kind)), shadow, kind)
        w.call(shadows.write_poison, pointer, size, place)
    else:
        w.call(shadows.fill_poison, pointer, size, anywhere(w, shadow))


def _passed(w: Writer, kinds: Sequence[str]) -> list[Operand]:
    """Where the shadows of a call's arguments lie, or that of its result. Nothing runs between writing and reading."""
    start, offset, places = Operand("ptr", w.word_place(PASSED_SHADOWS)), 0, list[Operand]()
    for kind in kinds:
        places.append(w.at_offset(start, offset))
        offset += w.module.layout.size(kind)
    return places


def send(w: Writer, given: Sequence[Operand]) -> None:
    if w.tracks and given:
        found = [of(w, each) for each in given]
        for shadow, place in zip(found, _passed(w, [each.type for each in found]), strict=True):
            w.out.append(f"store {shadow}, {place}, align 1")


def receive(w: Writer, given: Sequence[Operand]) -> None:
    if w.tracks and given:
        kinds = [type_of(w, each.type) for each in given]
        for each, kind, place in zip(given, kinds, _passed(w, kinds), strict=True):
            w.shadows[each.value] = w.emit(f"load {kind}, {place}, align 1")

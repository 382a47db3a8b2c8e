"""The `llvm.vp` intrinsics, which RISC-V's vectoriser emits. A lane past their explicit length is off."""

from typing import Final

from qdlab.languages.llvm import constants, poison, vectors
from qdlab.languages.llvm.known import Found, means
from qdlab.languages.llvm.layout import lanes
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer, like

_VP: Final = r"@llvm\.(?:experimental\.)?vp\."


@means(r"@llvm\.experimental\.get\.vector\.length\..*")
def vector_length(w: Writer, each: Instruction, _: Found) -> None:
    left, factor, is_scalable = each.operands
    most = int(factor.value) * (w.module.vscale if is_scalable.value == "true" else 1)
    poison.inherit(w, each, each.type)
    w.give(each, w.emit(f"call i64 @llvm.umin(i64 {w.word(left)}, i64 {most})"))


def _active(w: Writer, each: Instruction, mask: Operand, length: Operand) -> Operand:
    poison.require(w, each.line, length, "uses poison as a length{at}")
    numbers = vectors.constant("i32", range(lanes(mask.type)[0]))
    within = Operand(mask.type, w.emit(f"icmp ult {numbers}, {w.splat(numbers.type, length.value)}"))
    active = Operand(mask.type, w.emit(f"and {within}, {mask.value}"))
    if (shadow := poison.of(w, mask)).value != poison.CLEAN:
        poison.add(w, active.value, Operand(mask.type, w.emit(f"and {within}, {shadow.value}")))
    return active


@means(_VP + r"(load|gather|store|scatter)\..*")
def access(w: Writer, each: Instruction, found: Found) -> None:
    *given, mask, length = each.operands
    operands = [*given, _active(w, each, mask, length)]
    if each.result:
        operands.append(Operand(each.type, constants.stand_in(w, each.line, Operand(each.type, "poison"))))
    vectors.masked(w, each._replace(operands=tuple(operands)), found)


@means(_VP + r"(?:merge|select)\..*")
def merge(w: Writer, each: Instruction, _: Found) -> None:
    mask, chosen, other, length = each.operands
    selection = each._replace(opcode="select", operands=(_active(w, each, mask, length), chosen, other))
    if w.tracks:
        poison.propagate(w, selection)
    w.define(each, f"select {', '.join(map(str, selection.operands))}")


@means(_VP + r"reverse\..*")
def reverse(w: Writer, each: Instruction, _: Found) -> None:
    """A lane past the length is poison. Here it has the first lane's value."""
    vector, _mask, length = each.operands
    (count, element), shadow = lanes(vector.type), poison.of(w, vector)
    places = [w.emit(f"call i32 @llvm.usub.sat({length}, i32 {at + 1})") for at in range(count)]
    if shadow.value != poison.CLEAN:
        marks = [Operand("i1", w.emit(f"extractelement {shadow}, i32 {place}")) for place in places]
        poison.add(w, each.result, Operand(shadow.type, w.joined(like(each.type, "i1"), marks)))
    taken = [Operand(element, w.emit(f"extractelement {vector}, i32 {place}")) for place in places]
    w.alias(each, Operand(each.type, w.joined(each.type, taken)))

"""Instructions that touch memory. Each goes through the machine's objects."""

from typing import Final

from qdlab.languages.llvm import attributes, contracts, poison
from qdlab.languages.llvm.layout import bits, is_vector, is_word
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer
from qdlab.run.cpu import fast_paths, layout, objects, shadows, traps
from qdlab.run.cpu.layout import Kind, Manner

_MANNERS: Final = {
    "": Manner.PLAIN,
    "acquire": Manner.ATOMIC | Manner.ACQUIRE,
    "release": Manner.ATOMIC | Manner.RELEASE,
    **dict.fromkeys(("unordered", "monotonic"), Manner.ATOMIC),
    **dict.fromkeys(("acq_rel", "seq_cst"), Manner.ATOMIC | Manner.ACQUIRE | Manner.RELEASE),
}


def _manner(each: Instruction) -> Manner:
    return _MANNERS[each.ordering]


def _sets_a_bit_field(w: Writer, load: Instruction) -> bool:
    """Front ends read its whole unit, clear its bits, and store the unit back with the new ones."""
    if w.function is None or load.opcode != "load" or " = and " not in w.function.body:
        return False
    value, users = load.result, w.function.users
    for opcodes in (("and",), ("or", "store"), ("store",)):
        if len(users[value]) != 1 or (user := users[value][0][0]).opcode not in opcodes:
            return False
        if user.opcode == "store":
            return user.operands[1] == load.operands[0]
        value = user.result
    return False


def _read(w: Writer, each: Instruction, pointer: Operand, kind: str, manner: Manner) -> Operand:
    size = w.module.layout.stored_size(kind)
    poison.require(w, each.line, pointer, "uses poison as an address{at}")
    cause = "undef" if bits(kind) or is_vector(kind) else "filler"  # a struct may have padding
    site = w.site(each.line, cause, traps.PARTLY_WRITTEN if _sets_a_bit_field(w, each) else "")
    if is_word(kind):
        how = layout.aligned(manner.value, each.alignment)
        word = w.call(fast_paths.load(size, how), site, pointer, size, how)
        return Operand(kind, w.from_word(word, kind))
    place = Operand("ptr", w.scratch(kind))
    w.call(objects.load_bytes, site, pointer, size, manner, place)
    w.call(objects.require_aligned, site, pointer, each.alignment)
    return Operand(kind, w.emit(f"load {kind}, {place}, align 1"))


def _write(w: Writer, each: Instruction, pointer: Operand, value: Operand, enabled: str = "") -> None:
    size, site = w.module.layout.stored_size(value.type), w.site(each.line)
    w.image.stored[site] = value.type
    poison.require(w, each.line, pointer, "uses poison as an address{at}")
    manner: int | str = layout.aligned(_manner(each).value, each.alignment if is_word(value.type) else 1)
    if enabled:
        manner = w.emit(f"select i1 {enabled}, i64 {manner}, i64 {Manner.DISABLED}")
    if is_word(value.type):
        w.call(fast_paths.store(size, manner), site, pointer, size, manner, w.word(value))
        return
    place = Operand("ptr", w.scratch(value.type))
    w.out += [f"call void @llvm.memset.p0.i64({place}, i8 0, i64 {size}, i1 0)", f"store {value}, {place}, align 1"]
    w.call(objects.store_bytes, site, pointer, size, manner, place)
    w.call(objects.require_aligned, site, pointer, each.alignment)


def allocate(w: Writer, line: int, size: int | str, kind: Kind) -> Operand:
    return Operand("ptr", w.from_word(w.call(objects.allocate, w.site(line), size, kind), "ptr"))


def alloca(w: Writer, each: Instruction) -> None:
    size = str(w.module.layout.size(each.type))
    if each.operands:
        poison.require(w, each.line, each.operands[0], "uses poison as a size{at}")
        size = w.emit(f"mul i64 {size}, {w.word(each.operands[0])}")
    w.alias(each, allocate(w, each.line, size, Kind.STACK))


def load(w: Writer, each: Instruction) -> None:
    assert w.function
    w.alias(each, _read(w, each, each.operands[0], each.type, _manner(each)))
    if w.tracks:
        poison.add(w, each.result, poison.loaded(w, each.operands[0], each.type))
    if "!" in each.printed:
        promised = attributes.of_metadata(each.printed, w.function.notes)
        contracts.bind(w, each.line, Operand(each.type, each.result), promised)


def store(w: Writer, each: Instruction) -> None:
    value, pointer = each.operands
    _write(w, each, pointer, value)
    poison.stored(w, pointer, value.type, poison.of(w, value))
    for offset, size in w.module.layout.padding(value.type) if w.is_exact else ():
        w.call(shadows.unwrite, w.at_offset(pointer, offset), size)


def _require_operands(w: Writer, each: Instruction) -> None:
    for one in each.operands[1:]:
        poison.require(w, each.line, one, "gives poison to an atomic operation{at}")


def update(w: Writer, each: Instruction) -> None:
    """The CPU does the same `atomicrmw` on a copy."""
    (pointer, value), place = each.operands, w.scratch(each.operands[1].type)
    _require_operands(w, each)
    w.out.append(f"store {_read(w, each, pointer, value.type, _manner(each) | Manner.UPDATE)}, ptr {place}, align 1")
    w.define(each, f"atomicrmw {each.flags[-1]} ptr {place}, {value} monotonic")
    _write(w, each, pointer, Operand(value.type, w.emit(f"load {value.type}, ptr {place}, align 1")))


def compare_and_swap(w: Writer, each: Instruction) -> None:
    pointer, expected, new = each.operands
    _require_operands(w, each)
    old, pair = _read(w, each, pointer, new.type, _manner(each)), f"{{ {new.type}, i1 }}"
    swaps = w.emit(f"icmp eq {expected}, {old.value}")
    _write(w, each, pointer, new, swaps)
    w.define(each, f"insertvalue {pair} {w.emit(f'insertvalue {pair} zeroinitializer, {old}, 0')}, i1 {swaps}, 1")

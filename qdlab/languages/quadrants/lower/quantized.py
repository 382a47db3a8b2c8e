"""What loads, stores and atomics mean on the fields of a `bit_struct` or `quant_array`.

Parallel iterations may write different fields of one word, so races are watched on a stand-in for each element.

Two passes round otherwise than the statements that they replace, by design: `demote_atomics` adds to a fixed-point
number before rounding and not after, and `optimize_bit_struct_stores` rounds floats that share an exponent together
and not one by one. A run with jitter takes either way at random, so the difference is a part of the rounding noise.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Final

from qdlab.errors import CannotRun
from qdlab.ir.model import Op
from qdlab.languages.quadrants import bitfields
from qdlab.languages.quadrants.lower import datatypes, encodings, pointers, storage, trees
from qdlab.languages.quadrants.lower.arithmetic import binary, bits_of, convert
from qdlab.languages.quadrants.lower.datatypes import F32, I32, I64, SCALARS, Scalar, Type
from qdlab.languages.quadrants.lower.encodings import Word, ones
from qdlab.languages.quadrants.lower.function import Function, Meaning, Number, Tensor, constant
from qdlab.languages.quadrants.lower.pointers import Pointer
from qdlab.languages.quadrants.lower.trees import Element, Spot
from qdlab.languages.quadrants.reader import parts_of

_U32: Final = SCALARS["u32"]


class _Field:
    """One element of a quantized field."""

    def __init__(self, f: Function, spot: Spot) -> None:
        layout = f.setting.trees
        self._f, self.spot, self.member = f, spot, layout.member(spot.node)
        self.holder = layout.nodes[spot.node.parent]
        self.physical = SCALARS[f"u{8 * layout.container_size(self.holder)}"]
        self.at = Word(f, f.add(spot.bit, self.member.at)) & 63
        self.mask = (Word(f, "1") * ones(self.member.bits)) << self.at
        size = layout.stand_in_size(spot.node)
        self.stand_in = f.add(f.given("stand-in", spot.node.id), f.multiply(spot.number, size))

    def _place(self, address: str) -> str:
        return self._f.let(f"call ptr @quadrants.reaching(i64 {address}, i1 {self.spot.inside}, i64 {self._f.op})")

    def word(self) -> Word:
        pointers.witness(self._f, self.spot.indices)
        return Word(self._f, bits_of(self._f, pointers.read(self._f, self.physical, self._place(self.spot.address))))

    def set_word(self, word: Word, *, atomic: bool = True) -> None:
        value = convert(self._f, Number(I64, word.text), self.physical)
        if atomic:
            pointers.write(self._f, value, self._place(self.spot.address))
        else:
            whole = Pointer(Type(self.physical), "shared", self.spot.address, self.spot.inside, self.spot.indices)
            pointers.store(self._f, whole, Tensor((value,)))

    def note(self, access: str, extra: str = "") -> str:
        return self._f.let(
            f"call ptr @quadrants.{access}(i64 {self.stand_in}, i1 {self.spot.inside}, i64 0, i64 {self._f.op}{extra})"
        )

    def watched_word(self) -> Word:
        """The machine keeps no previous value of some bits in a word, so a stale read gets them inverted."""
        f, word = self._f, self.word()
        is_stale = f.let(f"icmp ne ptr {self.note('reading')}, {f.at(self.stand_in)}")
        return word ^ Word(f, f.let(f"sext i1 {is_stale} to i64"))

    def note_write(self, old: Word, new: Word) -> None:
        """The runtime tells whether a write changes an element by its bytes, so the stand-in is made to show that."""
        mask = self.mask
        if self.member.exponent_bits and not self.member.shares_exponent:
            mask = mask | ones(self.member.exponent_bits) << self.member.exponent_at
        self.note("writing", f", i64 {((old ^ new) & mask).length()}")

    def value(self, word: Word, integer: Scalar = I64) -> Number:
        f, member = self._f, self.member
        if member.exponent_bits:
            return _float_of(f, encodings.float_in(member, word, Word.length))
        digits = Number(I64, encodings.digits_of(member, word >> self.at).text)
        if member.scale is None:
            return convert(f, digits, integer)
        real = SCALARS[member.compute]
        return binary(f, "mul", convert(f, convert(f, digits, self._whole), real), constant(real, member.scale))

    @property
    def _whole(self) -> Scalar:
        return I32 if self.member.signed else _U32

    def digits(self, value: Number) -> Word:
        """Of an integer, or of a fixed-point number, which is rounded half away from zero."""
        f, scale = self._f, self.member.scale
        if scale is not None:
            real = SCALARS[self.member.compute]
            scaled = binary(f, "mul", convert(f, value, real), constant(real, 1 / scale))
            half = f.number(real, f"call {real.llvm} @llvm.copysign.{real.name}({constant(real, 0.5)}, {scaled})")
            value = convert(f, binary(f, "add", scaled, half), self._whole)
        return Word(f, convert(f, value, I64).text)

    def with_digits(self, word: Word, digits: Word) -> Word:
        return word & (self.mask ^ -1) | digits << self.at & self.mask

    def sharers(self) -> list["_Field"]:
        """The floats that have its exponent, itself among them."""
        nodes = self._f.setting.trees.children(self.holder)
        fields = [_Field(self._f, replace(self.spot, node=node)) for node in nodes]
        return [
            each for each in fields if each.member.exponent_bits and each.member.exponent_at == self.member.exponent_at
        ]

    def unrounded(self, now: Number) -> Number:
        """In a run with jitter, perhaps what was last stored in place of what it has become."""
        f = self._f
        if not f.mode.jitter:
            return now
        given, became = (pointers.read(f, F32, self._place(f.add(self.stand_in, at))) for at in (4, 8))
        chosen = f.both(f.let(f"fcmp oeq {became}, {now.text}"), _either_way(f))
        return f.number(F32, f"select i1 {chosen}, {given}, {now}")

    def remember(self, given: Number, word: Word) -> None:
        if self._f.mode.jitter:
            for at, value in ((4, given), (8, self.value(word))):
                pointers.write(self._f, value, self._place(self._f.add(self.stand_in, at)))


def _either_way(f: Function) -> str:
    return f.let("call i1 @qd.either_way()")


def _float_of(f: Function, bits: Word) -> Number:
    return f.number(F32, f"bitcast {convert(f, Number(I64, bits.text), _U32)} to float")


def _with_floats(f: Function, word: Word, group: list[_Field], values: list[Number]) -> Word:
    members, floats = [field.member for field in group], [Word(f, bits_of(f, value)) for value in values]
    first = members[0]
    if first.shares_exponent:
        exponent, digits = encodings.shared_floats(members, floats)
    else:
        exponent, *digits = encodings.lone_float(first, floats[0])
    # An exponent that is too large runs over into the digits.
    too_large = f.let(f"icmp ugt i64 {exponent}, {ones(first.exponent_bits)}")
    exponent = Word(f, f.let(f"call i64 @quadrants.poison_if(i1 {too_large}, i64 {exponent}, i1 true, i64 {f.op})"))
    bits, mask = exponent << first.exponent_at, ones(first.exponent_bits) << first.exponent_at
    for member, each in zip(members, digits, strict=True):
        bits, mask = bits | each << member.at, mask | ones(member.bits) << member.at
    return word & ones(64) - mask | bits & mask


def _write(f: Function, stores: list[tuple[_Field, Number]], *, atomic: bool = True) -> None:
    """To fields of one word, at once."""
    old = new = stores[0][0].word()
    left = {field.spot.node.id: value for field, value in stores}
    for field, value in stores:
        if not field.member.exponent_bits:
            new = field.with_digits(new, field.digits(value))
        elif not field.member.shares_exponent:
            new = _with_floats(f, new, [field], [convert(f, value, F32)])
        elif field.spot.node.id in left:
            group, values = field.sharers(), list[Number]()
            for each in group:
                if (given := left.pop(each.spot.node.id, None)) is None:
                    each.note("reading")
                values.append(each.unrounded(each.value(old)) if given is None else convert(f, given, F32))
            new = _with_floats(f, new, group, values)
            for each, given in zip(group, values, strict=True):
                each.remember(given, new)
    for field, _ in stores:
        field.note_write(old, new)
    stores[0][0].set_word(new, atomic=atomic)


def _read(field: _Field, op: Op) -> Number:
    word = field.watched_word()
    return field.value(word, I64 if field.member.compute else datatypes.parse(parts_of(op.form)[0]).scalar)


def _update(f: Function, field: _Field, op: Op, text: str) -> Number:
    name, value = storage.atomic_name(text), f.scalar(op, 1)
    if field.member.exponent_bits:  # the compiler warns that this is not atomic
        old = _read(field, op)
        _write(f, [(field, value if name == "xchg" else binary(f, name, old, value))])
        return old
    word = field.word()
    field.note("updating", f", i1 {int(name == 'xchg' or storage.is_used(f, op.id))}")
    old = field.value(word, value.scalar)
    if name == "add":
        digits = (word >> field.at) + field.digits(value)
        if f.mode.jitter and field.member.scale is not None:
            demoted = field.digits(binary(f, name, old, value))
            digits = Word(f, f.let(f"select i1 {_either_way(f)}, i64 {demoted}, i64 {digits}"))
    else:
        digits = field.digits(value if name == "xchg" else binary(f, name, old, value))
    field.set_word(field.with_digits(word, digits))
    return old


def _access(meaning: Meaning, f: Function, op: Op, text: str) -> object:
    target = f.values.get(op.operands[0])
    is_bits = isinstance(target, Spot) or (isinstance(target, Element) and target.type is None)
    if not is_bits or not isinstance(target, Element | Spot) or not f.setting.trees.is_quantized(target.node):
        return meaning(f, op, text)
    if f.mode.dual:
        raise CannotRun("a quantized field has no derivative")
    if isinstance(target, Element):
        target = trees.walk(f, target, activate=target.activates and op.form.kind != "global load")[0]
    field = _Field(f, target)
    if op.form.kind == "global store":
        return _write(f, [(field, f.scalar(op, 1))])
    return Tensor((_read(field, op) if op.form.kind == "global load" else _update(f, field, op, text),))


def _store_struct(f: Function, op: Op, text: str) -> None:
    cell = f.operand(op, 0, Spot)
    places = dict(zip(bitfields.members(cell.node.dtype), f.setting.trees.children(cell.node), strict=True))
    numbers = map(int, re.findall(r"\d+", text.partition("ch_ids=")[2].partition("]")[0]))
    stores = [
        (_Field(f, trees.child(f, cell, places[number])), f.scalar(op, at + 1)) for at, number in enumerate(numbers)
    ]
    _write(f, stores, atomic=text.startswith("atomic"))


def extended(meanings: Mapping[str, Meaning]) -> dict[str, Meaning]:
    return {
        **meanings,
        **{kind: partial(_access, meanings[kind]) for kind in ("global load", "global store", "atomic")},
        "bit_struct_store": _store_struct,
    }

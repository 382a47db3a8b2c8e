"""Pointers, and loads and stores through them.

A pointer carries whether its indices were in bounds. Only an access through it fails, since passes are free to
compute addresses that are never used.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from qdlab.languages.quadrants.lower.arithmetic import binary, bits_of, convert, from_bits
from qdlab.languages.quadrants.lower.datatypes import SCALARS, U1, Scalar, Type
from qdlab.languages.quadrants.lower.function import Function, Number, Tensor, lanes_for
from qdlab.languages.quadrants.lower.runtime import Trap
from qdlab.run.cpu.layout import Manner


class Index(NamedTuple):
    value: str
    limit: str


@dataclass(frozen=True)
class Pointer:
    type: Type
    space: Literal["private", "shared", "block"]
    """A private address is an LLVM pointer. A shared one is an offset into the arena, and is watched for races. One
    in a block's memory is a pointer of the machine's."""
    address: str
    inside: str = "true"
    indices: tuple[Index, ...] = ()
    place: int | None = None
    """The node that it points to, if it points into a field."""


def checked(f: Function, indices: tuple[Index, ...], inside: str = "true") -> str:
    for index in indices:
        inside = f.both(inside, f.below(*index))
    return inside


def moved(f: Function, pointer: Pointer, offset: str, inside: str, index: Index | None = None) -> Pointer:
    """A pointer to one scalar, `offset` bytes on."""
    address = pointer.address
    if pointer.space != "private":
        address = f.add(address, offset)
    elif offset != "0" and inside != "false":
        safe = offset if inside == "true" else f.let(f"select i1 {inside}, i64 {offset}, i64 0")
        address = f.let(f"getelementptr i8, ptr {address}, i64 {safe}")
    return replace(
        pointer,
        type=Type(pointer.type.scalar),
        address=address,
        inside=f.both(pointer.inside, inside),
        indices=(*pointer.indices, index) if index else pointer.indices,
    )


def witness(f: Function, indices: tuple[Index, ...]) -> None:
    if f.mode.watched == f.op:
        words = [str(len(indices)), *(word for index in indices for word in index)]
        for at, word in enumerate(words):
            f.do(f"store i64 {word}, ptr {f.slot('witness', at)}")


def _reach(f: Function, pointer: Pointer, lane: int, access: str, extra: str = "") -> str:
    """An LLVM pointer to one lane, that is safe to use; or in a block's memory, the machine's."""
    size = pointer.type.scalar.size
    if lane == 0:
        witness(f, pointer.indices)
    if pointer.space == "shared":
        where = f"i64 {f.add(pointer.address, lane * size)}, i1 {pointer.inside}, i64 {size.bit_length() - 1}"
        return f.let(f"call ptr @quadrants.{access}({where}, i64 {f.op}{extra})")
    if pointer.inside != "true":
        f.fail_if(f.let(f"xor i1 {pointer.inside}, true"), Trap.OUT_OF_BOUNDS)
    if pointer.space == "block":
        return f.add(pointer.address, lane * size)
    return f.let(f"getelementptr i8, ptr {pointer.address}, i64 {lane * size}") if lane else pointer.address


def read(f: Function, scalar: Scalar, place: str) -> Number:
    raw = f.let(f"load {scalar.stored}, ptr {place}, align 1")
    return convert(f, Number(SCALARS["u8"], raw), U1) if scalar == U1 else Number(scalar, raw)


def write(f: Function, value: Number, place: str) -> None:
    f.do(f"store {convert(f, value, SCALARS['u8']) if value.scalar == U1 else value}, ptr {place}, align 1")


def _get(f: Function, pointer: Pointer, place: str, manner: Manner = Manner.PLAIN) -> Number:
    scalar = pointer.type.scalar
    if pointer.space != "block":
        return read(f, scalar, place)
    return from_bits(
        f, f.let(f"call i64 @qd.load(i64 {f.op}, i64 {place}, i64 {scalar.size}, i64 {manner.value})"), scalar
    )


def _put(f: Function, pointer: Pointer, place: str, value: Number, manner: Manner = Manner.PLAIN) -> None:
    if pointer.space != "block":
        write(f, value, place)
        return
    how = f"i64 {value.scalar.size}, i64 {manner.value}, i64 {bits_of(f, value)}"
    f.do(f"call void @qd.store(i64 {f.op}, i64 {place}, {how})")


def _note_write(f: Function, pointer: Pointer, lane: int, value: Number) -> None:
    if f.mode.journals and pointer.space == "shared":
        size = value.scalar.size
        f.do(f"call void @qd.wrote(i64 {f.add(pointer.address, lane * size)}, i64 {size}, i64 {bits_of(f, value)})")


def load(f: Function, pointer: Pointer, *, is_volatile: bool = False) -> Tensor:
    access, manner = ("acquiring", Manner.ATOMIC | Manner.ACQUIRE) if is_volatile else ("reading", Manner.PLAIN)
    lanes = [_get(f, pointer, _reach(f, pointer, lane, access), manner) for lane in range(pointer.type.lanes)]
    return Tensor(tuple(lanes), pointer.type.shape)


def store(f: Function, pointer: Pointer, value: Tensor) -> None:
    for lane, number in enumerate(lanes_for(value, pointer.type)):
        number = convert(f, number, pointer.type.scalar)
        bits = f", i64 {bits_of(f, number)}" if pointer.space == "shared" else ""
        _put(f, pointer, _reach(f, pointer, lane, "writing", bits), number)
        _note_write(f, pointer, lane, number)


def update(
    f: Function, pointer: Pointer, name: str, value: Tensor, *, order_shows: bool, expected: Number | None = None
) -> Tensor:
    """An atomic operation. Gives the old value. `cas` compares that with the `expected` one."""
    scalar = pointer.type.scalar
    is_lock = name == "cas" or (name == "xchg" and any("atomic cas" in op.form.text for op in f.ops.values()))
    olds: list[Number] = []
    for lane, number in enumerate(lanes_for(value, pointer.type)):
        if (is_lock or (f.threads and order_shows)) and pointer.space == "shared":
            _reach(f, pointer, lane, "acquiring")
        if is_lock:
            f.do(f"call void @qd.fence(i64 {f.op})")
        place = _reach(f, pointer, lane, "updating", f", i1 {int(order_shows)}")
        if pointer.space == "block" and order_shows:
            f.do(f"call void @qd.poll(i64 {f.op})")
            f.do(f"call void @quadrants.note_order(i64 {f.op})")
        olds.append(old := _get(f, pointer, place, Manner.ATOMIC | Manner.ACQUIRE | Manner.UPDATE))
        number = convert(f, number, scalar)
        if expected:
            number = f.number(
                scalar, f"select {binary(f, 'cmp_eq', old, convert(f, expected, scalar))}, {number}, {old}"
            )
        new = number if name in ("xchg", "cas") else binary(f, name, old, number)
        _put(f, pointer, place, new, Manner.ATOMIC)
        _note_write(f, pointer, lane, new)
    return Tensor(tuple(olds), pointer.type.shape)


def clear(f: Function, place: str, size: int | str) -> None:
    if size in (1, 2, 4, 8):
        f.do(f"store i{8 * int(size)} 0, ptr {place}, align 1")
    else:
        f.do(f"call void @llvm.memset.p0.i64(ptr {place}, i8 0, i64 {size}, i1 false)")

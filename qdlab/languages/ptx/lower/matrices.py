"""The tensor cores' instructions. A warp holds a matrix in fragments: four lanes to a row, and eight rows to a tile."""

import re
from typing import Final

from qdlab.languages.ptx.lower import integers, memory, reals, specials
from qdlab.languages.ptx.lower.frame import Op, Unsupported, means, packed, unpacked
from qdlab.languages.ptx.model import B32, F64, TYPES, Operand
from qdlab.run.cpu import layout, rounding, threads
from qdlab.run.cpu.builder import Lane, Lanes
from qdlab.run.cpu.layout import Manner
from qdlab.run.cpu.numbers import PRECISION
from qdlab.run.cpu.threads import ALL_LANES

_SHAPE: Final = re.compile(r"m(8|16)n8k(4|8|16|32|64|128|256)")
_WIDTHS: Final = {
    "f64": 64,
    "tf32": 32,
    "f16": 16,
    "bf16": 16,
    "u8": 8,
    "s8": 8,
    "e4m3": 8,
    "e5m2": 8,
    "u4": 4,
    "s4": 4,
    "b1": 1,
}
_ROW_BYTES: Final = 16
_TF32_BITS: Final = -1 << 13
_SUM_ERROR: Final = 4
"""In units of the last place. Tensor cores add in an order of their own, and cut where IEEE 754 would round."""


def _meet(op: Op, value: Lane | int = 0) -> None:
    op.waits()
    lanes = threads.meet(op.c, op.site(), ALL_LANES, value)
    if op.target.is_checked:
        op.require(lanes.equals(ALL_LANES), "undefined", f"runs `{op.opcode}`{{at}} without all 32 lanes of the warp")


def _whole_warp(op: Op) -> tuple[Lane, Lane]:
    """Gives the lane's row in a tile, and its place in that row."""
    op.one_of("sync")
    op.one_of("aligned")
    lane = specials.lane(op.c, op.target)
    return lane >> 2, lane & 3


@means("ldmatrix stmatrix")
def load_or_store_tiles(op: Op) -> None:
    """Each lane gives the address of one row. No lane goes on until all have made their accesses."""
    c, target, (row, place), writes = op.c, op.target, _whole_warp(op), op.opcode == "stmatrix"
    op.one_of("m8n8")
    op.type("b16")
    op.arity(2)
    count, transposes = int(op.one_of("x1", "x2", "x4")[1]), op.flag("trans")
    _meet(op, memory.pointer(op, memory.space_of(op), op.operands[not writes]))
    for tile, register in enumerate(op.items(op.operands[writes], count)):
        rows = [threads.from_lane(c, each + 8 * tile) for each in ([place * 2, place * 2 + 1] if transposes else [row])]
        for start in rows if target.is_checked else ():
            is_aligned = (start & (_ROW_BYTES - 1)).equals(0)
            op.require(is_aligned, "memory", f"gives `{op.opcode}`{{at}} a row that is not aligned to 16 bytes")
        places, size = [start + (row * 2 if transposes else place * 4) for start in rows], 4 // len(rows)
        manner = layout.aligned(Manner.PLAIN.value, size)
        if writes:
            for at, part in zip(places, unpacked(op.bits(register, B32), f"i{8 * size}"), strict=True):
                target.store(c, op.site(), at, part, manner)
        else:
            op.write(register, packed([target.load(c, op.site(), at, size, manner) for at in places]))
    _meet(op)


@means("movmatrix")
def transpose(op: Op) -> None:
    row, place = _whole_warp(op)
    op.one_of("m8n8")
    op.one_of("trans")
    op.type("b16")
    _meet(op, op.sources(B32)[0].word())
    holders = [threads.from_lane(op.c, (place * 2 + at) * 4 + (row >> 1)) for at in range(2)]
    op.give(packed([(each >> (row & 1) * 16).resized("i16") for each in holders]))


def _elements(op: Op, register: Operand, name: str) -> Lanes:
    """As doubles or as `i64`. Single bits stay in their word."""
    if name == "f64":
        return [op.value(register, F64)]
    bits = op.bits(register, B32)
    if name in ("f32", "tf32"):
        return [reals.widened((bits & _TF32_BITS if name == "tf32" else bits).from_bits("float"))]
    if name in reals.HALVES:
        return [reals.widened(each) for each in unpacked(bits, name)]
    if name[0] == "e":
        return [
            reals.widened(rounding.widen_8(op.c, each.word(), int(name == "e5m2"))) for each in unpacked(bits, "i8")
        ]
    parts = [bits] if name == "b1" else unpacked(bits, f"i{name[1:]}")
    return [each.resized("i64", signed=name[0] == "s") for each in parts]


@means("mma")
def multiply_matrices(op: Op) -> None:
    c, (row, place) = op.c, _whole_warp(op)
    names = [each for each in op.instruction.modifiers if each in _WIDTHS or each in ("f32", "s32")]
    shape = next(filter(None, map(_SHAPE.fullmatch, op.left)), None)
    if (
        shape is None
        or len(names) != 4
        or not {"row", "col"} <= set(op.left)
        or op.left.index("row") > op.left.index("col")
    ):
        raise Unsupported
    op.ignore(shape[0], "row", "col", *names)
    result, left, right, addend = names
    tiles, depth, width = int(shape[1]) // 8, int(shape[2]), _WIDTHS.get(left, 0)
    steps = depth * width // (256 if left == "f64" else 128)
    is_integer = left[0] in "us" or left == "b1"
    sums = ("s32",) if is_integer else ("f64",) if left == "f64" else ("f16", "f32")
    if not 0 < steps <= 4 or _WIDTHS.get(right) != width or not {result, addend} <= set(sums):
        raise Unsupported
    if is_integer != (right[0] in "us" or right == "b1"):
        raise Unsupported
    op.arity(4)
    depth //= 32 if left == "b1" else 1
    scratch = threads.warp_scratch(c)

    def cell(line: Lane, column: Lane) -> Lane:
        """The rows of A come first, and then the columns of B."""
        return scratch + (line * depth + column) * 8

    def share(register: Operand, name: str, line: Lane, step: int) -> None:
        values = _elements(op, register, name)
        for at, value in enumerate(values):
            c.store(value, cell(line, (place + 4 * step) * len(values) + at))

    for at, register in enumerate(op.items(op.operands[1], tiles * steps)):
        share(register, left, row + 8 * (at % tiles), at // tiles)
    for at, register in enumerate(op.items(op.operands[2], steps)):
        share(register, right, row + 16, at)
    starts = op.items(op.operands[3], tiles * (1 if addend == "f16" else 2))
    totals = c.variables([each for register in starts for each in _elements(op, register, addend)])
    _meet(op)
    logic, mode = op.one_of("xor", "and") if left == "b1" and op.flag("popc") else "", op.choice(*rounding.MODES)
    with c.repeat(depth) as column:
        kind = "i64" if is_integer else "double"
        a = [c.load(kind, cell(row + 8 * tile, column)) for tile in range(tiles)]
        b = [c.load(kind, cell(place * 2 + (16 + at), column)) for at in range(2)]
        pairs = [(x, y) for x in a for y in b]
        totals.set([_accumulated(*pair, total, logic, mode) for pair, total in zip(pairs, totals.get(), strict=True)])
    _give_sums(op, result, totals.get())


def _accumulated(a: Lane, b: Lane, total: Lane, logic: str, mode: str) -> Lane:
    if logic:
        return total + a.code.call("i64", "llvm.ctpop.i64", a.op(logic, b))
    return rounding.rounded(a.code, "fma", mode or "rn", a, b, total) if a.is_float else total + a * b


def _give_sums(op: Op, name: str, totals: Lanes) -> None:
    kind = TYPES[name].kind
    if name == "s32":
        saturates = op.flag("satfinite")
        values = [integers.clamped(each, 32, signed=True) if saturates else each.resized(kind) for each in totals]
    else:
        error = 0 if name == "f64" else _SUM_ERROR * 2.0 ** -PRECISION[kind]
        values = [reals.loosened(op, reals.nearest(each, kind), error) for each in totals]
    values = [packed(values[at : at + 2]) for at in range(0, len(values), 2)] if name == "f16" else values
    for register, value in zip(op.items(op.operands[0], len(values)), values, strict=True):
        op.write(register, value)

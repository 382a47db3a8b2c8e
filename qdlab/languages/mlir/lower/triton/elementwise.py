"""Arithmetic on tiles and scalars, where Triton adds to `arith` and `math` or means something else by them."""

import math
from collections.abc import Callable
from typing import Final

from qdlab.languages.mlir.bindings import Operation
from qdlab.languages.mlir.lower import arithmetic, assembly, libdevice, tiles
from qdlab.languages.mlir.lower.arithmetic import spread
from qdlab.languages.mlir.lower.reading import attribute, bit_patterns, number_of, type_of
from qdlab.languages.mlir.lower.scalars import SCALARS, approximated, combine, number, rounded, widened
from qdlab.languages.mlir.lower.tiles import Tile
from qdlab.languages.mlir.lower.translator import Meaning, Results, Table, Translator, body_of, flat
from qdlab.languages.mlir.lower.triton import promises
from qdlab.languages.mlir.triton import causes
from qdlab.languages.mlir.types import BYTE_FLOATS, Type, Unsupported
from qdlab.languages.ptx.lower import reals
from qdlab.languages.ptx.lower.frame import packed, unpacked
from qdlab.run.cpu import numbers, rounding
from qdlab.run.cpu.builder import Lane, Lanes, bits_of

MEANINGS: Final = Table()
LIKE_A_GPU: Final = Table()
"""Those that hold for the threads too."""
_TOWARDS_ZERO: Final = 0
_LARGEST_E5M2: Final = 57344.0
_E5M2_INFINITY: Final = 0x7C
_SOFTWARE_ROUNDING: Final = 2.0**-10
"""Before sm_89, a conversion to fp8 rounds twice, and not to even. This is its error for each unit of jitter."""


def _spreading(compute: Callable[..., Lane | Lanes]) -> Meaning:
    return lambda t, op: spread(t, op, compute)


def _division(name: str) -> Meaning:
    """A GPU does not trap, and the lanes that a mask leaves out often divide by zero."""

    def compute(t: Translator, a: Lane, b: Lane) -> Lane:
        is_zero, is_signed = b.equals(0), "si" in name
        overflows = a.equals(1 << (a.bits - 1)) & b.equals(-1) if is_signed else t.false
        result = combine(t, name, a, (is_zero | overflows).select(b.like(1), b))
        return t.poisoned([is_zero.select(a.like(-1), result)], is_zero, causes.DIVIDES_BY_ZERO)[0]

    return _spreading(compute)


def _shift(name: str) -> Meaning:
    """A GPU shifts all the bits out."""

    def compute(t: Translator, a: Lane, amount: Lane) -> Lane:
        too_far = ~amount.word().ult(a.bits) if amount.known is None else ~amount.ult(a.bits)
        result = combine(t, name, a, too_far.select(amount.like(a.bits - 1), amount))
        result = result if name == "shrsi" else too_far.select(a.like(0), result)
        return t.poisoned([result], too_far, f"shifts an {a.kind} by {a.bits} or more {{at}}")[0]

    return _spreading(compute)


def _offset_arithmetic(name: str) -> Meaning:
    def compute(t: Translator, a: Lane, b: Lane) -> Lane:
        result = combine(t, name, a, b)
        if promises.OFFSET not in t.flags or a.kind != "i32":
            return result
        exact = a.resized("i64").op(name.removesuffix("i"), b.resized("i64"))
        return t.poisoned([result], ~exact.equals(result.resized("i64")), causes.WRAPS)[0]

    return _spreading(compute)


MEANINGS.update({f"arith.{name}": _offset_arithmetic(name) for name in ("addi", "muli")})
LIKE_A_GPU.update({f"arith.{name}": _shift(name) for name in ("shli", "shrsi", "shrui")})
LIKE_A_GPU.update({"llvm.shl": _shift("shli"), "llvm.ashr": _shift("shrsi"), "llvm.lshr": _shift("shrui")})
for _name in ("divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi"):
    LIKE_A_GPU[f"arith.{_name}"] = _division(_name)
for _name in ("sdiv", "udiv", "srem", "urem"):
    LIKE_A_GPU[f"llvm.{_name}"] = _division(f"{_name[1:]}{_name[0]}i")


def _quotient(_: Translator, a: Lane, b: Lane) -> Lane:
    return a.op("fdiv", b)


def _high_product(t: Translator, a: Lane, b: Lane) -> Lane:
    halves = SCALARS["mului_extended"](t, a, b)
    return halves if isinstance(halves, Lane) else halves[1]


MEANINGS("arith.divf", "tt.approx_divf")(_spreading(approximated(_quotient)))
MEANINGS("tt.precise_divf")(arithmetic.scalar("divf"))
MEANINGS("tt.precise_sqrt")(arithmetic.scalar("sqrt"))
MEANINGS("tt.mulhiui")(_spreading(_high_product))


@MEANINGS("tt.bitcast", "arith.bitcast", "tt.int_to_ptr", "tt.ptr_to_int")
def reinterpret(t: Translator, op: Operation) -> Results:
    shaped = type_of(op.result)
    if shaped.family == "tile":
        return [t[op.operands[0]]]
    return [[t[op.operands[0]][0].as_bits().from_bits(shaped.lanes[0])]]


@MEANINGS("tt.addptr")
def add_to_pointer(t: Translator, op: Operation) -> Results:
    size = type_of(op.result).element.members[0].size

    def compute(_: Translator, pointer: Lane, offset: Lane) -> Lane:
        return pointer + offset.resized("i64") * size

    return spread(t, op, compute)


@MEANINGS("tt.clampf")
def clamp(t: Translator, op: Operation) -> Results:
    maximum, minimum = ("maximumf", "minimumf") if number_of(op, "propagateNan") else ("maxnumf", "minnumf")

    def compute(t: Translator, x: Lane, low: Lane, high: Lane) -> Lane:
        result = combine(t, minimum, combine(t, maximum, x, low), high)
        is_reversed = widened(t, low).test("ogt", widened(t, high))
        return t.poisoned([result], is_reversed, "clamps {at} to a minimum that is above the maximum")[0]

    return spread(t, op, compute)


@MEANINGS("arith.constant")
def constant(t: Translator, op: Operation) -> Results:
    shaped = type_of(op.result)
    if shaped.family != "tile":
        return arithmetic.constant(t, op)
    lanes = [t.code.constant(bits, shaped.element.lanes[0]) for bits in bit_patterns(attribute(op, "value"), shaped)]
    if len(lanes) == 1:
        return [Tile.splat(t, lanes[0], shaped.dims).lanes]
    tile = Tile.for_result(t, op.result)
    for at, lane in enumerate(lanes):
        tile[at] = lane
    return [tile.lanes]


@MEANINGS("ub.poison")
def poison(t: Translator, op: Operation) -> Results:
    shaped = type_of(op.result)
    if shaped.family == "aggregate":  # an address that is flipped could not be checked
        return [[t.code.constant(0, kind) for kind in shaped.lanes]]
    zero = t.code.constant(0, shaped.element.lanes[0])
    (lane,) = t.poisoned([zero], t.true, causes.NO_VALUE, "filler")
    return [Tile.splat(t, lane, shaped.dims).lanes]


# Floats of eight bits and fewer


def decoded(t: Translator, lane: Lane, element: Type) -> Lane:
    """Any float, as a double."""
    if element.text in BYTE_FLOATS:
        lane = rounding.widen_8(t.code, lane.word(), int(element.text == "f8E5M2"))
    return widened(t, lane)


def from_e2m1(t: Translator, nibble: Lane) -> Lane:
    """As a double. Its bits, moved into an fp16, give a value that is 2**14 times too small."""
    bits = (nibble.word() & 7) << 9 | (nibble.word() & 8) << 12
    return widened(t, bits.from_bits("f16")).op("fmul", number(t, 2.0**14))


def _to_byte_float(t: Translator, wide: Lane, *, is_e5m2: bool) -> Lane:
    if t.mode.jitter:
        wide = numbers.jitter(t.code, wide, 0, number(t, _SOFTWARE_ROUNDING), numbers.MOST_JITTER, 1)
    bits = rounding.narrow_8(t.code, wide, int(is_e5m2))
    if t.mode.jitter and is_e5m2:  # nor does it saturate
        is_too_large = reals.magnitude(wide).test("ogt", number(t, _LARGEST_E5M2))
        bits = (is_too_large & numbers.either_way(t.code)).select(bits & 0x80 | _E5M2_INFINITY, bits)
    return bits.resized("i8")


@MEANINGS("tt.fp_to_fp")
def convert(t: Translator, op: Operation) -> Results:
    source, target, mode = type_of(op.operands[0]).element, type_of(op.result).element, attribute(op, "rounding")
    truncates = mode is not None and mode.value == _TOWARDS_ZERO
    if truncates and target.text == "f8E4M3FN":
        raise Unsupported("rounding to `f8E4M3FN` towards zero")

    def compute(t: Translator, lane: Lane) -> Lane:
        wide = decoded(t, lane, source)
        if target.text not in BYTE_FLOATS:
            return reals.narrowed(wide, target.lanes[0], "rz") if truncates else rounded(t, wide, target.lanes[0])
        if truncates:
            return (reals.narrowed(wide, "f16", "rz").as_bits() >> 8).resized("i8")
        return _to_byte_float(t, wide, is_e5m2=target.text == "f8E5M2")

    return spread(t, op, compute)


def nibbles(t: Translator, pairs: Tile, axis: int, kind: str) -> Tile:
    """Floats of four bits, which are packed in bytes along an axis, the low half first."""
    shape = (*pairs.shape[:axis], 2 * pairs.shape[axis], *pairs.shape[axis + 1 :])
    result = Tile.new(t, kind, shape)
    source, target = pairs.with_last(axis), result.with_last(axis)
    with t.code.repeat(result.count) as at:
        target[at] = rounded(t, from_e2m1(t, source[at >> 1].word() >> (at & 1) * 4), kind)
    return result


@MEANINGS("ttg.fp4_to_fp")
def unpack(t: Translator, op: Operation) -> Results:
    kind = type_of(op.result).element.lanes[0]
    return [nibbles(t, Tile.of(t, op.operands[0]), number_of(op, "axis"), kind).lanes]


# Code that the program supplies


@MEANINGS("tt.extern_elementwise")
def external(t: Translator, op: Operation) -> Results:
    def compute(t: Translator, *lanes: Lane) -> Lane:
        return libdevice.call(t, attribute(op, "symbol").value, list(lanes), type_of(op.result).element.lanes[0])

    return spread(t, op, compute)


def _in_packs(t: Translator, op: Operation, pack: int, compute: Callable[[list[Lanes]], list[Lanes]]) -> Results:
    """`compute` takes and gives so many elements of each tile. Which ones go together is left open."""
    results = [Tile.for_result(t, value) for value in op.results]
    shape = results[0].shape
    operands = [Tile.of(t, value).broadcast(shape) for value in op.operands]
    count = math.prod(shape)
    with t.code.repeat(-(-count // pack)) as turn, tiles.at_lane(t, turn * pack):
        places = [(turn * pack + at).smin(count - 1) for at in range(pack)]
        computed = compute([[tile[place] for place in places] for tile in operands])
        for tile, lanes in zip(results, computed, strict=True):
            for place, lane in reversed(list(zip(places, lanes, strict=True))):
                tile[place] = lane
    return [tile.lanes for tile in results]


@MEANINGS("tt.elementwise_inline_asm")
def inline_assembly(t: Translator, op: Operation) -> Results:
    """Elements of fewer than 32 bits share a register."""
    pack, kinds = number_of(op, "packed_element"), [type_of(value).element.lanes[0] for value in op.results]
    template, constraints = (attribute(op, name).value for name in ("asm_string", "constraints"))

    def per_register(kind: str) -> int:
        return min(max(32 // bits_of(kind), 1), pack)

    def in_registers(lanes: Lanes) -> Lanes:
        width = per_register(lanes[0].kind)
        return [packed(lanes[at : at + width]) for at in range(0, pack, width)]

    def compute(operands: list[Lanes]) -> list[Lanes]:
        counts = [pack // per_register(kind) for kind in kinds]
        words = iter(assembly.assemble(t, template, constraints, flat(map(in_registers, operands)), sum(counts)))
        return [
            flat(unpacked(next(words), kind)[: per_register(kind)] for _ in range(count))
            for kind, count in zip(kinds, counts, strict=True)
        ]

    if any(name in template for name in ("%tid", "%laneid", "%warpid", "%ntid", "%lanemask", ".sync", "activemask")):
        raise Unsupported("inline assembly that depends on the thread which runs it")
    if not len(op.results):
        raise Unsupported("inline assembly with no result")
    return _in_packs(t, op, pack, compute)


@MEANINGS("tt.map_elementwise")
def map_region(t: Translator, op: Operation) -> Results:
    pack = len(body_of(op).arguments) // len(op.operands)

    def compute(operands: list[Lanes]) -> list[Lanes]:
        lanes = flat(t.evaluate(op.regions[0], [[lane] for lane in flat(operands)]))
        return [lanes[at : at + pack] for at in range(0, len(lanes), pack)]

    return _in_packs(t, op, pack, compute)

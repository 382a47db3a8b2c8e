"""`vector`: the operations on values. Most only rearrange lanes, which NumPy does here on the lanes' numbers."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

from qdlab.languages.mlir.bindings import Operation, Value
from qdlab.languages.mlir.lower.maps import read_map
from qdlab.languages.mlir.lower.reading import attribute, integers, keyword, type_of
from qdlab.languages.mlir.lower.scalars import combine, neutral, promoted
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, body_of, flat
from qdlab.languages.mlir.types import Unsupported
from qdlab.run.cpu.builder import Lane, Lanes, bits_of

MEANINGS: Final = Table()
_MOST_PRODUCTS: Final = 1 << 16


def _numbers(value: Value) -> NDArray[np.intp]:
    shape = type_of(value).dims
    return np.arange(math.prod(shape)).reshape(shape)


def _picked(lanes: Lanes, numbers: NDArray[np.intp]) -> Lanes:
    return [lanes[number] for number in np.ravel(numbers).tolist()]


def _kind(op: Operation) -> str:
    return keyword(attribute(op, "kind") or "add")


def _keeping(t: Translator, at: int, new: Lane, old: Lane) -> Lane:
    return t.mask[at].select(new, old) if t.mask else new


@MEANINGS("vector.broadcast", "vector.splat")
def broadcast(t: Translator, op: Operation) -> Results:
    return [_picked(t[op.operands[0]], np.broadcast_to(_numbers(op.operands[0]), type_of(op.result).dims))]


@MEANINGS("vector.shape_cast", "vector.from_elements")
def same_lanes(t: Translator, op: Operation) -> Results:
    return [flat(t[value] for value in op.operands)]


@MEANINGS("vector.to_elements")
def to_elements(t: Translator, op: Operation) -> Results:
    return [[lane] for lane in t[op.operands[0]]]


@MEANINGS("vector.transpose")
def transpose(t: Translator, op: Operation) -> Results:
    return [_picked(t[op.operands[0]], _numbers(op.operands[0]).transpose(integers(attribute(op, "permutation"))))]


def _located(t: Translator, position: Lanes, shape: Sequence[int]) -> tuple[Lane, Lane]:
    """The number of the sub-vector at a position, and whether there is none."""
    number, inside = t.code.constant(0), t.true
    for index, size in zip(position, shape, strict=False):
        index = index.resized("i64", signed=False)
        number, inside = number * size + index, inside & index.ult(size)
    return number, ~inside


def extracted(t: Translator, lanes: Lanes, shape: Sequence[int], position: Lanes) -> Lanes:
    (number, outside), width = _located(t, position, shape), math.prod(shape[len(position) :])
    part = lanes[:width]
    for at in range(1, len(lanes) // width):
        part = list(map(number.equals(at).select, lanes[at * width : (at + 1) * width], part))
    return t.poisoned(part, outside, "extracts from outside a vector {at}")


def inserted(t: Translator, lanes: Lanes, shape: Sequence[int], position: Lanes, part: Lanes) -> Lanes:
    (number, outside), width = _located(t, position, shape), len(part)
    here = [number.equals(at) for at in range(len(lanes) // width)]
    changed = [here[at // width].select(part[at % width], lane) for at, lane in enumerate(lanes)]
    return t.poisoned(changed, outside, "inserts outside a vector {at}")


@MEANINGS("vector.extract")
def extract(t: Translator, op: Operation) -> Results:
    source, *dynamic = op.operands
    return [extracted(t, t[source], type_of(source).dims, t.mixed(attribute(op, "static_position"), dynamic))]


@MEANINGS("vector.insert")
def insert(t: Translator, op: Operation) -> Results:
    part, target, *dynamic = op.operands
    return [inserted(t, t[target], type_of(target).dims, t.mixed(attribute(op, "static_position"), dynamic), t[part])]


@MEANINGS("vector.extract_strided_slice")
def extract_slice(t: Translator, op: Operation) -> Results:
    columns = zip(*(integers(attribute(op, name)) for name in ("offsets", "sizes", "strides")), strict=True)
    window = tuple(slice(offset, offset + size * step, step) for offset, size, step in columns)
    return [_picked(t[op.operands[0]], _numbers(op.operands[0])[window])]


@MEANINGS("vector.insert_strided_slice")
def insert_slice(t: Translator, op: Operation) -> Results:
    (part, target), offsets = op.operands, integers(attribute(op, "offsets"))
    numbers, shape = _numbers(target), ((1,) * len(offsets) + type_of(part).dims)[-len(offsets) :]
    numbers[tuple(slice(at, at + size) for at, size in zip(offsets, shape, strict=True))] = (
        _numbers(part) + numbers.size
    )
    return [_picked(t[target] + t[part], numbers)]


@MEANINGS("vector.shuffle", "llvm.shufflevector")
def shuffle(t: Translator, op: Operation) -> Results:
    lanes, mask = t[op.operands[0]] + t[op.operands[1]], integers(attribute(op, "mask"))
    width = len(type_of(op.result).lanes) // len(mask)
    blank = t.poisoned(
        lanes[:width], t.code.constant(min(mask) < 0, "i1"), "uses an undefined lane of a shuffle {at}", "filler"
    )
    return [flat(blank if at < 0 else lanes[at * width : (at + 1) * width] for at in mask)]


@MEANINGS("vector.interleave", "llvm.intr.vector.interleave2")
def interleave(t: Translator, op: Operation) -> Results:
    return [[lane for pair in zip(t[op.operands[0]], t[op.operands[1]], strict=True) for lane in pair]]


@MEANINGS("vector.deinterleave")
def deinterleave(t: Translator, op: Operation) -> Results:
    return [t[op.operands[0]][first::2] for first in (0, 1)]


@MEANINGS("vector.bitcast", "llvm.bitcast")
def bitcast(t: Translator, op: Operation) -> Results:
    lanes, kinds = [lane.as_bits() for lane in t[op.operands[0]]], type_of(op.result).lanes
    old, new, results = lanes[0].bits, bits_of(kinds[0]), Lanes()
    wide = f"i{max(old, new)}"
    for at, kind in enumerate(kinds):
        pieces = Lanes()
        for source in range(at * new // old, ((at + 1) * new - 1) // old + 1):
            shift = source * old - at * new
            pieces.append(lanes[source].resized(wide, signed=False).op("shl" if shift > 0 else "lshr", abs(shift)))
        results.append(functools.reduce(Lane.__or__, pieces).from_bits(kind))
    return [results]


@MEANINGS("vector.step", "llvm.intr.stepvector")
def step(t: Translator, op: Operation) -> Results:
    return [[t.code.constant(at, kind) for at, kind in enumerate(type_of(op.result).lanes)]]


@MEANINGS("vector.create_mask", "vector.constant_mask")
def mask_of_box(t: Translator, op: Operation) -> Results:
    limits = t.scalars(op.operands) or t.mixed(attribute(op, "mask_dim_sizes"), ())
    shape = type_of(op.result).dims or (1,)
    inside = [[limit > at for at in range(size)] for limit, size in zip(limits, shape, strict=True)]
    return [
        [
            functools.reduce(Lane.__and__, (inside[axis][int(at)] for axis, at in enumerate(p)))
            for p in np.ndindex(shape)
        ]
    ]


@MEANINGS("vector.mask")
def mask(t: Translator, op: Operation) -> Results:
    enabled, *otherwise = op.operands
    t.mask = t[enabled]
    results = [t[value] for value in t.inline(body_of(op), ()).operands]
    t.mask = None
    return [list(map(Lane.select, t[enabled], results[0], t[otherwise[0]]))] if otherwise else results


@MEANINGS("vector.fma")
def fused(t: Translator, op: Operation) -> Results:
    return [[combine(t, "fma", *lanes) for lanes in zip(*(t[value] for value in op.operands), strict=True)]]


def reduced(t: Translator, kind: str, lanes: Iterable[Lane]) -> Lane:
    return functools.reduce(functools.partial(combine, t, kind), lanes)


@MEANINGS("vector.reduction")
def reduction(t: Translator, op: Operation) -> Results:
    (source, *start), kind = op.operands, _kind(op)
    lanes = [_keeping(t, at, lane, neutral(t, kind, lane.kind)) for at, lane in enumerate(t[source])]
    return [[reduced(t, kind, t.scalars(start) + lanes)]]


@MEANINGS("vector.multi_reduction")
def multi_reduction(t: Translator, op: Operation) -> Results:
    (source, start), gone = op.operands, integers(attribute(op, "reduction_dims"))
    kept = [axis for axis in range(len(type_of(source).dims)) if axis not in gone]
    rows, totals = _numbers(source).transpose(kept + sorted(gone)).reshape(len(t[start]), -1).tolist(), Lanes()
    for total, row in zip(t[start], rows, strict=True):
        for at in row:
            total = _keeping(t, at, combine(t, _kind(op), total, t[source][at]), total)
        totals.append(total)
    return [totals]


@MEANINGS("vector.scan")
def scan(t: Translator, op: Operation) -> Results:
    (source, start), inclusive = op.operands, attribute(op, "inclusive").value
    rows = np.moveaxis(_numbers(source), attribute(op, "reduction_dim").value, -1).reshape(len(t[start]), -1).tolist()
    lanes, results = t[source], list(t[source])
    for first, row in zip(t[start], rows, strict=True):
        results[row[0]] = lanes[row[0]] if inclusive else first
        for before, at in zip(row, row[1:], strict=False):  # noqa: RUF007
            results[at] = combine(t, _kind(op), results[before], lanes[at if inclusive else before])
    return [results, [results[row[-1]] for row in rows]]


@MEANINGS("vector.outerproduct")
def outer_product(t: Translator, op: Operation) -> Results:
    left, right, *start = op.operands
    products = [combine(t, "mul", a, b) for a in t[left] for b in t[right]]
    if not start:
        return [products]
    pairs = enumerate(zip(products, t[start[0]], strict=True))
    return [[_keeping(t, at, combine(t, _kind(op), product, total), total) for at, (product, total) in pairs]]


@MEANINGS("vector.contract")
def contract(t: Translator, op: Operation) -> Results:
    maps = [[axis or 0 for axis in read_map(each).axes] for each in attribute(op, "indexing_maps")]
    numbers = [_numbers(value) for value in op.operands]
    sizes = {
        axis: size
        for axes, each in zip(maps, numbers, strict=True)
        for axis, size in zip(axes, each.shape, strict=True)
    }
    if math.prod(sizes.values()) > _MOST_PRODUCTS:
        raise Unsupported("a `vector.contract` this large")
    totals, kind = list(t[op.operands[2]]), type_of(op.result).lanes[0]
    left, right = ([promoted(t, lane, kind) for lane in t[op.operands[side]]] for side in (0, 1))
    for at, place in enumerate(np.ndindex(*(sizes[axis] for axis in sorted(sizes)))):
        a, b, c = (int(each[tuple(place[axis] for axis in axes)]) for axes, each in zip(maps, numbers, strict=True))
        totals[c] = _keeping(t, at, combine(t, _kind(op), totals[c], combine(t, "mul", left[a], right[b])), totals[c])
    return [totals]

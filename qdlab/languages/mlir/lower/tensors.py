"""`tensor` and `bufferization`. A tensor is a contiguous buffer that no other live value shares."""

import functools
from typing import Final

import numpy as np

from qdlab.languages.mlir.bindings import Operation, Value
from qdlab.languages.mlir.lower import memrefs
from qdlab.languages.mlir.lower.reading import attribute, integers, number_of, type_of
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, segments
from qdlab.languages.mlir.lower.views import View, sizes_of
from qdlab.languages.mlir.types import Type
from qdlab.run.cpu.builder import Lane, Lanes
from qdlab.run.cpu.layout import Kind

MEANINGS: Final = Table()


def _new(t: Translator, op: Operation, dynamic: list[Value]) -> View:
    shaped = type_of(op.result)
    return View.new(t, shaped, sizes_of(t, shaped, dynamic))


def _clone(t: Translator, shaped: Type, source: View, kind: Kind = Kind.STATIC) -> Lanes:
    return View.new(t, shaped, source.sizes, kind).copy_from(source).lanes


def _ones(view: View) -> Lanes:
    return [view.offset.like(1)] * len(view.sizes)


@MEANINGS("tensor.empty")
def empty(t: Translator, op: Operation) -> Results:
    return [_new(t, op, list(op.operands)).lanes]


@MEANINGS("bufferization.alloc_tensor")
def alloc_tensor(t: Translator, op: Operation) -> Results:
    sizes, copied, _ = segments(op)
    return t.owned(op, copied) if copied else [_new(t, op, sizes).lanes]


@MEANINGS("tensor.splat")
def splat(t: Translator, op: Operation) -> Results:
    value, *sizes = op.operands
    return [_new(t, op, sizes).fill(t[value]).lanes]


@MEANINGS("tensor.from_elements")
def from_elements(t: Translator, op: Operation) -> Results:
    view = _new(t, op, [])
    for indices, value in zip(np.ndindex(type_of(op.result).dims), op.operands, strict=True):
        view.store(t[value], [t.code.constant(index) for index in indices])
    return [view.lanes]


@MEANINGS("tensor.generate")
def generate(t: Translator, op: Operation) -> Results:
    view = _new(t, op, list(op.operands))
    with t.nest(view.sizes) as indices:
        view.store(t.evaluate(op.regions[0], [[index] for index in indices])[0], indices)
    return [view.lanes]


@MEANINGS("tensor.cast")
def cast(t: Translator, op: Operation) -> Results:
    source, target = type_of(op.operands[0]), type_of(op.result)
    lanes = memrefs.recast(t, source, t.owned(op, op.operands)[0], target)
    return [_clone(t, target, View.typed(t, target, lanes)) if target.ranked and not source.ranked else lanes]


def _slice(t: Translator, op: Operation, whole: View, part: Type) -> View:
    memrefs.demand_within(t, op, whole)
    return memrefs.sliced(t, op, whole, part)


@MEANINGS("tensor.extract_slice")
def extract_slice(t: Translator, op: Operation) -> Results:
    shaped = type_of(op.result)
    return [_clone(t, shaped, _slice(t, op, View.of(t, op.operands[0]), shaped))]


@MEANINGS("tensor.insert_slice", "tensor.parallel_insert_slice")
def insert_slice(t: Translator, op: Operation) -> Results:
    source, target = op.operands[0], op.operands[1]
    whole = View.destination(t, target) if op.name == "tensor.insert_slice" else View.of(t, target)
    _slice(t, op, whole, type_of(source)).copy_from(View.of(t, source))
    return [whole.lanes] * len(op.results)


@MEANINGS("tensor.gather", "tensor.scatter")
def gather_or_scatter(t: Translator, op: Operation) -> Results:
    gathers, coordinates = op.name == "tensor.gather", View.of(t, list(op.operands)[-1])
    whole = View.of(t, op.operands[0]) if gathers else View.destination(t, op.operands[1])
    axes, outer = integers(attribute(op, "gather_dims", "scatter_dims")), coordinates.sizes[:-1]
    keeps_rank = len(type_of(op.result if gathers else op.operands[0]).shape) == len(outer) + len(whole.sizes)
    inner = [axis for axis in range(len(whole.sizes)) if keeps_rank or axis not in axes]
    sizes = [*outer, *(whole.offset.like(1) if axis in axes else whole.sizes[axis] for axis in inner)]
    slices = View.new(t, type_of(op.result), sizes) if gathers else View.of(t, op.operands[0])
    with t.nest(sizes) as indices:
        place = dict(zip(inner, indices[len(outer) :], strict=True))
        for at, axis in enumerate(axes):
            place[axis] = coordinates.load([*indices[: len(outer)], t.code.constant(at)])[0].resized("i64")
        ends = [(slices, indices), (whole, [place[axis] for axis in sorted(place)])]
        (target, written), (source, read) = ends if gathers else ends[::-1]
        target.move(written, source, read)
    return [(slices if gathers else whole).lanes]


@MEANINGS("tensor.pad")
def pad(t: Translator, op: Operation) -> Results:
    (value,), low, high = segments(op)
    source = View.of(t, value)
    before, after = t.mixed(attribute(op, "static_low"), low), t.mixed(attribute(op, "static_high"), high)
    view = View.new(
        t, type_of(op.result), [a + size + b for a, size, b in zip(before, source.sizes, after, strict=True)]
    )
    with t.nest(view.sizes) as indices:
        inner = [index - start for index, start in zip(indices, before, strict=True)]
        inside = functools.reduce(Lane.__and__, map(Lane.ult, inner, source.sizes), t.true)
        with t.code.when(inside):
            view.move(indices, source, inner)
        with t.code.when(~inside):
            view.store(t.evaluate(op.regions[0], [[index] for index in indices])[0], indices)
    return [view.lanes]


@MEANINGS("tensor.concat")
def concat(t: Translator, op: Operation) -> Results:
    axis, parts = number_of(op, "dim"), [View.of(t, value) for value in op.operands]
    offsets, sizes = [t.code.constant(0) for _ in parts[0].sizes], list(parts[0].sizes)
    sizes[axis] = sum((part.sizes[axis] for part in parts), start=offsets[0])
    view = View.new(t, type_of(op.result), sizes)
    for part in parts:
        view.window(offsets, [*sizes[:axis], part.sizes[axis], *sizes[axis + 1 :]], _ones(view)).copy_from(part)
        offsets[axis] += part.sizes[axis]
    return [view.lanes]


@MEANINGS("bufferization.to_tensor", "bufferization.to_buffer", "bufferization.clone")
def snapshot(t: Translator, op: Operation) -> Results:
    (source,), shaped = op.operands, type_of(op.result)
    kind = Kind.HEAP if op.name == "bufferization.clone" else Kind.STATIC
    if shaped.ranked:
        return [_clone(t, shaped, View.of(t, source), kind)]
    return [_clone_unranked(t, t[source][0], t[source][1], shaped.element.size, kind)]


def _clone_unranked(t: Translator, rank: Lane, source: Lane, size: int, kind: Kind) -> Lanes:
    length = rank * 16 + memrefs.SIZES
    target, data = t.allocate(length), t.allocate(memrefs.count_elements(t, rank, source) * size, kind)
    t.copy(target, source, length)
    for place, word in enumerate((data, data, t.code.constant(0))):
        t.store_word(word, target + 8 * place)
    stride = t.code.variable(1)
    with t.code.repeat(rank) as turn:
        place = target + memrefs.SIZES + (rank - turn - 1) * 8
        t.store_word(stride.get(), place + rank * 8)
        stride.set(stride.get() * t.load_word(place))
    memrefs.copy_unranked(t, rank, source, target, rank.like(size))
    return [rank, target]


@MEANINGS("bufferization.materialize_in_destination")
def materialize(t: Translator, op: Operation) -> Results:
    source, target = op.operands
    return [View.destination(t, target).copy_from(View.of(t, source)).lanes] * len(op.results)


@MEANINGS("bufferization.dealloc")
def conditional_free(t: Translator, op: Operation) -> Results:
    """Free each owned buffer once, unless a retained value shares it; that value then inherits the ownership."""
    buffers, conditions, retained = segments(op)
    bases, kept = ([memrefs.descriptor_word(t, value, 0) for value in values] for values in (buffers, retained))
    owned = t.scalars(conditions)

    def among(base: Lane, others: Lanes, flags: Lanes) -> Lane:
        return functools.reduce(Lane.__or__, (base.equals(a) & b for a, b in zip(others, flags, strict=False)), t.false)

    for at, base in enumerate(bases):
        with t.code.when(owned[at] & ~among(base, kept, [t.true] * len(kept)) & ~among(base, bases[:at], owned)):
            t.free(base)
    return [[among(base, bases, owned)] for base in kept]


MEANINGS("bufferization.dealloc_tensor")(memrefs.no_effect)

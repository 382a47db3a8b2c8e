"""`memref`. Tensors share the operations that only read a descriptor."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from qdlab.languages.mlir.bindings import Operation, Value, ir
from qdlab.languages.mlir.lower.maps import read_map
from qdlab.languages.mlir.lower.reading import DYNAMIC, attribute, integers, number_of, read_type, symbol, type_of
from qdlab.languages.mlir.lower.scalars import combine
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, segments
from qdlab.languages.mlir.lower.views import View, constant_data, row_major, sizes_of
from qdlab.languages.mlir.types import Type, Unsupported
from qdlab.run.cpu import objects
from qdlab.run.cpu.builder import Int, Lane, Lanes
from qdlab.run.cpu.layout import Kind, Manner

MEANINGS: Final = Table()
ALIGNED, OFFSET, SIZES = 8, 16, 24
"""Places in a descriptor."""
IN_WORKGROUP: Final = re.compile(r", (?:3(?: : i\d+)?|#gpu\.address_space<workgroup>)>$")
ATOMIC_KINDS: Final = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxsi", "maxui"),
    *("minimumf", "minnumf", "minsi", "minui", "mulf", "muli", "ori", "xori"),
)


@MEANINGS("memref.alloc", "memref.alloca")
def allocate(t: Translator, op: Operation) -> Results:
    shaped, (sizes, symbols) = type_of(op.result), segments(op)
    if symbols and "strided" in shaped.text:
        raise Unsupported("an allocation with dynamic strides")
    kind = Kind.HEAP if op.name == "memref.alloc" else Kind.STACK
    return [View.new(t, shaped, sizes_of(t, shaped, sizes), kind).lanes]


@MEANINGS("memref.dealloc")
def free(t: Translator, op: Operation) -> Results:
    t.free(descriptor_word(t, op.operands[0], 0))


@MEANINGS("memref.realloc")
def reallocate(t: Translator, op: Operation) -> Results:
    source, *sizes = op.operands
    old, shaped = View.of(t, source), type_of(op.result)
    new = View.new(t, shaped, sizes_of(t, shaped, sizes), Kind.HEAP)
    kept = [old.sizes[0].smin(new.sizes[0])]
    replace(new, sizes=kept).copy_from(replace(old, sizes=kept))
    free(t, op)
    return [new.lanes]


def kind_of_global(definition: Operation) -> Kind:
    return Kind.STATIC if attribute(definition, "constant") is None else Kind.CONSTANT


@MEANINGS("memref.get_global")
def get_global(t: Translator, op: Operation) -> Results:
    return [view_of_global(t, t.lookup(symbol(attribute(op, "name")))).lanes]


def view_of_global(t: Translator, definition: Operation) -> View:
    shaped, initial = read_type(attribute(definition, "type").value), attribute(definition, "initial_value")
    if initial is None and not IN_WORKGROUP.search(shaped.text):
        raise Unsupported(f"the external global @{attribute(definition, 'sym_name').value}")

    def make() -> Lane:
        size = math.prod(shaped.dims) * shaped.element.size
        if IN_WORKGROUP.search(shaped.text):
            return t.allocate(size, Kind.SHARED)
        if isinstance(initial, ir.UnitAttr):
            return t.allocate(size)
        return constant_data(t, initial, shaped, kind_of_global(definition))

    return View.at(t, shaped.element, t.lasting(definition, make), sizes_of(t, shaped, ()))


@MEANINGS("memref.load", "tensor.extract")
def load(t: Translator, op: Operation) -> Results:
    source, *indices = op.operands
    return [View.of(t, source).load(t.scalars(indices))]


@MEANINGS("memref.store", "tensor.insert")
def store(t: Translator, op: Operation) -> Results:
    value, target, *indices = op.operands
    view = View.destination(t, target)
    view.store(t[value], t.scalars(indices))
    return [view.lanes] * len(op.results)


@MEANINGS("memref.atomic_rmw")
def atomic(t: Translator, op: Operation) -> Results:
    value, target, *operands = op.operands
    view, indices, kind = View.of(t, target), t.scalars(operands), ATOMIC_KINDS[number_of(op, "kind")]
    old = view.load(indices, manner=Manner.ATOMIC | Manner.UPDATE)
    view.store(t[value] if kind == "assign" else [combine(t, kind, old[0], t[value][0])], indices, manner=Manner.ATOMIC)
    return [old]


@MEANINGS("memref.generic_atomic_rmw")
def generic_atomic(t: Translator, op: Operation) -> Results:
    target, *operands = op.operands
    view, indices = View.of(t, target), t.scalars(operands)
    old = view.load(indices, manner=Manner.ATOMIC | Manner.UPDATE)
    view.store(t.evaluate(op.regions[0], [old])[0], indices, manner=Manner.ATOMIC)
    return [old]


def count_elements(t: Translator, rank: Lane, descriptor: Lane) -> Lane:
    product = t.code.variable(1)
    with t.code.repeat(rank) as axis:
        product.set(product.get() * t.load_word(descriptor + SIZES + axis * 8))
    return product.get()


def element_address(t: Translator, rank: Lane, descriptor: Lane, number: Lane, size: Int) -> Lane:
    """Of an unranked memref, whose elements are counted in row-major order."""
    rest, offset = t.code.variable(number), t.code.variable(t.load_word(descriptor + OFFSET))
    with t.code.repeat(rank) as turn:
        place = descriptor + SIZES + (rank - turn - 1) * 8
        extent, stride = t.load_word(place).smax(1), t.load_word(place + rank * 8)
        offset.set(offset.get() + rest.get().op("urem", extent) * stride)
        rest.set(rest.get().op("udiv", extent))
    return t.load_word(descriptor + ALIGNED) + offset.get() * size


def copy_unranked(t: Translator, rank: Lane, source: Lane, target: Lane, size: Lane) -> None:
    with t.loop(count_elements(t, rank, source)) as number:
        written, read = (element_address(t, rank, descriptor, number, size) for descriptor in (target, source))
        t.copy(written, read, size)


@MEANINGS("memref.copy")
def copy(t: Translator, op: Operation) -> Results:
    source, target = op.operands
    if type_of(source).ranked and type_of(target).ranked:
        View.of(t, target).copy_from(View.of(t, source))
    else:
        (rank, read), (_, written) = (unranked(t, type_of(value), t[value]) for value in op.operands)
        copy_unranked(t, rank, read, written, rank.like(type_of(source).element.size))


def descriptor_word(t: Translator, value: Value, number: int) -> Lane:
    return t[value][number] if type_of(value).ranked else t.load_word(t[value][1] + 8 * number)


def unranked(t: Translator, shaped: Type, lanes: Lanes) -> Lanes:
    if not shaped.ranked:
        return lanes
    address = t.allocate(shaped.size)
    t.store(View.typed(t, shaped, lanes).lanes, shaped, address)
    return [t.code.constant(len(shaped.shape)), address]


def recast(t: Translator, source: Type, lanes: Lanes, target: Type) -> Lanes:
    if not target.ranked:
        return unranked(t, source, lanes)
    if source.ranked:
        lanes = View.typed(t, source, lanes).lanes
    else:
        t.require(lanes[0].equals(len(target.shape)), "casts a rank of {0} to {1} {at}", lanes[0], len(target.shape))
        lanes = t.load(target, lanes[1])
    view = View.typed(t, target, lanes)
    replace(view, sizes=lanes[3 : 3 + len(target.shape)]).demand_sizes(view.sizes)
    return view.lanes


@MEANINGS("memref.cast", "memref.memory_space_cast")
def cast(t: Translator, op: Operation) -> Results:
    return [recast(t, type_of(op.operands[0]), t[op.operands[0]], type_of(op.result))]


@MEANINGS("memref.assume_alignment")
def assume_alignment(t: Translator, op: Operation) -> Results:
    objects.require_aligned(t.code, t.site(), descriptor_word(t, op.operands[0], 1), number_of(op, "alignment"))
    return unchanged(t, op)


@MEANINGS("memref.distinct_objects", "llvm.freeze", "llvm.addrspacecast")
def unchanged(t: Translator, op: Operation) -> Results:
    return [t[value] for value in op.operands][: len(op.results)]


@MEANINGS("memref.prefetch", "affine.prefetch")
def no_effect(_: Translator, __: Operation) -> Results:
    return None


@MEANINGS("memref.rank", "tensor.rank")
def rank(t: Translator, op: Operation) -> Results:
    shaped = type_of(op.operands[0])
    return [[t.code.constant(len(shaped.shape)) if shaped.ranked else t[op.operands[0]][0]]]


@MEANINGS("memref.dim", "tensor.dim")
def dim(t: Translator, op: Operation) -> Results:
    source, (axis,), shaped = op.operands[0], t[op.operands[1]], type_of(op.operands[0])
    axes = t.code.constant(len(shaped.shape)) if shaped.ranked else t[source][0]
    t.require(axis.ult(axes), "asks for axis {0} {at}, of a value of rank {1}", axis, axes)
    if not shaped.ranked:
        return [[t.load_word(t[source][1] + SIZES + axis * 8)]]
    size = axis.like(0)
    for number, each in enumerate(View.of(t, source).sizes):
        size = axis.equals(number).select(each, size)
    return [[size]]


@MEANINGS("memref.extract_aligned_pointer_as_index")
def aligned_pointer(t: Translator, op: Operation) -> Results:
    return [[descriptor_word(t, op.operands[0], 1)]]


@MEANINGS("memref.extract_strided_metadata")
def metadata(t: Translator, op: Operation) -> Results:
    allocated, aligned, *rest = View.of(t, op.operands[0]).lanes
    return [[allocated, aligned, aligned.like(0)], *([lane] for lane in rest)]


def slice_of(t: Translator, op: Operation) -> tuple[Lanes, Lanes, Lanes]:
    """The offsets, sizes and strides of a slicing operation."""
    offsets, sizes, strides = segments(op)[-3:]
    return (
        t.mixed(attribute(op, "static_offsets"), offsets),
        t.mixed(attribute(op, "static_sizes"), sizes),
        t.mixed(attribute(op, "static_strides"), strides),
    )


def demand_within(t: Translator, op: Operation, whole: View) -> None:
    for offset, size, step, limit in zip(*slice_of(t, op), whole.sizes, strict=True):
        last = offset + (size - 1) * step
        t.require(size >= 0, "takes a slice of size {0} {at}", size)
        inside = size.equals(0) | (offset.ult(limit) & last.ult(limit))
        reached = offset.ult(limit).select(last, offset)
        t.require(inside, "takes a slice out of bounds {at}: index {0} of an axis of size {1}", reached, limit)


def sliced(t: Translator, op: Operation, whole: View, part: Type, strides: Sequence[int | None] = ()) -> View:
    """The slice, without the axes of size 1 that its type drops. `strides` are those of the whole's type."""
    offsets, sizes, steps = slice_of(t, op)
    static, factors = integers(attribute(op, "static_sizes")), integers(attribute(op, "static_strides"))
    kept: list[int] = []
    for axis, size in enumerate(static):
        if len(kept) == len(part.shape):
            break
        droppable = size == 1 and len(static) - axis > len(part.shape) - len(kept)
        if droppable and part.shape[len(kept)] == 1 and strides:  # of several unit axes, the strides say which stays
            own, wanted = strides[axis], part.strides[len(kept)]
            stride = None if own is None or factors[axis] == DYNAMIC else own * factors[axis]
            later = [strides[other] for other in range(axis + 1, len(static)) if static[other] == 1]
            droppable = stride != wanted and wanted in later and static[axis + 1] == 1
        elif part.shape[len(kept)] == 1:
            droppable = False
        if not droppable:
            kept.append(axis)
    return whole.window(offsets, sizes, steps).keeping(kept)


@MEANINGS("memref.subview")
def subview(t: Translator, op: Operation) -> Results:
    source = op.operands[0]
    if t.mode.as_written:  # a pass may make a view that overhangs, as long as nothing outside is touched
        demand_within(t, op, View.of(t, source))
    return [sliced(t, op, View.of(t, source), type_of(op.result), type_of(source).strides).lanes]


@MEANINGS("memref.reinterpret_cast")
def reinterpret(t: Translator, op: Operation) -> Results:
    pointers = [descriptor_word(t, op.operands[0], number) for number in (0, 1)]
    offsets, sizes, strides = slice_of(t, op)
    return [[*pointers, *offsets, *sizes, *strides]]


@MEANINGS("memref.view")
def view_bytes(t: Translator, op: Operation) -> Results:
    source, shift, *sizes = op.operands
    shaped, whole = type_of(op.result), View.of(t, source)
    view = View.at(t, shaped.element, whole.aligned + t[shift][0], sizes_of(t, shaped, sizes))
    return [replace(view, allocated=whole.allocated).lanes]


@MEANINGS("memref.transpose")
def transpose(t: Translator, op: Operation) -> Results:
    axes = [axis or 0 for axis in read_map(attribute(op, "permutation")).axes]
    return [View.of(t, op.operands[0]).keeping(axes).lanes]


def _groups(op: Operation) -> list[list[int]]:
    return [integers(group) for group in attribute(op, "reassociation")]


@MEANINGS("memref.collapse_shape", "tensor.collapse_shape")
def collapse(t: Translator, op: Operation) -> Results:
    view, sizes, strides = View.destination(t, op.operands[0]), Lanes(), Lanes()
    for group in _groups(op):
        sizes.append(view.keeping(group).count)
        stride = view.strides[group[-1]]
        for axis in group:  # the innermost axis that is longer than 1 sets the stride
            stride = view.sizes[axis].equals(1).select(stride, view.strides[axis])
        strides.append(stride)
    return [replace(view, sizes=sizes, strides=strides).lanes]


@MEANINGS("memref.expand_shape", "tensor.expand_shape")
def expand(t: Translator, op: Operation) -> Results:
    source, *dynamic = op.operands
    view, sizes = View.destination(t, source), t.mixed(attribute(op, "static_output_shape"), dynamic)
    groups = [[sizes[axis] for axis in group] for group in _groups(op)]
    view.demand_sizes([math.prod(group[1:], start=group[0]) for group in groups])
    strides = [
        stride * inner for stride, group in zip(view.strides, groups, strict=True) for inner in row_major(t, group)
    ]
    return [replace(view, sizes=sizes, strides=strides or row_major(t, sizes)).lanes]


@MEANINGS("memref.reshape", "tensor.reshape")
def reshape(t: Translator, op: Operation) -> Results:
    (source, shape), shaped = op.operands, type_of(op.result)
    if not shaped.ranked or (shaped.family == "tensor" and not type_of(source).ranked):
        raise Unsupported(f"`{op.name}` without a known rank")
    sizes = [View.of(t, shape).load([t.code.constant(axis)])[0].resized("i64") for axis in range(len(shaped.shape))]
    lanes = t.owned(op, [source])[0] if type_of(source).ranked else None
    if lanes:
        count, wanted = View.of(t, source).count, math.prod(sizes, start=t.code.constant(1))
        t.require(count.equals(wanted), "reshapes {0} elements into {1} {at}", count, wanted)
    pointers = lanes[:2] if lanes else [descriptor_word(t, source, number) for number in (0, 1)]
    return [[*pointers, t.code.constant(0), *sizes, *row_major(t, sizes)]]


def _dma(t: Translator, ends: Sequence[tuple[View, Lanes]], count: Lane, stride: Lanes) -> None:
    """The transfer is done at once. Strides apply to the end that is in the slower memory, which is the larger."""
    (source, read), (target, written) = ends
    with t.loop(count) as number:
        far = number.op("udiv", stride[1]) * stride[0] + number.op("urem", stride[1]) if stride else number
        inwards = source.count >= target.count
        to = target.address(written) + inwards.select(number, far) * target.element.size
        origin = source.address(read) + inwards.select(far, number) * source.element.size
        t.copy(to, origin, source.element.size)


@MEANINGS("affine.dma_start", "memref.dma_start")
def dma_start(t: Translator, op: Operation) -> Results:
    rest, ends, count = list(op.operands), list[tuple[View, Lanes]](), None
    for name in ("src_map", "dst_map", "tag_map"):
        if name == "tag_map" and op.name == "memref.dma_start":
            count = t[rest.pop(0)][0]
        view, given = View.of(t, rest.pop(0)), attribute(op, name)
        taken = len(view.sizes) if given is None else len(read_map(given).inputs)
        indices, rest = t.scalars(rest[:taken]), rest[taken:]
        ends.append((view, indices if given is None else read_map(given).apply(t, indices)))
    _dma(t, ends[:2], count or t[rest.pop(0)][0], t.scalars(rest))


MEANINGS("affine.dma_wait", "memref.dma_wait")(no_effect)

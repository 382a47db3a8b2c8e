"""`vector`: the operations that touch memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from qdlab.languages.mlir.bindings import Operation, Value
from qdlab.languages.mlir.lower.maps import read_map
from qdlab.languages.mlir.lower.reading import attribute, integers, type_of
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, flat, segments
from qdlab.languages.mlir.lower.views import View
from qdlab.languages.mlir.types import Type
from qdlab.run.cpu.builder import Lane, Lanes
from qdlab.run.cpu.layout import Manner

MEANINGS: Final = Table()


def _block(view: View, indices: Lanes, vector: Type) -> Iterator[Lane]:
    """Addresses only: these accesses may run on past the end of a row."""
    for place in np.ndindex(vector.dims):
        shifts = ([0] * len(indices) + list(place))[len(place) :]
        address = view.address([index + shift for index, shift in zip(indices, shifts, strict=True)])
        yield address if indices or not place else address + place[-1] * vector.element.size


def load_block(view: View, indices: Lanes, vector: Type) -> Lanes:
    if view.element.family == "vector":
        return view.load(indices)
    return flat(
        view.t.load(vector.element, address, manner=Manner.LENIENT) for address in _block(view, indices, vector)
    )


def store_block(view: View, indices: Lanes, vector: Type, lanes: Lanes) -> None:
    if view.element.family == "vector":
        view.store(lanes, indices)
        return
    for lane, address in zip(lanes, _block(view, indices, vector), strict=True):
        view.t.store([lane], vector.element, address)


def load_lanes(t: Translator, element: Type, addresses: Sequence[Lane], mask: Lanes, otherwise: Lanes) -> Lanes:
    rows = zip(addresses, mask, otherwise, strict=True)
    return [on.select(t.load(element, address, on)[0], other) for address, on, other in rows]


def store_lanes(t: Translator, element: Type, addresses: Sequence[Lane], mask: Lanes, lanes: Lanes) -> None:
    for address, on, lane in zip(addresses, mask, lanes, strict=True):
        t.store([lane], element, address, on)


def packed(start: Lane, mask: Lanes, size: int) -> Lanes:
    """The addresses of the enabled lanes, if they lie side by side."""
    addresses = [start]
    for on in mask[:-1]:
        addresses.append(addresses[-1] + on.select(size, 0))
    return addresses


@MEANINGS("vector.load")
def load(t: Translator, op: Operation) -> Results:
    base, *indices = op.operands
    return [load_block(View.of(t, base), t.scalars(indices), type_of(op.result))]


@MEANINGS("vector.store")
def store(t: Translator, op: Operation) -> Results:
    value, base, *indices = op.operands
    store_block(View.of(t, base), t.scalars(indices), type_of(value), t[value])


def _masked_addresses(t: Translator, op: Operation, view: View) -> Lanes:
    _, *rest, mask, value = op.operands
    if op.name in ("vector.gather", "vector.scatter"):
        start = view.address(t.scalars(rest[:-1]))
        steps = [offset.resized("i64") for offset in t[rest[-1]]]
        return [start + step * view.strides[-1] * view.element.size if view.sizes else start for step in steps]
    if op.name in ("vector.expandload", "vector.compressstore"):
        return packed(view.address(t.scalars(rest)), t[mask], view.element.size)
    return list(_block(view, t.scalars(rest), type_of(value)))


def _enabled(t: Translator, mask: Value) -> Lanes:
    return [a & b for a, b in zip(t[mask], t.mask, strict=True)] if t.mask else t[mask]


@MEANINGS("vector.maskedload", "vector.gather", "vector.expandload")
def masked_load(t: Translator, op: Operation) -> Results:
    base, *_, mask, otherwise = op.operands
    view = View.of(t, base)
    return [load_lanes(t, view.element, _masked_addresses(t, op, view), _enabled(t, mask), t[otherwise])]


@MEANINGS("vector.maskedstore", "vector.scatter", "vector.compressstore")
def masked_store(t: Translator, op: Operation) -> Results:
    base, *_, mask, value = op.operands
    view = View.destination(t, base)
    store_lanes(t, view.element, _masked_addresses(t, op, view), _enabled(t, mask), t[value])
    return [view.lanes] * len(op.results)


def _transferred(t: Translator, op: Operation, view: View, vector: Type) -> Iterator[tuple[Lanes, Lane]]:
    """For each element that a transfer moves: its indices, and whether it is in bounds and enabled."""
    groups, axes = segments(op), read_map(attribute(op, "permutation_map")).axes
    start = t.scalars(groups[1 if op.name == "vector.transfer_read" else 2])
    mask = t[groups[3][0]] if groups[3] else t.mask
    in_bounds = integers(attribute(op, "in_bounds")) or [0] * len(axes)
    shape = vector.dims[: len(axes)]
    # A mask has no broadcast axes, and its others are in the memory's order.
    masked = [at for _, at in sorted((axis, at) for at, axis in enumerate(axes) if axis is not None)]
    for place in np.ndindex(shape):
        indices, enabled = list(start), t.true
        for step, axis, promised in zip(place, axes, in_bounds, strict=True):
            if axis is not None:
                indices[axis] += step
                enabled = enabled if promised else enabled & (indices[axis] < view.sizes[axis])
        if mask:
            strides = [math.prod(shape[later] for later in masked[order + 1 :]) for order in range(len(masked))]
            enabled &= mask[sum(place[at] * stride for at, stride in zip(masked, strides, strict=True))]
        yield indices, enabled


@MEANINGS("vector.transfer_read")
def transfer_read(t: Translator, op: Operation) -> Results:
    (base,), _, (padding,), _ = segments(op)
    view, lanes = View.of(t, base), Lanes()
    for indices, enabled in _transferred(t, op, view, type_of(op.result)):
        lanes += map(enabled.select, view.load(indices, enabled), t[padding])
    return [lanes]


@MEANINGS("vector.transfer_write")
def transfer_write(t: Translator, op: Operation) -> Results:
    value, view = op.operands[0], View.destination(t, op.operands[1])
    width = len(view.element.lanes)
    for at, (indices, enabled) in enumerate(_transferred(t, op, view, type_of(value))):
        view.store(t[value][at * width : (at + 1) * width], indices, enabled)
    return [view.lanes] * len(op.results)


@MEANINGS("vector.type_cast")
def type_cast(t: Translator, op: Operation) -> Results:
    source, shaped = View.of(t, op.operands[0]), type_of(op.result)
    view = View.at(t, shaped.element, source.aligned, [t.code.constant(size) for size in shaped.dims])
    return [replace(view, allocated=source.allocated).lanes]

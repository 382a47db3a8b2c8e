"""`linalg`. Every structured operation, named or generic, is its indexing maps and its region."""

import functools
from dataclasses import replace
from typing import Final

from qdlab.languages.mlir.bindings import Operation, linalg
from qdlab.languages.mlir.lower.maps import read_map
from qdlab.languages.mlir.lower.reading import attribute, integers, keyword, type_of
from qdlab.languages.mlir.lower.scalars import combine, neutral
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, body_of, segments
from qdlab.languages.mlir.lower.views import View
from qdlab.languages.mlir.types import Unsupported
from qdlab.run.cpu.builder import Lane, Lanes

MEANINGS: Final = Table()


@MEANINGS("linalg.*")
def structured(t: Translator, op: Operation) -> Results:
    given = linalg.get_indexing_maps(op)
    if given is None:
        raise Unsupported(f"`{op.name}`")
    maps, operands, block = [read_map(each) for each in given], list(op.operands), body_of(op)
    first_output = len(operands) - len(block.operations[len(block.operations) - 1].operands)
    views = {
        at: View.destination(t, value) if at >= first_output else View.of(t, value)
        for at, value in enumerate(operands)
        if type_of(value).is_buffer
    }
    extents: dict[int, Lane] = {}
    for at, view in views.items():
        for axis, size in zip(maps[at].axes, view.sizes, strict=True):
            if axis is not None:
                known = extents.setdefault(axis, size)
                t.require(size.equals(known), "has operands {at} whose sizes differ: {0} and {1}", known, size)
    axes = range(len(maps[0].inputs))
    kinds = attribute(op, "iterator_types")
    parallel = [keyword(kinds[axis]) == "parallel" if kinds else axis in maps[-1].axes for axis in axes]
    outer = t.positions
    with t.nest([extents[axis] for axis in axes], parallel) as t.positions:
        places = [each.apply(t, t.positions) for each in maps]
        arguments = [
            t[operands[at]] if at not in views else views[at].load(places[at]) if any(True for _ in value.uses) else []
            for at, value in enumerate(block.arguments)
        ]
        for at, lanes in enumerate(t.evaluate(op.regions[0], arguments), first_output):
            views[at].store(lanes, places[at])
    t.positions = outer
    return [views[at].lanes for at in range(first_output, len(operands)) if type_of(operands[at]).family == "tensor"]


@MEANINGS("linalg.index")
def index(t: Translator, op: Operation) -> Results:
    return [[t.positions[attribute(op, "dim").value]]]


@MEANINGS("linalg.pack", "linalg.unpack")
def pack(t: Translator, op: Operation) -> Results:
    source, target = View.of(t, op.operands[0]), View.destination(t, op.operands[1])
    packing = op.name == "linalg.pack"
    packed, plain = (target, source) if packing else (source, target)
    rank, padding = len(plain.sizes), segments(op)[2] if packing else []
    order = integers(attribute(op, "outer_dims_perm")) or list(range(rank))
    with t.nest(packed.sizes) as indices:
        place: Lanes = [indices[order.index(axis)] for axis in range(rank)]
        for tile, axis in enumerate(integers(attribute(op, "inner_dims_pos")), rank):
            place[axis] = place[axis] * packed.sizes[tile] + indices[tile]
        inside = functools.reduce(Lane.__and__, map(Lane.ult, place, plain.sizes), t.true)
        with t.code.when(inside):
            target.move(indices if packing else place, source, place if packing else indices)
        if padding:
            target.store(t[padding[0]], indices, ~inside)
    return [target.lanes] * len(op.results)


@MEANINGS("linalg.softmax")
def softmax(t: Translator, op: Operation) -> Results:
    source, target = View.of(t, op.operands[0]), View.destination(t, op.operands[1])
    axis, (kind,) = attribute(op, "dimension").value, source.element.lanes
    target.demand_sizes(source.sizes)
    with t.nest([size.like(1) if at == axis else size for at, size in enumerate(source.sizes)]) as indices:
        row, out = (replace(view, offset=view.position(indices)).keeping([axis]) for view in (source, target))
        peak, total = (t.code.variables([neutral(t, name, kind)]) for name in ("maxnumf", "addf"))
        with t.nest(row.sizes) as at:
            peak.set([combine(t, "maxnumf", *peak.get(), *row.load(at))])
        with t.nest(row.sizes) as at:
            out.store(weight := [combine(t, "exp", combine(t, "subf", *row.load(at), *peak.get()))], at)
            total.set([combine(t, "addf", *total.get(), *weight)])
        with t.nest(row.sizes) as at:
            out.store([combine(t, "divf", *out.load(at), *total.get())], at)
    return [target.lanes] * len(op.results)

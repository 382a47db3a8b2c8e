"""Reductions and scans. The order in which they combine is open, so a run in another order takes another."""

from typing import Final

from qdlab.languages.mlir.bindings import Operation
from qdlab.languages.mlir.lower import tiles
from qdlab.languages.mlir.lower.reading import attribute, number_of
from qdlab.languages.mlir.lower.tiles import Tile
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, flat
from qdlab.run.cpu import races
from qdlab.run.cpu.builder import Lane

MEANINGS: Final = Table()


def _is_otherwise(t: Translator) -> Lane:
    """In some of the runs that take another order."""
    return races.permuted(t.code, 0, 2).equals(1)


def _combine(t: Translator, op: Operation, lines: list[Tile], left: Lane, right: Lane, target: Lane) -> None:
    arguments = [[line[place]] for place in (left, right) for line in lines]
    for line, lane in zip(lines, flat(t.evaluate(op.regions[0], arguments)), strict=True):
        line[target] = lane


@MEANINGS("tt.reduce")
def reduce(t: Translator, op: Operation) -> Results:
    """As a tree, whose nodes follow its leaves in one line. It is balanced, or in another order it may be a chain."""
    sources = [Tile.of(t, value).with_last(number_of(op, "axis")) for value in op.operands]
    results, length = [Tile.for_result(t, value) for value in op.results], sources[0].shape[-1]
    lines = [Tile.new(t, source.kind, (2 * length,)) for source in sources]
    is_chain = _is_otherwise(t)
    with tiles.each_lane(t, results[0].count) as number:
        with t.code.repeat(length) as turn:
            place = number * length + races.permuted(t.code, turn, length)
            for line, source in zip(lines, sources, strict=True):
                line[turn] = source[place]
        with t.code.repeat(length - 1) as turn:
            left = is_chain.select(turn.equals(0).select(0, turn + (length - 1)), turn * 2)
            _combine(t, op, lines, left, is_chain.select(turn + 1, turn * 2 + 1), turn + length)
        for result, line in zip(results, lines, strict=True):
            result[number] = line[2 * length - 2]
    return [result.lanes for result in results]


@MEANINGS("tt.scan")
def scan(t: Translator, op: Operation) -> Results:
    """In one sweep, or in a run with another order, by Hillis and Steele's sweeps at distances that double."""
    results = [Tile.of(t, value).copied() for value in op.operands]
    lines = [result.with_last(number_of(op, "axis")) for result in results]
    length, is_reversed = lines[0].shape[-1], attribute(op, "reverse").value
    doubles = _is_otherwise(t)
    with t.code.repeat(lines[0].count // length) as row, tiles.at_lane(t, row * length):

        def place(index: Lane) -> Lane:
            return row * length + (index * -1 + (length - 1) if is_reversed else index)

        with t.code.repeat(doubles.select((length - 1).bit_length(), 1)) as sweep:
            distance = t.code.constant(1) << sweep
            with t.code.repeat(t.code.constant(length) - distance) as turn:
                index = doubles.select(turn * -1 + (length - 1), turn + 1)
                _combine(t, op, lines, place(index - distance), place(index), place(index))
    return [result.lanes for result in results]

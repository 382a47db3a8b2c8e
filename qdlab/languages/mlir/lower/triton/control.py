"""A program's place in the grid, its calls, and what it asserts, assumes and prints."""

from typing import Final

from qdlab.languages.mlir.bindings import Operation
from qdlab.languages.mlir.lower import functions, memrefs, tiles
from qdlab.languages.mlir.lower.reading import attribute, number_of, symbol, type_of
from qdlab.languages.mlir.lower.tiles import Tile
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, flat
from qdlab.languages.mlir.lower.triton.state import grid_size, program_id

MEANINGS: Final = Table()
MEANINGS(
    *("gpu.barrier", "ttg.barrier", "ttg.local_barrier", "ttng.fence_async_shared"),
    *("tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents"),
    "tt.print",  # each thread prints the elements that it holds, so the text depends on the layout
)(memrefs.no_effect)


@MEANINGS("tt.get_program_id")
def place_in_grid(t: Translator, op: Operation) -> Results:
    return [[program_id(t, number_of(op, "axis")).resized("i32")]]


@MEANINGS("tt.get_num_programs")
def program_count(t: Translator, op: Operation) -> Results:
    return [[grid_size(t, number_of(op, "axis")).resized("i32")]]


@MEANINGS("tt.call")
def call(t: Translator, op: Operation) -> Results:
    """No function calls itself, so each has one set of buffers. The next call overwrites those."""
    arguments = [t[value] for value in op.operands]
    for at, value in enumerate(op.operands):
        if type_of(value).family == "tile":
            arguments[at] = Tile.of(t, value).reshaped(type_of(value).dims).lanes
    callee, types = functions.name_of(t, t.lookup(symbol(attribute(op, "callee")))), list(map(type_of, op.results))
    results = zip(types, functions.invoke(t, callee, flat(arguments), types), strict=True)
    return [Tile.typed(t, each, lanes).copied().lanes if each.family == "tile" else lanes for each, lanes in results]


@MEANINGS("tt.assert")
def assertion(t: Translator, op: Operation) -> Results:
    tile, said = Tile.of(t, op.operands[0]), attribute(op, "message").value_bytes.decode(errors="replace")
    with tiles.each_lane(t, tile.count) as number:
        t.require(tile[number], f"fails the assertion {{at}}: {' '.join(said.split())}", cause="assertion")


@MEANINGS("llvm.intr.assume")
def assume(t: Translator, op: Operation) -> Results:
    """A pass may run one ahead of its loop, where nothing comes of it."""
    if t.mode.as_written:
        t.require(t[op.operands[0]][0], "assumes {at} what is false (`tl.assume`)", cause="precondition")

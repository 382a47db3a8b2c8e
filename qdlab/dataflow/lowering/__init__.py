"""From structured control flow to a token graph, in passes that each leave a function which can be executed."""

from collections.abc import Callable, Iterator
from typing import Final

from qdlab.dataflow import contract
from qdlab.dataflow.lowering import control, memory, parallel, regions
from qdlab.dataflow.model import Node, graph_of, room_to_nest, walk

# Loops come last and together: their back edges may not lie inside a region of `scf`, which demands dominance.
_PASSES: Final[tuple[tuple[str, set[str], Callable[[Node], None]], ...]] = (
    ("inline-regions", {"loom.spatial_region", "scf.execute_region"}, regions.inline),
    ("fix-parallel-widths", {"scf.forall", "scf.parallel"}, parallel.fix_widths),
    ("order-memory", set(), memory.order),
    ("lower-parallel", {"scf.parallel"}, parallel.lower),
    ("lower-if", {"scf.if"}, control.lower_conditionals),
    ("lower-loops", {"scf.for", "scf.while"}, control.lower_loops),
)


def lower(function: Node) -> Iterator[str]:
    """Rewrite the function in place, and give each pass that had work as it ends. Raises SourceError."""
    contract.require(function)
    for name, kinds, run in _PASSES:
        if any(node.kind in kinds for node in walk([function])) if kinds else graph_of(function) is None:
            with room_to_nest():
                run(function)
            yield name

"""The geometry of trees of fields (`codegen/llvm/struct_llvm.cpp`), for the recorder and the executor alike.

Recorded memory keeps the compiler's own layout, since the IR has byte offsets in it. The exception is what `pointer`
and `dynamic` nodes allocate as they go: all the cells of such a node, active or not, lie in one block, in order.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Final

from qdlab.languages.quadrants import bitfields
from qdlab.languages.quadrants.kernel import Node

INDIRECT: Final = ("pointer", "dynamic")
SPARSE: Final = (*INDIRECT, "bitmasked")
PACKED: Final = ("bit_struct", "quant_array")
KINDS: Final = ("root", "dense", "place", *SPARSE, *PACKED)
LENGTH_OFFSET: Final = 4
"""Where in its container a `dynamic` node has its length. The first chunk's address follows it."""


class Trees:
    def __init__(self, nodes: Mapping[int, Node]) -> None:
        self.nodes: Final = nodes

    def path(self, node: Node) -> list[Node]:
        """From the root's child down to the node."""
        return [*self.path(self.nodes[node.parent]), node] if node.parent >= 0 else []

    def children(self, node: Node) -> list[Node]:
        return [child for child in self.nodes.values() if child.parent == node.id]

    def descendants(self, node: Node) -> Iterator[Node]:
        for child in self.children(node):
            yield child
            yield from self.descendants(child)

    def shape(self, node: Node) -> dict[int, int]:
        """How many cells one container of the node has along each axis."""
        above = dict(self.nodes[node.parent].extents) if node.parent >= 0 else {}
        return {axis: extent // max(above.get(axis, 1), 1) for axis, extent in node.extents}

    def cells(self, node: Node) -> int:
        return math.prod(self.shape(node).values())

    @staticmethod
    def total(node: Node) -> int:
        """The cells of all the node's containers."""
        return math.prod(extent for _, extent in node.extents)

    def container_size(self, node: Node) -> int:
        cells = self.cells(node)
        if self.is_quantized(node):
            return 0
        if node.kind in PACKED:  # the word's own size is not printed, and its other bytes hold nothing
            last = self.member(self.children(node)[-1])
            return 1 << ((last.at + last.bits * cells - 1) // 8).bit_length()
        if node.kind == "place":
            return (int(node.dtype[1:]) + 7) // 8
        if node.kind in INDIRECT:
            return 16 * cells if node.kind == "pointer" else 16
        return cells * node.cell_size + (4 * -(-cells // 32) if node.kind == "bitmasked" else 0)

    def activity_offset(self, node: Node) -> int:
        """Where a container says which cells are active: by a word for each, a bit for each, or its length."""
        per_cell = {"pointer": 8, "bitmasked": node.cell_size}.get(node.kind)
        return LENGTH_OFFSET if per_cell is None else per_cell * self.cells(node)

    def is_sparse(self, node: Node) -> bool:
        return any(each.kind in SPARSE for each in self.path(node))

    def is_quantized(self, node: Node) -> bool:
        return node.parent >= 0 and self.nodes[node.parent].kind in PACKED

    def member(self, place: Node) -> bitfields.Member:
        """A quantized field's type, and its place in the word."""
        holder = self.nodes[place.parent]
        if holder.kind == "quant_array":
            return bitfields.element(place.dtype)
        return list(bitfields.members(holder.dtype).values())[self.children(holder).index(place)]

    def stand_in_size(self, place: Node) -> int:
        """The bytes that the executor keeps for each element of a quantized field, beside its bits."""
        return 12 if self.member(place).shares_exponent else 1

    def position(self, node: Node) -> int:
        """Of its first container, in bytes from the start of its tree or block."""
        return sum(each.offset for each in self.path(node))

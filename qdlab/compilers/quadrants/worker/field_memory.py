"""Read the memory of a kernel's fields, in the form that `layout` describes."""

from collections.abc import Iterator, Mapping
from typing import Final

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.quadrants.worker.device import Region, bytes_at
from qdlab.languages.quadrants.kernel import Node
from qdlab.languages.quadrants.layout import INDIRECT, LENGTH_OFFSET, Trees

_Bytes = NDArray[np.uint8]


class FieldMemory:
    def __init__(self, nodes: Mapping[int, Node], addresses: Mapping[int, int]) -> None:
        self._trees = trees = Trees(nodes)
        self.addresses: Final = dict(addresses)
        self._tops = [(nodes[top], address) for top, address in addresses.items()]
        self.regions: Final = [Region(address, trees.container_size(top)) for top, address in self._tops]
        self._indirect = [node for node in nodes.values() if node.kind in INDIRECT]
        self.has_blocks: Final = bool(self._indirect)
        self.homes: Final[list[tuple[int | None, bool]]] = [(top, False) for top in addresses]
        """For each piece of `contents`, its node, and whether it is that node's block."""
        self.homes.extend((node.id, True) for node in self._indirect)
        self.size: Final = sum(trees.container_size(top) for top, _ in self._tops) + sum(
            trees.total(node) * node.cell_size for node in self._indirect
        )

    def contents(self) -> list[memoryview]:
        live = [bytes_at(*region) for region in self.regions]
        if not self.has_blocks:
            return live
        copies = [np.array(data, np.uint8) for data in live]
        blocks: dict[int, _Bytes] = {}
        for (top, _), copy in zip(self._tops, copies, strict=True):
            self._gather(top, copy, blocks)
        return [piece.reshape(-1).data for piece in (*copies, *(blocks[node.id] for node in self._indirect))]

    def _gather(self, node: Node, containers: _Bytes, blocks: dict[int, _Bytes]) -> None:
        """Fill the blocks from `node` down. The last axis of `containers` is the bytes of one container."""
        trees, count = self._trees, self._trees.cells(node)
        if node.kind in INDIRECT:
            cells = blocks[node.id] = np.zeros((trees.total(node), node.cell_size), np.uint8)
            words = containers.reshape(-1, containers.shape[-1]).copy().view(np.uint64)
            for first, address, length in _allocated(node, words, count):
                run = np.frombuffer(bytes_at(address, length * node.cell_size), np.uint8)
                cells[first : first + length] = run.reshape(length, node.cell_size)
            # Addresses differ from run to run. Only which cells are active is kept.
            if node.kind == "pointer":
                words[:] = words != 0
            else:
                words[:, 1] = 0
            containers[...] = words.view(np.uint8).reshape(containers.shape)
        else:
            cells = containers[..., : count * node.cell_size].reshape(*containers.shape[:-1], count, node.cell_size)
        for child in trees.children(node):
            if any(each.kind in INDIRECT for each in (child, *trees.descendants(child))):
                self._gather(child, cells[..., child.offset : child.offset + trees.container_size(child)], blocks)


def _allocated(node: Node, containers: NDArray[np.uint64], count: int) -> Iterator[tuple[int, int, int]]:
    """Each run of active cells: the number of the first, its address, and how many there are."""
    if node.kind == "pointer":
        addresses = containers[:, count:].reshape(-1)
        yield from ((int(cell), int(addresses[cell]), 1) for cell in np.flatnonzero(addresses))
        return
    for number in np.flatnonzero(containers[:, 1]):
        length, chunk = min(int(containers[number, 0]) >> 8 * LENGTH_OFFSET, count), int(containers[number, 1])
        for start in range(0, length, node.chunk):
            if chunk:  # a chunk begins with the address of the next
                yield int(number) * count + start, chunk + 8, min(node.chunk, length - start)
                chunk = int.from_bytes(bytes_at(chunk, 8), "little")

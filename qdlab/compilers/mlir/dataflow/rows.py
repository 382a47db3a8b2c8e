"""A function as a flat list, which crosses from the process that holds MLIR however deeply it nests."""

from collections import defaultdict
from typing import Any, NamedTuple


class Row(NamedTuple):
    kind: str
    line: int
    parent: int
    region: int
    operands: list[int]
    results: list[int]
    attributes: dict[str, str]
    arguments: list[list[int]]
    """For each region, those of its first block."""
    branches: bool
    """Whether a region has several blocks."""


def flatten(function: Any) -> tuple[list[Row], list[str]]:
    """From the bindings' operation: the rows, each after its parent, and the type of each value that they number."""
    numbers: defaultdict[Any, int] = defaultdict(lambda: len(numbers))
    rows: list[Row] = []
    waiting = [(function, -1, 0)]
    while waiting:
        op, parent, within = waiting.pop()
        regions = [list(region.blocks) for region in op.regions]
        for at, blocks in enumerate(regions):
            waiting += reversed([(inner.operation, len(rows), at) for block in blocks for inner in block.operations])
        attributes = [op.attributes[at] for at in range(len(op.attributes))]
        rows.append(
            Row(
                op.name,
                getattr(op.location, "start_line", 0),
                parent,
                within,
                [numbers[value] for value in op.operands],
                [numbers[value] for value in op.results],
                {each.name: str(each.attr) for each in attributes},
                [[numbers[value] for block in blocks[:1] for value in block.arguments] for blocks in regions],
                any(len(blocks) > 1 for blocks in regions),
            )
        )
    return rows, [str(value.type) for value in numbers]

"""An `scf` operation that is still in a graph is one actor. It runs each of its regions as a graph of its own."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Final

from qdlab.dataflow import actors, scalars
from qdlab.dataflow.model import Node, Region

Activate = Callable[[Region, Sequence[Any]], list[Any]]
"""Runs a region once on these arguments, and gives its terminator's operands."""


def _conditional(node: Node, operands: list[Any], activate: Activate) -> list[Any]:
    region = node.regions[not operands[0]]
    return activate(region, ()) if region.nodes else []


def _for(node: Node, operands: list[Any], activate: Activate) -> list[Any]:
    carried, mask = operands[3:], (1 << scalars.width(node.operands[0].type)) - 1
    for index in actors.turns(node, *operands[:3]):
        carried = activate(node.regions[0], [index & mask, *carried])
    return carried


def _while(node: Node, operands: list[Any], activate: Activate) -> list[Any]:
    while (tested := activate(node.regions[0], operands))[0]:
        operands = activate(node.regions[1], tested[1:])
    return tested[1:]


def _parallel(node: Node, operands: list[Any], activate: Activate) -> list[Any]:
    rank = len(node.regions[0].arguments)
    axes, totals = [actors.turns(node, *operands[axis : 3 * rank : rank]) for axis in range(rank)], operands[3 * rank :]
    if any(axis[1 << 24 :] for axis in axes):  # `product` would make a tuple of it
        raise scalars.Unknown(f"a parallel loop as wide as that at line {node.line}")
    for point in itertools.product(*axes):
        own = activate(node.regions[0], [index % (1 << 64) for index in point])
        reducers = node.regions[0].nodes[-1].regions
        totals = [activate(reducer, pair)[0] for reducer, *pair in zip(reducers, totals, own, strict=True)]
    return totals


MEANINGS: Final[dict[str, Callable[[Node, list[Any], Activate], list[Any]]]] = {
    "scf.if": _conditional,
    "scf.for": _for,
    "scf.while": _while,
    "scf.parallel": _parallel,
}

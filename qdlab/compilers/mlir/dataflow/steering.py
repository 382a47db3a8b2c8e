"""Small inputs that steer a graph down other paths. They are drawn from around the constants that it compares with."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.dataflow import contract, scalars
from qdlab.dataflow.model import Graph, Node
from qdlab.languages.mlir.types import Type
from qdlab.run.values import Inputs, decode, encode

_MOST_SETS: Final = 400
_SIZES: Final = (4, 7, 2, 16)


def _constants(nodes: Iterable[Node]) -> list[scalars.Scalar]:
    found: set[scalars.Scalar] = set()
    for node in nodes:
        if node.kind.endswith(".constant") and not contract.malformed(node):
            shaped = node.results[0].type
            value = scalars.literal(node.attributes["value"], shaped)
            found.add(value if isinstance(value, float) else scalars.signed(value, scalars.width(shaped)))
    return sorted(each for each in found if isinstance(each, int) or math.isfinite(each))


def _near(rng: np.random.Generator, landmarks: Sequence[scalars.Scalar]) -> scalars.Scalar:
    a, b = (landmarks[int(rng.integers(len(landmarks)))] for _ in range(2))
    small = int(rng.integers(0, 4))
    choices = [a, a, a, a + 1, a - 1, a - b, a + b, a // (b or 1), small, small, int(rng.integers(-40, 41))]
    return choices[int(rng.integers(len(choices)))]


def _filled(rng: np.random.Generator, shaped: Type, size: int, pool: Sequence[scalars.Scalar]) -> NDArray[Any]:
    shape = tuple(size if each is None else each for each in shaped.shape)
    dtype, lane = shaped.dtype, shaped.element.lanes[0]
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            drawn = np.array([max(min(each, 1e300), -1e300) for each in pool], "f8").astype(dtype)
        return decode(encode(rng.choice(drawn, shape), lane), lane, dtype)
    bits = np.array([int(each) % (1 << 64) if abs(each) < 1e30 else 0 for each in pool], "u8")
    return decode(np.asarray(rng.choice(bits, shape)), lane, dtype)


def _drawn(rng: np.random.Generator, shaped: Type, size: int, landmarks: Sequence[scalars.Scalar]) -> NDArray[Any]:
    count = 6 if shaped.shape and rng.random() < 0.7 else 1
    return _filled(rng, shaped, size, [_near(rng, landmarks) for _ in range(count)])


def candidates(graph: Graph, types: Sequence[Type], promising: list[Inputs]) -> Iterator[Inputs]:
    """Seeded. The caller adds to `promising` the sets that went somewhere new, and half of the rest vary those."""
    rng, landmarks = np.random.default_rng(0), [0, *_constants(graph.nodes)]
    compared = {value for node in graph.nodes if node.kind.startswith("arith.cmp") for value in node.operands}
    for constant in _constants(node for node in graph.nodes if not compared.isdisjoint(node.results))[:8]:
        yield [_filled(rng, shaped, _SIZES[0], [constant]) for shaped in types]
    for turn in range(_MOST_SETS if types else 1):
        if not promising or turn % 2:
            size = _SIZES[rng.integers(len(_SIZES))]
            yield [_drawn(rng, shaped, size, landmarks) for shaped in types]
            continue
        inputs, at = list(promising[rng.integers(len(promising))]), int(rng.integers(len(types)))
        size = next((n for n, given in zip(inputs[at].shape, types[at].shape, strict=True) if given is None), 0)
        inputs[at] = _drawn(rng, types[at], size, landmarks)
        yield inputs

"""Arguments that look for trouble: each type's edge values, and the program's own constants with their neighbours."""

import itertools
import math
import re
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.languages.runner import Parameter
from qdlab.run import values
from qdlab.run.cpu.builder import bits_of
from qdlab.run.values import Inputs
from qdlab.trace import Step

_LITERAL: Final = re.compile(r"(?<![\w%@#!.$^])(?<!align )(0x[\dA-F]{16}|-?\d+(?:\.\d+(?:[eE][-+]?\d+)?)?)(?![\w.])")
_MOST_CONSTANTS: Final = 24
_FRACTIONS: Final = (0.0, 0.5, 1.0, 0.25, 1.5, 2.5, math.inf)
_WIDTHS: Final = (8, 16, 32)
_LARGEST_FAIR_INDEX: Final = 1 << 20
_MOST_SETS: Final = 400
_SETS_FOR_AN_ARRAY: Final = 12
_FEW_ELEMENTS: Final = 8
_SHIFTS: Final = (0, 0, 0, 1, 2, 3, 4, 7, 16, 64)
_ALIASED: Final = 0.3
"""The share of sets in which one array, or its end, is given for another too, where that may be."""

_Number = int | float


def constants(first: Step, last: Step) -> list[_Number]:
    """Those that only one of the steps has come first."""
    before, after = (
        dict.fromkeys(
            word for form in dict.fromkeys(op.form for op in step.ops) for word in _LITERAL.findall(form.text)
        )
        for step in (first, last)
    )
    words = sorted(before | after, key=lambda word: word in before and word in after)
    return [_number(word) for word in words[:_MOST_CONSTANTS]]


def _number(word: str) -> _Number:
    if word.startswith("0x"):
        return struct.unpack(">d", bytes.fromhex(word[2:]))[0]
    return float(word) if "." in word else int(word[:40])


def _integers(bits: int, known: Sequence[_Number]) -> list[int]:
    half = 1 << (bits - 1)
    found = [0, 1, -1, -half, half - 1, 2, -2, 3, 1 - half, bits - 1, bits]
    found += [each for width in _WIDTHS if width < bits for each in (1 << width, 1 << width - 1, -1 << width - 1)]
    whole = [int(each) for each in known if math.isfinite(each)]
    found += [each + step for step in (0, 1, -1) for each in whole] + [-each for each in whole]
    for width in (width for width in _WIDTHS if width < bits):
        low = [each % (1 << width) for each in whole]
        found += [*low, *(each - (1 << width) for each in low if each >> width - 1)]
        found += [each + (1 << width) for each in whole if width == 32 or 2 * width == bits]
    return found


def _floats(dtype: np.dtype[Any], known: Sequence[_Number]) -> NDArray[Any]:
    kind = np.finfo(dtype)
    largest_odd = 2.0 ** (kind.nmant + 1) - 1
    sizes = np.array([*_FRACTIONS, np.nextafter(dtype.type(0.5), dtype.type(0)), largest_odd, 3 * 2.0**30], dtype)
    own = np.array([each for each in known if isinstance(each, float) and each], float).astype(dtype)
    near = [np.nextafter(own, dtype.type(way)) for way in (-math.inf, math.inf)]
    found = np.concatenate([np.stack([sizes, -sizes], 1).reshape(-1), [dtype.type(math.nan)], own, -own, *near])
    return found[(found == 0) | ~(np.abs(found) < kind.tiny)]


def _pool(each: Parameter, known: Sequence[_Number], *, has_huge_indices: bool) -> NDArray[Any]:
    """With no value twice."""
    if each.dtype.kind == "f":
        with np.errstate(all="ignore"):
            bits = values.encode(_floats(each.dtype, known), each.kind)
    else:
        whole = _integers(bits_of(each.kind), known)
        is_bounded = each.is_index and not has_huge_indices
        bits = np.array([n % (1 << 64) for n in whole if not is_bounded or abs(n) <= _LARGEST_FAIR_INDEX], "u8")
    pool = values.decode(bits, each.kind, each.dtype)
    return pool[np.sort(np.unique(values.encode(pool, each.kind), return_index=True)[1])]


class Edges:
    """Seeded. Each set is a variation of one that the program is known to take."""

    def __init__(
        self, parameters: Sequence[Parameter], bases: Sequence[Inputs], known: Sequence[_Number], *, huge: bool
    ) -> None:
        """`huge` lets sizes and positions be so."""
        self.bases = list(bases)
        self._planned: deque[Inputs] = deque()
        self._random = np.random.default_rng(0)
        self._pools = {
            at: _pool(each, known, has_huge_indices=huge)
            for at, each in enumerate(parameters)
            if not each.holds_pointers
        }
        self._aliases = [
            (first, second)
            for first, second in itertools.permutations(self._pools, 2)
            if parameters[first].may_alias and parameters[second].may_alias
            if parameters[first].dtype == parameters[second].dtype or parameters[second].takes_any_dtype
            if parameters[first].shape == parameters[second].shape
        ]
        self._are_bare = [each.shape is None for each in parameters]
        sizes = {at: bases[0][at].size for at in self._pools}
        choices = math.prod(len(pool) ** sizes[at] for at, pool in self._pools.items() if sizes[at] <= _FEW_ELEMENTS)
        are_many = sum(0 < size <= _FEW_ELEMENTS for size in sizes.values()) > 1
        arrays = _SETS_FOR_AN_ARRAY * sum(size > _FEW_ELEMENTS for size in sizes.values())
        self.enough = min(choices * (2 if are_many else 1) + arrays, _MOST_SETS) if self._pools else 0
        """How many sets are worth trying."""

    def __iter__(self) -> Iterator[Inputs]:
        """First each scalar goes through its pool, and then they vary at random."""
        scalars = [at for at in self._pools if not self.bases[0][at].ndim]
        for turn in range(max((len(self._pools[at]) for at in scalars), default=0)):
            inputs = self._varied() if turn % 2 else list(self.bases[0])
            for at in scalars:
                inputs[at] = np.array(self._pools[at][turn % len(self._pools[at])])
            yield inputs
        while self._pools:
            yield self._planned.pop() if self._planned else self._varied()

    def follow(self, inputs: Inputs) -> int:
        """A set has reached new code, so each of its scalars goes through its pool. Gives how many sets that adds."""
        self.bases.append(inputs)
        changes = [(at, value) for at, pool in self._pools.items() if not inputs[at].ndim for value in pool[::-1]]
        self._planned.extend([*inputs[:at], np.array(value), *inputs[at + 1 :]] for at, value in changes)
        return len(changes)

    def _varied(self) -> Inputs:
        random = self._random
        inputs = list(self.bases[-1 if random.random() < 0.3 else random.integers(len(self.bases))])
        places = list(self._pools)
        chosen = random.permutation(places)[: random.integers(1, len(places) + 1)] if random.random() < 0.5 else places
        for at in map(int, chosen):
            if inputs[at].dtype == self._pools[at].dtype:
                inputs[at] = self._filled(inputs[at], self._pools[at])
        if self._aliases and random.random() < _ALIASED:
            inputs = inputs if random.random() < 0.5 else list(self.bases[random.integers(len(self.bases))])
            first, second = self._aliases[random.integers(len(self._aliases))]
            inputs[second] = inputs[first][random.choice(_SHIFTS) :] if self._are_bare[second] else inputs[first]
        return inputs

    def _filled(self, base: NDArray[Any], pool: NDArray[Any]) -> NDArray[Any]:
        """The edge values come first in a pool, and are drawn more often."""
        random = self._random

        def drawn(shape: int | tuple[int, ...]) -> NDArray[Any]:
            return np.asarray(pool[(len(pool) * np.square(random.random(shape))).astype(int)])

        way = random.integers(4) if base.ndim else 0
        if way == 0:
            return drawn(base.shape)
        if way == 1:
            return np.where(random.random(base.shape) < 0.1, drawn(base.shape), base)
        return np.asarray(random.choice(drawn(int(way) - 1), base.shape))

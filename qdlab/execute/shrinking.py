"""Make a set of arguments that fails as small and as plain as it can be, while it still fails."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.languages.runner import Parameter
from qdlab.run.values import Inputs

_MOST_TRIES: Final = 200
_LONGEST: Final = 3.0
_SIZES: Final = (1, 2, 3, 4, 8, 16)
_MOST_SIMPLIFIED: Final = 8
"""Of one array's elements."""


class _Shrinker:
    def __init__(self, inputs: Inputs, fails: Callable[[Inputs], bool]) -> None:
        self.best, self._fails = inputs, fails
        self._tries, self._deadline = _MOST_TRIES, time.monotonic() + _LONGEST

    @property
    def is_spent(self) -> bool:
        return self._tries <= 0 or time.monotonic() > self._deadline

    def takes(self, inputs: Inputs) -> bool:
        if self.is_spent or all(map(_are_alike, inputs, self.best)):
            return False
        self._tries -= 1
        self.best = inputs if self._fails(inputs) else self.best
        return self.best is inputs

    def takes_in(self, at: int, places: slice, value: Any) -> bool:
        changed = self.best[at].copy()
        changed.reshape(-1)[places] = value
        old = self.best[at]
        if any(each.size > old.size and np.may_share_memory(each, old) for each in self.best):
            return False
        return self.takes([_in_place_of(each, old, changed) for each in self.best])

    def blank(self, at: int) -> None:
        """Zeros for as much of an array as can be, or ones for all of it."""
        whole = slice(0, self.best[at].size)
        if self.takes_in(at, whole, 0) or self.takes_in(at, whole, 1):
            return
        needed = [whole]
        while needed and len(needed) <= _MOST_SIMPLIFIED // 2 and not self.is_spent:
            halves = [half for part in needed for half in _halves(part)]
            needed = [half for half in halves if not self.takes_in(at, half, 0) and self.best[at].flat[half].any()]

    def simplify(self, at: int) -> None:
        places = np.flatnonzero((self.best[at] != 0) | np.signbit(self.best[at]))
        for place in map(int, places if len(places) <= _MOST_SIMPLIFIED else ()):
            any(self.takes_in(at, slice(place, place + 1), each) for each in _simpler(self.best[at].flat[place].item()))


def _in_place_of(given: NDArray[Any], old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
    """An array that is another, or the end of another, stays so."""
    if given is old:
        return new
    return new[len(old) - len(given) :] if old.ndim and np.may_share_memory(given, old) else given


def _are_alike(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()


def _halves(part: slice) -> list[slice]:
    middle = (part.start + part.stop) // 2
    return [slice(part.start, middle), slice(middle, part.stop)] if middle > part.start else []


def _simpler(value: float) -> Iterator[float]:
    """The plainest first."""
    sign = -1 if value < 0 else 1
    yield 0
    if abs(value) in (0, 1):
        yield abs(value)
        return
    yield from (each for each in (1, -1, 2 * sign, 3 * sign) if not abs(each) > max(abs(value), 1))
    if isinstance(value, int):
        yield from (sign << bits for bits in (2, 3, 4, 5, 7, 8, 15, 16, 31, 32) if 1 << bits < abs(value))
    elif np.isfinite(value):
        yield from (0.5 * sign, *(round(value, digits) for digits in range(3)))


def _cut(parameters: Sequence[Parameter], inputs: Inputs, size: int) -> Inputs:
    """With the dynamic axes no longer than `size`, and the scalars that gave their lengths too."""
    pairs = list(zip(parameters, inputs, strict=True))
    lengths = {n for each, given in pairs for n, fixed in zip(given.shape, each.shape or (), strict=False) if not fixed}
    return [
        given[tuple(slice(None if fixed else size) for fixed in each.shape)].copy()
        if each.shape
        else np.array(min(size, int(given)), given.dtype)
        if not given.ndim and given.dtype.kind in "iu" and int(given) in lengths
        else given
        for each, given in pairs
    ]


def shrunk(parameters: Sequence[Parameter], inputs: Inputs, fails: Callable[[Inputs], bool]) -> Inputs:
    shrinker = _Shrinker(inputs, fails)
    any(shrinker.takes(_cut(parameters, inputs, size)) for size in _SIZES)
    places = sorted(
        (at for at, each in enumerate(parameters) if not each.holds_pointers), key=lambda at: inputs[at].size
    )
    for at in places:
        if inputs[at].ndim:
            shrinker.blank(at)
        shrinker.simplify(at)
    return shrinker.best

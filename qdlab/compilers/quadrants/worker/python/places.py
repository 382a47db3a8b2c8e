"""What a kernel can assign to: its variables, and the elements of arrays and fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from qdlab.compilers.quadrants.worker.python.numbers import Typed, require, whole


@dataclass(frozen=True)
class Place:
    view: Typed
    owner: str | None = None
    """The array or field that it is in."""

    def part(self, indices: Sequence[int]) -> "Place":
        require(len(indices) == self.view.ndim)
        return Place(_at(self.view, indices), self.owner)


@dataclass(frozen=True)
class Storage:
    """An array or a field."""

    name: str
    values: Typed
    rank: int
    """The axes after these are an element's."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[: self.rank]

    def element(self, indices: Sequence[int]) -> Place:
        require(len(indices) == self.rank)
        return Place(_at(self.values, indices), self.name)


def _at(values: Typed, indices: Sequence[int]) -> Typed:
    require(all(0 <= index < size for index, size in zip(indices, values.shape, strict=False)))
    return values[*indices, ...]


def indices_in(index: Any) -> list[int]:
    if index is None:
        return []
    if isinstance(index, list | tuple) or np.ndim(index) == 1:
        return [number for each in cast(Sequence[object], index) for number in indices_in(each)]
    return [whole(index)]


def loaded(held: Any) -> Any:
    if isinstance(held, Place):
        require(held.view.dtype != np.float16 and np.isfinite(held.view).all())
        return held.view.copy()
    if isinstance(held, list | tuple):
        items = [loaded(each) for each in cast(Sequence[object], held)]
        return items if isinstance(held, list) else tuple(items)
    return held

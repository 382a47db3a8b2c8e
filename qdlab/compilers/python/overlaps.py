"""Keep arrays that share memory, such as `img` and `img[2]`, sharing it in another process.

Each array travels as a copy of its own elements, with the place where it lay. Those whose places overlap are laid out
again in one block, at the same distances and with the same strides.
"""

from collections.abc import Mapping
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT: Final = 64


class Place(NamedTuple):
    address: int
    strides: tuple[int, ...]
    """In bytes."""
    device: str = "cpu"


class Placed(NamedTuple):
    values: NDArray[Any]
    place: Place

    def bounds(self) -> tuple[int, int]:
        """The address of its lowest byte, and the one past its highest."""
        reaches = [(size - 1) * stride for size, stride in zip(self.values.shape, self.place.strides, strict=True)]
        low = self.place.address + sum(reach for reach in reaches if reach < 0)
        high = self.place.address + sum(reach for reach in reaches if reach > 0)
        return low, high + self.values.itemsize


class Block(NamedTuple):
    size: int
    offsets: dict[str, int]
    """Of each array's first element."""


def place_of(array: NDArray[Any]) -> Place:
    return Place(array.ctypes.data, array.strides)


def blocks(arrays: Mapping[str, Placed]) -> list[Block]:
    """One for each set of arrays whose bounds overlap. An array that stands alone is in none."""
    spans = sorted((each.place.device, *each.bounds(), key) for key, each in arrays.items() if each.values.size)
    groups: list[tuple[str, int, int, list[str]]] = []
    for device, low, high, key in spans:
        if groups and groups[-1][0] == device and low < groups[-1][2]:
            _, start, end, keys = groups.pop()
            groups.append((device, start, max(end, high), [*keys, key]))
        else:
            groups.append((device, low - low % _ALIGNMENT, high, [key]))
    return [
        Block(end - start, {key: arrays[key].place.address - start for key in keys})
        for _, start, end, keys in groups
        if len(keys) > 1
    ]


def is_solid(array: Placed) -> bool:
    """Whether its values lie here as they did at its place, with no gaps."""
    return array.values.flags.forc and array.values.strides == array.place.strides


def covers(outer: Placed, inner: Placed) -> bool:
    (start, end), (low, high) = outer.bounds(), inner.bounds()
    return start <= low and high <= end


def view(memory: NDArray[Any], offset: int, like: Placed) -> NDArray[Any]:
    return np.ndarray(like.values.shape, like.values.dtype, memory, offset, like.place.strides)


def fill(block: Block, arrays: Mapping[str, Placed]) -> NDArray[np.uint8]:
    memory = np.zeros(-(-block.size // _ALIGNMENT) * _ALIGNMENT, np.uint8)
    for key, offset in block.offsets.items():
        view(memory, offset, arrays[key])[...] = arrays[key].values
    return memory

"""Fewer elements that look like all of them.

Of each block, the element kept is the one that stands out most: a NaN, or else the farthest from the array's median.
So a thin line or a single spike is still there, where taking every n-th element would step over it.
`viewer/pictures.js` fits elements into pixels by the same rule.
"""

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.trace import Array, Blob

_SAMPLED: Final = 4096


def background_of(values: NDArray[Any]) -> float:
    """The median of the finite values. They are sampled at random, so as not to fall in with a regular pattern."""
    chosen = np.random.default_rng(0).integers(values.size, size=_SAMPLED) if values.size > _SAMPLED else slice(None)
    sample = np.asarray(values.flat[chosen], np.float64)
    finite = np.sort(sample[np.isfinite(sample)])
    return float(finite[len(finite) // 2]) if len(finite) else 0.0


def most_striking(values: NDArray[Any], starts: Sequence[Sequence[int]], background: float) -> NDArray[Any]:
    """One element of each block. `starts` has, for each axis, where the blocks begin."""
    low = high = values
    with np.errstate(all="ignore"):
        for axis, edges in enumerate(starts):
            if len(edges) < values.shape[axis]:
                low, high = np.minimum.reduceat(low, edges, axis), np.maximum.reduceat(high, edges, axis)
        is_lower = background - low.astype(np.float64) > high.astype(np.float64) - background
    return np.where(is_lower, low, high)


def preview(array: Array, most_bytes: int) -> Array:
    values = array.numpy()
    strides = _strides(values, most_bytes)
    return array if strides is None else _holding(array, _thinned(values, strides, background_of(values)), strides)


def pair(expected: Array, actual: Array, most_bytes: int) -> tuple[Array, Array]:
    """Previews that differ only where the arrays do. Where a block holds an element that differs, that one is kept."""
    wanted, got = expected.numpy(), actual.numpy()
    strides = _strides(wanted, most_bytes)
    if strides is None or (wanted.dtype, wanted.shape) != (got.dtype, got.shape):
        return preview(expected, most_bytes), preview(actual, most_bytes)
    bits = f"u{wanted.itemsize}"
    differing = np.nonzero(wanted.view(bits) != got.view(bits))
    blocks = tuple(at // stride for at, stride in zip(differing, strides, strict=True))
    first = _thinned(wanted, strides, background_of(wanted))
    second = first.copy()
    first[blocks], second[blocks] = wanted[differing], got[differing]
    return _holding(expected, first, strides), _holding(actual, second, strides)


def _strides(values: NDArray[Any], most_bytes: int) -> list[int] | None:
    """The longest axes are thinned, so that a short one, such as a vector's, stays whole. None if all fits."""
    if values.nbytes <= most_bytes or not values.ndim:
        return None
    strides = [1] * values.ndim
    kept = list(values.shape)
    while math.prod(kept) > max(most_bytes // values.itemsize, 1):
        axis = kept.index(max(kept))
        strides[axis] += 1 + strides[axis] // 8
        kept[axis] = -(-values.shape[axis] // strides[axis])
    return strides


def _thinned(values: NDArray[Any], strides: Sequence[int], background: float) -> NDArray[Any]:
    starts = [range(0, size, stride) for size, stride in zip(values.shape, strides, strict=True)]
    return most_striking(values, starts, background)


def _holding(array: Array, kept: NDArray[Any], strides: Sequence[int]) -> Array:
    every = tuple(old * new for old, new in zip(array.every or [1] * len(strides), strides, strict=True))
    return Array(array.dtype, array.shape, Blob(kept.tobytes()), every)

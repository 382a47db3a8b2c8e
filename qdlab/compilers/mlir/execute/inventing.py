"""Make up arguments. A type does not say which values a function expects, so there are more sets than will be kept."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, Literal

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.mlir.execute import numbers
from qdlab.compilers.mlir.execute.arguments import Inputs
from qdlab.compilers.mlir.types import Type, bits_of

Spread = Literal["small", "signed", "wide", "edges", "size", "one"]
_SIZES: Final = {1: (131, 37, 263, 5), 2: (19, 37, 7, 23), 3: (11, 5, 13, 7)}
"""By the highest rank. Primes, so that no tile size divides them."""
_Sizer = Callable[[int, int], int]
"""The size of a dynamic axis, from the numbers of the argument and of the axis."""


def _values(rng: np.random.Generator, shaped: Type, shape: tuple[int, ...], spread: Spread, size: int) -> NDArray[Any]:
    dtype, lane = numbers.dtype_of(shaped), shaped.element.lanes[0]
    if dtype.kind == "f":
        drawn = 2 ** rng.uniform(-1, 1, shape) if spread in ("small", "size", "one") else rng.normal(0, 1.5, shape)
        return numbers.decode(numbers.encode(np.asarray(drawn, dtype), lane), lane, dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    half = 1 << (bits_of(lane) - 1)
    if shaped.element.text == "index" and spread in ("wide", "edges"):
        spread = "signed"  # it is a size or a position, and a huge one is no fair input
    whole = {
        "small": lambda: rng.integers(1, max(min(size, 30), 2), shape),
        "signed": lambda: rng.integers(-100, 101, shape),
        "wide": lambda: rng.integers(-half, half, shape),
        "edges": lambda: rng.choice(np.array([0, 1, -1, 2, half - 1, -half]), shape),
        "size": lambda: np.full(shape, size) if not shape else rng.integers(0, size, shape),
        "one": lambda: np.full(shape, 1),
    }[spread]()
    return numbers.decode(np.asarray(whole).astype("u8"), lane, dtype)


def _set(types: Sequence[Type], seed: int, sizer: _Sizer, spread: Spread) -> Inputs:
    rng = np.random.default_rng(seed)
    shapes = [
        tuple(
            sizer(at, axis) if size is None else size for axis, size in enumerate(each.shape if each.ranked else [None])
        )
        if each.is_buffer
        else ()
        for at, each in enumerate(types)
    ]
    least = min((size for shape in shapes for size in shape if size), default=13)
    pairs = zip(types, shapes, strict=True)
    return [_values(rng, each, (*shape, *numbers.inner_shape(each)), spread, least) for each, shape in pairs]


def _sizes(types: Sequence[Type]) -> tuple[int, ...]:
    return _SIZES[min(max((len(each.shape) for each in types if each.is_buffer), default=1), 3) or 1]


def usual(types: Sequence[Type]) -> Iterator[Inputs]:
    sizes = _sizes(types)
    spreads: list[Spread] = ["small", "signed", "size"]
    if any(numbers.dtype_of(each).kind != "f" for each in types):
        spreads.extend(("wide", "edges", "signed", "small", "wide", "edges"))
    for seed, spread in enumerate(spreads):
        yield _set(types, seed, lambda _, __, size=sizes[seed % 3]: size, spread)


def uneven(types: Sequence[Type]) -> Iterator[Inputs]:
    """Sizes that differ between axes: as an elementwise operation takes them, and as a matrix product does."""
    sizes, buffers = _sizes(types), [at for at, each in enumerate(types) if each.is_buffer]
    if any(each.shape.count(None) > 1 for each in types):
        yield _set(types, 10, lambda _, axis: sizes[axis % 4], "small")
        yield _set(
            types, 11, lambda at, axis: sizes[((0, 1), (1, 2), (0, 2))[buffers.index(at) % 3][axis % 2]], "small"
        )


def tiny(types: Sequence[Type]) -> Inputs:
    """Too small to check a pass with, but it may show that an error is down to the sizes."""
    return _set(types, 0, lambda _, __: 2, "one")


def unusual(types: Sequence[Type]) -> Iterator[Inputs]:
    """For when every usual set fails: the function may want one argument larger, or a size that it has elsewhere."""
    size = _sizes(types)[0]
    dynamic = [at for at, each in enumerate(types) if None in each.shape]
    yield _set(types, 0, lambda _, __: size, "one")
    spreads: list[Spread] = ["small", "one"]
    for spread in spreads if dynamic else ():
        for static in sorted({each for shaped in types for each in shaped.shape if each and shaped.is_buffer}):
            yield _set(types, 1, lambda _, __, fixed=static: fixed, spread)
        for chosen in dynamic:
            for larger in (size + 2, 2 * size + 3):
                yield _set(types, 2, lambda at, _, one=chosen, n=larger: n if at == one else size, spread)
            yield _set(types, 3, lambda at, _, one=chosen: size if at == one else 2 * size + 3, spread)
        roomy = {1: 4096, 2: 128}.get(max(len(types[at].shape) for at in dynamic), 16)
        yield _set(types, 4, lambda _, __, n=roomy: n, spread)

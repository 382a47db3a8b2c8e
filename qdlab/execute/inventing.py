"""Make up arguments. A type does not say which values a function expects, so there are more sets than will be kept."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, Literal

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import TooLarge
from qdlab.languages.runner import Parameter
from qdlab.run import values
from qdlab.run.cpu import layout
from qdlab.run.cpu.builder import bits_of
from qdlab.run.values import Inputs

Spread = Literal["small", "signed", "wide", "edges", "size", "one", "distinct"]
_SIZES: Final = {1: (131, 37, 263, 5), 2: (19, 37, 7, 23), 3: (11, 5, 13, 7)}
"""By the highest rank. Primes, so that no tile size divides them."""
_MOST_DRAWN: Final = 1_048_573
"""A prime. A larger array repeats its elements."""
_POINTEE_BYTES: Final = 256
_Sizer = Callable[[int, int], int]
"""The size of a dynamic axis, from the numbers of the argument and of the axis."""


def _drawn(
    rng: np.random.Generator, each: Parameter, shape: tuple[int, ...], spread: Spread, size: int
) -> NDArray[Any]:
    if math.prod(shape) > _MOST_DRAWN:
        return np.resize(_drawn(rng, each, (_MOST_DRAWN,), spread, size), shape)
    if each.pointees:
        return (rng.choice(each.pointees) + _POINTEE_BYTES * rng.integers(0, 8, shape)).astype(each.dtype)
    if each.holds_pointers:
        return np.zeros(shape, each.dtype)
    if each.dtype.kind == "f":
        is_signed = spread in ("signed", "wide", "edges")
        drawn = rng.normal(0, 1.5, shape) if is_signed else 2 ** rng.uniform(-1, 1, shape)
        return values.decode(values.encode(np.asarray(drawn, each.dtype), each.kind), each.kind, each.dtype)
    if each.dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    half = 1 << (bits_of(each.kind) - 1)
    if each.is_index and spread in ("wide", "edges"):
        spread = "signed"  # it is a size or a position, and a huge one is no fair input
    whole = {
        "small": lambda: rng.integers(1, max(min(size, 30), 2), shape),
        "signed": lambda: rng.integers(-100, 101, shape),
        "wide": lambda: rng.integers(-half, half, shape),
        "edges": lambda: rng.choice(np.array([0, 1, -1, 2, half - 1, -half]), shape),
        "size": lambda: rng.integers(0, size, shape) if shape else size,
        "one": lambda: np.full(shape, 1),
        "distinct": lambda: rng.permutation(math.prod(shape)).reshape(shape) if shape else size,
    }[spread]()
    return values.decode(np.asarray(whole).astype("u8"), each.kind, each.dtype)


def _axes(each: Parameter) -> tuple[int | None, ...]:
    return (each.guessed_length or None,) if each.shape is None else each.shape


def _set(parameters: Sequence[Parameter], seed: int, sizer: _Sizer, spread: Spread) -> Inputs:
    rng = np.random.default_rng(seed)
    shapes = [
        tuple(sizer(at, axis) if size is None else size for axis, size in enumerate(_axes(each)))
        for at, each in enumerate(parameters)
    ]
    pairs = list(zip(parameters, shapes, strict=True))
    total = sum(math.prod((*shape, *each.inner)) * each.dtype.itemsize for each, shape in pairs)
    if total > layout.DATA_LIMIT:
        limit = f"the memory limit for made-up ones is {layout.DATA_LIMIT >> 30} GiB"
        raise TooLarge(f"its arguments would take {total / (1 << 30):,.1f} GiB, and {limit}")
    least = min((size for each, shape in pairs for size in shape if size and not each.guessed_length), default=13)
    return [_drawn(rng, each, (*shape, *each.inner), spread, least) for each, shape in pairs]


def _sizes(parameters: Sequence[Parameter]) -> tuple[int, ...]:
    return _SIZES[min(max((len(each.shape or ()) for each in parameters), default=1), 3) or 1]


def usual(parameters: Sequence[Parameter]) -> Iterator[Inputs]:
    sizes = _sizes(parameters)
    spreads: list[Spread] = ["small", "signed", "size"]
    if any(each.dtype.kind != "f" for each in parameters):
        spreads.extend(("wide", "edges", "signed", "small", "wide", "edges"))
    for seed, spread in enumerate(spreads):
        yield _set(parameters, seed, lambda _, __, size=sizes[seed % 3]: size, spread)


def uneven(parameters: Sequence[Parameter]) -> Iterator[Inputs]:
    """Sizes that differ between axes: as an elementwise operation takes them, and as a matrix product does."""
    sizes, buffers = _sizes(parameters), [at for at, each in enumerate(parameters) if each.is_buffer]

    def of_a_product(at: int, axis: int) -> int:
        return sizes[((0, 1), (1, 2), (0, 2))[buffers.index(at) % 3][axis % 2]]

    if any(_axes(each).count(None) > 1 for each in parameters):
        yield _set(parameters, 10, lambda _, axis: sizes[axis % 4], "small")
        yield _set(parameters, 11, of_a_product, "small")


def at_the_edges(parameters: Sequence[Parameter]) -> Iterator[Inputs]:
    """For when the usual sets compute poison: every integer scalar is -1, then 1, then 0."""
    are_scalars = [each.shape == () and not each.inner and each.dtype.kind in "iu" for each in parameters]
    for seed, edge in enumerate((-1, 1, 0) if any(are_scalars) else (), 20):
        drawn = _set(parameters, seed, lambda _, __: _sizes(parameters)[0], "small")
        edges = (values.decode(np.array(edge).astype("u8"), each.kind, each.dtype) for each in parameters)
        yield [own if is_scalar else other for is_scalar, own, other in zip(are_scalars, edges, drawn, strict=True)]


def tiny(parameters: Sequence[Parameter]) -> Inputs:
    """Too small to check a pass with, but it may show that an error is down to the sizes."""
    return _set(parameters, 0, lambda _, __: 2, "one")


def unusual(parameters: Sequence[Parameter]) -> Iterator[Inputs]:
    """For when every usual set fails: the function may want a permutation, one argument larger, or a certain size."""
    size = _sizes(parameters)[0]
    dynamic = [at for at, each in enumerate(parameters) if None in (each.shape or ())]
    yield _set(parameters, 0, lambda _, __: size, "distinct")
    yield _set(parameters, 0, lambda _, __: size, "one")
    spreads: list[Spread] = ["small", "one"]
    for spread in spreads if dynamic else ():
        for static in sorted({extent for each in parameters for extent in each.shape or () if extent}):
            yield _set(parameters, 1, lambda _, __, fixed=static: fixed, spread)
        for chosen in dynamic:
            for larger in (size + 2, 2 * size + 3):
                yield _set(parameters, 2, lambda at, _, one=chosen, n=larger: n if at == one else size, spread)
            yield _set(parameters, 3, lambda at, _, one=chosen: size if at == one else 2 * size + 3, spread)
        roomy = {1: 4096, 2: 128}.get(max(len(_axes(parameters[at])) for at in dynamic), 16)
        yield _set(parameters, 4, lambda _, __, n=roomy: n, spread)

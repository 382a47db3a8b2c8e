"""The functions of Python and of Quadrants that a kernel may call here."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, cast

import numpy as np

from qdlab.compilers.quadrants.worker.library import core, qd
from qdlab.compilers.quadrants.worker.python.numbers import (
    Numbers,
    Typed,
    converted,
    elements,
    is_known,
    require,
    truth,
    whole,
)
from qdlab.languages.quadrants.lower.datatypes import SCALARS

_Meaning = Callable[..., Any]
_REAL: Final = ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "asin", "acos")
_LONGEST: Final = 1000


@dataclass(frozen=True)
class Grid:
    """The indices of an `ndrange`, an array or a field."""

    axes: tuple[range, ...]
    is_grouped: bool = False

    def __len__(self) -> int:
        return math.prod(map(len, self.axes))

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return itertools.product(*self.axes)


def dtype_of(n: Numbers, kind: Any) -> np.dtype[Any]:
    if kind is int or kind is float or kind is bool:
        return {int: n.integer, float: n.real, bool: np.dtype(bool)}[kind]
    require(is_scalar_type(kind))
    return np.dtype(SCALARS[getattr(kind, "cxx", kind).to_string()].dtype)


def is_scalar_type(kind: Any) -> bool:
    return kind is int or kind is float or kind is bool or isinstance(getattr(kind, "cxx", kind), core.DataTypeCxx)


def cast_to(n: Numbers, value: Any, kind: Any) -> Typed:
    """`kind` may be a vector's type."""
    if is_scalar_type(kind):
        return converted(n.typed(value), dtype_of(n, kind), truncates=True)
    require(isinstance(kind, qd.lang.matrix.MatrixType) and n.typed(value).shape == tuple(kind.get_shape()))
    return cast_to(n, value, kind.dtype)


def made_as(n: Numbers, kind: Any, *given: Any) -> Typed:
    """A call of a type."""
    if is_scalar_type(kind):
        (value,) = given
        return np.array(value, dtype_of(n, kind)) if isinstance(value, int) else cast_to(n, value, kind)
    require(isinstance(kind, qd.lang.matrix.MatrixType))
    parts = [cast_to(n, part, kind.dtype) for each in given for part in elements(n.typed(each))]
    return np.full(kind.get_shape(), parts[0]) if len(parts) == 1 else np.stack(parts).reshape(kind.get_shape())


def _python_cast(kind: type, n: Numbers, value: Any) -> Any:
    return kind(value) if isinstance(value, int | float) else cast_to(n, value, kind)


def _real(name: str, n: Numbers, value: Any) -> Any:
    if isinstance(value, int | float):
        return getattr(math, name)(value)
    return n.finite(getattr(np, name.replace("a", "arc", 1) if name[0] == "a" else name)(n.as_real(value)))


def _rounded(name: str, n: Numbers, value: Any, dtype: Any = None) -> Any:
    require(isinstance(value, np.ndarray) and n.typed(value).dtype.kind == "f")
    result = np.asarray(getattr(np, name)(value))
    return result if dtype is None else cast_to(n, result, dtype)


def _extreme(known: _Meaning, verb: _Meaning, n: Numbers, *values: Any) -> Any:
    require(len(values) > 1 and not any(isinstance(each, list | tuple) for each in values))
    return known(values) if is_known(values) else np.asarray(functools.reduce(verb, n.alike(values)))


def _select(n: Numbers, condition: Any, a: Any, b: Any) -> Typed:
    require(not is_known(condition))
    return np.where(condition, *n.alike([a, b]))


def _tensor(n: Numbers, rows: Any, dt: Any = None) -> Typed:
    require(isinstance(rows, list | tuple))
    return n.typed(rows) if dt is None else cast_to(n, rows, dt)


def _zero(n: Numbers, dt: Any, *shape: Any) -> Typed:
    require(is_known(shape))
    return np.zeros(shape, dtype_of(n, dt))


def _ndrange(_: Numbers, *axes: Any) -> Grid:
    return Grid(tuple(range(*map(whole, each)) if np.ndim(each) else range(whole(each)) for each in axes))


def items(value: Any) -> Sequence[Any]:
    """Of what Quadrants goes through as it compiles."""
    if isinstance(value, np.ndarray):
        require(value.ndim == 1)
        return elements(cast(Typed, value))
    require(isinstance(value, list | tuple | range | Grid) and len(cast(Sequence[Any], value)) <= _LONGEST)
    if isinstance(value, Grid):
        return [np.array(each, "i4") for each in value] if value.is_grouped else list(value)
    return cast(Sequence[Any], value)


def _binary(verb: str, n: Numbers, a: Any, b: Any) -> Any:
    return n.binary(verb, a, b)


def _absolute(n: Numbers, value: Any) -> Any:
    return n.unary("abs", value)


def _range(_: Numbers, *bounds: Any) -> range:
    return range(*map(whole, bounds))


def _sum(n: Numbers, terms: Any, start: Any = 0) -> Any:
    return n.total([start, *items(terms)])


def _quantified(verb: _Meaning, _: Numbers, terms: Any) -> Typed:
    return np.array(verb(map(truth, items(terms))))


def _listed(verb: _Meaning, _: Numbers, *each: Any) -> Any:
    found = verb(*map(items, each))
    return found if isinstance(found, int) else list(found)


def method(n: Numbers, name: str, a: Typed, *given: Any, **named: Any) -> Typed:
    """Of a vector or a matrix."""
    if name == "cast":
        return cast_to(n, a, *given, **named)
    require(not named and len(given) == (name == "dot"))
    match name:
        case "sum":
            return n.total(elements(a))
        case "dot" | "norm_sqr":
            return n.dot(a, n.typed(given[0]) if given else a)
        case "norm":
            return _real("sqrt", n, n.dot(a, a))
        case "min" | "max":
            return np.array(getattr(a, name)())
        case _:
            require(name == "transpose" and a.ndim == 2)
            return a.T


_FUNCTIONS: Final[list[tuple[object, _Meaning]]] = [
    *((kind, functools.partial(_python_cast, kind)) for kind in (int, float)),
    *((getattr(qd, name), functools.partial(_real, name)) for name in _REAL),
    *((getattr(qd, name), functools.partial(_rounded, name)) for name in ("floor", "ceil")),
    *((each, functools.partial(_extreme, min, np.minimum)) for each in (min, qd.min)),
    *((each, functools.partial(_extreme, max, np.maximum)) for each in (max, qd.max)),
    *((each, _absolute) for each in (abs, qd.abs)),
    *((each, functools.partial(_binary, "pow")) for each in (pow, qd.pow)),
    *((each, _tensor) for each in (qd.Vector, qd.Matrix)),
    *((each, _zero) for each in (qd.Vector.zero, qd.Matrix.zero)),
    *((each, functools.partial(_quantified, each)) for each in (all, any)),
    *((each, functools.partial(_listed, each)) for each in cast(list[_Meaning], [len, enumerate, zip, reversed])),
    (qd.cast, cast_to),
    (qd.select, _select),
    (qd.ndrange, _ndrange),
    (range, _range),
    (sum, _sum),
]
BY_IDENTITY: Final = {id(function): meaning for function, meaning in _FUNCTIONS}
ATOMICS: Final[dict[int, _Meaning]] = {
    **{
        id(getattr(qd, f"atomic_{verb.rstrip('_')}")): functools.partial(_binary, verb)
        for verb in ("add", "sub", "and_", "or_", "xor")
    },
    id(qd.atomic_min): BY_IDENTITY[id(min)],
    id(qd.atomic_max): BY_IDENTITY[id(max)],
}

"""Arithmetic. A Python number is one that Quadrants knows as it compiles, and a NumPy array is any other value.

A verb is a name in the module `operator`.
"""

import ast
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Final, cast

import numpy as np
from numpy.typing import NDArray

Typed = NDArray[Any]
_Operator = Callable[[Any, Any], Any]

BINARY: Final[dict[type[ast.operator], str]] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.MatMult: "matmul",
}
COMPARISONS: Final[dict[type[ast.cmpop], str]] = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_BITWISE: Final = ("and_", "or_", "xor")
_KEEP_THE_LEFT_TYPE: Final = ("lshift", "rshift", "pow")
_ON_FLOATS: Final[dict[str, _Operator]] = {
    "floordiv": lambda a, b: np.floor(a / b),
    "mod": lambda a, b: a - b * np.floor(a / b),
}


class LeftOut(Exception):
    """The launch cannot be run this way."""


def _python(verb: str) -> Callable[..., Any]:
    return getattr(operator, verb)


def require(holds: object) -> None:
    if not holds:
        raise LeftOut


def is_known(value: object) -> bool:
    """Whether Quadrants has all of it as it compiles."""
    if isinstance(value, list | tuple):
        return all(map(is_known, cast(Sequence[object], value)))
    return not isinstance(value, np.ndarray)


def converted(value: Typed, dtype: np.dtype[Any], *, truncates: bool = False) -> Typed:
    """No integer wraps round."""
    require(dtype != np.float16)
    whole = np.trunc(value) if truncates and value.dtype.kind == "f" and dtype.kind in "iu" else value
    result = np.asarray(whole).astype(dtype)
    require(dtype.kind == "f" or result.tolist() == np.asarray(whole).tolist())
    return result


def truth(value: object) -> bool:
    require(np.ndim(cast(Any, value)) == 0)
    return bool(value)


def whole(value: Any) -> int:
    require(np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iu")
    return int(value)


def _promoted(values: Sequence[Typed]) -> np.dtype[Any]:
    return max((each.dtype for each in values), key=lambda d: (d.kind == "f", d.kind != "b", d.itemsize, d.kind == "u"))


class Numbers:
    def __init__(self, integer: str, real: str, *, mixes_floats: bool) -> None:
        """The first two are the default types."""
        self.integer, self.real, self.mixes_floats = np.dtype(integer), np.dtype(real), mixes_floats

    def typed(self, value: Any) -> Typed:
        if isinstance(value, np.ndarray):
            return cast(Typed, value)
        if isinstance(value, list | tuple):
            return np.stack(self.alike([self.typed(each) for each in cast(Sequence[object], value)], spreads=False))
        require(isinstance(value, int | float) and np.isfinite(float(value)))
        if isinstance(value, int):
            return np.array(value, bool if isinstance(value, bool) else self.integer)
        require(not self.mixes_floats or float(np.float32(value)) == value)
        return np.array(value, self.real)

    def alike(self, values: Sequence[Any], *, spreads: bool = True) -> list[Typed]:
        """In one type. Only a scalar spreads over a vector."""
        typed = [self.typed(each) for each in values]
        require(len({each.shape for each in typed if each.ndim or not spreads}) <= 1)
        dtype = _promoted(typed)
        return [each if each.dtype == dtype else converted(each, dtype) for each in typed]

    def as_real(self, value: Any) -> Typed:
        typed = self.typed(value)
        return typed if typed.dtype.kind == "f" else converted(typed, self.real)

    def binary(self, verb: str, a: Any, b: Any) -> Any:
        if is_known(a) and is_known(b):
            require(all(isinstance(each, int | float) for each in (a, b)))
            require(verb not in _KEEP_THE_LEFT_TYPE or abs(b) < 1 << 10)
            return _python(verb)(a, b)
        require(isinstance(a, np.ndarray) or isinstance(b, np.ndarray))
        if verb == "matmul":
            return self._product(self.typed(a), self.typed(b))
        left, right = self.alike([self.as_real(a), self.as_real(b)] if verb == "truediv" else [a, b])
        require(left.dtype.kind != "b" or verb in _BITWISE)
        if left.dtype.kind == "f":
            dtype = self.typed(a).dtype if verb == "pow" and self.typed(b).dtype.kind != "f" else left.dtype
            return self.finite(_ON_FLOATS.get(verb, _python(verb))(left, right)).astype(dtype)
        dtype = self.typed(a).dtype if verb in _KEEP_THE_LEFT_TYPE else left.dtype
        require(verb not in _KEEP_THE_LEFT_TYPE or ((right >= 0) & (right < 8 * dtype.itemsize)).all())
        return converted(np.asarray(_python(verb)(left.astype(object), right.astype(object)), object), dtype)

    def compared(self, verb: str, a: Any, b: Any) -> Any:
        if is_known(a) and is_known(b):
            require(all(isinstance(each, int | float | str) for each in (a, b)))
            return _python(verb)(a, b)
        return np.asarray(_python(verb)(*self.alike([a, b])))

    def unary(self, verb: str, value: Any) -> Any:
        if isinstance(value, int | float):
            return _python(verb)(value)
        require(isinstance(value, np.ndarray) and self.typed(value).dtype.kind != "b")
        typed = self.typed(value)
        if typed.dtype.kind == "f" or verb == "invert":
            return np.asarray(_python(verb)(typed))
        return converted(np.asarray(_python(verb)(typed.astype(object)), object), typed.dtype)

    def total(self, terms: Sequence[Any]) -> Any:
        return functools.reduce(functools.partial(self.binary, "add"), terms)

    def dot(self, a: Typed, b: Typed) -> Typed:
        require(a.shape == b.shape)
        return self.total(elements(self.binary("mul", a, b)))

    def _product(self, a: Typed, b: Typed) -> Typed:
        require(a.ndim == 2)
        columns = [b] if b.ndim == 1 else list(b.T)
        return self.typed([[self.dot(row, column) for column in columns] for row in a]).reshape(len(a), *b.shape[1:])

    @staticmethod
    def finite(value: Any) -> Typed:
        require(np.isfinite(value).all())
        return np.asarray(value)


def elements(value: Typed) -> list[Typed]:
    return [np.array(each) for each in value.flat]

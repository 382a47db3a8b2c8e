"""What a kernel reads from the program around it. Quadrants fixes that as it compiles, so it is read only then."""

import ast
import contextlib
import functools
import inspect
import textwrap
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Final, cast

import numpy as np

from qdlab.compilers.quadrants.worker.library import qd
from qdlab.compilers.quadrants.worker.python.numbers import LeftOut, require

_LONGEST: Final = 1000
_PLAIN_ATTRIBUTES: Final = ("shape", "n", "m", "dtype", "grad")
"""Of a field. They may be properties, and run none of the user's code."""


@functools.cache
def definition(function: Any) -> ast.FunctionDef:
    lines, first = inspect.getsourcelines(function)
    (found,) = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body
    if not isinstance(found, ast.FunctionDef) or found.name != function.__code__.co_name:
        raise LeftOut
    return found


def _frozen(value: Any) -> Any:
    if type(value) in (list, tuple):
        require(len(value) <= _LONGEST)
        return tuple(map(_frozen, cast(Sequence[object], value)))
    if type(value) is dict:
        require(len(cast(Mapping[object, object], value)) <= _LONGEST)
        return {key: _frozen(each) for key, each in cast(Mapping[object, object], value).items()}
    if isinstance(value, qd.Matrix):
        return Constant(_frozen(value.to_list()))
    require(not isinstance(value, np.ndarray))
    return cast(Any, value).item() if isinstance(value, np.generic) else value


class Constant:
    """A vector or a matrix of the host's."""

    def __init__(self, rows: Sequence[Any]) -> None:
        self.rows = rows


class Host:
    def __init__(self) -> None:
        self.is_sealed = False
        """Set once the program has run on, and may have changed what has not been read yet."""
        self._read: dict[tuple[int, Hashable], tuple[object, Any]] = {}

    def _once(self, owner: object, key: Hashable, read: Callable[[], Any]) -> Any:
        if (id(owner), key) not in self._read:
            require(not self.is_sealed)
            self._read[id(owner), key] = owner, _frozen(read())
        return self._read[id(owner), key][1]

    def argument(self, at: int, value: Any) -> Any:
        return self._once(self, at, lambda: value)

    def name(self, function: Any, name: str) -> Any:
        code = function.__code__
        require(name not in code.co_cellvars and (name not in code.co_varnames or name in code.co_names))
        if name in code.co_freevars:
            return self._once(function, name, lambda: function.__closure__[code.co_freevars.index(name)].cell_contents)
        names = function.__globals__
        return self._once(names, name, lambda: names[name] if name in names else function.__builtins__[name])

    def attribute(self, owner: Any, name: str) -> Any:
        def read() -> Any:
            if isinstance(owner, qd.Field):
                require(name in _PLAIN_ATTRIBUTES)
                return getattr(owner, name)
            found = inspect.getattr_static(owner, name)
            if type(found).__name__ == "BoundQuadrantsCallable":  # an object keeps those that have been used
                found = inspect.getattr_static(owner.__class__, name)
            if inner := user_function(found):
                return inner if isinstance(owner, types.ModuleType) else types.MethodType(inner, owner)
            if type(found).__name__ == "staticmethod" and isinstance(owner, type):
                return getattr(owner, name)
            require(isinstance(owner, types.ModuleType) or not hasattr(found, "__get__"))
            return found

        return self._once(owner, name, read)

    def foresee(self, function: Any, arguments: Mapping[str, Any]) -> None:
        """Read now what a later launch may need, on a path that this one does not take."""

        def follow(node: ast.AST) -> Any:
            if isinstance(node, ast.Attribute):
                return self.attribute(follow(node.value), node.attr)
            if not isinstance(node, ast.Name):
                raise LeftOut
            return arguments[node.id] if node.id in arguments else self.name(function, node.id)

        for node in () if self.is_sealed else ast.walk(definition(function)):
            with contextlib.suppress(LeftOut, AttributeError, KeyError, ValueError):
                follow(node)


class Function:
    """A `qd.func` of the user's."""

    def __init__(self, plain: Any) -> None:
        self.plain = plain

    def __call__(self) -> None:
        """Only something callable can be bound to an object."""


def user_function(value: Any) -> Function | None:
    if isinstance(value, Function):
        return value
    if type(value).__name__ != "QuadrantsCallable" or not value._is_quadrants_function or value._is_real_function:
        return None
    return None if value.fn.__module__.partition(".")[0] == "quadrants" else Function(value.fn)

"""Evaluate a kernel's expressions, in Python's order."""

import ast
import contextlib
import types
from collections import ChainMap
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, cast

import numpy as np

from qdlab.compilers.quadrants.worker.library import qd
from qdlab.compilers.quadrants.worker.python import functions, numbers
from qdlab.compilers.quadrants.worker.python.functions import Grid
from qdlab.compilers.quadrants.worker.python.host import Constant, Function, Host, user_function
from qdlab.compilers.quadrants.worker.python.numbers import LeftOut, Numbers, Typed, is_known, require, truth
from qdlab.compilers.quadrants.worker.python.places import Place, Storage, indices_in, loaded

_UNARY: Final[dict[type[ast.unaryop], str]] = {
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}
_SWIZZLES: Final = ("x", "y", "z", "w")


@dataclass
class World:
    """What all the calls of one launch share."""

    numbers: Numbers
    host: Host
    storage_of: Callable[[Any], Storage]
    """For a field."""
    short_circuits: bool
    fuel: int
    stores: int = 0
    """To arrays and fields."""
    places: dict[str, tuple[str, int]] = field(default_factory=dict[str, tuple[str, int]])
    """The last line that stored to each."""


class Expressions:
    def __init__(self, world: World, function: Any, arguments: dict[str, Any]) -> None:
        self.world, self.function, self.n = world, function, world.numbers
        self.names: ChainMap[str, Any] = ChainMap(arguments)
        self.line = 0

    def invoke(self, function: Any, given: Sequence[Any], named: dict[str, Any]) -> Any:
        raise NotImplementedError

    @contextlib.contextmanager
    def scope(self) -> Generator[None]:
        outer, self.names = self.names, self.names.new_child()
        try:
            yield
        finally:
            self.names = outer

    def value(self, node: ast.expr) -> Any:
        return loaded(self.held(node))

    def held(self, node: ast.expr) -> Any:
        """A place, if the expression names one."""
        self.world.fuel -= 1
        require(self.world.fuel > 0)
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.names[name] if name in self.names else self._own(self.world.host.name(self.function, name))
            case ast.Attribute(owner, name):
                return self._attribute(self.held(owner), name)
            case ast.Subscript(owner, index):
                return self._subscript(self.held(owner), self.value(index))
            case ast.Tuple(parts):
                return tuple(map(self.value, parts))
            case ast.List(parts):
                return list(map(self.value, parts))
            case ast.ListComp(element, generators):
                return [self.value(element) for _ in self._turns(generators)]
            case ast.BinOp(left, verb, right):
                return self.n.binary(numbers.BINARY[type(verb)], self.value(left), self.value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return np.array(not self.condition(operand))
            case ast.UnaryOp(verb, operand):
                return self.n.unary(_UNARY[type(verb)], self.value(operand))
            case ast.BoolOp():
                return np.array(self._logical(node, self._boolean))
            case ast.Compare():
                return self._comparison(node)
            case ast.IfExp(test, yes, no):
                chosen = self.value(yes if self.condition(test) else no)
                require(not self.n.mixes_floats)  # the other side may have the wider type
                return chosen if self.is_static(test) else self.n.typed(chosen)
            case ast.Call():
                return self._call(node)
            case ast.JoinedStr(parts):
                return [self.value(part.value if isinstance(part, ast.FormattedValue) else part) for part in parts]
            case _:
                raise LeftOut

    def _own(self, value: Any) -> Any:
        return self.n.typed(value.rows) if isinstance(value, Constant) else value

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Storage):
            require(name == "shape")
            return tuple(np.array(size, "i4") for size in owner.shape)
        if isinstance(owner, Place | np.ndarray):
            if name in _SWIZZLES:
                return self._subscript(owner, _SWIZZLES.index(name))
            return (*loaded(owner).shape, 1)[("n", "m").index(name)]
        return self._own(self.world.host.attribute(owner, name))

    def _subscript(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, qd.Field):
            owner = self.world.storage_of(owner)
        if isinstance(owner, Storage):
            return owner.element(indices_in(index))
        if isinstance(owner, Place):
            return owner.part(indices_in(index))
        if isinstance(owner, np.ndarray):
            return Place(cast(Typed, owner)).part(indices_in(index)).view
        require(isinstance(owner, list | tuple | dict) and is_known(index))
        return self._own(owner[index])

    def condition(self, node: ast.expr) -> bool:
        return self._logical(node, self.condition) if isinstance(node, ast.BoolOp) else truth(self.value(node))

    def _boolean(self, node: ast.expr) -> bool:
        value = self.value(node)
        require(self.n.typed(value).dtype.kind == "b")
        return truth(value)

    def _logical(self, node: ast.BoolOp, test: Callable[[ast.expr], bool]) -> bool:
        require(self.world.short_circuits)
        return (all if isinstance(node.op, ast.And) else any)(map(test, node.values))

    def _comparison(self, node: ast.Compare) -> Any:
        left, result = self.value(node.left), cast(Any, True)
        for verb, operand in zip(node.ops, node.comparators, strict=True):
            if not truth(result):
                break
            result = self.n.compared(numbers.COMPARISONS[type(verb)], left, left := self.value(operand))
        return result

    def _turns(self, generators: Sequence[ast.comprehension]) -> Iterator[None]:
        if not generators:
            yield
            return
        for item in functions.items(self.value(generators[0].iter)):
            with self.scope():
                self.bind(generators[0].target, item)
                if all(map(self.condition, generators[0].ifs)):
                    yield from self._turns(generators[1:])

    def bind(self, target: ast.expr, value: Any) -> None:
        """To a name that cannot be assigned to."""
        if isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, functions.items(value), strict=True):
                self.bind(part, item)
        elif isinstance(target, ast.Name):
            self.names[target.id] = value
        else:
            raise LeftOut

    def is_static(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Call) and self._names_a_function(node.func) and self.held(node.func) is qd.static

    def _names_a_function(self, node: ast.expr) -> bool:
        """So that evaluating it twice is harmless."""
        if isinstance(node, ast.Attribute):
            return node.attr == "static" and isinstance(node.value, ast.Name)
        return isinstance(node, ast.Name)

    def grid_of(self, over: Any) -> Grid:
        over = self.world.storage_of(over) if isinstance(over, qd.Field) else over
        require(isinstance(over, Storage | Grid))
        return Grid(tuple(map(range, over.shape))) if isinstance(over, Storage) else over

    def store(self, place: Any, value: Any) -> None:
        """A variable has the type of its first value, which a user seldom means. So it must lose nothing."""
        require(isinstance(place, Place))
        typed = self.n.typed(value)
        require(typed.shape in ((), place.view.shape))
        place.view[...] = numbers.converted(typed, place.view.dtype, truncates=place.owner is not None)
        if place.owner is not None:
            self.world.stores += 1
            self.world.places[place.owner] = self.function.__code__.co_filename, self.line

    def update(self, target: ast.expr, verb: Callable[[Any, Any], Any], operand: ast.expr) -> Any:
        """Gives the old value. An atomic one is read after its operand, and so that must not change it."""
        place = self.held(target)
        old, given = loaded(place), self.n.typed(self.value(operand))
        require(isinstance(place, Place) and np.array_equal(old, place.view))
        require(given.dtype.kind != "f" or old.dtype.kind == "f")
        self.store(place, numbers.converted(verb(old, given), old.dtype))
        return old

    def _call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Attribute):
            owner = self.held(node.func.value)
            if isinstance(owner, Place | np.ndarray):
                return functions.method(
                    self.n, node.func.attr, loaded(owner), *map(self.value, node.args), **self._named(node)
                )
            callee = self._attribute(owner, node.func.attr)
        else:
            callee = self.held(node.func)
        if atomic := functions.ATOMICS.get(id(callee)):
            target, operand = node.args
            return self.update(target, lambda a, b: atomic(self.n, a, b), operand)
        if callee is qd.static:
            return self._static(node.args)
        given, named = list(map(self.value, node.args)), self._named(node)
        if callee is print or callee is qd.loop_config:
            return None
        if callee is qd.grouped:
            return Grid(self.grid_of(*given).axes, is_grouped=True)
        if isinstance(callee, types.MethodType) and isinstance(callee.__func__, Function):
            return self.invoke(callee.__func__.plain, [callee.__self__, *given], named)
        if inner := user_function(callee):
            return self.invoke(inner.plain, given, named)
        if meaning := functions.BY_IDENTITY.get(id(callee)):
            return meaning(self.n, *given, **named)
        return functions.made_as(self.n, callee, *given, **named)

    def _named(self, node: ast.Call) -> dict[str, Any]:
        return {str(each.arg): self.value(each.value) for each in node.keywords}

    def _static(self, nodes: Sequence[ast.expr]) -> Any:
        """Of a variable, it would make another name for that."""
        is_logical = len(nodes) == 1 and isinstance(getattr(nodes[0], "op", None), ast.And | ast.Or | ast.Not)
        values = [truth(self.value(node)) if is_logical else self.value(node) for node in nodes]
        require(is_known(values))
        return values[0] if len(values) == 1 else values

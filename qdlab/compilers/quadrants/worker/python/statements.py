"""Run the statements of a kernel or a `qd.func`. A parallel loop's iterations run one after another."""

import ast
import functools
import inspect
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any, cast

import numpy as np

from qdlab.compilers.quadrants.worker.library import qd
from qdlab.compilers.quadrants.worker.python import functions, numbers
from qdlab.compilers.quadrants.worker.python.expressions import Expressions
from qdlab.compilers.quadrants.worker.python.host import definition
from qdlab.compilers.quadrants.worker.python.numbers import LeftOut, is_known, require
from qdlab.compilers.quadrants.worker.python.places import Place, Storage


class _Jump(Enum):
    BREAK = auto()
    CONTINUE = auto()
    RETURN = auto()


def is_template(annotation: Any) -> bool:
    return annotation is qd.template or isinstance(annotation, qd.template)


class Frame(Expressions):
    result: Any = None

    def run(self) -> Any:
        self.world.host.foresee(self.function, {name: each for name, each in self.names.items() if is_known(each)})
        self._block(definition(self.function).body)
        kind = self.function.__annotations__.get("return")
        if kind is None or self.result is None:
            return self.result
        if not isinstance(kinds := getattr(kind, "__args__", kind), tuple):
            return functions.cast_to(self.n, self.result, kind)
        pairs = zip(self.result, cast(Sequence[Any], kinds), strict=True)
        return tuple(functions.cast_to(self.n, value, each) for value, each in pairs)

    def invoke(self, function: Any, given: Sequence[Any], named: dict[str, Any]) -> Any:
        """Quadrants reads a template argument where it is used, so that must not have changed by then."""
        arguments: dict[str, Any] = {}
        stores, is_by_name = self.world.stores, False
        for name, value in inspect.signature(function).bind(*given, **named).arguments.items():
            kind = function.__annotations__.get(name)
            if is_template(kind) or not isinstance(value, int | float | list | tuple | np.ndarray):
                arguments[name], is_by_name = value, is_by_name or not is_known(value)
            else:
                arguments[name] = self.variable(value if kind is None else functions.cast_to(self.n, value, kind))
        require(len(arguments) == function.__code__.co_argcount)
        result = Frame(self.world, function, arguments).run()
        require(not is_by_name or stores == self.world.stores)
        return result

    def variable(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.variable(each) for each in cast(Sequence[Any], value)]
        return Place(self.n.typed(value).copy())

    def _block(self, body: Sequence[ast.stmt]) -> _Jump | None:
        return next(filter(None, map(self._statement, body)), None)

    def _scoped(self, body: Sequence[ast.stmt]) -> _Jump | None:
        with self.scope():
            return self._block(body)

    def _statement(self, node: ast.stmt) -> _Jump | None:
        self.line = node.lineno
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    (self.bind if self.is_static(value) else self._assign)(target, result)
            case ast.AnnAssign(target, kind, value) if value:
                self._assign(target, functions.cast_to(self.n, self.value(value), self.value(kind)))
            case ast.AugAssign(target, verb, value):
                self.update(target, functools.partial(self.n.binary, numbers.BINARY[type(verb)]), value)
            case ast.If(test, body, otherwise):
                return (self._block if self.is_static(test) else self._scoped)(
                    body if self.condition(test) else otherwise
                )
            case ast.While(test, body):
                return self._loop(iter(lambda: self.condition(test), False), body)
            case ast.For(target, over, body):
                return self._loop(self._turns_of(target, over), body)
            case ast.Assert(test):
                stores = self.world.stores
                require(self.condition(test) and stores == self.world.stores)
            case ast.Return(value):
                self.result = value and self.value(value)
                self.world.places[""] = self.function.__code__.co_filename, node.lineno
                return _Jump.RETURN
            case ast.Break() | ast.Continue():
                return _Jump.BREAK if isinstance(node, ast.Break) else _Jump.CONTINUE
            case _:
                require(isinstance(node, ast.Pass))
        return None

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, functions.items(value), strict=True):
                self._assign(part, item)
        elif isinstance(target, ast.Name) and target.id not in self.names:
            self.names[target.id] = self.variable(value)
        else:
            self.store(self.held(target), value)

    def _loop(self, turns: Iterator[object], body: Sequence[ast.stmt]) -> _Jump | None:
        with self.scope():
            for _ in turns:
                if (jump := self._scoped(body)) in (_Jump.BREAK, _Jump.RETURN):
                    return jump if jump is _Jump.RETURN else None
        return None

    def _turns_of(self, target: ast.expr, node: ast.expr) -> Iterator[None]:
        over = self.value(node)
        for item in self._unrolled(over) if self.is_static(node) else self._counted(over):
            self.bind(target, item)
            yield

    @staticmethod
    def _unrolled(over: Any) -> Sequence[Any]:
        require(not isinstance(over, functions.Grid) or len(over.axes) > 1 or over.is_grouped)
        return functions.items(over)

    def _counted(self, over: Any) -> Iterator[Any]:
        if not isinstance(over, range | functions.Grid | Storage | qd.Field):
            raise LeftOut
        grid = functions.Grid((over,)) if isinstance(over, range) else self.grid_of(over)
        require(4 * len(grid) < self.world.fuel)
        for indices in grid:
            self.world.fuel -= 1
            vector = np.array(indices, "i4")
            yield vector if grid.is_grouped or len(indices) > 1 else vector.reshape(())

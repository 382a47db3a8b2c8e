"""Find the line of an operator. The IR gives it only its statement's, even from inside a `qd.func`'s `return`."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from qdlab.compilers.python.sources import Sources
from qdlab.ir.model import Location

_KINDS: Final[dict[type[ast.AST], tuple[str, ...]]] = {
    ast.Add: ("add",),
    ast.Sub: ("sub",),
    ast.Mult: ("mul",),
    ast.Div: ("div", "truediv"),
    ast.FloorDiv: ("floordiv", "div", "floor"),
    ast.Mod: ("floordiv", "div", "floor", "mul", "sub", "mod"),
    ast.Pow: ("pow",),
    ast.LShift: ("bit_shl",),
    ast.RShift: ("bit_sar", "bit_shr"),
    ast.BitAnd: ("bit_and",),
    ast.BitOr: ("bit_or",),
    ast.BitXor: ("bit_xor",),
}
_ELEMENTARY: Final = (
    "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "asin", "acos", "floor", "ceil", "abs", "min", "max", "pow",
)  # fmt: skip
_SILENT: Final = ("cast", "int", "float", "range", "static", "Vector", "Matrix", "print")
"""Calls that make no arithmetic of their own."""
_PLACEABLE: Final = frozenset({*(kind for kinds in _KINDS.values() for kind in kinds), *_ELEMENTARY})
_DEEPEST: Final = 8


class _Unknown(Exception):
    """Something in the statement may make any operation."""


class Operators:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._files: set[str] = set()
        self._statements: dict[Location, ast.stmt] = {}
        self._functions: defaultdict[str, list[tuple[str, ast.FunctionDef]]] = defaultdict(list)
        self._found: dict[Location, dict[str, set[Location]]] = {}

    def place(self, kind: str, where: Location | None) -> Location | None:
        """The statement's own line, unless there is just one other that the operation can be from."""
        if where is None or kind not in _PLACEABLE:
            return where
        if where not in self._found:
            self._index()
            self._found[where] = found = defaultdict[str, set[Location]](set)
            try:
                for each, place in self._within(where.file, self._statements[where], 0):
                    found[each].add(place)
            except (_Unknown, KeyError):
                found.clear()
        places = self._found[where].get(kind, ())
        return next(iter(places)) if len(places) == 1 else where

    def _index(self) -> None:
        for file in self._sources.texts.keys() - self._files:
            self._files.add(file)
            for node in self._sources.statements(file):
                if isinstance(node, ast.FunctionDef):
                    self._functions[node.name].append((file, node))
                elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return | ast.Expr):
                    self._statements |= {
                        Location(file, line): node for line in range(node.lineno, (node.end_lineno or 0) + 1)
                    }

    def _within(self, file: str, statement: ast.stmt, depth: int) -> Iterator[tuple[str, Location]]:
        for node in ast.walk(statement):
            if isinstance(node, ast.BinOp | ast.AugAssign):
                if type(node.op) not in _KINDS:
                    raise _Unknown
                line = node.right.lineno if isinstance(node, ast.BinOp) else node.lineno
                yield from ((kind, Location(file, line)) for kind in _KINDS[type(node.op)])
            elif isinstance(node, ast.Call):
                yield from self._called(
                    Location(file, node.lineno), getattr(node.func, "attr", getattr(node.func, "id", "")), depth
                )

    def _called(self, where: Location, name: str, depth: int) -> Iterator[tuple[str, Location]]:
        if len(self._functions.get(name, ())) == 1 and depth < _DEEPEST:
            file, function = self._functions[name][0]
            for node in ast.walk(function):
                yield from self._within(file, node, depth + 1) if isinstance(node, ast.Return) else ()
        elif name in self._functions or name not in (*_ELEMENTARY, *_SILENT):
            raise _Unknown
        else:
            yield name, where

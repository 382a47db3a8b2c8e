"""Affine maps and integer sets. Their printed form is Python's, once three operators are respelled."""

import ast
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

from qdlab.languages.mlir.lower.scalars import ceil_divide, floor_divide
from qdlab.languages.mlir.lower.translator import Translator
from qdlab.run.cpu.builder import Lane, Lanes

_SHAPE: Final = re.compile(r"affine_(?:map|set)<\((.*?)\)(?:\[(.*?)\])? (?:->|:) \((.*)\)>")
_OPERATORS: Final[dict[type[ast.operator], Callable[[Translator, Lane, Lane], Lane]]] = {
    ast.Add: lambda _, a, b: a + b,
    ast.Sub: lambda _, a, b: a - b,
    ast.Mult: lambda _, a, b: a * b,
    ast.FloorDiv: floor_divide,
    ast.MatMult: ceil_divide,
    ast.Mod: lambda t, a, b: a - floor_divide(t, a, b) * b,
}


class Map(NamedTuple):
    inputs: tuple[str, ...]
    results: tuple[ast.expr, ...]

    @property
    def axes(self) -> list[int | None]:
        """For each result, the input that it merely repeats."""
        return [self.inputs.index(each.id) if isinstance(each, ast.Name) else None for each in self.results]

    def apply(self, t: Translator, operands: Sequence[Lane]) -> Lanes:
        """A set's constraints give whether they hold."""
        named = dict(zip(self.inputs, operands, strict=True))

        def value(node: ast.expr) -> Lane:
            match node:
                case ast.Name():
                    return named[node.id]
                case ast.UnaryOp():
                    return value(node.operand) * -1
                case ast.BinOp():
                    left, right = value(node.left), value(node.right)
                    if t.mode.as_written and isinstance(node.op, ast.FloorDiv | ast.MatMult | ast.Mod):
                        t.require(right > 0, "divides by {0} {at}, where an affine divisor must be positive", right)
                    return _OPERATORS[type(node.op)](t, left, right)
                case ast.Compare():
                    return value(node.left).test("eq" if isinstance(node.ops[0], ast.Eq) else "sge", 0)
                case _:
                    return t.code.constant(ast.literal_eval(node))

        return [value(result) for result in self.results]


def read_map(given: Any) -> Map:
    return _parse(str(given))


@functools.lru_cache(maxsize=1 << 12)
def _parse(text: str) -> Map:
    found = _SHAPE.fullmatch(text)
    assert found, text
    results = found[3].replace("floordiv", "//").replace("ceildiv", "@").replace("mod", "%")
    listed = ast.parse(f"[{results}]", mode="eval").body
    assert isinstance(listed, ast.List)
    return Map(tuple(re.findall(r"\w+", f"{found[1]} {found[2] or ''}")), tuple(listed.elts))

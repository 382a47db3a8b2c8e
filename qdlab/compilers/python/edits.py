"""Ways to make a Python program smaller. They need not keep its meaning: every result is tried."""

import ast
import copy
from collections.abc import Callable, Collection, Iterator
from typing import Final, cast

_BLOCKS: Final = ("body", "orelse", "finalbody")
_DEFINITIONS: Final = (ast.FunctionDef, ast.ClassDef)
_SMALLEST_SIZE: Final = 3
"""Smaller numbers cost no lines and no time, and trying each would."""


def _blocks(tree: ast.AST) -> Iterator[tuple[ast.AST, list[ast.stmt]]]:
    for node in ast.walk(tree):
        for name in _BLOCKS:
            if isinstance(block := getattr(node, name, None), list) and block:
                yield node, cast(list[ast.stmt], block)


def statements(tree: ast.AST, depth: int) -> list[ast.stmt]:
    """Those that lie inside so many others, in order."""
    level: list[ast.stmt] = list(getattr(tree, "body", []))
    for _ in range(depth):
        level = [inner for statement in level for name in _BLOCKS for inner in getattr(statement, name, [])]
    return [statement for statement in level if not isinstance(statement, ast.Pass)]


def _header(statement: ast.stmt) -> Iterator[ast.AST]:
    """The statement's own nodes, without those of the statements inside it."""
    for child in ast.iter_child_nodes(statement):
        if not isinstance(child, ast.stmt):
            yield from ast.walk(child)


def bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    nodes = [] if isinstance(statement, ast.AugAssign) else list(_header(statement))
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return names | {statement.name} if isinstance(statement, _DEFINITIONS) else names


def used(statement: ast.stmt) -> set[str]:
    names = [node for node in _header(statement) if isinstance(node, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, ast.Load) or isinstance(statement, ast.AugAssign)}


def _all(tree: ast.AST) -> list[ast.stmt]:
    return [statement for _, block in _blocks(tree) for statement in block]


def without(source: str, lines: Collection[int]) -> str | None:
    """Drop the statements that start on these lines, and then those that need what is gone."""
    tree = ast.parse(source)
    defined = {name for statement in _all(tree) for name in bound(statement)}
    doomed: Callable[[ast.stmt], bool] = lambda statement: statement.lineno in lines  # noqa: E731
    while _remove(tree, doomed):
        gone = defined - {name for statement in _all(tree) for name in bound(statement)}
        doomed = lambda statement, gone=gone: not gone.isdisjoint(used(statement))  # noqa: E731
    return ast.unparse(tree) + "\n" if tree.body else None


def _remove(tree: ast.AST, doomed: Callable[[ast.stmt], bool]) -> bool:
    changed = False
    for node, block in reversed(list(_blocks(tree))):
        kept = [statement for statement in block if not doomed(statement) and not _is_hollow(statement)]
        if not kept and block is getattr(node, "body", None) and not isinstance(node, ast.Module):
            kept = block if isinstance(block[0], ast.Pass) else [ast.copy_location(ast.Pass(), block[-1])]
        changed |= kept != block
        block[:] = kept
    return changed


def _is_hollow(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If | ast.For | ast.While):
        return isinstance(statement.body[0], ast.Pass) and len(statement.body) == 1 and not statement.orelse
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def idle_loops(source: str) -> int:
    """How many `while` loops do nothing about their condition. Trying a new one would cost a whole time limit."""

    def changes(node: ast.AST) -> list[ast.AST]:
        if isinstance(node, ast.Name | ast.Subscript) and isinstance(node.ctx, ast.Store):
            return [node]
        return [*node.args] if isinstance(node, ast.Call) and "atomic" in ast.unparse(node.func) else []

    def is_idle(loop: ast.While) -> bool:
        inside = [node for statement in loop.body for node in ast.walk(statement)]
        changed = {
            each.id
            for node in inside
            for part in changes(node)
            for each in ast.walk(part)
            if isinstance(each, ast.Name)
        }
        tested = {node.id for node in ast.walk(loop.test) if isinstance(node, ast.Name)}
        return changed.isdisjoint(tested) and not any(isinstance(node, ast.Break) for node in inside)

    return sum(isinstance(node, ast.While) and is_idle(node) for node in ast.walk(ast.parse(source)))


def unused(source: str) -> list[int]:
    """The lines of assignments, definitions and imports whose names nothing reads."""
    everything = _all(ast.parse(source))
    read = {name for statement in everything for name in used(statement)}
    read |= {node.attr for statement in everything for node in _header(statement) if isinstance(node, ast.Attribute)}

    def is_unused(statement: ast.stmt) -> bool:
        if isinstance(statement, _DEFINITIONS):
            return statement.name not in read and not statement.name.startswith("__")
        binds = isinstance(statement, ast.Assign | ast.Import | ast.ImportFrom) and bound(statement)
        return bool(binds) and read.isdisjoint(bound(statement))

    return [statement.lineno for statement in everything if is_unused(statement)]


def _replacing(source: str, options: Callable[[ast.AST], Iterator[ast.AST | list[ast.stmt]]]) -> Iterator[str]:
    """The program with one node at a time replaced by each of its options."""
    tree = ast.parse(source)
    for parent in list(ast.walk(tree)):
        for name, value in ast.iter_fields(parent):
            children = cast(list[object], value) if isinstance(value, list) else [value]
            for at, child in enumerate(children):
                for other in options(child) if isinstance(child, ast.AST) else ():
                    new = [*children[:at], *(other if isinstance(other, list) else [other]), *children[at + 1 :]]
                    setattr(parent, name, new if isinstance(value, list) else other)
                    yield ast.unparse(ast.fix_missing_locations(tree)) + "\n"
                    setattr(parent, name, value)


def unwrapped(source: str, kernel: str) -> Iterator[str]:
    """A loop or a branch becomes its body, and a statement that launches the kernel becomes just that launch."""

    def options(node: ast.AST) -> Iterator[ast.AST | list[ast.stmt]]:
        if isinstance(node, ast.For) and isinstance(node.target, ast.Name):
            is_used = any(
                isinstance(each, ast.Name) and each.id == node.target.id for s in node.body for each in ast.walk(s)
            )
            yield ast.parse(f"{node.target.id} = 0").body * is_used + node.body
        elif isinstance(node, ast.If | ast.While | ast.With):
            yield node.body
            yield from filter(None, [getattr(node, "orelse", None)])
        elif isinstance(node, ast.Expr | ast.Assign | ast.AugAssign | ast.Assert):
            yield from (
                ast.Expr(call)
                for call in launches(node, kernel)
                if call is not getattr(node, "value", None) or not isinstance(node, ast.Expr)
            )

    return _replacing(source, options)


def launches(node: ast.AST, kernel: str) -> list[ast.Call]:
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return [call for call in calls if f".{ast.unparse(_callee(call))}".endswith(f".{kernel}")]


def _callee(call: ast.Call) -> ast.expr:
    """Without the grid of `kernel[grid](...)`."""
    return call.func.value if isinstance(call.func, ast.Subscript) else call.func


def fewer_operands(source: str) -> Iterator[str]:
    """An expression becomes one of its operands, which may leave their definitions unused."""

    def options(node: ast.AST) -> Iterator[ast.AST]:
        parts: list[ast.expr] = []
        if isinstance(node, ast.BinOp):
            parts = [node.left, node.right]
        elif isinstance(node, ast.BoolOp):
            parts = node.values
        elif isinstance(node, ast.IfExp):
            parts = [node.body, node.orelse]
        # Dropping a constant frees nothing.
        for part in parts:
            if any(isinstance(each, ast.Name) for other in parts if other is not part for each in ast.walk(other)):
                yield part

    return _replacing(source, options)


def constant_values(source: str) -> Iterator[str]:
    """A variable that is worked out from others gets a constant, which may leave those unused."""

    def options(node: ast.AST) -> Iterator[ast.AST]:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.BinOp | ast.IfExp):
            for value in (1, 1.0):
                yield ast.Assign(node.targets, ast.Constant(value))

    return _replacing(source, options)


def fewer_parameters(source: str) -> Iterator[str]:
    """A function loses the parameters that it does not use, and its calls lose those arguments."""
    for line in [node.lineno for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]:
        tree = ast.parse(source)
        function = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.lineno == line)
        read = {node.id for statement in function.body for node in ast.walk(statement) if isinstance(node, ast.Name)}
        names = [parameter.arg for parameter in function.args.args if parameter.arg != "self"]
        if idle := set(names) - read:
            function.args.args = [parameter for parameter in function.args.args if parameter.arg not in idle]
            for call in [*launches(tree, function.name), *launches(tree, f"{function.name}.grad")]:
                call.args = [argument for argument, name in zip(call.args, names, strict=False) if name not in idle]
                call.keywords = [keyword for keyword in call.keywords if keyword.arg not in idle]
            yield ast.unparse(tree) + "\n"


def smaller_sizes(source: str) -> Iterator[str]:
    """All the places of one whole number get a smaller one together, as a size and its loop's bound must."""
    tree = ast.parse(source)
    numbers: set[int] = {
        node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and type(node.value) is int
    }
    for number in sorted((number for number in numbers if number >= _SMALLEST_SIZE), reverse=True):
        for smaller in (1, 2, number // 4) if number > 16 else (1, 2):
            changed = copy.deepcopy(tree)
            for node in ast.walk(changed):
                if isinstance(node, ast.Constant) and repr(node.value) == repr(number):
                    node.value = smaller
            yield ast.unparse(changed) + "\n"

"""Which top-level names a piece of Python defines, and which it takes from outside."""

import ast
import symtable
from collections.abc import Iterator

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def defined_by(statement: ast.stmt) -> list[str]:
    """The names that a `def`, a `class` or an import binds."""
    if isinstance(statement, _DEFINITIONS):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names if alias.name != "*"]
    return []


def globals_read(statement: ast.stmt) -> list[str]:
    """Every global that the statement reads, now or when what it defines is called."""
    return list(dict.fromkeys(_globals_read(symtable.symtable(ast.unparse(statement), "<cell>", "exec"), statement)))


def _globals_read(table: symtable.SymbolTable, statement: ast.stmt) -> Iterator[str]:
    updated = {
        n.target.id for n in ast.walk(statement) if isinstance(n, ast.AugAssign) and isinstance(n.target, ast.Name)
    }
    tables = [table]
    for inner in tables:
        tables += inner.get_children()
        for symbol in inner.get_symbols():
            if (inner is table or symbol.is_global()) and (symbol.is_referenced() or symbol.get_name() in updated):
                yield symbol.get_name()


def taken_from_outside(program: ast.Module) -> list[str]:
    """The globals that a program may read before it has bound them."""
    bound: set[str] = set()
    taken: list[str] = []
    by_functions: list[str] = []
    for statement in program.body:
        reads = [name for name in globals_read(statement) if name not in bound]
        taken += [name for name in reads if not isinstance(statement, _DEFINITIONS) or _read_at_once(statement, name)]
        by_functions += reads
        bound.update(defined_by(statement))
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            bound.update(n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    return list(dict.fromkeys(taken + [name for name in by_functions if name not in bound]))


def _read_at_once(definition: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, name: str) -> bool:
    if isinstance(definition, ast.ClassDef):
        return True
    header: list[ast.AST] = [definition.args, *definition.decorator_list, *filter(None, [definition.returns])]
    return any(isinstance(node, ast.Name) and node.id == name for part in header for node in ast.walk(part))


def calls_init(program: ast.Module, aliases: set[str]) -> bool:
    """Whether the program calls `qd.init` as it runs. `aliases` are further names of the module."""
    nodes = list(ast.walk(program))
    for node in nodes:
        if isinstance(node, ast.Import):
            aliases = aliases | {alias.asname or alias.name for alias in node.names if alias.name == "quadrants"}
    return any(
        isinstance(node, ast.Attribute)
        and node.attr == "init"
        and isinstance(node.value, ast.Name)
        and node.value.id in aliases
        for node in nodes
    )

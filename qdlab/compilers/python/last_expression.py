"""The value of a cell's last expression, which a notebook displays."""

import ast
import importlib
from typing import Any, Final, cast

import numpy as np

from qdlab.compilers.python.pickling import Shown, Unshareable, hold, kind_of

_PLAIN: Final = (type(None), bool, int, float, complex, str, bytes)


def split(cell: ast.Module, source: str) -> tuple[ast.Module, ast.Expression | None]:
    """The statements, and the expression that follows them. As in IPython, a semicolon after it hides it."""
    last = cell.body[-1] if cell.body else None
    if not isinstance(last, ast.Expr) or last.end_lineno is None:
        return cell, None
    after = source.encode().splitlines()[last.end_lineno - 1][last.end_col_offset :]
    if after.lstrip().startswith(b";"):
        return cell, None
    return ast.Module(cell.body[:-1], []), ast.Expression(last.value)


def shown(value: object) -> Shown:
    """Plain data goes back as it is, and a field as NumPy's, like a name. Anything else may not unpickle there."""
    if _is_plain(value):
        return Shown(value)
    if kind_of(value) in ("field", "ndarray"):
        try:
            return Shown(hold(value).as_numpy())
        except Unshareable:
            return Shown(formats={"text/plain": repr(value)})
    formatter = importlib.import_module("IPython.core.formatters").DisplayFormatter()
    return Shown(formats=formatter.format(value)[0])


def _is_plain(value: Any, depth: int = 8) -> bool:
    kind = type(cast(object, value))
    if kind in (list, tuple, set, dict):
        inner = [*value, *value.values()] if kind is dict else value
        return depth > 0 and all(_is_plain(each, depth - 1) for each in inner)
    is_numpy = kind is np.ndarray or isinstance(value, np.generic)
    return kind in _PLAIN or (is_numpy and not cast(Any, value).dtype.hasobject)

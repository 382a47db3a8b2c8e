"""Make a cell into source that does the same under plain Python."""

import ast
import base64
import io
import pickle
import types
import zlib
from typing import Any, Final

from numpy.typing import NDArray

from qdlab.compilers.python import mentions, overlaps
from qdlab.compilers.python.pickling import Binding, Delivery, Element, Holding, placed
from qdlab.errors import QdlabError

_LONGEST_LITERAL: Final = 256


class _Code(str):
    """Source that stands for itself in the `repr` of a list or a dict."""

    def __repr__(self) -> str:
        return str(self)


def _array(values: NDArray[Any]) -> str:
    if values.size > _LONGEST_LITERAL or values.size == 0 or "n" in repr(values.tolist()):  # as in nan and inf
        packed = base64.b64encode(zlib.compress(values.tobytes())).decode()
        data = f"__import__('zlib').decompress(__import__('base64').b64decode({packed!r}))"
        return f"np.frombuffer({data}, '{values.dtype}').reshape({values.shape}).copy()"
    return f"np.array({values.tolist()}, '{values.dtype}')"


def _type(element: Element) -> str:
    if element.members:
        return f"qd.types.struct({', '.join(f'{name}={_type(member)}' for name, member in element.members.items())})"
    kind = ["", "vector", "matrix"][len(element.shape)]
    return (
        f"qd.types.{kind}({', '.join(map(str, element.shape))}, qd.{element.dtype})" if kind else f"qd.{element.dtype}"
    )


def _shared(delivery: Delivery) -> tuple[list[str], dict[str, str]]:
    """Statements that make the blocks in which arrays overlap, and each such array as a view of its block."""
    arrays = placed(delivery.holdings)
    statements: list[str] = []
    views: dict[str, str] = {}
    for number, block in enumerate(overlaps.blocks(arrays)):
        statements.append(f"_shared_{number} = {_array(overlaps.fill(block, arrays))}")
        for key, offset in block.offsets.items():
            values, place = arrays[key]
            views[key] = f"np.ndarray({values.shape}, '{values.dtype}', _shared_{number}, {offset}, {place.strides})"
    return statements, views


def _holding(name: str, holding: Holding, view: str | None) -> list[str]:
    if not holding.needs_runtime:
        array = view or _array(holding.contents[""])
        # Plain Quadrants takes no CuPy array, and a NumPy one does the same.
        return [f"{name} = __import__('torch').from_numpy({array})" if holding.kind == "torch" else f"{name} = {array}"]
    options = f"shape={holding.shape}"
    if "grad" in holding.contents:
        options += ", needs_grad=True"
    options += f", offset={holding.offset}" * any(holding.offset)
    element = _type(holding.element)
    is_compound = holding.kind == "field" and "types" in element
    made = f"{element}.field({options})" if is_compound else f"qd.{holding.kind}({element}, {options})"
    fills = [
        f"{f'{name}.{path}'.rstrip('.')}.from_numpy({_array(values)})" for path, values in holding.contents.items()
    ]
    return [f"{name} = {made}", *fills]


def _statements(binding: Binding, delivery: Delivery, named: dict[str, str], views: dict[str, str]) -> list[str]:
    """`named` has the variable of each holding that has been written out."""
    if binding.statement:
        return [ast.unparse(ast.parse(delivery.texts[binding.statement[0]]).body[binding.statement[1]])]
    lines: list[str] = []

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, pid: Any) -> Any:
            kind, key = pid
            if kind == "holding" and key not in named:
                named[key] = binding.name if len(binding.holdings) == 1 else f"{binding.name}_{len(named)}"
                lines.extend(_holding(named[key], delivery.holdings[key], views.get(key)))
            return _Code(key if kind == "name" else named[key])

    try:
        value = Unpickler(io.BytesIO(binding.pickled)).load()  # the notebook's own values, pickled by this process
        if isinstance(value, types.ModuleType):
            return [f"import {value.__name__} as {binding.name}"]
        written = f"float('{value}')" if isinstance(value, float) and "n" in repr(value) else repr(value)
        ast.parse(written)
    except Exception:
        raise QdlabError(
            f"The notebook's `{binding.name}` cannot be written as source; make it inside the cell."
        ) from None
    if written != binding.name:
        lines.append(f"{binding.name} = {written}")
    return lines


def init_calls(tree: ast.AST) -> list[ast.Call]:
    imports = [alias for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    spellings = {f"{alias.asname or alias.name}.init" for alias in imports if alias.name == "quadrants"} | {"qd.init"}
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func) in spellings]


def of_cell(source: str, delivery: Delivery | None) -> str:
    """With what it took from the notebook written out. A cell that took nothing keeps its line numbers."""
    if delivery is None or not delivery.bindings:
        return source
    named: dict[str, str] = {}
    given, views = _shared(delivery)
    given += [line for binding in delivery.bindings for line in _statements(binding, delivery, named, views)]
    imports = dict.fromkeys(["import numpy as np", *(g for g in given if g.startswith("import "))])
    given = [line for line in given if line not in imports]
    tree, lines = ast.parse(source), source.splitlines()
    if mentions.TRITON.search("\n".join([*imports, *given, *lines])):
        return "\n".join([*imports, *given, *lines, ""])
    imports["import quadrants as qd"] = None
    # Fields need a runtime, so they follow the cell's own `qd.init`.
    init = next(
        (statement for statement in tree.body if isinstance(statement, ast.Expr) and init_calls(statement)), None
    )
    if init is None:
        defaults = "".join(f", {name}=qd.{dtype}" for name, dtype in delivery.defaults.items() if dtype[1:] != "32")
        return "\n".join([*imports, f"qd.init(qd.cpu{defaults})", *given, *lines, ""])
    return "\n".join([*imports, *lines[: init.end_lineno], *given, *lines[init.end_lineno :], ""])

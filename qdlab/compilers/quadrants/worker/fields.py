"""Where fields lie in memory, and what the user calls them. Neither is in the IR's text."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, cast

from qdlab.compilers.quadrants.messages import FieldName, Node
from qdlab.compilers.quadrants.parcels import leaves, unwrapped
from qdlab.compilers.quadrants.worker.library import impl, qd

_DEEPEST = 4
_WIDEST = 2000


@qd.kernel
def _address_of(field: qd.template(), origin: qd.template()) -> qd.u64:  # pyright: ignore
    return qd.get_addr(field, qd.static(list(origin)))  # pyright: ignore


class Layouts:
    """The trees of fields of one `qd.init`."""

    def __init__(self) -> None:
        self._nodes: dict[int, Node] = {}
        self._native: dict[int, Any] = {}
        self._roots: dict[int, int] = {}

    def used_by(self, frontend_ir: str) -> dict[int, Node]:
        """The nodes that the IR names, and all that lie under the same children of a root."""
        named = {
            int(number)
            for number in re.findall(r"\bS(\d+)(?:place|dense|pointer|bitmasked|dynamic|hash|quant|bit_)", frontend_ir)
        }
        if not named <= self._nodes.keys():
            program = impl.get_runtime().prog
            for tree in range(program.get_snode_tree_size()):
                self._walk(program.get_snode_root(tree), -1, tree)
        tops = {self._top(number) for number in named & self._nodes.keys()}
        used = {number: node for number, node in self._nodes.items() if node.parent >= 0 and self._top(number) in tops}
        return used | {self._nodes[top].parent: self._nodes[self._nodes[top].parent] for top in tops}

    def _walk(self, native: Any, parent: int, tree: int) -> None:
        axes = native.get_physical_index_position()[: native.num_active_indices()]
        self._native[native.id] = native
        self._nodes[native.id] = Node(
            id=native.id,
            kind=native.type.name,
            parent=parent,
            tree=tree,
            offset=native.offset_bytes_in_parent_cell,
            cell_size=native.cell_size_bytes,
            extents=tuple((axis, native.get_shape_along_axis(at)) for at, axis in enumerate(axes)),
            dtype=native.data_type().to_string(),
            origin=tuple(native.offset),
        )
        for child in range(native.get_num_ch()):
            self._walk(native.get_ch(child), native.id, tree)

    def _top(self, number: int) -> int:
        while (parent := self._nodes[number].parent) >= 0 and self._nodes[parent].parent >= 0:
            number = parent
        return number

    def regions(self, nodes: Mapping[int, Node]) -> list[tuple[int, int, int, int]]:
        """The tree, the offset in it, the address and the size of each dense child of a root among `nodes`."""
        regions: list[tuple[int, int, int, int]] = []
        for top in (node for node in nodes.values() if node.parent >= 0 and nodes[node.parent].parent < 0):
            cell = top.cell_size if top.kind == "dense" else int(re.sub(r"\D", "", top.dtype)) + 7 >> 3
            if size := cell * math.prod(extent for _, extent in top.extents):
                if top.parent not in self._roots:
                    self._roots[top.parent] = self._root_address(top, nodes)
                regions.append((top.tree, top.offset, self._roots[top.parent] + top.offset, size))
        return regions

    def _root_address(self, top: Node, nodes: Mapping[int, Node]) -> int:
        """Nothing in the Python API gives it without torch, so a kernel asks for one element's address."""
        node = next(node for node in nodes.values() if node.kind == "place" and self._top(node.id) == top.id)
        field = qd.ScalarField(qd.lang.expr.Expr(self._native[node.id].get_expr()))
        runtime = impl.get_runtime()
        managers = runtime.target_tape, runtime.fwd_mode_manager
        runtime.target_tape = runtime.fwd_mode_manager = None  # they would record this launch as the user's
        try:
            address: int = _address_of(field, node.origin or (0,) * len(node.extents))
        finally:
            runtime.target_tape, runtime.fwd_mode_manager = managers
        while node.parent >= 0:
            address, node = address - node.offset, nodes[node.parent]
        return address


def field_names(function: Any, arguments: Mapping[str, Any], nodes: Mapping[int, Node]) -> list[FieldName]:
    """Find the fields among a kernel's arguments, its closure and its globals, the nearest first."""
    unnamed = {number for number, node in nodes.items() if node.kind == "place"}
    closure: dict[str, Any] = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            closure[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    found: list[FieldName] = []
    level: list[tuple[str, Any]] = [*arguments.items(), *closure.items(), *function.__globals__.items()]
    for _ in range(_DEEPEST):
        for name, value in level if unnamed else ():
            if isinstance(value := unwrapped(value), qd.Field):
                found += _named(name, value, unnamed)
        level = [inner for name, value in level for inner in _inside(name, value)][:_WIDEST] if unnamed else []
    return found


def _named(name: str, field: Any, unnamed: set[int]) -> Iterator[FieldName]:
    for path, leaf in leaves(field).items():
        nodes = [member.ptr.snode() for member in leaf._get_field_members()]
        places = tuple(node.id for node in nodes if node is not None)
        if places and unnamed.issuperset(places):
            unnamed.difference_update(places)
            shape = (leaf.n, leaf.m)[: leaf.ndim] if hasattr(leaf, "n") else ()
            yield FieldName(f"{name}.{path}".rstrip("."), places, shape, tuple(getattr(leaf, "_qd_layout", None) or ()))


def _inside(name: str, value: Any) -> list[tuple[str, Any]]:
    if type(value) in (list, tuple):
        return [(f"{name}[{at}]", inner) for at, inner in enumerate(value[:_WIDEST])]
    if type(value) is dict and not name.startswith("__"):
        return [
            (f"{name}[{key!r}]", inner) for key, inner in cast(dict[Any, Any], value).items() if type(key) in (str, int)
        ]
    if hasattr(type(value), "__dataclass_fields__") or getattr(type(value), "_data_oriented", False):
        return [(f"{name}.{key}", inner) for key, inner in getattr(value, "__dict__", {}).items()]
    return []

"""Where fields lie in memory, and what the user calls them. Neither is in the IR's text."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

from qdlab.compilers.python.pickling import is_data_oriented, leaves, unwrapped
from qdlab.compilers.quadrants.worker.library import configured, core, impl, kernels, overridden, qd
from qdlab.compilers.quadrants.worker.wrapping import wrap
from qdlab.languages.quadrants.kernel import FieldName, Node
from qdlab.languages.quadrants.layout import Trees

_DEEPEST = 4
_WIDEST = 2000


_chunks: dict[int, int] = {}


def _container_address(node: Any) -> Any:
    builder = impl.get_runtime().compiling_callable.ast_builder()
    return qd.lang.expr.Expr(builder.expr_snode_get_addr(node.ptr, qd.lang.expr.make_expr_group()))


# The front end warns about a call of any plain function that is not the library's own.
_container_address.__module__ = "quadrants.lang.snode"


@qd.kernel
def _address_of(node: qd.template()) -> qd.u64:  # pyright: ignore
    return _container_address(node)


def _nothing(*_arguments: Any) -> None:
    return None


def note_chunk_sizes() -> None:
    """A `dynamic` node does not tell its chunk size once it is made."""

    def dynamic(original: Callable[..., Any], parent: Any, axis: Any, size: int, chunk: int, *rest: Any) -> Any:
        node = original(parent, axis, size, chunk, *rest)
        _chunks[node.id] = chunk
        return node

    wrap(core.SNodeCxx, "dynamic", dynamic)


class Layouts:
    """The trees of fields of one `qd.init`."""

    def __init__(self) -> None:
        self._nodes: dict[int, Node] = {}
        self._native: dict[int, Any] = {}
        self._roots: dict[int, int] = {}

    def used_by(self, ir: str) -> dict[int, Node]:
        """The nodes that the IR names, and all that lie under the same children of a root."""
        named = {
            int(number)
            for number in re.findall(r"\bS(\d+)(?:place|dense|pointer|bitmasked|dynamic|hash|quant|bit_)", ir)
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
            chunk=_chunks.get(native.id, 0),
        )
        for child in range(native.get_num_ch()):
            self._walk(native.get_ch(child), native.id, tree)

    def _top(self, number: int) -> int:
        while (parent := self._nodes[number].parent) >= 0 and self._nodes[parent].parent >= 0:
            number = parent
        return number

    def addresses(self, nodes: Mapping[int, Node]) -> dict[int, int]:
        """Where each child of a root among `nodes` has its container."""
        tops = [node for node in nodes.values() if node.parent >= 0 and nodes[node.parent].parent < 0]
        for top in tops:
            if top.parent not in self._roots and Trees(nodes).container_size(top):
                self._roots[top.parent] = self._address(top) - top.offset
        return {top.id: self._roots.get(top.parent, 0) + top.offset for top in tops}

    def _address(self, top: Node) -> int:
        """Nothing in the Python API gives it without torch, so a kernel asks for it."""
        runtime = impl.get_runtime()
        managers = runtime.target_tape, runtime.fwd_mode_manager
        runtime.target_tape = runtime.fwd_mode_manager = None  # they would record this launch as the user's
        _address_of._primal.reset()  # or it may run the code that it had for a tree that is destroyed
        # Contexts are cached by `id`s, and those of the kernel that was just reset may be used again.
        uncached = overridden(kernels.LaunchContextBufferCache, populate_launch_ctx_from_cache=_nothing, cache=_nothing)
        try:
            with configured(offline_cache=False, print_ir=False), uncached:
                return _address_of(qd.SNode(self._native[top.id]))
        finally:
            runtime.target_tape, runtime.fwd_mode_manager = managers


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
    found = leaves(field)
    for path, leaf in list(found.items()):
        for kind in ("grad", "dual"):
            if path != "grad" and (derivative := getattr(leaf, kind, None)) is not None:
                found[f"{path}.{kind}".lstrip(".")] = derivative
    for path, leaf in found.items():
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
    if dataclasses.is_dataclass(holder := cast(object, value)) or is_data_oriented(holder):
        return [(f"{name}.{key}", inner) for key, inner in getattr(holder, "__dict__", {}).items()]
    return []

"""Walking a tree of fields, dense or sparse (`transforms/lower_access.cpp`, `runtime_module/node_*.h`)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from qdlab.errors import CannotRun
from qdlab.ir.model import Op
from qdlab.languages.quadrants import layout
from qdlab.languages.quadrants.kernel import Node
from qdlab.languages.quadrants.lower import arithmetic, datatypes, pointers
from qdlab.languages.quadrants.lower.arithmetic import convert, index_of
from qdlab.languages.quadrants.lower.datatypes import I32, I64, U1, U64, Type
from qdlab.languages.quadrants.lower.function import Function, Meaning, Number, Tensor
from qdlab.languages.quadrants.lower.pointers import Index, Pointer
from qdlab.languages.quadrants.lower.runtime import Trap
from qdlab.languages.quadrants.reader import parts_of


@dataclass(frozen=True)
class Spot:
    """A container of a node, or one cell of it."""

    node: Node
    address: str
    number: str = "0"
    """Its place among all the node's containers, or cells. Kept only where a block or a word below needs it."""
    inside: str = "true"
    indices: tuple[Index, ...] = ()
    bit: str = "0"
    """Where in its word a cell of a `quant_array` begins."""


@dataclass(frozen=True)
class Element:
    """A `global ptr`. The compiler walks the tree where the pointer is used, and so do we."""

    node: Node
    type: Type | None
    indices: tuple[Index, ...]
    activates: bool


def node_named(f: Function, text: str) -> Node:
    found = re.search(r"\bS(\d+)", text)
    node = f.setting.trees.nodes.get(int(found[1])) if found else None
    if node is None or node.kind not in layout.KINDS:
        raise CannotRun("it uses a field that was not recorded")
    return node


def root(f: Function, tree: int) -> Spot:
    node = next(node for node in f.setting.trees.nodes.values() if node.parent < 0 and node.tree == tree)
    return Spot(node, f.given("tree", tree))


def child(f: Function, cell: Spot, node: Node) -> Spot:
    return replace(cell, node=node, address=f.add(cell.address, node.offset))


def _flag(f: Function, container: Spot, index: str) -> tuple[str, str]:
    """The byte that says whether a cell of a `pointer` or `bitmasked` node is active, and its bit."""
    start = f.add(container.address, f.setting.trees.activity_offset(container.node))
    if container.node.kind == "pointer":
        return f.at(f.add(start, f.multiply(index, 8))), "1"
    shift = f.let(f"trunc i64 {f.let(f'and i64 {index}, 7')} to i8")
    return f.at(f.add(start, f.let(f"lshr i64 {index}, 3"))), f.let(f"shl i8 1, {shift}")


def _length(f: Function, container: Spot) -> Pointer:
    return Pointer(Type(I32), "private", f.at(f.add(container.address, layout.LENGTH_OFFSET)))


def is_active(f: Function, container: Spot, index: str) -> str:
    if container.node.kind not in layout.SPARSE:
        return "true"
    if container.node.kind == "dynamic":
        return f.below(index, convert(f, pointers.load(f, _length(f, container)).lanes[0], I64).text)
    place, bit = _flag(f, container, index)
    flags = f.let(f"load i8, ptr {place}")
    return f.let(f"icmp ne i8 {f.let(f'and i8 {flags}, {bit}')}, 0")


def _set_active(f: Function, container: Spot, index: str, *, active: bool) -> None:
    if container.node.kind == "dynamic":
        count = Tensor((Number(I64, f.add(index, 1)),))
        pointers.update(f, _length(f, container), "max", count, order_shows=False)
    elif container.node.kind in layout.SPARSE:
        place, bit = _flag(f, container, index)
        old = f.let(f"load i8, ptr {place}")
        new = f"or i8 {old}, {bit}" if active else f"and i8 {old}, {f.let(f'xor i8 {bit}, -1')}"
        f.do(f"store i8 {f.let(new)}, ptr {place}")


def _require(f: Function, spot: Spot) -> None:
    if spot.inside != "true":
        pointers.witness(f, spot.indices)
        f.fail_if(f.let(f"xor i1 {spot.inside}, true"), Trap.OUT_OF_BOUNDS)


def _bounded(f: Function, container: Spot, index: str) -> tuple[Spot, str]:
    """Note whether a cell's index is in bounds. On the way to a sparse node it is made safe, since flags get read."""
    trees, node = f.setting.trees, container.node
    inside = f.below(index, trees.cells(node))
    indices = (*container.indices, Index(index, str(trees.cells(node))))
    if inside != "true" and any(each.kind in layout.SPARSE for each in (node, *trees.descendants(node))):
        index = f.let(f"select i1 {inside}, i64 {index}, i64 0")
    return replace(container, inside=f.both(container.inside, inside), indices=indices), index


def lookup(f: Function, container: Spot, index: str, *, activate: bool) -> Spot:
    trees, node = f.setting.trees, container.node
    if activate and node.kind in layout.SPARSE:
        _require(f, container)
        _set_active(f, container, index, active=True)
    number = "0"
    if any(each.kind in layout.INDIRECT + layout.PACKED for each in (node, *trees.descendants(node))):
        number = f.add(f.multiply(container.number, trees.cells(node)), index)
    if node.kind == "quant_array":
        return replace(container, number=number, bit=f.multiply(index, trees.member(trees.children(node)[0]).bits))
    if node.kind not in layout.INDIRECT:
        address = f.add(container.address, f.multiply(index, node.cell_size))
        return replace(container, address=address, number=number)
    # An inactive cell leads to the node's "ambient" cell of zeros, which follows its block.
    chosen = f.let(f"select i1 {is_active(f, container, index)}, i64 {number}, i64 {trees.total(node)}")
    address = f.add(f.given("block", node.id), f.multiply(chosen, node.cell_size))
    return replace(container, address=address, number=number)


def walk(f: Function, element: Element, *, activate: bool) -> tuple[Spot, str]:
    """Down to the container of the element's node, and the element's index in that."""
    trees = f.setting.trees
    inside = pointers.checked(f, element.indices)
    values = [index.value for index in element.indices]
    if inside != "true" and trees.is_sparse(element.node):
        values = [f.let(f"select i1 {inside}, i64 {value}, i64 0") for value in values]
    along = dict(zip((axis for axis, _ in element.node.extents), values, strict=False))
    whole = dict(element.node.extents)
    spot, index = replace(root(f, element.node.tree), inside=inside, indices=element.indices), "0"
    for node in trees.path(element.node):
        if spot.node.kind != "root":
            allowed = spot.node.id not in f.setting.compiling.never_activated
            spot = lookup(f, spot, index, activate=activate and allowed)
        spot, index = child(f, spot, node), "0"
        for (axis, count), (_, extent) in zip(trees.shape(node).items(), node.extents, strict=True):
            digit = f.digit(along.get(axis, "0"), whole[axis] // max(extent, 1), count, whole[axis])
            index = f.add(f.multiply(index, count), digit)
    return spot, index


def pointer_to(f: Function, element: Element, *, writes: bool) -> Pointer:
    if element.type is None:
        raise CannotRun("it accesses a node that holds no value")
    spot, _ = walk(f, element, activate=writes and element.activates)
    return Pointer(element.type, "shared", spot.address, spot.inside, spot.indices, element.node.id)


def coordinates(f: Function, node: Node, turn: str) -> dict[int, str]:
    """The indices of a struct loop's iteration, in the order of `demote_dense_struct_fors`."""
    trees = f.setting.trees
    found = dict.fromkeys(dict(node.extents), "0")
    unit = trees.total(node)
    for level in trees.path(node):
        for axis, count in trees.shape(level).items():
            unit //= max(count, 1)
            found[axis] = f.add(f.multiply(found[axis], count), f.digit(turn, unit, count, trees.total(node)))
    return found


def is_listed(f: Function, node: Node, turn: str) -> str:
    """Whether a struct loop visits a cell: it and all the cells above it are active."""
    trees = f.setting.trees
    cell, active = root(f, node.tree), "true"
    for level in trees.path(node):
        index = f.digit(turn, trees.total(node) // max(trees.total(level), 1), trees.cells(level), trees.total(node))
        container = child(f, cell, level)
        active = f.both(active, is_active(f, container, index))
        cell = lookup(f, container, index, activate=False)
    return active


# ---- Statements


def _value_type(f: Function, op: Op, node: Node) -> Type | None:
    """A pointer to a place covers its neighbours too, if it is printed as pointing to a tensor or a word."""
    printed = parts_of(op.form)[0] or ""
    if (node.kind == "quant_array" or f.setting.trees.is_quantized(node)) and re.fullmatch(r"\*u\d+", printed):
        return datatypes.parse(printed)
    if node.kind != "place" or f.setting.trees.is_quantized(node):
        return None
    return datatypes.parse(printed if "Tensor" in printed else node.dtype)


def _global_pointer(f: Function, op: Op, text: str) -> Element:
    node = node_named(f, text)
    indices = [Index(index_of(f, op, at), str(node.extents[at][1])) for at in range(len(op.operands))]
    element = Element(node, _value_type(f, op, node), tuple(indices), text.endswith("true"))
    # The statement itself activates the cell (`statements.h`). Until `flag_access`, those for reads say so too.
    if element.activates and f.setting.trees.is_sparse(node) and op.id in f.setting.written and f.is_written(op.id):
        with f.when(pointers.checked(f, element.indices)):
            walk(f, element, activate=True)
    return element


def _lookup(f: Function, op: Op, text: str) -> Spot:
    container = f.operand(op, 0, Spot)
    if container.node.kind == "root":
        return container
    return lookup(f, *_bounded(f, container, index_of(f, op, 1)), activate=text.endswith("true"))


def _get_child(f: Function, op: Op, text: str) -> Spot | Pointer:
    node = node_named(f, text.partition("->")[2])
    spot, kind = child(f, f.operand(op, 0, Spot), node), _value_type(f, op, node)
    return spot if kind is None else Pointer(kind, "shared", spot.address, spot.inside, spot.indices, node.id)


def _container(f: Function, op: Op, *, activate: bool = False) -> tuple[Spot, str]:
    """The container that an operation on a node works on, and the cell in it, before `lower_access` or after."""
    if isinstance(element := f.values.get(op.operands[0]), Element):
        container, index = walk(f, element, activate=activate)
    else:
        container, index = f.operand(op, 0, Spot), "0"
        if len(op.operands) > 1 and container.node.kind != "dynamic":
            container, index = _bounded(f, container, index_of(f, op, 1))
    _require(f, container)
    return container, index


def _deactivate(f: Function, op: Op, _: str) -> None:
    trees = f.setting.trees
    container, index = _container(f, op)
    node, cells = container.node, trees.cells(container.node)
    first = f.multiply(container.number, cells)
    if node.kind == "dynamic":
        pointers.clear(f, _length(f, container).address, 4)
        _forget(f, [node], node, first, cells)
    else:
        _set_active(f, container, index, active=False)
        if node.kind == "pointer":  # a `bitmasked` cell keeps its contents
            _forget(f, [node, *trees.descendants(node)], node, f.add(first, index), 1)


def _forget(f: Function, nodes: Sequence[Node], top: Node, first: str, count: int) -> None:
    """Zero what lies below some cells of `top`, as the allocator does before it hands memory out again."""
    for node in nodes:
        if node.kind in layout.INDIRECT:
            size = node.cell_size * f.setting.trees.total(node) // f.setting.trees.total(top)
            pointers.clear(f, f.at(f.add(f.given("block", node.id), f.multiply(first, size))), size * count)


def _append(f: Function, op: Op, _: str) -> Spot:
    container, _ = _container(f, op, activate=True)
    length = Pointer(Type(I32), "shared", f.add(container.address, layout.LENGTH_OFFSET))
    old = pointers.update(f, length, "add", Tensor((Number(I32, "1"),)), order_shows=True)
    pointers.store(f, f.operand(op, 1, Pointer), old)
    container, index = _bounded(f, container, convert(f, old.lanes[0], I64).text)
    # The real node grows past its declared size, and its block here cannot.
    f.fail_if(f.let(f"xor i1 {container.inside}, true"), Trap.NO_ROOM)
    return lookup(f, container, index, activate=False)


def _is_active(f: Function, op: Op, _: str) -> Tensor:
    active = is_active(f, *_container(f, op))
    return Tensor((Number(U1, "1" if active == "true" else active),))


def _real_address(f: Function, op: Op, _: str) -> Tensor:
    target = f.values[op.operands[0]]
    pointer = pointer_to(f, target, writes=False) if isinstance(target, Element) else f.operand(op, 0, Pointer)
    node = None if pointer.place is None else f.setting.trees.nodes[pointer.place]
    if node is None or any(each.kind in layout.INDIRECT for each in f.setting.trees.path(node)):
        raise CannotRun("only the addresses of dense fields are recorded")
    return Tensor((Number(U64, f.add(pointer.address, f.given("to real", node.tree))),))


def _reinterpret(f: Function, op: Op, text: str) -> object:
    """`lower_access` turns `get_addr` into a cast of a pointer."""
    is_number = isinstance(f.values.get(op.operands[0]), Tensor)
    return (arithmetic.MEANINGS["cast_bits"] if is_number else _real_address)(f, op, text)


def component_stride(f: Function, place: int | None) -> tuple[int, int] | None:
    """The bytes from one component of a matrix field to the next, and their number, if `place` is the first."""
    trees = f.setting.trees
    places = next((field.places for field in f.setting.compiling.fields if field.places[0] == place), ())
    if len(places) < 2 or not set(places) <= trees.nodes.keys():
        return None
    first, second = (trees.position(trees.nodes[each]) for each in places[:2])
    return (second - first, len(places)) if second > first else None


MEANINGS: Final[dict[str, Meaning]] = {
    "global ptr": _global_pointer,
    "get root": lambda f, op, text: root(f, node_named(f, text).tree),
    "lookup": _lookup,
    "get child": _get_child,
    "get_addr": _real_address,
    "cast_bits": _reinterpret,
    "is_active": _is_active,
    "activate": lambda f, op, _: _set_active(f, *_container(f, op), active=True),
    "deactivate": _deactivate,
    "allocate": _append,
    "length": lambda f, op, _: pointers.load(f, _length(f, _container(f, op)[0])),
    # A struct loop lists its cells itself, and deactivation has already cleared them.
    "clear_list": lambda f, op, _: None,
}

"""The user's arrays and fields in the bytes of a launch."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.quadrants.messages import Launching
from qdlab.languages.quadrants import layout
from qdlab.languages.quadrants.kernel import Compiling, FieldName, Node
from qdlab.languages.quadrants.lower import encodings, internals
from qdlab.languages.quadrants.lower.datatypes import SCALARS
from qdlab.run.values import ActiveCells, Values

Bytes = NDArray[np.uint8]
_Read = Callable[[Bytes, str], NDArray[Any]]
RETURNED: Final = "return value"


def array_name(compiling: Compiling, argument: int, is_gradient: bool) -> str:
    return compiling.parameters[argument].name + (".grad" if is_gradient else "")


def element_shape(printed: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", "".join(re.findall(r"\((.*?)\)", printed)))))


def field_of(compiling: Compiling, place: int) -> FieldName:
    return next(
        (field for field in compiling.fields if place in field.places), FieldName(f"S{place}", (place,), (), ())
    )


def _typed(raw: Bytes, dtype: str) -> NDArray[Any]:
    return raw.view(dtype)


def _named(pairs: Sequence[tuple[str, NDArray[Any]]]) -> Values:
    values: Values = {}
    for name, value in pairs:
        while name in values:
            name += "'"
        values[name] = value
    return values


class Contents:
    """One launch's memory at one moment."""

    def __init__(self, compiling: Compiling, launch: Launching, segments: Sequence[Bytes]) -> None:
        self._compiling, self._launch, self._segments = compiling, launch, segments
        self._trees = layout.Trees(compiling.nodes)
        self._homes = {(each.node, each.is_block): data for each, data in zip(launch.segments, segments, strict=True)}

    def values(self) -> Values:
        """Under the user's names, and with the user's order of axes. They share the segments' bytes where they can."""
        return _named([*self._arrays(_typed), *self._fields(_typed), *self._activity()])

    def addresses(self, origin: int) -> Values:
        """In place of each element of `values`, where its bytes are in our own memory, counted from `origin`."""

        def locate(raw: Bytes, dtype: str) -> NDArray[Any]:
            typed = raw.view(dtype)
            steps = (
                grid * stride for grid, stride in zip(np.indices(typed.shape, sparse=True), typed.strides, strict=True)
            )
            return np.asarray(sum(steps) + (typed.ctypes.data - origin))

        return _named([*self._arrays(locate), *self._fields(locate)])

    def _arrays(self, read: _Read) -> Iterator[tuple[str, NDArray[Any]]]:
        for (argument, is_gradient), array in self._launch.arrays.items():
            printed = self._compiling.parameters[argument].type
            scalar = SCALARS[re.findall(r"\b[iuf]\d+\b", printed)[0]]
            raw = self._segments[array.segment][array.offset : array.offset + array.size]
            if self._compiling.parameters[argument].is_builder:
                yield from internals.triplets(array_name(self._compiling, argument, is_gradient), raw, scalar)
                continue
            element = element_shape(printed)
            flat = read(raw, scalar.dtype)
            shapes = [shape for shape in (array.shape + element, array.shape) if math.prod(shape) == flat.size]
            yield array_name(self._compiling, argument, is_gradient), flat.reshape(shapes[0] if shapes else -1)

    def _fields(self, read: _Read) -> Iterator[tuple[str, NDArray[Any]]]:
        nodes = self._compiling.nodes
        for field in dict.fromkeys(field_of(self._compiling, at) for at, node in nodes.items() if node.kind == "place"):
            places = [nodes[place] for place in field.places]
            lanes = [self._by_axis(each, self._elements(each, read)) for each in places]
            if field.axes:
                lanes = [lane.transpose(np.argsort(field.axes).tolist()) for lane in lanes]
            whole = (
                np.stack(lanes, -1).reshape(lanes[0].shape + field.element_shape) if field.element_shape else lanes[0]
            )
            yield field.name, whole

    def _elements(self, place: Node, read: _Read) -> NDArray[Any]:
        if not self._trees.is_quantized(place):
            return read(self._containers(place), SCALARS[place.dtype].dtype)
        holder = self._compiling.nodes[place.parent]
        return encodings.values_in(self._trees.member(place), self._containers(holder), self._trees.cells(holder))

    def _activity(self) -> Iterator[tuple[str, NDArray[Any]]]:
        trees = self._trees
        for node in self._compiling.nodes.values():
            if node.kind not in layout.SPARSE:
                continue
            flags, count = self._containers(node)[..., trees.activity_offset(node) :], trees.cells(node)
            if node.kind == "dynamic":
                active = np.arange(count) < flags[..., :4].view(np.int32)
            elif node.kind == "pointer":
                active = flags[..., ::8] != 0
            else:
                active = np.unpackbits(flags, -1, count, "little") != 0
            place = next((each.id for each in trees.descendants(node) if each.kind == "place"), node.id)
            yield ActiveCells(field_of(self._compiling, place).name, node.kind), self._by_axis(node, active)

    def _containers(self, node: Node) -> Bytes:
        """The bytes of all the node's containers, with an axis for each level above it."""
        trees, parent = self._trees, self._compiling.nodes[node.parent]
        if parent.kind == "root":
            return self._homes[node.id, False]
        counts = [trees.cells(level) for level in trees.path(parent)]
        if parent.kind in layout.INDIRECT:
            cells = self._homes[parent.id, True]
        else:
            cells = self._containers(parent)[..., : counts[-1] * parent.cell_size]
        return cells.reshape(*counts, parent.cell_size)[..., node.offset : node.offset + trees.container_size(node)]

    def _by_axis(self, node: Node, cells: NDArray[Any]) -> NDArray[Any]:
        """From an axis for each level of the tree to one for each index."""
        digits = [
            digit for level in self._trees.path(node) for digit in self._trees.shape(level).items() if digit[1] != 1
        ]
        order = sorted(range(len(digits)), key=lambda at: digits[at][0])
        return (
            cells.reshape([count for _, count in digits]).transpose(order).reshape([size for _, size in node.extents])
        )


def returned(values: Sequence[NDArray[Any]]) -> Values:
    """A vector comes as one array, and a struct of several types as its scalars."""
    if len({value.dtype for value in values}) > 1:
        return {f"{RETURNED} {at}": value for at, value in enumerate(values)}
    return {RETURNED: values[0] if len(values) == 1 else np.stack(values)} if values else {}

"""Set a recorded launch out in the memory that we share with the machine, and read a run's results back."""

from collections.abc import Hashable, Mapping
from typing import Any, Final, cast

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.quadrants.contents import Bytes
from qdlab.compilers.quadrants.messages import Launching
from qdlab.errors import CannotRun
from qdlab.languages.quadrants.lower import runtime
from qdlab.languages.quadrants.lower.datatypes import NUMBERED, SCALARS, Scalar
from qdlab.languages.quadrants.lower.function import Setting
from qdlab.run.cpu import layout, output
from qdlab.run.cpu.layout import Stop, Word
from qdlab.run.cpu.machine import Machine
from qdlab.run.cpu.variation import Variation
from qdlab.run.values import Values

_ALIGNMENT: Final = 64
_ALL_FUEL: Final = 1 << 62
_WORD: Final = (1 << 64) - 1


def scalar_of(scalar: Scalar, value: float) -> NDArray[Any]:
    """As a launch passes or returns it: integers wrap around."""
    with np.errstate(over="ignore"):
        return np.array(value if scalar.is_float else np.uint64(int(value) & _WORD)).astype(scalar.dtype)


class Arena:
    def __init__(self, machine: Machine, setting: Setting) -> None:
        self.machine, self._setting = machine, setting
        self._bytes: Bytes = np.zeros(0, np.uint8)
        self._words: NDArray[np.int64] = np.zeros(0, np.int64)
        self._span = self._fuel = 0
        self.began = 0
        """The machine's clock. It runs on from run to run, so that the race detector's cells need no clearing."""
        self._places: list[tuple[int, int]] = []
        self._stand_ins = slice(0)

    def __getitem__(self, name: str) -> int:
        return int(self._words[runtime.STATE.index(name)])

    @property
    def stop(self) -> Stop:
        return Stop(self.machine[Word.STOP])

    @property
    def work(self) -> int:
        return self._fuel - self.machine[Word.FUEL]

    def slot(self, *key: Hashable) -> int:
        at = self._setting.slots.get(key)
        return 0 if at is None else int(self._words[runtime.SLOTS // 8 + at])

    def fill(self, key: Hashable, word: int) -> None:
        if (at := self._setting.slots.get((key,))) is not None:
            self._words[runtime.SLOTS // 8 + at] = word

    def put(self, places: NDArray[Any], values: NDArray[Any]) -> None:
        """`places` are counted from `shadowed_start`."""
        data = np.frombuffer(values.tobytes(), np.uint8).reshape(-1, values.itemsize)
        self._bytes[runtime.SHADOWED + places.reshape(-1, 1) + np.arange(values.itemsize)] = data

    def prepare(self, launch: Launching, segments: list[Bytes], variation: Variation, *, is_ours: bool) -> None:
        """`is_ours` says that no other arena has used the machine's memory since this one did."""
        machine, (given, end) = self.machine, self._arrange(launch, segments)
        is_usable = is_ours and self._span and machine.block.size and machine[Word.CLOCK] < layout.LAST_TIME // 2
        if end - runtime.SHADOWED > self._span or not is_usable:
            self._span = max(self._span, end - runtime.SHADOWED)
            planes = 1 + runtime.SHADOW_BYTES + runtime.TANGENT_BYTES
            machine.reserve(self._setting.arena_start + runtime.SHADOWED + self._span * planes)
            self._bytes = machine.block[self._setting.arena_start :]
            self._words = self._bytes[: runtime.HEAP].view(np.int64)
        self.began = machine[Word.CLOCK]
        self._fuel = _ALL_FUEL if variation.most_work is None else variation.most_work
        machine.reset(variation, self._fuel, previous=self._span * runtime.SHADOW_BYTES)
        machine[Word.CLOCK] = self.began
        state = {"span": self._span, "own_streams": variation.own_streams, "own_stream": -1 << 32}
        self._words[: len(runtime.STATE)] = [state.get(name, 0) for name in runtime.STATE]
        for area, used in self._setting.scratch_end.items():
            self._bytes[area : area + used] = 0
        for (start, size), data, segment in zip(self._places, segments, launch.segments, strict=True):
            self._bytes[start : start + size] = data
            if segment.node is not None and segment.is_block:
                self._bytes[start + size : start + size + self._setting.trees.nodes[segment.node].cell_size] = 0
        self._bytes[self._stand_ins] = 0
        given["span",], given["resume",] = self._span, launch.resume
        words = [self._word(cast(tuple[Any, ...], key), launch, given) for key in self._setting.slots]
        self._words[runtime.SLOTS // 8 :][: len(words)] = words

    def _arrange(self, launch: Launching, segments: list[Bytes]) -> tuple[dict[Hashable, int], int]:
        """The children of a root keep their distances, which the IR has as constants."""
        nodes = self._setting.trees.nodes
        given: dict[Hashable, int] = {}
        end = runtime.DATA
        self._places = []
        tops = [
            (nodes[segment.node], data.size)
            for segment, data in zip(launch.segments, segments, strict=True)
            if segment.node is not None and not segment.is_block
        ]
        for tree in {node.tree for node, _ in tops}:
            spans = [(node.offset, node.offset + size) for node, size in tops if node.tree == tree]
            given["tree", tree] = end - min(spans)[0] // _ALIGNMENT * _ALIGNMENT
            end = _aligned(given["tree", tree] + max(stop for _, stop in spans))
        for segment, data in zip(launch.segments, segments, strict=True):
            node = None if segment.node is None else nodes[segment.node]
            if node and not segment.is_block:
                self._places.append((given["tree", node.tree] + node.offset, data.size))
                continue
            self._places.append((end, data.size))
            given |= {("block", node.id): end} if node else {}
            end = _aligned(end + data.size + (node.cell_size if node else 0))
        first, trees = end, self._setting.trees
        for place in filter(trees.is_quantized, nodes.values()):
            given["stand-in", place.id] = end
            end = _aligned(end + trees.total(place) * trees.stand_in_size(place))
        self._stand_ins = slice(first, end)
        for top, address in launch.addresses.items():
            given["to real", nodes[top].tree] = address - nodes[top].offset - given["tree", nodes[top].tree]
        for (argument, is_gradient), array in launch.arrays.items():
            given["array", argument, is_gradient] = self._places[array.segment][0] + array.offset
            given |= {("shape", argument, axis): extent for axis, extent in enumerate(array.shape)}
        return given, end

    def _word(self, key: tuple[Any, ...], launch: Launching, given: Mapping[Hashable, int]) -> int:
        if key[0] == "scalar" and key[1] in launch.scalars:
            return int.from_bytes(scalar_of(SCALARS[key[2]], launch.scalars[key[1]]).tobytes(), "little", signed=True)
        if key[0] in ("scalar", "array", "shape") and key not in given:
            argument = key[1][0] if key[0] == "scalar" else key[1]
            if key[0] == "array" and key[2] and ("array", argument, False) in given:
                raise CannotRun(f"`{self._setting.compiling.parameters[argument].name}` was passed with no gradient")
            raise CannotRun(f"its argument {argument} was not recorded")
        return given.get(key, 0)

    def segments(self) -> list[Bytes]:
        return [live.copy() for live in self.live_segments()]

    def live_segments(self) -> list[Bytes]:
        return [self._bytes[start : start + size] for start, size in self._places]

    @property
    def start(self) -> int:
        """Its address in our own memory."""
        return self._bytes.ctypes.data

    @property
    def shadowed_start(self) -> int:
        return self.start + runtime.SHADOWED

    def planes(self) -> tuple[NDArray[np.float64], Bytes]:
        """For every two shadowed bytes, the tangent of the float there, and its `runtime.Mark` bits."""
        start = runtime.SHADOWED + self._span * (1 + runtime.SHADOW_BYTES)
        marks = start + 4 * self._span
        return self._bytes[start:marks].view(np.float64), self._bytes[marks : marks + self._span // 2]

    def returns(self) -> list[NDArray[Any]]:
        values: list[NDArray[Any]] = []
        while number := self.slot("return type", len(values)):
            values.append(_typed(np.array([self.slot("return", len(values))]), NUMBERED[number - 1]).reshape(()))
        return values

    def printed(self) -> Values:
        return output.compared(self.machine.printed())


def _typed(words: NDArray[np.int64], scalar: Scalar) -> NDArray[Any]:
    return words.astype(f"u{scalar.size}").view(scalar.dtype)


def _aligned(address: int) -> int:
    return -(-(address + 8) // _ALIGNMENT) * _ALIGNMENT

"""Our side of a run's launches: the globals that host and device each have, and the buffers that kernels leave."""

from dataclasses import replace
from typing import Final

import numpy as np

from qdlab.errors import CannotRun
from qdlab.languages.llvm import parameters, results
from qdlab.languages.llvm.module import Function, Module
from qdlab.languages.llvm.writer import LAUNCH_ARGUMENTS, Image
from qdlab.run.cpu import layout
from qdlab.run.cpu.layout import Field, Kind
from qdlab.run.cpu.memory import Memory
from qdlab.run.launch import Device, Launch, Shape

_WATCHED_LAUNCHES: Final = 32
_LIST_HEADER: Final = 32


class Launches:
    """For one run. It makes the objects of the globals, so it comes when all those before them are made."""

    def __init__(self, memory: Memory, image: Image, written: Module, device: Device | None = None) -> None:
        self.entry: tuple[str, Shape, Shape] | None = None
        """If the entry is a kernel: its name, its grid and its block."""
        self.count = 0
        self.shapes: dict[str, tuple[Shape, Shape]] = {}
        self.pieces: results.Pieces = {}
        """What each pointer that a launch is given leads to afterwards."""
        self.stale: dict[str, tuple[bytes, bytes]] = {}
        self._memory, self._image, self._device = memory, image, device
        self._functions, self._types = written.functions, written.layout
        for each in image.variables:
            memory.allocate(each.size, each.kind, each.name)
        numbered = list(enumerate(image.variables, image.first_variable))
        hosts = {each.name: number for number, each in numbered if each.side == "host"}
        self._on_device = {n: each for n, each in numbered if each.side == "device" and each.kind == Kind.STATIC}
        self._twins = {number: hosts[each.name] for number, each in self._on_device.items() if each.name in hosts}
        """For a device's variable, the host's."""
        self._at_launch: dict[int, tuple[bytes, bytes]] = {}
        self._pointers: dict[str, int] = {}

    def __call__(self, site: int) -> None:
        if site in self._image.launches:
            self._begin(self._functions[self._image.launches[site]])
        else:
            self._end()

    def _begin(self, kernel: Function) -> None:
        memory, is_entry = self._memory, self.entry is not None and self.entry[0] == kernel.name
        if self.entry and is_entry:
            memory.words[:LAUNCH_ARGUMENTS] = (*self.entry[1], *self.entry[2])
        x, y, z, width, height, depth = memory.words[:LAUNCH_ARGUMENTS].tolist()
        grid, block = (x, y, z), (width, height, depth)
        self.count += 1
        self.shapes.setdefault(kernel.name, (grid, block))
        for device, host in self._twins.items():
            if self._on_device[device].is_copied:
                memory.data(device)[:] = memory.data(host)
            memory.row(device)[[Field.WAS_READ, Field.WRITER]] = 0
            self._at_launch[device] = memory.data(host).tobytes(), memory.data(device).tobytes()
        arguments = self._arguments(kernel)
        watched = [] if is_entry else [name for kind, name in kernel.parameters if kind == "ptr"]
        self._pointers = {name: int.from_bytes(arguments[name], "little") for name in watched}
        if self._device:
            launch = Launch(kernel.name, grid, block, 0, [], [], stores_pointers=True)
            given = [self._by_value(kernel, name, data) for name, data in arguments.items()]
            memory.hand_over(self._device, launch, given, {n: each.name for n, each in self._on_device.items()})
            memory.words[:LAUNCH_ARGUMENTS] = 0  # an empty grid

    def _arguments(self, kernel: Function) -> dict[str, bytes]:
        words, found = iter(self._memory.words[LAUNCH_ARGUMENTS:]), dict[str, bytes]()
        for kind, name in kernel.parameters:
            data = bytearray(self._types.size(kind))
            for _, offset, scalar in self._types.leaves(kind):
                size = self._types.size(scalar)
                data[offset : offset + size] = next(words).tobytes()[:size]
            found[name] = bytes(data)
        return found

    def _by_value(self, kernel: Function, name: str, data: bytes) -> bytes:
        if name not in kernel.by_value:
            return data
        copied = self._memory.at(int.from_bytes(data, "little"), self._types.size(kernel.by_value[name]))
        if copied is None:
            raise CannotRun(f"`{name}` of `{kernel.name}` points to less than its `byval` type")
        return copied.tobytes()

    def _end(self) -> None:
        self.note_stale()
        for device, host in self._twins.items():
            if self._on_device[device].is_copied and self._memory.data(device).tobytes() != self._at_launch[device][1]:
                self._memory.data(host)[:] = self._memory.data(device)
        for name, pointer in self._pointers.items() if self.count <= _WATCHED_LAUNCHES else ():
            self._snapshot(name, pointer)

    def note_stale(self) -> None:
        for device, (on_host, on_device) in self._at_launch.items():
            if on_host != on_device and self._memory.row(device)[Field.WAS_READ]:
                self.stale.setdefault(self._on_device[device].name, (on_host, on_device))

    def _snapshot(self, name: str, pointer: int) -> None:
        """A small object that holds a pointer is taken for the header of a list, and that pointer is followed."""
        memory, number = self._memory, layout.locate(pointer)[0]
        if memory.is_alive(number) and len(data := memory.data(number)) <= _LIST_HEADER:
            words = data[: len(data) // 8 * 8].view(np.int64).tolist()
            number = next((found for word in words if (found := layout.locate(word)[0])), number)
        if memory.is_alive(number):
            stored = self._image.stored.get(int(memory.row(number)[Field.WRITER]), "")
            piece = results.of_object(memory, number, stored)
            label = parameters.label(name) + (f" (launch {self.count})" if self.count > 1 else "")
            self.pieces[label] = replace(piece, may_hold_pointers=parameters.dtype_of(stored).kind != "f")

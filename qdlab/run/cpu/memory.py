"""The machine's objects, as we see them between runs and during a pause."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import TooLarge
from qdlab.run.cpu import gathering, layout, output
from qdlab.run.cpu.layout import Field, Kind, Word
from qdlab.run.cpu.machine import Machine
from qdlab.run.launch import Device, Launch

Bytes = NDArray[np.uint8]
TOO_LARGE = f"it needs more than {layout.MEMORY_LIMIT >> 30} GiB of memory"


class Memory:
    """For one run."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.names: dict[int, str] = {}
        """Of objects, by their numbers."""
        self.handed_over: list[int] = []
        """The objects that the latest launch on a device was given."""
        self.words = machine.words(layout.WORDS, layout.MOST_WORDS)
        self._rows = machine.words(layout.ROWS, len(Field) * layout.MOST_OBJECTS).reshape(-1, len(Field))

    def allocate(self, size: int, kind: Kind = Kind.STATIC, name: str = "", *, written: bool = True) -> int:
        """Before the run starts. Gives a pointer to zeros."""
        machine = self.machine
        if machine[Word.LIVE_BYTES] + size >= layout.MEMORY_LIMIT:
            raise TooLarge(TOO_LARGE)
        number, start = machine[Word.ROWS] + 1, machine[Word.HEAP_TOP]
        row = self._rows[number]
        row[:] = 0
        row[Field.DATA], row[Field.SIZE], row[Field.KIND] = machine[Word.BASE] + layout.HEAP + start, size, kind
        if kind == Kind.SHARED:
            row[Field.BELOW], machine[Word.SHARED_TOP] = machine[Word.SHARED_TOP], number
        machine[Word.ROWS] = machine[Word.NEWEST] = machine[Word.LIVE_OBJECTS] = number
        self.data(number)[: max(machine[Word.HEAP_DIRTY] - start, 0)] = 0
        self.marks(number)[:] = written
        machine[Word.LIVE_BYTES] += size
        machine[Word.HEAP_TOP] = start + size + -size % 64
        machine[Word.HEAP_DIRTY] = max(machine[Word.HEAP_DIRTY], machine[Word.HEAP_TOP])
        if name:
            self.names[number] = name
        return layout.pointer_to(number)

    def put(self, data: bytes, name: str = "") -> int:
        pointer = self.allocate(len(data), name=name)
        self.data(layout.locate(pointer)[0])[:] = np.frombuffer(data, np.uint8)
        return pointer

    def row(self, number: int) -> NDArray[np.int64]:
        """A number that this run has not used gets the row of a dead object."""
        return self._rows[number if number <= self.machine[Word.ROWS] else 0]

    def is_alive(self, number: int) -> bool:
        return bool(self.row(number)[Field.KIND] > Kind.OUT_OF_SCOPE)

    def _plane(self, number: int, distance: int) -> Bytes:
        data, size = self.row(number)[[Field.DATA, Field.SIZE]].tolist()
        start = data - self.machine[Word.BASE] + distance
        return self.machine.block[start : start + size]

    def data(self, number: int) -> Bytes:
        return self._plane(number, 0)

    def marks(self, number: int) -> Bytes:
        """1 for each byte that has been written."""
        return self._plane(number, layout.HEAP_SIZE)

    def at(self, pointer: int, size: int) -> Bytes | None:
        """None unless the bytes lie in one live object."""
        number, offset = layout.locate(pointer)
        if self.is_alive(number) and 0 <= offset <= len(self.data(number)) - size:
            return self.data(number)[offset : offset + size]
        return None

    def holder(self, address: int) -> tuple[int, int]:
        """The object that a real address lies in, or 0, and the offset there."""
        rows = self._rows[: self.machine[Word.ROWS] + 1]
        offsets = address - rows[:, Field.DATA]
        holds = (offsets >= 0) & (offsets < rows[:, Field.SIZE]) & (rows[:, Field.KIND] > Kind.DEAD)
        number = int(np.argmax(holds))
        return number, int(offsets[number])

    def _print(self, records: NDArray[np.int64]) -> None:
        count = self.machine[Word.PRINTED]
        records = records[: layout.MOST_PRINTED - count]
        self.machine.words(layout.OUTPUT + 16 * count, records.size)[:] = records.ravel()
        self.machine[Word.PRINTED] += len(records)

    def hand_over(self, device: Device, launch: Launch, parameters: Iterable[bytes], variables: dict[int, str]) -> None:
        """Have a device carry out a launch, on all the objects that its parameters and `variables` reach."""

        def read(number: int) -> bytes | None:
            return self.data(number).tobytes() if self.is_alive(number) else None

        given, buffers = gathering.gather(list(parameters), variables, read)
        self.handed_over = list(buffers)
        result = device(launch._replace(parameters=given, buffers=list(buffers.values())))
        pointers = [layout.pointer_to(number) for number in buffers]
        for number, region in zip(buffers, result.buffers, strict=True):
            self.data(number)[:] = np.frombuffer(region.placed(pointers), np.uint8)
            self.marks(number)[:] = 1  # a device does not say what it left unwritten
        self._print(output.of_text(result.printed))
        self._print(np.frombuffer(result.records, np.int64).reshape(-1, 2))

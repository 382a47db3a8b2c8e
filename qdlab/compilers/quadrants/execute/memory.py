"""The recorded bytes, and the launches that go into the trace."""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import numpy as np

from qdlab.compilers.quadrants.contents import Bytes, Contents, field_of, returned
from qdlab.compilers.quadrants.execute import keeping
from qdlab.compilers.quadrants.messages import MEMORY, Launched, Launching, Span
from qdlab.compilers.quadrants.recording import Recording
from qdlab.execute.recorded import MOST_ASIDE, keep_aside, telling
from qdlab.languages.quadrants.kernel import Compiling
from qdlab.languages.quadrants.layout import Trees
from qdlab.run.cpu.journal.request import Cells, kind_of
from qdlab.run.values import Values
from qdlab.trace import Array, Launch, Value

_MOST_KEPT_LAUNCHES: Final = 8
_MOST_PRINTED: Final = 20_000


class MemoryFile:
    """The file in which the worker has stored every launch's memory."""

    def __init__(self, folder: Path) -> None:
        self._bytes: Bytes = np.zeros(0, np.uint8)
        if (folder / MEMORY).exists() and (folder / MEMORY).stat().st_size:
            with open(folder / MEMORY, "rb") as file:
                self._bytes = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        self._folder = folder

    @classmethod
    def holding(cls, data: Bytes) -> "MemoryFile":
        """For launches that have been taken from a trace."""
        made = cls(Path(os.devnull))
        made._bytes = data
        return made

    def __getitem__(self, span: Span) -> Bytes:
        if span.offset + span.size > self._bytes.size:  # the file has grown
            self._bytes = MemoryFile(self._folder)._bytes
        return self._bytes[span.offset : span.offset + span.size]

    def printed(self, launch: Launched) -> str:
        with open(self._folder / "stdout", "rb") as file:
            file.seek(launch.printed.offset)
            return file.read(min(max(launch.printed.size, 0), _MOST_PRINTED)).decode(errors="replace")

    def before(self, launch: Launching) -> list[Bytes]:
        return [self[segment.contents] for segment in launch.segments]

    def values_before(self, compiling: Compiling, launch: Launching) -> Values:
        return Contents(compiling, launch, self.before(launch)).values()

    def values_after(self, compiling: Compiling, launch: Launching, after: Launched) -> Values:
        return Contents(compiling, launch, [self[span] for span in after.contents]).values()


def cells_of(compiling: Compiling, launch: Launching, segments: list[Bytes], origin: int) -> dict[str, Cells]:
    """Where the elements of the arrays and fields lie, counted from `origin`. Packed ones have no such place."""
    contents, trees = Contents(compiling, launch, segments), Trees(compiling.nodes)
    packed = {field_of(compiling, node.id).name for node in compiling.nodes.values() if trees.is_quantized(node)}
    if any(parameter.is_builder for parameter in compiling.parameters.values()):
        return {}
    values, addresses = contents.values(), contents.addresses(origin)
    return {name: Cells(each, kind_of(values[name].dtype)) for name, each in addresses.items() if name not in packed}


def keep_launches(recording: Recording, recorded: MemoryFile, room: int) -> int:
    """Put the first launches, the last, and one that went wrong into the trace. Gives the bytes that they take."""
    kernel, numbers = recording.kernel, sorted(recording.records)
    wrong = telling(kernel)
    used = 0
    for number in dict.fromkeys([*wrong, *numbers[:1], *numbers[-1:], *numbers[: _MOST_KEPT_LAUNCHES - 1]]):
        record = recording.records[number]
        size = sum(segment.contents.size for segment in record.before.segments)
        if used + 2 * size > room:
            if not kernel.launches and size <= MOST_ASIDE:
                memory = tuple(map(Array.of, recorded.before(record.before)))
                keep_aside(kernel, Launch(number, 0.0, [], setup=keeping.arguments_of(record.before), memory=memory))
            break
        before = recorded.values_before(recording.compiling, record.before)
        after = recorded.values_after(recording.compiling, record.before, record.after) if record.after else before
        values = [Value(name, Array.of(np.asarray(value)), None) for name, value in _scalars(recording, record.before)]
        for name, value in before.items():
            was, now = Array.of(value), Array.of(after[name])
            values.append(Value(str(name), was, None if was.blob.data == now.blob.data else now))
            used += len(was.blob.data) * (1 if values[-1].after is None else 2)
        results = returned([np.asarray(value) for value in record.after.returns]) if record.after else {}
        values += [Value(name, None, Array.of(value)) for name, value in results.items()]
        seconds, printed = (record.after.seconds, recorded.printed(record.after)) if record.after else (0.0, "")
        kernel.launches.append(Launch(number, seconds, values, printed, keeping.arguments_of(record.before)))
        if keeping.needs_bytes(recording.compiling):
            kernel.launches[-1].memory = tuple(map(Array.of, recorded.before(record.before)))
            used += size
    kernel.launches.sort(key=lambda launch: launch.number)
    return used


def _scalars(recording: Recording, launch: Launching) -> Iterator[tuple[str, int | float]]:
    for (argument, *path), value in sorted(launch.scalars.items()):
        is_number = argument in recording.compiling.parameters and (argument, False) not in launch.arrays
        if is_number and -(1 << 63) <= value < 1 << 64:
            yield recording.compiling.parameters[argument].name + (str(path) if path else ""), value

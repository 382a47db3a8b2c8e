"""What a trace keeps so that a kernel can be run again, and the executor that is made from that."""

import dataclasses
from collections.abc import Sequence
from typing import Final

import numpy as np
from msgspec import Struct

from qdlab.compilers.python.sources import Sources
from qdlab.compilers.quadrants.contents import Bytes, Contents
from qdlab.compilers.quadrants.messages import ArrayArgument, Launching, Segment, Span
from qdlab.compilers.quadrants.operators import Operators
from qdlab.compilers.quadrants.recording import Record, Recording
from qdlab.compilers.quadrants.steps import LANGUAGE, Steps
from qdlab.errors import QdlabError
from qdlab.execute import recorded
from qdlab.languages.quadrants.kernel import Compiling
from qdlab.languages.quadrants.lower.lowering import outermost
from qdlab.run.cpu import layout
from qdlab.trace import Kernel, Launch, Trace

_ALIGNMENT: Final = 64


class Setup(Struct):
    """`Kernel.setup`."""

    compiling: Compiling
    steps: list[int]
    """Those that can be executed."""
    serial_loops: list[int]
    levels: dict[int, int]
    """The `graph.do_while` loop that the source put each outermost statement in."""
    replaced: str = ""
    """The name of the step that an edit stands for."""


class _Arguments(Struct):
    """`Launch.setup`."""

    scalars: list[tuple[tuple[int, ...], str]]
    """As text, since JSON has no infinity."""
    arrays: list[tuple[tuple[int, bool], ArrayArgument]]
    segments: list[Segment]
    addresses: dict[int, int]
    resume: int


def setup_of(recording: Recording, steps: Sequence[int]) -> str:
    levels: dict[int, int] = {}
    for step in recording.kernel.steps if recording.compiling.loops else ():
        for op in outermost(step.ops) if step.language == LANGUAGE and step.changes else ():
            if (level := recording.steps.level_written_at(op.id)) is not None:
                levels[op.id] = level
    compiling = dataclasses.replace(recording.compiling, folder="")
    return recorded.encoded(Setup(compiling, list(steps), sorted(recording.steps.serial_loops), levels))


def arguments_of(launch: Launching) -> str:
    arguments = _Arguments(
        scalars=[(path, repr(value)) for path, value in launch.scalars.items()],
        arrays=[(key, array._replace(address=0)) for key, array in launch.arrays.items()],
        segments=[each._replace(contents=Span(0, each.contents.size)) for each in launch.segments],
        addresses=launch.addresses,
        resume=launch.resume,
    )
    return recorded.encoded(arguments)


def needs_bytes(compiling: Compiling) -> bool:
    """Whether the values of its arrays and fields leave some of a launch's memory unsaid."""
    return not compiling.is_dense or any(parameter.is_builder for parameter in compiling.parameters.values())


class _KeptSteps(Steps):
    levels: dict[int, int]

    def level_written_at(self, op: int) -> int | None:
        return self.levels.get(op)


def _number(text: str) -> int | float:
    return int(text) if text.removeprefix("-").isdecimal() else text == "True" if text.istitle() else float(text)


def _launching(launch: Launch, kernel: Kernel, start: int) -> Launching:
    """Its segments follow each other from `start` on."""
    arguments = recorded.decoded(launch.setup, _Arguments, kernel)
    launching = Launching(0, launch.number, addresses=arguments.addresses, resume=arguments.resume)
    launching.scalars = {path: _number(text) for path, text in arguments.scalars}
    launching.arrays = dict(arguments.arrays)
    for segment in arguments.segments:
        launching.segments.append(segment._replace(contents=Span(start, size := segment.contents.size)))
        start += size + -size % _ALIGNMENT
    return launching


def _fill(memory: Bytes, compiling: Compiling, launching: Launching, launch: Launch) -> None:
    segments = [memory[offset : offset + size] for _, _, (offset, size) in launching.segments]
    if launch.memory or needs_bytes(compiling):
        for segment, kept in zip(segments, launch.memory, strict=True):
            segment[:] = kept.numpy()
        return
    given = {value.name: value.before for value in launch.values if value.before}
    for name, addresses in Contents(compiling, launching, segments).addresses(memory.ctypes.data).items():
        values = given[name].numpy()
        at_every_byte = np.ndarray((len(memory) - values.itemsize + 1,), values.dtype, memory.data, strides=(1,))
        at_every_byte[addresses] = values


def recording_of(trace: Trace, kernel: Kernel, setup: Setup, launches: Sequence[Launch]) -> tuple[Recording, Bytes]:
    """With no real run. Also gives the bytes that its launches point into."""
    sources = Sources(trace.sources, "")
    sources.texts = dict(trace.sources)
    operators = Operators(sources)
    recording = Recording(setup.compiling, sources, operators, kernel.label, trace.main)
    recording.kernel, recording.compiled = kernel, True
    recording.steps = steps = _KeptSteps(setup.compiling, sources, operators)
    steps.steps, steps.serial_loops, steps.levels = kernel.steps, set(setup.serial_loops), setup.levels
    end = 0
    try:
        for launch in launches:
            recording.records[launch.number] = Record(launching := _launching(launch, kernel, end))
            end = max([end, *(sum(each.contents) for each in launching.segments)])
            end += -end % _ALIGNMENT
        if not 0 <= end < layout.MEMORY_LIMIT:
            raise ValueError
        memory = np.zeros(end + _ALIGNMENT, np.uint8)
        for launch in launches:
            _fill(memory, setup.compiling, recording.records[launch.number].before, launch)
    except (ValueError, LookupError):
        raise QdlabError(f"The trace is damaged: the launches of `{kernel.label}` do not fit its arguments.") from None
    return recording, memory

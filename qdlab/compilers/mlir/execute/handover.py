"""Our side of a launch that lowered host code hands over: take it out of the arena, and put the results back."""

from collections.abc import Iterator

from qdlab.compilers.mlir.arena import Handover, Lowered, Word
from qdlab.compilers.mlir.execute.memory import Memory
from qdlab.compilers.mlir.types import Type, bytes_of
from qdlab.run.launch import Device, Launch, Link, Region


def attend(memory: Memory, code: Lowered, device: Device) -> None:
    """Carry out the launch that the code is waiting for, if there is one."""
    if not (site := int(memory.words[Word.WAITING])):
        return
    handover = code.handovers[site]
    launch, extents = _launch(memory, handover)
    if min(*launch.grid, *launch.block) > 0:
        result = device(launch)
        for (start, _), region in zip(extents, result.buffers, strict=True):
            memory.overwrite(start, region.data)
        memory.print(handover.character, result.printed)
    memory.words[Word.WAITING] = 0


def _launch(memory: Memory, handover: Handover) -> tuple[Launch, list[tuple[int, int]]]:
    count = sum(len(each.lanes) for each in handover.parameters)
    x, y, z, width, height, depth, shared, *lanes = memory.lanes[: 7 + count].tolist()
    words, parameters = iter(lanes), list[Region]()
    extents: dict[tuple[int, int], int] = {}
    for shaped in handover.parameters:
        data, links = bytearray(shaped.size), list[Link]()
        for (kind, place, _), is_pointer, word in zip(shaped.cells(), _pointers(shaped), words, strict=False):
            data[place : place + bytes_of(kind)] = (word % (1 << 64)).to_bytes(8, "little")[: bytes_of(kind)]
            if is_pointer and word:
                known = (extent for extent in extents if extent[0] <= word <= extent[1])
                extent = next(known, None) or memory.allocation_around(word)
                links.append(Link(place, extents.setdefault(extent, len(extents)), word - extent[0]))
        parameters.append(Region(bytes(data), tuple(links)))
    buffers = [Region(memory.bytes_between(*extent)) for extent in extents]
    return Launch(handover.kernel, (x, y, z), (width, height, depth), shared, parameters, buffers), list(extents)


def _pointers(shaped: Type) -> Iterator[bool]:
    """For each lane, whether it is an address."""
    if shaped.family == "aggregate":
        for member in shaped.members:
            yield from _pointers(member)
    else:
        yield from [shaped.element.text.startswith("!llvm.ptr")] * len(shaped.lanes)

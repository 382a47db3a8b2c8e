"""Find all the machine's objects that a launch can reach, by following the pointers in them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from qdlab.run.cpu import layout
from qdlab.run.launch import Link, Region


def gather(
    parameters: Sequence[bytes], variables: Mapping[int, str], read: Callable[[int], bytes | None]
) -> tuple[list[Region], dict[int, Region]]:
    """Gives the parameters, and the buffers by their objects' numbers. `read` gives None for a dead object."""
    contents = {number: read(number) or b"" for number in variables}
    places = {number: at for at, number in enumerate(contents)}
    waiting = list(contents)

    def linked(data: bytes, symbol: str = "") -> Region:
        words, links = np.frombuffer(data, np.uint64, len(data) // 8), list[Link]()
        for at in np.flatnonzero(words >> np.uint64(60) == layout.TAG >> 60).tolist():
            number, offset = layout.locate(int(words[at]))
            if not number or not 0 <= offset < 1 << 31:
                continue
            target = contents[number] if number in contents else read(number)
            if target is not None and offset <= len(target):
                if number not in contents:
                    contents[number], places[number] = target, len(places)
                    waiting.append(number)
                links.append(Link(8 * at, places[number], offset))
        return Region(data, tuple(links), symbol)

    given = [linked(data) for data in parameters]
    return given, {number: linked(contents[number], variables.get(number, "")) for number in waiting}

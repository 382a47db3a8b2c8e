"""One log may hold several compilations. Taking two for one would blame the first pass of the second."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from qdlab.compilers.logs.headings import Dump


def of(dumps: Sequence[Dump]) -> Iterator[list[Dump]]:
    for _, group in groupby((dump for dump in dumps if dump.language != "machine"), lambda dump: dump.language):
        for run in _by_origin(list(group)):
            yield from _by_repeats(run)


def _by_origin(dumps: list[Dump]) -> Iterator[list[Dump]]:
    start, origin = 0, b""
    for at, dump in enumerate(dumps):
        if at and (dump.when == "start" or (origin and dump.origin and dump.origin != origin)):
            yield dumps[start:at]
            start = at
        origin = dump.origin or origin
    yield dumps[start:]


def _by_repeats(dumps: list[Dump]) -> Iterator[list[Dump]]:
    """As under `--split-input-file`: the passes on the first dump's unit are one sequence, several times over."""
    places = [at for at, dump in enumerate(dumps) if dump.units in ((), dumps[0].units)]
    names = [(dumps[at].when, dumps[at].name, dumps[at].units) for at in places]
    periods = (size for size in range(1, len(names) // 2 + 1) if not len(names) % size)
    period = next((size for size in periods if names[size:] == names[:-size]), len(names))
    is_bracketed = dumps[0].when == "before" and any(dump.when == "after" for dump in dumps[:period])
    if period == (2 if is_bracketed else 1):  # one pass was picked out of many
        period = len(names)
    for start, end in pairwise([*places[::period], len(dumps)]):
        yield dumps[start:end]

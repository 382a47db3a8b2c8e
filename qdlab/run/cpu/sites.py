"""The places in lowered code that can report something, and what they report."""

from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple

from qdlab.errors import CannotRun
from qdlab.run.cpu import layout

NOWHERE: Final = -1
Cause = Literal[
    "undefined",
    "memory",
    "precondition",
    "assertion",
    "race",
    "endless",
    "limit",
    "poison",
    "tracked",
    "undef",
    "filler",
]
"""`memory` and `precondition` are undefined behaviour that other arguments might well have avoided. `limit` is qdlab's
own. The last four are undefined values: one that an operation computed; the same, where the run can tell exactly what
it reaches; one that nothing ever gave; and the lanes or fields of a value that is being put together."""


class Site(NamedTuple):
    row: int
    """Of the operation in its step, from 0."""
    cause: Cause = "undef"
    text: str = ""
    """What the program does there. `{at}` stands for the place, and `{0}` and `{1}` for the details of a stop."""


class Trap(NamedTuple):
    """Something that a run met."""

    cause: Cause
    text: str
    """`{at}` stands for the place of `row`, and `{other}` for that of `other`."""
    row: int = NOWHERE
    other: int = NOWHERE
    details: tuple[int, int] = (0, 0)
    """Such as an index and a size."""


class Origin(NamedTuple):
    """Of an undefined value."""

    site: int
    is_in_flight: bool
    is_partly_written: bool
    thread: int
    """-1 outside a kernel."""
    block: int

    @classmethod
    def of(cls, word: int) -> "Origin":
        block, rest = divmod(word, 1 << layout.BLOCK_SHIFT)
        return cls(
            site=word % layout.MOST_SITES,
            is_in_flight=bool(word & layout.IN_FLIGHT),
            is_partly_written=bool(word & layout.PARTLY_WRITTEN),
            thread=(rest >> layout.THREAD_SHIFT) - 1,
            block=block,
        )


@dataclass
class Sites:
    listed: list[Site] = field(default_factory=lambda: [Site(NOWHERE)])
    _numbers: dict[Site, int] = field(default_factory=dict[Site, int])

    def number(self, site: Site) -> int:
        if site not in self._numbers:
            if len(self.listed) == layout.MOST_SITES:
                raise CannotRun("the module is too large")
            self._numbers[site] = len(self.listed)
            self.listed.append(site)
        return self._numbers[site]

"""What the sandbox is given, and what it gives back. `sandbox.ll` is the other side of these conventions.

A pointer is not an address. It holds an object's number and an offset, so that an access is checked against the very
object that the pointer came from, however far it strays.
"""

from dataclasses import dataclass, field
from typing import Final, NamedTuple

TAG: Final = 7 << 60
MOST_OBJECTS: Final = 1 << 20
MOST_ARGUMENTS: Final = 256
SHARED_BYTES: Final = 48 << 10
ENTRY: Final = "qd.entry"
DECLARATIONS: Final = """
declare i64 @qd.enter(i64)
declare void @qd.leave(i64)
declare void @qd.tick(i64)
declare void @qd.require(i1, i64)
declare i64 @qd.poison(i1, i64)
declare float @qd.jitter.float(float)
declare double @qd.jitter.double(double)
declare ptr @qd.read(ptr, i64, i64)
declare ptr @qd.write(ptr, i64, i64)
declare void @qd.copy(ptr, ptr, i64, i64)
declare void @qd.fill(ptr, i64, i64, i64)
declare ptr @qd.alloca(i64, i64)
declare ptr @qd.malloc(i64, i64)
declare ptr @qd.calloc(i64, i64, i64)
declare ptr @qd.realloc(i64, i64, i64)
declare void @qd.free(i64, i64)
declare i32 @qd.register(i64)
declare void @qd.put(i64, i64)
declare i64 @qd.serve(i64)
"""


def address(number: int) -> int:
    return TAG | number << 40 | 1 << 39


def located(pointer: int) -> tuple[int, int]:
    """The object's number, which is 0 for a wild pointer, and the offset."""
    number = (pointer - TAG) >> 40
    return number if 0 < number < MOST_OBJECTS else 0, (pointer & (1 << 40) - 1) - (1 << 39)


def register(name: str, axis: str) -> int:
    return 3 * ("tid", "ntid", "ctaid", "nctaid").index(name) + "xyz".index(axis)


class Site(NamedTuple):
    """A place in the code that may stop the run or call on Python."""

    line: int
    kind: str
    text: str


class Variable(NamedTuple):
    """A global. Its object's number is its place in `Image.variables`, from 1."""

    name: str
    side: str
    size: int
    symbol: str
    """Holds its first value. Empty if that is zero."""
    is_constant: bool
    is_shared: bool
    is_copied: bool
    is_known: bool


class Passed(NamedTuple):
    """Where the host leaves one argument of a launch."""

    symbol: str
    size: int
    copied: int
    """For a `byval` parameter, how many bytes it stands for."""


@dataclass
class Image:
    modules: list[str] = field(default_factory=list[str])
    sites: list[Site] = field(default_factory=list[Site])
    variables: list[Variable] = field(default_factory=list[Variable])
    threads: dict[str, list[Passed]] = field(default_factory=dict[str, list[Passed]])
    """By the symbol of each function that calls a kernel with the arguments of a launch."""

    @property
    def has_waits(self) -> bool:
        return any(site.kind in ("barrier", "shuffle") for site in self.sites)


class Request(NamedTuple):
    buffers: list[tuple[str, bytes]]
    """Named objects. The entry function is given their pointers, as its own arguments are: through `input`."""
    words: list[int]
    """The arguments. Where `pointers` has its place, a word is an index into `buffers`."""
    pointers: list[int]
    most_work: int
    kernel: str = ""
    """If the entry is a kernel, its name: start-up ends where the host would launch it."""
    grid: tuple[int, int, int] = (1, 1, 1)
    block: tuple[int, int, int] = (1, 1, 1)
    order: int = 0
    junk: int = 0
    only: int = -1
    """The one site whose undefined values are junk. -1 for all."""
    jitter: int = 0
    seed: int = 0
    watches_races: bool = False
    """Stop at an update that a GPU could lose. Atomic instructions would look like such updates."""
    wait_cost: int = 0
    """The work that a thread's wait for others counts as."""
    hands_over: bool = False
    """Give each launch to the caller, in place of running its threads."""


class Snapshot(NamedTuple):
    """What one argument of a launch points to, afterwards."""

    launch: int
    kernel: str
    argument: int
    type: str
    data: bytes


@dataclass
class Report:
    stop: Site | None = None
    """Why it did not end. The text has `{at}` where the line belongs."""
    work: int = 0
    printed: str = ""
    results: list[int] = field(default_factory=list[int])
    buffers: list[bytes] = field(default_factory=list[bytes])
    undefined: list[int] = field(default_factory=list[int])
    """The sites that gave an undefined value."""
    launches: int = 0
    shapes: dict[str, tuple[tuple[int, int, int], ...]] = field(
        default_factory=dict[str, tuple[tuple[int, int, int], ...]]
    )
    """The grid and the block of each kernel's first launch."""
    snapshots: list[Snapshot] = field(default_factory=list[Snapshot])
    stale: dict[str, tuple[bytes, bytes]] = field(default_factory=dict[str, tuple[bytes, bytes]])
    """The host's and the device's value of each global that a kernel read while they differed."""

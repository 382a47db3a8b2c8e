"""The block of memory that lowered code shares with us: control words, then tables, the heap and its shadow."""

from collections.abc import Mapping
from enum import IntEnum, auto
from typing import Final, Literal, NamedTuple

from qdlab.compilers.mlir.types import Type


class Word(IntEnum):
    """The 64-bit words at the start."""

    STOP = 0
    SITE = auto()
    FIRST_DETAIL = auto()
    SECOND_DETAIL = auto()
    WORK = auto()
    MOST_WORK = auto()
    ORDER = auto()
    JUNK = auto()
    JUNK_CONTINUED = auto()
    FOCUS = auto()  # if not 0, the only site that gives junk
    JITTER = auto()
    RANDOM = auto()
    TOP = auto()
    PRINTED = auto()
    RACE = auto()
    FORKS = auto()
    CALLS = auto()
    WAITING = auto()  # the site of a launch that has been handed over
    GRID = auto()  # block, thread, grid size and block size, each as x, y and z; then dynamic shared memory
    SCRATCH = GRID + 14
    CLOCK = SCRATCH + 4  # never reset, so that stamps from earlier runs are simply old
    BASE = auto()  # the arena's address in the process that runs the code


class Stop(IntEnum):
    FINISHED = 0
    AT_SITE = auto()
    READ_OUTSIDE = auto()
    WRITE_OUTSIDE = auto()
    USE_AFTER_FREE = auto()
    BAD_FREE = auto()
    ENDLESS = auto()
    OUT_OF_MEMORY = auto()
    TOO_DEEP = auto()
    TOO_MUCH_OUTPUT = auto()


class State(IntEnum):
    """What the shadow says about a byte of the heap."""

    NOTHING = 0
    SET = auto()
    UNSET = auto()
    FREED = auto()


class Owner(IntEnum):
    """Kept with an allocation's size, in the gap before it."""

    OTHER = 0
    HEAP = auto()
    STACK = auto()


JUMP_BUFFER: Final = 1 << 10
FORK_STACK: Final = 2 << 10
MOST_FORKS: Final = 384
TOUCHED_SITES: Final = 8 << 10
"""A byte for each site, set when it gave an undefined value."""
MOST_SITES: Final = 1 << 18
LANES: Final = TOUCHED_SITES + MOST_SITES
"""The entry function's arguments, and then its results, a word to each lane."""
MOST_LANES: Final = 1 << 15
STAMPS: Final = 1 << 20
"""A direct-mapped table of address, last writer, a reader and the overwritten value, which finds races."""
STAMP_COUNT: Final = 1 << 16
OUTPUT: Final = STAMPS + STAMP_COUNT * 32
"""What was printed, as pairs of words: the site and the bits."""
MOST_PRINTED: Final = 1 << 21
HEAP: Final = OUTPUT + MOST_PRINTED * 16
HEAP_SIZE: Final = 1 << 30
SHADOW: Final = HEAP + HEAP_SIZE
SIZE: Final = SHADOW + HEAP_SIZE
GAP: Final = 64
"""The least distance between allocations, and their least alignment."""

SiteKind = Literal[
    "undefined", "assertion", "poison", "access", "text", "string", "number", "memref", "format", "launch"
]


class Site(NamedTuple):
    """A place in lowered code that can report something."""

    line: int
    """Of the step's text, from 1."""
    kind: SiteKind
    text: str
    """For a fault, a sentence with `{at}` for the place and `{0}` and `{1}` for details. Else what is printed."""


class Request(NamedTuple):
    entry: str
    name: str
    """For the LLVM function that runs the entry."""
    jitter: bool
    as_written: bool
    """Whether this is the user's own program, which is held to the letter of the language."""
    hands_over: bool = False
    """Whether launches are left to a device outside the lowered code."""
    loose_library: bool = False
    """Whether jitter also moves the exact results of math functions, as a GPU's may."""


class Handover(NamedTuple):
    """A launch that waits for a device. The lanes hold its grid, block and shared bytes, and then its arguments."""

    kernel: str
    parameters: list[Type]
    character: int
    """The site by which what the kernel prints joins the host's output."""


class Lowered(NamedTuple):
    module: str
    sites: list[Site]
    parameters: list[Type]
    results: list[Type]
    unobserved: frozenset[int]
    """The memref parameters that the program lets bufferization overwrite."""
    handovers: Mapping[int, Handover]
    """By their sites."""

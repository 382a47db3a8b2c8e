"""The journal's part of the block."""

from collections.abc import Sequence
from enum import IntEnum, IntFlag, auto
from typing import Final

from qdlab.run.cpu import layout
from qdlab.run.cpu.builder import bits_of
from qdlab.run.cpu.layout import FLOATS, Record


class Head(IntEnum):
    """The journal's variables."""

    CLOCK = 0  # it is never set back, so that no state needs clearing
    STARTED = auto()
    PATIENCE = auto()  # how many more events there may be
    LOGGED = auto()
    WRITTEN = auto()
    LOW = auto()  # writes are noted from this address up to the next
    HIGH = auto()
    LAST_ENTRY = auto()  # the run halts after this entry, this write, or an undefined value of this line
    LAST_WRITE = auto()
    SUSPECT = auto()
    UNDEFINED_SEEN = auto()
    LATEST = auto()  # the address of the walker that had the last event
    PENDING_AXES = auto()
    PATH_LENGTH = auto()


class Halt(IntEnum):
    """The first detail of a stop at a breakpoint."""

    ARRIVED = 1
    IMPATIENT = auto()
    RECURSION = auto()


class Mark(IntFlag):
    """Of a line. Above them, its word has the scope that it lies in, and then the one that it opens."""

    KNOWN = auto()
    HEADS = auto()  # it comes first in each turn of a loop that is made of jumps
    RETURNS = auto()


SCOPE_SHIFT, OPENS_SHIFT = 16, 32


class Choose(IntEnum):
    """Which turn of a scope is in focus."""

    BY_PATH = 0  # the first whose indices are the path's next ones, as far as there are any
    BY_NUMBER = auto()
    BY_SERIAL = auto()
    BY_INDICES = auto()  # as `folded`
    EVERY = auto()


class Shape(IntEnum):
    """Of a scope. A function has two, in a row: one for its calls or launches, and in that one for its threads."""

    LOOP = 0
    REGION = auto()  # it is gone through for each element of something, and need have no index
    CALLS = auto()
    THREADS = auto()
    CHUNKS = auto()  # its turns share out those of the next scope, and are in focus until one of those has been


class Scope(IntEnum):
    """The words of a scope's row."""

    PARENT = 0
    SHAPE = auto()
    CHOOSE = auto()
    WANTED = auto()
    SERIAL = auto()  # its turns so far
    COUNT = auto()  # those of them that lay in a turn in focus
    AXES = auto()
    IS_TAKEN = auto()
    LAUNCH = auto()
    DIGITS = auto()  # how many indices its index, or its number if it has several, stands for; then their words


class State(IntEnum):
    """The words that describe a scope's latest turn in one thread."""

    STAMP = 0
    PARENT = auto()  # the address of the state around it
    PARENT_STAMP = auto()
    SCOPE = auto()
    NUMBER = auto()
    SERIAL = auto()
    IN_FOCUS = auto()
    USED = auto()  # how many indices there are down to here
    HASH = auto()  # of the numbers down to here
    AXES = auto()
    INDICES = auto()


class Walker(IntEnum):
    """The words that describe the host, or one thread of the running block."""

    BORN = 0
    KEY = auto()  # its launch and its block
    IS_NEW = auto()
    CURRENT = auto()  # the address of a state, like the next
    PLACE = auto()
    LINE = auto()
    TAKEN = auto()  # the key of that line's first operand, if it has a value


class Entry(IntEnum):
    """What an entry of the log is."""

    REACHED = 0
    TURNED = auto()
    GIVES = auto()
    TAKES = auto()
    CARRIES = auto()  # into a turn of the scope that the line opens


class Write(IntEnum):
    """The words that describe one write, of at most eight bytes."""

    LINE = 0
    ADDRESS = auto()
    SIZE = auto()
    BITS = auto()
    HASH = auto()
    TAKEN = auto()  # as the walker has it


MOST_SCOPES: Final = 1 << 12
MOST_AXES: Final = 12
MOST_DIGITS: Final = 7
MOST_PATH: Final = 64
MOST_ENTRIES: Final = 1 << 20
MOST_WRITES: Final = 1 << 21
"""The log and the writes are rings of these sizes."""
MOST_ELEMENTS: Final = 1 << 16
"""Of a tensor whose value is noted."""
PRINTS: Final = 1 << 62
"""Printing is noted as a write from here on, with an address for each record."""
FOLD: Final = 0x9E3779B97F4A7C15
ROW: Final = 256
"""The bytes of a state, and of a scope's row. That is followed by the state of the turn that was taken."""

HEAD: Final = layout.JOURNAL
PENDING: Final = HEAD + 1024
PATH: Final = PENDING + 1024
WALKERS: Final = HEAD + 4096
SCOPES: Final = WALKERS + ROW * (layout.MOST_THREADS + 16)
LINES: Final = SCOPES + 2 * ROW * MOST_SCOPES
LOG: Final = LINES + 8 * layout.MOST_SITES
WRITES: Final = LOG + 16 * MOST_ENTRIES
STATES: Final = WRITES + 8 * len(Write) * MOST_WRITES
assert STATES + ROW * MOST_SCOPES * (layout.MOST_THREADS + 1) <= layout.JOURNAL + layout.JOURNAL_SIZE

# An entry is a key and a word. From the top, the key has the line, the value's place among the line's, the width of
# its scalars, their `Record`, and the `Entry`. The extents of a value come before its scalars, as `Record.LAYOUT`.
LINE_SHIFT, PLACE_SHIFT, WIDTH_SHIFT, RECORD_SHIFT = 32, 16, 8, 4


def key(line: int, entry: Entry, place: int, kind: str, *, unsigned: bool = False) -> int:
    """For the scalars of a value. `kind` is spelled as in `builder`."""
    record = FLOATS.get(kind, Record.UNSIGNED if unsigned else Record.SIGNED)
    return line << LINE_SHIFT | place << PLACE_SHIFT | bits_of(kind) << WIDTH_SHIFT | record << RECORD_SHIFT | entry


def folded(indices: Sequence[int]) -> int:
    """As one signed word."""
    total = 0
    for index in indices:
        total = total * FOLD + index
    return (total + (1 << 63)) % (1 << 64) - (1 << 63)


def extent_key(line: int, entry: Entry, place: int) -> int:
    return line << LINE_SHIFT | place << PLACE_SHIFT | Record.LAYOUT << RECORD_SHIFT | entry

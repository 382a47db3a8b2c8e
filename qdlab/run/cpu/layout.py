"""The block of memory that the runtime shares with us. Its pages cost nothing until they are touched."""

from enum import IntEnum, IntFlag, auto
from typing import Final


class Word(IntEnum):
    """The runtime's variables. While it is not running, they are the words at the start of the block."""

    # Set before a run.
    FUEL = 0
    ORDER = auto()
    POISON = auto()
    FOCUS = auto()
    JITTER = auto()
    RANDOM = auto()
    WATCHES_RACES = auto()
    STOPS_AT_RACE = auto()  # 1: even at a read; -1: not even where two writes differ
    STALE = auto()  # if not 0, how far after each byte its previous value is kept
    SUSPECT_SLOT = auto()  # the stamp of a race's first access, which a second run then describes
    SUSPECT_STAMP = auto()
    # Read after it.
    STOP = auto()
    SITE = auto()
    FIRST_DETAIL = auto()
    SECOND_DETAIL = auto()
    RACE_SLOT = auto()
    RACE_STAMP = auto()
    UNDEFINED_COUNT = auto()
    PRINTED = auto()
    LAUNCHES = auto()
    # Objects.
    HEAP_TOP = auto()
    HEAP_DIRTY = auto()  # from here on, the heap has never been written
    LIVE_BYTES = auto()
    LIVE_OBJECTS = auto()
    NEWEST = auto()
    ROWS = auto()  # no later row has been used in this run
    CAPACITY = auto()
    STACK_TOP = auto()
    SHARED_TOP = auto()
    # Control.
    BASE = auto()  # the address of the block in the process that runs
    ENTRY = auto()
    NEW_STACK = auto()
    DEPTH = auto()
    CALL_PATH = auto()  # a hash of the calls that are open
    STACK_LIMIT = auto()
    # Races.
    CLOCK = auto()
    NOW = auto()
    FORKS = auto()
    HORIZON = auto()
    ITERATION_START = auto()
    ACQUIRED = auto()
    FENCED = auto()
    WARP_START = auto()
    SWEEP = auto()
    HAS_WRITTEN = auto()
    # Threads.
    KERNEL = auto()
    THREAD = auto()  # its number in its block, or -1 on the host
    BLOCK = auto()
    BLOCK_SIZE = auto()
    STACKS = auto()
    VOTES = auto()
    SKIPPER = auto()
    POLLS = auto()
    POLLED = auto()  # a hash of the place that the latest poll read, and of what it found
    POLLER = auto()
    VAIN_POLLS = auto()
    IS_UNEVEN = auto()  # whether the block has met a named barrier or a spin


class Stop(IntEnum):
    FINISHED = 0
    PAUSED = auto()
    AT_SITE = auto()
    BAD_READ = auto()  # the details of these three are the pointer, and the size or the alignment
    BAD_WRITE = auto()
    MISALIGNED = auto()
    BAD_FREE = auto()
    OVERLAPPING_COPY = auto()
    RACE = auto()
    DIVERGENT_BARRIER = auto()  # the details of these three are a thread that waits elsewhere, and its site
    SKIPPED_BARRIER = auto()
    DEADLOCK = auto()
    STUCK_BARRIER = auto()
    OUTSIDE_MASK = auto()
    ENDLESS = auto()
    RECURSION = auto()
    OUT_OF_MEMORY = auto()
    OUT_OF_STACK = auto()
    OUT_OF_CLOCK = auto()
    TOO_MUCH_OUTPUT = auto()
    BAD_FORMAT = auto()
    NOT_IN_KERNEL = auto()
    ENDLESS_SPIN = auto()
    BLOCK_TOO_LARGE = auto()
    BREAKPOINT = auto()  # of a journal


class Field(IntEnum):
    """The words of an object's row."""

    DATA = 0
    SIZE = auto()
    KIND = auto()
    BELOW = auto()  # the next on its stack
    SHADOW = auto()  # the address of its cells, plus the logarithm of the bytes that each stands for
    BORN = auto()
    WRITER = auto()  # the last site to write it
    WAS_READ = auto()  # before any site wrote it


class Kind(IntEnum):
    """Of an object. It may be read from `OUT_OF_SCOPE` on, and written from `STATIC` on."""

    EXTERNAL = -1
    DEAD = 0
    OUT_OF_SCOPE = auto()
    CONSTANT = auto()
    STATIC = auto()
    STACK = auto()
    HEAP = auto()
    SHARED = auto()


class Manner(IntFlag):
    """Of an access."""

    PLAIN = 0
    ATOMIC = auto()
    UPDATE = auto()  # the reading half of an atomic update
    ACQUIRE = auto()
    RELEASE = auto()
    LENIENT = auto()  # what a read finds outside its object is merely undefined
    DISABLED = auto()  # a lane that its mask leaves out


ALIGNMENT_SHIFT: Final = 8
"""Above its flags, a manner holds the low bits that the pointer promises to have clear."""


def aligned(manner: int, alignment: int) -> int:
    return manner | (alignment - 1) << ALIGNMENT_SHIFT


class Witness(IntEnum):
    """The words that describe one of a race's two accesses. The index of each open parallel loop follows them."""

    ACCESS = 0  # 0 if there is none, and otherwise an `Access`
    SITE = auto()
    ADDRESS = auto()
    SIZE = auto()
    THREAD = auto()
    DEPTH = auto()


class Access(IntEnum):
    READ = 1
    WRITE = auto()
    ATOMIC_READ = auto()
    ATOMIC_WRITE = auto()


class Record(IntEnum):
    """What a pair of words in the output holds. A number that is only compared has `HIDDEN` added."""

    TEXT = 0
    DECOR = auto()  # a character that is shown and not compared, since lowering may rightly change it
    ARRAY = auto()  # a rank. The offset, sizes and strides follow as `LAYOUT`, and then the elements
    LAYOUT = auto()
    SIGNED = auto()
    UNSIGNED = auto()
    F16 = auto()
    BF16 = auto()
    F32 = auto()
    F64 = auto()


FLOATS: Final = {"f16": Record.F16, "bf16": Record.BF16, "float": Record.F32, "double": Record.F64}


HIDDEN: Final = 16

# A pointer is no address. It holds an object's number and an offset, so that an access is checked against the very
# object that the pointer came from, however far it strays.
TAG: Final = 7 << 60
OFFSET_BITS: Final = 36
ORIGIN: Final = 1 << (OFFSET_BITS - 1)
MOST_OBJECTS: Final = 1 << 24

MEMORY_LIMIT: Final = 1 << 31
DATA_LIMIT: Final = MEMORY_LIMIT // 2
"""For what qdlab itself fills in: a constant, or a set of made-up arguments."""
MOST_CALLS: Final = 100_000
MOST_FORKS: Final = 384
MOST_THREADS: Final = 1024
MOST_COPIES: Final = 1024
"""That one thread has in flight."""
MOST_SITES: Final = 1 << 24
PORTS: Final = 4
"""The keys under which one operation's values are observed: its first three operands', and then all the rest."""
IN_FLIGHT: Final = MOST_SITES
"""Added to the site of an undefined value that was read from the target of an asynchronous copy."""
PARTLY_WRITTEN: Final = 2 * MOST_SITES
"""And to that of one which was read together with bytes that were written."""
THREAD_SHIFT, BLOCK_SHIFT = 26, 37
"""Above that, the list of such sites has the thread plus one, and the block."""
MOST_WORDS: Final = 1 << 15
MOST_PRINTED: Final = 1 << 22
LAST_TIME: Final = (1 << 31) - 64
WARP: Final = 32
CELL: Final = 16
"""The bytes of shadow for one element."""
CONTEXT: Final = 512
"""Room for a `jmp_buf`."""
THREAD_STACK: Final = 1 << 20
HEAP_SIZE: Final = 1 << 33
JOURNAL_SIZE: Final = 1280 << 20
RELEASES_COUNT: Final = 1 << 12

_PAGE: Final = 1 << 12
FREE_LISTS: Final = _PAGE
"""By the logarithm of a block's size."""
EARLIER: Final = FREE_LISTS + _PAGE
LATER: Final = EARLIER + _PAGE
"""The two witnesses of a race."""
LANE_CLOCKS: Final = LATER + _PAGE
RELEASES: Final = LANE_CLOCKS + 8 * WARP * WARP
"""By a hash of an atomic's address, when it last released."""
REGISTERS: Final = RELEASES + 8 * RELEASES_COUNT
"""The x, y and z of the thread, the block's size, the block and the grid's size."""
ARRIVALS: Final = REGISTERS + _PAGE // 2
"""At each named barrier, of threads that did not wait."""
FRAMES: Final = REGISTERS + _PAGE
"""All that lies before these is cleared for each run."""
SCRATCH: Final = FRAMES + 4 * _PAGE
WARP_SCRATCH: Final = SCRATCH + 2 * _PAGE
WARP_SCRATCH_SIZE: Final = 6 * _PAGE
COPIES: Final = WARP_SCRATCH + 2 * WARP_SCRATCH_SIZE
THREAD_TABLE: Final = COPIES + 16 * MOST_COPIES * MOST_THREADS
CONTEXTS: Final = THREAD_TABLE + 128 * MOST_THREADS
WORDS: Final = CONTEXTS + CONTEXT * (MOST_THREADS + 8)
"""The entry's arguments and results, and what a pause hands over."""
UNDEFINED_FLAGS: Final = WORDS + 8 * MOST_WORDS
UNDEFINED_SITES: Final = UNDEFINED_FLAGS + MOST_SITES
DIGESTS: Final = UNDEFINED_SITES + 8 * MOST_SITES
OUTPUT: Final = DIGESTS + 16 * MOST_SITES
JOURNAL: Final = OUTPUT + 16 * MOST_PRINTED
HOST_STACK: Final = JOURNAL + JOURNAL_SIZE
HEAP: Final = HOST_STACK + (256 << 20)
"""A language that keeps its own addressing has all the memory from here on."""
MARKS: Final = HEAP + HEAP_SIZE
"""For each byte of the heap, 1 once it has been written, and 2 while an asynchronous copy is on its way there."""
PREVIOUS: Final = MARKS + HEAP_SIZE
ROWS: Final = PREVIOUS + HEAP_SIZE
THREAD_STACKS: Final = ROWS + 8 * len(Field) * MOST_OBJECTS
SIZE: Final = THREAD_STACKS + THREAD_STACK * (MOST_THREADS + 1)


def pointer_to(number: int) -> int:
    return TAG | number << OFFSET_BITS | ORIGIN


def locate(pointer: int) -> tuple[int, int]:
    """The object's number, which is 0 for a wild pointer, and the offset."""
    number = (pointer - TAG) >> OFFSET_BITS
    return number if 0 < number < MOST_OBJECTS else 0, pointer % (1 << OFFSET_BITS) - ORIGIN


def port(operation: int, operand: int = PORTS) -> int:
    return operation * PORTS + min(operand, PORTS - 1)

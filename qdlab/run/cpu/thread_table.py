"""What the scheduler knows of each thread of the block that is running."""

from enum import IntEnum, auto
from typing import Final

from qdlab.run.cpu import layout
from qdlab.run.cpu.builder import Int, Lane
from qdlab.run.cpu.layout import Word
from qdlab.run.cpu.routine import Body

PER_STACK: Final = (Word.STACK_TOP, Word.DEPTH, Word.CALL_PATH)
NAMED_BARRIERS: Final = 16


class State(IntEnum):
    NEW = 0
    READY = auto()
    IN_WARP = auto()
    AT_BARRIER = auto()
    AT_NAMED = auto()  # a barrier for a given number of threads
    PASSING = auto()  # it arrives at such a barrier, and does not wait
    SPINNING = auto()
    ENDED = auto()


class Slot(IntEnum):
    """The words of a thread's row."""

    STATE = 0
    SITE = auto()
    KEY = auto()  # the barrier's identity, or the mask; after a warp's operation, the lanes that took part
    POSTED = auto()
    FOR_WARP = auto()
    FOR_BLOCK = auto()  # what it posted, kept until all have read it
    STACK = auto()
    X = auto()
    Y = auto()
    Z = auto()
    ISSUED = auto()  # of its asynchronous copies
    COMPLETED = auto()
    GROUPS = auto()
    SCRATCH = auto()  # where in the warp's scratch memory it wrote last


class Thread:
    def __init__(self, c: Body, number: Lane) -> None:
        self._c, self._address = c, c.at(layout.THREAD_TABLE) + number * 128

    def __getitem__(self, slot: Slot) -> Lane:
        return self._c.get(self._address + 8 * slot)

    def __setitem__(self, slot: Slot, value: Int) -> None:
        self._c.put(self._address + 8 * slot, value)

    def is_in(self, state: State) -> Lane:
        return self[Slot.STATE].equals(state)


def register_place(c: Body, number: Int) -> Lane:
    return c.at(layout.REGISTERS) + c.constant(8) * number

"""Asynchronous copies, such as PTX's `cp.async`. One may complete at any time from its issue to its wait.

So both of those write the target, for the race detector, and between them it holds undefined bytes that differ from
the source's. A target that already holds the source's bytes is right at any time, and is left alone.
"""

from typing import Final

from qdlab.run.cpu import layout, objects
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.control import stop_if
from qdlab.run.cpu.layout import Manner, Stop, Word
from qdlab.run.cpu.routine import Body, routine
from qdlab.run.cpu.thread_table import Slot, Thread

_PIECE: Final = 4
"""A copy is queued in pieces of so many bytes, each as its target, and a word with its bits and its group."""


def _queued(c: Body, number: Lane) -> Lane:
    return c.at(layout.COPIES) + (c[Word.THREAD] * layout.MOST_COPIES + (number & (layout.MOST_COPIES - 1))) * 16


def _state(c: Body, address: Lane) -> tuple[Lane, Lane]:
    """A piece's bits and its marks."""
    return c.load("i32", address), c.load("i32", address + layout.HEAP_SIZE)


def _complete_oldest(c: Body, site: Lane, thread: Thread) -> None:
    """A target stays undefined while a later copy of other bits is on its way there."""
    piece = _queued(c, thread[Slot.COMPLETED])
    target, bits, size = c.get(piece), c.get(piece + 8), c.constant(_PIECE)
    held, marks = _state(c, objects.checked(c, site, target, size, writes=True)[1])
    is_overtaken = marks.equals(objects.IN_FLIGHT) & ~held.equals(~bits.resized("i32"))
    left = is_overtaken.select(objects.IN_FLIGHT, objects.WRITTEN)
    objects.store_marked(c, site, target, size, Manner.PLAIN, is_overtaken.select(held.word(), bits), left)
    thread[Slot.COMPLETED] += 1


@routine("i64 i64 i64 i64 i64", "noinline")
def issue_copy(c: Body, site: Lane, target: Lane, source: Lane, size: Lane, length: Lane) -> None:
    """Of `size` bytes. Those past the source's `length` are zeros."""
    stop_if(c, c[Word.THREAD] < 0, Stop.NOT_IN_KERNEL, site)
    thread = Thread(c, c[Word.THREAD])
    _, address = objects.checked(c, site, target, size, writes=True)
    objects.require_aligned(c, site, target, size)
    objects.require_aligned(c, site, source, length.equals(0).select(1, size))
    with c.repeat(size.op("udiv", _PIECE)) as turn:
        at, bits = turn * _PIECE, c.variable(0)
        with c.when(length > at):
            bits.set(objects.load(c, site, source + at, (length - at).smin(_PIECE), Manner.PLAIN))
        held, marks = _state(c, address + at)
        wanted = bits.get().resized("i32")
        is_there = held.equals(wanted) & marks.equals(objects.WRITTEN)
        is_coming = held.equals(~wanted) & marks.equals(objects.IN_FLIGHT)
        with c.when(~(is_there | is_coming)):
            objects.store_marked(c, site, target + at, c.constant(_PIECE), Manner.PLAIN, ~bits.get(), objects.IN_FLIGHT)
        with c.when((thread[Slot.ISSUED] - thread[Slot.COMPLETED]).equals(layout.MOST_COPIES)):
            _complete_oldest(c, site, thread)
        piece = _queued(c, thread[Slot.ISSUED])
        c.put(piece, target + at)
        c.put(piece + 8, bits.get() | thread[Slot.GROUPS] << 32)
        thread[Slot.ISSUED] += 1


@routine("i64")
def commit_copies(c: Body, site: Lane) -> None:
    stop_if(c, c[Word.THREAD] < 0, Stop.NOT_IN_KERNEL, site)
    Thread(c, c[Word.THREAD])[Slot.GROUPS] += 1


@routine("i64 i64", "noinline")
def await_copies(c: Body, site: Lane, pending: Lane) -> None:
    """Complete all the committed groups but the latest `pending`."""
    stop_if(c, c[Word.THREAD] < 0, Stop.NOT_IN_KERNEL, site)
    thread = Thread(c, c[Word.THREAD])
    with c.forever() as done:
        c.jump_if(thread[Slot.COMPLETED].equals(thread[Slot.ISSUED]), done)
        group = c.get(_queued(c, thread[Slot.COMPLETED]) + 8) >> 32
        c.jump_if(group + pending >= thread[Slot.GROUPS], done)
        _complete_oldest(c, site, thread)

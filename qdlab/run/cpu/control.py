"""Starting, pausing and stopping a run, and counting its work.

The entry runs on a stack of its own, and so does each GPU thread that waits. Leaving one is a `longjmp`, so a run can
stop or pause at any depth, and no native frame of ours ever lies under Python's.
"""

from typing import Final

from qdlab.run.cpu import layout
from qdlab.run.cpu.builder import Int, Lane
from qdlab.run.cpu.layout import Stop, Word
from qdlab.run.cpu.routine import Body, Routine, routine

OUTSIDE, PAUSED, SCHEDULER, FIRST_THREAD = range(4)
"""The numbers of contexts."""
STACK_MARGIN: Final = 64 << 10
"""For the runtime's own frames, and libc's."""


def _save(c: Body, context: Int) -> Lane:
    """True at first, and false when the context is switched back to."""
    return c.call("i32", "_setjmp", c.at(layout.CONTEXTS) + c.constant(layout.CONTEXT) * context).equals(0)


def restore(c: Body, context: Int) -> None:
    c.call("void", "_longjmp", c.at(layout.CONTEXTS) + c.constant(layout.CONTEXT) * context, c.constant(1, "i32"))
    c.leave("unreachable")


@routine("i64 i64", "noinline")
def switch(c: Body, here: Lane, there: Lane) -> None:
    with c.when(_save(c, here)):
        restore(c, there)


def start_on(c: Body, here: int, stack_top: Word, main: Routine) -> None:
    """Call `main`, which never returns, on another stack. Nothing of this frame is used once the stack has moved."""
    with c.when(_save(c, here)):
        c.call("void", "llvm.stackrestore.p0", c.pointer(c[stack_top]))
        main(c)
        c.leave("unreachable")


@routine("i64 i64 i64 i64", "noinline cold noreturn")
def stop(c: Body, reason: Lane, site: Lane, first: Lane, second: Lane) -> None:
    c[Word.STOP], c[Word.SITE] = reason, site
    c[Word.FIRST_DETAIL], c[Word.SECOND_DETAIL] = first, second
    restore(c, OUTSIDE)


def stop_if(c: Body, condition: Lane, reason: Int, site: Int, first: Int = 0, second: Int = 0) -> None:
    with c.when(condition):
        stop(c, reason, site, first, second)


@routine("", "noinline")
def _host_main(c: Body) -> None:
    c.do(f"call void {c.pointer(c[Word.ENTRY]).text}({c.pointer(c.at(layout.HEAP))})")
    stop(c, Stop.FINISHED, 0, 0, 0)


@routine("", "noinline")
def _start_host(c: Body) -> None:
    start_on(c, OUTSIDE, Word.NEW_STACK, _host_main)


@routine("i64 i64")
def run(c: Body, base: Lane, entry: Lane) -> None:
    """With no entry, go on from a pause. An entry takes the address of the heap."""
    c.do(f"store {base}, ptr @base")
    for word in Word:
        c[word] = c.get(base + 8 * word)
    with c.when(entry.equals(0)):
        switch(c, OUTSIDE, PAUSED)
    with c.when(~entry.equals(0)):
        c[Word.ENTRY], c[Word.NEW_STACK] = entry, c.at(layout.HEAP)
        c[Word.STACK_LIMIT] = c.at(layout.HOST_STACK + STACK_MARGIN)
        _start_host(c)
    for word in Word:
        c.put(base + 8 * word, c[word])


@routine("i64")
def pause(c: Body, site: Lane) -> None:
    """Let the host look at the words and the memory, and change them."""
    c[Word.STOP], c[Word.SITE] = Stop.PAUSED, site
    switch(c, PAUSED, OUTSIDE)


@routine("-> i64")
def words(c: Body) -> Lane:
    return c.at(layout.WORDS)


@routine("i64 i1 i64 i64")
def require(c: Body, site: Lane, holds: Lane, first: Lane, second: Lane) -> None:
    stop_if(c, ~holds, Stop.AT_SITE, site, first, second)


@routine("i64")
def tick(c: Body, site: Lane) -> None:
    stop_if(c, c[Word.FUEL] <= 0, Stop.ENDLESS, site)
    c[Word.FUEL] -= 1

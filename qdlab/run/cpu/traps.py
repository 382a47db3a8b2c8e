"""Say why a run stopped, and between whom a race is."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from qdlab.run.cpu import layout
from qdlab.run.cpu.layout import Access, Field, Kind, Stop, Witness, Word
from qdlab.run.cpu.machine import Machine
from qdlab.run.cpu.memory import TOO_LARGE, Memory
from qdlab.run.cpu.sites import NOWHERE, Cause, Origin, Site, Trap

LIMITS: Final = {
    Stop.OUT_OF_MEMORY: f"{TOO_LARGE}, or more than {layout.MOST_OBJECTS // 2:,} allocations,{{at}}",
    Stop.OUT_OF_STACK: "its calls or parallel loops nest too deeply{at}",
    Stop.OUT_OF_CLOCK: "it runs too many parallel iterations to check for races{at}",
    Stop.TOO_MUCH_OUTPUT: f"it prints more than {layout.MOST_PRINTED:,} characters and numbers{{at}}",
    Stop.BAD_FORMAT: "it prints{at} with a conversion that is not supported",
    Stop.NOT_IN_KERNEL: "it waits for threads outside a kernel, or launches one inside another,{at}",
    Stop.ENDLESS_SPIN: "it waits{at} for a value that never comes, since its blocks run one after another here",
}
_FAULTS: Final[dict[Stop, tuple[Cause, str]]] = {
    Stop.BAD_FREE: ("memory", "frees memory{at} that is not from the heap, or is already freed"),
    Stop.OVERLAPPING_COPY: ("memory", "copies between ranges that overlap{at}, which `memcpy` forbids"),
    Stop.RECURSION: ("endless", f"recurses more than {layout.MOST_CALLS:,} calls deep{{at}}"),
    Stop.BLOCK_TOO_LARGE: ("precondition", "launches{at} blocks of {0} threads, and CUDA allows 1024"),
    Stop.OUTSIDE_MASK: ("undefined", "has {thread} run the warp operation{at}, whose mask leaves it out"),
    Stop.STUCK_BARRIER: ("undefined", "deadlocks: {thread} waits{at} for {1} threads, and fewer come"),
    Stop.SKIPPED_BARRIER: ("undefined", "has a divergent barrier{at}: {thread} writes memory and ends without it"),
    Stop.DIVERGENT_BARRIER: (
        "undefined",
        "has a divergent barrier: some threads wait{at}, and {thread} waits at another{other}",
    ),
    Stop.DEADLOCK: ("undefined", "deadlocks: the warp operation{at} waits for {thread}, which waits{other}"),
}
PARTLY_WRITTEN: Final = "reads memory{at} of which a part was never written"
_TOO_EARLY: Final = "reads shared memory{at} before the `cp.async` that fills it is waited for"
VERBS: Final = {
    Access.READ: "reads",
    Access.WRITE: "writes",
    Access.ATOMIC_READ: "atomically reads",
    Access.ATOMIC_WRITE: "atomically updates",
}


class Party(NamedTuple):
    """One of a race's two accesses."""

    access: Access
    site: int
    address: int
    size: int
    thread: int
    """In its block, or -1 outside a kernel."""
    indices: list[int]
    """In each parallel loop around it, the outermost first."""

    @classmethod
    def at(cls, machine: Machine, place: int) -> "Party | None":
        access, site, address, size, thread, depth = machine.words(place, len(Witness)).tolist()
        indices = machine.words(place + 8 * len(Witness), depth).tolist()
        return cls(Access(access), site, address, size, thread, indices) if access else None

    @property
    def writes(self) -> bool:
        return self.access in (Access.WRITE, Access.ATOMIC_WRITE)


def race_between(first: str, earlier: Party, element: str, second: str, later: Party) -> str:
    """With `{other}` for the earlier access's place, and `{at}` for the later's."""
    what = "another value to it" if earlier.writes and later.access == Access.WRITE else "it"
    before = f"{first} {VERBS[earlier.access]} {element}{{other}}"
    return f"has a data race: {before}, and {second} {VERBS[later.access]} {what}{{at}}"


def placed(text: str, at: str, other: str) -> str:
    """Fill in the places of a trap's text."""
    return text.replace("{at}", at).replace("{other}", other)


def _thread(thread: int, block: int) -> str:
    return f"thread {thread} of block {block}"


def _in_thread(text: str, thread: int, block: int) -> str:
    return text if thread < 0 else text.replace("{at}", f"{{at}} ({_thread(thread, block)})", 1)


def undefined(site: Site, origin: Origin) -> Site:
    """The site, with all that is known of the undefined value that it gave."""
    unwritten = PARTLY_WRITTEN if origin.is_partly_written else "reads memory{at} that was never written"
    text = _TOO_EARLY if origin.is_in_flight else site.text or unwritten
    return site._replace(text=_in_thread(text, origin.thread, origin.block))


def names(earlier: Party, later: Party) -> tuple[str, str]:
    pairs = list(zip(earlier.indices, later.indices, strict=False))
    if min(earlier.thread, later.thread) >= 0 and earlier.indices[:-2] == later.indices[:-2]:
        first, second = (_thread(each.thread, each.indices[-2]) for each in (earlier, later))
        return first, second
    depth = next((at + 1 for at, (one, other) in enumerate(pairs) if one != other), len(pairs))
    first, second = (str(tuple(each.indices[:depth]) if depth > 1 else each.indices[0]) for each in (earlier, later))
    return f"iteration {first} of the parallel loop (counted from 0)", f"iteration {second}"


def _object(memory: Memory, number: int) -> str:
    if number in memory.names:
        return f"`{memory.names[number]}`"
    return "shared memory" if memory.row(number)[Field.KIND] == Kind.SHARED else "an allocation"


def race(memory: Memory, sites: Sequence[Site]) -> Trap | None:
    """The earlier access is known only in a run that was told to look out for it."""
    earlier, later = Party.at(memory.machine, layout.EARLIER), Party.at(memory.machine, layout.LATER)
    if later is None:
        return None
    number, offset = memory.holder(later.address)
    element = f"element {offset // later.size} of {_object(memory, number)}" if number else "an element"
    row, details = sites[later.site].row, (offset, later.thread)
    if earlier is None:
        text = f"has a data race: it {VERBS[later.access]} {element}{{at}}, which another thread uses"
        return Trap("race", text, row, details=details)
    first, second = names(earlier, later)
    return Trap("race", race_between(first, earlier, element, second, later), row, sites[earlier.site].row, details)


def _bad_access(memory: Memory, row: int, verb: str, pointer: int, count: int) -> Trap:
    number, offset = layout.locate(pointer)
    size, kind = memory.row(number)[[Field.SIZE, Field.KIND]].tolist()
    name = _object(memory, number)
    if kind == Kind.EXTERNAL:
        return Trap("limit", f"it {verb} {name}{{at}}, which another module defines", row)
    if not 0 < number <= memory.machine[Word.ROWS]:
        return Trap("memory", f"{verb} through a {'null' if 0 <= pointer < 4096 else 'wild'} pointer{{at}}", row)
    if kind == Kind.DEAD:
        return Trap("undefined", f"{verb} memory{{at}} that has been freed, or whose function has returned", row)
    if 0 <= offset <= size - count:
        constant = f"the constant {name}" if number in memory.names else "a constant"
        text = f"writes {constant}{{at}}" if kind == Kind.CONSTANT else "writes a variable{at} outside its lifetime"
        return Trap("undefined", text, row)
    if count and not offset % count and not size % count:
        text = f"{verb} out of bounds{{at}}: element {offset // count} of {name}, which has {size // count}"
    else:
        text = f"{verb} out of bounds{{at}}: {count} bytes at offset {offset} of {name}, which has {size}"
    return Trap("memory", text, row, details=(offset, size))


def reason_for(stop: Stop) -> tuple[Cause, str]:
    """For one that needs no look at the memory."""
    return ("limit", LIMITS[stop]) if stop in LIMITS else _FAULTS[stop]


def stopped(memory: Memory, sites: Sequence[Site], work: int) -> Trap | None:
    machine, trap = memory.machine, _stopped(memory, sites, work)
    if trap is None or trap.cause in ("race", "limit"):
        return trap
    return trap._replace(text=with_thread(machine, trap.text))


def with_thread(machine: Machine, text: str) -> str:
    """Name the thread that a stop is about, if there is one."""
    if "{thread}" in text:
        return text.replace("{thread}", _thread(machine[Word.FIRST_DETAIL], machine[Word.BLOCK]))
    return _in_thread(text, machine[Word.THREAD], machine[Word.BLOCK])


def _stopped(memory: Memory, sites: Sequence[Site], work: int) -> Trap | None:
    machine = memory.machine
    stop, site = Stop(machine[Word.STOP]), sites[machine[Word.SITE]]
    first, second = machine[Word.FIRST_DETAIL], machine[Word.SECOND_DETAIL]
    match stop:
        case Stop.FINISHED:
            return None
        case Stop.RACE:
            return race(memory, sites)
        case Stop.BAD_READ | Stop.BAD_WRITE:
            return _bad_access(memory, site.row, "reads" if stop == Stop.BAD_READ else "writes", first, second)
        case Stop.MISALIGNED:
            number, offset = layout.locate(first)
            text = (
                f"accesses offset {offset} of {_object(memory, number)}{{at}}, which is not aligned to {second} bytes"
            )
            return Trap("memory", text, site.row, details=(offset, second))
        case Stop.ENDLESS:
            return Trap("endless", f"is still running{{at}} after {work:,} loop iterations and calls", site.row)
        case _ if stop in LIMITS:
            return Trap("limit", LIMITS[stop], site.row)
        case _:
            cause, text = (site.cause, site.text) if stop == Stop.AT_SITE else _FAULTS[stop]
            other = sites[second].row if "{other}" in text and stop != Stop.AT_SITE else NOWHERE
            text = text.replace("{0}", str(first)).replace("{1}", str(second))
            return Trap(cause, text, site.row, other, (first, second))

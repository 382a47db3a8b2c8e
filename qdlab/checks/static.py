"""Checks that read the IR and run nothing, so they warn even when the recorded inputs do not show a fault."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import filterfalse, pairwise
from typing import NamedTuple

from qdlab.ir import diff, scopes
from qdlab.ir.model import NOWHERE, Listing, Op, Role, memory_of
from qdlab.trace import Kernel, Step

_Levels = Callable[[Step], Mapping[int, int]]


class Misuse(NamedTuple):
    """From this step on, for a while or to the last step, some operation uses a value that is not defined there."""

    step: Step
    op: Op
    lasts: bool


def misuses(steps: Sequence[Step]) -> Iterator[Misuse]:
    current: Misuse | None = None
    sound: set[Listing] = set()
    for step in steps:
        unseen = list(filterfalse(sound.__contains__, step.parts))
        sound.update(part for part in unseen if scopes.misuse(part) is None)
        op = next((part.ops[at] for part in unseen if (at := scopes.misuse(part)) is not None), None)
        if current and not op:
            yield current._replace(lasts=False)
        current = op and (current or Misuse(step, op, lasts=True))
    if current:
        yield current


class StaleLoad(NamedTuple):
    """A load that was in a host loop which writes its memory, and whose value now comes from outside that loop."""

    step: Step
    load: Op
    outside: Op
    memory: str


def stale_loads(kernel: Kernel, steps: Sequence[Step], levels: _Levels) -> Iterator[StaleLoad]:
    if not kernel.loops or not steps:
        return

    def around(level: int) -> set[int]:
        return {level} | around(kernel.loops[level].parent) if level >= 0 else set()

    by_id, placed = {op.id: op for op in steps[0].ops}, levels(steps[0])
    memories = {op.id: memory for op in by_id.values() if (memory := memory_of(op, by_id))}
    written = {
        (memory, loop)
        for identity, memory in memories.items()
        if by_id[identity].form.role & Role.WRITES
        for loop in around(placed.get(identity, -1))
    }
    # For each load, the loops in which it must stay.
    watched = {
        identity: (by_id[identity], loops)
        for identity, memory in memories.items()
        if by_id[identity].form.role & (Role.READS | Role.WRITES) == Role.READS
        and (loops := {loop for loop in around(placed.get(identity, -1)) if (memory, loop) in written})
    }
    current = {identity: identity for identity in watched}
    for before, step in pairwise(steps):
        if not current:
            return
        successors = diff.successors(diff.changes(before.parts, step.parts))
        by_id, placed = {op.id: op for op in step.ops}, levels(step)
        for original, identity in list(current.items()):
            load, loops = watched[original]
            now = by_id.get(successors.get(identity, identity))
            if now is None or not now.form.role & Role.READS or memory_of(now, by_id) != memories[original]:
                del current[original]
            elif not loops <= around(placed.get(now.id, NOWHERE)):
                del current[original]
                yield StaleLoad(step, load, now, memories[original])
            else:
                current[original] = now.id

"""Checks that read the IR and run nothing, so they warn even when the recorded inputs do not show a fault."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from qdlab.ir import diff
from qdlab.ir.model import NOWHERE, Listing, Op, Role, memory_of
from qdlab.trace import Kernel, Step

_Levels = Callable[[Step], Mapping[int, int]]


def misuse(listing: Listing) -> Op | None:
    """The first operation that uses a value which is defined later, out of its sight, or nowhere."""
    by_id = {op.id: op for op in listing.ops}
    if any(op.form.role & Role.LABEL for op in listing.ops):
        return None  # with basic blocks, the order of the lines says nothing, and the compiler's verifier is asked
    visible: set[int] = set()
    scopes: list[tuple[int, list[int]]] = []
    for op in listing.ops:
        if op.form.role & Role.DECOR:
            continue
        while scopes and scopes[-1][0] != op.parent:
            visible.difference_update(scopes.pop()[1])
        if op.form.role & Role.SECTION and scopes:  # what one region defines, the next cannot see
            visible.difference_update(scopes[-1][1])
        # A task may name a bound that it defines itself, and a jump names its loop or its mask.
        exempt = op.form.role & (Role.TASK | Role.BREAK | Role.CONTINUE)
        if not exempt and (op.form.role & Role.DANGLING or not visible.issuperset(op.operands)):
            unseen = [use for use in op.operands if use not in visible]
            if not unseen or any(use in by_id for use in unseen):
                return op
        visible.add(op.id)
        if scopes:
            scopes[-1][1].append(op.id)
        scopes.append((op.id, []))
    return None


def misuses(steps: Sequence[Step]) -> Iterator[tuple[Step, Op | None]]:
    known: dict[Listing, Op | None] = {}
    for step in steps:
        known = {part: known[part] if part in known else misuse(part) for part in step.parts}
        yield step, next((op for op in known.values() if op), None)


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

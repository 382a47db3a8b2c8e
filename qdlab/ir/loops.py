"""The natural loops of a region that is made of blocks and jumps.

An edge back to a block that the search is still inside closes a loop. The loop holds every block that reaches that
edge without passing its header. If the entry is among those, the loop has a second way in, and is none.
"""

from collections.abc import Sequence
from typing import NamedTuple

from qdlab.ir.model import Op, Role


class Loop(NamedTuple):
    header: list[Op]
    ops: list[Op]
    """All that lie in it, or in a loop inside it."""


def _blocks(ops: Sequence[Op], *, falls_through: bool) -> tuple[list[list[Op]], list[list[int]]]:
    """And the successors of each."""
    blocks: list[list[Op]] = [[]]
    for op in ops:
        follows_jump = falls_through and blocks[-1] and blocks[-1][-1].form.role & Role.JUMP
        if op.form.role & Role.LABEL or follows_jump:
            blocks.append([])
        blocks[-1].append(op)
    labels = {block[0].id: at for at, block in enumerate(blocks) if block and block[0].form.role & Role.LABEL}
    successors: list[list[int]] = []
    for at, block in enumerate(blocks):
        # The cases of an LLVM `switch` are lines of their own, and a phi or a label may name blocks too.
        leaving = [op for op in block if op.form.kind not in ("phi", "label")]
        found = [labels[use] for op in leaving for use in op.operands if use in labels]
        jumps = [op.form.role for op in block if op.form.role & (Role.JUMP | Role.RETURN)]
        if at + 1 < len(blocks) and (not jumps or (falls_through and jumps[-1] & Role.BRANCH)):
            found.append(at + 1)
        successors.append(found)
    return blocks, successors


def _latches(successors: list[list[int]]) -> tuple[dict[int, list[int]], set[int]]:
    """The blocks that jump back to each header, and all that can be reached."""
    latches: dict[int, list[int]] = {}
    is_open, path = {0: True}, [(0, iter(successors[0]))]
    while path:
        tail, heads = path[-1]
        head = next(heads, None)
        if head is None:
            is_open[path.pop()[0]] = False
        elif head not in is_open:
            is_open[head] = True
            path.append((head, iter(successors[head])))
        elif is_open[head]:
            latches.setdefault(head, []).append(tail)
    return latches, set(is_open)


def natural_loops(ops: Sequence[Op], *, falls_through: bool) -> list[Loop]:
    """Of the operations of one region. A loop comes before those inside it."""
    blocks, successors = _blocks(ops, falls_through=falls_through)
    latches, reached = _latches(successors)
    predecessors: dict[int, list[int]] = {}
    for tail in reached:
        for head in successors[tail]:
            predecessors.setdefault(head, []).append(tail)
    loops: list[Loop] = []
    for header, waiting in latches.items():
        inside = {header}
        while waiting:
            if (block := waiting.pop()) not in inside:
                inside.add(block)
                waiting += predecessors.get(block, ())
        if header == 0 or 0 not in inside:
            loops.append(Loop(blocks[header], [op for at in sorted(inside) for op in blocks[at]]))
    return sorted(loops, key=lambda loop: -len(loop.ops))

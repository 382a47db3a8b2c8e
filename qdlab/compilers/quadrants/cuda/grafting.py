"""Put the steps of a kernel's CUDA pipeline after those of its CPU pipeline, as a branch from where the two part."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from qdlab.ir.model import DEF, NOWHERE, USE, Form, Listing, Op, Role
from qdlab.trace import Changes, Kernel, Step


def graft(kernel: Kernel, steps: Sequence[Step]) -> list[int]:
    """Gives each step's new number.

    Identities are handed out in order, so equal steps have equal ones. Later ones are moved clear of the CPU's.
    """
    shared = sum(1 for _ in takewhile(lambda pair: _is_same(*pair), zip(kernel.steps, steps, strict=False)))
    first_own = _next_identity(steps[:shared])
    shift, later = _next_identity(kernel.steps) - first_own, len(kernel.steps) - shared
    listings: dict[Listing, Listing] = {}
    ops: dict[Op, Op] = {}

    def moved(identity: int) -> int:
        return identity + shift if identity >= first_own else identity

    def moved_op(op: Op) -> Op:
        if op not in ops:
            ops[op] = op._replace(id=moved(op.id), operands=tuple(map(moved, op.operands)), parent=moved(op.parent))
        return ops[op]

    for step in steps[shared:]:
        for part in step.parts:
            if part not in listings:
                listings[part] = Listing([moved_op(op) for op in part.ops], part.names)
        parent = step.parent + later if step.parent is not None and step.parent >= shared else step.parent
        phase = step.phase if step.language == "ptx" else f"{step.phase} (CUDA)"
        parts = tuple(listings[part] for part in step.parts)
        kernel.steps.append(replace(step, number=step.number + later, parent=parent, phase=phase, parts=parts))
    return [number + later * (number >= shared) for number in range(len(steps))]


def add_no_ptx(kernel: Kernel, reason: str) -> None:
    """A step that stands where the PTX would."""
    text = " ".join(f"There is no PTX for `{kernel.label}`: {reason}.".replace(DEF, "").replace(USE, "").split())
    op = Op(_next_identity(kernel.steps), Form(text, "comment", Role.DECOR), (), NOWHERE, 0, None)
    parts = (Listing([op], [""]),)
    kernel.steps.append(Step(len(kernel.steps), "lowering", "ptx", "nvptx", "text", parts, None, Changes(added=1)))


def _next_identity(steps: Sequence[Step]) -> int:
    return 1 + max((op.id for part in {part for step in steps for part in step.parts} for op in part.ops), default=-1)


def _is_same(one: Step, other: Step) -> bool:
    if (one.name, one.phase) != (other.name, other.phase) or one.stage not in ("frontend", "simplify"):
        return False
    first, second = ([(op.id, op.form.text, op.operands) for op in step.ops] for step in (one, other))
    return first == second

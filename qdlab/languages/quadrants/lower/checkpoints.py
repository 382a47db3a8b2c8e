"""What `qd.checkpoint` means (`runtime/cpu/kernel_launcher.cpp`). No IR prints it: the host skips whole tasks."""

from collections.abc import Callable, Sequence
from typing import Final

from qdlab.errors import CannotRun
from qdlab.ir.model import NOWHERE, Op, Role
from qdlab.languages.quadrants.kernel import Compiling
from qdlab.languages.quadrants.lower.function import Function
from qdlab.trace import Step


def assign(compiling: Compiling, typed: Step, steps: Sequence[Step]) -> dict[int, int]:
    """The checkpoint of each outermost loop that is in one, and of each task that `offload` makes of those."""
    if not compiling.checkpoints:
        return {}
    loops = [op.id for op in typed.ops if op.parent == NOWHERE and op.form.role & Role.LOOP]
    found = {
        loops[at]: number for number, each in enumerate(compiling.checkpoints) for at in each.loops if at < len(loops)
    }
    if len(found) != sum(len(each.loops) for each in compiling.checkpoints):
        raise CannotRun("its loops cannot be matched with its `qd.checkpoint` blocks")
    written = dict(found)
    for op in typed.ops:
        written |= {op.id: written[op.parent]} if op.parent in written else {}
    offloaded = next((step.ops for step in steps if any(op.form.role & Role.TASK for op in step.ops)), ())
    task = NOWHERE
    for op in offloaded:
        task = op.id if op.form.role & Role.TASK else task
        is_host_scalars = op.id in written and op.form.role & (Role.LOOP | Role.WRITES)
        if is_host_scalars and found.setdefault(task, written[op.id]) != written[op.id]:
            raise CannotRun("its tasks cannot be matched with its `qd.checkpoint` blocks")
    return found


class Gates:
    """A launch skips the checkpoints before the one that it resumes from, and all after one that has yielded."""

    def __init__(self, f: Function, assigned: dict[int, int], statements: Sequence[Op]) -> None:
        self._f, self._assigned = f, assigned
        self._last: Final = {assigned[op.id]: op.id for op in statements if op.id in assigned}
        self._first, self._yielded = f.variable("i64"), f.variable("i1")
        f.do(f"store i64 {f.given('resume') if assigned else 0}, ptr {self._first}")
        f.do(f"store i1 false, ptr {self._yielded}")

    def lower(self, op: Op, lower: Callable[[Op], None]) -> None:
        f, number = self._f, self._assigned.get(op.id)
        if number is None:
            lower(op)
            return
        is_due = f.let(f"icmp sle i64 {f.let(f'load i64, ptr {self._first}')}, {number}")
        with f.when(f.both(is_due, self._goes_on())):
            lower(op)
            if self._last[number] == op.id and (flag := f.setting.compiling.checkpoints[number].flag) >= 0:
                f.do(f"store i1 {is_raised(f, flag)}, ptr {self._yielded}")

    def may_repeat(self) -> str:
        """At the end of a `graph.do_while` body. Resuming skips only in the first round."""
        self._f.do(f"store i64 0, ptr {self._first}")
        return self._goes_on()

    def _goes_on(self) -> str:
        return self._f.let(f"xor i1 {self._f.let(f'load i1, ptr {self._yielded}')}, true")


def is_raised(f: Function, argument: int) -> str:
    flag = f.let(f"load i32, ptr {f.at(f.given('array', argument, False))}")
    return f.let(f"icmp ne i32 {flag}, 0")

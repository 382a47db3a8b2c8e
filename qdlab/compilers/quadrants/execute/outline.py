"""The loops of a Quadrants step as the user wrote them, for a journal."""

from qdlab.compilers.quadrants.recording import Recording
from qdlab.execute.outline import Outline
from qdlab.ir.model import NOWHERE, Op, Role
from qdlab.languages.quadrants.lower import journaling, lowering
from qdlab.run.cpu.journal.layout import Shape
from qdlab.trace import Step


class KernelOutline(Outline):
    def __init__(self, recording: Recording, step: Step, unsplit: Step | None) -> None:
        """`unsplit` is the step before `make_cpu_multithreaded_range_for`, if this one comes after that.

        That pass turns a task into a loop over chunks, and puts a new loop inside. The two count as the one they were.
        """
        super().__init__(step, [op.id for op in step.ops])
        known = {op.id for op in unsplit.ops} if unsplit else self.by_id.keys()
        self._chunked: dict[int, int] = {}
        """The new loop of each such task."""
        for task in (op for op in self.children.get(NOWHERE, ()) if "offloaded range_for" in op.form.text):
            loops = [op.id for op in self.children.get(task.id, ()) if op.form.role & Role.LOOP]
            if len(loops) == 1 and loops[0] not in known:
                self._chunked[task.id] = loops[0]
        self.fill(self._host_loops(recording))

    def _host_loops(self, recording: Recording) -> dict[int, int]:
        """An operation that belongs to none is lowered where the one before it was."""
        loops, homes, level = recording.kernel.loops, dict[int, int](), -1
        scopes = self.open_host_loops(loops, [journaling.host_line(each) for each in range(len(loops))])
        levels = lowering.levels(recording.steps, recording.compiling.outer_level, self.step) if loops else {}
        for op in lowering.outermost(self.step.ops) if loops else ():
            level = levels.get(op.id, level)
            homes[op.id] = scopes[level] if level >= 0 else 0
        return homes

    def _scope_inside(self, op: Op, home: int) -> int:
        if op.id in self._chunked:
            chunks = self._open(NOWHERE, home, Shape.CHUNKS)
            self._open(op.id, home, Shape.LOOP)
            return chunks
        return home + 1 if self._chunked.get(op.parent) == op.id else super()._scope_inside(op, home)

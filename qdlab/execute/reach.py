"""How much of a step's code the runs have reached."""

from collections import Counter
from typing import Final

from qdlab.ir.model import NOWHERE, Role
from qdlab.languages.runner import Run
from qdlab.trace import Step

_UNSEEN: Final = Role.DECOR | Role.LABEL | Role.JUMP | Role.RETURN | Role.CONSTANT | Role.SECTION
"""A run does not report these operations."""
_FUNCTIONS: Final = ("func.func", "llvm.func", "gpu.func", "define")

_Block = tuple[int, int, int]
"""Its function, the operation around it and its label."""


class Reach:
    def __init__(self, step: Step) -> None:
        functions, labels = dict[int, int](), dict[int, int]()
        self._blocks: dict[int, _Block] = {}
        """By row."""
        for row, op in enumerate(step.ops):
            is_function = op.form.kind in _FUNCTIONS
            functions[op.id] = op.id if is_function else functions.get(op.parent, NOWHERE)
            if op.form.role & Role.LABEL:
                labels[op.parent] = op.id
            elif not is_function and not op.form.role & _UNSEEN:
                self._blocks[row] = functions[op.id], op.parent, labels.get(op.parent, NOWHERE)
        self._reached: set[_Block] = set()
        self._entered: set[int] = set()
        self.has_branches: Final = any(
            op.form.role & Role.BRANCH or (op.form.role & Role.JUMP and len(op.operands) > 1) for op in step.ops
        )

    def _of(self, run: Run) -> set[_Block]:
        rows: list[int] = run.digests[..., 0].any(1).nonzero()[0].tolist()
        return {self._blocks[row] for row in rows if row in self._blocks}

    def add(self, run: Run) -> bool:
        """Whether a run that observed its values reaches anything new."""
        new = self._of(run) - self._reached
        self._reached |= new
        self.expect(run)
        return bool(new)

    def expect(self, run: Run) -> None:
        """The functions that this run enters count, though the run itself does not."""
        self._entered |= {function for function, _, _ in self._of(run)}

    @property
    def is_most(self) -> bool:
        sizes = Counter(block for block in self._blocks.values() if block[0] in self._entered)
        return not sizes or sum(sizes[block] for block in self._reached) / sizes.total() > 0.5

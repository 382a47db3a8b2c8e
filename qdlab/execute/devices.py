"""The emulators of generated steps. Each has a copy of the host's buffers, and notes its writes as the host's."""

from collections.abc import Sequence
from typing import Final

from qdlab.execute.outline import Outline
from qdlab.languages.emulator import Emulator
from qdlab.languages.llvm import emulator as llvm
from qdlab.languages.llvm import source
from qdlab.languages.ptx import emulator as ptx
from qdlab.languages.runner import Run, Runner
from qdlab.run.cpu.memory import Memory
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Launch
from qdlab.trace import Step


def of_reprinted(step: Step, printed: str) -> Outline:
    """For LLVM IR that runs as our own LLVM prints it, on other rows."""
    rows = {row: at for at, row in source.origins(step.text, printed).items()}
    beyond = printed.count("\n") + 1
    return Outline(step, [rows.get(row, beyond + row) for row in range(len(step.ops))]).fill()


class Device(Emulator):
    host: Runner

    def outline(self) -> Outline:
        return Outline(self.written).fill()

    def perform(self, launch: Launch, variation: Variation) -> tuple[Run, Memory, Sequence[int]]:
        journal = variation.journal
        first = journal.lost_writes + len(journal.writes) if journal else 0
        run, memory, numbers = super().perform(launch, variation)
        if journal and self.host.memory:
            journal.renumber(memory.machine, first, dict(zip(numbers, self.host.memory.handed_over, strict=True)))
        return run, memory, numbers


class _Llvm(Device, llvm.Emulator):
    def outline(self) -> Outline:
        return of_reprinted(self.written, self._module.text)


class _Ptx(Device, ptx.Emulator):
    pass


BY_LANGUAGE: Final[dict[str, type[Device]]] = {"llvm": _Llvm, "ptx": _Ptx}

"""One kernel's steps as code on the machine."""

from qdlab.compilers.quadrants.execute.arena import Arena
from qdlab.compilers.quadrants.execute.bench import Bench
from qdlab.compilers.quadrants.execute.faults import Faults
from qdlab.compilers.quadrants.recording import Recording
from qdlab.ir.model import Listing
from qdlab.languages.quadrants.lower.control import Unsupported
from qdlab.languages.quadrants.lower.function import Mode, Setting
from qdlab.languages.quadrants.lower.lowering import Lowering
from qdlab.trace import Step


class Code:
    def __init__(self, recording: Recording, setting: Setting, bench: Bench) -> None:
        self._recording, self._setting, self._bench = recording, setting, bench
        self._entries: dict[tuple[tuple[Listing, ...], Mode], str] = {}
        self._loaded: tuple[Lowering, Arena] | None = None

    def entry(self, first: Step, step: Step, mode: Mode) -> tuple[str, Arena]:
        """The machine then holds it. Meanwhile it may have forgotten all that it had."""
        machine = self._bench.machine()
        if self._loaded is None or next(iter(self._entries.values()), None) not in machine.loaded:
            self._loaded = Lowering(self._setting, self._recording.steps, first), Arena(machine, self._setting)
            self._entries = {}
        lowering, arena = self._loaded
        if (step.parts, mode) not in self._entries:
            try:
                self._entries[step.parts, mode] = lowering.module(step, mode, machine.load)
            except Unsupported as error:
                raise Faults(self._recording, step).unsupported(error) from None
            self._bench.lines += sum(map(len, step.parts))
        return self._entries[step.parts, mode], arena

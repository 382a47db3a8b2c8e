"""Run launches from the PTX that another compiler generated."""

from collections.abc import Sequence
from functools import cached_property

from qdlab.errors import SourceError
from qdlab.languages import emulator
from qdlab.languages.ptx import parser
from qdlab.languages.ptx.launcher import Launcher
from qdlab.languages.runner import Run
from qdlab.run.cpu.memory import Memory
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Launch


class Emulator(emulator.Emulator):
    @cached_property
    def _launcher(self) -> Launcher:
        return Launcher(self, parser.parse(self.text), is_generated=True)

    def restart(self) -> None:
        if "_launcher" in vars(self):
            self._launcher.variables.clear()

    def perform(self, launch: Launch, variation: Variation) -> tuple[Run, Memory, Sequence[int]]:
        try:
            return self._launcher.perform(launch, variation)
        except SourceError as error:
            raise emulator.Unknown(f"line {error.line} of the PTX cannot be read ({error.reason})") from None

"""What the executors of one program's kernels share: a machine, the recorded bytes, and the worker."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Final

from qdlab.compilers.quadrants.execute.memory import MemoryFile
from qdlab.compilers.quadrants.messages import Launched, Replay
from qdlab.languages.quadrants.lower import runtime
from qdlab.run.cpu import machine

if TYPE_CHECKING:
    from qdlab.compilers.quadrants.execute.cuts import Cuts

_MOST_LINES: Final = 400_000
"""Of IR, whose code the machine is given ahead of need. At twice as many, it forgets them all."""


class Bench:
    def __init__(self, recorded: MemoryFile, replay: Callable[[Replay, float], Launched | None]) -> None:
        self.recorded, self.replay = recorded, replay
        self.deadline = 0.0
        self.symbols: Final = itertools.count()
        self.lines = 0
        self.tenant: object = None
        """Whose launch the machine's memory is laid out for."""
        self.cuts: list[Cuts] = []
        """Of the gradient kernels."""
        self._resources = ExitStack()
        self._machine: machine.Machine | None = None

    @property
    def is_crowded(self) -> bool:
        return self.lines > _MOST_LINES

    def machine(self) -> machine.Machine:
        self._machine = self._machine or self._resources.enter_context(machine.borrow(self.deadline))
        self._machine.deadline = self.deadline
        if not self._machine.loaded:  # it is new, or has been stopped
            self._machine.library(runtime.library())
            self.lines = 0
        return self._machine

    def tidy(self) -> None:
        if self.lines > 2 * _MOST_LINES:
            self._unload()

    def _unload(self) -> None:
        self._resources.close()
        self._machine, self.tenant, self.lines = None, None, 0

    def clear(self) -> None:
        self._unload()
        self.cuts = []

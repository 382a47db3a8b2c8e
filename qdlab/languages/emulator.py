"""A `Device` that runs another step's launches from generated code, on a machine of its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from qdlab.errors import CannotRun
from qdlab.languages.runner import Run, Runner
from qdlab.run.cpu import layout, traps
from qdlab.run.cpu.memory import Memory
from qdlab.run.cpu.sites import NOWHERE
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Device, Launch, Region, Result
from qdlab.run.values import Inputs
from qdlab.trace import Step

TOO_LONG: Final = "its launches would take too long to emulate"
BUDGET: Final = 30_000_000
_LAUNCH: Final = 50_000
"""Costs in loop iterations: of all the runs of a step together, and of each launch."""
_SLACK: Final = 4
"""Generated code has loops that its source does not."""


def cost(run: Run) -> int:
    """An estimate, from another run of the same program, so that little is started in vain."""
    return run.launches * _LAUNCH + run.work


class Unknown(CannotRun):
    """The code has something with no meaning here."""


class _Stopped(Exception):
    pass


class Emulator(Runner):
    def __init__(self, step: Step, deadline: float) -> None:
        super().__init__(step, "", "", deadline)
        self.text = step.text
        self.firsts: dict[str, Launch] = {}
        """Each kernel's first launch, without its memory."""
        self._variation = Variation()
        self._found = Run()

    def perform(self, launch: Launch, variation: Variation) -> tuple[Run, Memory, Sequence[int]]:
        """Also gives the number of each buffer's object."""
        raise NotImplementedError

    def restart(self) -> None:
        """Forget what earlier launches left in the module's own variables."""

    def under(
        self, host: Runner, step: Step, inputs: Inputs, variation: Variation, through: Callable[[Device], Device]
    ) -> Run:
        """Run the host's step, with this for its device. Only the kernels vary, and only their faults have a place."""
        self._variation, self._found = variation, Run()
        self.restart()
        try:
            run = host.run(step, inputs, Variation(most_work=variation.most_work), device=through(self))
        except _Stopped:
            return self._found
        trap, found = run.trap and run.trap._replace(row=NOWHERE, other=NOWHERE), self._found
        return replace(run, trap=trap, overlap=found.overlap, undefined=found.undefined, launches=found.launches)

    def __call__(self, launch: Launch) -> Result:
        self.firsts.setdefault(launch.kernel, launch._replace(parameters=[], buffers=[]))
        found = self._found
        fuel = max(_SLACK * BUDGET - cost(found), 0)
        run, memory, numbers = self.perform(launch, replace(self._variation, most_work=fuel))
        found.work, found.launches = found.work + run.work, found.launches + 1
        found.overlap, found.undefined = found.overlap or run.overlap, run.undefined | found.undefined
        if run.trap and run.trap.cause == "endless":
            raise CannotRun(TOO_LONG)
        if run.trap and run.trap.cause == "limit":
            raise Unknown(traps.placed(run.trap.text, self.place(self.written, run.trap.row), ""))
        if run.trap:
            found.trap = run.trap
            raise _Stopped
        return Result(_buffers(memory, launch, numbers), records=run.printed.tobytes())


def _buffers(memory: Memory, launch: Launch, numbers: Sequence[int]) -> list[Region]:
    pointers, sizes = [layout.pointer_to(each) for each in numbers], [len(each.data) for each in launch.buffers]
    regions: list[Region] = []
    for number, given in zip(numbers, launch.buffers, strict=True):
        data = memory.data(number)[: len(given.data)].tobytes()
        has_pointers = launch.stores_pointers or given.links
        regions.append(Region.found(data, pointers, sizes) if has_pointers else Region(data))
        if has_pointers and _strays(memory, regions[-1]) - _strays(memory, given):
            raise CannotRun("a kernel leaves a pointer to memory that only the device has")
    return regions


def _strays(memory: Memory, region: Region) -> set[int]:
    """The places of its pointers to objects that are not among the buffers."""
    words = np.frombuffer(region.data, np.uint64, len(region.data) // 8)
    tagged = np.flatnonzero(words >> np.uint64(60) == layout.TAG >> 60)
    places = {8 * at for at in tagged.tolist() if memory.is_alive(layout.locate(int(words[at]))[0])}
    return places - {link.place for link in region.links}

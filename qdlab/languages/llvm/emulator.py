"""A `Device` that runs another compiler's launches from its LLVM IR, on a machine of its own."""

from collections.abc import Callable
from functools import cached_property
from typing import Final

from qdlab.errors import CannotRun, OutOfTime
from qdlab.languages.llvm import harness, process, spelling, syntax
from qdlab.languages.llvm.launches import Launches
from qdlab.languages.llvm.module import Module
from qdlab.languages.llvm.writer import ENTRY_ARGUMENTS, Image, Mode
from qdlab.languages.runner import Code, Runner
from qdlab.run.child import Died
from qdlab.run.cpu import layout, traps
from qdlab.run.cpu.memory import Memory
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Launch, Region, Result
from qdlab.trace import Step

TOO_LONG: Final = "its launches would take too long to emulate"
_BUDGET: Final = 30_000_000
_LAUNCH: Final = 50_000
"""Costs in loop iterations: of all launches together, and of each."""


def is_affordable(launches: int, work: int) -> bool:
    """An estimate beforehand, from another run of the same program, so that little is started in vain."""
    return launches * _LAUNCH + work < _BUDGET


class Emulator(Runner):
    def __init__(self, step: Step, deadline: float) -> None:
        super().__init__(step, "", "", deadline)
        self.firsts: dict[str, Launch] = {}
        """Each kernel's first launch, without its memory."""
        self._left = _BUDGET
        self._images: dict[str, Image] = {}

    @cached_property
    def _module(self) -> Module:
        text = spelling.for_llvm_22(self.written.text)
        try:
            return Module(self.machine().call(process.SERVER + "parse", text, "device"))
        except TimeoutError:
            raise OutOfTime from None
        except (process.Refused, Died) as error:
            raise CannotRun(f"LLVM 22 cannot read it ({process.reason(error)})") from None

    def __call__(self, launch: Launch) -> Result:
        self.firsts.setdefault(launch.kernel, launch._replace(parameters=[], buffers=[]))
        module = self._module
        kernel = next((name for name in module.kernels if syntax.bare(name) == launch.kernel), None)
        if kernel is None:
            raise CannotRun(f"it has no kernel called `{launch.kernel}`")
        if kernel not in self._images:
            self._images[kernel] = harness.build([module], kernel, [], Mode())
        image = self._images[kernel]
        numbers = [len(image.variables) + 1 + at for at in range(len(launch.buffers))]
        pointers = [layout.pointer_to(number) for number in numbers]

        def start(memory: Memory) -> Callable[[int], None]:
            launches = Launches(memory, image, module)
            launches.entry = kernel, launch.grid, launch.block
            for each in launch.buffers:
                memory.put(each.placed(pointers))
            given = zip(module.functions[kernel].parameters, launch.parameters, strict=True)
            words = [word for (kind, _), each in given for word in _words(module, kind, each.placed(pointers))]
            memory.words[ENTRY_ARGUMENTS:][: len(words)] = words
            return launches

        self._left -= _LAUNCH
        code = Code(image.entry, image.modules, image.sites.listed)
        variation = Variation(watches_races=False, most_work=max(self._left, 0))  # a device reports none
        run, memory = self.execute(code, variation, start, repeatable=False)
        self._left -= run.work
        if run.trap:
            said = traps.placed(run.trap.text, "", "")
            raise CannotRun({"endless": TOO_LONG, "limit": said}.get(run.trap.cause, f"it {said}"))
        sizes = [len(each.data) for each in launch.buffers]
        buffers = [memory.data(number).tobytes() for number in numbers]
        regions = [
            Region.found(data, pointers, sizes) if each.links else Region(data)
            for data, each in zip(buffers, launch.buffers, strict=True)
        ]
        return Result(regions, records=run.printed.tobytes())


def _words(module: Module, kind: str, data: bytes) -> list[int]:
    sized = ((offset, module.layout.size(scalar)) for _, offset, scalar in module.layout.leaves(kind))
    return [int.from_bytes(data[offset : offset + size], "little", signed=True) for offset, size in sized]

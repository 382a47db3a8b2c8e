"""Run launches from the LLVM IR that another compiler generated."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from qdlab.errors import CannotRun, OutOfTime
from qdlab.languages import emulator
from qdlab.languages.llvm import harness, process, spelling, syntax
from qdlab.languages.llvm.launches import Launches
from qdlab.languages.llvm.module import Module
from qdlab.languages.llvm.writer import ENTRY_ARGUMENTS, Image, Mode
from qdlab.languages.runner import Code, Run
from qdlab.run.child import Died
from qdlab.run.cpu import layout, traps
from qdlab.run.cpu.memory import Memory
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Launch
from qdlab.trace import Step


class Emulator(emulator.Emulator):
    """`perform` gives results, and no faults: a lowering to LLVM IR may rely on what a GPU lets pass."""

    def __init__(self, step: Step, deadline: float) -> None:
        super().__init__(step, deadline)
        self._images: dict[tuple[str, Mode], Image] = {}

    @cached_property
    def _module(self) -> Module:
        text = spelling.for_llvm_22(self.text)
        try:
            return Module(self.machine().call(process.SERVER + "parse", text, "device"))
        except TimeoutError:
            raise OutOfTime from None
        except (process.Refused, Died) as error:
            raise CannotRun(f"LLVM 22 cannot read it ({process.reason(error)})") from None

    def perform(self, launch: Launch, variation: Variation) -> tuple[Run, Memory, Sequence[int]]:
        lenient = Variation(watches_races=False, most_work=variation.most_work, journal=variation.journal)
        run, memory, numbers = self.perform_checked(launch, lenient)
        if run.trap and run.trap.cause != "endless":
            said = traps.placed(run.trap.text, "", "")
            raise CannotRun(said if run.trap.cause == "limit" else f"it {said}")
        return replace(run, undefined={}), memory, numbers

    def perform_checked(self, launch: Launch, variation: Variation) -> tuple[Run, Memory, Sequence[int]]:
        """With its faults."""
        module = self._module
        kernel = next((name for name in module.kernels if syntax.bare(name) == launch.kernel), None)
        if kernel is None:
            raise CannotRun(f"it has no kernel called `{launch.kernel}`")
        mode = Mode(jitter=bool(variation.jitter), varies=bool(variation.poison), journals=bool(variation.journal))
        if (kernel, mode) not in self._images:
            self._images[kernel, mode] = harness.build([module], kernel, [], mode)
        image = self._images[kernel, mode]
        if launch.shared:
            sized = [each._replace(size=launch.shared) if each.is_dynamic else each for each in image.variables]
            image = replace(image, variables=sized)
        numbers = [len(image.variables) + 1 + at for at in range(len(launch.buffers))]
        pointers = [layout.pointer_to(number) for number in numbers]

        def start(memory: Memory) -> Callable[[int], None]:
            launches = Launches(memory, image, module)
            launches.entry = kernel, launch.grid, launch.block
            for each in launch.buffers:
                memory.put(each.placed(pointers), each.symbol)
            given = zip(module.functions[kernel].parameters, launch.parameters, strict=True)
            words = [word for (kind, _), each in given for word in _words(module, kind, each.placed(pointers))]
            memory.words[ENTRY_ARGUMENTS:][: len(words)] = words
            return launches

        code = Code(image.entry, image.modules, image.sites.listed)
        run, memory = self.execute(code, variation, start, repeatable=variation.watches_races)
        return run, memory, numbers


def _words(module: Module, kind: str, data: bytes) -> list[int]:
    sized = ((offset, module.layout.size(scalar)) for _, offset, scalar in module.layout.leaves(kind))
    return [int.from_bytes(data[offset : offset + size], "little", signed=True) for offset, size in sized]

"""Run one launch of a module's kernel on the machine, with every check."""

from collections.abc import Mapping, Sequence

import numpy as np

from qdlab.errors import CannotRun
from qdlab.languages.ptx.lower import modules
from qdlab.languages.ptx.lower.modules import Image
from qdlab.languages.ptx.lower.targets import Mode
from qdlab.languages.ptx.model import Module
from qdlab.languages.runner import Code, Run, Runner, entry_names
from qdlab.run.cpu import layout
from qdlab.run.cpu.layout import Kind
from qdlab.run.cpu.memory import Memory
from qdlab.run.cpu.sites import Sites
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Launch, Unfit, require_fit

_PADDING = 16


class Launcher:
    def __init__(self, runner: Runner, module: Module, *, is_generated: bool) -> None:
        self._runner, self._module, self._is_generated = runner, module, is_generated
        self._images: dict[tuple[str, Mode], Image] = {}
        self._sites = Sites()
        self.variables: dict[str, bytes] = {}
        """What the launches so far have left in the module's own."""

    def image(self, kernel: str, *, jitter: bool = False, journals: bool = False) -> Image:
        """Raises SourceError or CannotRun."""
        mode = Mode(jitter=jitter, is_generated=self._is_generated, journals=journals)
        if (kernel, mode) not in self._images:
            function = next((each for each in self._module.entries if each.name == kernel), None)
            if function is None:
                raise CannotRun(f"the PTX has no `.entry` called `{kernel}`")
            self._images[kernel, mode] = modules.checked(self._module, function, next(entry_names), mode, self._sites)
        return self._images[kernel, mode]

    def perform(
        self, launch: Launch, variation: Variation, names: Sequence[str] = ()
    ) -> tuple[Run, Memory, Sequence[int]]:
        """`names` are for the buffers. Also gives the number of each buffer's object."""
        image = self.image(launch.kernel, jitter=bool(variation.jitter), journals=bool(variation.journal))
        try:
            require_fit(launch.kernel, [len(each.data) for each in launch.parameters], image.entry.sizes)
        except Unfit as error:
            raise CannotRun(str(error)) from None
        own = {each.name: at for at, each in enumerate(image.statics, 1) if each.kind == Kind.STATIC}
        numbers = _numbers(image, own, launch)
        pointers = [layout.pointer_to(number) for number in numbers]

        def start(memory: Memory) -> None:
            for each in image.statics:
                size = launch.shared if each.size is None else each.size
                pointer = memory.allocate(size, each.kind, each.name)
                _fill(
                    memory, pointer, self.variables.get(each.name, each.contents) if each.name in own else each.contents
                )
            for at, (buffer, pointer) in enumerate(zip(launch.buffers, pointers, strict=True)):
                if buffer.symbol not in own:
                    padding = -len(buffer.data) % _PADDING if self._is_generated else 0
                    memory.allocate(len(buffer.data) + padding, name=names[at] if names else buffer.symbol)
                _fill(memory, pointer, buffer.placed(pointers))
            modules.set_out(memory.words, image.entry, launch, [each.placed(pointers) for each in launch.parameters])

        run, memory = self._runner.execute(
            Code(image.entry.symbol, [image.text], image.sites), variation, start, repeatable=True
        )
        if self._is_generated:
            self.variables |= {name: memory.data(number).tobytes() for name, number in own.items()}
        return run, memory, numbers


def _numbers(image: Image, own: Mapping[str, int], launch: Launch) -> list[int]:
    """A buffer that is one of the module's variables has that one's object."""
    numbers, last = list[int](), len(image.statics)
    for each in launch.buffers:
        last += each.symbol not in own
        numbers.append(own.get(each.symbol, last))
        variable = image.statics[own[each.symbol] - 1] if each.symbol in own else None
        if variable and (variable.holds_addresses or (variable.size or 0) < len(each.data)):
            raise CannotRun(f"the host's `{each.symbol}` cannot be matched with the device's")
    return numbers


def _fill(memory: Memory, pointer: int, data: bytes) -> None:
    memory.data(layout.locate(pointer)[0])[: len(data)] = np.frombuffer(data, np.uint8)

"""Run one kernel of a PTX module, as the whole program."""

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import QdlabError
from qdlab.languages import runner
from qdlab.languages.ptx import parameters
from qdlab.languages.ptx.launcher import Launcher
from qdlab.languages.ptx.lower import modules
from qdlab.languages.ptx.lower.control import size_of
from qdlab.languages.ptx.model import Function, Module
from qdlab.languages.runner import GUESSED_LAUNCH, Parameter, Run
from qdlab.run import values
from qdlab.run.cpu import layout, output
from qdlab.run.cpu.journal import request
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Device, Launch, Link, Region, Shape
from qdlab.run.values import Inputs
from qdlab.trace import Step

_USUAL_SHARED: Final = 48 << 10


def _shape(sizes: tuple[int, ...]) -> Shape:
    x, y, z = (*sizes, 1, 1, 1)[:3]
    return x, y, z


class Runner(runner.Runner):
    most_work = 200_000_000

    def __init__(
        self,
        written: Step,
        module: Module,
        kernel: Function,
        main: str,
        deadline: float,
        shapes: tuple[Shape | None, Shape | None],
        shared: int | None,
    ) -> None:
        """`shapes` are the grid and the block. They and `shared`, in bytes, are as the user gave them."""
        super().__init__(written, kernel.name, main, deadline)
        self._module, self._kernel = module, kernel
        self._launcher = Launcher(self, module, is_generated=False)
        self._fields: list[parameters.Field] = []
        reached, variables = module.reached([kernel])
        is_indexed = any(function.reads_its_place for function in reached)
        self.guesses_launch = is_indexed and shapes == (None, None)
        grid, block = GUESSED_LAUNCH if self.guesses_launch else (_shape(()), _shape(()))
        block = shapes[1] or _shape(kernel.bounds.get("reqntid", block))
        self._require_allowed(block, is_given=shapes[1] is not None)
        static = sum(each.size for each in variables if each.space == "shared")
        self.guesses_shared = shared is None and any(map(modules.is_dynamic, variables))
        shared = max(_USUAL_SHARED - static, 0) if self.guesses_shared else shared or 0
        self.launch = Launch(kernel.name, shapes[0] or grid, block, shared, [], [])

    def _require_allowed(self, block: Shape, *, is_given: bool) -> None:
        name, required, most = self._kernel.name, self._kernel.bounds.get("reqntid"), self._kernel.bounds.get("maxntid")
        if required and block != _shape(required):
            raise QdlabError(f"`{name}` needs --block {','.join(map(str, required))} (`.reqntid`).")
        if most and is_given and math.prod(block) > math.prod(most):
            raise QdlabError(f"`{name}` takes blocks of at most {math.prod(most)} threads (`.maxntid`).")

    def lower(self) -> None:
        """Raises SourceError or CannotRun."""
        self._launcher.image(self.function)

    def bind(self, step: Step, *, hands_over: bool = False) -> None:
        if not hands_over:
            self.lower()
        length = runner.guessed_length(math.prod(self.launch.grid + self.launch.block))
        self._fields = parameters.fields(self._module, self._kernel, length)
        self.parameters = [each.parameter for each in self._fields]

    def place(self, step: Step, row: int) -> str:
        file, line = self._module.origins.get(row, ("", 0))
        return super().place(step, row) + (f", from line {line} of {file}" if line else "")

    def _launch_on(self, inputs: Inputs) -> tuple[Launch, dict[str, int]]:
        """Also gives each array's buffer. One that is given twice has one."""
        blanks = [bytearray(size_of(each)) for each in self._kernel.parameters]
        links, buffers, places = [list[Link]() for _ in blanks], list[NDArray[Any]](), dict[str, int]()
        regions: list[Region] = []
        for (each, owner, offset, size), given in zip(self._fields, inputs, strict=True):
            if not _is_array(each, given):
                blanks[owner][offset : offset + size] = _encoded(each, given)
                continue
            place = next((at for at, other in enumerate(buffers) if values.same_view(given, other)), len(buffers))
            if place == len(buffers):
                buffers.append(given)
                regions.append(Region(_encoded(each, given)))
            places[each.name] = place
            links[owner].append(Link(offset, place, 0))
        given = [Region(bytes(data), tuple(each)) for data, each in zip(blanks, links, strict=True)]
        return self.launch._replace(parameters=given, buffers=regions), places

    def run(
        self, step: Step, inputs: Inputs, variation: Variation, *, device: Device | None = None, observes: bool = False
    ) -> Run:
        launch, places = self._launch_on(inputs)
        numbers: Sequence[int] = ()
        if device:
            result = device(launch)
            run = Run(launches=1, printed=output.of_text(result.printed))
            after = [np.frombuffer(each.data, np.uint8) for each in result.buffers]
        else:
            names = {place: name for name, place in reversed(places.items())}
            run, memory, numbers = self._launcher.perform(launch, variation, [names[at] for at in sorted(names)])
            after = [memory.data(number).copy() for number in numbers]
        arrays = zip(self.parameters, inputs, strict=True) if run.trap is None else ()
        found = {
            each.name: _decoded(each, given, after[places[each.name]]) for each, given in arrays if each.name in places
        }
        run.values = found | run.values
        if variation.journal and variation.journal.span:
            kinds = {each.name: each.kind for each in self.parameters}
            for name, array in found.items():
                pointer = layout.pointer_to(numbers[places[name]])
                variation.journal.cells[name] = request.cells_from(pointer, array, is_bf16=kinds[name] == "bf16")
        return run

    def blind_spot(self, run: Run) -> str | None:
        """A kernel that leaves nothing to compare has still been checked for faults."""
        return None


def _is_array(parameter: Parameter, given: NDArray[Any]) -> bool:
    return bool(given.ndim) and (parameter.is_buffer or parameter.may_be_buffer)


def _encoded(parameter: Parameter, given: NDArray[Any]) -> bytes:
    return (values.encode(given, parameter.kind) if given.dtype == parameter.dtype else given).tobytes()


def _decoded(parameter: Parameter, given: NDArray[Any], data: NDArray[np.uint8]) -> NDArray[Any]:
    if parameter.kind == "bf16" and given.dtype == parameter.dtype:
        return values.decode(data.view(np.uint16), parameter.kind, parameter.dtype).reshape(given.shape)
    return data.view(given.dtype).reshape(given.shape)

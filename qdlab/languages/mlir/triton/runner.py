"""Run a launch of a Triton kernel from any of its steps: on tiles, or thread by thread in MLIR, LLVM IR or PTX.

Races in global memory are looked for on tiles. Between the threads of a program, Triton orders only shared memory, so
that is all that is watched in the later steps, unless a run's `Scrutiny` says otherwise.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from importlib import resources
from typing import Final, NamedTuple

from qdlab.errors import CannotRun
from qdlab.languages.emulator import Emulator
from qdlab.languages.llvm import emulator as llvm
from qdlab.languages.mlir import runner
from qdlab.languages.mlir.messages import Lowered, Mode
from qdlab.languages.mlir.triton import launches, words
from qdlab.languages.mlir.triton.launches import LaunchInputs
from qdlab.languages.mlir.triton.wording import Wording
from qdlab.languages.ptx import emulator as ptx
from qdlab.languages.ptx.convergence import converged
from qdlab.languages.runner import Code, Run, entry_names
from qdlab.run.cpu import layout, objects
from qdlab.run.cpu.layout import Field, Kind, Word
from qdlab.run.cpu.machine import Machine
from qdlab.run.cpu.memory import Memory
from qdlab.run.cpu.sites import Trap
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Device, Launch, Region, Shape
from qdlab.run.recorded import ALIGNMENT
from qdlab.run.values import Inputs
from qdlab.trace import Step

ToGeneric = Callable[[str], str]
"""Gives a step's text in generic form, with each operation's line as its location. Raises CannotRun."""
Start = Callable[[Memory], Callable[[int], None] | None]
LANGUAGES: Final = ("mlir", "llvm", "ptx")
SHARED: Final = "shared memory"
"""As the machine calls it in a message."""
_SHARED_ARRAY: Final = re.compile(r"`@?global_smem`")
_LOWER: Final = "qdlab.languages.mlir.lower.triton.module.lower"
_PRODUCTS: Final = resources.files(__package__).joinpath("products.ll").read_text()
_ADDRESSES: Final = re.compile(r"tt\.int_to_ptr|tt\.ptr_to_int|ptr<!tt\.ptr")
_OPEN_ZERO: Final = re.compile(r"m(ax|in)(num|imum)f\b|tt\.(dot|reduce|scan|clampf|atomic_rmw|extern_elementwise)")
_TENSOR_MAP: Final = re.compile(r"tt\.func public .*!tt\.tensordesc")
_GLOBAL_ACCESS: Final = re.compile(r'"llvm\.inline_asm".*\.global\b.*')
_THEN_BARRIER: Final = r'\g<0> "ttg.barrier"() : () -> ()'
_UNKNOWN_MEMORY: Final = "it uses{at} an address that lies in none of the launch's tensors"


class Scrutiny(NamedTuple):
    """What a run does beyond its `Variation`."""

    watches_tensors: bool = False
    keeps_programs_in_order: bool = False
    """Whatever order their lanes take."""


_USUAL: Final = Scrutiny()


def is_on_tiles(step: Step) -> bool:
    return step.language == "mlir" and any(op.form.kind == "tt.func" for op in step.ops)


def _stated(steps: Sequence[Step], name: str) -> int | None:
    found = (re.search(rf'{re.escape(name)}"? = (\d+)', step.text) for step in steps if step.language == "mlir")
    return next((int(each[1]) for each in found if each), None)


class Runner(runner.Runner):
    def __init__(self, steps: Sequence[Step], generic: ToGeneric, function: str, main: str, deadline: float) -> None:
        text = steps[0].text
        super().__init__(steps[0], text, function, main, deadline)
        self.has_fast_math, self.zero_sign_is_open = False, _OPEN_ZERO.search(text) is not None
        self.uses_addresses = _ADDRESSES.search(text) is not None
        self.grid: Shape = (1, 1, 1)
        self.keeps_promises = False
        """These two are for inputs that are not `LaunchInputs`. With the second, their integers are changed to fit."""
        self._steps, self._generic = steps, generic
        self.last_on_tiles = next((step for step in reversed(steps) if step.changes and is_on_tiles(step)), steps[0])
        self._takes_tensor_maps = _TENSOR_MAP.search(self.last_on_tiles.text) is not None
        self._argument_count: int | None = None
        self._emulators: dict[int, _Guest] = {}
        self._replicating: set[int] = set()
        """The steps in which the later of two writes is let win."""

    def _lower(self, step: Step, mode: Mode) -> Lowered:
        with self.reading(step):
            text = self._generic(step.text) if is_on_tiles(step) else converged(self._generic(step.text))
            arguments = text, self.function, next(entry_names), mode, self._argument_count
            return self.process.call(_LOWER, *arguments)

    def bind(self, step: Step, *, hands_over: bool = False) -> None:
        types = self.lowered(step, self._mode(step, hands_over=False)).parameters
        if odd := next((each for each in types if each.family != "scalar"), None):
            raise CannotRun(f"`@{self.function}` takes a `{odd.text}`, for which no argument can be made up")
        self.parameters = launches.declared(types, step.text, self.function)

    def bind_to(self, launched: LaunchInputs) -> None:
        self.parameters, self._argument_count = launches.parameters_of(launched), len(launched)

    def in_lockstep(self) -> "Runner":
        """Another, whose MLIR for threads has a barrier after each access to global memory."""

        def generic(text: str) -> str:
            return _GLOBAL_ACCESS.sub(_THEN_BARRIER, self._generic(text))

        other = Runner(self._steps, generic, self.function, self.main, self.deadline)
        other.parameters, other.grid, other._argument_count = self.parameters, self.grid, self._argument_count
        return other

    def expect(self, steps: Sequence[Step]) -> None:
        super().expect([step for step in steps if step.language == "mlir"])

    def is_on_device(self, step: Step) -> bool:
        return False

    def keeps_signature(self, before: Step, after: Step) -> bool:
        return True

    def blind_to(self, steps: Sequence[Step]) -> str | None:
        return None

    def blind_spot(self, run: Run) -> str | None:
        """A kernel that is passed no tensor has still been checked for faults."""
        return None

    def launched(self, inputs: Inputs) -> LaunchInputs:
        if isinstance(inputs, LaunchInputs):
            return inputs
        if self.keeps_promises:
            launches.keep_promises(self.parameters, inputs, self.written.text)
        warps, shared = (_stated(self._steps, name) for name in ("ttg.num-warps", "ttg.shared"))
        return launches.made_up(self.parameters, inputs, self.grid, warps or 1, shared or 0)

    def run(
        self,
        step: Step,
        inputs: Inputs,
        variation: Variation,
        *,
        device: Device | None = None,
        observes: bool = False,
        scrutiny: Scrutiny = _USUAL,
    ) -> Run:
        """What a kernel prints is not among its values."""
        if self._takes_tensor_maps and not is_on_tiles(step):
            raise CannotRun("it cannot pass a descriptor as Hopper's tensor map")
        launched = self.launched(inputs)
        launch = launched.launch(self.function, holds_pointers=self.uses_addresses)
        perform = partial(self._perform, observes=observes) if step.language == "mlir" else self._emulate
        run, memory, numbers = perform(step, launch, variation, scrutiny)
        if step.number not in self._replicating and self._is_between_replicas(step, run.trap):
            self._replicating.add(step.number)
            run, memory, numbers = perform(step, launch, variation, scrutiny)
        if step.language == "llvm" and run.trap and run.trap.text.startswith("divides"):
            run.trap = run.trap._replace(cause="limit", text=f"it {run.trap.text}, which a GPU lets pass")
        run.values = {} if run.trap else launched.results(self._storages(launched, memory, numbers))
        if variation.journal and variation.journal.span:
            variation.journal.cells |= launched.cells([layout.pointer_to(number) for number in numbers])
        has_addresses = self.uses_addresses or any(
            each.type.startswith("*") and isinstance(each.value, bytes) and any(each.value)
            for each in launched.recorded.arguments
        )
        if run.trap and has_addresses and "wild pointer" in run.trap.text:
            run.trap = Trap("limit", _UNKNOWN_MEMORY, run.trap.row)
        return run

    def _is_between_replicas(self, step: Step, trap: Trap | None) -> bool:
        """Several threads may hold one element, and all store it. After a reduction, each has rounded its own way."""
        if trap is None or trap.cause != "race" or SHARED not in trap.text:
            return False
        return self.place(step, trap.row) == self.place(step, trap.other) or not self.place(step, trap.row)

    def _storages(self, launched: LaunchInputs, memory: Memory, numbers: Sequence[int]) -> list[bytes]:
        recorded = launched.recorded
        sizes, storages = [len(each) for each in recorded.before], list[bytes]()
        pointers = [layout.pointer_to(number) for number in numbers[: len(sizes)]]
        for number, size in zip(numbers, sizes, strict=False):
            data = memory.data(number)[:size].tobytes()
            if self.uses_addresses:
                data = Region.found(data, pointers, sizes).placed(recorded.addresses)
            storages.append(data)
        return storages

    def _perform(
        self, step: Step, launch: Launch, variation: Variation, scrutiny: Scrutiny, *, observes: bool
    ) -> tuple[Run, Memory, Sequence[int]]:
        mode, on_tiles = self._mode(step, hands_over=False)._replace(observes=observes), is_on_tiles(step)
        mode = mode._replace(journals=bool(variation.journal))
        if variation.jitter:
            mode = mode._replace(jitter=True, loose_library=True, flushes=True)
        lowered, numbers = self.lowered(step, mode), range(1, len(launch.buffers) + 1)
        pointers = [layout.pointer_to(number) for number in numbers]

        def start(memory: Memory) -> None:
            for each in launch.buffers:
                padding = 0 if on_tiles else -len(each.data) % ALIGNMENT  # as for PTX
                memory.put(each.placed(pointers) + bytes(padding), each.symbol)
            given = [int.from_bytes(each.placed(pointers)[:8], "little", signed=True) for each in launch.parameters]
            memory.words[:] = 0
            memory.words[words.GRID :][:3] = launch.grid
            memory.words[words.IS_IN_ORDER] = scrutiny.keeps_programs_in_order
            memory.words[words.ARGUMENTS :][: len(given)] = given

        if "@qd.multiply" in lowered.module:
            self.machine().library(_PRODUCTS)
        code, rows = Code(lowered.entry, [lowered.module], lowered.sites), len(step.ops) if observes else 0
        begin = start if on_tiles else self._for_threads(step, scrutiny, start)
        run, memory = self.execute(code, variation, begin, repeatable=True, observed_rows=rows)
        if on_tiles:
            run.work += int(memory.words[words.EFFORT])
            Wording(step, launch.grid, memory, lowered.sites).apply(run)
        return run, memory, numbers

    def _for_threads(self, step: Step, scrutiny: Scrutiny, start: Start) -> Start:
        def begin(memory: Memory) -> Callable[[int], None] | None:
            on_pause = start(memory)
            for number in () if scrutiny.watches_tensors else range(1, memory.machine[Word.ROWS] + 1):
                if memory.row(number)[Field.KIND] == Kind.STATIC:
                    memory.row(number)[Field.BORN] = objects.NEVER
            if step.number in self._replicating and not memory.machine[Word.STOPS_AT_RACE]:
                memory.machine[Word.STOPS_AT_RACE] = -1
            return on_pause

        return begin

    def _emulate(
        self, step: Step, launch: Launch, variation: Variation, scrutiny: Scrutiny
    ) -> tuple[Run, Memory, Sequence[int]]:
        if step.number not in self._emulators:
            self._emulators[step.number] = (_Ptx if step.language == "ptx" else _Llvm)(step, self)
        guest = self._emulators[step.number]
        guest.restart()
        guest.around = partial(self._for_threads, step, scrutiny)
        run, memory, numbers = guest.perform(launch, variation)
        run.trap, run.overlap = (
            each and each._replace(text=_SHARED_ARRAY.sub(SHARED, each.text)) for each in (run.trap, run.overlap)
        )
        return run, memory, numbers


class _Guest(Emulator):
    """It runs on its host's machine."""

    around: Callable[[Start], Start]
    """Adds to what starts each run."""

    def __init__(self, step: Step, host: Runner) -> None:
        super().__init__(step, host.deadline)
        self._host, self.most_work = host, host.most_work
        self.text = converged(self.text)

    def machine(self) -> Machine:
        return self._host.machine()

    def execute(
        self, code: Code, variation: Variation, start: Start, *, repeatable: bool, observed_rows: int = 0
    ) -> tuple[Run, Memory]:
        return super().execute(code, variation, self.around(start), repeatable=repeatable, observed_rows=observed_rows)


class _Ptx(_Guest, ptx.Emulator):
    pass


class _Llvm(_Guest, llvm.Emulator):
    def perform(self, launch: Launch, variation: Variation) -> tuple[Run, Memory, Sequence[int]]:
        return self.perform_checked(launch, variation)

"""Run a function in any step of an LLVM module."""

import math
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from qdlab.ir.model import Listing
from qdlab.languages import runner
from qdlab.languages.llvm import (
    calling,
    constants,
    declared,
    harness,
    library,
    names,
    outside,
    parameters,
    promises,
    results,
    steps,
    streams,
    targets,
    unchecked,
)
from qdlab.languages.llvm.launches import Launches
from qdlab.languages.llvm.module import Function
from qdlab.languages.llvm.outside import Outside
from qdlab.languages.llvm.results import Baseline, Pieces
from qdlab.languages.llvm.world import World, first_scalar, scatter
from qdlab.languages.llvm.writer import ENTRY_ARGUMENTS, Image, Mode
from qdlab.languages.runner import GUESSED_LAUNCH, CalledOtherwise, Code, Run
from qdlab.run import values
from qdlab.run.cpu import layout, traps
from qdlab.run.cpu.layout import Stop, Word
from qdlab.run.cpu.memory import Memory
from qdlab.run.cpu.shadows import Setting
from qdlab.run.cpu.sites import Site, Trap
from qdlab.run.cpu.variation import Variation, patience
from qdlab.run.launch import Device, Shape
from qdlab.run.values import Inputs
from qdlab.trace import Step

_OPEN_ZERO: Final = re.compile(library.EITHER_ZERO.pattern + r"| (?:nsz|fast) ")
_MEANT: Final = (constants.ACTION, traps.PARTLY_WRITTEN)
"""A front end reads a small struct as one integer, padding and all."""
_ONE: Final = (1, 1, 1)
_MOST_NAMED: Final = 3
_LONG_RUN, _FIRST_EVENTS = 100_000, 200
"""Of a run that has not ended after so much work, so many calls of declared functions are compared."""


class _Manner(NamedTuple):
    """Of a run, beyond its variation."""

    device: Device | None = None
    observes: bool = False
    taints: bool = False
    """Whether whatever may be any value counts as poison."""
    otherwise: bool = False
    """Whether addresses, and the answers that a library may choose, are others."""
    last_event: int = 0


class _Ran(NamedTuple):
    run: Run
    pieces: Pieces
    memory: Memory
    image: Image


class Runner(runner.Runner):
    most_work = 50_000_000
    spare_work = 1_000_000
    reorders = False
    learns_from_first_run = True

    def __init__(
        self, written: Step, entry: str, main: str, deadline: float, launch: tuple[Shape, Shape] | None = None
    ) -> None:
        """`entry` is a global's name. `launch` is its grid and block, if it is a kernel and the user gave them."""
        super().__init__(written, names.readable(entry), main, deadline)
        self.module = module = steps.modules_of(written, entry)[0]
        self.entry, self._function = entry, module.defined[entry]
        self._start_up = harness.start_up(module, entry)
        self._reached = module.closure([entry, *self._start_up])
        is_indexed = self._function.is_kernel and any(".sreg." in name for name in module.closure([entry]))
        self.guesses_launch = is_indexed and launch is None
        self.launch = GUESSED_LAUNCH if self.guesses_launch else launch or (_ONE, _ONE)
        self._editor = promises.ANY if module.kernels else promises.exact(module, entry)
        self.weakenings = self._editor.weakenings
        self._flushes = promises.FLUSHES.search(module.text) is not None
        self.has_fast_math = self._editor.without_fast_math(module.text) != module.text
        code = (module.defined[name].body for name in self._reached & module.defined.keys())
        self.zero_sign_is_open = any(map(_OPEN_ZERO.search, code)) or '"no-signed-zeros-fp-math"="true"' in module.text
        self._outside: Outside | None = None
        self._world: World | None = None
        """Both are None for a program with kernels."""
        self._images: dict[tuple[tuple[Listing, ...], Mode], Image] = {}
        self._baselines: dict[int, tuple[Inputs, Baseline]] = {}
        """By the identity of the inputs."""

    def bind(self, step: Step, *, hands_over: bool = False) -> None:
        module, threads = self.module, math.prod(self.launch[0] + self.launch[1])
        self._world = None if module.kernels else World(module, self._reached)
        given = parameters.of(module, self._function, threads, self._world.pools(1) if self._world else ())
        self._calling = calling.of(module, self._function, given)
        if self._world:
            self._outside = Outside(module, [self.entry, *self._start_up], self._calling.buffers)
        self.makes_up_values = self._image(self.written, Mode()).makes_up_values
        self.parameters, self.results = self._calling.parameters, self._calling.results

    def default_inputs(self) -> Inputs | None:
        if self.entry == harness.MAIN and [each.type for each in self._function.parameters] == ["i32", "ptr"]:
            return parameters.command_line()
        return super().default_inputs()

    def _image(self, step: Step, mode: Mode) -> Image:
        if (key := (step.parts, mode)) not in self._images:
            modules = steps.modules_of(step, self.entry)
            now = next((module.defined[self.entry] for module in modules if self.entry in module.defined), None)
            if now is None or _signature(now) != _signature(self._function):
                raise CalledOtherwise(f"`{self.entry}` is gone, or has another signature")
            targets.require_supported(modules[0], modules[0].closure([self.entry]))
            first = self._outside.first_variable if self._outside else 1 + len(self._calling.buffers)
            self._images[key] = harness.build(modules, self.entry, self._start_up, mode, self._outside, first)
        return self._images[key]

    # Running

    def run(
        self, step: Step, inputs: Inputs, variation: Variation, *, device: Device | None = None, observes: bool = False
    ) -> Run:
        return self._judged(step, inputs, variation, _Manner(device, observes))

    def _judged(self, step: Step, inputs: Inputs, variation: Variation, manner: _Manner) -> Run:
        ran = self._ran(step, inputs, variation, manner)
        if id(inputs) not in self._baselines and self._goes_on_calling(ran):
            ran = self._ran(step, inputs, variation, manner := manner._replace(last_event=_FIRST_EVENTS))
        run, pieces, *_ = ran
        if run.trap:
            return run
        if id(inputs) not in self._baselines:
            self._settle(step, inputs, ran, manner.last_event)
        baseline = self._baselines[id(inputs)][1]
        if not self._outside:  # a launch that a pass has dropped leaves what it found
            pieces = {name: pieces.get(name, first) for name, first in baseline.first.items()}
        elif flaw := baseline.flaw(pieces):
            run.trap = Trap("undefined", flaw)
        run.values = baseline.values(pieces) | run.values
        if variation.journal and variation.journal.span:
            variation.journal.cells |= baseline.cells(pieces)
        return run

    def _goes_on_calling(self, ran: _Ran) -> bool:
        stop = ran.memory.machine[Word.STOP]
        is_long = stop == Stop.TOO_MUCH_OUTPUT or (stop == Stop.ENDLESS and ran.run.work >= _LONG_RUN)
        return is_long and ran.memory.words[Setting.EVENTS] >= _FIRST_EVENTS

    def _settle(self, step: Step, inputs: Inputs, ran: _Ran, last_event: int) -> None:
        """The first run on some inputs is the first step's."""
        baseline, causes = Baseline(results.decisions(ran.run.printed), last_event), ran.run.undefined.values()
        roots = [name for name, piece in ran.pieces.items() if not piece.is_event]
        baseline.take(ran.pieces, ran.memory, ran.image, roots if self._outside else ())
        self._baselines[id(inputs)] = inputs, baseline
        if causes and self._outside:
            is_meant = all(site.cause == "filler" or site.text in _MEANT for site in causes)
            has_padding = is_meant and any(site.text == traps.PARTLY_WRITTEN for site in causes)
            variations = (Variation(poison=flips, most_work=patience(ran.run.work)) for flips in (1, 2))
            varied = [self._ran(step, inputs, variation, _Manner()).pieces for variation in variations]
            baseline.leave_out(varied, is_meant=is_meant, has_padding=has_padding)

    def _ran(self, step: Step, inputs: Inputs, variation: Variation, manner: _Manner) -> _Ran:
        jitter, device = bool(variation.jitter), manner.device
        mode = Mode(jitter, flushes=jitter and self._flushes, observes=manner.observes, varies=bool(variation.poison))
        mode = mode._replace(journals=bool(variation.journal))
        image, baseline = self._image(step, mode), self._baselines.get(id(inputs), (None, None))[1]
        started: list[tuple[Launches, list[int]]] = []

        def start(memory: Memory) -> Callable[[int], None]:
            seed = self._surround(memory, inputs, baseline, manner)
            words = self._calling.put(memory, inputs)
            arguments = self._calling.arguments(memory, inputs, words)
            memory.words[ENTRY_ARGUMENTS:][: len(arguments)] = arguments
            launches = Launches(memory, image, self.module, device)
            if self._function.is_kernel:
                launches.entry = self.entry, self.launch[0], self.launch[1]
            for number, each in enumerate(image.variables, image.first_variable):
                if each.name in streams.STANDARD and each.size == streams.SIZE:
                    memory.data(number)[:] = streams.contents(layout.pointer_to(number))
                elif each.made_up and self._world:
                    memory.data(number)[:] = self._world.contents(each.made_up, each.size, seed + number)
            if manner.otherwise:
                scatter(memory)
            started.append((launches, words))
            return launches

        code, rows = Code(image.entry, image.modules, image.sites.listed), len(step.ops) if manner.observes else 0
        run, memory = self.execute(code, variation, start, repeatable=device is None, observed_rows=rows)
        launches, words = started[-1]
        launches.note_stale()
        run.launches, run.shapes, run.stale = launches.count, launches.shapes, launches.stale
        if 0 < memory.words[Setting.LAST_EVENT] == memory.words[Setting.EVENTS]:
            return _Ran(run, results.of_events(run.printed, image.channels), memory, image)
        if not run.trap and (failure := self._calling.failure(memory)):
            run.trap = Trap("assertion", failure)
        if run.trap:
            return _Ran(run, {}, memory, image)
        pieces = launches.pieces | self._calling.pieces(memory, inputs, words) | self._seen_outside(memory)
        pieces |= results.of_events(run.printed, image.channels)
        if baseline:
            baseline.follow(pieces, memory)
        return _Ran(run, pieces, memory, image)

    def _surround(self, memory: Memory, inputs: Inputs, baseline: Baseline | None, manner: _Manner) -> int:
        """Make the objects that come before the arguments'. Gives the seed of all that is made up."""
        seed = 0
        for each in inputs if self.makes_up_values else ():
            seed = zlib.crc32(each.tobytes(), seed)
        settings = dict.fromkeys(Setting, 0) | {Setting.TAINTS: manner.taints, Setting.OTHERWISE: manner.otherwise}
        if self._world:
            decisions = memory.put(baseline.decisions if baseline else b"")
            self._world.build(memory, seed)
            settings[Setting.DECISIONS] = decisions if baseline else 0
            settings[Setting.LAST_EVENT] = baseline.last_event if baseline else manner.last_event
            settings[Setting.SEED], settings[Setting.POOL] = seed, layout.pointer_to(self._world.pool(0, seed))
        for setting, value in settings.items():
            memory.words[setting] = value
        return seed

    def _seen_outside(self, memory: Memory) -> Pieces:
        """After `main`, nobody looks."""
        if not (self._outside and self._world) or self.entry == harness.MAIN:
            return {}
        found: Pieces = {}
        for name in self._outside.mutable:
            number, kind = self._outside.numbers[name], first_scalar(self.module.layout, self.module.globals[name].type)
            found[name] = results.of_object(memory, number, kind)
        if self._world.is_reached and (self.makes_up_values or any(each.pointees for each in self.parameters)):
            found["made-up memory"] = results.of_object(memory, outside.NUMBERS, self._world.element)
        return found

    # Facts for the checks

    def without_fast_math(self, text: str) -> str:
        return self._editor.without_fast_math(text)

    def without_poison_flags(self, text: str) -> str:
        return promises.without_poison_flags(text)

    def leave_to_differ(self, step: Step | None, inputs: Inputs, run: Run) -> str | None:
        module = self.module
        if site := self._open_choice(inputs, run):
            return f", but the program as written has an undefined value{self.place(self.written, site.row)}"
        uncalled = [name for name in (*self._start_up, self.entry) if name not in module.constructors]
        if step and any(module.defined[name].is_internal and name not in module.address_taken for name in uncalled):
            return ", but may take an internal function that nothing calls for dead"
        if step and step.name == "lower-atomic":
            return ", which may depend on atomicity"
        return self._leave_on_host(step, inputs, run) if step and self._outside else self._leave_on_device(step, inputs)

    def _open_choice(self, inputs: Inputs, run: Run) -> Site | None:
        """An undefined value on which the results may depend, though flipping its bits did not show that."""
        sites = sorted(run.undefined.values(), key=lambda site: site.cause != "undef")
        if not self._outside:
            return next((site for site in sites if site.cause == "undef"), None)
        return sites[0] if sites and self._differs(inputs, run, _Manner(taints=True)) else None

    def _differs(self, inputs: Inputs, run: Run, manner: _Manner) -> bool:
        variation = Variation(poison=int(manner.taints), most_work=patience(run.work))
        other = self._judged(self.written, inputs, variation, manner)
        return bool(other.trap) or not values.are_identical(run.values, other.values)

    def _leave_on_host(self, step: Step, inputs: Inputs, run: Run) -> str | None:
        buffers = [(each, given) for each, given in zip(self.parameters, inputs, strict=True) if each.is_buffer]
        for each, given in buffers:
            if not each.may_alias and sum(np.may_share_memory(given, other) for _, other in buffers) > 1:
                return f", but `{each.name}` is `noalias`, and its array is given twice"
        if self._differs(inputs, run, _Manner(otherwise=True)):
            return ", which depend on addresses, or on an answer that a library or the optimiser may choose"
        made_up = self._image(self.written, Mode()).declared | self._image(step, Mode()).declared
        if any(each.is_event for each in made_up.values()) and "vector-function-abi-variant" in self.module.text:
            return ", but may call the vector form of a function that is only declared"
        after = self.run(step, inputs, Variation(most_work=patience(run.work))).values
        for name in (name for name, effects in made_up.items() if effects.is_library):
            if run.values.get(count := declared.count_of(name), 0) != after.get(count, 0):
                return f", but may know what the library's `{name}` does, which qdlab does not"
        return None

    def _leave_on_device(self, step: Step | None, inputs: Inputs) -> str | None:
        """LLVM also optimises kernels on their way to PTX, and may rely there on whatever the program promises."""
        module = self.module
        functions = [each for name, each in module.defined.items() if step or name in module.device]
        if any(each.opcode == "ptrtoint" for function in functions for each in function):
            return ", which may depend on addresses"
        arrays = [id(each) for each in inputs if each.ndim]
        may_alias = len(set(arrays)) < len(arrays) or not self._function.is_kernel
        if step is None and "noalias" in module.text and may_alias:
            return ", which may be because the program breaks a `noalias`"
        return None

    def remarks(self) -> Sequence[str]:
        made_up = self._image(self.written, Mode()).declared
        seen = {name for _, baseline in self._baselines.values() for name in baseline.first}
        called = [name for name, effects in made_up.items() if not effects.is_event or declared.count_of(name) in seen]
        if not called:
            return ()
        return [f"Only declared, so compared by calls and arguments, with any result made up: {_listed(called)}."]

    def blind_spot(self, run: Run) -> str | None:
        if run.values and self.module.kernels and self.entry == harness.MAIN and not run.launches:
            return f"`{self.entry}` launches no kernel"
        if any(baseline.first for _, baseline in self._baselines.values()) and self._outside:
            return None
        return super().blind_spot(run)

    def blind_to(self, steps: Sequence[Step]) -> str | None:
        skipped, share = unchecked.optnone(self.module, self.entry)
        advice = "Give clang `-Xclang -disable-O0-optnone`"
        return f"the passes skip {_listed(skipped)}, for `optnone`. {advice}" if share > 0.5 else None

    def partly_blind(self) -> Iterator[str]:
        baselines = [baseline for _, baseline in self._baselines.values()]
        if any(baseline.last_event for baseline in baselines):
            yield f"Where it did not end, only its first {_FIRST_EVENTS} calls of declared functions were compared."
        if skipped := unchecked.optnone(self.module, self.entry)[0]:
            yield f"The passes skip {_listed(skipped)}, for `optnone`."
        if self._outside is None:
            return
        if idle := unchecked.called_from_outside(self.module, [self.entry, *self._start_up], self._reached):
            yield f"What is only called from outside the module, or at its end, was not executed: {_listed(idle)}."
        if self.entry != harness.MAIN and (kept := unchecked.state(self.module, self._reached)):
            yield f"What it leaves in {_listed(kept)} for a later call was not compared."
        if holder := next((name for baseline in baselines for name in baseline.unfollowed), None):
            yield f"Of a pointer in {holder}, only whether it is null was compared."


def _listed(symbols: Sequence[str]) -> str:
    return ", ".join([*map(names.quoted, symbols[:_MOST_NAMED]), *(["others"] if symbols[_MOST_NAMED:] else [])])


def _signature(function: Function) -> list[str]:
    return [function.result, *(each.type for each in function.parameters)]

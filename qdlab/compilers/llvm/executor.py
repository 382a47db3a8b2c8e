"""Run any step of a module on its sets of inputs, as the checks ask."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Final

import numpy as np

from qdlab.compilers.adapter import CannotRun, Executor, Fault, Outcome, OutOfTime, Subject, Values, Variation
from qdlab.compilers.exchange import Exchange
from qdlab.compilers.llvm import arguments, harness, offload, passes, planning, results, syntax
from qdlab.compilers.llvm.arguments import Inputs, Parameter
from qdlab.compilers.llvm.engine import Crashed, Engine, Refused, keys
from qdlab.compilers.llvm.layout import NoLayout
from qdlab.compilers.llvm.module import Module
from qdlab.compilers.llvm.steps import Steps
from qdlab.ir.model import at_line
from qdlab.options import Options
from qdlab.run.cuda import Session
from qdlab.run.image import Image, Report, Request, Site
from qdlab.run.launch import Device, Launch, Result, Shape
from qdlab.trace import Step

_MOST_WORK: Final = 50_000_000
_SCREENING_WORK: Final = 200_000
_MOST_SUSPECTS: Final = 32
_ODD_LAYOUT: Final = re.compile(r'^target datalayout = "(?:E|.*\bp0?:(?!64)|(?!.*i64:64))', re.MULTILINE)
NO_PTX: Final = "The PTX was not executed."


class ModuleExecutor(Executor):
    def __init__(self, steps: Steps, engine: Engine, entry: str, first: Sequence[str], main: str) -> None:
        """`first` are the functions that the host runs before the entry."""
        self.steps, self.entry, self._engine, self._first, self._main = steps, entry, engine, first, main
        self._module = module = steps.modules(0)[0]
        code = [each for function in module.defined.values() for each in function]
        is_fast = any(set(each.flags) & syntax.FAST_MATH for each in code) or '-fp-math"="true"' in module.text
        executable = [step.number for step in steps.steps if step.language == "llvm"]
        relaxing = frozenset({*passes.METHODS, *passes.LEVELS})
        self.subject = Subject([], executable, is_fast, relaxing, has_real_run=False, main=main)
        self.parameters: list[Parameter] = []
        self.sets: list[Inputs] = []
        self.invented = False
        self.on_gpu: dict[int, tuple[Report, float]] = {}
        """The real runs, each with what its launches took."""
        self._device_printed = False
        self.uncalled = [name for name in (*first, entry) if name not in module.constructors]
        """The functions that run only because qdlab calls them."""
        self._has_atomics = any(each.opcode in ("atomicrmw", "cmpxchg") for each in code)
        self._zero_sign_is_open = re.search(r"@(?:llvm\.m(?:in|ax)num|fm(?:in|ax))", module.text) is not None
        self._shape = (1, 1, 1), (1, 1, 1)
        self._shape_is_guessed = False
        self._images: dict[tuple[tuple[str, ...], bool], tuple[int, Image]] = {}
        self._plain: dict[tuple[int, int], Report] = {}

    def prepare(self, options: Options, exchange: Exchange) -> None:
        """Settle the inputs. Wrong arguments raise QdlabError."""
        module, function = self._module, self._module.defined[self.entry]
        is_indexed = function.is_kernel and any(".sreg." in name for name in module.closure([self.entry]))
        is_guessed = self._shape_is_guessed = is_indexed and options.grid is None and options.block is None
        self._shape = ((2, 1, 1), (32, 1, 1)) if is_guessed else (options.shape("grid"), options.shape("block"))
        try:
            if _ODD_LAYOUT.search(module.text):
                raise CannotRun("its data layout is not that of a 64-bit little-endian target")
            self.parameters = arguments.parameters(module, function)
            if options.args is not None:
                self.sets = [arguments.read(options.args, exchange, self.entry, self.parameters)]
            elif self.entry == harness.MAIN and [each.type for each in self.parameters] == ["i32", "ptr"]:
                self.sets = [[np.array(1, np.int32), np.zeros(2, np.int64)]]
            elif self.parameters:
                self._invent()
            else:
                self.sets = [[]]
            self.subject.invented_inputs = self.invented or is_guessed
            self.subject.launches = range(1, len(self.sets) + 1)
        except (CannotRun, NoLayout) as reason:
            self.subject.obstacle = str(reason) if isinstance(reason, CannotRun) else f"`{reason}` has no fixed size"

    def _invent(self) -> None:
        """Keep the sets on which the program as written is defined."""
        self.invented, self.sets = True, arguments.invent(self.parameters, math.prod(self._shape[0] + self._shape[1]))
        first = self.plain(0, 1)
        most = _SCREENING_WORK + (0 if first.stop else 2 * first.work)
        trials = [
            first,
            *(
                self._ask(self.steps.modules(0), launch, Variation(most_work=most))
                for launch in range(2, len(self.sets) + 1)
            ),
        ]
        ended = [at for at, each in enumerate(trials) if not each.stop]
        fewest = min((len(trials[at].undefined) for at in ended), default=0)
        kept = [at for at in ended if len(trials[at].undefined) == fewest] or [0]
        self.sets = [self.sets[at] for at in kept]
        self._plain = {(0, launch): trials[at] for launch, at in enumerate(kept, 1)}

    def _image(self, modules: Sequence[Module], *, strict: bool) -> tuple[int, Image]:
        if (key := (tuple(module.text for module in modules), strict)) not in self._images:
            was = self._module.defined[self.entry]
            now = next((module.defined[self.entry] for module in modules if self.entry in module.defined), None)
            if not now or _signature(now.result, now.parameters) != _signature(was.result, was.parameters):
                raise CannotRun(f"a pass removes `{self.entry}` or changes its signature")
            self._images[key] = next(keys), harness.build(modules, self.entry, self._first, strict=strict)
        return self._images[key]

    def run_on(self, session: Session, *, checked: bool) -> None:
        """The real runs: the host's half of the split module in the sandbox, and the PTX on the GPU."""
        if self.subject.obstacle:
            raise CannotRun(self.subject.obstacle)
        last = self.subject.steps[-1]
        for launch in self.subject.launches if checked else ():
            first, stop = self.plain(0, launch).stop, self.plain(last, launch).stop
            is_long = first is not None and first.kind == "endless" and not self.subject.invented_inputs
            if any(each and each.kind != "unknown" for each in (first, stop)) and not is_long:
                raise CannotRun("its run on the CPU stops at a fault")
        modules = self.steps.modules(last)
        names = offload.ptx_names(modules[1].text)

        def device(launch: Launch) -> Result:
            buffers = [
                each._replace(symbol=syntax.bare(names.get(each.symbol, each.symbol))) for each in launch.buffers
            ]
            kernel = syntax.bare(names.get(launch.kernel, launch.kernel))
            shared = planning.dynamic_shared(modules[1], launch.kernel)
            return session(launch._replace(kernel=kernel, shared=shared, buffers=buffers))

        runs: dict[int, tuple[Report, float]] = {}
        for launch in self.subject.launches if checked else [1]:
            before, report = session.seconds, self._ask(modules, launch, Variation(), device=device)
            runs[launch] = report, session.seconds - before
        if session.firsts:
            self.on_gpu, self._device_printed, self.subject.has_real_run = runs, session.has_printed, True
            self.subject.gaps = [gap for gap in self.subject.gaps if gap != NO_PTX]

    def shapes(self) -> Mapping[str, tuple[Shape, ...]]:
        """The grid and the block of each kernel's first launch, as far as the program or the user gave them."""
        if self.entry in self._module.kernels:
            return {} if self._shape_is_guessed else {self.entry: self._shape}
        report = self.on_gpu[1][0] if self.on_gpu else self._plain.get((0, 1))
        return report.shapes if report else {}

    def real(self, launch: int) -> Values | None:
        """A GPU's threads print in any order."""
        report = self.on_gpu[launch][0]
        if report.stop:
            return None
        values = self.values(report, launch).items()
        return {name: each for name, each in values if not (self._device_printed and name.startswith("printed "))}

    def _ask(
        self, modules: Sequence[Module], launch: int, variation: Variation, only: int = -1, device: Device | None = None
    ) -> Report:
        key, made = self._image(modules, strict=modules[0] is self._module)
        kernel = self.entry * self._module.defined[self.entry].is_kernel
        request = Request(*results.packed(self.parameters, self.sets[launch - 1]), variation.most_work or _MOST_WORK)
        request = request._replace(kernel=kernel, grid=self._shape[0], block=self._shape[1], order=variation.order)
        request = request._replace(junk=variation.poison, only=only, jitter=variation.jitter, seed=variation.seed)
        request = request._replace(watches_races=modules[0] is self._module and not self._has_atomics)
        try:
            return self._engine.run(key, made, request, device)
        except TimeoutError:
            raise OutOfTime("the time limit (--timeout) ran out") from None
        except (Refused, Crashed) as error:
            said = str(error).partition("error: ")[2] or str(error)
            raise CannotRun(f"LLVM cannot compile it for this CPU ({said.strip().splitlines()[0][:200]})") from None

    def plain(self, number: int, launch: int) -> Report:
        """A later step gets no more patience than the first step's run suggests."""
        number = self.steps.texts.index(self.steps.texts[number])
        if (number, launch) not in self._plain:
            most = min(64 * self.plain(0, launch).work + 1_000_000, 4 * _MOST_WORK) if number else None
            self._plain[number, launch] = self._ask(self.steps.modules(number), launch, Variation(most_work=most))
        return self._plain[number, launch]

    def values(self, report: Report, launch: int) -> Values:
        return results.compared(
            self._module, self.entry, self.parameters, self.sets[launch - 1], report, self.plain(0, launch)
        )

    def values_of(self, text: str, launch: int) -> Values | None:
        """For a module that is not one of the steps. None if it does not end well."""
        report = self._ask([Module(text)], launch, Variation(most_work=64 * self.plain(0, launch).work + 1_000_000))
        return None if report.stop else self.values(report, launch)

    def fault(self, number: int, site: Site) -> Fault:
        op = self.steps.op(number, site.line)
        text = "reads memory{at} that was never written" if site.kind == "read" else site.text
        message = text.replace("{at}", at_line(op and op.where, self._main))
        if site.kind == "unknown":
            raise CannotRun(f"the program {message}")
        kind = site.kind if site.kind in ("assertion", "endless", "race") else "undefined"
        return Fault(kind, message, (op.id,) if op else ())

    def undefined_sites(self, launch: int) -> list[Site]:
        sites = self._image([self._module], strict=True)[1].sites
        return [sites[number] for number in self.plain(0, launch).undefined]

    def run(self, step: Step, launch: int, variation: Variation) -> Outcome:
        number = step.number
        if self.steps.invalid and number == len(self.steps.steps) - 1:
            return Outcome({}, Fault("invalid", f"fails the verifier: {self.steps.invalid}"))
        is_plain = not (variation.order or variation.poison or variation.jitter)
        report = self.plain(number, launch) if is_plain else self._ask(self.steps.modules(number), launch, variation)
        if report.stop and report.stop.kind == "unknown" and not is_plain:
            return Outcome({}, Fault("undefined", report.stop.text))
        if report.stop:
            return Outcome({}, self.fault(number, report.stop), report.work)
        values = self.values(report, launch)
        if number or not is_plain:
            return Outcome(values, None, report.work)
        poison = next((self.fault(0, site) for site in self.undefined_sites(launch)), None)
        race = self._race(values, launch) if report.launches else None
        return Outcome(values, None, report.work, None, self._has_atomics, race, poison, False, self._zero_sign_is_open)

    def _race(self, values: Values, launch: int) -> Fault | None:
        backwards = self._ask([self._module], launch, Variation(order=1))
        other = {} if backwards.stop else self.values(backwards, launch)
        for name in sorted(values, key=lambda name: name.startswith("printed")):
            if name in other and name.startswith("printed"):
                continue  # threads print in any order
            if name not in other or other[name].tobytes() != values[name].tobytes():
                race = "" if self._has_atomics else "has a data race, and "
                return Fault("race", f"{race}gives `{name}` values that depend on the order of its threads")
        return None

    def explain(self, step: Step, launch: int, fault: Fault) -> Fault:
        """Many undefined values are harmless. Find the one that is not."""
        report = self.plain(step.number, launch)
        if step.number or report.stop or fault.kind != "undefined" or len(report.undefined) < 2:
            return fault
        for number, site in list(zip(report.undefined, self.undefined_sites(launch), strict=True))[:_MOST_SUSPECTS]:
            for junk in (1, 2):
                other = self._ask(
                    [self._module], launch, Variation(poison=junk, most_work=64 * report.work + 1000), number
                )
                if other.stop or not results.same(self.values(other, launch), self.values(report, launch)):
                    return self.fault(0, site)
        return fault

    def blind_spot(self) -> str | None:
        """Why runs that agree show nothing."""
        report = self.plain(0, 1)
        if not self.values(report, 1):
            return f"`{self.entry}` returns, prints and is passed nothing to compare"
        return (
            f"`{self.entry}` launches no kernel"
            if self._module.kernels and self.entry == harness.MAIN and not report.launches
            else None
        )

    def inputs(self, launch: int) -> Values:
        return {each.name: values for each, values in zip(self.parameters, self.sets[launch - 1], strict=True)}


def _signature(result: str, parameters: Sequence[syntax.Operand]) -> list[str]:
    return [result, *(each.type for each in parameters)]

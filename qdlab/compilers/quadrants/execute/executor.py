"""Run the steps of one Quadrants kernel on its recorded launches, for the checks."""

import contextlib
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Final

from qdlab.compilers.quadrants import contents, remedies
from qdlab.compilers.quadrants.contents import Contents
from qdlab.compilers.quadrants.execute import coverage, keeping, oddities, stacks
from qdlab.compilers.quadrants.execute.arena import Arena, scalar_of
from qdlab.compilers.quadrants.execute.bench import Bench
from qdlab.compilers.quadrants.execute.code import Code
from qdlab.compilers.quadrants.execute.derivatives import Derivatives
from qdlab.compilers.quadrants.execute.duals import Duals, accumulations
from qdlab.compilers.quadrants.execute.faults import Faults
from qdlab.compilers.quadrants.execute.indices import Indices
from qdlab.compilers.quadrants.execute.memory import cells_of
from qdlab.compilers.quadrants.execute.outline import KernelOutline
from qdlab.compilers.quadrants.messages import Launched, Replay
from qdlab.compilers.quadrants.recording import Recording
from qdlab.compilers.quadrants.steps import LANGUAGE
from qdlab.errors import CannotRun
from qdlab.execute import protocol
from qdlab.execute.outline import Outline
from qdlab.execute.protocol import Executor, Fault, KernelInfo, Outcome, ShortStack, Written
from qdlab.ir.model import NOWHERE, Op, Role
from qdlab.languages.quadrants import surprises
from qdlab.languages.quadrants.layout import Trees
from qdlab.languages.quadrants.lower import launching, lowering, probes
from qdlab.languages.quadrants.lower.datatypes import NUMBERED
from qdlab.languages.quadrants.lower.function import Mode, Setting
from qdlab.languages.quadrants.lower.probes import Surprise
from qdlab.run.cpu import layout, traps
from qdlab.run.cpu.layout import Stop, Word
from qdlab.run.cpu.variation import Variation, patience
from qdlab.run.cuda import ptx_text
from qdlab.run.values import Values, are_identical
from qdlab.trace import EDIT, Omission, Step

_MOST_OBSERVED: Final = 20_000
_MOST_SUSPECTS: Final = 32
_OBSERVED_WORK: Final = 1_000_000
_REWRITES: Final = {"reverse": "auto_diff", "forward": "auto_diff", "validation": "differentiation_validation_check"}
_FAST_MATH_PASSES: Final = frozenset({"alg_simp", "binary_op_simplify"})
_PROBING: Final = Mode(probes=True)


class KernelExecutor(Executor):
    """It is made while the program runs, so `take_stock` must come before the verdict."""

    def __init__(
        self, recording: Recording, bench: Bench, *, replaced: str = "", earlier: "KernelExecutor | None" = None
    ) -> None:
        """`replaced` is the name of the step that an edit stands for. An `earlier` executor lends its code."""
        self.left_out: list[Omission] | None = None
        """For an edit, in place of what the recording lacks."""
        self._replaced = replaced
        self._recording, self._bench, self._recorded = recording, bench, bench.recorded
        self._compiling = recording.compiling
        self._setting = Setting(self._compiling, Trees(self._compiling.nodes), symbols=bench.symbols)
        self._setting.is_edited = recording.kernel.edited is not None
        self._code = Code(recording, self._setting, bench)
        if earlier:
            self._setting, self._code = earlier._setting, earlier._code
        self._return_types: list[str] = []
        self._replays: dict[tuple[int, str, tuple[str, ...]], Values | None] = {}
        steps = recording.kernel.steps
        # The first lowered IR still has untyped statements.
        self._typed = [step.number for step in steps if step.language == LANGUAGE][1:]
        if self._typed:
            self._setting.has_threads = launching.may_have_threads(self._compiling, steps[self._typed[0]].text)
        self._clamped_at = self._first_step("handle_external_ptr_boundary")
        self._offloaded_at = self._first_step("offload")
        # These passes change the results on purpose, so the steps are compared from there on.
        start = self._first_step(_REWRITES[self._compiling.autodiff]) if self._compiling.autodiff in _REWRITES else 0
        start = 0 if start == len(steps) and self._compiling.autodiff == "validation" else start
        is_gradient = self._compiling.autodiff in ("reverse", "forward")
        has_floats = bool(self._typed) and any(
            "<f" in op.form.text or " f" in op.form.text[:30] for op in steps[self._typed[0]].ops
        )
        is_fast = self._setting.fast_math and has_floats
        self.info = KernelInfo(
            steps=[] if recording.mismatch else [number for number in self._typed if number >= start],
            has_real_run=True,
            fast_math_passes=_FAST_MATH_PASSES if is_fast else frozenset(),
            finite_math=is_fast,
            doubtful_inputs=self._compiling.invented,
            obstacle=recording.mismatch or self._compiling.unrecordable,
            main=recording.main,
            cache=recording.cache,
            strict_option=remedies.STRICT,
            serial_option=None if self._setting.on_gpu else remedies.ONE_THREAD,
            derive=Derivatives(Duals(recording, self.execute), self._typed, start, bench).check
            if is_gradient
            else None,
        )
        if is_gradient and self._typed:
            self._setting.accumulations = accumulations(recording, steps[self._typed[0]])
        self._literals: dict[int, list[Op]] = {}
        if self.info.steps and not (is_gradient or self._compiling.invented):
            flow = surprises.Flow(self.first.ops)
            self._setting.may_overflow, self._literals = flow.may_overflow(), flow.widened_literals()
            self._setting.literals = {op: list(map(surprises.readings, each)) for op, each in self._literals.items()}

    @property
    def first(self) -> Step:
        return self._recording.kernel.steps[self.info.steps[0]]

    def foresee(self) -> None:
        """Compile the first step while the compiler is still at work. Its floats will most likely need probing."""
        self._precompile([(self.first, Mode()), *[(self.first, Mode(jitter=True))] * self.info.finite_math])

    def prepare(self) -> None:
        """Compile what every launch will need, while there is time to spare."""
        steps = self.info.worth_running(self._recording.kernel)
        self._precompile([(step, Mode()) for step in (*steps[:1], *steps[-1:])])

    def _precompile(self, wanted: Sequence[tuple[Step, Mode]]) -> None:
        with contextlib.suppress(CannotRun):
            for step, mode in () if self.info.obstacle or self._bench.is_crowded else wanted:
                self._entry(step, mode)

    def compile(self, step: Step) -> None:
        """Raises CannotRun, whose context is the `Unsupported` statement if there is one."""
        self._entry(step, Mode())

    def catch_up(self) -> None:
        """For one that was made before its kernel's last steps came."""
        steps = self._recording.kernel.steps
        self.info.steps = [
            *self.info.steps,
            *(s.number for s in steps[self._typed[-1] + 1 :] if s.language == LANGUAGE),
        ]
        self.info.cache, self.info.obstacle = self._recording.cache, self._recording.mismatch or self.info.obstacle

    def take_stock(self, kernels: int) -> None:
        recording, info = self._recording, self.info
        info.launches, info.passed = coverage.for_the_verdict(recording)
        info.aliased = {number: said for number in info.launches if (said := self._aliasing(number))}
        info.emulated = [
            each.number for each in recording.kernel.steps if each.language == "ptx" and recording.is_virtual
        ]
        info.obstacle = recording.mismatch or info.obstacle or (None if info.launches else coverage.why_none(recording))
        info.steps = [] if recording.mismatch else info.steps
        info.is_out_of_time, info.kernels = recording.is_out_of_time, kernels
        recording.kernel.setup = recording.kernel.setup or keeping.setup_of(recording, info.steps)

    def _first_step(self, name: str) -> int:
        steps = self._recording.kernel.steps
        names = (self._replaced if step.name == EDIT else step.name for step in steps)
        return next((number for number, each in enumerate(names) if name in each.split("+")), len(steps))

    def omissions(self) -> list[Omission]:
        if self.left_out is not None:
            return self.left_out
        return coverage.omissions(self._recording, len(self.info.launches) + self.info.passed)

    def _aliasing(self, launch: int) -> str | None:
        arrays = self._recording.records[launch].before.arrays
        for (a, first), (b, second) in itertools.combinations(arrays.items(), 2):
            gap = second.offset - first.offset
            if first.segment == second.segment and -second.size < gap < first.size and first.size and second.size:
                names = " and ".join(f"`{contents.array_name(self._compiling, *key)}`" for key in (a, b))
                return f"{names} are one array, which Quadrants does not support."
        return None

    def _entry(self, step: Step, mode: Mode) -> tuple[str, Arena]:
        notices = step is self.first and mode in (Mode(), _PROBING)
        return self._code.entry(self.first, step, mode._replace(clamps=step.number < self._clamped_at, notices=notices))

    def execute(
        self,
        step: Step,
        launch: int,
        variation: Variation,
        mode: Mode,
        *,
        ready: Callable[[Arena], None] | None = None,
    ) -> Arena:
        """Leaves the results in the arena. `ready` is called when the launch has been set out there."""
        before, journal = self._recording.records[launch].before, variation.journal
        try:
            entry, arena = self._entry(step, mode._replace(jitter=variation.jitter > 0, journals=bool(journal)))
            is_ours, self._bench.tenant = self._bench.tenant is arena, arena
            arena.prepare(before, self._recorded.before(before), variation, is_ours=is_ours)
        except (OSError, MemoryError) as error:
            raise CannotRun(f"step {step.number} could not be executed ({str(error)[:200]})") from None
        if mode.dual or not self._watches_races(step):
            arena.machine[Word.WATCHES_RACES] = 0
        if ready:
            ready(arena)
        if journal:
            journal.arm(arena.machine)
        arena.machine.run(entry)
        if journal:
            journal.read(arena.machine)
        if journal and journal.span:
            journal.cells |= cells_of(self._compiling, before, arena.live_segments(), arena.start)
        return arena

    def _results(self, launch: int, arena: Arena) -> Values:
        returns = arena.returns()
        self._return_types = self._return_types or [value.dtype.name for value in returns]
        values = Contents(self._compiling, self._recording.records[launch].before, arena.segments()).values()
        return contents.returned(returns) | values | arena.printed()

    def _watches_races(self, step: Step) -> bool:
        is_one_thread = self._compiling.options.get("cpu_max_num_threads") == "1" and self._compiling.threads_chosen
        if is_one_thread and not self._setting.on_gpu:
            return False
        return step.number < self._offloaded_at or self._setting.on_gpu or not self._has_lone_thread_task

    @cached_property
    def _has_lone_thread_task(self) -> bool:
        """A serialized range loop becomes a serial task, but a struct loop's task does not print its one thread."""
        steps, first = self._recording.steps, self._recording.kernel.steps[self._typed[0]]
        loops = [op for op in first.ops if op.id in steps.serial_loops and op.parent == NOWHERE]
        return any(op.form.kind != "for" for op in loops)

    def run(self, step: Step, launch: int, variation: Variation) -> Outcome:
        arena = self.execute(step, launch, variation, Mode())
        if arena.stop:
            fault = Faults(self._recording, step).trapped(arena)
            if fault.kind == "assertion" and all(op.id not in fault.ops for op in self.first.ops):
                raise CannotRun(f"it {fault.message}, which debug mode added")
            return Outcome({}, fault)
        outcome = Outcome(
            self._results(launch, arena),
            work=arena.work,
            zero_sign_is_open=bool(arena["tie"]),
            has_wrapped=bool(arena.slot(probes.WRAPPED)),
        )
        ordered, drew, overlap = arena["ordered"], arena["drew"], traps.Party.at(arena.machine, layout.LATER)
        poison = arena["poison"] or arena["customary_poison"]
        in_threads = [each for each in arena.machine.undefined() if each.site]
        if not (ordered or drew or overlap or poison or in_threads):
            return outcome
        faults = Faults(self._recording, step)
        reasons = [(drew, "it draws random numbers"), (ordered, "it depends on the order of atomic operations")]
        return replace(
            outcome,
            unrepeatable=next((reason + faults.at(mark - 1) for mark, reason in reasons if mark), None),
            overlap=faults.overlap(overlap.site) if overlap else None,
            poison=faults.undefined(in_threads[0]) if in_threads else faults.poison(poison - 1) if poison else None,
            poison_is_customary=not (arena["poison"] or in_threads),
        )

    def explain(self, step: Step, launch: int, fault: Fault) -> Fault:
        if fault.kind == "undefined" and (culprit := self._undefined_that_shows(step, launch)):
            return culprit
        op = next((op for op in step.ops if op.id in fault.ops), None)
        if op is None or fault.kind not in ("undefined", "race") or not op.form.role & (Role.READS | Role.WRITES):
            return fault
        words: dict[Word, int] = {}

        def look_out(arena: Arena) -> None:
            for word, value in words.items():
                arena.machine[word] = value + 2 * arena.began if word == Word.SUSPECT_STAMP else value

        def run() -> Arena:
            return self.execute(step, launch, Variation(), Mode(watched=op.id), ready=look_out)

        arena = run()
        if fault.kind == "race" and not arena.stop:
            words[Word.STOPS_AT_RACE] = 1
            arena = run()
        if arena.stop == Stop.RACE:  # one more run finds the earlier of the two accesses
            words[Word.SUSPECT_SLOT] = arena.machine[Word.RACE_SLOT]
            words[Word.SUSPECT_STAMP] = arena.machine[Word.RACE_STAMP] - 2 * arena.began
            arena = run()
        return Faults(self._recording, step).trapped(arena) if arena.stop else fault

    def _undefined_that_shows(self, step: Step, launch: int) -> Fault | None:
        """Threads get many undefined values that are harmless. Find the one that is not."""
        if not self._setting.has_threads or (plain := self.run(step, launch, Variation())).fault:
            return None
        for origin in [each for each in self._bench.machine().undefined() if each.site][:_MOST_SUSPECTS]:
            for poison in (1, 2):
                varied = self.run(
                    step, launch, Variation(poison=poison, focus=origin.site, most_work=patience(plain.work))
                )
                if varied.fault or not are_identical(plain.values, varied.values):
                    return Faults(self._recording, step).undefined(origin)
        return None

    def diverging(self, before: Step, after: Step, launch: int) -> protocol.Diverging:
        if max(len(before.ops), len(after.ops)) > _MOST_OBSERVED:
            return {}
        seen: list[protocol.Digests] = []
        for step in (before, after):
            arena = self.execute(step, launch, Variation(most_work=_OBSERVED_WORK), Mode(observes=True))
            keys = self._setting.observed
            digests = arena.machine.take_digests(len(keys))
            seen.append({op.id: digests[keys[op.id]] for op in step.ops if op.id in keys})
        return protocol.diverging(*seen)

    def inputs(self, launch: int) -> Values:
        return self._recorded.values_before(self._compiling, self._recording.records[launch].before)

    def symptoms(self, launch: int, outcome: Outcome) -> list[str]:
        made = (count := oddities.non_finite(outcome.values)) and count > oddities.non_finite(self.inputs(launch))
        signs = {Surprise.OVERFLOW: outcome.has_wrapped, Surprise.NON_FINITE: made and not self._compiling.invented}
        return [kind.name for kind, shows in signs.items() if shows]

    def oddities(self, launch: int, outcome: Outcome) -> list[Fault]:
        symptoms = self.symptoms(launch, outcome)
        return list(self._oddities.of(launch, outcome, symptoms)) if symptoms or self._literals else []

    @cached_property
    def _oddities(self) -> "oddities.Oddities":
        def probe(launch: int, ready: Callable[[Arena], None], work: int) -> tuple[Arena, Values | None]:
            arena = self.execute(self.first, launch, Variation(most_work=patience(work)), _PROBING, ready=ready)
            return arena, None if arena.stop else self._results(launch, arena)

        return oddities.Oddities(probe, Faults(self._recording, self.first), self.first.ops, self._literals)

    def short_stack(self, launch: int) -> ShortStack | None:
        if self.info.derive is None:
            return None
        probe = partial(self.execute, launch=launch, variation=Variation(), mode=_PROBING)
        return stacks.shortest(self.info.worth_running(self._recording.kernel), probe, self._compiling.options)

    def as_written(self, launch: int) -> Written | None:
        if (found := self._recording.records[launch].before.interpreted) is None:
            return None
        places = {name: self._recording.sources.locate(*place) for name, place in found.places.items()}
        return Written(self._returned(found.returns) | found.values, places)

    def afresh(self, launch: int) -> Values | None:
        return self.replay(launch, "")

    def real(self, launch: int) -> Values | None:
        return self._values_after(launch, self._recording.records[launch].after)

    def _values_after(self, launch: int, after: Launched | None) -> Values | None:
        if after is None:
            return None
        values = self._recorded.values_after(self._compiling, self._recording.records[launch].before, after)
        return self._returned(after.returns) | values

    def _returned(self, returns: Sequence[int | float]) -> Values:
        if len(returns) != len(self._return_types):
            return {}
        scalars = {scalar.dtype: scalar for scalar in NUMBERED}
        typed = zip(self._return_types, returns, strict=True)
        return contents.returned([scalar_of(scalars[dtype], value) for dtype, value in typed])

    def remedies(self, step: Step) -> Sequence[str]:
        return remedies.for_step(step, self._compiling.options)

    def without_back_end(self, launch: int, steps: Sequence[Step]) -> Values | None:
        return self.replay(launch, "", tuple(name for step in steps for name in ptx_text.entries(step.text)))

    def replay(self, launch: int, option: str, unoptimised: tuple[str, ...] = ()) -> Values | None:
        if self._compiling.checkpoints:  # the worker would launch it with no flags to yield on
            return None
        if (key := (launch, option, unoptimised)) not in self._replays:
            record = self._recording.records[launch]
            request = Replay(record.before, option, unoptimised)
            # Without the fault the kernel takes about as long, but with it the launch may never end.
            patience = (
                10 + 3 * self._recording.kernel.compile_seconds + 30 * (record.after.seconds if record.after else 0)
            )
            after = self._bench.replay(request, min(patience, max(self._bench.deadline - time.monotonic(), 1)))
            self._replays[key] = self._values_after(launch, after)
        return self._replays[key]

    def is_returned(self, name: str) -> bool:
        return name.startswith(contents.RETURNED)

    def outline(self, step: Step, launch: int) -> Outline:
        split = self._first_step("make_cpu_multithreaded_range_for")
        unsplit = self._recording.kernel.steps[split - 1] if step.number >= split else None
        recording = self._recording
        outline = KernelOutline(recording, step, unsplit)
        indices = Indices(recording, recording.kernel.steps[self._typed[0]], recording.records[launch].before)
        outline.digits.update((scope, indices.of(owner)) for scope, owner in enumerate(outline.owners))
        return outline

    def levels(self, step: Step) -> Mapping[int, int]:
        if not self._compiling.loops:
            return {}
        found = lowering.levels(self._recording.steps, self._compiling.outer_level, step)
        for op in step.ops:
            if op.parent in found:
                found[op.id] = found[op.parent]
        return {identity: level for identity, level in found.items() if level >= 0}

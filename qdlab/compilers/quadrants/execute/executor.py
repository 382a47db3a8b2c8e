"""Run the steps of one Quadrants kernel on its recorded launches, for the checks."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Final

from qdlab.compilers.quadrants import remedies
from qdlab.compilers.quadrants.execute import memory
from qdlab.compilers.quadrants.execute.arena import Arena, scalar_of
from qdlab.compilers.quadrants.execute.derivatives import Derivatives
from qdlab.compilers.quadrants.execute.faults import Faults
from qdlab.compilers.quadrants.execute.memory import Contents, Recorded
from qdlab.compilers.quadrants.messages import Launched, Replay
from qdlab.compilers.quadrants.recording import Recording
from qdlab.compilers.quadrants.steps import LANGUAGE
from qdlab.errors import CannotRun
from qdlab.execute import protocol
from qdlab.execute.protocol import Executor, Fault, KernelInfo, Outcome
from qdlab.ir.model import NOWHERE, Role
from qdlab.languages.quadrants.layout import Trees
from qdlab.languages.quadrants.lower import launching, lowering, runtime
from qdlab.languages.quadrants.lower.control import Unsupported
from qdlab.languages.quadrants.lower.datatypes import NUMBERED
from qdlab.languages.quadrants.lower.function import Mode, Setting
from qdlab.run.cpu import layout, machine, traps
from qdlab.run.cpu.layout import Stop, Word
from qdlab.run.cpu.variation import Variation, patience
from qdlab.run.cuda import ptx_text
from qdlab.run.values import Values, are_identical
from qdlab.trace import Step

_MOST_OBSERVED: Final = 20_000
_MOST_SUSPECTS: Final = 32
_OBSERVED_WORK: Final = 1_000_000
_REWRITES: Final = {"reverse": "auto_diff", "forward": "auto_diff", "validation": "differentiation_validation_check"}
_FAST_MATH_PASSES: Final = frozenset({"alg_simp", "binary_op_simplify"})
_OVER_BUDGET: Final = "its arrays and fields do not fit the memory for recorded launches (--budget)"

Replayer = Callable[[Replay, float], Launched | None]


class KernelExecutor(Executor):
    def __init__(self, recording: Recording, recorded: Recorded, replay: Replayer, deadline: float) -> None:
        self._recording, self._recorded, self._replay, self._deadline = recording, recorded, replay, deadline
        self._compiling = recording.compiling
        self._setting = Setting(self._compiling, Trees(self._compiling.nodes))
        self._resources = ExitStack()
        self._entries: dict[tuple[int, Mode], str] = {}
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
        obstacle = recording.mismatch or self._compiling.unrecordable or (None if recording.records else _OVER_BUDGET)
        is_fast = self._setting.fast_math and has_floats
        self.info = KernelInfo(
            launches=list(recording.records),
            steps=[] if recording.mismatch else [number for number in self._typed if number >= start],
            has_real_run=True,
            fast_math_passes=_FAST_MATH_PASSES if is_fast else frozenset(),
            finite_math=is_fast,
            doubtful_inputs=self._compiling.invented,
            aliased={number: said for number in recording.records if (said := self._aliasing(number))},
            obstacle=obstacle,
            main=recording.main,
            emulated=[step.number for step in steps if step.language == "ptx" and recording.is_virtual],
            strict_option=remedies.STRICT,
            serial_option=None if self._setting.on_gpu else remedies.ONE_THREAD,
            derive=Derivatives(recording, self._typed, start, self.execute).check if is_gradient else None,
        )

    def close(self) -> None:
        self._resources.close()

    def _first_step(self, name: str) -> int:
        steps = self._recording.kernel.steps
        return next((step.number for step in steps if name in step.name.split("+")), len(steps))

    def gaps(self) -> list[str]:
        recorded, launched = len(self._recording.records), self._recording.kernel.launch_count
        said = (
            f"Launches 1 to {recorded} of {launched} were checked"
            if recorded > 1
            else f"Launch 1 of {launched} was checked"
        )
        called = dict.fromkeys(f"`{name.rsplit('_', 2)[0]}`" for name in self._compiling.callees)
        unseen = f"The passes over the `qd.real_func` {', '.join(called)} were not checked."
        gaps = [f"{said}; the rest did not fit --budget."] if recorded < launched else []
        return [*gaps, *[unseen] * bool(called), *filter(None, [self._recording.gap])]

    def _aliasing(self, launch: int) -> str | None:
        arrays = self._recording.records[launch].before.arrays
        for (a, first), (b, second) in itertools.combinations(arrays.items(), 2):
            gap = second.offset - first.offset
            if first.segment == second.segment and -second.size < gap < first.size and first.size and second.size:
                names = " and ".join(f"`{memory.array_name(self._compiling, *key)}`" for key in (a, b))
                return f"{names} are one array, which Quadrants does not support."
        return None

    @cached_property
    def _machine(self) -> machine.Machine:
        borrowed = self._resources.enter_context(machine.borrow(self._deadline))
        borrowed.library(runtime.library())
        return borrowed

    @cached_property
    def _lowering(self) -> lowering.Lowering:
        return lowering.Lowering(self._setting, self._recording.steps, self._recording.kernel.steps[self.info.steps[0]])

    @cached_property
    def _arena(self) -> Arena:
        return Arena(self._machine, self._setting)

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
        mode = mode._replace(jitter=variation.jitter > 0, clamps=step.number < self._clamped_at)
        before = self._recording.records[launch].before
        try:
            if (step.number, mode) not in self._entries:
                self._entries[step.number, mode] = self._lowering.module(step, mode, self._machine.load)
            self._arena.prepare(before, self._recorded.before(before), variation)
        except Unsupported as error:
            raise Faults(self._recording, step).unsupported(error) from None
        except (OSError, MemoryError) as error:
            raise CannotRun(f"step {step.number} could not be executed ({str(error)[:200]})") from None
        if mode.dual or not self._watches_races(step):
            self._machine[Word.WATCHES_RACES] = 0
        if ready:
            ready(self._arena)
        self._machine.run(self._entries[step.number, mode])
        return self._arena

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
            first = self._recording.kernel.steps[self.info.steps[0]]
            if fault.kind == "assertion" and all(op.id not in fault.ops for op in first.ops):
                raise CannotRun(f"it {fault.message}, which debug mode added")
            return Outcome({}, fault)
        returns = arena.returns()
        self._return_types = self._return_types or [value.dtype.name for value in returns]
        values = Contents(self._compiling, self._recording.records[launch].before, arena.segments()).values()
        outcome = Outcome(
            memory.returned(returns) | values | arena.printed(),
            work=arena.work,
            zero_sign_is_open=bool(arena["tie"]),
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
        for origin in [each for each in self._machine.undefined() if each.site][:_MOST_SUSPECTS]:
            for poison in (1, 2):
                varied = self.run(
                    step, launch, Variation(poison=poison, focus=origin.site, most_work=patience(plain.work))
                )
                if varied.fault or not are_identical(plain.values, varied.values):
                    return Faults(self._recording, step).undefined(origin)
        return None

    def diverging(self, before: Step, after: Step, launch: int) -> list[int]:
        if max(len(before.ops), len(after.ops)) > _MOST_OBSERVED:
            return []
        seen: list[protocol.Digests] = []
        for step in (before, after):
            arena = self.execute(step, launch, Variation(most_work=_OBSERVED_WORK), Mode(observes=True))
            keys = self._setting.observed
            digests = arena.machine.take_digests(len(keys))
            seen.append({op.id: digests[keys[op.id]] for op in step.ops if op.id in keys})
        return protocol.diverging(*seen)

    def inputs(self, launch: int) -> Values:
        before = self._recording.records[launch].before
        return Contents(self._compiling, before, self._recorded.before(before)).values()

    def real(self, launch: int) -> Values | None:
        return self._values_after(launch, self._recording.records[launch].after)

    def _values_after(self, launch: int, after: Launched | None) -> Values | None:
        if after is None:
            return None
        segments = [self._recorded[span] for span in after.contents]
        values = Contents(self._compiling, self._recording.records[launch].before, segments).values()
        if len(after.returns) != len(self._return_types):
            return values
        scalars = {scalar.dtype: scalar for scalar in NUMBERED}
        typed = zip(self._return_types, after.returns, strict=True)
        return memory.returned([scalar_of(scalars[dtype], value) for dtype, value in typed]) | values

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
            after = self._replay(request, min(patience, max(self._deadline - time.monotonic(), 1)))
            self._replays[key] = self._values_after(launch, after)
        return self._replays[key]

    def levels(self, step: Step) -> Mapping[int, int]:
        if not self._compiling.loops:
            return {}
        found = lowering.levels(self._recording.steps, self._compiling.outer_level, step)
        for op in step.ops:
            if op.parent in found:
                found[op.id] = found[op.parent]
        return {identity: level for identity, level in found.items() if level >= 0}

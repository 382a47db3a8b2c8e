"""Run any step of one module on its sets of inputs, as the checks ask."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.adapter import CannotRun, Fault, Outcome, OutOfTime, Subject, Values, Variation
from qdlab.compilers.mlir import engine, entry, source
from qdlab.compilers.mlir.arena import Lowered, Request, Site
from qdlab.compilers.mlir.engine import Engine
from qdlab.compilers.mlir.execute import arguments, inventing, numbers, printing
from qdlab.compilers.mlir.execute.arguments import Inputs
from qdlab.compilers.mlir.execute.running import UNSET_RESULT, CalledOtherwise, Run, Runner, Signature
from qdlab.compilers.mlir.messages import Crashed, Diagnostic, Refused
from qdlab.compilers.mlir.steps import LANGUAGE
from qdlab.compilers.mlir.types import Unsupported
from qdlab.ir.model import Listing, Role, at_line
from qdlab.trace import Kernel, Step

_DEVICE_CODE: Final = re.compile(r"(nvvm|rocdl|spirv)\..*|gpu\.binary")
_RESOURCE: Final = re.compile(r'dense_resource<"?([^">]*)"?>')
_MOST_TRIAL_WORK: Final = 20_000_000
_ENOUGH_WORK: Final = 5_000_000
"""No more sets are made up once those kept take this many loop iterations."""
_MOST_SUSPECTS: Final = 64
_names = (f"step{number}" for number in itertools.count())


class ModuleExecutor:
    def __init__(
        self, kernel: Kernel, function: str | None, invalid: Diagnostic | None, process: Engine, main: str
    ) -> None:
        self.subject = Subject([], [], fast_math=False, has_real_run=False, main=main)
        self.signature = Signature({}, {}, frozenset())
        self.sets: list[Inputs] = []
        self.invented = ""
        """A sentence about the arguments, if they were made up."""
        self.emulates_grid = False
        self._kernel, self._function, self._invalid, self._engine = kernel, function, invalid, process
        self._main, self._first = main, kernel.steps[0]
        self._runner = Runner()
        self._resources: dict[str, str] = {}
        self._code: dict[tuple[Listing, bool], tuple[str, Lowered] | str] = {}
        self._plain: dict[tuple[Listing, int], Run] = {}
        self._unexecuted: str | None = None
        self._late_start: str | None = None
        """Why the module as written cannot be executed, if a later step can."""
        self._zero_sign_is_open = re.search(r"m(ax|in)numf?\b|fastmath<(?!none)", self._first.text) is not None

    def close(self) -> None:
        self._runner.close()

    def prepare(self, text: str, given: object, variables: dict[str, Any] | None) -> None:
        """Settle the signature, the inputs and the steps. Wrong arguments raise QdlabError."""
        self.subject.steps, self._resources = [0], source.resources(text)
        try:
            if self._function is None or not engine.is_installed():
                raise CannotRun(engine.MISSING if self._function else entry.why_none(self._first))
            code = self._find_first()
            names = source.parameter_names(text, self._function, len(code.parameters))
            results = ["result"] if len(code.results) == 1 else [f"result {at}" for at in range(len(code.results))]
            names = [f"%{name}" if name in results else name for name in names]
            parameters = dict(zip(names, code.parameters, strict=True))
            self.signature = Signature(parameters, dict(zip(results, code.results, strict=True)), code.unobserved)
            for shaped in (*code.parameters, *code.results):
                if not numbers.is_exchangeable(shaped):
                    raise CannotRun(f"`@{self._function}` takes or returns a `{shaped.text}`, which NumPy cannot hold")
            if given is not None:
                self.sets = [arguments.read(given, variables, self._function, self.signature.parameters)]
            elif code.parameters:
                self._invent()
            else:
                self.sets = [[]]
            self.subject.launches = range(1, len(self.sets) + 1)
            self._choose_steps()
        except CannotRun as reason:
            self.subject.obstacle, self.subject.launches = str(reason), []

    def _find_first(self) -> Lowered:
        """A dialect of the user's own has no meaning to us, but what its passes make of it may."""
        try:
            return self._lowered(self._first, jitter=False)[1]
        except OutOfTime:
            raise
        except CannotRun as reason:
            for step in self._kernel.steps[1:]:
                if step.language == LANGUAGE and step.changes and not self.is_invalid(step):
                    with contextlib.suppress(CannotRun):
                        code = self._lowered(step, jitter=False)[1]
                        self._first, self._late_start, self.subject.steps = step, str(reason), [step.number]
                        return code
            raise

    def _invent(self) -> None:
        """Keep the sets on which the program as written is defined."""
        types = list(self.signature.parameters.values())
        self.invented = "The arguments are made up from the entry function's types; --args gives real ones."
        failed = self._keep(inventing.usual(types))
        self._prefer_tame()
        if not self.sets and not any(run.endless for _, run in failed):
            self._keep(inventing.unusual(types))
        elif not failed and sum(run.work for run in self._plain.values()) < _ENOUGH_WORK:
            self._keep(inventing.uneven(types))
        if self.sets and failed:
            left_out = "one made-up set of inputs" if len(failed) == 1 else f"{len(failed)} made-up sets of inputs"
            self.subject.gaps = [f"Left out: {left_out} on which the program as written is undefined or too slow."]
        elif failed:
            self.sets, self._plain[self._first.parts[0], 1] = [failed[0][0]], failed[0][1]
            tiny = self._run(self._first, inventing.tiny(types), Variation(most_work=_MOST_TRIAL_WORK))
            spared = failed[0][1].stopped is not None and tiny.stopped is None
            self.subject.invented_inputs = spared or _depends_on_inputs(failed)

    def _prefer_tame(self) -> None:
        """Where floats overflow or underflow, a harmless change of order gives quite other results."""
        runs = [self._plain.pop((self._first.parts[0], at + 1)) for at in range(len(self.sets))]
        pairs = list(zip(self.sets, runs, strict=True))
        pairs = [(inputs, run) for inputs, run in pairs if not any(map(_is_extreme, run.values.values()))] or pairs
        self.sets = [inputs for inputs, _ in pairs]
        self._plain |= {(self._first.parts[0], at): run for at, (_, run) in enumerate(pairs, 1)}

    def _keep(self, candidates: Iterable[Inputs]) -> list[tuple[Inputs, Run]]:
        """Gives those that are not kept."""
        work, failed = 0, list[tuple[Inputs, Run]]()
        for inputs in candidates:
            patience = _MOST_TRIAL_WORK * (1 if failed or self.sets else 5)
            run = self._run(self._first, inputs, Variation(most_work=patience))
            if run.stopped or self._culprit(self._first, inputs, run, [0]) is not None:
                failed.append((inputs, run))
            else:
                self.sets.append(inputs)
                self._plain[self._first.parts[0], len(self.sets)] = run
                work += run.work
            if work > _ENOUGH_WORK or sum(each.work for _, each in failed) > 2 * _MOST_TRIAL_WORK:
                break
        return failed

    def _choose_steps(self) -> None:
        every = [step for step in self._kernel.steps[self._first.number :] if step.language == LANGUAGE]
        steps = every[:1] + list(itertools.takewhile(lambda step: not _is_device_code(step), every[1:]))
        if any(step.phase == "nvvm" for step in every):  # the default pipeline, which executes up to outlining
            steps = [step for step in steps if step.stage != "lowering"]
        gaps = list(self.subject.gaps)
        if self._late_start:
            gaps.append(f"The steps up to and including `{self._first.name}` were not judged: {self._late_start}.")
        if len(steps) < len(every):
            gaps.append(f"The device steps, from `{every[len(steps)].name}` on, were not executed.")
        elif (last := self._kernel.steps[-1].language) != LANGUAGE:
            gaps.append(f"The LLVM IR {'and the PTX were' if last == 'ptx' else 'was'} not executed.")
        if self._invalid:
            steps += every[len(steps) :][-1:]
        else:
            self.last_run(self._first, 1)
            for at, (before, step) in enumerate(itertools.pairwise(steps), 1):
                if self._head(step) != self._head(before) and isinstance(
                    found := self._obstacle(step), CalledOtherwise
                ):
                    steps, self._unexecuted = steps[:at], f"after `{step.name}`, {found}"
                    break
            while len(steps) > 1 and (obstacle := self._obstacle(steps[-1])):
                steps, self._unexecuted = steps[:-1], f"after `{steps[-1].name}`, {obstacle}"
        self.subject.steps, self.subject.gaps = [step.number for step in steps], gaps
        self.emulates_grid = any(op.form.kind.startswith("gpu.launch") for op in steps[-1].ops)

    def _head(self, step: Step) -> list[str]:
        named = f"@{self._function}("
        return [op.form.text for op in step.parts[0].ops if op.form.kind == "func.func" and named in op.form.text]

    def _obstacle(self, step: Step) -> CannotRun | None:
        try:
            self.last_run(step, 1)
        except OutOfTime:
            raise
        except CannotRun as reason:
            return reason
        return None

    def qualify(self) -> None:
        """What the checks could not know: steps that they were not given, or an invalid one that they never met."""
        kernel = self._kernel
        if self._invalid and kernel.verdict in ("undecided", "agrees"):
            last = kernel.steps[-1]
            kernel.verdict, kernel.guilty, last.check = "miscompiled", last.number, "undefined"
            kernel.message = f"After `{last.name}` ({last.place}), the IR {self._refusal().message}."
        elif self._late_start and kernel.verdict == "user-error":
            said = f"After `{self._first.name}`, {kernel.message[0].lower()}{kernel.message[1:]}"
            kernel.verdict = "undecided"
            kernel.message = f"{said} Whether it did so as written is not known: {self._late_start}."
        elif self._late_start and kernel.verdict == "agrees" and sum(step.executed for step in kernel.steps) < 2:
            kernel.verdict, kernel.message = "undecided", f"qdlab cannot judge it: {self._late_start}."
        elif kernel.verdict == "agrees" and self._unexecuted:
            good = kernel.steps[self.subject.steps[-1]]
            kernel.steps[good.number + 1].check, kernel.verdict = "cannot-run", "undecided"
            kernel.message = f"qdlab cannot judge it: {self._unexecuted}. The steps before that agree."
        elif kernel.verdict == "agrees" and not self.last_run(self._first, 1).values:
            kernel.verdict = "undecided"
            kernel.message = (
                f"qdlab cannot judge it: `@{self._function}` returns, prints and is passed nothing to compare."
            )

    def _lowered(self, step: Step, *, jitter: bool) -> tuple[str, Lowered]:
        key = step.parts[0], jitter
        if key not in self._code:
            text = _RESOURCE.sub(lambda found: self._resources.get(found[1], found[0]), step.text)
            try:
                request = Request(self._function or "", next(_names), jitter, step.parts == self._kernel.steps[0].parts)
                self._code[key] = request.name, self._engine.ask("upstream", "lower", text, request)
            except Unsupported as error:
                what, *line = error.args
                self._code[key] = f"it cannot execute {what}{self._place(step, sum(line))}"
            except Refused as refusal:
                first = refusal.diagnostics[0]
                self._code[key] = (
                    f"qdlab's own MLIR cannot read the IR{self._place(step, first.line)} ({first.message[:200]})"
                )
            except Crashed as crash:
                self._code[key] = f"its own MLIR {crash.args[0]} on reading the IR"
            except TimeoutError:
                raise OutOfTime("the time limit (--timeout) ran out") from None
        if isinstance(found := self._code[key], str):
            raise CannotRun(found)
        return found

    def _place(self, step: Step, line: int) -> str:
        ops = step.parts[0].ops
        return at_line(ops[line - 1].where, self._main) if 0 < line <= len(ops) else ""

    def _run(self, step: Step, inputs: Inputs, variation: Variation, focus: int = 0) -> Run:
        name, code = self._lowered(step, jitter=bool(variation.jitter))
        return self._runner.run(name, code, self.signature, inputs, variation, self._engine.deadline, focus)

    def last_run(self, step: Step, launch: int) -> Run:
        """A plain run, with no more patience than the first step's run suggests."""
        if step.parts[0] is self._first.parts[0]:
            return self._plain_run(step, launch, None)
        first = self._plain_run(self._first, launch, None)
        return self._plain_run(step, launch, first.work if first.endless else 64 * first.work + _MOST_TRIAL_WORK)

    def _plain_run(self, step: Step, launch: int, most_work: int | None) -> Run:
        key = step.parts[0], launch
        if key not in self._plain:
            self._plain[key] = self._run(step, self.sets[launch - 1], Variation(most_work=most_work))
        return self._plain[key]

    def printed(self, step: Step, run: Run) -> str:
        return printing.text(run.printed, self._lowered(step, jitter=False)[1].sites)

    def _fault(self, step: Step, site: Site, details: Sequence[int] = ()) -> Fault:
        ops = step.parts[0].ops
        place = self._place(step, site.line)
        message = site.text.replace(" {at}", "{at}").format(*details, at=place)
        return Fault(
            "assertion" if site.kind == "assertion" else "undefined",
            message,
            (ops[site.line - 1].id,) * bool(site.line),
        )

    def _undefined_value(self, step: Step, number: int) -> Fault:
        if number == UNSET_RESULT:
            returns = [at for at, op in enumerate(step.ops, 1) if op.form.role & Role.RETURN]
            return self._fault(
                step, Site(sum(returns[-1:]) * (len(returns) == 1), "poison", "returns memory {at} that was never set")
            )
        site = self._lowered(step, jitter=False)[1].sites[number]
        text = site.text or "reads memory {at} that was never set"
        return self._fault(step, site._replace(text=f"{text}, and that undefined value reaches the results"))

    def _culprit(self, step: Step, inputs: Inputs, plain: Run, suspects: Iterable[int]) -> int | None:
        """The first of these sites whose junk changes the results. Site 0 stands for all at once."""
        for suspect, junk in itertools.product(suspects, (1, 2)) if plain.undefined else ():
            run = self._run(step, inputs, Variation(poison=junk, most_work=2 * plain.work + 1000), suspect)
            if run.stopped or not _alike(plain.values, run.values, 0):
                return suspect
        return None

    def is_invalid(self, step: Step) -> bool:
        return self._invalid is not None and step is self._kernel.steps[-1]

    def _refusal(self) -> Fault:
        assert self._invalid
        ops = [op.id for op in self._kernel.steps[-1].ops if op.where and op.where.line == self._invalid.line]
        place = f" at line {self._invalid.line}" if self._invalid.line else ""
        return Fault("invalid", f"fails the verifier{place}: {self._invalid.message[:300].rstrip('.')}", tuple(ops[:4]))

    def run(self, step: Step, launch: int, variation: Variation) -> Outcome:
        if self.is_invalid(step):
            return Outcome({}, self._refusal())
        inputs, is_plain = self.sets[launch - 1], replace(variation, most_work=None, own_streams=False) == Variation()
        # Lowering a vector operation makes loops that the first step does not have, so the checks' bound is too tight.
        roomy = replace(variation, most_work=variation.most_work and variation.most_work + _MOST_TRIAL_WORK)
        run = self.last_run(step, launch) if is_plain else self._run(step, inputs, roomy)
        if run.stopped:
            fault = self._fault(step, run.stopped, run.details)
            return Outcome(run.values, replace(fault, kind="endless") if run.endless else fault, run.work)
        race = None
        if run.race:
            text = "has a data race {at}: parallel iterations use memory that others write"
            race = replace(self._fault(step, run.race._replace(kind="undefined", text=text)), kind="race")
            if is_plain and step is not self._first and not self.last_run(self._first, launch).race:
                backwards = self._run(step, inputs, replace(roomy, order=1))
                if backwards.stopped or not _alike(run.values, backwards.values, 1e-2):
                    return Outcome(run.values, race, run.work)
        poison = self._undefined_value(step, run.undefined[0]) if run.undefined else None
        return Outcome(
            run.values, None, run.work, overlap=race, poison=poison, zero_sign_is_open=self._zero_sign_is_open
        )

    def explain(self, step: Step, launch: int, fault: Fault) -> Fault:
        """Many undefined values are harmless. Find the one that is not."""
        if fault.kind != "undefined" or (run := self.last_run(step, launch)).stopped:
            return fault
        suspects = list(dict.fromkeys(run.undefined))[:_MOST_SUSPECTS]
        culprit = self._culprit(step, self.sets[launch - 1], run, suspects)
        return fault if culprit is None else self._undefined_value(step, culprit)

    def inputs(self, launch: int) -> Values:
        return dict(zip(self.signature.parameters, self.sets[launch - 1], strict=True))

    def real(self, launch: int) -> Values | None:
        return None

    def remedies(self, step: Step) -> Sequence[str]:
        return ()

    def replay(self, launch: int, option: str) -> Values | None:
        return None

    def levels(self, step: Step) -> Mapping[int, int]:
        return {}


def _is_extreme(values: NDArray[Any]) -> bool:
    if values.dtype.kind != "f":
        return False
    return bool((np.isinf(values) | ((values != 0) & (np.abs(values) < np.finfo(values.dtype).tiny))).any())


def _depends_on_inputs(failed: Sequence[tuple[Inputs, Run]]) -> bool:
    """Whether inputs that nobody tried might have worked. An index that follows its size past the end says not."""
    by_shapes: dict[object, set[tuple[int, int]]] = {}
    for inputs, run in failed:
        by_shapes.setdefault(tuple(each.shape for each in inputs), set()).add(run.details)
    if len({run.stopped for _, run in failed}) > 1 or any(len(details) > 1 for details in by_shapes.values()):
        return True
    indices, sizes = (set(column) for column in zip(*(run.details for _, run in failed), strict=True))
    return (len(indices) > 1) != (len(sizes) > 1) and min(indices) >= 0


def _is_device_code(step: Step) -> bool:
    modules = {op.id for op in step.ops if op.form.kind == "gpu.module"}
    return any(op.form.kind == "llvm.func" and op.parent in modules for op in step.ops if modules) or any(
        map(_DEVICE_CODE.fullmatch, {op.form.kind for op in step.ops})
    )


def _alike(a: Values, b: Values, tolerance: float) -> bool:
    """Printed lines may come in any order, where there is a tolerance."""

    def same(name: str) -> bool:
        x, y = (np.sort(each[name]) if tolerance and name.startswith("printed") else each[name] for each in (a, b))
        if x.shape != y.shape or x.dtype.kind != "f":
            return np.array_equal(x, y)
        scale = float(np.abs(x[np.isfinite(x)]).max(initial=0))
        return bool(np.allclose(x, y, rtol=0, atol=tolerance * scale, equal_nan=True))

    return a.keys() == b.keys() and all(map(same, a))

"""Put a verdict into words, with its evidence: the program's own fault, or a step's."""

from collections.abc import Iterable, Sequence
from functools import partial

from qdlab.checks import divergence, evidence, static, wording
from qdlab.checks.compare import Difference
from qdlab.checks.reference import Reference
from qdlab.execute.protocol import Diverging, Executor, Fault
from qdlab.ir.model import Location
from qdlab.trace import Divergence, Finding, Kernel, Omission, Step, Verdict


class Ruling(Exception):
    """Ends the checks of a kernel."""

    def __init__(self, verdict: Verdict, message: str) -> None:
        super().__init__(message)
        self.verdict: Verdict = verdict
        self.message = message


class Blame:
    def __init__(self, kernel: Kernel, executor: Executor, steps: Sequence[Step], *, quick: bool) -> None:
        """`steps` are those that are run. If `quick`, what only explains a verdict is left out."""
        self.kernel, self.executor, self.steps, self._quick = kernel, executor, steps, quick
        self._info = executor.info
        located = (op.where.file for step in steps[:1] for op in step.ops if op.where)
        self.main = self._info.main or next(located, "")
        self.stale_loads: list[static.StaleLoad] = []
        self.omissions: dict[Omission, None] = {}

    def warn(self, message: str, step: Step | None = None, ops: tuple[int, ...] = ()) -> None:
        if all(finding.message != message for finding in self.kernel.findings):
            self.kernel.findings.append(Finding(message, step and step.number, ops))

    def omit(self, omission: Omission) -> None:
        self.omissions[omission] = None

    def given(self, launch: int) -> str:
        """A sentence, if qdlab made the arguments up."""
        given = self.executor.made_up(launch)
        return f"The made-up arguments were {given}." if given else ""

    def accuse(self, step: Step, action: str, outcome: str, places: Iterable[Location | None] = ()) -> Ruling:
        """For a step that is not executed, or whose fault does not show when it is."""
        self.kernel.guilty, self.kernel.locations, step.check = step.number, tuple(filter(None, places)), "differs"
        culprit = f"`{step.name}`" if step.phase in (step.name, "cache") else wording.culprit(step)
        return Ruling("miscompiled", f"{culprit} {action}. {outcome}")

    def user_error(self, reference: Reference, fault: Fault, consequence: str = "") -> Ruling:
        first, launch, info = self.steps[0], reference.launch, self._info
        first.check = "undefined"
        fault = self.executor.explain(first, launch, fault)
        self.kernel.evidence = fault.ops
        self.kernel.locations = tuple(dict.fromkeys(op.where for op in first.ops if op.id in fault.ops and op.where))
        if fault.kind == "invalid":
            return Ruling("rejected", f"The program {fault.message}.")
        if fault.kind in ("assertion", "endless"):
            return Ruling("undecided", wording.undecided(f"the {info.noun} itself {fault.message}"))
        if info.doubtful_inputs:
            reason = f"on made-up arguments it {fault.message}. Add a launch with real ones"
            if not (info.has_real_run or self.executor.made_up(launch)):
                reason = f"with the values that qdlab made up, it {fault.message}"
            return Ruling("undecided", wording.sentences(wording.undecided(reason), fault.advice))
        if info.late_start:
            unknown = f"Whether it did so as written is not known: {info.late_start}."
            return Ruling("undecided", f"After `{first.name}`, the {info.noun} {fault.message}. {unknown}")
        when = f"In launch {launch}, the" if launch > 1 and info.has_real_run else "The"
        said = f"{when} {info.noun} {fault.message}."
        more = consequence, fault.advice, info.aliased.get(launch, ""), self.given(launch)
        if not self._quick:
            self.kernel.divergence = divergence.or_none(
                partial(divergence.of_error, self.executor, first, launch, fault)
            )
        return Ruling("user-error", wording.sentences(said, wording.failing(self.kernel, fault), *more))

    def rule_out_the_program(self, reference: Reference) -> None:
        """Results differ. No pass is to blame if the program gave the compiler leave."""
        if reference.outcome.poison and reference.poison_shows:
            raise self.user_error(reference, reference.outcome.poison)
        if said := self._info.aliased.get(reference.launch):
            raise Ruling("user-error", f"{said} Its passes assume that they differ, and change the results.")

    def misuse(self, misuse: static.Misuse, outcome: str) -> None:
        """Blame its step, unless that is the first typed IR, which no pass made."""
        kernel, step, said = self.kernel, misuse.step, wording.misuse(misuse, self.main)
        if step is self.steps[0] and self._info.derive is None:
            return
        kernel.guilty, kernel.evidence, step.check = step.number, (misuse.op.id,), "undefined"
        kernel.locations = (misuse.op.where,) if misuse.op.where else ()
        kernel.findings = [finding for finding in kernel.findings if finding.message != said]
        raise Ruling("miscompiled", f"{said} {outcome}")

    def step(self, verdict: Verdict, reference: Reference, step: Step, differences: list[Difference]) -> Ruling:
        is_codegen = step.number not in self._info.steps
        if verdict == "miscompiled" and not (is_codegen or self._quick) and self.executor.made_up(reference.launch):
            reference = self._shrunk(reference, step)
            differences = reference.of_step(step).wrong
        kernel, launch = self.kernel, reference.launch
        fault = None if is_codegen else reference.of_step(step).fault
        step.check = "undefined" if fault else "differs"
        kernel.guilty = step.number
        if fault:
            fault = self.executor.explain(step, launch, fault)
            subject = "The IR" if fault.kind == "invalid" else "After that, the kernel"
            outcome = f"{subject} {fault.message}."
        else:
            kernel.mismatch = wording.mismatch(differences[0], launch)
            outcome = wording.contrast(kernel.mismatch, "before", "after", numbered=not self.given(launch))
        if is_codegen:
            action = (
                "lets the code generator rearrange float arithmetic" if verdict == "imprecise" else "made wrong PTX"
            )
        else:
            action = self._gather_evidence(step, launch, differences[0].name if differences else None, fault)
        kernel.workaround = self.workaround(reference, step, verdict)
        allowed = ", as `fast_math` allows" if verdict == "imprecise" else ""
        if not self._quick:
            kernel.divergence = divergence.or_none(partial(self._divergence, reference, step, fault, differences))
        if fault:
            outcome = wording.sentences(outcome, wording.failing(kernel, fault))
        else:
            outcome = wording.sentences(wording.parting(kernel, self._before(step), self.main), outcome)
        said = f"{wording.culprit(step)} {action}{allowed}."
        return Ruling(verdict, wording.sentences(said, outcome, self.given(launch)))

    def _divergence(
        self, reference: Reference, step: Step, fault: Fault | None, differences: list[Difference]
    ) -> Divergence | None:
        finder = divergence.Finder(self.executor, (self._before(step), step), reference.launch, reference.rule)
        if fault:
            return finder.of_fault(fault)
        return finder.of_results(differences, is_executed=step.number in self._info.steps)

    def _before(self, step: Step) -> Step:
        """The last step before it that can be executed."""
        return self.kernel.steps[max(number for number in self._info.steps if number < step.number)]

    def _shrunk(self, reference: Reference, step: Step) -> Reference:
        """On simpler made-up inputs, on which the same step goes wrong in the same way."""
        before, fault = self.steps[self.steps.index(step) - 1], reference.of_step(step).fault

        def still_fails(launch: int) -> bool:
            tried = Reference(self.executor, self.steps[0], launch)
            found = tried.of_step(step) if tried.is_defined and not tried.of_step(before).is_wrong else None
            return bool(found and found.is_wrong and (found.fault and found.fault.ops) == (fault and fault.ops))

        return Reference(self.executor, self.steps[0], self.executor.shrunk(reference.launch, still_fails))

    def _gather_evidence(self, step: Step, launch: int, result: str | None, fault: Fault | None) -> str:
        """Gives what the step did."""
        kernel = self.kernel
        if stale := next((found for found in self.stale_loads if found.step is step), None):
            kernel.evidence = stale.load.id, stale.outside.id
            kernel.locations = tuple(sorted({op.where for op in (stale.load, stale.outside) if op.where}))
            kernel.findings = [finding for finding in kernel.findings if finding.ops != kernel.evidence]
            return wording.stale(kernel, stale, self.main)
        before = self.steps[self.steps.index(step) - 1]
        suspects: Diverging = {} if self._quick else self.executor.diverging(before, step, launch)
        found = evidence.gather(kernel, step, self.main, result, fault.ops if fault else (), suspects)
        kernel.evidence, kernel.locations = found.ops, found.locations
        return found.action

    def workaround(self, reference: Reference, step: Step, verdict: Verdict) -> str | None:
        """An option is named only if the real run is wrong without it and right with it."""
        if self._quick or not self._info.has_real_run or reference.outcome.unrepeatable:
            return None
        real = self.executor.real(reference.launch)
        if verdict != "imprecise" and real is not None and not reference.of_real(real).wrong:
            return None
        for option in [self._info.strict_option] if verdict == "imprecise" else self.executor.remedies(step):
            values = self.executor.replay(reference.launch, option) if option else None
            if values is not None and not reference.of_real(values).wrong:
                return option
        return None

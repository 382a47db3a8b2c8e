"""Compare the first IR with the kernel's own source."""

from dataclasses import replace

from qdlab.checks import wording
from qdlab.checks.blame import Blame, Ruling
from qdlab.checks.compare import Difference
from qdlab.checks.reference import Reference
from qdlab.execute.protocol import Executor, Fault


def differences(executor: Executor, reference: Reference) -> list[Difference]:
    """With the source's results as the expected ones. They count only if the real run is on the IR's side."""
    written, outcome = executor.as_written(reference.launch), reference.outcome
    if written is None or not reference.is_defined or outcome.unrepeatable:
        return []
    wrong = reference.of_real(written.values).wrong
    real = executor.real(reference.launch) if wrong else None
    if real is None or reference.of_real(real).wrong or reference.order_matters():
        return []
    return [replace(each, expected=each.actual, actual=each.expected) for each in wrong]


def require_faithful(blame: Blame, reference: Reference) -> None:
    executor, kernel, fault = blame.executor, blame.kernel, reference.outcome.fault
    if (written := executor.as_written(reference.launch)) is None:
        return
    first, action = kernel.steps[0], "makes IR that does not do what the kernel's Python does"

    def accused_of(fault: Fault) -> Ruling:
        places = (op.where for op in blame.steps[0].ops if op.id in fault.ops)
        return blame.accuse(first, action, f"The IR {fault.message}, and the Python does not.", places)

    if fault and fault.kind == "undefined":
        raise accused_of(executor.explain(blame.steps[0], reference.launch, fault))
    if fault := written.spurious:
        raise accused_of(fault)
    if wrong := differences(executor, reference):
        kernel.mismatch = wording.mismatch(wrong[0], reference.launch)
        seen = wording.contrast(kernel.mismatch, "in Python", "in the IR and the real run")
        raise blame.accuse(first, action, seen, [written.places.get(wrong[0].name)])
    if reference.is_defined and not reference.outcome.unrepeatable and not reference.of_real(written.values).wrong:
        first.executed, first.check = True, "same"

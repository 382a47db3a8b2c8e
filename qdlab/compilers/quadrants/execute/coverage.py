"""Which of a kernel's launches were checked, and what was left out."""

from qdlab.compilers.quadrants.recording import Recording
from qdlab.errors import OutOfTime
from qdlab.trace import Omission


def for_the_verdict(recording: Recording) -> tuple[list[int], int]:
    """The launches that it has to run, which are at least one, and how many others have passed."""
    held = sorted(recording.records)
    if needed := [number for number in held if not recording.records[number].is_passed]:
        return needed, recording.passed
    return held[-1:], recording.passed - len(held[-1:])


def why_none(recording: Recording) -> str:
    if recording.is_out_of_time:
        return str(OutOfTime())
    return "its arrays and fields do not fit the memory for recorded launches (--budget)"


def omissions(recording: Recording, checked: int) -> list[Omission]:
    found: list[Omission] = []
    if (launched := recording.kernel.launch_count) > checked:
        reasons = [f"{recording.too_large:,} did not fit --budget"] if recording.too_large else []
        if launched > checked + recording.too_large:
            reasons.append("checking them all would take too long (--launches all insists)")
        share = f"{checked:,} of {launched:,} launches {'were' if checked > 1 else 'was'} checked"
        found.append(Omission("launches", f"{share}: {', and '.join(reasons)}."))
    if called := dict.fromkeys(f"`{name.rsplit('_', 2)[0]}`" for name in recording.compiling.callees):
        found.append(Omission("steps", f"The passes over the `qd.real_func` {', '.join(called)} were not checked."))
    return [*found, Omission("steps", recording.gap)] if recording.gap else found

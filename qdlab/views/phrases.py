"""The words that the terminal and the saved output share. `viewer/phrases.js` has the browser's."""

import re
from collections.abc import Mapping, Sequence
from typing import Final, Literal

from msgspec.structs import asdict

from qdlab.ir.graphs import SIGNS
from qdlab.ir.model import Location
from qdlab.trace import Changes, Check, DeviceFunction, Kernel, Mismatch, Side, Step, Trace, Verdict, spoken

Tone = Literal["good", "bad", "unsure", "plain"]

TONES: Final[Mapping[Verdict, Tone]] = {
    "miscompiled": "bad",
    "backend": "bad",
    "user-error": "bad",
    "rejected": "bad",
    "imprecise": "unsure",
    "undecided": "unsure",
    "agrees": "good",
    "unchecked": "plain",
}
SYMBOLS: Final[Mapping[Tone, str]] = {"good": "✓", "bad": "✗", "unsure": "!", "plain": "○"}
CHECKS: Final[Mapping[Check, str]] = {
    "not-run": "",
    "same": "✓ same",
    "differs": "✗ differs",
    "undefined": "! undefined",
    "cannot-run": "? cannot run",
}


def spans(message: str) -> list[tuple[str, bool]]:
    """The pieces of a message, each with whether it stood between backticks."""
    return [(piece, at % 2 == 1) for at, piece in enumerate(re.split(r"`([^`]+)`", message)) if piece]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("ch", "s")) else "s")


def size(changes: Changes) -> str:
    counts = asdict(changes)
    return " ".join(f"{sign}{counts[kind]}" for kind, sign in SIGNS.items() if counts[kind])


def title(step: Step) -> str:
    return f"step {step.number}: `{step.name}` ({step.place})"


def caption(kernel: Kernel, step: Step) -> str:
    """Over the excerpt that a kernel's verdict comes with."""
    is_fault = kernel.guilty is None and kernel.divergence is not None
    return f"{'Where it fails, in' if is_fault else 'What changed at'} {title(step)}"


def place(where: Location, trace: Trace) -> str:
    return f"line {where.line}" if where.file == trace.main else f"{where.file}:{where.line}"


def tone(judged: Trace | Kernel) -> Tone:
    return TONES[judged.verdict] if spoken(judged) == judged.verdict else "unsure"


def badge(trace: Trace) -> str:
    if trace.is_comparison:
        return "⇄ compared"
    return f"{SYMBOLS[tone(trace)]} {_qualified(trace)}"


def _qualified(trace: Trace) -> str:
    """The verdict on a run that the user altered must not be taken for one on the compiler."""
    said = ", ".join(heading.lower() for heading, _ in alterations(trace))
    return f"{spoken(trace)} ({said})" if said else spoken(trace)


def alterations(trace: Trace) -> list[tuple[str, str]]:
    """How the run departs from what the compiler does by itself, as (heading, message)."""
    said: list[tuple[str, str]] = []
    edits = [f"{each.edited} of `{each.label}`" for each in trace.kernels if each.edited is not None]
    if edits:
        said.append(("Edited", f"Step {' and step '.join(edits)} is an edit, and not the compiler's own."))
    if trace.skipped:
        names = ", ".join(f"`{name}`" for name in trace.skipped)
        run = "One of the two runs" if trace.is_comparison else "This run"
        said.append(("Pass skipped", f"{run} leaves out {names}."))
    return said


def accusation(side: Side) -> str:
    return f"{side.verdict} by `{side.guilty}`" if side.guilty else spoken(side)


def headline(trace: Trace) -> str:
    """The verdict, or both of a comparison."""
    if not trace.is_comparison:
        return _qualified(trace)
    return " against ".join(f"{side.label} ({spoken(side)})" for side in trace.sides) or "compared"


def own_message(kernel: Kernel, trace: Trace) -> str:
    """What a kernel's message adds to the program's, which has the caveat already."""
    message = kernel.message.removesuffix(trace.caveat).rstrip()
    return "" if message in trace.message else message


def verdict_of(kernel: Kernel, trace: Trace) -> str:
    """In a comparison, each side's."""
    each = (f"{side.kernels.get(kernel.label, 'unchecked')} with {side.label}" for side in trace.sides)
    return ", ".join(each) or ("compared" if trace.is_comparison else spoken(kernel))


def ran_on(trace: Trace) -> str:
    return f"Ran on {trace.ran_on}, with {trace.compiler} {trace.version}."


def mismatch(found: Mismatch, sides: Sequence[Side] = ()) -> str:
    """In a comparison, which has `sides`, neither value is the right one."""
    values = f"should be {found.expected} and is {found.actual}"
    if sides:
        values = f"is {found.expected} with {sides[0].label} and {found.actual} with {sides[1].label}"
    others = f" In all, {found.differing:,} of its elements differ." if found.differing > 1 else ""
    return f"In launch {found.launch}, `{found.name}{found.subscript}` {values}.{others}"


def advice(kernel: Kernel, sides: Sequence[Side] = ()) -> list[tuple[str, str]]:
    """What follows a kernel's verdict, as (heading, message)."""
    said: list[tuple[str, str]] = []
    if kernel.mismatch:
        said.append(("Difference" if sides else "Mismatch", mismatch(kernel.mismatch, sides)))
    if kernel.workaround:
        said.append(("Workaround", f"A real run with `{kernel.workaround}` gave the right results."))
    return said + [("Warning", finding.message) for finding in kernel.findings]


def extent(kernel: Kernel) -> str:
    changed = sum(bool(step.changes) for step in kernel.steps)
    return f"{counted(len(kernel.steps), 'step')}, {changed:,} changed, {counted(kernel.launch_count, 'launch')}"


def figures(kernel: Kernel) -> list[tuple[str, str]]:
    """Each device function's name, and what is known of it."""
    return [(each.name, said) for each in kernel.functions if (said := _figures(each))]


def _figures(function: DeviceFunction) -> str:
    said = [] if function.seconds is None else [duration(function.seconds)]
    if function.registers is None:
        return "".join(said)
    said.append(f"{counted(function.registers, 'register')} on {function.target}")
    if function.occupancy is not None:
        said.append(f"{function.occupancy:.0%} occupancy in blocks of {function.threads}")
    shared = (function.shared or 0) + function.dynamic_shared
    said.append(f"{shared:,} B of shared memory" if shared else "no shared memory")
    said += [f"{function.stack:,} B of stack"] if function.stack else []
    if function.spill_stores is not None:
        spills = f"spills {function.spill_stores:,} B and reloads {function.spill_loads or 0:,} B"
        said.append(spills if function.spill_stores or function.spill_loads else "no spills")
    return ", ".join(said)


def duration(seconds: float) -> str:
    if 0 < seconds < 1e-4:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"

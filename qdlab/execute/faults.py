"""Say what a run met, in the user's lines."""

from qdlab.execute.protocol import Fault
from qdlab.languages.runner import Runner
from qdlab.run.cpu import traps
from qdlab.run.cpu.sites import NOWHERE, Site, Trap
from qdlab.trace import Step


def worded(runner: Runner, step: Step, trap: Trap) -> str:
    return traps.placed(trap.text, runner.place(step, trap.row), runner.place(step, trap.other))


def of_trap(runner: Runner, step: Step, trap: Trap) -> Fault:
    ops = step.ops
    rows = dict.fromkeys(row for row in (trap.row, trap.other) if row != NOWHERE and row < len(ops))
    kind = trap.cause if trap.cause in ("assertion", "endless", "race") else "undefined"
    return Fault(kind, worded(runner, step, trap), tuple(ops[row].id for row in rows))


def trap_at(site: Site) -> Trap:
    """For a site that gave an undefined value."""
    return Trap(site.cause, site.text, site.row)


def of_undefined(runner: Runner, step: Step, site: Site) -> Fault:
    trap = trap_at(site)
    return of_trap(runner, step, trap._replace(text=f"{trap.text}, and that undefined value reaches the results"))

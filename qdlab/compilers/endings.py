"""The trace that an edit makes where no pass runs after it, and the edit of a PTX step, which is such a one."""

import contextlib
import time

from msgspec.structs import replace

from qdlab.compilers import reopening
from qdlab.errors import CannotRun, EditError, SourceError
from qdlab.execute import recorded, results
from qdlab.execute.module import ModuleExecutor
from qdlab.execute.protocol import Checks
from qdlab.ir import diff
from qdlab.ir.identity import Identities
from qdlab.ir.model import Listing
from qdlab.languages.ptx import parser, reader
from qdlab.languages.ptx.lower import modules
from qdlab.languages.ptx.lower.targets import Mode
from qdlab.options import Options
from qdlab.run.cpu.sites import Sites
from qdlab.run.cuda.device import EMULATED
from qdlab.trace import EDIT, Changes, Kernel, Step, Trace


def steps_before(kernel: Kernel, step: Step, *, is_first: bool) -> list[Step]:
    """Copies. The first step that can be executed stays, for the edit to be compared with, unless it is at fault."""
    stays = is_first and kernel.verdict not in ("user-error", "rejected") and step.name != EDIT
    return [replace(each) for each in kernel.steps[: step.number + stays]]


def newest_listings(kernel: Kernel, step: Step) -> list[Listing]:
    """They hold every identity that the edit's trace has."""
    return list(dict.fromkeys(part for each in kernel.steps[: step.number + 1] for part in each.parts))


def step_like(step: Step, before: list[Step], parts: tuple[Listing, ...]) -> Step:
    """The edit of a step, to follow those `before` it."""
    parent = step.number if len(before) > step.number else step.parent
    shares_lines = parent is not None and before[parent].language == step.language
    changes = Changes.of(diff.changes(before[parent or 0].parts if shares_lines else (), parts))
    return Step(
        len(before), step.stage, step.phase, EDIT, step.language, parts, parent, changes, step.iteration, step.task
    )


def trace_of(trace: Trace, kernel: Kernel, steps: list[Step]) -> Trace:
    """With no launches and no verdict yet. The last step is the edit."""
    made = Kernel(kernel.name, kernel.label, steps, kernel.options, loops=kernel.loops, aliases=kernel.aliases)
    made.launch_count, made.edited, made.setup = kernel.launch_count, steps[-1].number, kernel.setup
    return Trace(
        trace.compiler,
        trace.version,
        trace.main,
        trace.sources,
        [made],
        "cpu",
        caveat=trace.caveat,
        skipped=trace.skipped,
    )


def require_well_formed(text: str, step: Step) -> None:
    try:
        module = parser.parse(text)
        for entry in module.entries:
            with contextlib.suppress(CannotRun):  # the verdict says so
                modules.checked(module, entry, "edit", Mode(), Sites())
    except SourceError as error:
        raise EditError(f"{error.reason.rstrip('.')}.", error.line or None) from None
    kept = {entry.name for entry in module.entries}
    if lost := [entry.name for entry in parser.parse(step.text).entries if entry.name not in kept]:
        raise EditError(f"it must keep the kernel `{lost[0]}`.")


def of_ptx(trace: Trace, kernel: Kernel, step: Step, text: str, options: Options, checks: Checks | None) -> Trace:
    """It runs on the virtual GPU."""
    started, options = time.monotonic(), recorded.options_for(kernel, options)
    require_well_formed(text, step)
    steps = steps_before(kernel, step, is_first=step.number == 0)
    identities = Identities(after=newest_listings(kernel, step))
    listing = identities.following(step.parts[0], reader.read(text, "ptx"), renumbered=True)
    made = trace_of(trace, kernel, [*steps, step_like(step, steps, (listing,))])
    kernel = made.kernels[0]
    executor: ModuleExecutor = reopening.driver(made).executor_of(made, kernel, started + options.timeout)
    with contextlib.closing(executor):
        executor.exact_passes |= {EDIT}
        executor.prepare(options.args)
        if kernel.edited not in executor.info.steps:
            reason = " ".join(executor.generated.gaps).rstrip(".") or "The PTX was not executed"
            executor.info.obstacle = executor.info.obstacle or executor.info.early_end or f"t{reason[1:]}"
        if checks:
            checks.judge(kernel, executor)
        made.stdout = results.record(kernel, executor, options, made.notes.append)
    made.ran_on, made.seconds = EMULATED, {"capture": 0.0, "check": time.monotonic() - started}
    return made

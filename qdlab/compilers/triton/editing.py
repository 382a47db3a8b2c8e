"""Put an edited text in a step's place, run Triton's remaining passes on it, and launch the result as before."""

import contextlib
import dataclasses
import time

from qdlab.compilers import endings
from qdlab.compilers.adapter import Program
from qdlab.compilers.triton import keeping, naming, process, releases
from qdlab.compilers.triton.executor import CompilingExecutor, Origin
from qdlab.compilers.triton.files import Modules
from qdlab.compilers.triton.messages import FILE, FRONT_END, Recipe
from qdlab.compilers.triton.server import Binary, Refused, needing
from qdlab.compilers.triton.steps import Steps
from qdlab.errors import CannotRun, EditError, QdlabError
from qdlab.execute import recorded
from qdlab.execute.protocol import Checks
from qdlab.languages.llvm import source as llvm_source
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.child import Died
from qdlab.run.cuda.device import EMULATED
from qdlab.run.recorded import Recorded
from qdlab.trace import Kernel, Step, Trace


def edit(trace: Trace, kernel: Kernel, step: Step, text: str, options: Options, checks: Checks | None) -> Trace:
    started = time.monotonic()
    if step.language == "sass":
        raise QdlabError("SASS cannot be run, so edit the PTX or a step before it.")
    if not kernel.options:
        raise QdlabError("A step of Triton's log cannot be edited; save it as a .ttgir file, and open that.")
    server = process.Server(releases.folder_of(trace.version, options.get("triton")), started + options.timeout)
    launches, recipe = recorded.whole_launches(kernel), keeping.recipe_of(trace, kernel)
    steps = Steps(lambda _file, _line: None, lambda path: path == FILE)
    steps.resume(endings.steps_before(kernel, step, is_first=step.number == 0))
    made = endings.trace_of(trace, kernel, steps.steps or [step])
    edited = made.kernels[0]
    edited.steps, edited.edited = steps.steps, len(steps.steps)
    binary = _compile(server, steps, kernel, step, text, recipe)
    if step.language == "llvm":
        made.notes.append("Edited LLVM IR goes straight to the code generator.")
    if keeping.is_recorded(launches[0]):
        records = [_launch(server, binary, keeping.record_of(each, kernel)) for each in launches]
        origin = Origin(recipe, server, is_virtual=True)
        with contextlib.closing(CompilingExecutor(edited, records, origin, made.main)) as executor:
            executor.prepare_launches()
            if checks:
                checks.judge(edited, executor)
            keeping.keep(edited, records, executor.info.steps, keeping.ROOM)
        made.stdout = "".join(each.printed for each in records)
    else:
        settings = recorded.options_for(kernel, options)
        own = {**settings.own, "triton": options.get("triton") or trace.version}
        modules = Modules(Program(trace.main), "", dataclasses.replace(settings, own=own), Observer())
        modules.trace = made
        modules.judge(edited, checks)
    made.ran_on, made.seconds = EMULATED, {"capture": 0.0, "check": time.monotonic() - started}
    return made


def _compile(server: process.Server, steps: Steps, kernel: Kernel, old: Step, text: str, recipe: Recipe) -> Binary:
    if old.language == "ptx":
        endings.require_well_formed(text, old)
        steps.add_edit(text, old)
        return Binary([], text)
    try:
        if old.language == "llvm":
            llvm_source.of_edit(text, server.deadline)
            recipe, done = dataclasses.replace(recipe, first_phase="ptx"), 0
        else:
            text = naming.relocated(server, text)
            phase = recipe.first_phase if old.stage == "frontend" else old.phase
            recipe = dataclasses.replace(recipe, first_phase=phase)
            done = sum(each.phase == phase for each in kernel.steps[: old.number + 1])
        if f"@{kernel.name}(" not in text:
            raise EditError(f"it must keep the kernel `{kernel.name}`.")
        steps.add_edit(text, old)
        binary: Binary = server.call("build", text, recipe, done)
    except Refused as refusal:
        words, file, line = process.first_error(server.said, "Triton gave no reason")
        begun = [each.name for each in refusal.args[0] if not each.language]
        culprit = f"`{begun[-1]}` fails on it: " if begun else ""
        raise EditError(f"{culprit}{words.rstrip('.')}.", line if file == FILE and line else None) from None
    except Died as death:
        raise EditError(f"Triton {death.args[0]} on it.") from None
    except TimeoutError:
        raise EditError("Triton was stopped at the time limit (--timeout).") from None
    steps.extend(each for each in binary.snapshots if each.name != FRONT_END)
    return binary


def _launch(server: process.Server, binary: Binary, record: Recorded) -> Recorded:
    try:
        return server.launch(binary, record)
    except CannotRun:  # the checks find out why
        return needing(binary, record)

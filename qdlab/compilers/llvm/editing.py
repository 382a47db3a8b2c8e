"""Put an edited text in a step's place, and run the remaining passes on it, down to PTX."""

import shlex
from dataclasses import replace
from itertools import takewhile

from qdlab.compilers.llvm import passes, pipeline
from qdlab.compilers.llvm.capture import ModuleCapture
from qdlab.compilers.llvm.optimiser import Optimiser
from qdlab.compilers.modules import Edited
from qdlab.errors import EditError, QdlabError
from qdlab.execute.protocol import Checks
from qdlab.languages.llvm import source
from qdlab.languages.llvm.process import Refused
from qdlab.languages.llvm.steps import Steps, halves_of
from qdlab.languages.steps import Pass
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.child import Child
from qdlab.trace import EDIT, Kernel, Step, Trace


def edit(trace: Trace, kernel: Kernel, step: Step, text: str, options: Options, checks: Checks | None) -> Trace:
    edited = Edited(trace, kernel, step, text)
    edited.require_program(options, "opt")
    given = pipeline.chosen(kernel.options.get("passes", ""), "", trace.main)
    own = {**options.own, "fold_globals": kernel.options.get("fold-globals"), "ptx": None}
    options = replace(
        options, passes=str(given if options.passes else given.harmless()), skip=trace.skipped, kernel=None, own=own
    )
    return edited.marked(_Editing(edited, options).run(checks))


def passes_of(kernel: Kernel) -> str | None:
    given = kernel.options.get("passes")
    return given and str(pipeline.chosen(given, "", "").harmless())


def _runs(steps: list[Step]) -> list[tuple[str, list[Step]]]:
    """What was given to LLVM at one time, with the steps that it made. A run's last command has all the runs so far."""
    found: list[tuple[str, list[Step]]] = []
    made, done = list[Step](), ""
    for step in steps:
        words = shlex.split(step.command)
        made.append(step)
        if step.name in (EDIT, passes.FOLD):
            done = ""
        if step.name != passes.FOLD and "-S" not in words:
            continue
        if not any(word.startswith("-opt-bisect=") for word in words):  # it did not go on from an earlier edit
            made = list(takewhile(lambda each: each.name != EDIT, reversed(made)))[::-1]
        if step.name == passes.FOLD:
            found.append((passes.FOLD, made))
        else:
            so_far = next(word for word in words if word.startswith("-passes=")).removeprefix("-passes=")
            found.append((so_far.removeprefix(done).lstrip(","), made))
            done = so_far
        made = []
    return found


class _Editing(ModuleCapture):
    def __init__(self, edited: Edited, options: Options) -> None:
        super().__init__(edited.program(".ll"), options, Observer(), None)
        self._edited = edited

    def make_steps(self, child: Child) -> None:
        step, text = self._edited.step, self._edited.text
        steps, self.doing = self.steps, "parsing the edit"
        self.optimiser.start_from("edit.ll")
        if before := self._edited.before:
            steps.resume(before)
            self.choose_entries()
        if step.stage == "offload":
            host, device = halves_of(text)
            if not device:
                raise EditError("it must keep the line `; ModuleID = 'device'`, at which the device's module begins.")
            offset = host.count("\n") + 1
            halves = source.of_edit(host, self.deadline), source.of_edit("\n" * offset + device, self.deadline)
            self.add_halves(child, halves, EDIT)
            return
        try:
            printed = self.optimiser.open(child, text, self.program.name)
        except Refused as refusal:
            raise source.edit_error(str(refusal), text) from None
        if before:
            steps.add(printed, Pass(step.stage, step.phase, EDIT))
        else:
            steps.add_first(printed, text, EDIT)
            self.choose_entries()
        self.run_passes(child, self.optimiser, steps)
        self.offload(child)

    def run_passes(self, child: Child, optimiser: Optimiser, steps: Steps) -> None:
        _, kernel, step, _ = self._edited
        for run, made in _runs([each for each in kernel.steps[1:] if each.stage == "simplify"]):
            if any(mark in run for mark in "/ "):
                raise QdlabError(f"The trace's pipeline has `{run[:100]}`, which may use other files.")
            if made[0].number > step.number:
                self.run_each(child, optimiser, steps, [run])
            elif made[-1].number > step.number:
                optimiser.run_rest(child, steps, run, made, step.number + 1 - made[0].number)

    def start(self) -> str:
        return self._edited.text

    def first_given(self) -> int:
        return len(self._edited.before)

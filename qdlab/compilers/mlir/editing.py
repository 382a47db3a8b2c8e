"""Put an edited text in a step's place, and run the remaining passes on it, down to PTX."""

import shlex
from dataclasses import replace

from qdlab.compilers.mlir import pipeline
from qdlab.compilers.mlir.capture import ModuleCapture
from qdlab.compilers.mlir.module import Module
from qdlab.compilers.mlir.pipeline import Pass
from qdlab.compilers.modules import Edited
from qdlab.errors import EditError, QdlabError
from qdlab.execute.protocol import Checks
from qdlab.languages.llvm import source as llvm_source
from qdlab.languages.mlir import source
from qdlab.languages.mlir.messages import Refused
from qdlab.languages.mlir.steps import LANGUAGE, Steps
from qdlab.languages.steps import Pass as MadeBy
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.child import Died
from qdlab.trace import EDIT, Kernel, Step, Trace


def edit(trace: Trace, kernel: Kernel, step: Step, text: str, options: Options, checks: Checks | None) -> Trace:
    if any(each.phase in ("dataflow", "publish") for each in kernel.steps):
        raise QdlabError("A step on the way to a dataflow graph cannot be edited; change the source, and run it again.")
    edited = Edited(trace, kernel, step, text)
    edited.require_program(options, "mlir_opt")
    return edited.marked(_Editing(edited, options).run(checks))


def passes_of(kernel: Kernel) -> str | None:
    if (given := kernel.options.get("passes")) is not None:
        pipeline.require_harmless(pipeline.parse(given), "the trace")
    return given


def _passes(steps: list[Step]) -> list[Pass]:
    """Each step's command ends with the pass that made it."""
    found: list[Pass] = []
    for step in steps:
        flags = [word for word in shlex.split(step.command) if word.startswith("--pass-pipeline=")]
        if step.language == LANGUAGE and flags:
            last = pipeline.parse(flags[0].partition("=")[2])[-1]
            found.append(replace(last, stage=step.stage, phase=step.phase))
    return found


class _Editing(ModuleCapture):
    def __init__(self, edited: Edited, options: Options) -> None:
        super().__init__(edited.program(".mlir"), replace(options, passes=None, skip=()), Observer())
        self._edited, self._has_own_passes = edited, options.passes is not None
        self.file = "edit.mlir"

    def make_steps(self) -> None:
        _, kernel, step, text = self._edited
        steps = Steps(self.program.name)
        if before := self._edited.before:
            steps.resume(before)
        module = Module(self.text, steps, self.options.entry, Kernel(kernel.name, kernel.label, steps.steps, {}))
        if step.language != LANGUAGE:
            edited = steps.add_edited_llvm(llvm_source.of_edit(text, self.deadline), step)
            self.add_module(module)
            self.generate(module, expected=True, llvm=edited.text)
            return
        remaining = _passes(kernel.steps[step.number + 1 :])
        if not self._has_own_passes:
            pipeline.require_harmless(remaining, "the trace")
        self._open(module, text)
        self.add_module(module)
        self.lower(module, remaining, expected=False)

    def _open(self, module: Module, text: str) -> None:
        step, self.doing = self._edited.step, "parsing the edit"
        resources = "" if "{-#" in text else source.resource_section(self.text)
        module.given, module.start = source.without_locations(text) + resources, len(module.steps.steps)
        try:
            printed = self.compiler.open(module.given)
        except Refused as refusal:
            raise refusal.of_edit() from None
        except Died as death:
            raise EditError(f"{self.compiler.name} {death.args[0]} on reading it.") from None
        if module.start:
            module.steps.add_edit(printed.text, MadeBy(step.stage, step.phase, EDIT))
        else:
            module.steps.add(printed.text, step.stage, step.phase, EDIT)

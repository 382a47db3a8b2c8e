"""Put an edited text in the place of a log's step. There is no compiler to go on with, so the trace ends there."""

from qdlab.compilers.logs.executor import LogExecutor
from qdlab.compilers.modules import Capture, Edited
from qdlab.errors import EditError, QdlabError
from qdlab.execute import texts
from qdlab.execute.protocol import Checks
from qdlab.languages.llvm import logged, source
from qdlab.languages.llvm import steps as llvm_steps
from qdlab.languages.mlir import process
from qdlab.languages.mlir import source as mlir_source
from qdlab.languages.mlir import steps as mlir_steps
from qdlab.languages.mlir.messages import Refused
from qdlab.languages.steps import Pass
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.child import Died
from qdlab.trace import EDIT, Kernel, Step, Trace


def edit(trace: Trace, kernel: Kernel, step: Step, text: str, options: Options, checks: Checks | None) -> Trace:
    edited = Edited(trace, kernel, step, text)
    return edited.marked(_Editing(edited, options).run(checks))


class _Editing(Capture):
    def __init__(self, edited: Edited, options: Options) -> None:
        super().__init__(edited.trace.compiler, edited.program(".log"), "", options, Observer())
        self._edited = edited

    def compile(self) -> None:
        trace, kernel, step, text = self._edited
        if not (before := self._edited.before):
            raise QdlabError("The first step of this log is at fault; to mend it, explore its text as a module.")
        made_by, self.trace.version = Pass(step.stage, step.phase, EDIT), trace.version
        if step.language == llvm_steps.LANGUAGE:
            source.of_edit(text, self.deadline)
            steps = llvm_steps.Steps(trace.main)
            steps.resume(before)
            steps.add(logged.MARK + text.removeprefix(logged.MARK), made_by)
        else:
            steps = mlir_steps.Steps(trace.main)
            steps.resume(before)
            steps.add_edit(self._printed(text), made_by)
        self.trace.kernels.append(Kernel(kernel.name, kernel.label, steps.steps, {}))
        self.say("A log has no compiler to run the remaining passes, so the trace ends at the edit.")

    def _printed(self, text: str) -> str:
        try:
            with process.borrow(self.deadline) as child:
                return child.call(process.SERVER + "reprint", mlir_source.without_locations(text)).text
        except Refused as refusal:
            raise refusal.of_edit() from None
        except (Died, TimeoutError):
            raise EditError("MLIR could not read it.") from None

    def judge(self, kernel: Kernel, checks: Checks | None) -> None:
        first, options = kernel.steps[0], self.options
        runner = texts.runner_of(first, first.text, options.entry or "", self.trace.main, self.deadline, options)
        self.run_and_judge(kernel, LogExecutor(kernel.steps, runner, self.exchange, []), checks)

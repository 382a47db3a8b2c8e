"""Run the steps of a log. Its compiler cannot be asked again, so a doubt is settled otherwise, or stands."""

from collections.abc import Sequence

from qdlab.compilers.logs.history import UNLOGGED
from qdlab.compilers.logs.steps import BARE
from qdlab.errors import CannotRun
from qdlab.execute.exchange import Exchange
from qdlab.execute.module import ModuleExecutor
from qdlab.execute.protocol import Leave
from qdlab.languages.llvm import process, server
from qdlab.languages.llvm import steps as llvm_steps
from qdlab.languages.runner import Edit, Runner
from qdlab.languages.steps import Pass
from qdlab.run.child import Died
from qdlab.run.cpu.variation import Variation
from qdlab.run.values import are_identical
from qdlab.trace import Omission, Step


class LogExecutor(ModuleExecutor):
    def __init__(self, steps: Sequence[Step], runner: Runner, exchange: Exchange, gaps: Sequence[str]) -> None:
        """`gaps` are sentences on what the log does not show."""
        super().__init__(steps, runner, exchange)
        self._gaps, self._launch = gaps, 1
        self.hides_promises = False
        """Whether the program makes promises that cannot be tested from the log."""
        if self.first.language == llvm_steps.LANGUAGE:
            self.recompile = self._with_our_llvm

    def omissions(self) -> Sequence[Omission]:
        return [*(Omission("steps", said) for said in self._gaps), *super().omissions()]

    def leave_to_differ(self, step: Step | None, launch: int) -> Leave | None:
        if step and step.name == UNLOGGED:
            return Leave(": it stands for passes that the log does not show. Print the IR after all of them")
        if step and step.name == BARE:
            return Leave(": the dumps of single functions lack something. Add -print-module-scope")
        self._launch = launch
        leave = super().leave_to_differ(step, launch)
        if leave is None and self.hides_promises and step and step.name not in self.exact_passes:
            return Leave(", which may be because the program breaks a promise such as `!tbaa`. Add -print-module-scope")
        return leave

    def _with_our_llvm(self, edit: Edit, _step: Step) -> tuple[Step, Step] | None:
        """A program that breaks a promise, as of `!tbaa`, goes wrong under our LLVM too."""
        written = self.first.text
        try:
            run = self.runner.run(self._optimised(written)[1], self.sets[self._launch - 1], Variation())
            if run.trap or not are_identical(run.values, self.plain_run(self.first, self._launch).values):
                return self._optimised(edit(written))
        except (process.Refused, Died, TimeoutError, CannotRun):
            self.hides_promises |= "!tbaa" in written or "noalias" in written
        return None

    def _optimised(self, text: str) -> tuple[Step, Step]:
        steps = llvm_steps.Steps(self.runner.main)
        with process.borrow(self.runner.deadline) as child:
            steps.add_first(child.call(process.SERVER + "parse", text, "log"), None, "parse")
            last = steps.add(child.call(f"{__name__}.optimise", steps.printed), Pass("simplify", "simplify", "O2"))
        return steps.steps[0], last


def optimise(text: str) -> str:
    """This runs in the process that holds LLVM."""
    module = server.opened(text, "log")
    builder = server.pass_builder(module, 2)
    builder.getModulePassManager().run(module, builder)
    return server.printed(module)

"""The executor of a kernel of a finished trace."""

from qdlab.errors import CannotRun, QdlabError, SourceError
from qdlab.execute import recorded
from qdlab.execute.module import ModuleExecutor
from qdlab.execute.recorded import Setup
from qdlab.languages.ptx import parser
from qdlab.languages.ptx.runner import Runner
from qdlab.languages.runner import Run
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Device
from qdlab.run.values import Inputs
from qdlab.trace import Kernel, Step, Trace


class _Runners(Runner):
    """A PTX runner has one module, and a trace with an edit has two. They must take the same arguments."""

    def __init__(self, step: Step, setup: Setup, main: str, deadline: float) -> None:
        try:
            module = parser.parse(step.text)
        except SourceError as error:
            raise QdlabError(f"Line {error.line} of step {step.number} cannot be read: {error.reason}.") from None
        if (entry := next((each for each in module.entries if each.name == setup.entry), None)) is None:
            raise QdlabError(f"Step {step.number} has no kernel called {setup.entry!r}.")
        super().__init__(step, module, entry, main, deadline, (setup.grid, setup.block), setup.shared)
        self._setup = setup
        self._others: dict[int, _Runners] = {}

    def _of(self, step: Step) -> "_Runners":
        if step.number == self.written.number:
            return self
        if step.number not in self._others:
            other = _Runners(step, self._setup, self.main, self.deadline)
            other.machine = self.machine
            other.bind(step)
            if len(other.parameters) != len(self.parameters):
                raise CannotRun("it takes other parameters")
            other.take_parameters(self)
            self._others[step.number] = other
        return self._others[step.number]

    def take_parameters(self, first: "_Runners") -> None:
        self.parameters, self._fields = first.parameters, first._fields

    def place(self, step: Step, row: int) -> str:
        return Runner.place(self._of(step), step, row)

    def run(
        self, step: Step, inputs: Inputs, variation: Variation, *, device: Device | None = None, observes: bool = False
    ) -> Run:
        return Runner.run(self._of(step), step, inputs, variation, device=device)


def executor_of(trace: Trace, kernel: Kernel, deadline: float) -> ModuleExecutor:
    setup, first = recorded.setup_of(kernel), kernel.steps[0]
    return ModuleExecutor(kernel.steps, _Runners(first, setup, trace.main, deadline))

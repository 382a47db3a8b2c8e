"""What the compilers of modules share: they make all their steps first, and then each kernel is run and judged."""

import contextlib
import math
import time
from collections import Counter
from typing import Final, NamedTuple

from qdlab.compilers import endings, placement
from qdlab.compilers.adapter import Program
from qdlab.compilers.placement import Placement
from qdlab.errors import QdlabError, own_bug
from qdlab.execute import results
from qdlab.execute.exchange import Exchange
from qdlab.execute.module import ModuleExecutor
from qdlab.execute.protocol import Checks
from qdlab.languages.llvm import process
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.child import Died
from qdlab.run.cpu import machine
from qdlab.run.values import Values
from qdlab.trace import EDIT, Failure, Kernel, Step, Trace

MOST_ENTRIES: Final = 16
"""Of a module that has more, --entry must choose one."""


class Edited(NamedTuple):
    """A text that is to take a step's place."""

    trace: Trace
    kernel: Kernel
    step: Step
    text: str

    @property
    def before(self) -> list[Step]:
        """The steps that stay."""
        if self.kernel.edited is not None and self.step.number < self.kernel.edited:
            raise QdlabError(f"Step {self.step.number} comes before an earlier edit; edit it in the original trace.")
        return endings.steps_before(self.kernel, self.step, is_first=not self.step.number)

    def program(self, suffix: str) -> Program:
        """With no step before it, the edit is a new program."""
        main = self.trace.main
        return Program(main, self.trace.sources.get(main, "") if self.before else self.text, suffix=suffix)

    def require_program(self, options: Options, option: str) -> None:
        """A trace names the user's build, and that is no reason to run whatever has its name here."""
        flag = option.replace("_", "-")
        if (name := self.kernel.options.get(flag)) and not options.get(option):
            raise QdlabError(f"The passes ran with {name}; to run the remaining ones, name it with --{flag}.")

    def marked(self, made: Trace) -> Trace:
        made.sources = self.trace.sources | made.sources
        made.skipped = self.trace.skipped
        for kernel in made.kernels:
            kernel.edited, kernel.options = len(self.before), self.kernel.options
            kernel.name, kernel.label = self.kernel.name, self.kernel.label
        return made


class _OneWay(Exchange):
    def hand_back(self, given: Values, changed: Values, results: Values) -> None:
        """Each further run of the program is to get the same arguments."""


class Capture:
    def __init__(self, compiler: str, program: Program, text: str, options: Options, observer: Observer) -> None:
        self.program, self.text, self.options, self.observer = program, text, options, observer
        self.trace = Trace(compiler, "", program.name, {program.name: text}, [], "cpu")
        self.placement = Placement(self.trace, options)
        self.exchange = (Exchange if program.writes_back else _OneWay)(program.variables, options.out)
        self.deadline = time.monotonic() + options.timeout
        self.doing = "starting"
        self._namesakes = Counter[str]()

    def compile(self) -> None:
        """Add the kernels, with their steps, to the trace."""
        raise NotImplementedError

    def judge(self, kernel: Kernel, checks: Checks | None) -> None:
        raise NotImplementedError

    def run(self, checks: Checks | None) -> Trace:
        trace, started = self.trace, time.monotonic()
        trace.seconds = {"capture": 0.0, "check": 0.0}
        machine.warm()
        try:
            self.compile()
            trace.seconds["capture"] = time.monotonic() - started
            self.observer.steps(trace)
            self.deadline = time.monotonic() + self.options.timeout
            for kernel in trace.kernels:
                self.doing = f"running `{kernel.label}`"
                self.observer.progress(f"Checking `{kernel.label}`")
                self.judge(kernel, checks)
        except KeyboardInterrupt:
            trace.failure = Failure("interrupt", f"Interrupted while {self.doing}")
        except QdlabError:
            raise
        except Exception as error:  # the user keeps the steps that there are
            trace.failure = Failure("crash", own_bug(error, self.doing))
        trace.seconds["check"] = time.monotonic() - started - trace.seconds["capture"]
        return trace

    def unique(self, name: str) -> str:
        """A label for one more kernel."""
        count = self._namesakes[name] = self._namesakes[name] + 1
        return f"{name} #{count}" if count > 1 else name

    def say(self, note: str) -> None:
        if note not in self.trace.notes:
            self.trace.notes.append(note)

    def timed_out(self, compiler: str) -> Failure:
        limit = f"at the limit of {self.options.timeout:g} s (--timeout)"
        return Failure("timeout", f"{compiler} was stopped {limit}, while {self.doing}")

    def execute(self, kernel: Kernel, executor: ModuleExecutor) -> None:
        """Settle what to run, and make the real runs where there is a GPU."""
        given, checked = self.options.args, not self.options.no_check
        executor.exact_passes |= {EDIT}
        executor.prepare(given, checked=checked)
        if executor.is_too_large:
            refusal = Failure("no-launch", f"`{kernel.label}` is refused: {executor.info.obstacle}")
            self.trace.failure = self.trace.failure or refusal
        elif not self.placement.on_gpu(kernel, lambda gpu: executor.run_on(gpu, given, checked=checked)):
            self.placement.on_cpu(emulating=executor.has_launched())
            for name, launch in executor.generated.firsts.items():
                function = kernel.function(name)
                function.threads, function.dynamic_shared = math.prod(launch.block), launch.shared
        if failure := self.placement.failures.get(kernel.label):
            executor.info.unfinished = f"{failure}. On the CPU, its steps agree with each other."
        if executor.info.obstacle and not (checked or executor.is_too_large or executor.on_gpu):
            self.say(f"`{kernel.label}` was not run: {executor.info.obstacle}.")
        if executor.is_made_up:
            self.say("The arguments are made up from the entry function's types; --args gives real ones.")

    def run_and_judge(self, kernel: Kernel, executor: ModuleExecutor, checks: Checks | None) -> None:
        """The executor is closed at the end."""
        with contextlib.closing(executor):
            self.execute(kernel, executor)
            if checks:
                checks.judge(kernel, executor)
            self.record(kernel, executor)

    def ptx_of(self, llvm: str) -> str | None:
        """Of device code that has been edited."""
        with process.borrow(self.deadline) as child, contextlib.suppress(Died, TimeoutError):
            return placement.make_ptx(child, llvm, self.options)[0]
        return None

    def record(self, kernel: Kernel, executor: ModuleExecutor) -> None:
        if output := results.record(kernel, executor, self.options, self.say):
            self.trace.stdout += output
            self.observer.output(output, "stdout")

"""The steps generated from a module's last own one. They hold its kernels, and its host code launches them."""

import contextlib
from collections.abc import Callable, Sequence

from qdlab.errors import CannotRun, OutOfTime
from qdlab.execute import devices, screening
from qdlab.execute.screening import Trial
from qdlab.languages import NAMES, emulator
from qdlab.languages.emulator import Emulator
from qdlab.languages.ptx import emulator as ptx
from qdlab.languages.runner import Edit, Run, Runner
from qdlab.languages.steps import Steps
from qdlab.run.cpu.journal.request import EVERYWHERE, Journal
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Device, Launch
from qdlab.run.values import Printed, Values, are_identical
from qdlab.trace import Step


def printed(values: Values) -> Values:
    return {name: each for name, each in values.items() if isinstance(name, Printed)}


def _as_it_is(device: Device) -> Device:
    return device


class Generated:
    def __init__(self, runner: Runner, host: Step, steps: Sequence[Step]) -> None:
        self._runner, self._host = runner, host
        self.steps = [step for step in steps if step.language in devices.BY_LANGUAGE]
        self.executed: list[Step] = []
        self.gaps: list[str] = []
        self.obstacle: str | None = None
        """What the PTX has that qdlab does not execute."""
        self.through: Callable[[Device], Device] = _as_it_is
        """Gives a launch the names that the PTX has."""
        self.remake: Callable[[Edit], str | None] = lambda _edit: None
        """Edits the LLVM IR that the PTX was made of, and gives the PTX of that."""
        self._emulators: dict[int, devices.Device] = {}
        self._trials: dict[int, Trial] = {}
        """The host's runs of the sets of inputs that these steps are run on."""
        self._plain: dict[tuple[int, int], Run] = {}

    def close(self) -> None:
        for each in self._emulators.values():
            each.close()

    @property
    def firsts(self) -> dict[str, Launch]:
        return {name: launch for each in self._emulators.values() for name, launch in each.firsts.items()}

    def leave_out(self, reason: str = "") -> None:
        names = [NAMES[step.language] for step in self.steps if step not in self.executed]
        if names:
            subject = f"The {' and the '.join(names)} {'were' if len(names) > 1 else 'was'}"
            self.gaps.append(f"{subject} not executed{f': {reason}' if reason else ''}.")

    def choose(self, trials: dict[int, Trial]) -> None:
        """Settle which steps are run, and on which sets. The last is run at once, and any other when it is needed."""
        if not any(trial.run.launches or trial.run.trap for trial in trials.values()):
            return self.leave_out()
        reason = self._choose_sets(trials)
        if not self._trials:
            return self.leave_out(reason)
        count = len(self._trials)
        failure = self._other_widths() or self._last_that_runs()
        if self.executed and count < len(trials):
            name = NAMES[self.executed[-1].language]
            self.gaps.append(f"The {name} was executed on {count} of them: on the others, {reason}.")
        return self.leave_out(failure)

    def _choose_sets(self, trials: dict[int, Trial]) -> str:
        """Gives why any was left out."""
        reason, left = "", emulator.BUDGET
        for launch, trial in trials.items():
            if trial.run.overlap or not screening.is_defined(self._runner, self._host, trial):
                reason = "the step before it is undefined"
            elif emulator.cost(trial.run) > left:
                reason = emulator.TOO_LONG
            else:
                self._trials[launch], left = trial, left - emulator.cost(trial.run)
        return reason

    def _other_widths(self) -> str:
        """A lowering of `printf` to LLVM IR may rightly widen its arguments."""
        for launch, trial in self._trials.items() if self.steps[0].language == "llvm" else ():
            with contextlib.suppress(CannotRun):
                expected = printed(trial.run.values)
                if expected and not are_identical(printed(self.run(self.steps[0], launch).values), expected):
                    return "it prints its arguments at other widths"
        return ""

    def _last_that_runs(self) -> str:
        """Gives why a later one does not."""
        reason = ""
        for count, step in reversed(list(enumerate(self.steps, 1))):
            try:
                for launch in self._trials:
                    self.run(step, launch)
            except CannotRun as error:
                reason = reason or str(error)
                if isinstance(error, emulator.Unknown) and step.language == "ptx":
                    self.obstacle = reason
                if isinstance(error, OutOfTime):
                    break
            else:
                self.executed = self.steps[:count]
                break
        return reason

    def replace(self, launch: int, trial: Trial | None) -> None:
        """A set of inputs has changed. With no trial, these steps are not run on it."""
        self._plain = {key: run for key, run in self._plain.items() if key[1] != launch}
        self._trials.pop(launch, None)
        self._trials |= {launch: trial} if trial and not trial.run.trap else {}

    def covers(self, launch: int) -> bool:
        return launch in self._trials

    def device(self, step: Step) -> devices.Device:
        if step.number not in self._emulators:
            self._emulators[step.number] = device = devices.BY_LANGUAGE[step.language](step, self._runner.deadline)
            device.host = self._runner
        return self._emulators[step.number]

    def run(self, step: Step, launch: int, variation: Variation | None = None) -> Run:
        if variation and variation.journal and variation.journal.span:
            self._locate_arguments(variation.journal, launch)
        if variation and not variation.is_plain:
            return self._under(self.device(step), launch, variation)
        if (step.number, launch) not in self._plain:
            self._plain[step.number, launch] = self._under(self.device(step), launch, Variation())
        return self._plain[step.number, launch]

    def _locate_arguments(self, journal: Journal, launch: int) -> None:
        """They lie where they do when the host runs its own kernels, which what it allocates later need not."""
        if journal.span != EVERYWHERE:
            raise CannotRun("it writes too much")
        own = Journal(journal.scopes[:1], {}, span=range(1))
        self._runner.run(self._host, self._trials[launch].inputs, Variation(journal=own, watches_races=False))
        journal.cells |= {each.name: own.cells[each.name] for each in self._runner.parameters if each.name in own.cells}

    def _under(self, device: Emulator, launch: int, variation: Variation) -> Run:
        through = self.through if device.written.language == "ptx" else _as_it_is
        return device.under(self._runner, self._host, self._trials[launch].inputs, variation, through)

    def run_remade(self, edit: Edit, launch: int) -> Run | None:
        if (text := self.remake(edit)) is None:
            return None
        with contextlib.closing(ptx.Emulator(Steps("").add_ptx(text, ""), self._runner.deadline)) as device:
            return self._under(device, launch, Variation())

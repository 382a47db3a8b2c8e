"""The first executable step's run of one launch, against which every other run of that launch is measured."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Final

from qdlab.checks import compare
from qdlab.checks.compare import Difference, Noise, Rule
from qdlab.execute.protocol import Executor, Fault, Outcome
from qdlab.run.cpu.variation import Variation, patience
from qdlab.run.values import Printed, Values
from qdlab.trace import Step

_PROBES: Final = 24
"""A value that rounds to the other side of a threshold in half of them escapes all with odds of 1 in 16 million."""
_JITTERS: Final = (16, 1, 4)
_ORDERS: Final = (1, 2, 3)


@dataclass(frozen=True)
class Deviation:
    """How one run departs from the reference."""

    fault: Fault | None = None
    wrong: list[Difference] = field(default_factory=list[Difference])
    """What rounding cannot explain."""
    visible: list[Difference] = field(default_factory=list[Difference])
    """What a person would notice, whether rounding explains it or not."""

    @property
    def is_wrong(self) -> bool:
        return bool(self.fault or self.wrong)


class Reference:
    def __init__(self, executor: Executor, first: Step, launch: int) -> None:
        self.launch: Final = launch
        self.outcome: Final = executor.run(first, launch, Variation())
        self._executor, self._first = executor, first
        self.rule = Rule(executor.info.finite_math, zero_sign_counts=not self.outcome.zero_sign_is_open)
        self._bounded = Variation(most_work=patience(self.outcome.work))
        # Reordering shows the noise of a reduction, but would scramble draws, appends and races.
        self.reorders: Final = executor.info.reorders and not (self.outcome.unrepeatable or self.outcome.overlap)
        self._unprobed = self._probes(reorders=self.reorders)
        self._noise = Noise(self.outcome.values, self._unprobed)
        self._inputs = cache(lambda: executor.inputs(launch))
        self._steps: dict[int, Deviation] = {first.number: Deviation()}
        self.poison_shows: Final = not self.outcome.fault and self._poison_shows(first, self.outcome)
        """Whether an undefined value reaches the results."""

    def close(self) -> None:
        """The probes refer back to this, and no cycles are collected while a program runs."""
        self._unprobed.close()

    @property
    def is_defined(self) -> bool:
        return not (self.outcome.fault or self.outcome.overlap or self.poison_shows)

    def _vary(self, step: Step, **changes: int) -> Outcome:
        return self._executor.run(step, self.launch, replace(self._bounded, **changes))

    def _probes(self, *, reorders: bool = False, own_streams: bool = False) -> Generator[Values]:
        for seed in range(_PROBES):
            jitter, order = _JITTERS[seed % 3], seed % 4 if reorders else 0
            probe = self._vary(self._first, jitter=jitter, seed=seed + 1, order=order, own_streams=own_streams)
            if not probe.fault:
                yield probe.values

    def _poison_shows(self, step: Step, outcome: Outcome) -> bool:
        others = (self._vary(step, poison=flips) for flips in (1, 2))
        return outcome.poison is not None and any(
            other.fault or self.rule.differences(outcome.values, other.values) for other in others
        )

    def race_shows(self, step: Step, outcome: Outcome) -> bool:
        """Whether it matters which value a racing read gets. A read before its write comes after it, backwards."""
        for order in (0, 1) if outcome.overlap else ():
            fresh, stale = (self._vary(step, order=order, stale=stale) for stale in (False, True))
            if fresh.fault or stale.fault or self.rule.differences(fresh.values, stale.values):
                return True
        return False

    def order_matters(self) -> bool:
        """Whether running parallel iterations in another order changes the results by more than rounding."""
        plain = self._vary(self._first, own_streams=True)
        noise = Noise(plain.values, self._probes(own_streams=True))
        for other in (self._vary(self._first, own_streams=True, order=order) for order in _ORDERS):
            results = {name: value for name, value in other.values.items() if not isinstance(name, Printed)}
            if other.fault or noise.unexplained(self.rule.differences(plain.values, results, partial=True)):
                return plain.fault is None
        return False

    def expect(self, steps: Sequence[Step]) -> None:
        self._executor.expect(steps)

    def of_step(self, step: Step) -> Deviation:
        if step.number not in self._steps:
            outcome = self._executor.run(step, self.launch, self._bounded)
            step.executed = True
            fault = outcome.fault
            if not fault and not self.outcome.overlap and self.race_shows(step, outcome):
                fault = outcome.overlap
            if not fault and not self.poison_shows and self._poison_shows(step, outcome):
                fault = outcome.poison
            self._steps[step.number] = Deviation(fault) if fault else self._measure(outcome.values, partial=False)
        return self._steps[step.number]

    def notable(self, differences: list[Difference]) -> list[Difference]:
        """Rearranged arithmetic rounds where the original was exact. That counts only past the inputs' rounding."""
        return compare.visible(differences, self._inputs, share=0)

    def of_real(self, values: Values) -> Deviation:
        return self._measure(values, partial=True)

    def _measure(self, values: Values, *, partial: bool) -> Deviation:
        differences = self.rule.differences(self.outcome.values, values, partial=partial)
        return Deviation(None, self._noise.unexplained(differences), compare.visible(differences, self._inputs))

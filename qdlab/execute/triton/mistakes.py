"""What the first step's run of a launch shows about the program itself."""

import re
from dataclasses import replace
from typing import Final

from qdlab.execute import faults, screening
from qdlab.execute.protocol import Fault, Outcome, Written
from qdlab.execute.screening import Trial
from qdlab.execute.triton.orders import moved
from qdlab.languages.mlir.triton import causes
from qdlab.languages.mlir.triton.launches import LaunchInputs
from qdlab.languages.mlir.triton.runner import Runner
from qdlab.languages.runner import Run
from qdlab.run.cpu.sites import Site
from qdlab.run.cpu.variation import Variation, patience

_ADVICE: Final = {
    r"overflows int32": "Convert the index with `.to(tl.int64)` first.",
    r"no `other`": (
        "Give the load an `other` (a block pointer's, a `padding_option`), or leave those lanes out with `tl.where`."
    ),
    r"out of bounds": "Check the access's `mask`, and its offsets.",
    r"^(promises|assumes)": "The compiler relies on that, so correct it or take it out.",
}
"""The first that fits."""
_NOTICED_IN_PYTHON: Final = re.compile("out of bounds|whose step is")
_INSIDE_STORAGE: Final = "That is still inside its storage. If it is not meant, check the access's `mask`."


class Mistakes:
    def __init__(self, runner: Runner, trial: Trial) -> None:
        self._runner, self._first, self._inputs, self._run = runner, runner.written, trial.inputs, trial.run

    def _again(self, variation: Variation) -> Run:
        return self._runner.run(self._first, self._inputs, replace(variation, most_work=patience(self._run.work)))

    def _sites(self, *texts: str) -> dict[int, Site]:
        """Those of the undefined values whose texts start as one of these does."""
        starts = tuple(text.partition("{at}")[0] for text in texts)
        return {number: site for number, site in self._run.undefined.items() if site.text.startswith(starts)}

    def _fault(self, site: Site) -> Fault:
        trap = faults.trap_at(site._replace(text=site.text.removeprefix(causes.LOOSE_PROMISE)))
        return faults.of_trap(self._runner, self._first, trap)

    def met(self, cause: str) -> Fault | None:
        """Whether or not it mattered."""
        return next(map(self._fault, self._sites(cause).values()), None)

    def with_customs(self, outcome: Outcome) -> Outcome:
        """If only undefined values that programs commonly rely on can reach the results, say so."""
        customary = self._sites(*causes.CUSTOMARY)
        others = [number for number in self._run.undefined if number not in customary]
        if not customary or screening.culprit(self._run, self._again, others) is not None:
            return outcome
        fault = faults.of_undefined(self._runner, self._first, next(iter(customary.values())))
        return replace(outcome, poison=fault, poison_is_customary=True)

    def beside(self, written: Written) -> Written | None:
        """None if the first step stops at a fault that a run of the kernel's Python would not notice."""
        run = self._run
        if run.trap:
            is_noticed = _NOTICED_IN_PYTHON.search(run.trap.text)
            return written if is_noticed and run.undefined.keys() <= self._sites(causes.NO_VALUE).keys() else None
        unset = screening.culprit(run, self._again, list(self._sites(causes.NO_VALUE)))
        return written if unset is None else written._replace(spurious=self._fault(run.undefined[unset]))

    def explain(self, fault: Fault) -> Fault:
        """A bad pointer may come of an undefined value. It does if the access changes with that value."""
        trap = self._run.trap
        for number, site in self._sites(causes.WRAPS, causes.NO_OTHER).items():
            if trap and trap.cause == "memory" and self._again(Variation(poison=1, focus=number)).trap != trap:
                before = self._fault(site)
                message = f"{before.message}, and then {fault.message}"
                fault = replace(fault, message=message, ops=(*before.ops, *fault.ops))
                break
        advice = (said for pattern, said in _ADVICE.items() if re.search(pattern, fault.message))
        return replace(fault, advice=next(advice, fault.advice))

    def beyond_a_view(self) -> Fault | None:
        """A kernel may be meant to use a tensor's whole storage, but more often a mask is missing."""
        launched = self._inputs
        if not isinstance(launched, LaunchInputs) or not launched.outside:
            return None
        trap = self._runner.run(self._first, launched.confined(), Variation()).trap
        if trap and trap.cause == "memory" and "out of bounds" in trap.text:
            trap = trap._replace(text=trap.text.replace("out of bounds", "outside the tensor that it was given"))
            return replace(faults.of_trap(self._runner, self._first, trap), advice=_INSIDE_STORAGE)
        before = launched.results(launched.recorded.before)
        for name in map(launched.name_of, launched.outside):
            if before[name].tobytes() != self._run.values[name].tobytes():
                return Fault(
                    "defined", f"writes `{name}` outside the tensors that it was given", advice=_INSIDE_STORAGE
                )
        return None

    def piles_up(self) -> Fault | None:
        """On a GPU the autotuner launches it over and over, before the launch that counts."""
        launched = self._inputs
        if not isinstance(launched, LaunchInputs):
            return None
        recorded, views = launched.recorded, launched.views
        if recorded.restored is None or recorded.after is None:
            return None
        restored = {views[name].storage for name in recorded.restored if name in views}
        left = [(recorded.before if at in restored else recorded.after)[at] for at in range(len(recorded.before))]
        again = self._runner.run(self._first, LaunchInputs(replace(recorded, before=left)), Variation())
        if name := min(moved(self._run.values, again.values), default=None):
            message = f"changes `{name}` anew each time that it runs, and on a GPU the autotuner runs it many times"
            return Fault("defined", message, advice="Name that argument in `reset_to_zero` or `restore_value`.")
        return None

"""Run a program without one of its passes: to show beside the whole run, or to find a workaround."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from qdlab.compilers.reproducer import Reproducer
from qdlab.errors import QdlabError
from qdlab.execute import recorded
from qdlab.hunt import comparison, runs
from qdlab.hunt.comparison import Comparison
from qdlab.hunt.launches import Results
from qdlab.hunt.runs import Onlooker
from qdlab.observer import Progress
from qdlab.trace import Kernel, Trace


def label(skipped: tuple[str, ...]) -> str:
    return f"no {', '.join(skipped)}" if skipped else "all passes"


def beside(reproducer: Reproducer, run_without: Callable[[Onlooker], Trace], progress: Progress) -> Comparison:
    """The whole run goes first, since the other is the user's own, and may change the notebook's arrays."""
    results = Results(reproducer.options.budget)
    progress("Running with all passes")
    whole = runs.run(reproducer.under(skip=()), progress, then=results.recorder())
    labels = label(()), label(reproducer.options.skip)
    return comparison.of(labels, (whole, run_without(results.recorder())), results, progress)


def find_workarounds(trace: Trace, reproducer: Reproducer, progress: Progress) -> None:
    for kernel in trace.kernels:
        if kernel.verdict == "miscompiled" and kernel.guilty is not None:
            name = kernel.steps[kernel.guilty].name
            progress(f"Trying without `{name}`")
            with contextlib.suppress(QdlabError):  # it is no pass that can be left out
                if _is_right_without(name, kernel, reproducer, progress):
                    kernel.workaround = f"--skip {name}"


def _is_right_without(name: str, kernel: Kernel, reproducer: Reproducer, progress: Progress) -> bool:
    """On the same launches. A pipeline that no longer gets as far is no way round."""
    options = recorded.options_for(kernel, reproducer.options) if kernel.launches else reproducer.options
    options = replace(options, skip=(*options.skip, name), strict=False)
    trace = runs.run(replace(reproducer, options=options), progress, quick=True)
    again = next((each for each in trace.kernels if each.label == kernel.label), None)
    if again is None or again.verdict != "agrees" or trace.failure:
        return False
    return {step.language for step in kernel.steps} - {"sass"} <= {step.language for step in again.steps}

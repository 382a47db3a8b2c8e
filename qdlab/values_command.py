"""`--values`: what each line of a step held, in the terminal."""

import argparse

from qdlab import debugger
from qdlab.errors import QdlabError
from qdlab.hunt import edits
from qdlab.trace import Kernel, Trace
from qdlab.views import terminal


def _number(trace: Trace, kernel: Kernel, step: str) -> int:
    runnable = debugger.runnable_steps(trace, kernel.label)
    if step == "last":
        return runnable[-1] if runnable else len(kernel.steps) - 1
    if step != "guilty":
        return int(step)
    if kernel.divergence is None and kernel.guilty is None:
        raise QdlabError(f"No step of `{kernel.label}` is guilty; give --values a number, or last.")
    return kernel.divergence.step if kernel.divergence else kernel.guilty or 0


def show(trace: Trace, parsed: argparse.Namespace) -> None:
    """A step that changed anything is shown beside the one before it."""
    kernel = edits.kernel_of(trace, parsed.kernel)
    step = edits.step_of(kernel, _number(trace, kernel, parsed.values))
    at = None if parsed.at is None else [int(index) for index in parsed.at.split(",")]
    shown = [debugger.snapshot(trace, step, kernel=kernel.label, launch=parsed.launch, at=at)]
    if step.changes and step.parent in debugger.runnable_steps(trace, kernel.label):
        before = edits.step_of(kernel, step.parent)
        if before.language == step.language:
            shown.insert(
                0, debugger.snapshot(trace, before, kernel=kernel.label, launch=shown[0].launch, at=shown[0].turns)
            )
    terminal.show_values(trace, kernel, shown)

"""The command line's view: progress while the program runs, then the steps, the tasks and the verdict."""

import sys
from collections.abc import Iterable, Sequence
from typing import Final, Literal, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from qdlab.errors import QdlabError
from qdlab.observer import Download, Observer
from qdlab.text import printable
from qdlab.trace import Kernel, Snapshot, Trace
from qdlab.views import excerpt, phrases, plain, report

_MOST_DETAILED: Final = 4


class Live(Observer):
    """Streams the program's output if `echo`, and shows progress on standard error if that is a terminal."""

    def __init__(self, echo: bool) -> None:
        self.echoed = False
        """Whether a program ran, with its output passed on."""
        self._echo = echo
        self._bar: Progress | None = None
        self._fetching = False
        self._mid_line = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()

    def output(self, text: str, stream: Literal["stdout", "stderr"]) -> None:
        if self._echo:
            self._clear()
            self.echoed = True
            file = getattr(sys, stream)
            file.write(text)
            file.flush()
            # Drawing progress would wipe a line that the program has not finished, such as a prompt.
            self._mid_line = file.isatty() and not text.endswith("\n")

    def progress(self, text: str) -> None:
        if self._mid_line or not sys.stderr.isatty():
            return
        fetching = isinstance(text, Download)
        if fetching != self._fetching:
            self._clear()
        if self._bar is None:
            words = TextColumn("{task.description}", markup=False)
            columns = (words, BarColumn(), TimeElapsedColumn()) if fetching else (SpinnerColumn(), words)
            self._fetching = fetching
            self._bar = Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._bar.add_task(printable(text), total=None)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=printable(text))

    def _clear(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


def show(trace: Trace, output: bool) -> None:
    """Print everything; the program's own output too, if `output`. The verdict is last, where the eye ends up."""
    if output:
        sys.stdout.write(printable(trace.stdout))
        sys.stderr.write(printable(trace.stderr))
    lines = [Text()] if trace.stdout else []
    if trace.stdout and not trace.stdout.endswith("\n"):
        lines.append(Text())
    lines += [report.sentence(f"Note: {note}", "dim") for note in trace.notes]
    if trace.failure:
        lines.append(report.literal(plain.failure_text(trace), "red"))
    if trace.notes or trace.failure:
        lines.append(Text())
    detailed = trace.kernels
    if len(trace.kernels) > _MOST_DETAILED:
        detailed = [kernel for kernel in trace.kernels if kernel is trace.worst and kernel.guilty is not None]
        lines += [*report.overview(trace), Text("--kernel NAME lists one kernel's steps.", "dim"), Text()]
    for kernel in detailed:
        lines += [*report.steps(kernel), *report.tasks(trace, kernel), *report.functions(kernel), Text()]
    _print([*lines, *report.verdict(trace)])


def show_diff(trace: Trace, which: str) -> None:
    """Print the diff of one step (`N` or `last`), or between two (`A:B`), of the first kernel."""
    kernel = plain.first_kernel(trace)
    first, colon, second = which.partition(":")
    if not first or (colon and not second):
        raise QdlabError(f"--diff takes a step number, last, or two steps as A:B, not {which!r}.")
    after = plain.find_step(kernel, second or first)
    before = plain.find_step(kernel, first) if colon else excerpt.baseline(kernel, after)
    found = excerpt.between(trace, before, after)
    heading = f"from {phrases.title(before)} to " if before and colon else ""
    lines = [report.sentence(f"`{kernel.label}`: {heading}{phrases.title(after)}", "bold")]
    lines += (
        report.changes(trace, found) if found.lines else [Text("No change, apart from names and constants' places.")]
    )
    if after.command:
        lines += [Text(), report.literal(f"To reproduce it: {after.command}")]
    _print(lines)


def show_values(trace: Trace, kernel: Kernel, snapshots: Sequence[Snapshot]) -> None:
    """Print a step with what each line held. Of two snapshots, the first is of the step before."""
    heading = report.sentence(f"`{kernel.label}`: {phrases.title(kernel.steps[snapshots[-1].step])}", "bold")
    _print([heading, *report.changes(trace, excerpt.with_values(trace, kernel, snapshots))])


def _print(lines: Iterable[Text]) -> None:
    console = Console(soft_wrap=True, highlight=False)
    with console.capture() as captured:
        console.print(Text("\n").join(lines))
    # Written here and not by rich, which would exit by itself on a closed pipe, and raise on a narrow encoding.
    sys.stdout.write(captured.get().encode(console.encoding, "replace").decode(console.encoding))

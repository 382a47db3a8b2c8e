"""A program that can be run again and again, with no effect on the notebook that it came from."""

import os
import tokenize
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Final

from qdlab import compilers
from qdlab.checks import verdict
from qdlab.compilers.adapter import Executor, Program, Validate
from qdlab.compilers.mlir import source as mlir_source
from qdlab.compilers.quadrants import standalone
from qdlab.errors import QdlabError
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run import device
from qdlab.trace import Kernel, Trace

Progress = Callable[[str], None]
COMPILERS_FAULTS: Final = ("miscompiled", "backend", "imprecise")


class _Watcher(Observer):
    """Of all that a run says, only a download is slow enough to pass on."""

    def __init__(self, progress: Progress) -> None:
        self.failed = False
        self._progress = progress

    def progress(self, text: str) -> None:
        if text.startswith("Fetching"):
            self._progress(text)

    def steps(self, trace: Trace) -> None:
        self.failed = trace.failure is not None


@dataclass(frozen=True)
class Quarry:
    program: Program
    options: Options

    @classmethod
    def of(cls, program: Program, options: Options) -> "Quarry":
        if program.notebook:
            source = standalone.of_cell(program.source or "", program.notebook.delivered)
            program = replace(program, source=source, notebook=None)
        quiet = replace(
            options, no_check=False, print=None, json=False, save=None, html=None, out=None, no_arrays=False
        )
        return cls(replace(program, reads_stdin=False, variables=program.variables and dict(program.variables)), quiet)

    @property
    def is_mlir(self) -> bool:
        return self.program.suffix == ".mlir"

    @property
    def source(self) -> str:
        if self.is_mlir:
            return mlir_source.read(self.program)
        if self.program.source is not None:
            return self.program.source
        if self.program.path is None:
            raise QdlabError(f"Give the file that holds the kernel, and not -m {self.program.module}.")
        with tokenize.open(self.program.path) as file:
            return file.read()

    def under(self, **options: Any) -> "Quarry":
        return replace(self, options=replace(self.options, **options))

    def rewritten(self, source: str) -> "Quarry":
        program = self.program
        home = os.path.dirname(program.path) if program.path else program.home
        name = f"reduced{program.suffix}"
        # Python would take the text of a source with no file from any file of its name.
        return replace(
            self,
            program=replace(program, name=name if self.is_mlir else "<reduced>", source=source, path=None, home=home),
        )

    def run(
        self, progress: Progress, *, quick: bool = False, must_end: bool = False, then: Validate | None = None
    ) -> Trace:
        """If it `must_end` and does not, it is not checked. Raises KeyboardInterrupt, which is not put in the trace.

        `then` gets each kernel once it is judged, while its launches can still be read.
        """
        watcher = _Watcher(progress)

        def validate(kernel: Kernel, executor: Executor) -> None:
            if not (must_end and watcher.failed):
                verdict.judge_kernel(kernel, executor, quick=quick)
            if then:
                then(kernel, executor)

        options = self.options
        if options.arch == "auto" and self.program.suffix == ".py" and device.here() is None:
            options = replace(options, arch="cpu")  # the same results, with no second run for the PTX
        trace = compilers.explore(self.program, options, watcher, validate)
        if trace.failure and trace.failure.kind == "interrupt":
            raise KeyboardInterrupt
        verdict.judge_program(trace, checked=True)
        return trace


def accusation(trace: Trace) -> str:
    """The verdict, with the pass if there is one."""
    return f"{trace.verdict} by `{trace.guilty.name}`" if trace.guilty else trace.verdict


def flaky(one: Trace, other: Trace) -> str | None:
    if accusation(one) == accusation(other):
        return None
    return f"The verdict is flaky: one run gave {accusation(one)}, and another {accusation(other)}."

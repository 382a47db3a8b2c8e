"""Triton's IR with no program: a `.ttir` or `.ttgir` file, which its passes take down to PTX, or a log of them."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Sequence
from typing import Final

from qdlab.compilers.adapter import Program
from qdlab.compilers.modules import Capture
from qdlab.compilers.python.labels import label_for
from qdlab.compilers.sources import SourceFinder
from qdlab.compilers.triton import capture, destination, keeping, naming, process, releases
from qdlab.compilers.triton.messages import FILE, FRONT_END, Recipe, Snapshot
from qdlab.compilers.triton.server import Refused
from qdlab.compilers.triton.steps import LOWERING, Steps, require_known
from qdlab.errors import QdlabError
from qdlab.execute.protocol import Checks, Executor, not_compiled
from qdlab.execute.triton import TritonExecutor
from qdlab.ir.model import Location
from qdlab.languages.llvm.debug_info import File
from qdlab.languages.mlir import process as mlir
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.child import Died
from qdlab.run.cuda import ptx
from qdlab.run.cuda.device import EMULATED
from qdlab.text import unescaped
from qdlab.trace import EDIT, Failure, Kernel, Trace

_KERNEL: Final = re.compile(r'\btt\.func (?:public )?@"?([\w$.]+)')
_TARGET: Final = re.compile(r'ttg\.target"? = "(\w+):(\w+)"')
_WARPS: Final = re.compile(r'ttg\.num-warps" = (\d+)')
_PYTHON: Final = re.compile(r'"((?:[^"\\\n]|\\.)*\.py)":\d')


def explore(program: Program, options: Options, observer: Observer, checks: Checks | None) -> Trace:
    return _File(program, program.text({}), options, observer).run(checks)


def can_read_logs(options: Options) -> bool:
    return mlir.is_installed() and bool(options.get("triton") or releases.installed())


def explore_logged(
    program: Program,
    options: Options,
    observer: Observer,
    checks: Checks | None,
    compilations: Sequence[Sequence[tuple[str, str]]],
) -> Trace:
    """Each compilation has the name of each pass, and the module after it."""
    return _Log(program, options, observer, compilations).run(checks)


class Modules(Capture):
    """The steps run on given or made-up arguments, and nothing runs for real."""

    def __init__(self, program: Program, text: str, options: Options, observer: Observer) -> None:
        release = releases.folder_for(options.get("triton"), observer.progress)
        capture.warm_checks(release)
        super().__init__("triton", program, text, dataclasses.replace(options, arch="cpu"), observer)
        self.server = process.Server(release, self.deadline)
        self._sources = SourceFinder(self.trace, program.path)
        self.wanted = options.entry or options.kernel

    def identify(self) -> None:
        try:
            version = self.server.identity()[0]
        except Exception as error:
            raise QdlabError(f"Triton could not be loaded: {error}.") from None
        self.trace.version = releases.described(version, self.options.get("triton"))
        self.trace.caveat, self.trace.skipped = releases.caveat(self.trace.version), self.options.skip

    def _python(self, path: str) -> str | None:
        folder, name = os.path.split(path)
        return None if "/triton/language/" in path else self._sources.find(File(name, folder, md5=""))

    def has_python(self, text: str) -> bool:
        """Whether the files that its locations name are here."""
        return any(self._python(unescaped(path)) for path in set(_PYTHON.findall(text)))

    def steps(self, *, of_python: bool) -> Steps:
        if of_python:
            return Steps(
                lambda path, line: Location(self._python(path) or "", line), lambda path: bool(self._python(path))
            )
        return Steps(lambda _, line: Location(self.trace.main, line), lambda path: path == FILE)

    def add(self, steps: Steps, options: dict[str, str]) -> None:
        found = _KERNEL.search(steps.steps[0].text)
        name = found[1] if found else "module"
        if self.wanted in (None, name):
            label = label_for(name, self.trace.kernels)
            self.trace.kernels.append(Kernel(name, label, steps.steps, options, aliases=steps.aliases()))

    def attempt(self, steps: Steps, work: Callable[[], None]) -> None:
        """If Triton gives up, that is the trace's failure."""
        try:
            work()
        except Refused as refusal:
            steps.extend(refusal.args[0])
            words, file, line = process.first_error(self.server.said)
            message = f"Triton's `{steps.running}` fails: {words}" if steps.steps else words
            where = Location(self.trace.main, line) if file == FILE and line else None
            self.trace.failure = Failure("compile-error", message, where)
        except Died as death:
            how, last_words = death.args
            self.trace.failure = Failure("compiler-crash", f"Triton {how}", details=last_words[-2000:])
        except TimeoutError:
            self.trace.failure = self.timed_out("Triton")

    def judge(self, kernel: Kernel, checks: Checks | None) -> None:
        trace, self.server.deadline = self.trace, self.deadline
        if trace.failure:
            if checks:
                checks.judge(kernel, Executor(not_compiled()))
            return
        executor = TritonExecutor(
            kernel.steps, [], self.server.generic, function=kernel.name, main=trace.main, deadline=self.deadline
        )
        with contextlib.closing(executor):
            executor.exact_passes |= {EDIT}
            executor.runner.grid = self.options.shape("grid")
            self.execute(kernel, executor)
            if executor.runner.guesses_launch and self.options.grid is None and executor.runner.grid != (1, 1, 1):
                self.say("The grid is made up; --grid gives a real one.")
            if checks:
                checks.judge(kernel, executor)
            self.options = dataclasses.replace(self.options, grid=executor.runner.grid)
            self.record(kernel, executor)
        trace.ran_on = EMULATED


class _File(Modules):
    def _recipe(self) -> Recipe:
        target, warps = _TARGET.search(self.text), _WARPS.search(self.text)
        if target and (target[1] != "cuda" or not target[2].isdecimal()):
            raise QdlabError(
                f"{self.program.name} is for {target[1]}:{target[2]}, and qdlab follows NVIDIA's back end."
            )
        options = {"num_warps": 4, "num_stages": 3} | destination.overrides(self.options)
        if warps:
            options["num_warps"] = int(warps[1])
        sm = int(target[2]) if target else self.options.sm or ptx.DEFAULT_SM
        return Recipe(sm, options, first_phase="llir" if warps else "ttir", skip=self.options.skip)

    def compile(self) -> None:
        self.identify()
        recipe, of_python = self._recipe(), self.has_python(self.text)
        steps, self.doing = self.steps(of_python=of_python), "running the passes"

        def work() -> None:
            text = self.text if of_python else naming.relocated(self.server, self.text)
            if not _KERNEL.search(text):
                raise QdlabError(f"{self.program.name} has no public `tt.func`.")
            steps.extend(self.server.call("build", text, recipe).snapshots)
            require_known(self.options.skip, steps.passes)

        self.attempt(steps, work)
        if steps.steps:
            self.add(steps, keeping.shown_options(recipe))


class _Log(Modules):
    def __init__(
        self, program: Program, options: Options, observer: Observer, compilations: Sequence[Sequence[tuple[str, str]]]
    ) -> None:
        super().__init__(program, "", options, observer)
        self._compilations = compilations

    def _printed(self, text: str) -> str:
        """With its aliases back."""
        try:
            return self.server.call("reprint", text)
        except (Refused, Died):
            self.say(f"Triton {self.trace.version} cannot read the log; name the release that made it with --triton.")
            return text

    def compile(self) -> None:
        self.identify()
        self.doing = "reading the log"
        for (_, first), *later in self._compilations:
            steps = self.steps(of_python=True)
            steps.extend([Snapshot(FRONT_END, FRONT_END, "mlir", self._printed(first))])
            phase = "ttir"
            for (_, before), (name, text) in itertools.pairwise([("", first), *later]):
                if name == LOWERING:
                    phase = "llir"
                elif phase == "ttir" and _WARPS.search(text):
                    phase = "ttgir"
                steps.extend([Snapshot(name, phase, "mlir", None if text == before else self._printed(text))])
            self.add(steps, {})
        if not self.trace.kernels:
            raise QdlabError(f"The log has no kernel called {self.wanted!r}.")
        named = (op.where.file for op in self.trace.kernels[0].steps[0].ops if op.where)
        self.trace.main = next(named, self.trace.main)

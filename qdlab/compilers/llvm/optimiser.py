"""Run a pipeline with llvmlite or with an `opt`, and add a step for each execution of a pass."""

import difflib
import re
import shlex
import time
from collections.abc import Callable, Sequence
from itertools import dropwhile, groupby
from typing import Final

from rapidfuzz.distance import LCSseq

from qdlab.compilers.llvm import passes, programs, stepping
from qdlab.compilers.llvm.pipeline import Pipeline, items_of
from qdlab.compilers.llvm.stepping import Execution, Opt, Stepped
from qdlab.errors import QdlabError
from qdlab.execute.protocol import Fault
from qdlab.languages.llvm import process
from qdlab.languages.llvm.process import Refused
from qdlab.languages.llvm.steps import Steps
from qdlab.languages.steps import Pass
from qdlab.options import Options
from qdlab.run.child import Child, Died
from qdlab.trace import Step

_STEPPING: Final = "qdlab.compilers.llvm.stepping."
_UNKNOWN: Final = re.compile(r"unknown (?:\w+ )*pass(?: name)? '(.*?)'")


class Crashed(Exception):
    """The arguments are the pass, if that is known, and the last words."""


class Optimiser:
    def __init__(self, pipeline: Pipeline, file: str, options: Options, say: Callable[[str], None]) -> None:
        self._file, self._skip, self._say = file, options.skip, say
        self.skipped = {name for name in options.skip if name in pipeline.names}
        self.given, self.pipeline = pipeline, pipeline.without(options.skip)
        self.program = programs.named(options.get("opt")) if options.get("opt") else self._stand_in()
        self._opt = Opt(self.program.path, self.program.major, pipeline.flags) if self.program else Opt(None)
        self.name = self.program.name if self.program else "LLVM"
        self.focus: dict[str, list[int]] = {}
        """By run, executions that are each to have a step of their own."""
        self.spans: dict[int, tuple[str, range]] = {}
        """By step, the run and the executions that it may hold the work of, if those are several."""
        self.text = ""
        """The latest module, as the program that runs the passes printed it."""
        self.invalid: Fault | None = None
        self._done: list[str] = []
        self._flags: list[str] = []
        """Those that chose among the executions of the latest run."""

    def _stand_in(self) -> programs.Found | None:
        """An `opt` from the `PATH`, if llvmlite cannot run the pipeline."""
        lacked = [*(item for item in self.pipeline.items if item not in passes.KNOWN), *self.pipeline.flags]
        if not lacked:
            return None
        if (found := programs.on_path()) is None:
            near = passes.nearest(lacked[0])
            advice = f"the nearest is `{near}`; or {programs.HOW_TO_GET}" if near else programs.HOW_TO_GET
            raise QdlabError(f"llvmlite has no pass `{lacked[0]}`; {advice}.")
        self._say(f"llvmlite lacks `{lacked[0]}`, so the passes ran with {found.name} from the PATH.")
        if found.major >= 18:  # by itself, it aborts where a second round would do more
            items = (f"{item}<no-verify-fixpoint>" if item == "instcombine" else item for item in self.pipeline.items)
            self.pipeline = self.pipeline._replace(items=tuple(items))
        return found

    def runs(self, items: Sequence[str]) -> list[str]:
        """An `opt` is given the passes together, so that they share analyses as they would for its user."""
        if self.program is None:
            return list(items)
        if len(items) > 1:  # in a list, `opt` does not give these the analysis that they need
            items = [f"loop-mssa({item})" if re.fullmatch(r"ln?icm(<.*>)?", item) else item for item in items]
        return [",".join(group) for _, group in groupby(items, lambda item: item == passes.FOLD)]

    def open(self, child: Child, written: str, name: str) -> str:
        """Gives the module as our LLVM prints it. Raises Refused."""
        if self.program is None:
            self.text = child.call(process.SERVER + "parse", written, name)
            return self.text
        child.follow_us()
        try:
            self.text = child.call(_STEPPING + "opened", self._opt, written)
        except Refused as refusal:
            if "command line argument" in str(refusal) or "option: " in str(refusal):
                raise self._refusal(refusal) from None
            raise Refused(str(refusal).replace("<stdin>", "<string>")) from None
        return child.call(process.SERVER + "parse", self.text, name)

    def start_from(self, file: str) -> None:
        """For the commands of the steps to come, where no `opt` made the one before them."""
        self._file, self._done = file, []

    def run(self, child: Child, steps: Steps, run: str, flags: Sequence[str] = (), start: str = "") -> None:
        """Passes that LLVM cannot hold back get no step before `start`, unless they do something. Raises Crashed."""
        if self.program is None and run in passes.METHODS:
            self._apply(child, steps, run)
            return
        if hidden := [name for name in self._skip if re.search(r"<O\w>", run)]:
            flags = [*flags, f"-opt-disable={','.join(hidden)}", "-opt-disable-enable-verbosity"]
        try:
            stepped = self._step_through(child, run, flags)
        except Refused as refusal:
            if len(items := items_of(run)) == 1 or not _UNKNOWN.search(str(refusal)):
                raise self._refusal(refusal) from None
            for item in items:  # `opt` takes the whole list to be of the first pass's kind
                if not self.invalid:
                    self.run(child, steps, item)
            return
        self.skipped |= {name for name, _ in stepped.not_run if name in hidden}
        if required := [each.name for each in stepped.executions if each.name in hidden]:
            raise QdlabError(f"`{required[0]}` cannot be left out of `{run}`: LLVM requires it.")
        self._done.append(run)
        self._flags = [flag for flag in flags if "=" in flag]
        executions = dropwhile(lambda each: start and each.name != start and not each.changes, stepped.executions)
        self._add(child, steps, run, stepped._replace(executions=list(executions)))

    def run_rest(self, child: Child, steps: Steps, run: str, whole: Sequence[Step], count: int) -> None:
        """What comes after the first `count` of the steps that `run` once made."""
        if self._opt.major < stepping.OURS:
            raise QdlabError(f"{self.name} cannot start in the middle of `{run}`; that takes LLVM {stepping.OURS}.")
        offered = self._step_through(child, run, ["-opt-bisect-limit=0"]).not_run
        now = [(name, _phase(run, function)) for name, function in offered]
        then = [(step.name.rpartition("+")[2], step.phase) for step in whole]
        blocks = LCSseq.opcodes(then, now).as_matching_blocks()
        later = (block.b + max(count - block.a, 0) for block in blocks if block.size and block.a + block.size > count)
        if (first := next(later, None)) is not None:
            self.run(child, steps, run, [f"-opt-bisect={first + 1}-{(1 << 31) - 1}"], start=now[first][0])

    def _step_through(self, child: Child, run: str, flags: Sequence[str]) -> Stepped:
        return child.call(_STEPPING + "step_through", self._opt, self.text, run, flags, self.focus.get(run, ()))

    def _refusal(self, refusal: Refused) -> QdlabError:
        said = str(refusal).splitlines()[0].partition(": ")[2] or str(refusal).splitlines()[0]
        if unknown := _UNKNOWN.search(said):
            near = difflib.get_close_matches(unknown[1], programs.passes_of(self._opt.path or ""), n=1)
            advice = f"; the nearest is `{near[0]}`" if near else ""
            return QdlabError(f"{self.name} has no pass `{unknown[1]}`{advice}.")
        return QdlabError(f"{self.name} refuses the pipeline: {said.partition('.  Try')[0].rstrip('.')[:300]}.")

    def _command(self, *flags: str) -> str:
        pipeline = f"-passes={','.join(self._done)}"
        program = self.program.name if self.program else "opt"
        return shlex.join([program, self._file, *self._opt.flags, *self._flags, pipeline, *flags])

    def _apply(self, child: Child, steps: Steps, name: str) -> None:
        started = time.perf_counter()
        try:
            self.text, objection = child.call("qdlab.compilers.llvm.server.apply", self.text, name)
        except Died as error:
            raise Crashed(name, process.reason(error)) from None
        seconds = time.perf_counter() - started
        self._done.append(name)
        self._flags = []
        step = steps.add(self.text, Pass("simplify", "simplify", name))
        step.seconds, step.command = seconds, self._command("-S")
        self._note(objection.partition("\n")[0].rstrip("!"))

    def _note(self, objection: str) -> None:
        self.invalid = Fault("invalid", f"fails the verifier: {objection}") if objection else None

    def _add(self, child: Child, steps: Steps, run: str, stepped: Stepped) -> None:
        executions = stepped.executions
        if stepped.text is not None and executions and executions[-1].text is None:
            executions[-1].text = stepped.text
        printed = [each for each in executions if each.text is not None]
        if printed and child.call(process.SERVER + "objection", printed[-1].text):
            for each in printed:
                if objection := child.call(process.SERVER + "objection", each.text):
                    self._note(objection)
                    executions = executions[: executions.index(each) + 1]
                    break
        waiting: list[Execution] = []
        since = 0
        for each in executions:
            if each.changes or (each.text is not None and not waiting):
                waiting.append(each)
            if each.text is not None:
                step = self._add_printed(child, steps, run, waiting, each.text)
                if len(waiting) > 1 or (not stepped.is_exact and since + 1 < each.number):
                    self.spans[step.number] = run, range(since + 1, each.number + 1)
                waiting, since = [], each.number
            elif not waiting:
                step = steps.repeat(Pass("simplify", _phase(run, each.function), each.name))
                step.seconds = each.seconds
            else:
                continue
            step.command = self._command("-S") if each is executions[-1] else self._within(each)
        self.text = stepped.text or self.text
        if stepped.text is None and not self.invalid:
            raise Crashed(stepped.crashed_in, stepped.last_words)

    def _within(self, each: Execution) -> str:
        if len(self._done) > 1 or not each.number:  # the numbers count from the start of the pipeline
            return ""
        printing = f"-print-after-pass-number={each.number}", "-print-module-scope", "-disable-output"
        return self._command(*printing)

    def _add_printed(self, child: Child, steps: Steps, run: str, executions: Sequence[Execution], text: str) -> Step:
        names = "+".join(dict.fromkeys(each.name for each in executions))
        functions = {each.function for each in executions}
        if len(executions) > 1 and self._opt.major >= stepping.OURS:
            self._say("The module is large, so some steps hold the work of several passes.")
        if self._opt.major != stepping.OURS:
            text = child.call(process.SERVER + "respelled", text)
        phase = _phase(run, functions.pop() if len(functions) == 1 else "")
        step = steps.add(_titled(text, steps.printed), Pass("simplify", phase, names))
        times = [each.seconds for each in executions if each.seconds is not None]
        step.seconds = sum(times) if times else None
        return step


def _phase(run: str, function: str) -> str:
    phase = run if re.fullmatch(r"[\w-]+<O\w>", run) else "simplify"
    return f"{phase} on @{function}" if function else phase


def _titled(text: str, like: str) -> str:
    """LLVM names a module after where it read it from."""
    body = re.sub(r'\A; ModuleID = .*\n(?:source_filename = "<(?:stdin|string)>"\n)?', "", text)
    return like[: like.index("\n") + 1] + body

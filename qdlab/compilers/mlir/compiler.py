"""The passes on offer, whether upstream's or those of the user's program, and how the user's names resolve to them."""

import difflib
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

from qdlab.compilers.mlir import pipeline
from qdlab.compilers.mlir.pipeline import Pass
from qdlab.errors import QdlabError
from qdlab.languages.mlir import process, stages
from qdlab.languages.mlir.messages import Printed, Refused
from qdlab.run.child import Child, Died
from qdlab.trace import Stage

_SERVER: Final = "qdlab.compilers.mlir.server."
_RESTRICTED: Final = re.compile(r"restricted to '([\w.]+)'")
_UNSCHEDULABLE: Final = re.compile(r"unable to schedule pass|trying to schedule a pass on an unsupported operation")


def ask(child: Child, verb: str, *arguments: object, program: str | None = None) -> Any:
    """Raises Refused, Died or TimeoutError. `program` is the path of the user's own."""
    return child.call(_SERVER + "ask", program, verb, *arguments)


class Compiler:
    def __init__(self, child: Child, mlir_opt: str | os.PathLike[str] | None) -> None:
        self.process, self._program, self._command = child, None, "mlir-opt"
        if mlir_opt is not None:
            found = shutil.which(os.path.expanduser(mlir_opt))
            if found is None:
                raise QdlabError(f"--mlir-opt: {os.fspath(mlir_opt)} is not a program that can be run.")
            self._program, self._command = os.path.abspath(found), os.path.basename(found)
        elif not process.is_installed():
            raise QdlabError(process.MISSING)
        self.name = "MLIR" if mlir_opt is None else self._command

    def _ask(self, verb: str, *arguments: object) -> Any:
        if self._program:
            self.process.follow_us()
        return ask(self.process, verb, *arguments, program=self._program)

    def version(self) -> str:
        try:
            return self._ask("version")
        except Refused as refusal:
            raise QdlabError(f"{self.name} does not run like mlir-opt: {_first_line(refusal)}.") from None
        except TimeoutError:
            raise QdlabError(f"{self.name} did not start within --timeout.") from None
        except Exception as error:
            raise QdlabError(f"{self.name} could not be loaded: {error.args[0]}.") from None

    def open(self, text: str) -> Printed:
        return self._ask("open", text)

    def disassemble(self, bytecode: bytes) -> str:
        return self._ask("disassemble", bytecode)

    def apply(self, given: Pass) -> tuple[Pass, Printed]:
        """A pass that wants a function, and says so only when it is to run, is nested in `func.func`."""
        try:
            return given, self._ask("apply", pipeline.text_of([given]))
        except Refused as refusal:
            if given.nest or not _UNSCHEDULABLE.search(refusal.diagnostics[0].message):
                raise
        return self.apply(replace(given, nest=("func.func",)))

    def command(self, file: str, passes: Sequence[Pass], flags: Sequence[str]) -> str:
        running = [f"--pass-pipeline={pipeline.text_of(passes)}"] if passes else []
        return shlex.join([self._command, file, *flags, "--mlir-print-local-scope", *running])

    def resolve(self, text: str) -> list[Pass]:
        """The user's pipeline, one pass to an entry, each nested where it belongs."""
        passes: list[Pass] = []
        stage: Stage = "simplify"
        given = pipeline.parse(text)
        for each in self._all_as_written(given) or [found for one in given for found in self._resolve(one)]:
            stage = stages.stage_after(stage, each.name)
            passes.append(replace(each, stage=stage, phase=stage))
        return passes

    def _expand(self, passes: list[Pass]) -> list[Pass]:
        try:
            return pipeline.parse(self._ask("expand", pipeline.text_of(passes)))
        except (Died, QdlabError):
            return passes  # running them will tell

    def _all_as_written(self, passes: list[Pass]) -> list[Pass] | None:
        """One question settles most pipelines, which saves starting the user's program for each pass."""
        try:
            return passes if [each.name for each in self._expand(passes)] == [each.name for each in passes] else None
        except Refused:
            return None

    def _resolve(self, given: Pass) -> list[Pass]:
        try:
            expanded = self._expand([given])
        except Refused as refusal:
            said = f"{self.process.take_output()} {' '.join(each.message for each in refusal.diagnostics)}"
            if (anchor := _RESTRICTED.search(said)) and not given.nest:
                return self._resolve(replace(given, nest=(anchor[1],)))
            if "does not refer to a registered pass" in said:
                raise self._unknown(given.name) from None
            if not (anchor or "failed to add" in said or "Pass-Options-Parser" in said):
                return [given]  # it failed on an empty module, which says nothing about the user's
            reason = re.sub(r"<Pass-Options-Parser>: |MLIR Textual PassPipeline Parser:\S+ error: ", "", said.strip())
            raise QdlabError(f"--passes: `{given.name}{given.options}` is refused: {reason.splitlines()[0]}.") from None
        return [given] if [each.name for each in expanded] == [given.name] else expanded

    def _unknown(self, name: str) -> QdlabError:
        names: list[str] = self._ask("names")
        near = difflib.get_close_matches(name, names, n=3, cutoff=0.5)
        advice = f"the nearest are {', '.join(near)}" if near else "a pass of your own needs --mlir-opt"
        return QdlabError(f"{self.name} has no pass called {name}; {advice}.")


def _first_line(refusal: Refused) -> str:
    return refusal.diagnostics[0].message.strip().partition("\n")[0].rstrip(".")

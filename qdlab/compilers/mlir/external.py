"""The passes of the user's own `mlir-opt`-style program. This runs in a child process, whose group it shares."""

import functools
import re
import signal
import subprocess
from typing import Final

from qdlab.languages.mlir import source
from qdlab.languages.mlir.messages import Diagnostic, Printed, Refused
from qdlab.run.child import Died

_PRINTING: Final = ("--allow-unregistered-dialect", "--mlir-print-debuginfo", "--mlir-print-local-scope")
_REPORT: Final = "===" + "-" * 73 + "===\n"
_TIMER: Final = re.compile(r"([\d.]+) \( *[\d.]+%\)  (?! *[\d.]+ \()(\S.*)")
"""The wall time of an outermost row of `--mlir-timing`."""
_OVERHEAD: Final = ("Parser", "Output", "Rest", "Total")
_DIAGNOSTIC: Final = re.compile(r"^(?:.*?:(\d+):(\d+): |<unknown>:0: )(?:error|note): (.*)", re.MULTILINE)


class External:
    def __init__(self, program: str) -> None:
        self._program = program
        self._text = self._resources = ""

    def _run(self, *flags: str, text: str | bytes = "") -> tuple[str, str]:
        data = text.encode() if isinstance(text, str) else text
        try:
            done = subprocess.run([self._program, *flags], input=data, capture_output=True, check=False)
        except OSError as error:
            raise Refused([Diagnostic(str(error.strerror))]) from None
        output, said = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
        if done.returncode < 0:
            raise Died(f"was killed by {signal.Signals(-done.returncode).name}", said)
        if done.returncode:
            found = [
                Diagnostic(text, int(line or 0), int(column or 0)) for line, column, text in _DIAGNOSTIC.findall(said)
            ]
            raise Refused(found or [Diagnostic(said.strip() or f"it exited with status {done.returncode}")])
        return output, said

    @functools.cached_property
    def _timing(self) -> list[str]:
        return ["--mlir-timing"] if "--mlir-timing" in self._help else []

    @functools.cached_property
    def _help(self) -> str:
        return self._run("--help")[0]

    def version(self) -> str:
        found = re.search(r"LLVM version (\S+)", self._run("--version")[0])
        return found[1] if found else "of an unknown version"

    def names(self) -> list[str]:
        return re.findall(r"^ {6}--([\w-]+)", self._help.partition("Passes:")[2], re.MULTILINE)

    def expand(self, pipeline: str) -> str:
        said = self._run(f"--pass-pipeline={pipeline}", "--dump-pass-pipeline", text="")[1]
        return said[said.index("builtin.module(") :] if "builtin.module(" in said else pipeline

    def _printed(self, *flags: str) -> Printed:
        output, said = self._run(*_PRINTING, *flags, text=self._text)
        if not output.strip():
            raise Refused([Diagnostic("the --mlir-opt program printed no module")])
        self._text = output if "{-#" in output else output + self._resources  # printing in local scope drops them
        said, _, report = said.partition(_REPORT)
        rows = [(float(seconds), name) for seconds, name in _TIMER.findall(report)]
        passes = [seconds for seconds, name in rows if name not in _OVERHEAD]
        return Printed(output, None, said.strip(), sum(passes) if passes else None)

    def disassemble(self, bytecode: bytes) -> str:
        return self._run("--allow-unregistered-dialect", text=bytecode)[0]

    def open(self, text: str) -> Printed:
        self._text, self._resources = text, source.resource_section(text)
        return self._printed()

    def apply(self, pipeline: str) -> Printed:
        try:
            return self._printed(f"--pass-pipeline={pipeline}", *self._timing)
        except Refused as refusal:
            # If the pass itself succeeds, it was the verifier that spoke.
            try:
                unverified = self._printed(f"--pass-pipeline={pipeline}", "--verify-each=false")
            except Died:
                raise refusal from None
            return unverified._replace(invalid=refusal.diagnostics[0])

"""Turn a module's printed forms into steps whose operations keep their identities."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from qdlab.compilers import assembly_reader
from qdlab.compilers.llvm import reader as llvm
from qdlab.compilers.mlir.messages import Diagnostic
from qdlab.compilers.mlir.reader import Reader
from qdlab.ir import diff
from qdlab.ir.identity import Identities
from qdlab.ir.model import Listing, Location
from qdlab.trace import Changes, Failure, Kernel, Stage, Step

LANGUAGE = "mlir"


class Steps:
    def __init__(self, file: str) -> None:
        self.steps: list[Step] = []
        self.located_text = ""
        """The latest MLIR step as it was printed."""
        self._file = file
        self._reader = Reader()
        self._identities = Identities()

    def add(self, text: str, name: str, stage: Stage, phase: str, command: str) -> None:
        before = self.steps[-1].parts if self.steps else ()
        parts = before if text == self.located_text else (self._read(text, before),)
        self.located_text = text
        self._append(Step(0, stage, phase, name, LANGUAGE, parts, None, _size(before, parts), command=command))

    def _read(self, text: str, before: tuple[Listing, ...]) -> Listing:
        draft, lines = self._reader.read(text)
        places = [Location(self._file, line) if line else None for line in lines]
        if not before:
            return self._identities.first(draft, places)
        listing = self._identities.following(before[0], draft, renumbered=True)
        # MLIR's own locations are better than the guesses that come with an identity.
        ops = [
            op if not at or op.where == at else op._replace(where=at)
            for op, at in zip(listing.ops, places, strict=True)
        ]
        return Listing(ops, listing.names)

    def add_remarks(self, remarks: Mapping[int, str], name: str, phase: str, command: str) -> None:
        """The latest step again, with a comment on each of these lines."""
        before = self.steps[-1].parts
        ops = [
            op._replace(form=replace(op.form, text=f"{op.form.text}  // {remarks[row]}")) if row in remarks else op
            for row, op in enumerate(before[0].ops, 1)
        ]
        parts = (Listing(ops, before[0].names),)
        self._append(Step(0, "lowering", phase, name, LANGUAGE, parts, None, _size(before, parts), command=command))

    def add_generated(self, text: str, name: str, language: str, command: str, with_lines: str = "") -> None:
        """`with_lines` is the same LLVM IR with debug information."""
        draft = assembly_reader.read(text, language) if language == "ptx" else llvm.read(text)
        numbers = dict(re.findall(r"^!(\d+) = (?:distinct )?!DI\w+\(.*?\bline: (\d+)", with_lines, re.MULTILINE))
        marks = iter([re.search(r"!dbg !(\d+)", line) for line in with_lines.split("\n") if _is_code(line)])
        places: list[Location | None] = []
        for line in text.rstrip("\n\0").split("\n"):
            mark = next(marks, None) if _is_code(line) else None
            number = int(numbers.get(mark[1], 0)) if mark else 0
            places.append(Location(self._file, number) if number else None)
        parts = (self._identities.first(draft, places),)
        self._append(Step(0, "lowering", language, name, language, parts, None, _size((), parts), command=command))

    def _append(self, step: Step) -> None:
        step.number = len(self.steps)
        step.parent = step.number - 1 if step.number else None
        self.steps.append(step)


@dataclass
class Module:
    """One of the modules in a file, on its way through the passes."""

    text: str
    steps: Steps
    function: str | None
    kernel: Kernel
    invalid: Diagnostic | None = None
    """What the verifier says about the last step."""
    failure: Failure | None = None


def _is_code(line: str) -> bool:
    return line.startswith(("  ", "define "))


def _size(before: tuple[Listing, ...], after: tuple[Listing, ...]) -> Changes:
    return Changes.of(diff.changes(before, after))

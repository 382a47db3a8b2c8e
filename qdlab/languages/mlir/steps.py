"""The steps of an MLIR module, and of what is generated from it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Final

from qdlab.ir.model import Listing, Location, ops_of
from qdlab.languages import steps
from qdlab.languages.llvm import reader as llvm_reader
from qdlab.languages.mlir import process, source
from qdlab.languages.mlir.reader import Reader
from qdlab.trace import EDIT, Stage, Step

LANGUAGE: Final = "mlir"


class Steps(steps.Steps):
    def __init__(self, file: str) -> None:
        super().__init__(file)
        self.located_text = ""
        """The latest MLIR step as it was printed."""
        self.reader = Reader()
        self._of_edit: dict[int, Location | None] | None = None

    def resume(self, steps: Sequence[Step]) -> None:
        super().resume(steps)
        self.reader.adopt(op.form for op in steps[-1].ops)

    def add(self, text: str, stage: Stage, phase: str, name: str) -> Step:
        if text == self.located_text:
            return self.repeat(steps.Pass(stage, phase, name))
        self.located_text = text
        draft, lines = self.reader.read(text)
        if not self.steps:
            return self.begin(
                draft, {row: line for row, line in enumerate(lines) if line}, stage, phase, name, LANGUAGE
            )
        return self.follow(self.continued(self._latest(), draft, list(map(self.place, lines))), stage, phase, name)

    def _latest(self) -> Listing:
        parts = self.steps[-1].parts
        return parts[0] if len(parts) == 1 else Listing(ops_of(parts), [name for part in parts for name in part.names])

    def add_edit(self, text: str, made_by: steps.Pass) -> Step:
        """From here on, MLIR's locations are lines of the edit. The operations keep their source lines."""
        self.located_text = text
        draft, lines = self.reader.read(text)
        listing = self.continued(self._latest(), draft, [])
        self._of_edit = {
            line: op.where for line, op in zip(reversed(lines), reversed(listing.ops), strict=True) if line
        }
        return self.follow(listing, *made_by)

    def place(self, line: int | None) -> Location | None:
        """Of a line that MLIR names."""
        if not line:
            return None
        return Location(self.file, line) if self._of_edit is None else self._of_edit.get(line)

    def add_remarks(self, remarks: Mapping[int, str], phase: str, name: str) -> Step:
        """The latest step again, with a comment on each of these lines."""
        (before,) = self.steps[-1].parts
        ops = [
            op._replace(form=replace(op.form, text=f"{op.form.text}  // {remarks[row]}")) if row in remarks else op
            for row, op in enumerate(before.ops, 1)
        ]
        return self.follow(Listing(ops, before.names), "lowering", phase, name)

    def add_llvm(self, text: str, with_lines: str) -> Step:
        """`with_lines` is the same LLVM IR with debug information."""
        numbers = dict(re.findall(r"^!(\d+) = (?:distinct )?!DI\w+\(.*?\bline: (\d+)", with_lines, re.MULTILINE))
        marks = [re.search(r"!dbg !(\d+)", line) for line in with_lines.split("\n") if _is_code(line)]
        rows = [row for row, line in enumerate(text.split("\n")) if _is_code(line)]
        places = {row: self.place(int(numbers.get(mark[1], 0))) for row, mark in zip(rows, marks, strict=False) if mark}
        lines = {row: place.line for row, place in places.items() if place}
        return self.begin(llvm_reader.read(text), lines, "lowering", "llvm", "mlir-to-llvmir", "llvm")

    def add_edited_llvm(self, text: str, old: Step) -> Step:
        reader = llvm_reader.Reader()
        reader.adopt(op.form for op in old.ops)
        listing = self.continued(old.parts[0], reader.read(text), [])
        lines = {row: op.where.line for row, op in enumerate(listing.ops) if op.where}
        return self.begin(reader.read(text), lines, old.stage, old.phase, EDIT, old.language)


def read(file: str, texts: Sequence[tuple[str, str]], deadline: float) -> list[Step]:
    """From the name and the text of each step. Raises Refused."""
    made = Steps(file)
    with process.borrow(deadline) as child:
        for name, text in texts:
            printed = child.call(process.SERVER + "reprint", source.without_locations(text))
            made.add(printed.text, "simplify", "simplify", name)
    return made.steps


def _is_code(line: str) -> bool:
    return line.startswith(("  ", "define "))

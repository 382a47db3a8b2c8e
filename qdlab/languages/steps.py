"""Turn a module's printed forms into steps whose operations keep their identities."""

from collections.abc import Mapping

from qdlab.ir import diff
from qdlab.ir.identity import Draft, Identities
from qdlab.ir.model import Listing, Location
from qdlab.languages.ptx import reader as ptx_reader
from qdlab.trace import Changes, Stage, Step


class Steps:
    def __init__(self, file: str) -> None:
        self.file = file
        self.steps: list[Step] = []
        self._identities = Identities()

    def begin(self, draft: Draft, lines: Mapping[int, int], stage: Stage, phase: str, name: str, language: str) -> Step:
        """A step that shares no operation with the one before. `lines` has the source line of each row."""
        places = [Location(self.file, lines[row]) if lines.get(row) else None for row in range(len(draft.forms))]
        return self._append(self._identities.first(draft, places), (), stage, phase, name, language)

    def add_ptx(self, text: str, name: str) -> Step:
        return self.begin(ptx_reader.read(text, "ptx"), {}, "lowering", "ptx", name, "ptx")

    def follow(self, listing: Listing, stage: Stage, phase: str, name: str) -> Step:
        before = self.steps[-1]
        return self._append(listing, before.parts, stage, phase, name, before.language)

    def _append(
        self, listing: Listing, before: tuple[Listing, ...], stage: Stage, phase: str, name: str, language: str
    ) -> Step:
        number, changes = len(self.steps), Changes.of(diff.changes(before, (listing,)))
        self.steps.append(
            Step(number, stage, phase, name, language, (listing,), number - 1 if number else None, changes)
        )
        return self.steps[-1]

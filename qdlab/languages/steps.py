"""Turn a module's printed forms into steps whose operations keep their identities."""

from collections.abc import Callable, Mapping, Sequence
from typing import Final, NamedTuple

from msgspec.structs import replace

from qdlab.ir import diff
from qdlab.ir.identity import Draft, Identities
from qdlab.ir.model import Listing, Location
from qdlab.ir.packed_store import PackedStore
from qdlab.ir.packing import Packer
from qdlab.languages.ptx import reader as ptx_reader
from qdlab.trace import Changes, Stage, Step

Places = Sequence[Location | None]
Read = Callable[[str, str], tuple[Draft, Places]]
"""From a piece's key and text, its draft and the source line of each row, where the text tells it."""
_SHELF_LINES: Final = 500_000


class Pass(NamedTuple):
    """What made a step."""

    stage: Stage
    phase: str
    name: str


class Steps:
    def __init__(self, file: str) -> None:
        self.file = file
        self.steps: list[Step] = []
        self._identities = Identities()
        self._texts: dict[str, str] = {}
        self._listings: dict[str, Listing] = {}
        """These two are by key, for the pieces of the latest step that was given in pieces."""
        self._superseded: list[Listing] = []
        self._superseded_lines = 0

    def resume(self, steps: Sequence[Step]) -> None:
        """Go on from copies of these steps, as if they had been read here."""
        self.steps += [replace(step, check="not-run", executed=False) for step in steps]
        self._identities = Identities({part for step in steps for part in step.parts})

    def begin(self, draft: Draft, lines: Mapping[int, int], stage: Stage, phase: str, name: str, language: str) -> Step:
        """A step that shares no operation with the one before. `lines` has the source line of each row."""
        listing = self._identities.first(draft, self.places(lines, len(draft.forms)))
        return self._append((listing,), Changes.of(diff.changes((), (listing,))), Pass(stage, phase, name), language)

    def places(self, lines: Mapping[int, int], rows: int) -> list[Location | None]:
        return [Location(self.file, lines[row]) if lines.get(row) else None for row in range(rows)]

    def add_ptx(self, text: str, name: str) -> Step:
        return self.begin(ptx_reader.read(text, "ptx"), {}, "lowering", "ptx", name, "ptx")

    def follow(self, listing: Listing, stage: Stage, phase: str, name: str) -> Step:
        before = self.steps[-1]
        changes = Changes.of(diff.changes(before.parts, (listing,)))
        return self._append((listing,), changes, Pass(stage, phase, name), before.language)

    def repeat(self, made_by: Pass) -> Step:
        """For a pass that changed nothing."""
        return self._append(self.steps[-1].parts, Changes(), made_by, self.steps[-1].language)

    def add_pieces(self, texts: Mapping[str, str], read: Read, made_by: Pass, language: str) -> Step:
        """A step in pieces that name no value of each other's, such as functions. Only those that changed are read."""
        old = self._listings
        changed = [key for key, text in texts.items() if text != self._texts.get(key)]
        if self.steps and not changed and list(texts) == list(old):
            return self.repeat(made_by)
        made = {key: self._continued(old.get(key), *read(key, texts[key])) for key in changed}
        self._listings = {key: made[key] if key in made else old[key] for key in texts}
        self._texts = dict(texts)
        gone = [listing for key, listing in old.items() if key in made or key not in texts]
        changes = Changes.of(diff.changes(gone, list(made.values())))
        self._shelve(gone)
        return self._append(tuple(self._listings.values()), changes, made_by, language)

    def _continued(self, before: Listing | None, draft: Draft, places: Places) -> Listing:
        """The compiler's own locations are better than the guesses that come with an identity."""
        if before is None:
            return self._identities.first(draft, places)
        listing = self._identities.following(before, draft, renumbered=True)
        if not any(places):
            return listing
        ops = [
            op._replace(where=place) if place and op.where != place else op
            for op, place in zip(listing.ops, places, strict=True)
        ]
        return Listing(ops, listing.names)

    def _shelve(self, listings: Sequence[Listing]) -> None:
        """Pack what no later step will hold, so that memory does not grow with a long log."""
        self._superseded += listings
        self._superseded_lines += sum(map(len, listings))
        if self._superseded_lines >= _SHELF_LINES:
            packer, latest = Packer(), dict[int, Listing]()
            for listing in self._superseded:
                packer.add(listing, latest.get(listing.ops[0].id))
                latest[listing.ops[0].id] = listing
            PackedStore(packer.packed, self._superseded)
            self._superseded, self._superseded_lines = [], 0

    def _append(self, parts: tuple[Listing, ...], changes: Changes, made_by: Pass, language: str) -> Step:
        number = len(self.steps)
        self.steps.append(Step(number, *made_by, language, parts, number - 1 if number else None, changes))
        return self.steps[-1]

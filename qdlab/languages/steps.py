"""Turn a module's printed forms into steps whose operations keep their identities."""

from collections.abc import Callable, Mapping, Sequence
from typing import Final, NamedTuple

from msgspec.structs import replace

from qdlab.ir import diff, scopes
from qdlab.ir.identity import Draft, Identities
from qdlab.ir.model import Form, Listing, Location, Role
from qdlab.ir.packed_store import PackedStore
from qdlab.ir.packing import Packer
from qdlab.languages.ptx import reader as ptx_reader
from qdlab.run.cuda import line_info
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


class _Shelf:
    """Packs the listings that no later step will hold, so that memory does not grow with a long log."""

    def __init__(self) -> None:
        self._listings: list[Listing] = []
        self._lines = 0

    def add(self, listings: Sequence[Listing]) -> None:
        self._listings += listings
        self._lines += sum(map(len, listings))
        if self._lines >= _SHELF_LINES:
            packer, latest = Packer(), dict[Form, Listing]()
            for listing in self._listings:
                scopes.misuse(listing)  # it is remembered, and the checks need not unpack the listing for it
                head = next((op.form for op in listing.ops if not op.form.role & Role.DECOR), listing.ops[0].form)
                packer.add(listing, latest.get(head))
                latest[head] = listing
            PackedStore(packer.packed, self._listings)
            self._listings, self._lines = [], 0


class Steps:
    def __init__(self, file: str) -> None:
        self.file = file
        self.steps: list[Step] = []
        self._identities = Identities()
        self._texts: dict[str, str] = {}
        self._listings: dict[str, Listing] = {}
        """These two are by key, for the pieces of the latest step that was given in pieces."""
        self._shelf = _Shelf()

    def sibling(self) -> "Steps":
        """For another kernel, whose steps are read by turns with these."""
        other = Steps(self.file)
        other._shelf = self._shelf
        return other

    def resume(self, steps: Sequence[Step]) -> None:
        """Go on from copies of these steps, as if they had been read here."""
        self.steps += [replace(step, check="not-run", executed=False) for step in steps]
        self._identities = Identities({part for step in steps for part in step.parts})

    def begin(self, draft: Draft, lines: Mapping[int, int], stage: Stage, phase: str, name: str, language: str) -> Step:
        """A step that shares no operation with the one before. `lines` has the source line of each row."""
        return self._start(draft, self.places(lines, len(draft.forms)), Pass(stage, phase, name), language)

    def _start(self, draft: Draft, places: Places, made_by: Pass, language: str) -> Step:
        listing = self._identities.first(draft, places)
        return self._append((listing,), Changes.of(diff.changes((), (listing,))), made_by, language)

    def places(self, lines: Mapping[int, int], rows: int) -> list[Location | None]:
        return [Location(self.file, lines[row]) if lines.get(row) else None for row in range(rows)]

    def add_ptx(self, text: str, name: str) -> Step:
        """The step before ends with the module that it was made of."""
        lines, ops = (self.steps[-1].lines, self.steps[-1].ops) if self.steps else ([], [])
        text, places = line_info.traced(text, lines, [op.where for op in ops])
        draft = ptx_reader.read(text, "ptx")
        return self._start(draft, places[: len(draft.forms)], Pass("lowering", "ptx", name), "ptx")

    def follow(self, listing: Listing, stage: Stage, phase: str, name: str) -> Step:
        before = self.steps[-1]
        changes = Changes.of(diff.changes(before.parts, (listing,)))
        return self._append((listing,), changes, Pass(stage, phase, name), before.language)

    def repeat(self, made_by: Pass) -> Step:
        """For a pass that changed nothing."""
        return self._append(self.steps[-1].parts, Changes(), made_by, self.steps[-1].language)

    def add_pieces(self, texts: Mapping[str, str], read: Read, made_by: Pass, language: str) -> Step:
        """A step in pieces that name no value of each other's, such as functions. Only those that changed are read."""
        changed = {key: text for key, text in texts.items() if text != self._texts.get(key)}
        if self.steps and list(texts) == list(self._texts):
            return self.replace_pieces(changed, read, made_by)
        gone = [listing for key, listing in self._listings.items() if key not in texts]
        changes = self._read_pieces(changed, read, gone)
        self._texts, self._listings = dict(texts), {key: self._listings[key] for key in texts}
        return self._append(tuple(self._listings.values()), changes, made_by, language)

    def replace_pieces(self, changed: Mapping[str, str], read: Read, made_by: Pass) -> Step:
        if not changed:
            return self.repeat(made_by)
        changes = self._read_pieces(changed, read, [])
        return self._append(tuple(self._listings.values()), changes, made_by, self.steps[-1].language)

    def _read_pieces(self, changed: Mapping[str, str], read: Read, gone: list[Listing]) -> Changes:
        made = {key: self.continued(self._listings.get(key), *read(key, text)) for key, text in changed.items()}
        gone += [self._listings[key] for key in changed if key in self._listings]
        self._texts.update(changed)
        self._listings.update(made)
        changes = Changes.of(diff.changes(gone, list(made.values())))
        self._shelf.add(gone)
        return changes

    def continued(self, before: Listing | None, draft: Draft, places: Places) -> Listing:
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

    def _append(self, parts: tuple[Listing, ...], changes: Changes, made_by: Pass, language: str) -> Step:
        number = len(self.steps)
        self.steps.append(Step(number, *made_by, language, parts, number - 1 if number else None, changes))
        return self.steps[-1]

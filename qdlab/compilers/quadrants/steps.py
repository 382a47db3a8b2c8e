"""Turn one kernel's snapshots into steps whose operations keep their identities."""

from itertools import pairwise

from qdlab.compilers.python.sources import Sources
from qdlab.compilers.quadrants import tasks
from qdlab.compilers.quadrants.operators import Operators
from qdlab.compilers.quadrants.pipeline import Snapshot
from qdlab.ir import diff
from qdlab.ir.identity import Draft, Identities
from qdlab.ir.model import NOWHERE, Listing, Location, Role
from qdlab.languages.llvm import reader as llvm
from qdlab.languages.ptx import pressure
from qdlab.languages.ptx import reader as ptx_reader
from qdlab.languages.quadrants import frontend
from qdlab.languages.quadrants.kernel import Compiling
from qdlab.languages.quadrants.reader import Reader, one_line_assertions
from qdlab.trace import Changes, Step

FRONTEND_LANGUAGE = "quadrants-frontend"
LANGUAGE = "quadrants"


class Steps:
    """Every step holds the whole kernel. The compiler lowers one task at a time, and only that part changes."""

    def __init__(self, compiling: Compiling, sources: Sources, operators: Operators) -> None:
        self.steps: list[Step] = []
        self.serial_loops: set[int] = set()
        """The loops under `loop_config(serialize=True)`, which the IR does not print."""
        self.skipped: frozenset[str] = frozenset()
        """The passes that are turned off. Some still have a dump."""
        self._compiling = compiling
        self._first_lines: dict[int, Location | None] = {}
        self._sources, self._operators = sources, operators
        self._reader = Reader()
        self._identities = Identities()
        self._written_at: dict[int, int] = {}
        self._front: tuple[Draft, list[Location | None]] | None = None
        self._parts: tuple[Listing, ...] = ()
        self._latest: int | None = None
        self._raw: str = ""
        self._text: str = ""
        self._last_read: Listing | None = None

    def level_written_at(self, op: int) -> int | None:
        """The `graph.do_while` loop in whose body the source put this operation, or the one that it stands for."""
        donors = self._identities.donors
        for _ in range(len(donors) + 1):
            if op in self._written_at or op not in donors:
                break
            op = donors[op]
        return self._written_at.get(op)

    def add(self, snapshot: Snapshot) -> None:
        if snapshot.source == "llvm":
            self._add_generated(snapshot)
        elif snapshot.source == "frontend":
            lines, positions = frontend.split_positions(snapshot.text)
            draft = self._reader.read(lines)
            positions = frontend.in_users_code(positions)
            self._front = draft, [self._sources.locate(*position) if position else None for position in positions]
            self._record(snapshot, FRONTEND_LANGUAGE, (self._identities.first(*self._front),))
        else:
            text = self._text
            if snapshot.text != self._raw:
                text = one_line_assertions(snapshot.text)
                text = frontend.without_positions(text) if snapshot.source == "print" else text
            parts = self._parts if text == self._text and snapshot.name else self._read(snapshot, text)
            self._raw, self._text = snapshot.text, text
            self._record(snapshot, LANGUAGE, parts)

    def _read(self, snapshot: Snapshot, text: str) -> tuple[Listing, ...]:
        lines = self._sources.scrub(text, only_if='File "').split("\n")[:-1]
        if self._front is not None:
            return (self._first_lowered(self._reader.read(lines), *self._front),)
        parts, at = self._parts, 0
        if snapshot.task is not None:
            parts, at = _split_tasks(parts[0]) if len(parts) == 1 else parts, snapshot.task + 1
            self._parts, lines = parts, lines[1:-1]
        renumbered = snapshot.source != "dump"
        draft = self._reader.read(lines)
        rewritten = self._reader.fresh if parts[at] is self._last_read else None
        listing = self._identities.following(parts[at], draft, renumbered=renumbered, rewritten=rewritten)
        self._last_read = listing
        return (*parts[:at], listing, *parts[at + 1 :])

    def _first_lowered(self, draft: Draft, front: Draft, locations: list[Location | None]) -> Listing:
        self._front = None
        origins = frontend.align(front, draft)
        pairs = zip(draft.forms, origins, strict=True)
        listing = self._identities.first(draft, [self._operators.place(form.kind, locations[at]) for form, at in pairs])
        statements = [at for at, form in enumerate(front.forms) if not form.role & (Role.DECOR | Role.SECTION)]
        levels = [self._compiling.outer_level] * len(front.forms)
        for count, level in self._compiling.level_marks:
            start = statements[count] if count < len(statements) else len(levels)
            levels[start:] = [level] * (len(levels) - start)
        loops = [at for at in statements if front.forms[at].kind == "for"]
        serial = {loops[number] for number in self._compiling.serial_loops if number < len(loops)}
        for op, origin in zip(listing.ops, origins, strict=True):
            self._written_at[op.id] = levels[origin]
            if origin in serial and op.form.role & Role.LOOP:
                self.serial_loops.add(op.id)
        return listing

    def _record(self, snapshot: Snapshot, language: str, parts: tuple[Listing, ...]) -> None:
        changes = Changes.of(diff.changes(self._parts, parts))
        self._parts = parts
        if changes or snapshot.name not in ("", *self.skipped):  # a repeat, with no pass between, is no step
            self._latest = self._append(snapshot, language, parts, changes)

    def _add_generated(self, snapshot: Snapshot) -> None:
        draft = llvm.read(self._sources.scrub(snapshot.text, only_if="File "))
        where = None if snapshot.task is None else self._line_of(snapshot.task)
        parts = (self._identities.first(draft, [where] * len(draft.forms)),)
        self._append(snapshot, snapshot.source, parts, Changes.of(diff.changes((), parts)))

    def end(self) -> None:
        """Let go of what only the next snapshot would need."""
        self._reader, self._raw, self._text, self._last_read = Reader(), "", "", None

    def add_modules(self, texts: list[str]) -> None:
        """What the CUDA back end loads: optimised LLVM IR and its PTX, for the whole kernel or for each task."""
        parent = self._latest
        for text in texts:
            if "\n.target " in text:
                self._add_module(text, "ptx", "ptx", "nvptx", parent)
                parent = self._latest
            else:
                parent = self._add_module(text, "llvm", "llvm", "link_compiled_tasks+optimize_module", parent).number

    def add_native(self, optimised: str, assembly: str | None, seconds: float) -> list[Step]:
        """What the CPU back end makes of the whole kernel. The `seconds` are the assembly's."""
        made = [self._add_module(optimised, "llvm", "optimised", "optimize_module", self._latest)]
        if assembly:
            made.append(step := self._add_module(assembly, "asm", "asm", "llc", made[0].number))
            step.seconds, step.local = seconds, pressure.local(assembly.split("\n"))
        return made

    def _add_module(self, text: str, language: str, phase: str, name: str, parent: int | None) -> Step:
        text = self._sources.scrub(text, only_if="File ")
        draft = llvm.read(text) if language == "llvm" else ptx_reader.read(text, language)
        places = [None if task is None else self._line_of(task) for task in tasks.of_lines(draft)]
        parts = (self._identities.first(draft, places),)
        changes = Changes.of(diff.changes((), parts))
        self.steps.append(Step(len(self.steps), "lowering", phase, name, language, parts, parent, changes))
        return self.steps[-1]

    def _line_of(self, task: int) -> Location | None:
        """Quadrants gives LLVM no positions, so all of a task's code gets its first line."""
        if task not in self._first_lines:
            ops = self._parts[task + 1].ops if task + 1 < len(self._parts) else ()
            places = (op.where for op in ops if op.where and not op.form.role & Role.CONSTANT)
            self._first_lines[task] = next(places, None)
        return self._first_lines[task]

    def _append(self, snapshot: Snapshot, language: str, parts: tuple[Listing, ...], changes: Changes) -> int:
        step = Step(
            number=len(self.steps),
            stage=snapshot.stage,
            phase=snapshot.phase,
            name=snapshot.name or "unknown",
            language=language,
            parts=parts,
            parent=self._latest,
            changes=changes,
            iteration=snapshot.iteration,
            task=snapshot.task,
        )
        self.steps.append(step)
        return step.number


def _split_tasks(kernel: Listing) -> tuple[Listing, ...]:
    """The opening line, each task, and the closing line."""
    starts = [at for at, op in enumerate(kernel.ops) if op.form.role & Role.TASK and op.parent == NOWHERE]
    cuts = [0, *starts, len(kernel) - 1, len(kernel)]
    return tuple(Listing(kernel.ops[a:b], kernel.names[a:b]) for a, b in pairwise(cuts))

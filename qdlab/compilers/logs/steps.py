"""Turn a module's history into steps."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final

from qdlab.compilers.logs import llvm, mlir
from qdlab.compilers.logs.headings import Dump
from qdlab.compilers.logs.history import History, Moment, Pieces, joined
from qdlab.compilers.sources import SourceFinder
from qdlab.ir.identity import Draft
from qdlab.ir.model import Location
from qdlab.languages.llvm import steps as llvm_steps
from qdlab.languages.llvm.debug_info import File
from qdlab.languages.mlir import source, stages
from qdlab.languages.mlir import steps as mlir_steps
from qdlab.languages.steps import Pass, Places
from qdlab.trace import Stage, Step

FIRST: Final = "log"
BARE: Final = "without-metadata"
"""The step in which qdlab takes away what a function's dump does not explain."""
_ALIASING: Final = re.compile(rb", !(?:tbaa|noalias|invariant|range|nonnull|noundef|align|deref)")
_FILE: Final = re.compile(r'"([^"\n]*)":\d+:\d+')


class Logged:
    """The steps of one compilation. `main` is the key of the first step's text among the trace's sources."""

    def __init__(self, dumps: Sequence[Dump], main: str, sources: SourceFinder) -> None:
        self.language, self.main = dumps[0].language, main
        self._dumps, self._sources = dumps, sources
        self._first = next((dump for dump in dumps if dump.shows in ("module", "functions")), dumps[0])
        self.is_bare = self.language == "llvm" and any(dump.shows in ("functions", "loop") for dump in dumps)
        if self.language == "mlir":
            mlir.name_inlining(dumps)
        self.history = History(dumps, mlir.Syntax() if self.language == "mlir" else llvm.Syntax(is_bare=self.is_bare))
        self._llvm, self._mlir = llvm_steps.Steps(main, sources.find), mlir_steps.Steps(main)
        self._own = self._mlir if self.language == "mlir" else self._llvm
        self.steps = self._own.steps
        self.by_function: dict[str, list[Step]] = {}
        self._stage: Stage = "simplify"
        self._file: tuple[str, str] | None = None
        """The file that MLIR's locations name, and its key."""

    @property
    def resources(self) -> str:
        return source.resource_section(self._first.text()) if self.language == "mlir" else ""

    @property
    def hides_promises(self) -> bool:
        """Whether the first step lacks metadata that the passes could rely on."""
        dumps = self._dumps if self.is_bare and self._first.shows != "module" else ()
        return any(_ALIASING.search(dump.body) for dump in dumps)

    def begin(self) -> bool:
        if not self.history.begin():
            return False
        module = self.history.module
        if self.language == "mlir":
            self._begin_mlir(module)
            return True
        whole = llvm.module_in(self._first) if self._first.shows == "module" else None
        self._llvm.add_first(whole or joined(module), None, FIRST)
        if whole and self.is_bare:
            self._llvm.add(joined(module), Pass("frontend", "frontend", BARE))
        return True

    def _begin_mlir(self, module: Pieces) -> None:
        named = Counter(name for text in module.values() for name in _FILE.findall(text))
        for name, _ in named.most_common(1):
            if key := self._sources.find(File(name, "", "")):
                self._file = name, key
        rows = iter(range(1, sum(text.count("\n") + 1 for text in module.values()) + 1))

        def read(key: str, text: str) -> tuple[Draft, Places]:
            draft, places = self._read(key, text)
            own = [Location(self.main, next(rows)) for _ in places]
            return draft, places if self._file else own

        self._mlir.add_pieces(module, read, Pass("frontend", "frontend", FIRST), self.language)

    def _read(self, _key: str, text: str) -> tuple[Draft, Places]:
        if self.language == "llvm":
            draft = self._llvm.reader.read(text)
            return draft, [None] * len(draft.forms)
        name, key = self._file or ("", "")
        text = _FILE.sub(lambda found: found[0] if found[1] == name else "unknown", text) if " loc(" in text else text
        draft, lines = self._mlir.reader.read(text)
        return draft, [Location(key, line) if line and key else None for line in lines]

    def _made_by(self, moment: Moment) -> Pass:
        if self.language == "mlir":
            self._stage = stages.stage_after(self._stage, moment.name.rpartition("+")[2])
        units = ", ".join(moment.units[:3])
        return Pass(self._stage, f"{self._stage} on @{units}" if units else self._stage, moment.name)

    def add(self, moment: Moment) -> None:
        module, made_by = self.history.module, self._made_by(moment)
        if moment.changed == {}:
            self._own.repeat(made_by)
        elif self.language == "llvm" and not self.is_bare:
            self._llvm.add(joined(module), made_by)
        elif moment.changed is None:
            self._own.add_pieces(module, self._read, made_by, self.language)
        else:
            self._own.replace_pieces(moment.changed, self._read, made_by)

    def add_apart(self, moments: Iterable[Moment], names: Sequence[str]) -> None:
        """Each function gets steps of its own, so that their cost does not grow with the square of the module."""
        module, sigil = self.history.module, "@" if self.language == "llvm" else ""
        apart = {sigil + name: self._own.sibling() for name in names if sigil + name in module}
        self.by_function = {key.removeprefix(sigil): each.steps for key, each in apart.items()}
        for key, each in apart.items():
            each.add_pieces({key: module[key]}, self._read, Pass("frontend", "frontend", FIRST), self.language)
        for moment in moments:
            module, made_by = self.history.module, self._made_by(moment)
            touched = apart if moment.changed is None else moment.changed or [sigil + unit for unit in moment.units]
            for key in touched:
                if key in apart and key in module:
                    apart[key].add_pieces({key: module[key]}, self._read, made_by, self.language)

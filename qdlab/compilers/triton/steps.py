"""The steps of one compilation, from its snapshots."""

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Final

from qdlab.compilers.skipping import require_met
from qdlab.compilers.triton.aliases import Aliases, Place
from qdlab.compilers.triton.messages import FRONT_END, TRANSLATION, Snapshot
from qdlab.ir.identity import Draft
from qdlab.ir.model import Location
from qdlab.languages import steps
from qdlab.languages.llvm import reader as llvm_reader
from qdlab.languages.llvm.debug_info import DebugInfo, File
from qdlab.languages.mlir import storage
from qdlab.languages.mlir.reader import Reader
from qdlab.languages.ptx import reader as ptx_reader
from qdlab.languages.steps import Pass, Places
from qdlab.run.cuda import line_info
from qdlab.text import unescaped
from qdlab.trace import EDIT, Stage, Step

Locate = Callable[[str, int], Location | None]
LOWERING: Final = "convert-triton-gpu-to-llvm"


def require_known(skip: Sequence[str], passes: Sequence[str]) -> None:
    """A name that no pass has would leave the user believing that one was left out."""
    require_met(skip, set(passes) - {TRANSLATION, "nvptx", "ptxas"}, passes)


class Steps(steps.Steps):
    def __init__(self, locate: Locate, is_users: Callable[[str], bool]) -> None:
        """`is_users` tells the program's files from those of Triton's own library."""
        super().__init__("")
        self.running = FRONT_END
        """The pass that began last."""
        self.passes: list[str] = []
        """All that began, or were left out."""
        self.is_invalid = False
        """Whether Triton's verifier refuses the last step."""
        self._locate: Locate = locate
        self._is_users = is_users
        self._aliases, self._reader = Aliases(is_users), Reader()
        self._is_lowered = False

    def extend(self, snapshots: Iterable[Snapshot]) -> None:
        for snapshot in snapshots:
            if snapshot.language:
                self._add(snapshot).seconds = snapshot.seconds
                self.is_invalid = snapshot.is_invalid
            else:
                self.running = snapshot.name
                self.passes.append(snapshot.name)

    def add_edit(self, text: str, old: Step) -> None:
        """The operations keep their source lines. From here on, Triton's locations are lines of the edit."""
        self._is_lowered = old.stage == "lowering"
        self._aliases.adopt(old.lines)
        wheres: dict[Place | None, Location | None] = {}
        self._locate = lambda file, line: wheres.get((file, line))
        places = self._read_placed(old.language, text)[1]
        if self.steps and self.steps[-1].language == old.language:
            self._texts, self._listings = {old.language: ""}, {old.language: self.steps[-1].parts[0]}
        step = self.add_pieces({old.language: text}, self._read, Pass(old.stage, old.phase, EDIT), old.language)
        wheres.update(zip(places, (op.where for op in step.ops), strict=True))

    def aliases(self) -> dict[str, str]:
        """`Kernel.aliases`."""
        modules = [step for step in self.steps if step.language == "mlir"]
        return storage.aliases(modules, modules[0].text) if modules else {}

    def _stage(self, snapshot: Snapshot) -> Stage:
        self._is_lowered |= snapshot.name == LOWERING or snapshot.language != "mlir"
        if self._is_lowered:
            return "lowering"
        stages: dict[str, Stage] = {FRONT_END: "frontend", "ttir": "simplify"}
        return stages.get(snapshot.phase, "offload")

    def _add(self, snapshot: Snapshot) -> Step:
        made_by, language = Pass(self._stage(snapshot), snapshot.phase, snapshot.name), snapshot.language
        if snapshot.text is None:
            return self.repeat(made_by)
        if language not in self._texts:  # it shares no operation with the step before
            self._texts, self._listings = {}, {}
        return self.add_pieces({language: snapshot.text}, self._read, made_by, language)

    def _read(self, language: str, text: str) -> tuple[Draft, Places]:
        draft, places = self._read_placed(language, text)
        return draft, [place and self._locate(*place) for place in places]

    def _read_placed(self, language: str, text: str) -> tuple[Draft, list[Place | None]]:
        if language == "mlir":
            return self._read_mlir(text)
        if language == "llvm":
            return self._read_llvm(text)
        lines = line_info.of_ptx(text, self._is_users)
        draft = ptx_reader.read("\n".join(line for line, _ in lines), language)
        return draft, [place for _, place in lines[: len(draft.forms)]]

    def _read_llvm(self, text: str) -> tuple[Draft, list[Place | None]]:
        def find(file: File) -> str | None:
            path = unescaped(os.path.join(file.folder, file.name))
            return path if path and self._is_users(path) else None

        info = DebugInfo(text, find)
        draft = llvm_reader.read(info.stripped())
        places = itertools.chain(map(info.place_of, info.located().split("\n")), itertools.repeat(None))
        return draft, [place and (place.file, place.line) for place in itertools.islice(places, len(draft.forms))]

    def _read_mlir(self, text: str) -> tuple[Draft, list[Place | None]]:
        """The reader knows which line a location belongs to. It takes one file, so it gets a number for each place."""
        numbers: dict[Place, int] = {}
        lines = [
            f'{line} loc("":{numbers.setdefault(place, len(numbers) + 1)}:0)' if place else line
            for line, place in self._aliases.shown(text)
        ]
        draft, origins = self._reader.read("\n".join(lines))
        places = [None, *numbers]
        return draft, [places[origin or 0] for origin in origins]

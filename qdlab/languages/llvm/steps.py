"""The steps of an LLVM module, a part to a function. After `offload`, the device's module follows the host's."""

import re
from collections.abc import Mapping, Sequence
from typing import Final

from qdlab.ir.identity import Draft
from qdlab.languages import steps
from qdlab.languages.llvm import debug_info, logged, process, source
from qdlab.languages.llvm.debug_info import DebugInfo, Finder
from qdlab.languages.llvm.module import Module
from qdlab.languages.llvm.reader import Reader
from qdlab.languages.llvm.source import pieces
from qdlab.languages.steps import Pass, Places
from qdlab.trace import Step

LANGUAGE: Final = "llvm"
_DEVICE: Final = "; ModuleID = 'device'\n"
_ON_DEVICE: Final = "device "
"""Begins the key of a piece that the host has too."""


def modules_of(step: Step, entry: str | None = None) -> list[Module]:
    """Raises CannotRun for a step of a log that LLVM does not take, or that lacks what `entry` needs."""
    text = step.text
    if text.startswith(logged.MARK):
        return [Module.of(logged.upgraded(text, entry))]
    return [Module.of(half) for half in halves_of(text) if half]


def halves_of(text: str) -> tuple[str, str]:
    """The host's module, and the device's if there is one."""
    host, is_split, device = text.partition(f"\n\n{_DEVICE}")
    return (f"{host}\n", _DEVICE + device) if is_split else (host, "")


def read(file: str, texts: Sequence[tuple[str, str]], deadline: float) -> list[Step]:
    """From the name and the text of each step. Raises Refused."""
    made = Steps(file)
    with process.borrow(deadline) as child:
        for name, text in texts:
            printed = child.call(process.SERVER + "parse", text, file)
            if made.steps:
                made.add(printed, Pass("simplify", "simplify", name))
            else:
                made.add_first(printed, text, name)
    return made.steps


class Steps(steps.Steps):
    def __init__(self, file: str, find: Finder = lambda _file: None) -> None:
        super().__init__(file)
        self.text = ""
        """That of the latest step before the split, as it is shown."""
        self.printed = ""
        """The same with its debug information."""
        self.reader: Final = Reader()
        self._find = find

    def resume(self, steps: Sequence[Step]) -> None:
        super().resume(steps)
        last = steps[-1]
        self.text = self.printed = last.text
        if len(texts := pieces(self.text)) == len(last.parts):
            self._texts, self._listings = texts, dict(zip(texts, last.parts, strict=True))
        self.reader.adopt(op.form for op in last.ops)

    def add_first(self, printed: str, written: str | None, name: str, lines: Sequence[int] | None = None) -> None:
        """`written` is the user's text, if that is not the step's own.

        If a front end made it, `lines` has the source line of each of its lines.
        """
        texts, located, info = self._taken_apart(printed)
        origins = source.origins(self.text if written is None else written, self.text)
        numbers = {row: lines[was] if lines else was + 1 for row, was in origins.items()}
        rows = iter(self.places(numbers, self.text.count("\n")))
        own = {key: [next(rows, None) for _ in text.split("\n")] for key, text in texts.items()}

        def read(key: str, text: str) -> tuple[Draft, Places]:
            draft, places = self._read(text, located.get(key), info)
            return draft, places if any(places) else own[key]

        self.add_pieces(texts, read, Pass("frontend", "frontend", name), LANGUAGE)

    def add(self, printed: str, made_by: Pass) -> Step:
        if printed == self.printed:
            return self.repeat(made_by)
        texts, located, info = self._taken_apart(printed)
        return self.add_pieces(texts, lambda key, text: self._read(text, located.get(key), info), made_by, LANGUAGE)

    def add_split(self, host: str, device: str, name: str) -> Step:
        """Each half continues its own functions. What both have keeps its identity on the host."""
        first, second = (pieces(self._shown(text)[0]) for text in (host, f"\n{device}"))
        kernels = [key for key, text in second.items() if "\ndefine " in text and "\ndefine " not in first.get(key, "")]
        texts = {f"host {key}" if key in kernels else key: text for key, text in first.items()}
        texts |= {_ON_DEVICE + key if key in texts else key: text for key, text in second.items()}

        def read(key: str, text: str) -> tuple[Draft, Places]:
            draft = self.reader.read(text)
            shared = self._listings.get(key.removeprefix(_ON_DEVICE)) if key.startswith(_ON_DEVICE) else None
            is_copy = shared and len(shared) == len(draft.forms)
            return draft, [op.where for op in shared.ops] if shared and is_copy else [None] * len(draft.forms)

        return self.add_pieces(texts, read, Pass("offload", "offload", name), LANGUAGE)

    def _shown(self, printed: str) -> tuple[str, DebugInfo | None]:
        info = DebugInfo(printed, self._find) if debug_info.is_in(printed) else None
        return source.without_folders(info.stripped() if info else printed), info

    def _taken_apart(self, printed: str) -> tuple[dict[str, str], Mapping[str, str], DebugInfo | None]:
        """The pieces as they are shown, and with their `!dbg`."""
        self.printed = printed
        self.text, info = self._shown(printed)
        return pieces(self.text), pieces(info.located()) if info else {}, info

    def _read(self, text: str, located: str | None, info: DebugInfo | None) -> tuple[Draft, Places]:
        draft = self.reader.read(text)
        if info is None or located is None or not re.search(r"^define ", text, re.MULTILINE):
            return draft, [None] * len(draft.forms)
        return draft, list(map(info.place_of, located.split("\n")))

"""Triton's printed MLIR as a step shows it: with no locations, and with layouts that keep their names.

The printer numbers a module's aliases afresh each time, so a pass that drops `#blocked` renames all the others. Here a
layout keeps the name that it first had in the kernel.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Final

from qdlab.languages.mlir import source
from qdlab.text import unescaped

Place = tuple[str, int]
_DEFINITION: Final = re.compile(r"#(\w+) = (.*)")
_ALIAS: Final = re.compile(r'"(?:[^"\\]|\\.)*"|#([A-Za-z_]\w*)(?![\w.<])')
_PLACE: Final = re.compile(r'"((?:[^"\\]|\\.)*)"(?::(\d+):\d+)?|#(loc\d*)\b')
_DEBUG_INFORMATION: Final = ("loc(", "#llvm.di_")


class Aliases:
    """Of one kernel."""

    def __init__(self, is_users: Callable[[str], bool]) -> None:
        self._is_users = is_users
        self._names: dict[str, str] = {}
        """By definition, in the order in which they came. So each follows those that it uses."""
        self._counts: Counter[str] = Counter()

    def shown(self, text: str) -> list[tuple[str, Place | None]]:
        """Each line, with the innermost of the user's lines that it came from."""
        locations, renamed, body = dict[str, str](), dict[str, str](), list[str]()

        def rename(line: str) -> str:
            return _ALIAS.sub(lambda found: f"#{renamed[found[1]]}" if found[1] in renamed else found[0], line)

        for line in text.rstrip("\n").split("\n"):
            found = _DEFINITION.match(line)
            if found is None:
                body.append(line)
            elif found[2].startswith(_DEBUG_INFORMATION):
                locations[found[1]] = found[2]
            else:
                renamed[found[1]] = self._name(found[1], rename(found[2]))
        used = set(renamed.values())
        lines: list[tuple[str, Place | None]] = [
            (f"#{name} = {definition}", None) for definition, name in self._names.items() if name in used
        ]
        places: dict[str, Place | None] = {}
        for line in body:
            code, location = _split(line)
            if location not in places:
                places[location] = self._place(location, locations)
            lines.append((rename(code) if "#" in code else code, places[location]))
        return lines

    def adopt(self, lines: Iterable[str]) -> None:
        """Go on with the names that a step shows."""
        for found in filter(None, map(_DEFINITION.match, lines)):
            self._names[found[2]] = found[1]
            kind = found[1].rstrip("0123456789")
            self._counts[kind] = max(self._counts[kind], int(found[1][len(kind) :] or 0) + 1)

    def _name(self, given: str, definition: str) -> str:
        if definition not in self._names:
            kind = given.rstrip("0123456789")
            self._names[definition] = f"{kind}{self._counts[kind] or ''}"
            self._counts[kind] += 1
        return self._names[definition]

    def _place(self, location: str, locations: dict[str, str]) -> Place | None:
        """A callee stands before its caller."""
        for file, line, alias in _PLACE.findall(location):
            if line and self._is_users(unescaped(file)):
                return unescaped(file), int(line)
            if alias and (place := self._place(locations.get(alias, ""), locations)):
                return place
        return None


def _split(line: str) -> tuple[str, str]:
    """The line without its locations, and the last of them."""
    code, mark, last = line.rpartition(" loc(#loc")
    if mark and last[:-1].isdecimal() and " loc(" not in code:
        return code, mark + last
    spans = source.locations(line)
    location = line[slice(*spans[-1])] if spans else ""
    for start, stop in reversed(spans):
        line = line[:start] + line[stop:]
    return line, location

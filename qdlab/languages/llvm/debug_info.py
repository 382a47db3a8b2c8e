"""Take the debug information out of a printed module, and give its source lines.

Nearly every pass renumbers that metadata, so with it no function would keep its text from one step to the next.
"""

import re
from collections.abc import Callable
from typing import Final, NamedTuple

from qdlab.ir.model import Location

_NODE: Final = re.compile(r"^(!\d+) = (.*)", re.MULTILINE)
_REFERENCE: Final = re.compile(r'"[^"]*"|(!\d+)')
_RECORD: Final = re.compile(r"\n +(?:#dbg_|(?:tail )?call void @llvm\.dbg\.).*")
_ATTACHMENT: Final = re.compile(r",? !(?:dbg|DIAssignID|heapallocsite) !\d+")
_UNITS: Final = re.compile(r"\n!llvm\.dbg\.cu = .*")
_LOCATION: Final = re.compile(r" !dbg (!\d+)")
_FIELD: Final = re.compile(r'(\w+): ("[^"]*"|[!\w]+)')


class File(NamedTuple):
    """As the front end recorded it."""

    name: str
    folder: str
    md5: str


Finder = Callable[[File], str | None]
"""Gives the key of a file's text in the trace, if it is to be had."""


def is_in(text: str) -> bool:
    return " !dbg !" in text


def without_records(text: str) -> str:
    return _RECORD.sub("", text)


def without_attachments(text: str) -> str:
    return _ATTACHMENT.sub("", text)


class DebugInfo:
    def __init__(self, text: str, find: Finder) -> None:
        self._code = without_records(text).partition("\n\n!0 = ")[0]
        self._nodes: dict[str, str] = dict(_NODE.findall(text, len(self._code)))
        self._find = find
        self._places: dict[str, Location | None] = {}

    def located(self) -> str:
        """The rows of `stripped`, up to its metadata, each with its `!dbg`."""
        return self._code

    def stripped(self) -> str:
        """The other metadata is numbered anew."""
        numbers: dict[str, str] = {}
        order: list[str] = []

        def renumbered(found: re.Match[str]) -> str:
            if found[1] and found[1] not in numbers:
                numbers[found[1]] = f"!{len(order)}"
                order.append(found[1])
            return numbers[found[1]] if found[1] else found[0]

        lines = _UNITS.sub("", without_attachments(self._code)).split("\n")
        code = "\n".join(_REFERENCE.sub(renumbered, line) if "!" in line else line for line in lines)
        nodes = [f"{numbers[name]} = {_REFERENCE.sub(renumbered, self._plain(name))}" for name in order]
        return "\n".join([code.rstrip("\n"), *([""] if nodes else []), *nodes, ""])

    def _plain(self, name: str) -> str:
        """A loop's properties begin with its source range."""
        node = self._nodes.get(name, "!{}")
        if "!DI" in node[:12]:
            return "!{}"
        return re.sub(r", (!\d+)", lambda found: "" if "!DI" in self._nodes.get(found[1], "")[:12] else found[0], node)

    def place_of(self, line: str) -> Location | None:
        found = _LOCATION.search(line)
        if found and found[1] not in self._places:
            self._places[found[1]] = self._place(found[1])
        return found and self._places[found[1]]

    def _fields(self, name: str) -> dict[str, str]:
        return {key: value.strip('"') for key, value in _FIELD.findall(self._nodes.get(name, ""))}

    def _place(self, name: str) -> Location | None:
        """Code that was inlined from a file that we do not have stands at its call."""
        for _ in self._nodes:
            fields = self._fields(name)
            scope = fields if "file" in fields else self._fields(fields.get("scope", ""))
            file, line = self._fields(scope.get("file", "")), int(fields.get("line", 0))
            md5 = file.get("checksum", "") if file.get("checksumkind") == "CSK_MD5" else ""
            if line and (key := self._find(File(file.get("filename", ""), file.get("directory", ""), md5))):
                return Location(key, line)
            if not (name := fields.get("inlinedAt", "")):
                break
        return None

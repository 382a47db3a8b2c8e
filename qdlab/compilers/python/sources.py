"""The user's files, under names that are safe to share: never an absolute path."""

import ast
import contextlib
import os
import re
import sys
import tokenize
import warnings
from collections.abc import Mapping
from typing import Final

from qdlab.ir.model import Location

_QUOTED_PATH: Final = re.compile(
    r'(?<=File ")/[^"\n]+|(?<=File \\22)/[^\\\n]+|(?<![\w./:])/[^\s"\':]+\.(?:py|cpp|h|so)\b'
)


class Sources:
    def __init__(self, texts: Mapping[str, str], home: str) -> None:
        """`texts` are the sources that have no file, such as cells. Files are named from the folder `home`."""
        self.texts: dict[str, str] = {}
        self._virtual = texts
        self._home = home
        self._names: dict[str, str] = {}
        self._statements: dict[str, list[ast.stmt]] = {}

    def name(self, path: str) -> str:
        if path not in self._names:
            name = self._short(path) if os.path.isabs(path) else path
            while name in self._names.values():
                name += "'"
            self._names[path] = name
        return self._names[path]

    def _short(self, path: str) -> str:
        folders = [folder for folder in (self._home, *sys.path) if os.path.isabs(folder) and folder != os.sep]
        inside = [path.removeprefix(folder + os.sep) for folder in folders if path.startswith(folder + os.sep)]
        return min(inside, key=len, default=os.path.basename(path))

    def include(self, path: str) -> str:
        """Put a file's text in the trace, and give its name there."""
        name = self.name(path)
        if name not in self.texts:
            self.texts[name] = self._virtual.get(path, "")
            if path not in self._virtual:
                with contextlib.suppress(OSError, SyntaxError, UnicodeDecodeError), tokenize.open(path) as file:
                    self.texts[name] = file.read()
        return name

    def locate(self, path: str, line: int) -> Location:
        return Location(self.include(path), line)

    def statements(self, file: str) -> list[ast.stmt]:
        """At every depth."""
        if file not in self._statements:
            self._statements[file] = self._parsed(file)
        return self._statements[file]

    def _parsed(self, file: str) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings(action="ignore"):
                found = list(ast.parse(self.texts.get(file, "")).body)
        except (SyntaxError, ValueError):  # the file has changed since it was run
            return []
        for node in found:
            found += (each for part in ("body", "orelse", "finalbody") for each in getattr(node, part, ()))
        return found

    def updates_at(self, where: Location) -> list[type[ast.operator]]:
        """The operators of the augmented assignments on a line."""
        updates = (node for node in self.statements(where.file) if isinstance(node, ast.AugAssign))
        return [type(node.op) for node in updates if node.lineno <= where.line <= (node.end_lineno or 0)]

    def scrub(self, text: str, only_if: str = "/") -> str:
        """Shorten the paths in a message, or in IR whose assertions quote one."""
        return _QUOTED_PATH.sub(lambda path: self.name(path[0]), text) if only_if in text else text

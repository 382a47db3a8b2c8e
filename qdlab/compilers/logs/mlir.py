"""How MLIR's dumps fit together. It goes by indentation, so any dialect will do."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Final

from qdlab.compilers.logs.headings import Dump, symbol_of
from qdlab.compilers.logs.history import Pieces

_ALIAS: Final = re.compile(r"^([#!][\w$.-]+) = (.*)", re.MULTILINE)
_ALIAS_USE: Final = re.compile(r'"(?:[^"\\\n]|\\.)*"|([#!][\w$.-]+)(?![\w$.<-])')
_ROOT: Final = re.compile(r"^[^#!\s/].*(?:\{\n(?:.*\n)*?\}.*(?<!\{)|(?<!\{))$(?=\n)", re.MULTILINE)
_ROOT_START: Final = re.compile(r"^[^#!\s/]", re.MULTILINE)
_OPERATION: Final = re.compile(r"\n(?=  [^\s}^])")
_MENTION: Final = re.compile(r'@"?([\w$.-]+)')
OPENER: Final = "{"
CLOSER: Final = "}"
_LONGEST_ALIAS: Final = 1 << 20


def operation_in(text: str) -> str | None:
    """The dumped operation, with its aliases spelled out, as a dump of one function has them."""
    start = _ROOT_START.search(text)
    root = start and _ROOT.match(text, start.start())
    if not root:
        return None
    after = re.match(r"(?:\n[#!].*)*", text[root.end() :])
    aliases: dict[str, str] = {}

    def spelled(text: str) -> str:
        return _ALIAS_USE.sub(lambda use: aliases.get(use[1], use[0]), text) if aliases else text

    for name, value in _ALIAS.findall(text[: root.start()] + (after[0] if after else "")):
        value = spelled(value.removeprefix("loc(")[:-1] if value.startswith("loc(") else value)
        aliases[name] = value if len(value) < _LONGEST_ALIAS else "unknown" if name.startswith("#loc") else name
    return spelled(root[0])


def _kind(text: str) -> str:
    return text.lstrip().partition(" ")[0].partition("(")[0]


def _key(text: str) -> str:
    return symbol_of(text.partition("\n")[0]) or _kind(text)


class Syntax:
    def __init__(self) -> None:
        self._containers: tuple[Pieces | None, list[str]] = None, []

    def pieces(self, dump: Dump) -> Pieces | None:
        if (text := operation_in(dump.text())) is None:
            return None
        if dump.shows == "functions":
            return {_key(text): textwrap.indent(text, "  ")}
        body, _, closer = text.rpartition("\n")
        opener, *operations = _OPERATION.split(body)
        found = {OPENER: opener}
        for each in operations:
            key = _key(each)
            found[f"{key} {len(found)}" if key in found else key] = each
        return found | {CLOSER: closer}

    def frame(self, module: Pieces | None, functions: Pieces) -> Pieces:
        later, found = module or {}, dict(functions)
        waiting = list(functions.values())
        while waiting:
            for name in _MENTION.findall(waiting.pop()):
                if name in later and name not in found:
                    found[name] = later[name]
                    waiting.append(later[name])
        return {OPENER: later.get(OPENER, "module {")} | found | {CLOSER: later.get(CLOSER, "}")}

    def fitted(self, dump: Dump, module: Pieces, later: Callable[[], Pieces | None]) -> Pieces | None:
        if (pieces := self.pieces(dump)) is None:
            return None
        ((key, text),) = pieces.items()
        head = re.compile(rf"^( {{4,}}){re.escape(_kind(text))}[ (].*\{{$", re.MULTILINE)
        nested = [
            (holder, found)
            for holder in self._containers_of(module)
            for found in head.finditer(module[holder])
            if symbol_of(found[0]) == key
        ]
        if not nested:
            return pieces
        if len(nested) > 1 or _kind(module.get(key, "")) == _kind(text):
            return None  # two modules have a function of that name
        holder, found = nested[0]
        old, indent = module[holder], found[1]
        end = re.compile(rf"^{indent}\}}.*(?<!\{{)$", re.MULTILINE).search(old, found.end())
        return end and {holder: old[: found.start()] + textwrap.indent(text, indent[2:]) + old[end.end() :]}

    def _containers_of(self, module: Pieces) -> list[str]:
        if self._containers[0] is not module:
            self._containers = module, [key for key, text in module.items() if not _kind(text).endswith("func")]
        return self._containers[1]

    def outdated(self, module: Pieces, changed: Pieces) -> set[str]:
        return set()


def name_inlining(dumps: Sequence[Dump]) -> None:
    """The inliner runs `canonicalize` as it goes, and those dumps, which come before its own, show its work too."""
    if any(dump.when == "before" for dump in dumps) and any(dump.when == "after" for dump in dumps):
        return
    for at, dump in enumerate(dumps):
        if dump.name == "inline":
            seen: set[tuple[str, ...]] = set()
            step = -1 if dump.when == "after" else 1
            near = at + step
            while 0 <= near < len(dumps) and dumps[near].name == "canonicalize" and dumps[near].units:
                near += step
            for each in dumps[min(at, near) + 1 : max(at, near)]:
                if each.units in seen or dump.when == "before":
                    each.name = "inline+canonicalize"
                seen.add(each.units)

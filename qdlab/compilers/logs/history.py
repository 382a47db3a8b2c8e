"""Rebuild the whole module after each pass, from dumps that may each show only one function of it.

The invariant: a step is named after every pass that may have made its change. Until a dump shows a unit again, the
passes that ran on it wait, and they then share one step. So the wrong pass is never named, though several may be.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple, Protocol

from qdlab.compilers.logs.headings import Dump

Pieces = dict[str, str]
"""A module's functions by their names, and the text around them, in order."""
UNLOGGED: Final = "unlogged"
"""Stands for the passes that ran with no dump."""
_MODULE: Final = ""


class Syntax(Protocol):
    """How one language's dumps fit together."""

    def pieces(self, dump: Dump) -> Pieces | None:
        """None if it is cut short."""
        ...

    def frame(self, module: Pieces | None, functions: Pieces) -> Pieces:
        """A module of these functions, with what they need from a later one."""
        ...

    def fitted(self, dump: Dump, module: Pieces, later: Callable[[], Pieces | None]) -> Pieces | None:
        """The pieces that a dump of a function or a loop replaces or adds. None if that is not certain."""
        ...

    def outdated(self, module: Pieces, changed: Pieces) -> set[str]:
        """The other functions that must have changed with these."""
        ...


class Moment(NamedTuple):
    name: str
    units: tuple[str, ...]
    changed: Pieces | None
    """What `History.module` has had replaced. None if pieces have also come or gone."""


class History:
    def __init__(self, dumps: Sequence[Dump], syntax: Syntax) -> None:
        self._dumps, self._syntax = dumps, syntax
        self._has_after = any(dump.when == "after" for dump in dumps)
        self._next_modules = _next_modules(dumps)
        self._module_at = functools.lru_cache(1)(self._read)
        self._waiting: dict[str, list[str]] = {}
        self._open: list[str] = []
        """The passes that have had their dump before, and not yet the one after."""
        self._held: list[str] = []
        self._outdated: set[str] = set()
        self._firsts: set[int] = set()
        """The dumps that the first step is made of."""
        self._shown: memoryview | None = None
        self.module: Pieces = {}
        self.unjudged: list[str] = []
        """The passes whose input the log does not show."""
        self.is_cut_short = False

    @property
    def unshown(self) -> list[str]:
        """Once the moments are through, the passes whose output the log does not show."""
        return list(dict.fromkeys([*self._held, *(name for names in self._waiting.values() for name in names)]))

    def begin(self) -> bool:
        """Whether there is a first step."""
        start = next((at for at, dump in enumerate(self._dumps) if dump.shows in ("module", "functions")), None)
        if start is None:
            return False
        functions, places = self._first_sights(start)
        later = self._later(start)
        self.module = self._syntax.frame(later, functions) if functions else dict(later or {})
        self._firsts = {*range(start), *places} if functions else set(range(start + 1))
        after = (self._dumps[at] for at in sorted(self._firsts))
        ran = (dump.name for dump in after if dump.when == "after" and dump.shows != "no change")
        self.unjudged = list(dict.fromkeys(filter(None, ran)))
        return bool(self.module)

    def _read(self, at: int) -> Pieces | None:
        return self._syntax.pieces(self._dumps[at])

    def _later(self, at: int) -> Pieces | None:
        found = self._next_modules[at] if at < len(self._dumps) else None
        return None if found is None else self._module_at(found)

    def _first_sights(self, start: int) -> tuple[Pieces, set[int]]:
        """Each function as it is first shown, from here to the next dump of the module."""
        functions, places, seen = Pieces(), set[int](), set[tuple[str, ...]]()
        for at in range(start, len(self._dumps)):
            dump = self._dumps[at]
            if dump.shows == "module":
                break
            if dump.shows == "functions" and dump.units not in seen:
                seen.add(dump.units)
                new = {key: text for key, text in (self._syntax.pieces(dump) or {}).items() if key not in functions}
                functions |= new
                places |= {at} if new else set()
        return functions, places

    def moments(self) -> Iterator[Moment]:
        for at, dump in enumerate(self._dumps):
            if dump.when == "after" and dump.name in self._open:
                del self._open[self._open.index(dump.name) :]
            if dump.shows == "no change":
                if dump.name and not self._outdated:
                    yield Moment(dump.name, dump.units, {})
            elif at not in self._firsts:
                if dump.when == "after":
                    self._ran(dump)
                yield from self._show(at, dump)
            if dump.when == "before" and self._has_after:
                self._open.append(dump.name)
            elif dump.when == "before":
                self._ran(dump)
                yield from self._look_ahead(at, dump)

    def _ran(self, dump: Dump) -> None:
        for unit in (dump.units or (_MODULE,)) if dump.name else ():
            self._waiting.setdefault(unit, []).append(dump.name)

    def _look_ahead(self, at: int, dump: Dump) -> Iterator[Moment]:
        """A module's pass shows its work one function at a time, and a mixture of old and new is no program."""
        if dump.shows != "module" or not dump.name or dump.units:
            return
        functions, places = self._first_sights(at + 1)
        if not functions:
            return
        module = dict(self._later(at + 1) or self.module)
        for ahead in sorted(places):
            module = with_pieces(module, self._syntax.fitted(self._dumps[ahead], module, lambda: None) or functions)
        yield from self._become(module, self._take_waiting(list(self._waiting)), ())

    def _take_waiting(self, units: Sequence[str]) -> list[str]:
        return [name for unit in units for name in self._waiting.pop(unit, ())]

    def _show(self, at: int, dump: Dump) -> Iterator[Moment]:
        if dump.shows == "module":
            is_same = self._shown is not None and bytes(self._shown) == bytes(dump.body)
            module = self.module if is_same else self._module_at(at)
            if module and at == len(self._dumps) - 1 and _is_beginning(module, self.module):
                module = None
            self.is_cut_short |= module is None
            if module is not None:
                self._outdated.clear()
                yield from self._become(module, self._take_waiting(list(self._waiting)), dump.units)
                self._shown = dump.body
            return
        is_behind = dump.when == "before" or any(len(self._waiting.get(unit, ())) > 1 for unit in dump.units)
        if dump.shows == "nothing" or (dump.shows == "loop" and (is_behind or _MODULE in self._waiting)):
            return
        if (fitted := self._syntax.fitted(dump, self.module, lambda: self._later(at))) is None:
            self.is_cut_short |= dump.shows == "functions" and at == len(self._dumps) - 1
            return
        changed = {key: text for key, text in fitted.items() if self.module.get(key) != text}
        self._outdated = (self._outdated | self._syntax.outdated(self.module, changed)) - fitted.keys()
        names = self._take_waiting([_MODULE, *dump.units])
        if self._held or self._outdated or not changed.keys() <= self.module.keys():
            yield from self._become(with_pieces(self.module, changed), names, dump.units)
        else:
            self.module.update(changed)
            yield from self._named(names, dump.units, changed)

    def _become(self, module: Pieces, names: list[str], units: tuple[str, ...]) -> Iterator[Moment]:
        is_same = not self._held and (module is self.module or list(module.items()) == list(self.module.items()))
        self.module, self._held = dict(module), [*self._held, *names]
        if not self._outdated:
            names, self._held = self._held, []
            yield from self._named(names, units, {} if is_same else None)

    def _named(self, names: list[str], units: tuple[str, ...], changed: Pieces | None) -> Iterator[Moment]:
        if changed == {}:
            yield from (Moment(name, units, {}) for name in dict.fromkeys(names))
        else:
            self._shown = None
            yield Moment("+".join(dict.fromkeys(names or self._open[-1:] or [UNLOGGED])), units, changed)


def joined(module: Pieces) -> str:
    return "\n".join(module.values()) + "\n"


def with_pieces(module: Pieces, pieces: Pieces) -> Pieces:
    """New ones go before the last, which may close the module."""
    *most, last = module
    merged = {key: module[key] for key in most} | {key: text for key, text in pieces.items() if key != last}
    return merged | {last: pieces.get(last, module[last])}


def _is_beginning(module: Pieces, other: Pieces) -> bool:
    """LLVM's modules have no closing line."""
    return len(module) < len(other) and joined(other).startswith(joined(module))


def _next_modules(dumps: Sequence[Dump]) -> list[int | None]:
    found: list[int | None] = []
    for at in reversed(range(len(dumps))):
        found.append(at if dumps[at].shows == "module" else found[-1] if found else None)
    return found[::-1]

"""What lies outside a module: the functions that it only declares, and the memory that others can see.

All of it is settled by the module as written, so that it is the same for every step. Objects are numbered alike in
every step too: the machine's own, then the arguments', then the globals in the order that they were written.
"""

import ctypes
import ctypes.util
import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from qdlab.languages.llvm import attributes, streams, syntax
from qdlab.languages.llvm.attributes import Words
from qdlab.languages.llvm.module import Module

DECISIONS, NUMBERS, LINKS, CHAIN, FIRST_ARGUMENT = range(1, 6)
"""Objects. Made-up pointers lead to numbers, to pointers to those, or into a chain of pointers that ends in null."""
_MOST_WATCHED: Final = 4
_PLACES: Final = ("argmem", "inaccessiblemem", "other")


@dataclass(frozen=True)
class Effects:
    """What a declared function may do, by its own attributes and by those of all its calls."""

    reads: frozenset[str]
    writes: frozenset[str]
    function: Words
    result: Words
    parameters: tuple[Words, ...]
    is_library: bool
    """Whether LLVM may know more of it than its attributes say."""

    @property
    def is_event(self) -> bool:
        """Whether no pass may drop, merge or reorder its calls."""
        return bool(self.reads & self.writes - {"argmem"})

    def of_parameter(self, at: int) -> Words:
        return self.parameters[at] if at < len(self.parameters) else ()


def places(words: Words, verb: str) -> frozenset[str]:
    """Where every `memory` attribute lets it read, or write."""
    allowed = set(_PLACES)
    for word in (each for each in words if each.startswith("memory(")):
        pairs = (each.rpartition(": ") for each in word[7:-1].split(", "))
        stated = {place: access for place, _, access in pairs}
        allowed &= {place for place in _PLACES if verb in stated.get(place, stated.get("", ""))}
    return frozenset(allowed)


@functools.cache
def _is_library(name: str) -> bool:
    """The C library of this machine stands for LLVM's list of the functions that it knows."""
    bare = syntax.bare(name)
    if re.match(r"__|_Z(?:n[wa]|d[la])|\\01|_ZGV", bare):
        return not bare.startswith(("__cxa_", "__rust"))
    return bare.isidentifier() and hasattr(_c_library(), bare)


@functools.cache
def _c_library() -> ctypes.CDLL:
    """The math library also gives the symbols of the one that it needs."""
    return ctypes.CDLL(ctypes.util.find_library("m"))


class Outside:
    def __init__(self, written: Module, roots: Sequence[str], buffers: Sequence[str | None]) -> None:
        """`buffers` has one entry for each of the arguments' objects: its name, if others may see it during a call."""
        self.written, self.reached = written, written.closure(roots)
        self.first_variable: Final = FIRST_ARGUMENT + len(buffers)
        variables = [name for name in (*written.globals, *written.address_taken) if name in self.reached]
        self.numbers: Final = {name: number for number, name in enumerate(variables, self.first_variable)}
        public = [each for name, each in written.globals.items() if name in self.reached and each.is_public]
        self.public: Final = [each.name for each in public]
        self.mutable: Final = [each.name for each in public if not (each.is_constant or each.name in streams.STANDARD)]
        """The globals whose contents are results."""
        arguments = [(name, number) for number, name in enumerate(buffers, FIRST_ARGUMENT) if name]
        self.watched: Final = [
            *arguments[:_MOST_WATCHED],
            *((n, self.numbers[n]) for n in self.mutable[:_MOST_WATCHED]),
        ]
        """The objects that are recorded at each call that may read them."""
        self._effects: dict[str, Effects] = {}

    @functools.cached_property
    def stable(self) -> list[int]:
        """The objects that no pass may replace by a copy."""
        functions = [name for name in self.numbers if name in self.written.functions]
        known = [name for name in functions if not re.search(r"\bunnamed_addr", self.written.functions[name].lines[0])]
        known = [name for name in known if not self.written.functions[name].is_internal]
        return [*range(self.first_variable), *(self.numbers[name] for name in (*self.public, *known))]

    @functools.cached_property
    def _calls(self) -> dict[str, list[attributes.Attributes]]:
        found: defaultdict[str, list[attributes.Attributes]] = defaultdict(list)
        for name in self.reached & self.written.defined.keys():
            for each in self.written.defined[name]:
                if each.callee in self.written.functions and each.callee not in self.written.defined:
                    found[each.callee].append(attributes.of(each.printed))
        return found

    def effects(self, name: str) -> Effects | None:
        """None for a function that a pass has brought in."""
        if name not in self._effects and (declared := self.written.functions.get(name)):
            every = [attributes.of(declared.lines[0]), *self._calls.get(name, ())]
            function = tuple(word for each in every for word in each.of_function(declared.notes))
            if streams.WRITER.fullmatch(name):
                every.append(attributes.Attributes(parameters=(("returned", "readnone"),)))
            count = max(len(each.parameters) for each in every)
            self._effects[name] = Effects(
                reads=places(function, "read"),
                writes=places(function, "write"),
                function=function,
                result=tuple(word for each in every for word in each.result),
                parameters=tuple(
                    tuple(word for each in every for word in each.of_parameter(at)) for at in range(count)
                ),
                is_library=_is_library(name),
            )
        return self._effects.get(name)


ANYTHING: Final = Effects(frozenset(_PLACES), frozenset(_PLACES), (), (), (), is_library=False)

"""A module's types, globals and functions, read from the text that LLVM prints for it."""

import re
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.layout import Layout
from qdlab.languages.llvm.syntax import NAME, Instruction, Operand

LAUNCH: Final = "@qdlab_launch"
_DEFINITION: Final = re.compile(f"([@%]{NAME}) = (.*)")
_LABEL: Final = re.compile(f"({NAME}):")
_READ: Final = weakref.WeakValueDictionary[str, "Module"]()


@dataclass
class Global:
    name: str
    line: int
    type: str
    initial: str | None
    """None if another module defines it."""
    is_constant: bool
    is_shared: bool
    is_copied: bool

    @property
    def is_blank(self) -> bool:
        return self.initial in ("0", "0.000000e+00", "0xH0000", "false", "null", "zeroinitializer", "undef", "poison")


@dataclass
class Function:
    name: str
    line: int
    end: int
    result: str
    parameters: list[Operand]
    by_value: dict[str, str]
    """The type that each `byval` parameter is a copy of."""
    is_kernel: bool
    is_internal: bool
    is_variadic: bool
    blocks: dict[str, list[Instruction]] = field(default_factory=dict[str, list[Instruction]])

    def __iter__(self) -> Iterator[Instruction]:
        return (each for block in self.blocks.values() for each in block)

    @cached_property
    def mentions(self) -> set[str]:
        return {name for each in self for name in syntax.symbols(each.text)}


class Module:
    def __init__(self, text: str) -> None:
        self.text: Final = text
        self.lines: Final = text.rstrip("\n").split("\n")
        self.types: dict[str, str] = {}
        self.globals: dict[str, Global] = {}
        self.aliases: dict[str, str] = {}
        self.functions: dict[str, Function] = {}
        for at, line in enumerate(self.lines):
            if line.startswith(("define ", "declare ")):
                function = self._function(at)
                self.functions[function.name] = function
            elif found := _DEFINITION.match(line):
                self._definition(at, found[1], found[2])
        self.layout: Final = Layout(self.types)
        self.defined: Final = {name: each for name, each in self.functions.items() if each.blocks}
        self.kernels: Final = [name for name, each in self.defined.items() if each.is_kernel]

    @classmethod
    def of(cls, text: str) -> "Module":
        """A text is read once, for as long as anyone holds its module."""
        module = _READ[text] = _READ.get(text) or cls(text)
        return module

    def _definition(self, at: int, name: str, rest: str) -> None:
        if name[0] == "%":
            self.types[name] = syntax.plain(rest).removeprefix("type ")
            return
        words = syntax.split(syntax.split(syntax.plain(rest))[0], " ")
        if "alias" in words or "ifunc" in words:
            self.aliases[name] = syntax.symbols(rest)[-1]
            return
        start = next(at for at, word in enumerate(words) if word in ("global", "constant"))
        is_shared = "addrspace(3)" in re.split(r"\b(?:global|constant) ", rest)[0]
        marks = words[start] == "constant", is_shared, "externally_initialized" in words
        self.globals[name] = Global(name, at, words[start + 1], " ".join(words[start + 2 :]) or None, *marks)

    def _function(self, at: int) -> Function:
        words = syntax.split(syntax.plain(self.lines[at]).removesuffix("{"), " ")
        place = next(place for place, word in enumerate(words) if word[0] == "@")
        name, given = syntax.call_parts(words[place])
        parameters = [syntax.operand(each) for each in given if each != "..."]
        by_value = {
            syntax.operand(each).value: word[6:-1]
            for each in given
            for word in syntax.split(each, " ")
            if word.startswith("byval(")
        }
        marks = "ptx_kernel" in words, words[1] in ("internal", "private"), "..." in given
        function = Function(name, at, at, words[place - 1], parameters, by_value, *marks)
        if words[0] == "define":
            function.end = self.lines.index("}", at)
            self._body(function)
        return function

    def _body(self, function: Function) -> None:
        label = f"%{sum(each.value[1:].isdecimal() for each in function.parameters)}"
        texts: list[tuple[str, int, list[str]]] = []
        for at in range(function.line + 1, function.end):
            line = self.lines[at]
            if found := _LABEL.match(line):
                label = f"%{found[1]}"
            elif line.lstrip()[:1] in ("", ";", "#"):
                continue
            elif line.startswith(("   ", "  ]")):  # the rest of a switch, an invoke or a landingpad
                texts[-1][2].append(line.strip())
            else:
                texts.append((label, at, [line]))
        for label, at, pieces in texts:
            function.blocks.setdefault(label, []).append(syntax.instruction(at, " ".join(pieces)))

    def closure(self, roots: Iterable[str], without: Iterable[str] = ()) -> set[str]:
        """The roots, and every function and global that they name, however indirectly."""
        found, waiting, barred = set[str](), list(roots), set(without)
        while waiting:
            if (name := waiting.pop()) in found or name in barred:
                continue
            found.add(name)
            if name in self.functions:
                waiting += self.functions[name].mentions
            elif name in self.globals:
                waiting += syntax.symbols(self.globals[name].initial or "")
            elif name in self.aliases:
                waiting.append(self.aliases[name])
        return found

    @cached_property
    def address_taken(self) -> list[str]:
        """The functions that a call through a pointer may reach."""
        texts = [each.initial or "" for each in self.globals.values()]
        texts += [one.value for function in self.defined.values() for each in function for one in each.operands]
        named = {name for text in texts for name in syntax.symbols(text)} | set(self.aliases.values())
        return sorted(named & self.functions.keys())

    @cached_property
    def device(self) -> set[str]:
        return self.closure(self.kernels)

    @cached_property
    def host(self) -> set[str]:
        """A function that both sides call is in this and in `device`."""
        return self.closure((self.defined.keys() | self.globals.keys()) - self.device, without=self.kernels)

    @property
    def constructors(self) -> list[str]:
        table = self.globals.get("@llvm.global_ctors")
        entries = re.findall(rf"i32 (\d+), ptr (@{NAME})", table.initial or "") if table else []
        return [name for _, name in sorted(entries, key=lambda entry: int(entry[0]))]

    def launched_by(self, call: Instruction) -> str | None:
        """The kernel that a call starts. Any runtime's launch function is given the kernel's address."""
        names = (call.callee, *(each.value for each in call.operands)) if call.opcode == "call" else ()
        return next((name for name in names if name in self.functions and self.functions[name].is_kernel), None)

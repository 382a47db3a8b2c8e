"""A module's types, globals and functions, read from the text that LLVM prints for it."""

import copy
import functools
import re
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.layout import Layout
from qdlab.languages.llvm.syntax import NAME, Instruction, Operand

LAUNCH: Final = "@qdlab_launch"
_DEFINITION: Final = re.compile(f"([@%]{NAME}) = (.*)")
_LABEL: Final = re.compile(f"({NAME}):")
_NOTE: Final = re.compile(r"(?:attributes (#\d+)|(!\d+)) = (?:distinct )?!?\{(.*)\}")
_ADDRESS: Final = re.compile(rf'(@(?>{NAME}))(?!\()|"[^"]*"')
_SCALABLE: Final = re.compile(r"<vscale x (\d+) x ")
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
    is_public: bool
    """Whether other modules know it by its address."""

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
    lines: Sequence[str]
    """From its head to its last instruction."""
    notes: Mapping[str, str]
    """What its module's attribute groups and tuples of metadata hold, by their numbers."""
    is_borrowed: bool = False
    """Whether it comes from an earlier step."""

    @classmethod
    def blank(cls, name: str, result: str, parameters: list[Operand]) -> "Function":
        return _head(f"declare {result} {name}({', '.join(map(str, parameters))})")

    def __iter__(self) -> Iterator[Instruction]:
        return (each for block in self.blocks.values() for each in block)

    @property
    def is_defined(self) -> bool:
        return len(self.lines) > 1

    @cached_property
    def body(self) -> str:
        return "\n".join(line for line in self.lines[1:] if not line.startswith("    #"))

    @cached_property
    def mentions(self) -> set[str]:
        return set(syntax.symbols(self.body))

    @cached_property
    def users(self) -> defaultdict[str, list[tuple[Instruction, int]]]:
        """Of each value, with its place among their operands."""
        found: defaultdict[str, list[tuple[Instruction, int]]] = defaultdict(list)
        for each in self:
            for at, one in enumerate(each.operands):
                found[one.value].append((each, at))
        return found

    @cached_property
    def blocks(self) -> dict[str, list[Instruction]]:
        label = f"%{sum(each.value[1:].isdecimal() for each in self.parameters)}"
        texts: list[tuple[str, int, list[str]]] = []
        for at, line in enumerate(self.lines[1:], self.line + 1):
            if found := _LABEL.match(line):
                label = f"%{found[1]}"
            elif line.lstrip()[:1] in ("", ";", "#"):
                continue
            elif line.startswith(("   ", "  ]")):  # the rest of a switch, an invoke or a landingpad
                texts[-1][2].append(line.strip())
            else:
                texts.append((label, at, [line]))
        blocks: dict[str, list[Instruction]] = {}
        for label, at, pieces in texts:
            blocks.setdefault(label, []).append(syntax.instruction(at, " ".join(pieces)))
        return blocks


class Module:
    def __init__(self, text: str) -> None:
        self.text: Final = text
        self.lines: Final = text.rstrip("\n").split("\n")
        self.types: dict[str, str] = {}
        self.globals: dict[str, Global] = {}
        self.aliases: dict[str, str] = {}
        self.functions: dict[str, Function] = {}
        self._notes: dict[str, str] = {}
        self.vscale: Final = _vscale(text)
        """Scalable vectors are read as so many times their least length."""
        lines = _with_fixed_vectors(text, self.vscale).split("\n") if "<vscale x " in text else self.lines
        for at, line in enumerate(lines):
            if line.startswith(" "):
                continue
            if line.startswith(("define ", "declare ")):
                function = self._function(lines, at)
                self.functions[function.name] = function
            elif found := _DEFINITION.match(line):
                self._definition(at, found[1], found[2])
            elif found := _NOTE.fullmatch(line):
                self._notes[found[1] or found[2]] = found[3]
        self.layout = Layout(self.types)
        self.defined = {name: each for name, each in self.functions.items() if each.is_defined}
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
        self.globals[name] = Global(
            name,
            at,
            type=words[start + 1],
            initial=" ".join(words[start + 2 :]) or None,
            is_constant=words[start] == "constant",
            is_shared=is_shared,
            is_copied="externally_initialized" in words,
            is_public={"internal", "private", "unnamed_addr", "appending"}.isdisjoint(words[:start]),
        )

    def _function(self, lines: Sequence[str], at: int) -> Function:
        head = _head(lines[at])
        end = lines.index("}", at) if lines[at].startswith("define") else at
        return replace(head, line=at, end=end, lines=lines[at : max(end, at + 1)], notes=self._notes)

    def with_bodies_of(self, earlier: "Module") -> "Module":
        """A pass may drop a body that another module also has, or a global that this one no longer uses."""
        has_bodies = all(each.is_defined or name not in earlier.defined for name, each in self.functions.items())
        if has_bodies and all(name in self.globals for name, each in earlier.globals.items() if each.is_public):
            return self
        whole = copy.copy(self)
        borrowed = {name: replace(each, is_borrowed=True) for name, each in earlier.defined.items()}
        whole.defined = borrowed | self.defined
        whole.functions = earlier.functions | self.functions | whole.defined
        initialised = {name: each for name, each in self.globals.items() if each.initial or name not in earlier.globals}
        whole.globals, whole.aliases = earlier.globals | initialised, earlier.aliases | self.aliases
        whole.types = earlier.types | self.types
        whole.layout = Layout(whole.types)
        vars(whole).pop("address_taken", None)
        return whole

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
        texts += [each.body for each in self.defined.values()]
        named = {name for text in texts for name in _ADDRESS.findall(text)} | set(self.aliases.values())
        return sorted(named & self.functions.keys())

    @cached_property
    def device(self) -> set[str]:
        return self.closure(self.kernels)

    @cached_property
    def host(self) -> set[str]:
        """A function that both sides call is in this and in `device`."""
        return self.closure((self.defined.keys() | self.globals.keys()) - self.device, without=self.kernels)

    @cached_property
    def data_layout(self) -> dict[str, list[str]]:
        """The numbers of each of its entries, by the entry's name."""
        found = re.search(r'^target datalayout = "(.*)"', self.text, re.MULTILINE)
        return {name: sizes for name, *sizes in (each.split(":") for each in (found[1] if found else "").split("-"))}

    def index_bits(self, space: str = "0") -> int:
        """Of the offsets that a pointer into that address space takes."""
        stated = self.data_layout
        sizes = stated.get(f"p{space}") or stated.get("p") or stated.get("p0") or ["64"]
        return int(sizes[3] if sizes[3:] else sizes[0])

    @property
    def constructors(self) -> list[str]:
        table = self.globals.get("@llvm.global_ctors")
        entries = re.findall(rf"i32 (\d+), ptr (@{NAME})", table.initial or "") if table else []
        return [name for _, name in sorted(entries, key=lambda entry: int(entry[0]))]

    def launched_by(self, call: Instruction) -> str | None:
        """The kernel that a call starts. Any runtime's launch function is given the kernel's address."""
        names = (call.callee, *(each.value for each in call.operands)) if call.opcode == "call" else ()
        return next((name for name in names if name in self.functions and self.functions[name].is_kernel), None)


@functools.lru_cache(maxsize=1 << 12)
def _head(line: str) -> Function:
    words = syntax.split(syntax.plain(line).removesuffix("{"), " ")
    place = next(place for place, word in enumerate(words) if word[0] == "@")
    name, given = syntax.call_parts(words[place])
    by_value = {
        syntax.operand(each).value: word[6:-1]
        for each in given
        for word in syntax.split(each, " ")
        if word.startswith("byval(")
    }
    return Function(
        name,
        line=0,
        end=0,
        result=words[place - 1],
        parameters=[syntax.operand(each) for each in given if each != "..."],
        by_value=by_value,
        is_kernel="ptx_kernel" in words,
        is_internal=words[1] in ("internal", "private"),
        is_variadic="..." in given,
        lines=(line,),
        notes={},
    )


def _vscale(text: str) -> int:
    """2, unless a function rules that out."""
    least, most = map(int, found.groups()) if (found := re.search(r"vscale_range\((\d+),(\d+)\)", text)) else (1, 0)
    return 1 if most == 1 else max(least, 2)


def _with_fixed_vectors(text: str, vscale: int) -> str:
    return _SCALABLE.sub(lambda found: f"<{int(found[1]) * vscale} x ", text)

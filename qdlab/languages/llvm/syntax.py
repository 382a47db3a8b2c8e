"""Take apart one instruction, as LLVM prints it. Address spaces, attributes and metadata are left out."""

import functools
import re
from typing import Final, NamedTuple

NAME: Final = r'(?:[-\w.$]+|"[^"]*")'
SYMBOL: Final = re.compile(rf'(@{NAME})|"[^"]*"')
"""Group 1 is a global name. The other branch steps over strings."""
FLOATS: Final = {"half": 16, "float": 32, "double": 64}
FAST_MATH: Final = frozenset({"fast", "reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn"})
BINARY: Final = frozenset(
    {"add", "sub", "mul", "sdiv", "udiv", "srem", "urem", "shl", "lshr", "ashr", "and", "or", "xor"}
    | {"fadd", "fsub", "fmul", "fdiv", "frem"}
)
CASTS: Final = frozenset(
    {"trunc", "zext", "sext", "fptrunc", "fpext", "fptosi", "fptoui", "sitofp", "uitofp"}
    | {"bitcast", "ptrtoint", "inttoptr"}
)
_TYPE: Final = re.compile(rf"i\d+|void|ptr|half|bfloat|float|double|\w*fp\d+|label|metadata|token|%{NAME}|[\[{{<].*")
_VALUE: Final = re.compile(
    r'[-%@\d\[{<!]|c"|(?:true|false|null|undef|poison|zeroinitializer|splat|getelementptr|inttoptr|ptrtoint|bitcast'
    r"|add|sub|xor|trunc|blockaddress|dso_local_equivalent|no_cfi|none)(?:$|\()"
)
_ASIDE: Final = re.compile(
    r' syncscope\("[^"]*"\)|("[^"]*")| addrspace\(\d+\)|,? align \d+|,? ![\w.]+ !\d+| #\d+|\s*;.*'
)
_MARKS: Final = re.compile(r'"[^"]*"|[()\[\]{}<>, ]')
_NESTED: Final = re.compile(r'["(\[{<]')
_HEAD: Final = re.compile(rf"(?:(%{NAME}) = )?(?:(?:no|must)?tail )?(\w+) ?(.*)")
ASSEMBLY: Final = re.compile(r' asm (?:\w+ )*"([^"]*)", "([^"]*)"\((.*)\)')
"""Its template, its constraints and its arguments."""
_LABEL: Final = re.compile(rf"label (%{NAME})")
_ORDERING: Final = re.compile(r"(?: (?:unordered|monotonic|acquire|release|acq_rel|seq_cst))+$")


class Operand(NamedTuple):
    type: str
    value: str

    def __str__(self) -> str:
        return f"{self.type} {self.value}"


class Instruction(NamedTuple):
    line: int
    """Its place in the module's text, from 0."""
    text: str
    result: str
    opcode: str
    flags: tuple[str, ...]
    type: str
    """What a cast, load, call or phi gives, an alloca holds or a getelementptr indexes; else its first operand's."""
    operands: tuple[Operand, ...]
    callee: str = ""
    labels: tuple[str, ...] = ()
    alignment: int = 1
    ordering: str = ""
    """Of an atomic access; of a `cmpxchg`, that on success."""
    printed: str = ""
    """With all that `text` leaves out."""


def plain(line: str) -> str:
    text = _ASIDE.sub(lambda found: found[1] or "", line)
    return text.replace("addrspacecast ", "bitcast ").replace("ptrtoaddr ", "ptrtoint ").strip()


def split(text: str, separator: str = ",") -> list[str]:
    """Cut at the separators that are outside all brackets and strings."""
    if not _NESTED.search(text):
        return [part for each in text.split(separator) if (part := each.strip())]
    parts: list[str] = []
    depth = start = 0
    for mark in _MARKS.finditer(text):
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
        if mark[0] == separator and not depth:
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [part for each in (*parts, text[start:]) if (part := each.strip())]


def symbols(text: str) -> list[str]:
    return [name for name in SYMBOL.findall(text) if name] if "@" in text else []


def bare(name: str) -> str:
    return name[1:].strip('"')


def type_at(words: list[str]) -> int:
    return next((at for at, word in enumerate(words) if _TYPE.fullmatch(word)), len(words))


def operand(text: str) -> Operand:
    kind, *words = split(text, " ")
    start = next((at for at, word in enumerate(words) if _VALUE.match(word)), len(words))
    return Operand(kind, " ".join(words[start:]))


def call_parts(word: str) -> tuple[str, list[str]]:
    """The name and the arguments of `@f(a, b)`."""
    found = re.fullmatch(rf"([@%]{NAME})\((.*)\)", word)
    return (found[1], split(found[2])) if found else ("", [])


def instruction(line: int, printed: str) -> Instruction:
    return Instruction(line, *_unplaced(printed)[1:-1], printed)


@functools.lru_cache(maxsize=1 << 16)
def _unplaced(printed: str) -> Instruction:
    """Most lines are the same from step to step."""
    text = plain(printed)
    head = _HEAD.fullmatch(text)
    assert head
    result, opcode, words = head[1] or "", head[2], split(head[3], " ")
    start = type_at(words)
    rest = _ORDERING.sub("", " ".join(words[start:]))
    made = Instruction(0, text, result, opcode, tuple(words[:start]), words[start].rstrip(",") if rest else "", ())
    if opcode in ("load", "store", "atomicrmw", "cmpxchg"):
        alignment, ordering = re.search(r", align (\d+)", printed), _ORDERING.search(head[3])
        made = made._replace(alignment=int(alignment[1]) if alignment else 1)
        made = made._replace(ordering=ordering[0].split()[0] if ordering else "")
    if opcode in ("load", "alloca", "getelementptr"):  # a comma follows the type
        flags = split(split(head[3])[0], " ")
        others = tuple(map(operand, split(_ORDERING.sub("", head[3]))[1:]))
        return made._replace(flags=tuple(flags[:-1]), type=flags[-1], operands=others)
    if opcode in ("call", "invoke"):
        callee, arguments = next((parts for word in words[start:] if (parts := call_parts(word))[0]), call_parts(""))
        arguments = split(assembly[3]) if (assembly := ASSEMBLY.search(text)) else arguments
        labels = tuple(_LABEL.findall(rest)) if opcode == "invoke" else ()
        return made._replace(opcode="call", operands=tuple(map(operand, arguments)), callee=callee, labels=labels)
    if opcode in BINARY or opcode in ("icmp", "fcmp"):
        left, right = split(rest)
        return made._replace(operands=(operand(left), Operand(made.type, right)))
    if opcode in CASTS:
        return made._replace(type=words[-1], operands=(operand(" ".join(words[start:-2])),))
    if opcode == "phi":
        pairs = [split(pair[1:-1]) for pair in split(" ".join(words[start + 1 :]))]
        values = tuple(Operand(made.type, value) for value, _ in pairs)
        return made._replace(operands=values, labels=tuple(label for _, label in pairs))
    if opcode == "switch":
        cases = [Operand(made.type, value) for value in re.findall(r"i\d+ (\S+), label", words[-1])]
        return made._replace(operands=(operand(split(rest)[0]), *cases), labels=tuple(_LABEL.findall(rest)))
    parts = [operand(part) for part in split(rest)] if opcode != "landingpad" else []
    values = tuple(part for part in parts if part.type not in ("label", "void"))
    return made._replace(operands=values, labels=tuple(_LABEL.findall(rest)))

"""Read the text of Quadrants' IR printer (`transforms/ir_printer.cpp`) into the SSA model."""

import re
from functools import lru_cache
from typing import Final, NamedTuple

from qdlab.ir.identity import Draft
from qdlab.ir.model import DEF, NOWHERE, USE, Form, Role

_VALUE: Final = re.compile(r"\$(\d+)")
_VALUE_OR_STRING: Final = re.compile(r'"(?:[^"\\]|\\.)*"|\$(\d+)')
_RETURNED: Final = re.compile(r"(?<=[ ,]tmp)(\d+)")
_DEFINITION: Final = re.compile(f"(?:<.*?> )?\\${USE} (?:[=:] |(?=continue))")
# An assertion prints its id with no `$`, and its text unescaped, line breaks and all.
_ASSERTION: Final = re.compile(r'(\d+) : assert \$(\d+)(, ".*")((?:, \$\d+)*)$', re.DOTALL)
# The text may quote source that ends in a quotation mark, so it ends only where a statement or a position follows.
_LONG_ASSERTION: Final = re.compile(
    r'^ *\d+ : assert \$\d+, ".*?"(?:, \$\d+)*$(?=\n *(?:<|\$\d|\d+ : assert|\}|print |decorate |File "))',
    re.DOTALL | re.MULTILINE,
)
_PARTS: Final = re.compile(f"(?:<(.*?)> )?\\$?{DEF} (?:[=:] )?(.*)", re.DOTALL)

_KINDS: Final = re.compile(
    r"(?:reversed )?(for)\b|\[S\d+.*?\]\[\w+\]::(lookup)|(\[)|(?:reinterpret_)?(cast_\w+)"
    r"|(?:atomic )?(bit_struct_store)"
    r"|((?:local|global) (?:load|store)|(?:global|shift|thread local|block local|matrix of \w+) ptr|global tmp var"
    r"|(?:struct|mesh) for|while control|get root|get child|internal call|stack(?: [a-z]+)+|\w+)"
)
_ROLES: Final = {
    "const": Role.CONSTANT,
    "if": Role.BRANCH,
    "for": Role.LOOP,
    "struct for": Role.LOOP,
    "mesh for": Role.LOOP,
    "while": Role.LOOP,
    "while control": Role.BREAK,
    "break": Role.BREAK,
    "continue": Role.CONTINUE,
    "return": Role.RETURN,
    "local load": Role.READS,
    "global load": Role.READS,
    "local store": Role.WRITES,
    "global store": Role.WRITES,
    "bit_struct_store": Role.WRITES,
    "atomic": Role.READS | Role.WRITES,
    "global ptr": Role.POINTER,
    "matrix of global ptr": Role.POINTER,
    "get child": Role.POINTER,
    "global tmp var": Role.POINTER,
    "argaddr": Role.POINTER,
    "external_ptr": Role.POINTER,
    "shift ptr": Role.POINTER,
}
_STORAGE: Final = re.compile(r"(?:ptr \[|->)(S\d+)place|offset ?= ?(\d+) ?B|argaddr\[(\d+)")
_LEVEL: Final = re.compile(r"gdw_level=(\d+)")


class _Line(NamedTuple):
    form: Form
    name: str
    uses: tuple[str, ...]
    indent: int


@lru_cache(maxsize=1 << 14)
def parts_of(form: Form) -> tuple[str | None, str]:
    """A statement's printed type, if it has one, and what follows its name."""
    found = _PARTS.match(form.text)
    return (found[1], found[2]) if found else (None, form.text)


def one_line_assertions(text: str) -> str:
    return _LONG_ASSERTION.sub(lambda found: found[0].replace("\n", "\\n"), text) if " : assert " in text else text


class Reader:
    """Reads the snapshots of one kernel. Nearly every line repeats between them, and is taken apart once."""

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}
        self._forms: dict[str, Form] = {}

    def read(self, lines: list[str]) -> Draft:
        known = self._lines
        parsed = [known.get(line) or self._parse(line) for line in lines]
        forms = [line.form for line in parsed]
        names = [line.name for line in parsed]
        indents = [line.indent for line in parsed]
        position = dict(zip(names, range(len(names)), strict=True))
        lookup = position.__getitem__
        try:
            operands = [tuple(map(lookup, line.uses)) for line in parsed]
        except KeyError:
            operands = [tuple([position[use] for use in line.uses if use in position]) for line in parsed]
            for at, line in enumerate(parsed):
                if len(operands[at]) != len(line.uses):
                    forms[at] = self._dangling(line, position)
        return Draft(forms, names, operands, _parents(forms, indents), indents)

    def _parse(self, line: str) -> _Line:
        body = line.lstrip(" ")
        shape, numbers = _cut(body)
        name = ""
        if shape.startswith(DEF):
            name = numbers.pop(0)
        elif _DEFINITION.match(shape):
            name, shape = numbers.pop(0), shape.replace(USE, DEF, 1)
        form = self._forms.get(shape) or self._forms.setdefault(shape, _classify(shape))
        parsed = self._lines[line] = _Line(form, name, tuple(numbers), len(line) - len(body))
        return parsed

    def _dangling(self, line: _Line, position: dict[str, int]) -> Form:
        first, *rest = line.form.text.split(USE)
        shape = first + "".join(
            (USE if use in position else use) + text for use, text in zip(line.uses, rest, strict=True)
        )
        return self._forms.setdefault(shape, Form(shape, line.form.kind, line.form.role | Role.DANGLING))


def _cut(body: str) -> tuple[str, list[str]]:
    """Replace each name by a hole, and list the names."""
    if '"' in body:
        body = body.replace(DEF, "\\x01").replace(USE, "\\x02")
        if found := _ASSERTION.match(body):
            shape = f"{DEF} : assert ${USE}{found[3]}{_VALUE.sub('$' + USE, found[4])}"
            return shape, [found[1], found[2], *_VALUE.findall(found[4])]
        numbers = [number for number in _VALUE_OR_STRING.findall(body) if number]
        return _VALUE_OR_STRING.sub(lambda found: "$" + USE if found[1] else found[0], body), numbers
    pieces = _VALUE.split(body)
    shape, numbers = f"${USE}".join(pieces[::2]), pieces[1::2]
    if " : return tmp" in shape:
        return _RETURNED.sub(USE, shape), numbers + _RETURNED.findall(shape)
    return shape, numbers


def _classify(shape: str) -> Form:
    if shape in ("}", "kernel {", "body {"):
        return Form(shape, "end" if shape == "}" else shape[:-2], Role.DECOR)
    if shape == "} else {":
        return Form(shape, "else", Role.SECTION)
    if DEF not in shape and shape.endswith("logue {"):
        return Form(shape, shape[:-2].replace("_", " "), Role.SECTION)
    rest = parts_of.__wrapped__(Form(shape, ""))[1]
    found = _KINDS.match(rest)
    kind = found[found.lastindex or 0] if found else "unknown"
    kind = "matrix" if kind == "[" else kind
    role = _ROLES.get(kind, 0)
    if kind == "offloaded":
        role = Role.TASK | (Role.LOOP if "_for(" in rest else 0)
    memory: tuple[str, ...] = ()
    if role & (Role.POINTER | Role.TASK):
        storage = _STORAGE.findall(rest)
        memory = tuple(place or (f"tmp+{offset}" if offset else f"arg{arg}") for place, offset, arg in storage)
    level = _LEVEL.search(rest) if role & Role.TASK else None
    return Form(shape, kind, role, memory, int(level[1]) if level else -1)


def _parents(forms: list[Form], indents: list[int]) -> list[int]:
    """Nesting, from the indents. A task's `body {` and its other sections stand at the task's own indent."""
    parents: list[int] = []
    open_regions: list[tuple[int, int]] = []  # the indent and the parent of the lines around the current region
    indent, parent = -1, NOWHERE
    owner = opener = NOWHERE  # the latest statement at this indent, and the parent of whatever is indented next
    for at, (form, here) in enumerate(zip(forms, indents, strict=True)):
        if here != indent:
            if here > indent:
                open_regions.append((indent, parent))
                indent, parent, owner = here, opener, NOWHERE
            while here < indent and open_regions:
                inner = parent
                owner = parents[inner] if inner != NOWHERE and forms[inner].role & Role.SECTION else inner
                indent, parent = open_regions.pop()
        if form.role & (Role.DECOR | Role.SECTION):
            parents.append(owner)
            opener = at if form.role & Role.SECTION else owner
        else:
            parents.append(parent)
            owner = opener = at
    return parents

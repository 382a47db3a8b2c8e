"""Read the text of Quadrants' IR printer (`transforms/ir_printer.cpp`) into the SSA model."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, compress, count, pairwise
from operator import itemgetter, ne, not_
from typing import Final, cast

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


_Line = tuple[Form, str, tuple[str, ...], int]
"""Its form, its name, the names that it uses, and its indent."""


@lru_cache(maxsize=1 << 14)
def parts_of(form: Form) -> tuple[str | None, str]:
    """A statement's printed type, if it has one, and what follows its name."""
    found = _PARTS.match(form.text)
    return (found[1], found[2]) if found else (None, form.text)


def one_line_assertions(text: str) -> str:
    return _LONG_ASSERTION.sub(lambda found: found[0].replace("\n", "\\n"), text) if " : assert " in text else text


class _Operands(Sequence[tuple[int, ...]]):
    """A draft's operands, each worked out when it is asked for. After most passes, few are."""

    def __init__(self, uses: Sequence[tuple[str, ...]], position: dict[str, int]) -> None:
        self._uses, self._position = uses, position.__getitem__

    def __getitem__(self, at: int) -> tuple[int, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return tuple(map(self._position, self._uses[at]))

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return (tuple(map(self._position, uses)) for uses in self._uses)

    def __len__(self) -> int:
        return len(self._uses)


class Reader:
    """Reads the snapshots of one kernel. Nearly every line repeats between them, and is taken apart once."""

    def __init__(self) -> None:
        self.fresh: list[int] = []
        """The lines of the latest snapshot that the one before did not have."""
        self._lines: dict[str, _Line] = {}
        self._shapes: dict[str, tuple[Form, bool, int, int]] = {}
        self._forms: dict[str, Form] = {}

    def read(self, lines: list[str]) -> Draft:
        parsed = list(map(self._lines.get, lines))
        self.fresh = list(compress(count(), map(not_, parsed)))
        for at, line in zip(self.fresh, self._parse_all([lines[at] for at in self.fresh]), strict=True):
            parsed[at] = line
        whole = cast(list[_Line], parsed)
        self._lines = dict(zip(lines, whole, strict=True))
        forms, names, uses, indents = (list(map(itemgetter(column), whole)) for column in range(4))
        position = dict(zip(names, count()))
        operands: Sequence[tuple[int, ...]] = _Operands(uses, position)
        if not all(map(position.__contains__, chain.from_iterable(uses))):
            operands = [tuple([position[use] for use in each if use in position]) for each in uses]
            for at, each in enumerate(uses):
                if len(operands[at]) != len(each):
                    forms[at] = self._dangling(forms[at], each, position)
        return Draft(forms, names, operands, _parents(forms, indents), indents)

    def _parse_all(self, lines: list[str]) -> list[_Line]:
        """The names are cut out of all the lines at once. What is left of a line has nearly always been seen."""
        pieces = _VALUE.split("\n".join(lines))
        numbers, used = pieces[1::2], 0
        parsed: list[_Line] = []
        for line, shape in zip(lines, f"${USE}".join(pieces[::2]).split("\n"), strict=False):
            if (known := self._shapes.get(shape)) is None:
                parsed.append(self._parse(line))
                form, name, uses, indent = parsed[-1]
                used += len(_VALUE.findall(line))
                if '"' not in shape and " : return tmp" not in shape:
                    self._shapes[shape] = form, bool(name), bool(name) + len(uses), indent
                continue
            form, is_named, holes, indent = known
            name = numbers[used] if is_named else ""
            parsed.append((form, name, tuple(numbers[used + is_named : used + holes]), indent))
            used += holes
        return parsed

    def _parse(self, line: str) -> _Line:
        body = line.lstrip(" ")
        shape, numbers = _cut(body)
        name = ""
        if shape.startswith(DEF):
            name = numbers.pop(0)
        elif _DEFINITION.match(shape):
            name, shape = numbers.pop(0), shape.replace(USE, DEF, 1)
        form = self._forms.get(shape) or self._forms.setdefault(shape, _classify(shape))
        return form, name, tuple(numbers), len(line) - len(body)

    def _dangling(self, form: Form, uses: tuple[str, ...], position: dict[str, int]) -> Form:
        first, *rest = form.text.split(USE)
        shape = first + "".join((USE if use in position else use) + text for use, text in zip(uses, rest, strict=True))
        return self._forms.setdefault(shape, Form(shape, form.kind, form.role | Role.DANGLING))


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
    frames = {form for form in set(forms) if form.role & (Role.DECOR | Role.SECTION)}
    turns = compress(count(), map(bool.__or__, map(ne, indents, [-1, *indents]), map(frames.__contains__, forms)))
    for at, end in pairwise([*turns, len(forms)]):
        form, here = forms[at], indents[at]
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
        if end > at + 1:
            parents += [parent] * (end - at - 1)
            owner = opener = end - 1
    return parents

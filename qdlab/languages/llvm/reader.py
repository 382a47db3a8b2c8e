"""Read LLVM IR text into the SSA model."""

import re
from collections.abc import Iterable
from typing import Final, NamedTuple

from qdlab.ir.identity import MOST_REMEMBERED, Draft
from qdlab.ir.model import DEF, NOWHERE, USE, Form, Role
from qdlab.languages.llvm.syntax import NAME

_LOCAL: Final = re.compile(f"%({NAME})")
_RESULT: Final = re.compile(f"%({NAME}) = ")
_LABEL: Final = re.compile(f"({NAME}):")
_OPCODE: Final = re.compile(r"(?:(?:no|must)?tail )?(\w*)")
_ROLES: Final = {
    "br": Role.JUMP,
    "switch": Role.JUMP,
    "ret": Role.JUMP | Role.RETURN,
    "unreachable": Role.JUMP,
    "load": Role.READS,
    "store": Role.WRITES,
    "atomicrmw": Role.READS | Role.WRITES,
    "cmpxchg": Role.READS | Role.WRITES,
    "getelementptr": Role.POINTER,
}


class _Line(NamedTuple):
    name: str
    """What it defines."""
    pieces: list[str]
    """Its text, and between those pieces the local names that it uses."""
    kind: str
    role: int
    indent: int


class Reader:
    """Nearly every line repeats from step to step, so each is taken apart once."""

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}
        self._forms: dict[str, Form] = {}

    def adopt(self, forms: Iterable[Form]) -> None:
        """Use these for their texts, so that a step which was read elsewhere can be continued."""
        self._forms |= {form.text: form for form in forms}

    def read(self, text: str) -> Draft:
        """Function parameters and type names are not operations, so they stay in the text of their users."""
        if len(self._lines) > MOST_REMEMBERED:
            self._lines.clear()
        uses: list[tuple[int, ...]] = []
        draft = Draft([], [], uses, [], [])
        function, body = NOWHERE, list[_Line]()
        for at, raw in enumerate(text.rstrip("\n\0").split("\n")):
            if function == NOWHERE:
                self._add(draft, uses, [_outer(raw)], NOWHERE)
                function = at if draft.forms[-1].kind == "define" else NOWHERE
                continue
            body.append(self._lines.get(raw) or self._lines.setdefault(raw, _instruction(raw)))
            if raw == "}":
                self._add(draft, uses, body, function)
                function, body = NOWHERE, []
        self._add(draft, uses, body, function)
        return draft

    def _add(self, draft: Draft, uses: list[tuple[int, ...]], lines: list[_Line], parent: int) -> None:
        defined = {line.name: at for at, line in enumerate(lines, len(uses)) if line.name}
        for name, pieces, kind, role, indent in lines:
            shape, operands = pieces[0], list[int]()
            for at in range(1, len(pieces), 2):
                if pieces[at] in defined:
                    operands.append(defined[pieces[at]])
                    shape += f"%{USE}{pieces[at + 1]}"
                else:
                    shape += f"%{pieces[at]}{pieces[at + 1]}"
            draft.forms.append(self._forms.get(shape) or self._forms.setdefault(shape, Form(shape, kind, role)))
            draft.names.append(name)
            uses.append(tuple(operands))
            draft.parents.append(parent)
            draft.indents.append(indent)


def read(text: str) -> Draft:
    return Reader().read(text)


def _outer(raw: str) -> _Line:
    body = raw.lstrip(" ")
    if not body or body.startswith(";"):
        return _Line("", [body], "comment", Role.DECOR, len(raw) - len(body))
    return _Line("", [body], body.partition(" ")[0], 0, len(raw) - len(body))


def _instruction(raw: str) -> _Line:
    body = raw.lstrip(" ")
    indent = len(raw) - len(body)
    if not body or body == "}" or body.startswith(";"):
        return _Line("", [body], "end", Role.DECOR, indent)
    if label := _LABEL.match(body):
        return _Line(label[1], _LOCAL.split(DEF + body[label.end(1) :]), "label", Role.LABEL, indent)
    result = _RESULT.match(body)
    rest = body[result.end() :] if result else body
    pieces = _LOCAL.split(rest)
    if result:
        pieces[0] = f"%{DEF} = {pieces[0]}"
    opcode = _OPCODE.match(rest)
    kind = opcode[1] if opcode else ""
    return _Line(result[1] if result else "", pieces, kind, _ROLES.get(kind, 0), indent)

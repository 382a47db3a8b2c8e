"""Read LLVM IR text into the SSA model."""

import re
from typing import Final

from qdlab.ir.identity import Draft
from qdlab.ir.model import DEF, NOWHERE, USE, Form, Role

_NAME: Final = r'[-\w.$]+|"[^"]*"'
_LOCAL: Final = re.compile(f"%({_NAME})")
_RESULT: Final = re.compile(f"%({_NAME}) = ")
_LABEL: Final = re.compile(f"({_NAME}):")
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


def read(text: str) -> Draft:
    """Function parameters and type names are not operations, so they stay in the text of their users."""
    lines = text.rstrip("\n\0").split("\n")
    uses: list[tuple[int, ...]] = []
    draft = Draft([], [], uses, [], [])
    forms: dict[str, Form] = {}
    function = NOWHERE
    defined: dict[str, int] = {}
    for at, line in enumerate(lines):
        body = line.lstrip(" ")
        if function == NOWHERE and body.startswith("define "):
            defined = _definitions(lines, at)
        name, operands, shape, kind, role = _instruction(body, defined) if function != NOWHERE else _outer(body)
        draft.forms.append(forms.get(shape) or forms.setdefault(shape, Form(shape, kind, role)))
        draft.names.append(name)
        uses.append(operands)
        draft.parents.append(function)
        draft.indents.append(len(line) - len(body))
        if kind == "define":
            function = at
        elif line == "}":
            function = NOWHERE
    return draft


_Line = tuple[str, tuple[int, ...], str, str, int]


def _definitions(lines: list[str], start: int) -> dict[str, int]:
    defined: dict[str, int] = {}
    for at in range(start + 1, len(lines)):
        if lines[at] == "}":
            break
        if found := _RESULT.match(lines[at].lstrip(" ")) or _LABEL.match(lines[at]):
            defined[found[1]] = at
    return defined


def _outer(body: str) -> _Line:
    if not body or body.startswith(";"):
        return "", (), body, "comment", Role.DECOR
    return "", (), body, body.partition(" ")[0], 0


def _instruction(body: str, defined: dict[str, int]) -> _Line:
    if not body or body == "}" or body.startswith(";"):
        return "", (), body, "end", Role.DECOR
    if label := _LABEL.match(body):
        return label[1], (), DEF + body[label.end(1) :], "label", Role.LABEL
    result = _RESULT.match(body)
    rest = body[result.end() :] if result else body
    operands: list[int] = []

    def hole(use: re.Match[str]) -> str:
        if use[1] not in defined:
            return use[0]
        operands.append(defined[use[1]])
        return "%" + USE

    shape = (f"%{DEF} = " if result else "") + _LOCAL.sub(hole, rest)
    opcode = _OPCODE.match(rest)
    kind = opcode[1] if opcode else ""
    return result[1] if result else "", tuple(operands), shape, kind, _ROLES.get(kind, 0)

"""Read PTX, SASS or a CPU's assembly into the SSA model. Registers are not SSA, so only jumps have operands."""

import re
from typing import Final

from qdlab.ir.graph_control import ASSEMBLY
from qdlab.ir.identity import Draft
from qdlab.ir.model import DEF, NOWHERE, USE, Form, Role

_LABEL: Final = re.compile(r"([\w$.]+):(?!:)(?=\s*(?:(?://|#|; ).*)?$)")
_INSTRUCTION: Final = re.compile(r"(?:/\*\w+\*/)?\s*(@\S+)?\s*([A-Za-z]\w*)")
_PTX_FUNCTION: Final = re.compile(r"(?:\.(?:visible|weak) +)?\.(?:entry|func)\b")
_TARGET: Final = re.compile(r"([\w$.]+)\)? *;")
_BLOCK: Final = re.compile(r"(?<![\w.])(\.?LBB\w+)(?:\s|$)")
_ENDS: Final = frozenset({"ret", "exit", "trap", "RET", "EXIT", "retq", "ud2"})


def read(text: str, language: str) -> Draft:
    lines = text.rstrip("\n\0").split("\n")
    owners = _ptx_owners(lines) if language == "ptx" else _sass_owners(lines)
    labels = {
        (owner, found[1]): at
        for at, (line, owner) in enumerate(zip(lines, owners, strict=True))
        if owner != NOWHERE and (found := _LABEL.match(line))
    }
    uses: list[tuple[int, ...]] = []
    draft, forms, functions = Draft([], [], uses, owners, []), dict[tuple[str, str, int], Form](), set(owners)
    for at, line in enumerate(lines):
        shape, name, operands = line.lstrip(" "), "", tuple[int, ...]()
        kind, role = (ASSEMBLY, 0) if at in functions else ("directive", Role.DECOR * (owners[at] != NOWHERE))
        if owners[at] != NOWHERE and (label := _LABEL.match(line)):
            shape, name, kind, role = DEF + line[label.end(1) :], label[1], "label", Role.LABEL
        elif owners[at] != NOWHERE and (found := _INSTRUCTION.match(shape)):
            kind, role = found[2], (Role.JUMP | Role.RETURN) * (found[2] in _ENDS)
            if language == "asm":
                target = _BLOCK.search(shape)
            else:
                target = _TARGET.search(shape) if kind.lower() == "bra" else None
            if target and (owners[at], target[1]) in labels:
                is_conditional = "," in shape[: target.start()]
                if language == "asm":
                    is_conditional = not shape.startswith(("jmp ", "b "))
                shape, operands = (
                    shape[: target.start(1)] + USE + shape[target.end(1) :],
                    (labels[owners[at], target[1]],),
                )
                role = Role.JUMP | Role.BRANCH * is_conditional
            if role and found[1]:
                role |= Role.BRANCH
        key = shape, kind, role
        draft.forms.append(forms.get(key) or forms.setdefault(key, Form(*key)))
        draft.names.append(name)
        uses.append(operands)
        draft.indents.append(len(line) - len(line.lstrip(" ")))
    return draft


def _ptx_owners(lines: list[str]) -> list[int]:
    """For each line, the line that starts the function whose body holds it."""
    owners, head, function = list[int](), NOWHERE, NOWHERE
    for at, line in enumerate(lines):
        owners.append(function)
        if function == NOWHERE and _PTX_FUNCTION.match(line):
            head = at
        elif function == NOWHERE and line.startswith("{"):
            function = head
        elif line.startswith("}"):
            head = function = NOWHERE
    return owners


def _sass_owners(lines: list[str]) -> list[int]:
    owners, function = list[int](), NOWHERE
    for at, line in enumerate(lines):
        starts = not line.startswith((".", "LBB", "LCPI")) and _LABEL.match(line)
        function = function if line else NOWHERE
        owners.append(NOWHERE if starts else function)
        function = at if starts else function
    return owners

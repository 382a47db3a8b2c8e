"""Read MLIR, as its printer lays it out, into the SSA model. It needs to know no dialect, so anyone's will do."""

import re
from collections.abc import Iterable
from typing import Final, NamedTuple

from qdlab.ir.identity import MOST_REMEMBERED, Draft
from qdlab.ir.model import DEF, NOWHERE, USE, Form, Role
from qdlab.languages.mlir import source
from qdlab.languages.mlir.storage import Storage

_NAME: Final = re.compile(r'"(?:[^"\\]|\\.)*"|([%^][\w$.-]+)')
_KIND: Final = re.compile(r'(?:(%[^="]*) = )?"?([\w$.]+)')
_LINE: Final = re.compile(r'":(\d+):\d+')
_PLAIN_LOCATION: Final = re.compile(r'([^"]*?) loc\("[^"]*":(\d+):\d+\)')
_WITH_BUFFERS: Final = ("func.", "gpu.", "memref.", "tt.", "ttg.convert_layout", "scf.for")
_ROLES: Final = [
    (r".*\.constant", Role.CONSTANT),
    (r"(scf|affine)\.(for|forall|parallel|while)", Role.LOOP),
    (r"(scf|affine)\.if|scf\.index_switch", Role.BRANCH),
    (r"gpu\.(launch|func)|tt\.func", Role.TASK),
    (r"graph", Role.LABEL),  # as with basic blocks, a use may stand before its definition
    (r"(func\.|gpu\.|llvm\.|tt\.)?return", Role.RETURN),
    (r"(cf|llvm)\.(br|cond_br|switch)", Role.JUMP),
    (r"(memref|affine|vector)\.(vector_|masked)?load|vector\.transfer_read", Role.READS),
    (r"(memref|affine|vector)\.(vector_|masked)?store|vector\.transfer_write", Role.WRITES),
    (r"memref\.(generic_)?atomic_rmw|tt\.atomic_(rmw|cas)", Role.READS | Role.WRITES),
    (r"tt\.(load|descriptor_load)|ttg\.async_copy_global_to_local", Role.READS),
    (r"tt\.(store|descriptor_store)", Role.WRITES),
]


class _Line(NamedTuple):
    pieces: list[str]
    """The text around the names, which keeps their sigils."""
    names: list[str]
    kind: str
    role: int
    results: int
    """How many of the names, from the first, are the operation's results."""
    opens: bool
    buffers: str = ""
    """The whole text, if it may name or pass on a buffer."""


class Reader:
    """Nearly every line repeats from step to step, so each is taken apart once."""

    def __init__(self) -> None:
        self._unlocated: dict[str, tuple[str, int | None]] = {}
        self._lines: dict[str, _Line] = {}
        self._forms: dict[tuple[str, int, str | None], Form] = {}
        self._roles: dict[str, int] = {}

    def adopt(self, forms: Iterable[Form]) -> None:
        """Use these for their texts, so that a step which was read elsewhere can be continued."""
        self._forms |= {(form.text, form.role, form.memory[0] if form.memory else None): form for form in forms}

    def read(self, text: str) -> tuple[Draft, list[int | None]]:
        """The draft, and each of its lines' line in the user's source. `text` has its locations inline."""
        if len(self._unlocated) > MOST_REMEMBERED:
            self._unlocated.clear()
            self._lines.clear()
        uses: list[tuple[int, ...]] = []
        draft, origins = Draft([], [], uses, [], []), list[int | None]()
        lines: list[tuple[_Line, list[dict[str, int]], int]] = []
        scopes: list[dict[str, int]] = [{}]
        openers: list[tuple[int, int]] = []  # the operation, and the line that its current region hangs from
        for at, raw in enumerate(text.partition("\n{-#")[0].rstrip("\n").split("\n")):
            body, origin = self._unlocate(stripped := raw.lstrip(" "))
            line = self._lines.get(body) or self._lines.setdefault(body, self._take_apart(body))
            owner, parent = openers[-1] if openers else (NOWHERE, NOWHERE)
            closes = body.startswith("}") and bool(openers)
            if closes:
                openers.pop()
                scopes, parent = scopes[:-1], owner
                origins[owner] = origin = origin or origins[owner]
            inner = [*scopes, {}] if line.opens else scopes
            primary = self._define(line, at, scopes, inner)
            if line.opens:
                openers.append((owner if closes else at, at))
            lines.append((line, scopes := inner, primary))
            origins.append(origin)
            draft.parents.append(parent)
            draft.indents.append(len(raw) - len(stripped))
            draft.names.append(line.names[primary][1:] if primary >= 0 else "")
        storage = Storage()
        for at, (line, visible, primary) in enumerate(lines):
            if line.buffers:
                storage.note(line.kind, line.buffers, line.names, origins[at])
            form, operands = self._resolve(draft, line, visible, primary, storage)
            draft.forms.append(form)
            uses.append(operands)
            if origins[at] is None and draft.parents[at] != NOWHERE:
                origins[at] = origins[draft.parents[at]]
        return draft, origins

    def _unlocate(self, line: str) -> tuple[str, int | None]:
        if line not in self._unlocated:
            if (plain := _PLAIN_LOCATION.fullmatch(line)) and " loc(" not in plain[1]:
                self._unlocated[line] = plain[1], int(plain[2])
            else:
                spans, body = source.locations(line), line
                for start, stop in reversed(spans):
                    body = body[:start] + body[stop:]
                found = _LINE.search(line, *spans[-1]) if spans else None
                self._unlocated[line] = body.replace(DEF, "").replace(USE, ""), found and int(found[1])
        return self._unlocated[line]

    def _take_apart(self, body: str) -> _Line:
        pieces, names, end = list[str](), list[str](), 0
        code = body.partition("  // ")[0] if body.startswith("^") else body
        for found in _NAME.finditer(code):
            if found[1]:
                pieces.append(body[end : found.start() + 1])
                names.append(found[1])
                end = found.end()
        pieces.append(body[end:])
        opens, head = code.endswith("{"), _KIND.match(body)
        if body.startswith("}"):
            role = Role.SECTION if opens else 0 if "{" in body else Role.DECOR  # attributes may follow the brace
            return _Line(pieces, names, "section" if opens else "end", role, 0, opens)
        if body.startswith("^"):
            entry = body.startswith(("^bb0(", "^bb0:"))
            return _Line(pieces, names, "arguments" if entry else "label", 0 if entry else Role.LABEL, 0, False)
        if head is None:
            return _Line(pieces, names, "decor", 0 if names else Role.DECOR, 0, opens)
        kind = {"call": "func.call", "vector.print": "print", "dataflow.graph": "graph"}.get(head[2], head[2])
        buffers = body if not body[: head.start(2)].endswith('"') and kind.startswith(_WITH_BUFFERS) else ""
        if kind not in self._roles:
            self._roles[kind] = next((role for pattern, role in _ROLES if re.fullmatch(pattern, kind)), 0)
        return _Line(pieces, names, kind, self._roles[kind], (head[1] or "").count("%"), opens, buffers)

    @staticmethod
    def _define(line: _Line, at: int, outer: list[dict[str, int]], inner: list[dict[str, int]]) -> int:
        """Enter the one name that stands for this line, and give its place. Any others that it defines stay text."""
        if line.results or line.kind == "label":
            outer[-1][line.names[0]] = at
            return 0
        if line.kind == "arguments" and len(line.names) > 1:
            outer[-1][line.names[1]] = at
            return 1
        if line.role & Role.LOOP and line.names and not any(line.names[0] in scope for scope in outer):
            inner[-1][line.names[0]] = at
            return 0
        return -1

    def _resolve(
        self, draft: Draft, line: _Line, scopes: list[dict[str, int]], primary: int, storage: Storage
    ) -> tuple[Form, tuple[int, ...]]:
        text, operands = line.pieces[0], list[int]()
        for place, name in enumerate(line.names):
            hole = DEF if place == primary else name[1:]
            if place != primary and place >= line.results:
                for scope in reversed(scopes):
                    if name in scope:
                        operands.append(scope[name])
                        hole = USE
                        break
            text += hole + line.pieces[place + 1]
        role, memory, parent = line.role, None, draft.parents[len(draft.forms)]
        if role & (Role.READS | Role.WRITES):
            indexed = (name for name, after in zip(line.names, line.pieces[1:], strict=True) if after.startswith("["))
            pointers = iter(line.names[line.results :]) if line.kind.startswith("tt") else indexed
            memory = storage.key(next(pointers, ""))
            role *= memory is not None  # the model would look for the buffer in operand 0, where MLIR may not have it
        elif line.kind.endswith(".yield") and parent != NOWHERE and draft.forms[parent].role & Role.LOOP:
            role = Role.CONTINUE
        if (text, role, memory) not in self._forms:
            self._forms[text, role, memory] = Form(text, line.kind, role, (memory,) if memory else ())
        return self._forms[text, role, memory], tuple(operands)

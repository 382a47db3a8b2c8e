"""Work out, without running it, what the host has put in each global by the time of each launch.

The host code is interpreted with values that may be unknown. No side effect is performed: its result is unknown. A
function that branches on an unknown, or outlasts the budget, is abandoned, and all that the rest of it may write
becomes unknown too.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

import numpy as np

from qdlab.languages.llvm import library, scalars, syntax
from qdlab.languages.llvm.layout import NoLayout, bits
from qdlab.languages.llvm.module import Function, Module
from qdlab.languages.llvm.pointers import Pointers
from qdlab.languages.llvm.syntax import Instruction, Operand

LITERAL, CAST, COMPUTED = 1, 2, 3
BUDGET: Final = 200_000
"""Instructions."""
_DEEPEST: Final = 120
_WIDEST: Final = 16


@dataclass(eq=False)
class Storage:
    place: str
    size: int
    is_zero: bool
    """Whether the bytes in no cell are zero. If not, they are unknown."""
    cells: dict[int, "tuple[int, Known | None]"] = field(default_factory=dict[int, "tuple[int, Known | None]"])
    """By offset: a size and a value."""

    def forget(self) -> None:
        self.is_zero, self.cells = False, {}

    def _is_split(self, offset: int, size: int) -> bool:
        if offset in self.cells:
            return self.cells[offset][0] != size
        return any(
            at in self.cells and at + self.cells[at][0] > offset for at in range(offset - _WIDEST, offset + size)
        )

    def load(self, offset: int, size: int) -> "Known | None":
        if not 0 <= offset <= self.size - size or self._is_split(offset, size):
            return None
        return self.cells[offset][1] if offset in self.cells else Known(0, LITERAL) if self.is_zero else None

    def store(self, offset: int, size: int, value: "Known | None") -> None:
        if not 0 <= offset <= self.size - size or size > _WIDEST or self._is_split(offset, size):
            self.forget()
        else:
            self.cells[offset] = size, value


class Known(NamedTuple):
    word: int
    """The bits of a scalar, or the offset of a pointer."""
    rank: int
    """LITERAL, CAST or COMPUTED."""
    storage: Storage | None = None


class Constant(NamedTuple):
    text: str
    rank: int
    is_zero: bool


_Values = dict[str, Known | None]


class Startup:
    def __init__(self, module: Module, pointers: Pointers, wanted: Iterable[str]) -> None:
        self._module, self._pointers, self._layout, self._wanted = module, pointers, module.layout, set(wanted)
        self._steps = self._observed = self._effects = self._depth = 0
        self._globals: dict[str, Storage] = {}
        self._live: defaultdict[str, list[Storage]] = defaultdict(list)
        self._seen: dict[str, Constant | None] = {}
        self._launched: set[str] = set()
        self._uses = {kernel: module.closure([kernel]) & self._wanted for kernel in module.kernels}
        self._unmet = {each.instruction.line for name in self._wanted for each in pointers.writes[name]}
        self._rests: dict[tuple[str, str, int], tuple[set[str], set[str]]] = {}

    def constants(self, functions: Sequence[str]) -> dict[str, Constant]:
        """The globals that hold one known value at every launch that uses them, if the host runs these functions."""
        try:
            with np.errstate(all="ignore"):
                for name in functions:
                    self._run(self._module.defined[name], [])
                for kernel in self._uses.keys() - self._launched:
                    self._observe(kernel)
        except NoLayout:
            return {}
        return {name: value for name, value in self._seen.items() if value and name not in self._pointers.escaped}

    def _observe(self, kernel: str) -> None:
        for name in self._uses[kernel]:
            if name not in self._seen or self._seen[name]:
                now = self._constant(self._global(name), 0, self._module.globals[name].type)
                self._seen[name] = now if self._seen.get(name, now) == now else None

    def _constant(self, storage: Storage, offset: int, kind: str) -> Constant | None:
        self._observed += 1
        if self._observed > BUDGET:
            return None
        if scalars.is_scalar(kind) or kind == "ptr":
            value = storage.load(offset, self._layout.stored_size(kind))
            if value is None or value.storage or (kind == "ptr" and value.word):
                return None
            return Constant("null" if kind == "ptr" else scalars.spelled(kind, value.word), value.rank, not value.word)
        if bits(kind) or kind.endswith(" x i1>"):
            return None
        parts: list[tuple[str, Constant]] = []
        for at, member in self._layout.members(kind):
            if (part := self._constant(storage, offset + at, member)) is None:
                return None
            parts.append((member, part))
        shape = self._layout.resolved(kind)
        opening, closing = ("<{", "}>") if shape.startswith("<{") else (shape[0], shape[-1])
        text = opening + ", ".join(f"{member} {part.text}" for member, part in parts) + closing
        rank = max((part.rank for _, part in parts), default=LITERAL)
        return Constant(text, rank, all(part.is_zero for _, part in parts))

    def _new(self, place: str, size: int, *, is_zero: bool) -> Storage:
        self._live[place].append(made := Storage(place, size, is_zero))
        return made

    def _global(self, name: str) -> Storage:
        if name not in self._globals:
            each = self._module.globals[name]
            size = 0 if each.initial is None else self._layout.size(each.type)
            self._globals[name] = self._new(name, size, is_zero=each.initial is not None)
            self._fill(self._globals[name], 0, Operand(each.type, each.initial or "zeroinitializer"))
        return self._globals[name]

    def _fill(self, storage: Storage, offset: int, given: Operand) -> None:
        kind, text = given
        if text == "zeroinitializer" or (bits(kind) and scalars.literal(kind, text) == 0):
            return
        if bits(kind):
            value = scalars.literal(kind, text)
            storage.store(offset, self._layout.stored_size(kind), None if value is None else Known(value, LITERAL))
        elif text[0] in "[{<" and not kind.endswith(" x i1>"):
            parts = syntax.split(text[2:-2] if text.startswith("<{") else text[1:-1])
            for (at, _), part in zip(self._layout.members(kind), parts, strict=False):
                self._fill(storage, offset + at, syntax.operand(part))
        else:
            storage.is_zero = False

    def _value(self, given: Operand, values: _Values) -> Known | None:
        kind, text = given
        if text[:1] == "%":
            return values.get(text)
        if text in self._module.globals:
            return Known(0, COMPUTED, self._global(text))
        if text.startswith("getelementptr"):
            each = syntax.instruction(0, text.replace("(", "", 1)[:-1])
            return self._address(each, [self._value(one, values) for one in each.operands])
        word = scalars.literal(kind, text) if bits(kind) else None
        return None if word is None else Known(word, LITERAL)

    def _address(self, each: Instruction, given: list[Known | None]) -> Known | None:
        base, *indices = given
        if base is None or base.storage is None:
            return None
        offset, kind = base.word, f"[0 x {each.type}]"
        for index, operand in zip(indices, each.operands[1:], strict=True):
            if index is None:
                return None
            step, kind = self._layout.member(kind, scalars.signed(index.word, bits(operand.type)))
            offset += step
        return base._replace(word=offset)

    def _forget(self, places: Iterable[str]) -> None:
        for place in places:
            if place in self._module.globals and not self._module.globals[place].is_constant:
                self._global(place).forget()
            elif place not in self._module.globals:
                for storage in self._live.get(place, ()):
                    storage.forget()
                self._steps += len(self._live.get(place, ()))

    def _rest(self, function: Function, label: str, start: int) -> tuple[set[str], set[str]]:
        """The places that may be written from this point on, and the kernels that may be launched."""
        if (key := (function.name, label, start)) not in self._rests:
            places, kernels, seen = set[str](), set[str](), set[tuple[str, str]]()
            waiting = [(function, function.blocks[label][start:])]
            while waiting:
                owner, block = waiting.pop()
                for each in block:
                    places |= self._pointers.written_at.get(each.line, set())
                    kernels.update([kernel] if (kernel := self._module.launched_by(each)) else [])
                    onward = [(owner, target) for target in each.labels if each.opcode != "phi"]
                    for name in self._pointers.callees(each) if each.opcode == "call" else ():
                        onward.append((callee := self._module.defined[name], next(iter(callee.blocks))))
                        kernels.update([name] if callee.is_kernel else [])
                    waiting += [(to, to.blocks[at]) for to, at in onward if (to.name, at) not in seen]
                    seen.update((to.name, at) for to, at in onward)
            self._rests[key] = places, kernels
        return self._rests[key]

    def _abandon(self, function: Function, label: str = "", start: int = 0) -> None:
        places, kernels = self._rest(function, label or next(iter(function.blocks)), start)
        self._effects += 1
        self._forget(places | self._pointers.escaped)
        for kernel in kernels:
            self._observe(kernel)

    def _run(self, function: Function, arguments: list[Known | None]) -> Known | None:
        if self._depth >= _DEEPEST or self._steps > 2 * BUDGET or function.by_value:
            return self._abandon(function)
        self._depth += 1
        effects = self._effects
        result = self._walk(function, dict(zip((each.value for each in function.parameters), arguments, strict=False)))
        self._depth -= 1
        return result and result._replace(rank=COMPUTED) if effects == self._effects else None

    def _walk(self, function: Function, values: _Values) -> Known | None:
        label, previous, visited = next(iter(function.blocks)), "", set[str]()
        while True:
            block = function.blocks[label]
            if label in visited and (self._steps > BUDGET or self._is_idle(function, label)):
                return self._abandon(function, label)
            visited.add(label)
            self._steps += len(block)
            phis = [each for each in block if each.opcode == "phi"]
            chosen = [self._value(each.operands[each.labels.index(previous)], values) for each in phis]
            values.update(
                (each.result, one and one._replace(rank=COMPUTED)) for each, one in zip(phis, chosen, strict=True)
            )
            for each in block[len(phis) : -1]:
                values[each.result] = self._step(function, each, [self._value(one, values) for one in each.operands])
            last = block[-1]
            given = [self._value(one, values) for one in last.operands]
            if last.opcode == "ret":
                return given[0] if given else None
            if last.opcode not in ("br", "switch") or None in given:
                return self._abandon(function, label, len(block) - 1)
            words = [one.word for one in given if one]
            taken = words[1:].index(words[0]) + 1 if words[:1] and words[0] in words[1:] else 0
            previous, label = label, last.labels[1 - words[0] if last.opcode == "br" and words else taken]

    def _is_idle(self, function: Function, label: str) -> bool:
        """Whether a loop is the program's own work, which comes after all that sets the globals."""
        gives_nothing = function.result == "void" or self._depth == 1
        return gives_nothing and not self._unmet and self._wanted.isdisjoint(self._rest(function, label, 0)[0])

    def _step(self, function: Function, each: Instruction, given: list[Known | None]) -> Known | None:
        self._unmet.discard(each.line)
        first = given[0] if given else None
        if each.opcode == "call":
            return self._call(function, each, given)
        if each.opcode == "alloca":
            size = self._layout.size(each.type) * (first.word if first else not given)
            return Known(0, COMPUTED, self._new(function.name + each.result, size, is_zero=False))
        if each.opcode == "getelementptr":
            return self._address(each, given)
        if each.opcode == "load":
            is_plain = bits(each.type) and "volatile" not in each.flags
            found = (
                first.storage.load(first.word, -(-bits(each.type) // 8))
                if is_plain and first and first.storage
                else None
            )
            return (
                found
                if found and bool(found.storage) <= (each.type == "ptr") and not found.word >> bits(each.type)
                else None
            )
        if each.opcode == "store" and (target := given[1]) and target.storage:
            size = self._layout.stored_size(each.type)
            is_again = target.storage.place in self._wanted and target.word in target.storage.cells
            return target.storage.store(
                target.word, size, first._replace(rank=COMPUTED) if first and is_again else first
            )
        if each.opcode == "select":
            picked = given[2 - first.word] if first else None
            return picked and picked._replace(rank=COMPUTED)
        self._forget(self._pointers.written_at.get(each.line, ()))
        return self._scalar(each, given)

    def _scalar(self, each: Instruction, given: list[Known | None]) -> Known | None:
        known = [one for one in given if one and not one.storage]
        word = scalars.compute(each, [one.word for one in known]) if known and len(known) == len(given) else None
        return (
            None if word is None else Known(word, max(known[0].rank, CAST) if each.opcode in syntax.CASTS else COMPUTED)
        )

    def _call(self, function: Function, each: Instruction, given: list[Known | None]) -> Known | None:
        callee, known = each.callee, [one for one in given if one]
        if kernel := self._module.launched_by(each):
            self._launched.add(kernel)
            self._observe(kernel)
        elif callee in self._module.defined:
            return self._run(self._module.defined[callee], given)
        elif library.HINT.fullmatch(callee) or callee == "@free":
            return None
        elif callee in library.ALLOCATORS and len(known) == len(given):
            return self._allocate(function.name + each.result, callee, known)
        elif len(known) == len(given) > 2 and self._moves(callee, *known[:3]):
            return None
        elif library.math_name(callee) or (callee.startswith("@llvm.") and "ptr" not in each.text):
            return self._scalar(each, given)
        for name in self._pointers.callees(each):
            self._abandon(self._module.defined[name])
            if name in self._uses:
                self._observe(name)
        self._effects += 1
        self._forget(self._pointers.written_at.get(each.line, set()) | self._pointers.escaped)
        return None

    def _allocate(self, place: str, callee: str, given: list[Known]) -> Known:
        size = given[-1].word * (given[0].word if callee == "@calloc" else 1)
        made = self._new(place, size, is_zero=callee == "@calloc")
        if old := given[0].storage:
            made.cells, old.cells = old.cells, {}
        return Known(0, COMPUTED, made)

    def _moves(self, callee: str, target: Known, source: Known, count: Known) -> bool:
        """Follow a memset or a memcpy of a whole object."""
        to, origin = target.storage, source.storage
        if to is None or target.word or source.word or count.word != to.size:
            return False
        if library.FILL.fullmatch(callee):
            to.is_zero, to.cells = True, {}
        elif library.COPY.fullmatch(callee) and origin and origin.size == to.size:
            to.is_zero, to.cells = origin.is_zero, dict(origin.cells)
        else:
            return False
        return True

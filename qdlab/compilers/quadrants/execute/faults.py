"""Say what a run ran into, in the user's own names, indices and lines."""

import ast
from collections.abc import Sequence
from typing import Final

from qdlab.compilers.quadrants.contents import field_of
from qdlab.compilers.quadrants.execute.arena import Arena
from qdlab.compilers.quadrants.recording import Recording
from qdlab.errors import CannotRun
from qdlab.execute.protocol import Fault
from qdlab.ir.model import USE, Op, Role, at_line, memory_of
from qdlab.languages.quadrants.lower.control import Unsupported
from qdlab.languages.quadrants.lower.runtime import Trap
from qdlab.languages.quadrants.reader import parts_of
from qdlab.run.cpu import layout, threads, traps
from qdlab.run.cpu.layout import Access, Stop, Word
from qdlab.run.cpu.sites import NOWHERE, Origin, Site
from qdlab.trace import Step

_POISONS: Final = {
    "cast_value": "casts a float to an integer type that cannot hold it",
    **dict.fromkeys(("global store", "bit_struct_store", "atomic"), "stores a value that its type cannot hold"),
    "call": "calls a function that computes an undefined value",
    "pow": "raises an integer to a negative power",
}
_OUTSIDE: Final = {
    "call": "calls a function that accesses memory out of bounds",
    "internal call": "adds more triplets to a sparse matrix builder than its `max_num_triplets`",
}
_ATOMICS: Final[dict[type[ast.operator], tuple[str, str]]] = {
    ast.Add: ("+=", "qd.atomic_add"),
    ast.Sub: ("-=", "qd.atomic_sub"),
    ast.BitAnd: ("&=", "qd.atomic_and"),
    ast.BitOr: ("|=", "qd.atomic_or"),
    ast.BitXor: ("^=", "qd.atomic_xor"),
}
_PLAIN: Final = {
    Trap.DIVISION_BY_ZERO: "divides an integer by zero",
    Trap.DIVISION_OVERFLOW: "divides the most negative integer by -1",
}


class Faults:
    """For one step."""

    def __init__(self, recording: Recording, step: Step) -> None:
        self._recording = recording
        self._ops = {op.id: op for op in step.ops}

    def at(self, identity: int) -> str:
        return at_line(self._ops[identity].where if identity in self._ops else None, self._recording.main)

    def unsupported(self, error: Unsupported) -> CannotRun:
        text = parts_of(error.op.form)[1].replace(USE, "…").removesuffix(" {").strip()
        return error.kind(f"the statement `{text[:60]}`{self.at(error.op.id)} cannot be run: {error}")

    def poison(self, identity: int) -> Fault:
        kind = self._ops[identity].form.kind
        usual = (
            "shifts by an amount outside the width of the type" if kind.startswith("bit_s") else _POISONS["cast_value"]
        )
        return Fault("undefined", _POISONS.get(kind, usual) + self.at(identity), (identity,))

    def undefined(self, origin: Origin) -> Fault:
        op = self._ops[origin.site]
        unwritten = "reads shared memory{at} that was never written"
        text = threads.ABSENT_LANE if op.form.kind == "internal call" else unwritten
        site = traps.undefined(Site(NOWHERE, text=text), origin)
        return Fault("undefined", traps.placed(site.text, self.at(op.id), ""), (op.id,))

    def _among_threads(self, arena: Arena) -> Fault:
        machine, sites = arena.machine, [arena.machine[Word.SITE]]
        if arena.stop in (Stop.BAD_READ, Stop.BAD_WRITE, Stop.MISALIGNED):
            text = f"{_access(self._ops[sites[0]])} outside its block-local storage{{at}}"
        else:
            text = traps.reason_for(arena.stop)[1].replace("{0}", str(machine[Word.FIRST_DETAIL]))
        sites += [machine[Word.SECOND_DETAIL]] * ("{other}" in text)
        message = traps.placed(traps.with_thread(machine, text), self.at(sites[0]), self.at(sites[-1]))
        return Fault("undefined", message, tuple(sites))

    def overlap(self, identity: int) -> Fault:
        name = self.storage(self._ops[identity])
        message = f"reads and writes {name} in different parallel iterations{self.at(identity)}"
        return Fault("race", message, (identity,))

    def trapped(self, arena: Arena) -> Fault:
        """The indices are there only if the run watched the failing operation."""
        identity = arena.machine[Word.SITE]
        at, stop = self.at(identity), arena.stop
        if stop in traps.LIMITS:
            raise CannotRun(traps.LIMITS[stop].replace("{at}", at))
        if stop not in (Stop.AT_SITE, Stop.ENDLESS, Stop.RACE):
            return self._among_threads(arena)
        trap = Trap(arena.machine[Word.FIRST_DETAIL]) if stop == Stop.AT_SITE else None
        if trap == Trap.NO_ROOM:
            appends = self._ops[identity].form.kind == "allocate"
            raise CannotRun(
                f"it appends past a list's declared size{at}" if appends else "its autodiff stacks are too large"
            )
        if stop == Stop.ENDLESS and identity in self._ops and self._ops[identity].form.kind == "call":
            return Fault("endless", f"never returns from the call{at}", (identity,))
        if stop == Stop.ENDLESS:
            ops = (identity,) if identity in self._ops else ()
            return Fault("endless", f"never ends the loop{at}" if ops else "never ends a `graph.do_while` loop", ops)
        if trap == Trap.ASSERTION:
            return Fault("assertion", f"fails the assertion{at}", (identity,))
        if trap and trap in _PLAIN:
            return Fault("undefined", _PLAIN[trap] + at, (identity,))
        op = self._ops[identity]
        if trap == Trap.OUT_OF_BOUNDS and op.form.kind in _OUTSIDE:
            return Fault("undefined", _OUTSIDE[op.form.kind] + at, (identity,))
        words = [arena.slot("witness", word + 1) for word in range(2 * arena.slot("witness", 0))]
        element, shape = self._element(op, words[::2], words[1::2])
        if trap == Trap.OUT_OF_BOUNDS:
            who = traps.with_thread(arena.machine, "{at}").removeprefix("{at}")
            return Fault("undefined", f"{_access(op)} {element}{at}{who}, {shape}", (identity,))
        earlier, later = (traps.Party.at(arena.machine, place) for place in (layout.EARLIER, layout.LATER))
        if earlier is None or later is None:
            return Fault(
                "race", f"has a data race: it {_access(op)} {element}{at}, as another iteration does", (identity,)
            )
        first, second = earlier.indices[0], later.indices[0]
        if later.thread >= 0:
            names = traps.names(earlier, later)
        elif (begin := self._first_index(op)) is None:
            names = f"iteration {first} of the parallel loop (counted from 0)", f"iteration {second}"
        else:
            names = f"iteration {begin + first} of the parallel loop", f"iteration {begin + second}"
        text = traps.race_between(names[0], earlier, element, names[1], later)
        message = traps.placed(text, at, self.at(earlier.site))
        advice = self._make_atomic(op) if earlier.writes else ""
        return Fault("race", message, tuple(dict.fromkeys((identity, earlier.site))), advice)

    def _make_atomic(self, access: Op) -> str:
        """Advice for a race on the target of `+=` or its like, in a release that makes a load and a store of it."""
        stores = (op for op in self._ops.values() if op.form.kind in ("global store", "local store"))
        if not access.where or all((op.where, op.operands[0]) != (access.where, access.operands[0]) for op in stores):
            return ""
        for operator in self._recording.sources.updates_at(access.where):
            if operator in _ATOMICS:
                spelling, call = _ATOMICS[operator]
                return f"`{spelling}` is not atomic in this release of Quadrants, as it was up to 1.4.0: use `{call}`."
        return ""

    def _first_index(self, op: Op) -> int | None:
        """The first index of the parallel loop around an operation, if it is a range with a constant start."""
        while op.parent in self._ops:
            op = self._ops[op.parent]
        start = self._ops.get(op.operands[0]) if op.form.kind == "for" and op.operands else None
        while start and start.form.kind == "cast_value":
            start = self._ops[start.operands[0]]
        word = parts_of(start.form)[1].removeprefix("const ") if start and start.form.kind == "const" else ""
        return int(word) if word.lstrip("-").isdecimal() else None

    def _origin(self, access: Op) -> Op:
        """Its pointer, before any shift."""
        pointer = self._ops[access.operands[0]] if access.operands else access
        while pointer.form.kind == "shift ptr":
            pointer = self._ops[pointer.operands[0]]
        return pointer

    def storage(self, op: Op) -> str:
        name = self._recording.kernel.aliases.get(memory := memory_of(op, self._ops) or "")
        if name or memory.startswith("S"):
            return f"`{name or memory}`"
        if op.form.kind == "call":
            return "the memory of a `qd.real_func`"
        if op.operands and "alloca(shared)" in self._origin(op).form.text:
            return "the shared array"
        is_access = op.form.role & (Role.READS | Role.WRITES) and op.form.kind != "bit_struct_store"
        return "a variable" if is_access else "a field"

    def _element(self, op: Op, indices: Sequence[int], limits: Sequence[int]) -> tuple[str, str]:
        """The element, and a phrase that says what it is outside of."""
        name, memory = self.storage(op), memory_of(op, self._ops) or ""
        if not indices or self._origin(op).form.kind in ("get child", "lookup"):  # these indices are not the user's
            return name, "out of bounds"
        origin: Sequence[int] = ()
        if memory.startswith("S"):
            compiling = self._recording.compiling
            node = compiling.nodes[int(memory[1:])]
            stored = field_of(compiling, node.id).axes or range(len(node.extents))
            order = [*sorted(range(len(stored)), key=stored.__getitem__), *range(len(stored), len(indices))]
            origin = [*node.origin, *[0] * len(indices)]
            indices, limits = [indices[at] + origin[at] for at in order], [limits[at] for at in order]
            origin = [origin[at] for at in order[: len(stored)]]
        shape = f"outside its shape {tuple(limits)}" + (f" with offset {tuple(origin)}" if any(origin) else "")
        index = ", ".join(map(str, indices))
        return f"{name[:-1]}[{index}]`" if name[0] == "`" else f"element {index} of {name}", shape


def _access(op: Op) -> str:
    if op.form.kind == "atomic":
        return traps.VERBS[Access.ATOMIC_WRITE]
    return "writes" if op.form.role & Role.WRITES else "reads" if op.form.role & Role.READS else "reaches for"

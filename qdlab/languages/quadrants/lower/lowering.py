"""Lower a whole step to an LLVM module: its tasks, the `graph.do_while` loops around them, and an entry point."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Final, Protocol

from qdlab.errors import CannotRun
from qdlab.ir.model import NOWHERE, Form, Op, Role
from qdlab.languages.quadrants.comparands import Comparands
from qdlab.languages.quadrants.lower import (
    arithmetic,
    calls,
    checkpoints,
    control,
    duals,
    internals,
    journaling,
    quantized,
    runtime,
    storage,
    trees,
)
from qdlab.languages.quadrants.lower.function import Function, Loop, Mode, Setting
from qdlab.run.cpu import layout
from qdlab.trace import Step

_PLAIN_MEANINGS: Final = calls.extended(
    arithmetic.MEANINGS | storage.MEANINGS | trees.MEANINGS | control.MEANINGS | internals.MEANINGS
)
_MEANINGS: Final = quantized.extended(_PLAIN_MEANINGS)
_DUAL_MEANINGS: Final = quantized.extended(duals.extended(_PLAIN_MEANINGS))
_ANCHORED: Final = Role.LOOP | Role.BRANCH | Role.READS | Role.WRITES | Role.RETURN
_EFFECTS: Final = (
    "alloca",
    "call",
    "internal call",
    "rand",
    "print",
    "assert",
    "activate",
    "deactivate",
    "allocate",
    "is_active",
    "length",
)
HOST_LOOP: Final = -2
"""What a run names as the operation if a `graph.do_while` loop never ends."""


class Steps(Protocol):
    """A kernel's steps, with what its front end said about their operations."""

    @property
    def steps(self) -> Sequence[Step]: ...

    @property
    def serial_loops(self) -> Collection[int]: ...

    def level_written_at(self, op: int) -> int | None: ...


def outermost(ops: Iterable[Op]) -> list[Op]:
    return [op for op in ops if op.parent == NOWHERE and not op.form.role & Role.DECOR]


def levels(steps: Steps, outer_level: int, step: Step) -> dict[int, int]:
    """The host loop of each outermost statement whose place in one matters. Arithmetic is the same wherever it is."""
    found: dict[int, int] = {}
    for op in outermost(step.ops):
        if op.form.role & Role.TASK:
            found[op.id] = max(op.form.level, outer_level)
        elif op.form.role & _ANCHORED or op.form.kind in _EFFECTS:
            level = steps.level_written_at(op.id)
            found |= {} if level is None else {op.id: level}
    return found


class Lowering:
    """Lowers the steps of one kernel. A task that a pass left alone is compiled once."""

    def __init__(self, setting: Setting, steps: Steps, typed: Step) -> None:
        self._setting, self._steps = setting, steps
        self._comparands = Comparands(steps.steps)
        first = Function(setting, Mode(), typed.ops, _MEANINGS)
        setting.written.update(
            op.id for op in first.ops.values() if op.form.kind == "global ptr" and first.is_written(op.id)
        )
        loops = [op.form.text for op in typed.ops if op.form.kind == "struct for" and "quant_array" in op.form.text]
        setting.by_words.update(trees.node_named(first, text).id for text in loops if "(bit_vectorized)" in text)
        if any(
            trees.node_named(first, text).id in setting.by_words for text in loops if "(bit_vectorized)" not in text
        ):
            raise CannotRun("only some of its loops over one field are bit-vectorized")
        self._checkpoints = checkpoints.assign(setting.compiling, typed, steps.steps)
        self._tasks: dict[tuple[Mode, tuple[tuple[int, Form, tuple[int, ...], int], ...]], str] = {}

    def module(self, step: Step, mode: Mode, load: Callable[[str, str], None]) -> str:
        """Have the step's module loaded, and give the name of its entry point."""
        ops, name = self._comparands.restored(step), f"step{next(self._setting.symbols)}"
        statements = outermost(ops)
        placed = levels(self._steps, self._setting.compiling.outer_level, step)
        texts = [runtime.declarations()]
        known = dict(self._tasks)
        if any(op.form.role & Role.TASK for op in statements):
            body = self._function(mode, ())
            names: dict[int, str] = {}
            starts = [at for at, op in enumerate(ops) if op.parent == NOWHERE and op.form.role & Role.TASK]
            for start, end in itertools.pairwise([*starts, len(ops) - 1]):
                key = mode, tuple([op[:4] for op in ops[start:end]])
                if key in self._tasks:
                    texts.append(f"declare void @{known[key]}(ptr)\n")
                else:
                    task = self._function(mode, ops[start:end])
                    control.lower(task, ops[start])
                    known[key] = f"{name}.task{len(names)}"
                    texts.append(task.text(known[key]))
                names[ops[start].id] = known[key]
            # Garbage collection does not print its level, and does nothing here.
            statements = [op for op in statements if "garbage collect" not in op.form.text]
            self._in_host_loops(body, statements, placed, lambda op: body.do(f"call void @{names[op.id]}(ptr %arena)"))
        else:
            body = self._function(mode, ops)
            if mode.dual in ("reverse", "undone"):
                # Undo `reverse_segments`, which allows only loops and their bounds, or no loop.
                loops = [op for op in statements if op.form.kind in ("for", "struct for")]
                statements = [op for op in statements if op not in loops] + loops[::-1]
            self._in_host_loops(body, statements, placed, lambda op: control.lower(body, op))
        entry = self._function(mode, ())
        arena = entry.at(str(self._setting.arena_start - layout.HEAP))
        for callee in ("quadrants.start", f"{name}.body", "quadrants.finish"):
            entry.do(f"call void @{callee}(ptr {arena})")
        load(name, "".join([*texts, body.text(f"{name}.body"), entry.text(name)]))
        self._tasks = known
        return name

    def _function(self, mode: Mode, ops: Sequence[Op]) -> Function:
        f = Function(self._setting, mode, ops, _DUAL_MEANINGS if mode.dual else _MEANINGS)
        f.serial_loops = frozenset(self._steps.serial_loops)
        return f

    def _in_host_loops(
        self, f: Function, statements: Sequence[Op], placed: Mapping[int, int], lower: Callable[[Op], None]
    ) -> None:
        loops = self._setting.compiling.loops
        opened: list[tuple[int, Loop, ExitStack]] = []
        seen: set[int] = set()
        gates = checkpoints.Gates(f, self._checkpoints, statements)

        def move_to(level: int) -> None:
            wanted: list[int] = []
            while level >= 0:
                wanted.insert(0, level)
                level = loops[level][1]
            while [each for each, _, _ in opened] != wanted[: len(opened)]:
                ending, loop, scope = opened.pop()
                f.leave_unless(f.both(gates.may_repeat(), checkpoints.is_raised(f, loops[ending][0])), loop.out)
                scope.close()
            for each in wanted[len(opened) :]:
                if each in seen:
                    raise CannotRun("the statements of a `graph.do_while` loop do not stand together")
                seen.add(each)
                scope = ExitStack()
                opened.append((each, scope.enter_context(control.repeating(f, HOST_LOOP)), scope))
                control.tick(f, opened[-1][1])
                journaling.turn(f, journaling.host_line(each), [])

        for op in statements:
            if op.id in placed:
                move_to(placed[op.id])
            gates.lower(op, lower)
        move_to(-1)

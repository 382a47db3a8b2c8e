"""Walk back from a value that differs between two runs, to the first operation behind it that does.

The walk holds one execution in each run, and their values differ. It moves to the earliest pair of their sources
whose values differ too: operands, the stores that a load reads, what a region yields, and the branches that chose
among those. It ends where there is none, or where the two runs take the value from different operations.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Final, NamedTuple

from qdlab.checks.compare import Rule
from qdlab.checks.evidence import storage_of
from qdlab.execute.outline import Outline, is_function
from qdlab.ir.model import Op, Role
from qdlab.run.cpu.journal.log import Event, Log, Value

_MOST_MOVES: Final = 20_000
_MOST_STORES: Final = 64
_DEEPEST_POINTER: Final = 24
_STEERS: Final = Role.BRANCH | Role.LOOP | Role.BREAK | Role.JUMP
_NAME: Final = re.compile(r"%[-\w$.]+")


class Execution(NamedTuple):
    op: Op
    event: Event
    until: int
    """The entry by which its value was used."""

    @property
    def values(self) -> list[Value]:
        return self.event.gives or self.event.carries or self.event.takes


Pair = tuple[Execution, Execution]


class Trail:
    """One run's log, and its step."""

    def __init__(self, outline: Outline, log: Log) -> None:
        self.outline, self.log = outline, log

    def latest(self, op: Op, until: int) -> Execution | None:
        event = self.log.latest(self.outline.line_of[op.id], until)
        return Execution(op, event, until) if event else None

    def latest_of(self, ops: Iterable[Op], until: int, since: int = -1) -> Execution | None:
        found = (each for op in ops if (each := self.latest(op, until)) and each.event.at > since)
        return max(found, key=lambda each: each.event.at, default=None)

    def having(self, role: int) -> list[Op]:
        return [op for op in self.outline.ops.values() if op.form.role & role]

    @cached_property
    def _stores(self) -> dict[str | int, list[Op]]:
        found: dict[str | int, list[Op]] = {}
        for op in self.having(Role.WRITES):
            found.setdefault(self._storage(op), []).append(op)
        return found

    def _storage(self, op: Op) -> str | int:
        """An LLVM `store` has its pointer last, so all of LLVM's memory counts as one."""
        return "" if self.outline.step.language == "llvm" else storage_of(op, self.outline.by_id)

    def stores_for(self, load: Execution) -> list[Op]:
        return self._stores.get(self._storage(load.op), [])

    def writer(self, load: Execution) -> Execution | None:
        """Addresses are not recorded, so it is the latest store of that value to that storage."""
        until, wanted = load.event.at, [each.tobytes() for each in load.event.gives]
        for _ in range(_MOST_STORES):
            store = self.latest_of(self.stores_for(load), until)
            stored = (part.tobytes() for each in store.event.takes for part in (each, *each.flat)) if store else ()
            if store is None or any(each in wanted for each in stored):
                return store
            until = store.event.at
        return None

    @cached_property
    def _registers(self) -> dict[str, list[Op]]:
        """In PTX, the instructions that write each."""
        found: dict[str, list[Op]] = {}
        for op in self.outline.code():
            for name in _split_registers(op)[0]:
                found.setdefault(name, []).append(op)
        return found

    def operands(self, user: Execution) -> list[Execution | None]:
        op, at, by_id = user.op, user.event.at, self.outline.by_id
        if self.outline.step.language == "ptx":
            return [self.latest_of(self._registers.get(name, ()), at) for name in _split_registers(op)[1]]
        ops = [by_id[each] for each in op.operands if not by_id[each].form.role & Role.LABEL]
        found = [self.latest(each, at) for each in ops]
        if op.form.kind != "phi":
            return found
        taken = [each for each in found if each and _bits(each.values) == _bits(user.values)]
        return [max(taken, key=lambda each: each.event.at, default=None)]

    def opener(self, user: Execution) -> Execution | None:
        """The loop or the function with an argument that the operation uses. The SSA model does not link those."""
        names = set(_NAME.findall(user.op.form.text))
        for around in self.outline.ancestors(user.op) if names else ():
            if not names.isdisjoint(_NAME.findall(around.form.text)):
                return self.latest(around, user.event.at)
        return None

    def giver(self, taker: Execution) -> Execution | None:
        """What handed a region's or a function's value over: a yield, a return or a call."""
        op, event = taker.op, taker.event
        if is_function(op):
            return self.latest_of((each for each in self.outline.code() if _is_call(each)), event.at)
        if _is_call(op):
            return self.latest_of(self.having(Role.RETURN), taker.until, since=event.at)
        inside = list(self.outline.children.get(op.id, ()))
        for each in inside:
            inside += self.outline.children.get(each.id, ()) if each.form.role & Role.SECTION else ()
        yields = [each for each in inside if each.form.kind.endswith((".yield", ".condition"))]
        return self.latest_of(yields, taker.until if event.gives else event.turned_at, since=event.at)


def _is_call(op: Op) -> bool:
    return op.form.kind.rpartition(".")[2] in ("call", "invoke")


def _bits(values: list[Value]) -> list[bytes]:
    return [each.tobytes() for each in values]


def _split_registers(op: Op) -> tuple[list[str], list[str]]:
    """Those that a PTX instruction writes, and those that it reads."""
    code = op.form.text.partition("//")[0]
    guard, first, rest = re.match(r"\s*(@\S+)?\s*\S*\s*(\{.*?\}|[^,]*)(.*)", code, re.DOTALL).groups("")  # pyright: ignore[reportOptionalMemberAccess]
    if first.startswith(("[", "(")):
        return [], _NAME.findall(f"{first} {rest} {guard}")
    return _NAME.findall(first), _NAME.findall(f"{rest} {guard}")


class Walk:
    def __init__(self, before: Trail, after: Trail, rule: Rule) -> None:
        self._before, self._after, self._rule = before, after, rule
        self.passed: list[Pair] = []
        """Those that the walk has come to, after the first."""

    def _unlike(self, before: list[Value], after: list[Value]) -> bool:
        return any(self._differ(*pair) for pair in zip(before, after, strict=False))

    def _differ(self, before: Value, after: Value) -> bool:
        """Values of different types say nothing about each other."""
        is_comparable = before.shape == after.shape and (before.dtype.kind == "f") == (after.dtype.kind == "f")
        if is_comparable and before.dtype.kind != "f" and before.itemsize == after.itemsize:
            return before.tobytes() != after.tobytes()
        return is_comparable and bool(self._rule.mask(before.ravel(), after.ravel()).any())

    def first_unlike(self, pair: Pair) -> tuple[Value, Value] | None:
        """The first scalars in which they differ."""
        for before, after in zip(pair[0].values, pair[1].values, strict=False):
            if self._differ(before, after):
                at = self._rule.mask(before.ravel(), after.ravel()).argmax()
                return before.ravel()[at], after.ravel()[at]
        return None

    def _parts(self, pair: Pair, depth: int = 0) -> bool:
        """A pointer has no value, and differs if what it is made of does."""
        old, new = pair
        if old.values or new.values:
            return self._unlike(old.values, new.values)
        return depth < _DEEPEST_POINTER and any(self._parts(each, depth + 1) for each in self._operands(pair))

    def _operands(self, pair: Pair) -> list[Pair]:
        olds, news = self._before.operands(pair[0]), self._after.operands(pair[1])
        if len(olds) == len(news):
            return _whole(zip(olds, news, strict=True))
        return [(old, new) for old, new in _whole(itertools.product(olds, news)) if old.op.id == new.op.id]

    def steering(self, untils: tuple[int, int], among: Iterable[Op] | None = None) -> Pair | None:
        """The latest branch or loop that both runs have reached equally often, and that went another way."""
        found: list[Pair] = []
        for op in self._before.having(_STEERS) if among is None else among:
            old, new = self._before.outline.by_id.get(op.id), self._after.outline.by_id.get(op.id)
            if old and new and op.form.role & _STEERS:
                found += _whole([(self._before.latest(old, untils[0]), self._after.latest(new, untils[1]))])
        alike = [(old, new) for old, new in found if old.event.nth == new.event.nth]
        parted = [(old, new) for old, new in alike if self._unlike(old.event.takes, new.event.takes)]
        if (latest := max(parted, key=lambda pair: pair[0].event.at, default=None)) is None:
            return None
        old, new = (each._replace(event=each.event._replace(gives=[], carries=[], turned_at=-1)) for each in latest)
        return old, new

    def _sources(self, pair: Pair) -> Iterator[Pair]:
        """In the order in which they are to be tried."""
        old, new = pair
        untils = old.event.at, new.event.at
        yield from sorted(self._operands(pair), key=lambda each: each[0].event.at)
        yield from _whole([(self._before.opener(old), self._after.opener(new))])
        givers = self._before.giver(old), self._after.giver(new)
        if old.op.form.role & Role.READS:
            givers = self._before.writer(old), self._after.writer(new)
        if givers[0] and givers[1] and self._is_one((givers[0], givers[1])):
            yield givers[0], givers[1]
        elif old.op.form.role & Role.READS:
            guards = [each for store in self._before.stores_for(old) for each in self._before.outline.ancestors(store)]
            yield from filter(None, [self.steering(untils, None if self._is_of_jumps else guards)])

    @cached_property
    def _is_of_jumps(self) -> bool:
        return bool(self._before.having(Role.LABEL))

    def _is_rebuilt(self, pair: Pair) -> bool:
        """Whether the pass has put one in the other's place."""
        return pair[0].op.id not in self._after.outline.by_id or pair[1].op.id not in self._before.outline.by_id

    def _is_one(self, pair: Pair) -> bool:
        """A store that is gone is not the older one that a load now reads in its place."""
        old, new = pair[0].op, pair[1].op
        lacks = old.id not in self._after.outline.by_id, new.id not in self._before.outline.by_id
        is_renewed = all(lacks) if old.form.role & Role.WRITES else any(lacks)
        return old.id == new.id or (is_renewed and old.form.kind == new.form.kind)

    def _unconverted(self, old: Execution) -> Execution:
        """A conversion of the value that was folded says less than that value."""
        while len(operands := self._before.operands(old)) == 1 and (inner := operands[0]):
            is_gone = inner.op.id not in self._after.outline.by_id and not inner.op.form.role & Role.CONSTANT
            if not is_gone or old.op.form.role & Role.READS or _bits(inner.values) != _bits(old.values):
                break
            old = inner
        return old

    def cause(self, pair: Pair) -> Pair | None:
        for _ in range(_MOST_MOVES):
            source = next(filter(self._parts, self._sources(pair)), None)
            is_same = source and source[0].op.id == source[1].op.id
            if not is_same and pair[0].op.form.kind == "phi":
                source = self.steering((pair[0].event.at, pair[1].event.at)) or source
                is_same = source and source[0].op.id == source[1].op.id
            if source is None or not (is_same or self._is_rebuilt(source)):
                return pair
            if not is_same and source[0].values and not self._is_one(source):
                return self._unconverted(source[0]), source[1]
            self.passed.append(pair := source)
        return None


def _whole(pairs: Iterable[tuple[Execution | None, Execution | None]]) -> list[Pair]:
    return [(old, new) for old, new in pairs if old and new]

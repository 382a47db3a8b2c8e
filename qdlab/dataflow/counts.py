"""How many tokens a stream carries, as a term over the graph's selectors, and the rule of each operation for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

from qdlab.dataflow.model import Node, Value

Label = Callable[[Value], str]


@dataclass(frozen=True, slots=True, eq=False)
class Count:
    """One token an activation, or a count derived from `within`. Equal counts are one object."""

    how: Literal["once", "true", "false", "loop"]
    within: "Count | None" = None
    selector: Value | None = None
    loops: int = 0
    """How many loops it lies in."""

    def said(self, label: Label) -> str:
        if self.selector is None:
            return "once"
        if self.how == "loop":
            return f"once for each test of {label(self.selector)}"
        return f"whenever {label(self.selector)} is {self.how}"


ONCE: Final = Count("once")


class Counts:
    """Makes the counts of one graph. `same` gives one name to streams that carry the same values."""

    def __init__(self, same: Callable[[Value], Value]) -> None:
        self._same = same
        self._made: dict[tuple[str, Count, Value], Count] = {}

    def _derived(self, how: Literal["true", "false", "loop"], within: Count, selector: Value) -> Count:
        key = how, within, self._same(selector)
        if key not in self._made:
            self._made[key] = Count(*key, within.loops + (how == "loop"))
        return self._made[key]

    def loop(self, within: Count, phase: Value) -> Count:
        """For each token of `within`, one for each true in the phase and one for the false that ends them."""
        return self._derived("loop", within, phase)

    def when(self, within: Count, selector: Value, *, holds: bool) -> Count:
        if not holds and within.how == "loop" and within.within and within.selector is self._same(selector):
            return within.within  # a loop that ends has one false for each time that it was entered
        return self._derived("true" if holds else "false", within, selector)


class Judgement(NamedTuple):
    results: list[Count]
    demands: list[tuple[int, Count]]
    """Operands, by position, with the count that each must have."""


def leader(node: Node) -> int | None:
    """The operand whose count decides those of the results."""
    return 1 if node.kind in FED_BACK else next(iter(node.taken()), None)


def _in_step(_: Counts, node: Node, count: Count) -> Judgement:
    return Judgement([count] * len(node.results), [(at, count) for at in node.taken()])


def _stream(counts: Counts, node: Node, count: Count) -> Judgement:
    tests = counts.loop(count, node.results[1])
    return Judgement([counts.when(tests, node.results[1], holds=True), tests], [(1, count), (2, count)])


def _carry(counts: Counts, node: Node, count: Count) -> Judgement:
    tests = counts.loop(count, node.operands[0])
    return Judgement([tests], [(0, tests), (2, counts.when(tests, node.operands[0], holds=True))])


def _invariant(counts: Counts, node: Node, count: Count) -> Judgement:
    tests = counts.loop(count, node.operands[0])
    return Judgement([tests], [(0, tests)])


def _sides(counts: Counts, node: Node, count: Count) -> list[Count]:
    return [counts.when(count, node.operands[0], holds=holds) for holds in (False, True)]


def _gate(counts: Counts, node: Node, count: Count) -> Judgement:
    return Judgement(_sides(counts, node, count)[1:], [(1, count)])


def _demux(counts: Counts, node: Node, count: Count) -> Judgement:
    return Judgement(_sides(counts, node, count), [(1, count)])


def _mux(counts: Counts, node: Node, count: Count) -> Judgement:
    return Judgement([count], list(enumerate(_sides(counts, node, count), 1)))


FED_BACK: Final = {"dataflow.carry": (0, 2), "dataflow.invariant": (0,)}
"""The operands that an operation reads only after it has given a token, and which may therefore close a cycle."""
ROLES: Final = {
    "dataflow.carry": ("phase", "first value", "next value"),
    "dataflow.invariant": ("phase", "value"),
    "dataflow.gate": ("selector", "value"),
    "dataflow.demux": ("selector", "value"),
    "dataflow.mux": ("selector", "false arm", "true arm"),
    "dataflow.stream": ("lower bound", "upper bound", "step"),
}
_RULES: Final[dict[str, Callable[[Counts, Node, Count], Judgement]]] = {
    "dataflow.stream": _stream,
    "dataflow.carry": _carry,
    "dataflow.invariant": _invariant,
    "dataflow.gate": _gate,
    "dataflow.demux": _demux,
    "dataflow.mux": _mux,
}


def judge(counts: Counts, node: Node, leading: Count) -> Judgement:
    return _RULES.get(node.kind, _in_step)(counts, node, leading)

"""Prove from a graph's structure that each completion witness carries exactly one token an activation.

No question is asked recursively, so no answer is ever provisional. There are four sweeps over the whole graph:

1. Give each stream a count, along the edges that are not fed back. A carry's count follows from its first value alone.
2. Hold each fed-back operand to the count that its carry or invariant assumed for it.
3. Find the cycles that no token can enter.
4. Spread each fault to all that depends on it, back edges included.

What the last sweep leaves alone rests only on assumptions that were all confirmed, and holds by induction on the turns
of the loops. Answers are read off afterwards.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Final, NamedTuple

from qdlab.dataflow import contract, counts
from qdlab.dataflow.counts import FED_BACK, ONCE, Count, Counts
from qdlab.dataflow.cycles import sccs
from qdlab.dataflow.model import Graph, Node, Value

_STUCK: Final = "lies on a cycle in which each operation waits for the one before, so it never fires"


class Fault(NamedTuple):
    node: Node
    """The operation at which the count goes wrong."""
    reason: str
    """To follow the operation's name."""


class Proof:
    def __init__(self, graph: Graph) -> None:
        self.graph: Final = graph
        self._maker = {value: node for node in graph.nodes for value in node.results}
        self._users: defaultdict[Value, list[Node]] = defaultdict(list)
        self._malformed = {node: reason for node in graph.nodes if (reason := contract.malformed(node))}
        self._level: dict[Node, int] = {}
        self._order = self._sorted()
        self._alike = self._number_values()
        self._counts = Counts(lambda value: self._alike.get(value, value))
        self._count = dict.fromkeys(graph.parameters, ONCE)
        self._faults = dict(self._malformed)
        self._confirm(self._infer())
        self._find_deadlocks()
        self._cause = self._spread()

    # The sweeps

    def _awaited(self, node: Node) -> list[Value]:
        later = FED_BACK.get(node.kind, ())
        return [value for at, value in enumerate(node.operands) if at not in later]

    def _sorted(self) -> list[Node]:
        """Each operation after those that it awaits. One on or behind a cycle of them is left out."""
        waiting: defaultdict[Value, list[Node]] = defaultdict(list)
        missing: dict[Node, int] = {}
        for node in self.graph.nodes:
            for value in node.operands:
                self._users[value].append(node)
            awaited = [value for value in self._awaited(node) if value in self._maker]
            missing[node] = len(awaited)
            for value in awaited:
                waiting[value].append(node)
        order = [node for node, count in missing.items() if not count]
        self._level = dict.fromkeys(order, 0)
        for node in order:
            for value in node.results:
                for user in waiting[value]:
                    missing[user] -= 1
                    if not missing[user]:
                        self._level[user] = self._level[node] + 1
                        order.append(user)
        return order

    def _number_values(self) -> dict[Value, Value]:
        """Two operations that do the same to the same streams give the same stream, unless they use memory."""
        alike: dict[Value, Value] = {}
        first: dict[Hashable, Node] = {}
        for node in self._order:
            if node.kind not in ("dataflow.load", "dataflow.store") and node not in self._malformed:
                later = FED_BACK.get(node.kind, ())
                operands = [value if at in later else alike.get(value, value) for at, value in enumerate(node.operands)]
                key = node.kind, *operands, *sorted(node.attributes.items()), *(each.type for each in node.results)
                if (twin := first.setdefault(key, node)) is not node:
                    alike.update(zip(node.results, twin.results, strict=True))
        return alike

    def _infer(self) -> list[tuple[Node, int, Count]]:
        """Gives the assumptions about fed-back operands."""
        assumed: list[tuple[Node, int, Count]] = []
        for node in self._order:
            if node in self._faults or any(value not in self._count for value in self._awaited(node)):
                continue
            leader, later = counts.leader(node), FED_BACK.get(node.kind, ())
            results, demands = counts.judge(
                self._counts, node, ONCE if leader is None else self._count[node.operands[leader]]
            )
            assumed += [(node, at, count) for at, count in demands if at in later]
            self._confirm([(node, at, count) for at, count in demands if at not in later])
            if node not in self._faults:
                self._count.update(zip(node.results, results, strict=True))
        return assumed

    def _confirm(self, demands: list[tuple[Node, int, Count]]) -> None:
        """An operand with no count lies behind another fault, which will spread here."""
        for node, at, wanted in demands:
            if (found := self._count.get(node.operands[at], wanted)) is not wanted and node not in self._faults:
                self._faults[node] = self._mismatch(node, at, wanted, found)

    def _find_deadlocks(self) -> None:
        """A cycle turns only by a back edge of the outermost loop that it stays in."""
        unsorted = dict.fromkeys(
            value for node in self.graph.nodes if node not in self._level for value in node.results
        )
        stuck = list(sccs(unsorted, lambda value: self._awaited(self._maker[value])))
        needs = {value: node.operands for value, node in self._maker.items() if value in self._count}
        needs.update((value, self._awaited(node)) for node in self._faults for value in node.results if value in needs)
        tangled = list(sccs(needs, needs.__getitem__))
        while tangled:
            scc = tangled.pop()
            outermost = min(self._count[value].loops for value in scc)
            heads = [
                value
                for value in scc
                if self._count[value].loops == outermost
                and self._maker[value].kind in FED_BACK
                and needs[value] is self._maker[value].operands
            ]
            if heads:
                needs.update((value, self._awaited(self._maker[value])) for value in heads)
                tangled += sccs(scc, needs.__getitem__)
            else:
                stuck.append(scc)
        for scc in stuck:
            self._faults.setdefault(min((self._maker[value] for value in scc), key=self._rank), _STUCK)

    def _rank(self, node: Node) -> tuple[int, str, int, int]:
        """Of several faults, the one nearest to the inputs is named."""
        return self._level.get(node, len(self.graph.nodes)), node.kind, node.line, node.row

    def _spread(self) -> dict[Node, Node]:
        cause: dict[Node, Node] = {}
        for faulty in sorted(self._faults, key=self._rank):
            reached = [faulty]
            while reached:
                if (node := reached.pop()) not in cause:
                    cause[node] = faulty
                    reached += (user for value in node.results for user in self._users[value])
        return cause

    # The answers

    def rejection(self, witness: int) -> Fault | None:
        """Why that witness, counted from 1, is not proved one-shot."""
        value = self.graph.complete.operands[witness - 1]
        node = self._maker.get(value)
        if node in self._cause:
            return Fault(self._cause[node], self._faults[self._cause[node]])
        if node is None or (count := self._count[value]) is ONCE:
            return None
        while (at := counts.leader(node)) is not None and self._count[node.operands[at]] is count:
            node = self._maker[node.operands[at]]
        return Fault(node, f"gives a token {count.said(self._placed)}, and nothing after it brings that back to one")

    def rejections(self) -> dict[int, Fault]:
        numbers = range(1, len(self.graph.complete.operands) + 1)
        return {number: fault for number in numbers if (fault := self.rejection(number))}

    def malformed(self) -> Fault | None:
        """An operation that has no meaning, whether or not a witness depends on it."""
        node = min(self._malformed, key=self._rank, default=None)
        return node and Fault(node, self._malformed[node])

    def derivation(self, witness: int) -> Iterator[tuple[Node, str]]:
        """Each operation that the witness depends on, with what follows for it from those before."""
        needed: set[Node] = set()
        reached = [self.graph.complete.operands[witness - 1]]
        while reached:
            if (node := self._maker.get(reached.pop())) and node not in needed:
                needed.add(node)
                reached += node.operands
        return ((node, self.conclusion(node)) for node in self._order if node in needed)

    def conclusion(self, node: Node) -> str:
        """What is proved of one operation's results, in the names of the graph's text."""
        if node in self._faults:
            return f"REJECTED: it {self._faults[node]}"
        if node in self._cause:
            return "not proved"
        said = [self._count[value].said(_named) for value in node.results]
        if len(set(said)) > 1:
            said = [f"#{at} {text}" for at, text in enumerate(said)]
        confirmed = [
            f"{counts.ROLES[node.kind][at]} confirmed {self._count[node.operands[at]].said(_named)}"
            for at in FED_BACK.get(node.kind, ())[1:]
        ]
        return "; ".join([*dict.fromkeys(said), *confirmed])

    def _placed(self, value: Value) -> str:
        node = self._maker.get(value)
        return f"the `{node.kind}` of line {node.line}" if node else f"`{value.spelled or value.name}`"

    def _mismatch(self, node: Node, at: int, wanted: Count, found: Count) -> str:
        role = counts.ROLES[node.kind][at] if node.kind in counts.ROLES else f"operand {at + 1}"
        needed, given = wanted.said(self._placed), found.said(self._placed)
        if needed == given:
            given = f"{given}, under another selector or in another loop"
        return f"needs its {role} {needed}, but gets it {given}"


def _named(value: Value) -> str:
    return value.name or "its selector"

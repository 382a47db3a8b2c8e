"""Run a graph token by token. Every use of a stream has a queue of its own, with no bound."""

import random
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Final, Literal, NamedTuple

from qdlab.dataflow import actors, nested, scalars
from qdlab.dataflow.actors import Actor, Choice
from qdlab.dataflow.model import COMPLETE, Graph, Node, Region, Value, outside_uses, room_to_nest

_BETWEEN_CLOCKS: Final = 1 << 14
_Targets = list[tuple[deque[Any], Actor | None]]


class Stop(NamedTuple):
    """What went wrong. `limit`: the firings or the time ran out. `tokens`: the graph itself is at fault."""

    kind: Literal["undefined", "tokens", "limit"]
    node: Node
    message: str
    """To follow a subject, with `{at}` for the operation's place."""


@dataclass
class Simulation:
    witnesses: list[list[Any]] = field(default_factory=list[list[Any]])
    """The tokens that each completion witness carried."""
    stop: Stop | None = None
    firings: int = 0
    choices: set[Choice] = field(default_factory=set[Choice])

    def miscounts(self, witness: int) -> bool:
        """Whether that witness, counted from 1, was seen to fire other than once. A run cut short may yet have."""
        count = len(self.witnesses[witness - 1])
        return count > 1 or (count == 0 and (self.stop is None or self.stop.kind == "tokens"))


class _Stopped(Exception):
    def __init__(self, stop: Stop) -> None:
        self.stop = stop


@room_to_nest()
def simulate(
    graph: Graph, arguments: Sequence[Any], order: int, most_firings: int, deadline: float = 1e300
) -> Simulation:
    """One activation, which changes the Buffers among the arguments. Raises `scalars.Unknown`.

    Of the operations that can fire, order 0 takes the one that has waited longest. Orders 1 and 2 put off loads and
    stores for as long as they can, and then take the last in the text, or the first: that shows any two which no token
    orders. Any other number is the seed of a random choice.
    """
    given = dict(zip(graph.parameters, arguments, strict=True))
    machine = _Machine(given, order, most_firings, deadline)
    net, outcome = _Net(machine, graph.nodes, graph.complete), machine.outcome
    try:
        net.run(given)
    except _Stopped as stopped:
        outcome.stop = stopped.stop
    outcome.witnesses = [list(queue) for queue in net.ends]
    return outcome


def _memory_last(ready: deque[Actor]) -> Actor:
    """What is put off waits at the left."""
    if not ready[-1].urgency:
        return ready.pop()
    ready.remove(actor := max(ready, key=attrgetter("urgency")))
    return actor


class _Machine:
    """What the graph shares with the regions inside it."""

    def __init__(self, given: Mapping[Value, Any], order: int, most_firings: int, deadline: float) -> None:
        self.outcome: Final = Simulation()
        self.given, self.most_firings, self.deadline = given, most_firings, deadline
        self.memory_urgency: Final = {1: 1, 2: -1}.get(order, 0)
        self._random = random.Random(order).random
        self.pick: Callable[[deque[Actor]], Actor] = {0: deque[Actor].popleft, 1: _memory_last, 2: _memory_last}.get(
            order, self._any
        )

    def _any(self, ready: deque[Actor]) -> Actor:
        at = int(self._random() * len(ready))
        ready[at], ready[-1] = ready[-1], ready[at]
        return ready.pop()

    def tick(self, node: Node) -> None:
        self.outcome.firings = fired = self.outcome.firings + 1
        if fired > self.most_firings or (not fired % _BETWEEN_CLOCKS and time.monotonic() > self.deadline):
            raise _Stopped(Stop("limit", node, f"is still running {{at}} after {fired - 1:,} firings"))


class _Net:
    def __init__(self, machine: _Machine, nodes: Sequence[Node], end: Node) -> None:
        self._machine, self._end = machine, end
        self._targets: dict[Value, _Targets] = {}
        self._sparks: _Targets = []
        """An operation with no operands fires once, as if it had one."""
        self._actors = [self._actor(node) for node in nodes]
        for place, actor in enumerate(self._actors, 1):
            if actor.node.kind in ("dataflow.load", "dataflow.store"):
                actor.urgency = place * machine.memory_urgency
        self.ends: Final = [self._queue(value, None) for value in end.operands]
        used = (user.operands[at] for region in end.regions for user, at in outside_uses(region))
        self.lent: Final = {value: self._queue(value, None) for value in dict.fromkeys(used)}
        """What the regions of an `scf.reduce` use of the lane that it ends."""

    def _queue(self, value: Value, actor: Actor | None) -> deque[Any]:
        queue: deque[Any] = deque()
        self._targets.setdefault(value, []).append((queue, actor))
        return queue

    def _actor(self, node: Node) -> Actor:
        taken = [node.operands[at] for at in node.taken()]
        if node.kind in actors.STEERING:
            compute = actors.done
        elif node.regions:
            compute, taken = self._nested(node)
        else:
            compute = self._with_buffer(node, actors.COMPUTING.get(node.kind) or scalars.meaning(node))
        actor = Actor(
            node, actors.STEERING.get(node.kind, actors.when_all_arrive), compute, self._machine.outcome.choices
        )
        actor.inputs = [self._queue(value, actor) for value in taken]
        actor.outputs = [self._targets.setdefault(value, []) for value in node.results]
        if not taken:
            actor.inputs = [deque()]
            self._sparks.append((actor.inputs[0], actor))
        return actor

    def _with_buffer(self, node: Node, compute: scalars.Compute) -> scalars.Compute:
        standing = set(range(len(node.operands))).difference(node.taken())
        if not standing:
            return compute
        at = standing.pop()
        buffer = self._machine.given[node.operands[at]]

        def access(*tokens: Any) -> tuple[Any, ...]:
            return compute(*tokens[:at], buffer, *tokens[at:])

        return access

    def _nested(self, node: Node) -> tuple[scalars.Compute, list[Value]]:
        captured = list(dict.fromkeys(user.operands[at] for user, at in outside_uses(Region([], [node]))))
        taken = list(dict.fromkeys([*node.operands, *captured]))
        nets: dict[Region, _Net] = {}

        def compute(*tokens: Any) -> tuple[Any, ...]:
            given, lent = dict(zip(taken, tokens, strict=True)), dict[Value, Any]()

            def activate(region: Region, arguments: Sequence[Any]) -> list[Any]:
                if region not in nets:
                    nets[region] = _Net(self._machine, region.nodes[:-1], region.nodes[-1])
                self._machine.tick(node)
                around = given if region in node.regions else given | lent
                nets[region].run(around | dict(zip(region.arguments, arguments, strict=True)))
                lent.update((value, queue.pop()) for value, queue in nets[region].lent.items() if queue)
                return [queue.popleft() for queue in nets[region].ends]

            return tuple(nested.MEANINGS[node.kind](node, [given[value] for value in node.operands], activate))

        return compute, taken

    def run(self, given: Mapping[Value, Any]) -> None:
        ready: deque[Actor] = deque()
        pick, tick = self._machine.pick, self._machine.tick
        finished = self.ends[-1] if self._end.kind == COMPLETE else None
        late: Node | None = None

        def send(targets: _Targets, token: Any) -> None:
            for queue, user in targets:
                queue.append(token)
                if user and not user.is_ready and (not user.urgency or all(user.inputs)):
                    user.is_ready = True
                    (ready.appendleft if user.urgency else ready.append)(user)

        send(self._sparks, actors.DONE)
        for value, token in given.items():
            send(self._targets.get(value, []), token)
        while ready:
            actor = pick(ready)
            try:
                tokens = actor.fire(actor)
            except scalars.Undefined as error:
                raise _Stopped(Stop("undefined", actor.node, str(error))) from None
            if tokens is None:
                actor.is_ready = False
                continue
            tick(actor.node)
            if finished and actor.node.kind == "dataflow.store":
                late = actor.node
            if actor.state is not None or any(actor.inputs):
                (ready.appendleft if actor.urgency else ready.append)(actor)
            else:
                actor.is_ready = False
            for targets, token in zip(actor.outputs, tokens, strict=True):
                if token is not None:
                    send(targets, token)
        self._require_clean(late)

    def _require_clean(self, late: Node | None) -> None:
        busy = next((actor.node for actor in self._actors if actor.state is not None or any(actor.inputs)), None)
        for number, queue in enumerate(self.ends, 1):
            if not queue:
                raise _Stopped(Stop("tokens", busy or self._end, f"deadlocks {{at}} before witness #{number} fires"))
            if len(queue) > 1:
                raise _Stopped(Stop("tokens", self._end, f"fires witness #{number} {len(queue)} times {{at}}"))
        if busy:
            raise _Stopped(Stop("tokens", busy, f"leaves a token over in the `{busy.kind}` {{at}}"))
        if late:
            raise _Stopped(Stop("tokens", late, "writes memory {at} after it has signalled its completion"))

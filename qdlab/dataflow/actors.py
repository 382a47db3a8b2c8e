"""When each operation of a graph can fire, and what it then takes and gives."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final

from qdlab.dataflow import scalars
from qdlab.dataflow.model import Node
from qdlab.dataflow.scalars import Compute, Scalar, Undefined

Tokens = Sequence[Any]
"""What a firing gives, by result. None stands for no token."""
Choice = tuple[str, int, bool]
"""The kind and line of an operation that decides something, and which way it went."""
DONE: Final = 0


@dataclass(slots=True, eq=False)
class Buffer:
    shape: tuple[int, ...]
    elements: list[Scalar]

    def place(self, indices: Sequence[int], verb: str) -> int:
        place = 0
        for index, size in zip(indices, self.shape, strict=True):
            if index >= size:
                shown = ", ".join(str(scalars.signed(each, 64)) for each in indices)
                raise Undefined(f"{verb} element [{shown}] {{at}}, but the shape is {self.shape}")
            place = place * size + index
        return place


@dataclass(slots=True, eq=False)
class Actor:
    node: Node
    fire: Callable[["Actor"], Tokens | None]
    """Gives None if it cannot fire yet."""
    compute: Compute
    choices: set[Choice]
    inputs: Sequence[deque[Any]] = ()
    outputs: Sequence[list[tuple[deque[Any], "Actor | None"]]] = ()
    state: Any = None
    """Not None while it is in the middle of a loop."""
    is_ready: bool = False
    urgency: int = 0
    """If not 0, it fires only when nothing else can, and then before those with a lower number."""


def when_all_arrive(actor: Actor) -> Tokens | None:
    return actor.compute(*[queue.popleft() for queue in actor.inputs]) if all(actor.inputs) else None


def turns(node: Node, lower: int, upper: int, step: int) -> range:
    bits = scalars.width(node.operands[0].type)
    if "unsignedCmp" not in node.attributes:
        lower, upper, step = (scalars.signed(each, bits) for each in (lower, upper, step))
    if step <= 0 and lower < upper:
        raise Undefined(f"has a loop {{at}} whose step is {step}")
    return range(lower, upper, max(step, 1))


def _stream(actor: Actor) -> Tokens | None:
    node = actor.node
    if actor.state is None:
        if not all(actor.inputs):
            return None
        indices = turns(node, *[queue.popleft() for queue in actor.inputs])
        actor.choices.add((node.kind, node.line, bool(indices)))
        actor.state = iter(indices), (1 << scalars.width(node.results[0].type)) - 1
    if (index := next(actor.state[0], None)) is None:
        actor.state = None
        return None, 0
    return index & actor.state[1], 1


def _carry(actor: Actor) -> Tokens | None:
    """An invariant is a carry whose next value is the one that it holds."""
    phase, first, *following = actor.inputs
    if actor.state is None:
        if not first:
            return None
        actor.state = (first.popleft(),)
        return actor.state
    if not phase or (phase[0] and not all(following)):
        return None
    if not phase.popleft():
        actor.state = None
        return (None,)
    return (following[0].popleft(),) if following else actor.state


def _demux(actor: Actor) -> Tokens | None:
    selector, values = actor.inputs
    if not (selector and values):
        return None
    return (None, values.popleft()) if selector.popleft() else (values.popleft(), None)


def _gate(actor: Actor) -> Tokens | None:
    sides = _demux(actor)
    return sides and sides[1:]


def _mux(actor: Actor) -> Tokens | None:
    selector, *arms = actor.inputs
    if not selector or selector[0] >= len(arms) or not arms[selector[0]]:
        return None
    actor.choices.add((actor.node.kind, actor.node.line, bool(selector[0])))
    return (arms[int(selector.popleft())].popleft(),)


def _load(buffer: Buffer, *rest: int) -> tuple[Scalar, int]:
    return buffer.elements[buffer.place(rest[:-1], "reads")], DONE


def _store(value: Scalar, buffer: Buffer, *rest: int) -> tuple[int]:
    buffer.elements[buffer.place(rest[:-1], "writes")] = value
    return (DONE,)


def _dim(buffer: Buffer, axis: int) -> tuple[int]:
    if axis >= len(buffer.shape):
        raise Undefined(f"asks {{at}} for a size that a memref of shape {buffer.shape} does not have")
    return (buffer.shape[axis],)


def done(*_: object) -> tuple[int]:
    return (DONE,)


STEERING: Final[dict[str, Callable[[Actor], Tokens | None]]] = {
    "dataflow.stream": _stream,
    "dataflow.carry": _carry,
    "dataflow.invariant": _carry,
    "dataflow.gate": _gate,
    "dataflow.demux": _demux,
    "dataflow.mux": _mux,
}
COMPUTING: Final[dict[str, Compute]] = {
    "dataflow.start": done,
    "dataflow.sync": done,
    "dataflow.load": _load,
    "dataflow.store": _store,
    "memref.dim": _dim,
}

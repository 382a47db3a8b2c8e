"""The strongly connected parts of a directed graph, by Tarjan's method with a stack of its own."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def sccs(members: Collection[T], neighbours: Callable[[T], Iterable[T]]) -> Iterator[list[T]]:
    """The parts that hold a cycle. Neighbours that are not members are ignored."""
    unseen, finished = 0, len(members) + 1
    low = dict.fromkeys(members, unseen)
    pending: list[T] = []
    for root in members:
        if low[root] != unseen:
            continue
        pending.append(root)
        low[root] = 1
        path = [(root, iter(neighbours(root)), 1)]
        while path:
            here, onward, place = path[-1]
            for other in onward:
                found = low.get(other, finished)
                if found == unseen:
                    pending.append(other)
                    low[other] = len(pending)
                    path.append((other, iter(neighbours(other)), len(pending)))
                    break
                if found < low[here]:
                    low[here] = found
            else:
                path.pop()
                if low[here] < place:
                    low[path[-1][0]] = min(low[path[-1][0]], low[here])
                    continue
                part = pending[place - 1 :]
                del pending[place - 1 :]
                for member in part:
                    low[member] = finished
                if len(part) > 1 or here in neighbours(here):
                    yield part

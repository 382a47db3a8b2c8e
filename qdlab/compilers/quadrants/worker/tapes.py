"""Pair each launch of a gradient kernel with the forward launch that it undoes."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from qdlab.compilers.quadrants.messages import Launching
from qdlab.compilers.quadrants.worker.library import impl


class _Forward(NamedTuple):
    launch: tuple[int, int]
    arguments: Hashable
    is_taped: bool


class Tapes:
    def __init__(self) -> None:
        self._tape: object = None
        self._forwards: dict[object, list[_Forward]] = {}
        """By function: all that are on the tape, or else the latest."""

    def pair(self, launch: Launching, autodiff: str, function: object, given: Sequence[Any]) -> None:
        runtime = impl.get_runtime()
        arguments = tuple(repr(each) if isinstance(each, int | float) else id(each) for each in given)
        if autodiff == "reverse":
            stack = self._forwards.get(function)
            if stack and (forward := stack.pop()).arguments == arguments:
                launch.forward, launch.is_taped = forward.launch, forward.is_taped
            return
        launch.is_taped = runtime.target_tape is not None and not runtime.grad_replaced
        if launch.is_taped and runtime.target_tape is not self._tape:
            self._tape, self._forwards = runtime.target_tape, {}
        stack = self._forwards.setdefault(function, [])
        if stack and not (launch.is_taped and stack[-1].is_taped):
            stack.clear()
        stack.append(_Forward((launch.kernel, launch.number), arguments, launch.is_taped))

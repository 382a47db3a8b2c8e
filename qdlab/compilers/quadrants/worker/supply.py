"""Send launches to qdlab as they happen, and hold the program back while it is too far ahead of the checks."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, NamedTuple

import numpy as np

from qdlab.compilers.following import Channel
from qdlab.compilers.python.script import flush_output
from qdlab.compilers.quadrants.contents import Contents
from qdlab.compilers.quadrants.messages import LEAST_COST, Full, Held, Launched, Launching, Request, Span
from qdlab.compilers.quadrants.worker.python.kernel import Interpreter
from qdlab.compilers.quadrants.worker.recorder import Arguments, Reach, Recorder
from qdlab.compilers.quadrants.worker.replay import Replayable
from qdlab.compilers.quadrants.worker.selection import Selection
from qdlab.languages.quadrants.kernel import Compiling
from qdlab.run.values import Values

_MOST_AHEAD: Final = 256
_LONGEST_AHEAD: Final = 0.02
"""In launches, and in their own seconds. Checking one takes a hundred times as long."""


class _Copy(NamedTuple):
    """A launch that was not sent. The offsets of its spans are places in `pieces`."""

    launching: Launching
    launched: Launched
    pieces: list[bytes]


@dataclass
class Captured:
    compiling: Compiling
    replayable: Replayable
    interpreter: Interpreter
    launches: int = 0
    too_large: int = 0
    is_wanted: bool = True
    """False once more launches could not change its verdict."""
    has_made_nan: bool = False
    latest: _Copy | None = None
    has_launched: bool = False
    """The counts above begin anew with each stretch, and this does not."""
    is_resting: bool = False
    """Whether it has had a verdict in an earlier stretch, and no launch in this one."""

    def revisit(self) -> None:
        self.launches = self.too_large = 0
        self.is_wanted, self.has_made_nan, self.is_resting = True, False, False
        self.interpreter.refuel()


Finish = Callable[[list[int | float]], None]
"""Is given what the launch returned."""


class Supply:
    """For one stretch of a program. Whatever was stored before it is let go."""

    def __init__(self, request: Request, channel: Channel, recorder: Recorder, captured: dict[int, Captured]) -> None:
        self._budget, self._channel, self._recorder, self._captured = request.budget, channel, recorder, captured
        self._store, self._selection = recorder.store, Selection(request.allowance)
        self._store.keep_only(())
        self._held = self._ahead = 0
        """Launches: those that qdlab holds, and those of them that were sent since it last caught up."""
        self._seconds_ahead = 0.0

    def launch(
        self, captured: Captured, head: Launching, given: Sequence[Any], run: Callable[[], None]
    ) -> Finish | None:
        """Run a launch. `head` has none of its arguments or memory yet."""
        arguments, started = self._recorder.arguments, time.perf_counter()
        assert arguments is not None
        head, reach = self._recorder.plan(head, captured.replayable.fields)
        if self._selection.takes(head.kernel, head.number, _features(arguments)):
            finish = self._sent(captured, head, reach, given, run, started)
        else:
            finish = self._copied(captured, head, reach, run, started)
        if finish is None:
            run()
            flush_output()
        return finish

    def _sent(
        self,
        captured: Captured,
        head: Launching,
        reach: Reach,
        given: Sequence[Any],
        run: Callable[[], None],
        at: float,
    ) -> Finish | None:
        if not self._make_room(captured, reach.size):
            return None
        contents = reach.contents()
        launching = self._recorder.before(head, reach, map(self._store.put, contents))
        if captured.interpreter.wants(head.number, reach.size):
            launching.interpreted = captured.interpreter.run(given, launching, _values(captured, launching, contents))
        captured.latest = None
        self._channel.send(launching)
        launched = self._recorder.launch(run, reach, self._store.put)
        self._seconds_ahead += launched.seconds if head.number > 1 else 0

        def finish(returns: list[int | float]) -> None:
            self._channel.send(replace(launched, returns=returns))
            if self._seconds_ahead > _LONGEST_AHEAD:  # now, so that a program that times its kernels blames this one
                self._wait(Full(None, 2 * self._budget))
            self._selection.checking += time.perf_counter() - at - launched.seconds

        return finish

    def _copied(
        self, captured: Captured, head: Launching, reach: Reach, run: Callable[[], None], at: float
    ) -> Finish | None:
        """Only afterwards is a launch known to be the last, or the first to make a NaN."""
        pieces: list[bytes] = []
        others = [each.latest for each in self._captured.values() if each.latest and each is not captured]
        size = 2 * reach.size + sum(len(piece) for each in others for piece in each.pieces)
        if size > self._budget or not self._selection.may_copy():
            return None

        def put(data: memoryview) -> Span:
            pieces.append(bytes(data))
            return Span(len(pieces) - 1, len(data))

        launching = self._recorder.before(head, reach, map(put, reach.contents()))
        launched = self._recorder.launch(run, reach, put)

        def finish(returns: list[int | float]) -> None:
            captured.latest = copy = _Copy(launching, replace(launched, returns=returns), pieces)
            if not captured.has_made_nan and _makes_nan(captured, copy):
                captured.has_made_nan = True
                self.send_latest(captured)
            self._selection.copying += time.perf_counter() - at - launched.seconds

        return finish

    def send_latest(self, captured: Captured) -> None:
        copy, captured.latest = captured.latest, None
        if copy is None or not self._make_room(captured, sum(map(len, copy.pieces)) // 2):
            return
        spans = [self._store.put(memoryview(piece)) for piece in copy.pieces]
        segments = [each._replace(contents=spans[each.contents.offset]) for each in copy.launching.segments]
        self._channel.send(replace(copy.launching, segments=segments))
        self._channel.send(replace(copy.launched, contents=[spans[each.offset] for each in copy.launched.contents]))

    def _make_room(self, captured: Captured, size: int) -> bool:
        """A kernel's first launch may go over the budget by as much again, so that late kernels get a verdict too."""
        room = self._budget * (2 if captured.launches == 1 else 1) - LEAST_COST - 2 * size

        def fits() -> bool:
            return self._store.used + LEAST_COST * self._held <= room

        if room >= 0 and (self._ahead >= _MOST_AHEAD or (not fits() and (self._ahead or not captured.too_large))):
            self._wait(Full(captured.compiling.kernel, room))
        if not fits():
            captured.too_large += 1
            return False
        self._held, self._ahead = self._held + 1, self._ahead + 1
        return True

    def _wait(self, full: Full) -> None:
        self._channel.send(full)
        held: Held = self._channel.recv()
        self._store.keep_only(held.spans)
        self._held, self._ahead, self._seconds_ahead = held.launches, 0, 0.0
        for kernel in held.unwanted:
            self._captured[kernel].is_wanted = False


def _features(arguments: Arguments) -> Iterator[tuple[Hashable, float]]:
    yield from arguments.scalars.items()
    for key, (_, _, shape) in arguments.arrays.items():
        yield from (((key, axis), extent) for axis, extent in enumerate(shape))


def _values(captured: Captured, launching: Launching, contents: Sequence[memoryview | bytes]) -> Values:
    return Contents(captured.compiling, launching, [np.frombuffer(each, np.uint8) for each in contents]).values()


def _makes_nan(captured: Captured, copy: _Copy) -> bool:
    def count(pieces: Sequence[bytes]) -> int:
        values = _values(captured, copy.launching, pieces).values()
        return sum(int(np.isnan(each).sum()) for each in values if each.dtype.kind == "f")

    middle = len(copy.launching.segments)
    after = count(copy.pieces[middle:])
    return any(each != each for each in copy.launched.returns) or (after > 0 and after > count(copy.pieces[:middle]))

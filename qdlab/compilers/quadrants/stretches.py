"""Follow the hooks in a process that qdlab did not start, and make a trace of each stretch of it, such as a test.

The hooks wait at the end of a stretch until its kernels are judged, so every message belongs to exactly one stretch.
A kernel's steps are kept for as long as its runtime lives, since a later stretch may launch it again.
"""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from typing import Final

from qdlab.compilers.following import Link
from qdlab.compilers.python import whereabouts
from qdlab.compilers.python.labels import label_for
from qdlab.compilers.python.sources import Sources
from qdlab.compilers.quadrants import messages
from qdlab.compilers.quadrants.capture import Capture
from qdlab.compilers.quadrants.destination import Destination
from qdlab.compilers.quadrants.recording import Recording
from qdlab.execute.protocol import Checks
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.cpu import machine
from qdlab.trace import Trace

_BETWEEN_LOOKS: Final = 0.2
_OF_ONE_STRETCH: Final = (messages.BROKEN, messages.ELSEWHERE, messages.UNEMULATED)


def follow(link: Link, options: Options, checks: Checks) -> Iterator[Trace]:
    machine.warm()
    try:
        arrived: messages.Arrived = link.channel.recv()
    except (EOFError, OSError):
        return
    parent, sources = _Parent(link, arrived.package), Sources({}, link.home)
    destination = Destination(options)
    stretch = None
    while parent.has_more():
        before, stretch = stretch, _Stretch(parent, arrived.request, options, Observer(), checks, destination, sources)
        trace = stretch.take_over(before)
        if stretch.is_whole:
            for file in _OF_ONE_STRETCH:
                (link.folder / file).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                link.channel.send(None)
        if stretch.is_whole or trace.kernels:
            yield trace
        if not stretch.is_whole:
            return


class _Parent:
    """The tests' process, as a capture sees a worker."""

    def __init__(self, link: Link, package: str) -> None:
        self.channel, self.folder = link.channel, link.folder
        self._pid, self._package = link.pid, package

    def has_more(self) -> bool:
        """Waits for a message, or for its end. A fork of it may hold the socket open."""
        while not self.channel.poll(_BETWEEN_LOOKS):
            if self.exit_status() is not None:
                return False
        return True

    def exit_status(self, wait: float = 0) -> int | None:
        """Only its own parent is told how it ended, so this is 0 or None."""
        deadline = time.monotonic() + wait
        while os.getppid() == self._pid:
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.01)
        return 0

    def position(self) -> whereabouts.Position | None:
        return whereabouts.position(self.folder, self._pid, self._package) if self.exit_status() is None else None

    def kill(self) -> None:
        if self.exit_status() is None:
            os.kill(self._pid, signal.SIGKILL)
            self.exit_status(wait=10)


class _Stretch(Capture):
    def take_over(self, before: "_Stretch | None") -> Trace:
        """Follow it from where the one before ended."""
        self._resting: dict[int, Recording] = before._resting if before else {}
        self._runtime: messages.Started | None = before._runtime if before else None
        self._busy_with: object = None
        self._since = 0.0
        if before and not before._trace.failure:  # after a bug of qdlab's own, its books may be half kept
            self._bench, self._ledger = before._bench, before._ledger
        elif before:
            before._bench.clear()
        if self._runtime:
            super()._handle(self._runtime)
        trace = self.run()
        self._heed_lack(has_failed=False)
        if not self.is_whole:
            self._run_out()
        return trace

    def _run_out(self) -> None:
        """After a bug of qdlab's own, the hooks still have to be let go on, to the end of the stretch."""
        with contextlib.suppress(EOFError, OSError):
            while not self.is_whole and self._worker.exit_status() is None:
                if self._unanswered is None:
                    self._unanswered = self._worker.channel.recv()
                match self._unanswered:
                    case messages.Settle(final=True):
                        self.is_whole = True
                    case messages.Settle():
                        self._worker.channel.send(None)
                    case messages.Full():
                        self._worker.channel.send(messages.Held(set(), 0, []))
                    case _:
                        pass
                self._unanswered = None

    def _handle(self, message: object) -> None:
        match message:
            case messages.Started():
                self._resting, self._runtime = {}, message
                if self._ledger and not self._pending:
                    self._ledger.forget()
                if not self._trace.kernels:
                    self._trace.notes.clear()
            case messages.Revisited():
                recording = self._resting[message.kernel]
                recording.revisit(label_for(recording.kernel.name, self._trace.kernels))
                self._open(recording)
            case _:
                pass
        super()._handle(message)

    def _open(self, recording: Recording) -> None:
        self._resting[recording.compiling.kernel] = recording
        super()._open(recording)

    def _is_overdue(self) -> bool:
        """A test may take as long as it likes, and wait in a debugger. One compilation or launch may not."""
        doing, now = self._compiling() or self._running(), time.monotonic() - self._trace.seconds["check"]
        if doing != self._busy_with:
            self._busy_with, self._since = doing, now
        return doing is not None and now > self._since + self._options.timeout

    def _heed_lack(self, *, has_failed: bool) -> None:
        """A test cannot be run again."""
        super()._heed_lack(has_failed=False)

    def _ending(self, status: int) -> str:
        return "crashed"

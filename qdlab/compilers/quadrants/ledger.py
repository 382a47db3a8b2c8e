"""Check launches while the program runs, and let go of those that a verdict will not need."""

import time
from collections.abc import Iterable, Iterator
from typing import Final

from qdlab.compilers.quadrants.execute.bench import Bench
from qdlab.compilers.quadrants.execute.executor import KernelExecutor
from qdlab.compilers.quadrants.messages import LEAST_COST, Full, Held, Span
from qdlab.compilers.quadrants.recording import Record, Recording
from qdlab.errors import OutOfTime
from qdlab.execute.protocol import Checks

_MOST_SUSPECTS: Final = 4
"""After so many of a kernel's launches need the verdict's attention, no more of them are looked at."""
_SHOWN_LAUNCHES: Final = 7
_LONG_COMPILATION: Final = 0.5
_SHARE_FOR_TRIAGE: Final = 0.8
"""Of the time limit. The rest is for the verdicts on what it has found."""


class Ledger:
    def __init__(self, checks: Checks, bench: Bench, budget: int, longest: float, *, insists: bool) -> None:
        """If it `insists`, suspects are kept for as long as there is room."""
        self.spent = 0.0
        self._checks, self._bench, self._budget, self._longest = checks, bench, budget, longest
        self._most_suspects = budget if insists else _MOST_SUSPECTS
        self._open: list[Recording] = []
        self._executors: dict[int, KernelExecutor] = {}
        self._resting: dict[int, KernelExecutor] = {}
        """Those of earlier stretches, whose code the machine may still hold."""
        self._foreseen: set[int] = set()
        self._opened = 0.0
        self._waiting: dict[int, list[Record]] = {}
        """By kernel. Turning from one to another costs more than a small launch, so each has its own queue."""

    def open(self, recording: Recording) -> None:
        self._open.append(recording)
        self._opened = time.monotonic()

    def add(self, recording: Recording, record: Record) -> None:
        """A launch that has ended."""
        self._waiting.setdefault(recording.compiling.kernel, []).append(record)

    def executor(self, recording: Recording) -> KernelExecutor:
        if (kernel := recording.compiling.kernel) not in self._executors:
            self._executors[kernel] = KernelExecutor(recording, self._bench, earlier=self._resting.pop(kernel, None))
        elif kernel in self._foreseen:
            self._foreseen.remove(kernel)
            self._executors[kernel].catch_up()
        return self._executors[kernel]

    def work(self) -> bool:
        """Do one short piece. False if there is none to do yet."""
        ready = (each for each in self._open if each.read and each.compiling.kernel in self._waiting)
        if (recording := next(ready, None)) is None:
            return self._foresee()
        queue = self._waiting[recording.compiling.kernel]
        record = queue.pop(0)
        if not queue:
            del self._waiting[recording.compiling.kernel]
        self._triage(recording, record, only_prepares=record.before.number == 1)
        return True

    def _foresee(self) -> bool:
        recording = self._open[-1] if self._open else None
        if recording is None or recording.compiled or recording.compiling.kernel in self._executors:
            return False
        if time.monotonic() < self._opened + _LONG_COMPILATION or not recording.first_step_is_settled:
            return False
        self._bench.deadline = time.monotonic() + self._longest - self.spent
        self.executor(recording).foresee()
        self._foreseen.add(recording.compiling.kernel)
        return True

    def _triage(self, recording: Recording, record: Record, *, only_prepares: bool = False) -> None:
        """The verdict has to run some launch itself, and that is best the first."""
        started = time.monotonic()
        self._bench.deadline = started + self._longest - self.spent
        try:
            if self.spent > _SHARE_FOR_TRIAGE * self._longest:
                raise OutOfTime
            if only_prepares:
                self.executor(recording).prepare()
            elif self._is_wanted(recording):
                found = self._checks.triage(recording.kernel, self.executor(recording), record.before.number)
                recording.suspects += found.is_suspect
                record.is_passed = not found.is_suspect and found.traits <= recording.traits
                record.is_telling = not record.is_passed
                recording.passed += record.is_passed
                recording.traits |= found.traits
            else:
                del recording.records[record.before.number]
        except OutOfTime:
            if not only_prepares:
                recording.is_out_of_time = True
                del recording.records[record.before.number]
        self.spent += time.monotonic() - started

    def _is_wanted(self, recording: Recording) -> bool:
        return recording.suspects < self._most_suspects and not recording.is_out_of_time

    def catch_up(self, full: Full) -> Held:
        """Every step has been read."""
        while self.work():
            pass
        if not self._shed(full, presses=False):
            for recording in self._open:
                for record in [each for each in recording.records.values() if each.is_unseen]:
                    self._triage(recording, record)
            self._shed(full, presses=True)
        records = [record for recording in self._open for record in recording.records.values()]
        unwanted = [each.compiling.kernel for each in self._open if not self._is_wanted(each)]
        return Held(set(_spans(records)), len(records), unwanted)

    def _shed(self, full: Full, *, presses: bool) -> bool:
        """Whether that makes the room. If it `presses`, a kernel that is about to be launched keeps only suspects."""
        needed: list[Record] = []
        for recording in self._open:
            records = list(recording.records.values())
            is_renewed = presses and recording.compiling.kernel == full.kernel and not recording.suspects
            needed += [] if is_renewed else [each for each in records if not each.is_passed] or records[-1:]
        kept, spans = {id(each) for each in needed}, set(_spans(needed))
        size = _size(spans) + LEAST_COST * len(kept)
        if size > full.room and presses:
            return self._shed(full, presses=False)
        fits = size <= full.room
        for record in self._worth_keeping():
            more = set(_spans([record])) - spans
            if id(record) not in kept and size + _size(more) + LEAST_COST <= min(full.room, self._budget // 2):
                kept.add(id(record))
                spans, size = spans | more if more else spans, size + _size(more) + LEAST_COST
        for recording in self._open:
            recording.keep(kept)
        return fits

    def _worth_keeping(self) -> Iterator[Record]:
        """For the trace, and for the gradient kernels to come."""
        each_kernels = [list(recording.records.values()) for recording in self._open]
        yield from (records[-1] for records in each_kernels if records)
        every = [record for records in each_kernels for record in records]
        yield from (record for record in every if record.before.number <= _SHOWN_LAUNCHES)
        yield from (record for record in reversed(every) if record.awaits_gradient)

    def close_books(self) -> None:
        """Before the verdicts. What is left of each kernel's launches is theirs to run."""
        for kernel, queue in self._waiting.items():
            self._waiting[kernel] = queue[:-1]
        self._waiting = {kernel: queue for kernel, queue in self._waiting.items() if queue}
        while self.work():
            pass
        for recording in self._open:
            self.executor(recording).take_stock(len(self._open))

    def rest(self) -> None:
        """After the verdicts, if the same kernels may be launched again."""
        for recording in self._open:
            recording.records.clear()
        self._resting |= self._executors
        self._open, self._executors, self._waiting, self.spent = [], {}, {}, 0.0
        self._bench.tenant, self._bench.cuts = None, []

    def forget(self) -> None:
        """After the verdicts."""
        self.rest()
        self._resting = {}
        self._bench.clear()


def _spans(records: Iterable[Record]) -> Iterator[Span]:
    for record in records:
        yield from (segment.contents for segment in record.before.segments)
        yield from record.after.contents if record.after else ()
        yield from _spans([record.forward[1]] if record.forward else [])


def _size(spans: Iterable[Span]) -> int:
    return sum(span.size for span in spans)

"""Run a Quadrants program in a worker, and gather its output, steps and launches into a Trace."""

import time
from collections import deque
from collections.abc import Generator
from contextlib import closing, contextmanager, suppress
from typing import Any, Final

from qdlab.compilers.adapter import Program
from qdlab.compilers.python import watching, whereabouts
from qdlab.compilers.python.labels import label_for
from qdlab.compilers.python.notebook import Notebook
from qdlab.compilers.python.sources import Sources
from qdlab.compilers.python.starting import invocation_of, sources_of
from qdlab.compilers.python.streams import Output
from qdlab.compilers.quadrants import messages, overrides, releases, timing, workers
from qdlab.compilers.quadrants.destination import Destination, NeedsCpu
from qdlab.compilers.quadrants.execute.bench import Bench
from qdlab.compilers.quadrants.execute.memory import MemoryFile, keep_launches
from qdlab.compilers.quadrants.ledger import Ledger
from qdlab.compilers.quadrants.native import Assembler
from qdlab.compilers.quadrants.operators import Operators
from qdlab.compilers.quadrants.recording import Record, Recording
from qdlab.compilers.quadrants.request import request_for
from qdlab.compilers.quadrants.skipping import Skipping
from qdlab.errors import QdlabError, own_bug
from qdlab.execute.protocol import NOT_COMPILED, Checks
from qdlab.languages.quadrants.kernel import Compiling
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run import child
from qdlab.run.cpu import machine
from qdlab.run.cuda import device
from qdlab.trace import Failure, Omission, Trace

_POLL: Final = 0.005
_LONGEST_INVENTED_LAUNCH: Final = 10.0
_TEST_RUNNERS: Final = ("pytest", "unittest")
_KEPT_BYTES: Final = 32 << 20
"""How much of the recorded arrays goes into the trace."""


def explore(program: Program, options: Options, observer: Observer, checks: Checks | None) -> Trace:
    release = releases.folder_for(options.get("quadrants"), observer.progress)
    overrides.parse(options.get("init") or "")
    workers.warm(release)
    if checks:
        machine.warm()
    observer.progress("Starting Quadrants")

    def run(destination: Destination) -> Trace:
        with closing(workers.Worker(release, stdin=program.reads_stdin)) as worker:
            request = request_for(invocation_of(program, release), options, destination, worker.version)
            sources = sources_of(request)
            capture = Capture(worker, request, options, observer, checks, destination, sources)
            capture.notebook = program.notebook
            return capture.run()

    try:
        return run(Destination(options))
    except NeedsCpu as need:
        return run(Destination(options, need))


def _while_compiling(recording: Recording) -> str:
    return f" while compiling `{recording.kernel.label}`, in `{recording.dumps.running}`"


class Capture:
    def __init__(
        self,
        worker: watching.Watched,
        request: messages.Request,
        options: Options,
        observer: Observer,
        checks: Checks | None,
        destination: Destination,
        sources: Sources,
    ) -> None:
        self.notebook: Notebook | None = None
        self.is_whole = False
        """Whether the hooks have said that there is no more."""
        self._request, self._options, self._observer = request, options, observer
        self._checks, self._worker, self._destination = checks, worker, destination
        self._started = time.monotonic()
        self._deadline = self._started + options.timeout
        self._sources, self._operators = sources, Operators(sources)
        is_file = request.module is None and not request.is_guest
        main = sources.include(request.path or request.name) if is_file else request.name
        version = request.version
        self._trace = Trace("quadrants", version, main, sources.texts, [], "cpu", caveat=releases.caveat(version))
        self._trace.seconds = {"capture": 0.0, "check": 0.0}
        self._skipping = Skipping(options.skip, version)
        self._trace.skipped, self._trace.notes = options.skip, self._skipping.notes()
        self._assembler = Assembler(options.timeout)
        self._output = Output(worker.folder, sources, destination.shown)
        self._recordings: dict[int, Recording] = {}
        self._pending: list[Recording] = []
        """Those that await a verdict."""
        self._last: Recording | None = None
        """The latest to be compiled."""
        self._unanswered: object = None
        self._unread: deque[Recording] = deque()
        self._record: Record | None = None
        self._ended = False
        self._kept_bytes = _KEPT_BYTES
        self._reported = self._started
        self._bench: Bench = Bench(MemoryFile(worker.folder), self._ask)
        insists = options.launches == "all"
        self._ledger: Ledger | None = None
        if checks:
            self._ledger = Ledger(checks, self._bench, request.budget, options.timeout, insists=insists)

    def run(self) -> Trace:
        try:
            if not self._request.is_guest:
                self._worker.channel.send(self._request)
            self._follow()
            self._trace.notes += self._assembler.finish()
        except KeyboardInterrupt:
            self._trace.failure = Failure(
                "interrupt", f"Interrupted{self._doing()}", watching.stop(self._worker, self._sources)
            )
            self._close_output()
        except (QdlabError, NeedsCpu):
            raise
        except Exception as error:  # the user keeps the output and the steps that there are
            self._trace.failure = Failure("crash", own_bug(error, "reading the compiler's output"))
            self._close_output()
        finally:
            self._assembler.close()
            if not (self._request.is_guest and self.is_whole):
                self._bench.clear()
        self._trace.seconds["capture"] = time.monotonic() - self._started - self._trace.seconds["check"]
        return self._trace

    def _follow(self) -> None:
        """Steps are read while the compiler is still at work, on the other core."""
        while True:
            busy = self._read_step() or (not self._worker.channel.poll() and self._check_ahead())
            message, dead = watching.receive(self._worker, 0 if busy else _POLL)
            self._unanswered = message
            if not self._ended:
                self._output.show(self._observer)
            if isinstance(message, messages.Settle):
                self.is_whole = message.final
                for kernel, count in message.launch_counts.items():
                    self._recordings[kernel].kernel.launch_count = count.launches
                    self._recordings[kernel].too_large += count.too_large
                self._settle(final=message.final, longest=self._options.timeout)
                if message.final:
                    return None
                for stream in self._output.streams.values():
                    stream.skip()  # what a replay printed
                if self._worker.exit_status() is None:
                    self._worker.channel.send(None)
            elif isinstance(message, messages.Full):
                self._catch_up(message)
            elif dead or (self._is_overdue() and not self._worker.channel.poll()):
                return self._lose_worker(timed_out=not dead)
            elif message is not None:
                self._handle(message)
            elif not busy:
                self._report_progress()
            self._unanswered = None

    def _is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    @contextmanager
    def _checking(self) -> Generator[None]:
        """That time is not the program's."""
        start = time.monotonic()
        yield
        spent = time.monotonic() - start
        self._trace.seconds["check"] += spent
        self._deadline += spent

    def _check_ahead(self) -> bool:
        if self._ledger is None or self._ended:
            return False
        with self._checking():
            return self._ledger.work()

    def _catch_up(self, full: messages.Full) -> None:
        assert self._ledger is not None
        self._report_progress()
        self._read_all()
        with self._checking(), suppress(OSError):
            self._worker.channel.send(self._ledger.catch_up(full))

    def _report_progress(self) -> None:
        if time.monotonic() < self._reported + watching.BETWEEN_REPORTS:
            return
        self._reported = time.monotonic()
        if compiling := self._compiling():
            doing = f"Compiling `{compiling.kernel.label}`"
        elif running := self._running():
            doing = f"Running {running}"
        else:
            doing = "Running the program's own Python"
        self._observer.progress(f"{doing} ({self._reported - self._started:.0f} s)")

    def _note(self, note: str) -> None:
        if note not in self._trace.notes:
            self._trace.notes.append(note)

    def _heed_lack(self, *, has_failed: bool) -> None:
        """A program that fails for want of something that the virtual GPU lacks is run again, on the CPU."""
        lack = watching.reported(self._worker, messages.UNEMULATED)
        if lack and has_failed:
            raise NeedsCpu(lack, {name: stream.text for name, stream in self._output.streams.items()})
        if lack:
            self._note(f"The program met an error that a real GPU would not give it: on the virtual one, {lack}.")

    def _handle(self, message: object) -> None:
        trace = self._trace
        match message:
            case messages.Started():
                trace.ran_on = message.ran_on
                if message.ran_on == "cpu" and not (self._request.is_guest or trace.kernels):
                    self._assembler.warm()
                for note in self._destination.notes_on(message):
                    self._note(note)
            case Compiling():
                label = label_for(message.name, trace.kernels)
                recording = Recording(message, self._sources, self._operators, label, trace.main)
                recording.is_virtual, recording.gap = trace.ran_on == device.EMULATED, self._destination.gap
                recording.is_untested = trace.version not in releases.TESTED
                recording.steps.skipped = self._skipping.passes
                self._unread.append(recording)
                self._open(recording)
                if message.invented:
                    trace.notes.append(
                        f"Nothing launches `{message.name}`, so it ran on arguments made from its annotations."
                    )
                if self._last:
                    self._last.dumps.finished = True
                self._last = recording
            case messages.Abandoned():
                self._recordings[message.kernel].is_abandoned = True
            case messages.Compiled():
                recording = self._recordings[message.kernel]
                recording.finish(message)
                if recording.compiling.invented:
                    self._deadline = min(self._deadline, time.monotonic() + _LONGEST_INVENTED_LAUNCH)
            case messages.Loaded():
                self._recordings[message.kernel].modules = message.modules
                self._recordings[message.kernel].profile |= timing.read(message.profile)
            case messages.Launching():
                recording = self._recordings[message.kernel]
                self._record = recording.records[message.number] = Record(message)
                recording.kernel.launch_count = message.number
                self._pair(self._record)
            case messages.Launched() if self._record and self._ledger:
                self._ledger.add(self._recordings[self._record.before.kernel], self._record)
                self._record.after, self._record = message, None
                self._deadline = self._started + trace.seconds["check"] + self._options.timeout
            case messages.Ended():
                self._close_output()
                self._heed_lack(has_failed=message.stopped is not None and not message.stopped.is_exit)
                if message.main_path:
                    trace.main = self._sources.include(message.main_path)
                if message.returns and self.notebook:
                    self.notebook.receive(self._request.source or "", message.returns, complete=not message.stopped)
                trace.tests_failed = self._has_failed_tests(message.stopped)
                if trace.tests_failed:
                    self._note("Some tests failed. The verdict is about the kernels that the tests launched.")
                elif message.stopped:
                    self._handle(message.stopped)
            case messages.Stopped():
                trace.failure = watching.failure_of(message, self._sources)
            case _:
                pass

    def _has_failed_tests(self, stopped: messages.Stopped | None) -> bool:
        """With that status a test runner has run every test, so no launch is missing."""
        if stopped is None or not stopped.is_exit or self._request.module not in _TEST_RUNNERS:
            return False
        return bool(self._trace.kernels) and stopped.message in ("SystemExit: 1", "SystemExit: True")

    def _open(self, recording: Recording) -> None:
        self._recordings[recording.compiling.kernel] = recording
        self._pending.append(recording)
        self._trace.kernels.append(recording.kernel)
        if self._ledger:
            self._ledger.open(recording)

    def _pair(self, record: Record) -> None:
        kernel, number = record.before.forward or (record.before.kernel, 0)
        if forward := self._recordings[kernel].records.get(number):
            record.forward, forward.awaits_gradient = (self._recordings[kernel].compiling, forward), False
        record.awaits_gradient = record.before.is_taped and record.before.forward is None

    def _read_step(self) -> bool:
        while self._unread:
            recording = self._unread[0]
            if recording.read_one():
                step = recording.kernel.steps[-1]
                self._observer.progress(f"Reading `{recording.kernel.label}`: step {step.number}, {step.phase}")
                return True
            if not recording.read:
                break
            self._unread.popleft()
            self._assembler.start(recording)
            self._trace.notes += dict.fromkeys(
                f"Quadrants warns about `{recording.kernel.label}`: {self._sources.scrub(warning)}"
                for warning in recording.dumps.warnings
                if recording.compiled and "offloaded_tasks.empty" not in warning
            )
        return False

    def _read_all(self) -> None:
        for recording in self._unread:
            recording.dumps.finished = True
        while self._read_step():
            pass

    def _close_output(self) -> None:
        if not self._ended:
            self._output.show(self._observer)
        self._ended = True
        self._output.put_in(self._trace)

    def _compiling(self) -> Recording | None:
        last = self._last
        return last if last and not (last.compiled or last.is_abandoned) else None

    def _running(self) -> str | None:
        """The launch that is under way, in words."""
        running = whereabouts.running(self._worker.folder)
        if running is None or running.kernel not in self._recordings:
            return None
        label = f"`{self._recordings[running.kernel].kernel.label}`"
        return f"launch {running.launch} of {label}" if running.launch > 1 else label

    def _doing(self) -> str:
        """Where the worker is, or was as it ended, as the end of a sentence."""
        if compiling := self._compiling():
            return _while_compiling(compiling)
        return f" in {running}" if (running := self._running()) else ""

    def _lose_worker(self, *, timed_out: bool) -> None:
        status = None if timed_out else self._worker.exit_status(wait=10)
        where = watching.stop(self._worker, self._sources)
        self._close_output()
        self._heed_lack(has_failed=not timed_out)
        self._read_all()
        last, compiling = self._last, self._compiling()
        said = "\n".join(compiling.dumps.warnings) if compiling else ""
        if status is None:
            invented = last is not None and last.compiling.invented
            limit = "on made-up arguments" if invented else f"at the limit of {self._options.timeout:g} s (--timeout)"
            self._trace.failure = Failure("timeout", f"The program was stopped {limit}{self._doing()}", where)
        elif status or self._doing():
            how = self._ending(status)
            who = "Quadrants" if compiling else "The program"
            kind = "compiler-crash" if compiling else "crash"
            self._trace.failure = Failure(kind, f"{who} {how}{self._doing()}", details=self._sources.scrub(said))
        self._settle(
            final=True, longest=min(self._options.timeout, watching.LONGEST_CHECK_OF_ENDLESS if timed_out else 1e9)
        )

    def _ending(self, status: int) -> str:
        return child.ending(status)

    def _settle(self, *, final: bool, longest: float) -> None:
        """Check the kernels that have not been checked, while the worker can still replay them."""
        self._read_all()
        pending, self._pending = self._pending, []
        for recording in pending:
            recording.read_all()
        self._heed_mismatches(pending, final=final)
        failure = self._trace.failure
        if failure and failure.kind in ("exception", "compile-error") and pending and not pending[-1].compiled:
            failure.kind = "compile-error"
            failure.message = f"{failure.message.rstrip('.')} (raised{_while_compiling(pending[-1])})"
        if final:
            self._heed_other_processes()
            self._trace.seconds["capture"] = time.monotonic() - self._started - self._trace.seconds["check"]
            self._observer.steps(self._trace)
        if self._ledger:
            with self._checking():
                self._judge(self._ledger, pending, longest)
                if final and self._request.is_guest:
                    self._ledger.rest()
                else:
                    self._ledger.forget()

    def _judge(self, ledger: Ledger, pending: list[Recording], longest: float) -> None:
        assert self._checks is not None
        ledger.close_books()
        self._bench.deadline = time.monotonic() + min(longest, self._options.timeout - ledger.spent)
        for recording in pending:
            first = recording.records.get(1)
            if recording.modules and not recording.is_virtual and first and first.after:
                patience = 10 + 10 * first.after.seconds
                if seconds := self._ask(messages.Time(first.before), patience):
                    recording.kernel.function("all tasks").seconds = seconds
        for recording in pending:
            self._observer.progress(f"Checking `{recording.kernel.label}`")
            executor = ledger.executor(recording)
            if not recording.compiled and not watching.reported(self._worker, messages.BROKEN):
                executor.info.obstacle = executor.info.refusal = NOT_COMPILED
            self._checks.judge(recording.kernel, executor)
            self._kept_bytes -= keep_launches(recording, self._bench.recorded, self._kept_bytes)
            self._bench.tidy()

    def _heed_other_processes(self) -> None:
        launched = dict.fromkeys((watching.reported(self._worker, messages.ELSEWHERE) or "").split())
        wanted = self._options.kernel
        names = [f"`{name.rpartition('.')[2]}`" for name in launched if wanted in (None, name, name.rpartition(".")[2])]
        if names:
            listed = ", ".join(names[:5]) + (", …" if names[5:] else "")
            said = f"Another process launched {listed}, which qdlab cannot check there. Launch it from the main one."
            self._trace.omissions = [Omission("kernels", said)]

    def _heed_mismatches(self, pending: list[Recording], *, final: bool) -> None:
        """Say so if this Quadrants is not one that qdlab can follow. Such kernels get no verdict."""
        trace = self._trace
        broken = watching.reported(self._worker, messages.BROKEN)
        lacking = watching.reported(self._worker, messages.LACKING)
        if broken and (trace.failure or not trace.kernels):
            trace.failure = Failure("crash", broken, trace.failure and trace.failure.where)
        elif lacking and final and not trace.kernels and not trace.failure:
            trace.failure = Failure("no-launch", lacking)
        for recording in pending:
            recording.mismatch = broken or lacking or recording.mismatch
            if recording.mismatch and self._checks is None:
                self._note(f"Take care: {recording.mismatch}.")

    def _ask(self, request: messages.Replay | messages.Time, longest: float) -> Any:
        if self._worker.exit_status() is not None:
            return None
        try:
            self._worker.channel.send(request)
            if self._worker.channel.poll(longest):
                return self._worker.channel.recv()
        except (EOFError, OSError):
            pass
        self._worker.kill()
        return None

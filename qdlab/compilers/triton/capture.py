"""Run a Triton program in a worker, and gather its output, steps and launches into a Trace."""

import re
import time
from contextlib import closing
from typing import Final

from qdlab.compilers.adapter import Program
from qdlab.compilers.python import watching, workers
from qdlab.compilers.python.messages import Ended, Stopped
from qdlab.compilers.python.starting import invocation_of, sources_of
from qdlab.compilers.python.streams import Output
from qdlab.compilers.triton import destination, messages, process, releases
from qdlab.compilers.triton.gathering import Gathering, Site, empty_trace
from qdlab.compilers.triton.workers import host
from qdlab.errors import QdlabError, own_bug
from qdlab.execute.protocol import Checks
from qdlab.languages.mlir import process as mlir
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run import child
from qdlab.run.cpu import machine
from qdlab.trace import Failure, Trace

_POLL: Final = 0.01
_TORCH: Final = re.compile(r"^[ \t]*(?:import|from) torch\b", re.MULTILINE)


def warm_checks(release: str | None) -> None:
    if not mlir.is_installed():
        raise QdlabError(f"A verdict on Triton needs MLIR's bindings; run: {releases.INSTALL}")
    process.warm(release)
    mlir.warm()
    machine.warm()


def explore(program: Program, options: Options, observer: Observer, checks: Checks | None) -> Trace:
    release = releases.folder_for(options.get("triton"), observer.progress)
    source = program.text({}) if program.source is not None or program.path else ""
    with_torch = _TORCH.search(source) is not None
    workers.warm(warm := host(release, with_torch=with_torch))
    if checks:
        warm_checks(release)
    observer.progress("Starting Triton")
    only_numpy = "numpy" in source and not with_torch
    with closing(workers.Worker(warm, stdin=program.reads_stdin)) as worker:
        return _Capture(program, options, observer, checks, worker, release, only_numpy=only_numpy).run()


class _Capture:
    def __init__(
        self,
        program: Program,
        options: Options,
        observer: Observer,
        checks: Checks | None,
        worker: workers.Worker,
        release: str | None,
        *,
        only_numpy: bool,
    ) -> None:
        self._program, self._options, self._observer = program, options, observer
        self._checks, self._worker = checks, worker
        self._started = time.monotonic()
        settings, ran_on, notes = destination.choose(options, is_checked=checks is not None, only_numpy=only_numpy)
        invocation = invocation_of(program, release)
        self._request, self._sources = messages.Request(invocation, settings), sources_of(invocation)
        main = self._sources.include(program.path or program.name) if program.module is None else program.name
        version = releases.described(worker.version, options.get("triton"))
        self._trace = trace = empty_trace(version, ran_on, notes, options)
        trace.main, trace.sources = main, self._sources.texts
        site = Site(worker.folder, worker.package, release, is_virtual=settings.virtual_sm is not None)
        self._gathering = Gathering(site, self._sources, options, lambda: trace)
        self._output = Output(worker.folder, self._sources)

    def run(self) -> Trace:
        trace = self._trace
        try:
            self._worker.channel.send(self._request)
            self._follow()
            self._judge()
        except KeyboardInterrupt:
            trace.failure = Failure(
                "interrupt", f"Interrupted{self._doing()}", watching.stop(self._worker, self._sources)
            )
            self._take_output()
        except QdlabError:
            raise
        except Exception as error:  # the user keeps the output and the steps that there are
            trace.failure = Failure("crash", own_bug(error, "reading the compiler's output"))
            self._take_output()
        trace.seconds["capture"] = time.monotonic() - self._started - trace.seconds["check"]
        return trace

    def _follow(self) -> None:
        """The time limit is on each wait for the program's next launch."""
        reported = self._started
        deadline = self._started + self._options.timeout
        while True:
            message, is_dead = watching.receive(self._worker, _POLL)
            self._output.show(self._observer)
            if isinstance(message, Ended):
                return self._end(message)
            if message is not None:
                self._gathering.handle(message)
            elif is_dead or time.monotonic() > deadline:
                return self._lose_worker(timed_out=not is_dead)
            if time.monotonic() > reported + watching.BETWEEN_REPORTS:
                reported, doing = time.monotonic(), self._gathering.activity() or "running the program's own Python"
                self._observer.progress(f"{doing[0].upper()}{doing[1:]} ({reported - self._started:.0f} s)")

    def _take_output(self) -> None:
        self._output.show(self._observer)
        self._output.put_in(self._trace)

    def _end(self, ended: Ended) -> None:
        self._output.put_in(self._trace)
        if ended.main_path:
            self._trace.main = self._sources.include(ended.main_path)
        if ended.returns and self._program.notebook:
            is_complete = ended.stopped is None or ended.stopped.kind == "no-launch"
            self._program.notebook.receive(self._program.source or "", ended.returns, complete=is_complete)
        if ended.stopped:
            self._trace.failure = self._failure(ended.stopped)

    def _failure(self, stopped: Stopped) -> Failure:
        failure = watching.failure_of(stopped, self._sources)
        if self._gathering.has_refused and stopped.kind == "compile-error":
            running = self._gathering.add_refused()
            if running != messages.FRONT_END:
                words, file, line = process.first_error(self._output.streams["stderr"].text, failure.message)
                failure.message = f"Triton's `{running}` fails: {self._sources.scrub(words)}"
                failure.where = self._sources.locate(file, line) if line else failure.where
        return failure

    def _doing(self) -> str:
        activity = self._gathering.activity()
        return f" while {activity}" if activity else ""

    def _lose_worker(self, *, timed_out: bool) -> None:
        status = None if timed_out else self._worker.exit_status(wait=10)
        where = watching.stop(self._worker, self._sources)
        doing, is_compiling = self._doing(), self._gathering.is_compiling
        self._take_output()
        if is_compiling:
            doing += f", in `{self._gathering.add_refused()}`"
        if status is None:
            limit = f"at the limit of {self._options.timeout:g} s (--timeout)"
            self._trace.failure = Failure("timeout", f"The program was stopped {limit}{doing}", where)
        elif status or doing:
            how = child.ending(status)
            if is_compiling:
                last_words = self._trace.stderr[-2000:]
                self._trace.failure = Failure("compiler-crash", f"Triton {how}{doing}", details=last_words)
            else:
                self._trace.failure = Failure("crash", f"The program {how}{doing}")

    def _judge(self) -> None:
        trace, gathering, longest = self._trace, self._gathering, self._options.timeout
        if not trace.kernels:
            gathering.add_unlaunched()
        if trace.kernels and not trace.failure:
            gathering.require_skipped_known()
        gathering.note_other_processes()
        trace.seconds["capture"] = time.monotonic() - self._started
        self._observer.steps(trace)
        if trace.failure and trace.failure.kind == "timeout":
            longest = min(longest, watching.LONGEST_CHECK_OF_ENDLESS)
        gathering.judge(self._checks, self._observer, longest, self._output.streams["stderr"].text)

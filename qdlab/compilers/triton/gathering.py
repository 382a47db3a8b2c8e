"""Gather what the program's process tells into the kernels of a Trace, and have each one judged."""

import dataclasses
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from msgspec import structs

from qdlab.compilers.python.labels import label_for
from qdlab.compilers.python.sources import Sources
from qdlab.compilers.python.whereabouts import is_library
from qdlab.compilers.triton import keeping, launches, messages, process, releases
from qdlab.compilers.triton.executor import CompilingExecutor, Origin
from qdlab.compilers.triton.messages import Compiled, Compiling, Count, Counted, Launched, Launching, Note, Settle
from qdlab.compilers.triton.steps import Steps, require_known
from qdlab.execute.protocol import Checks, Executor, Fault, KernelInfo, not_compiled
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.recorded import Recorded
from qdlab.trace import Kernel, Omission, Trace


@dataclass
class _Use:
    """Of one compilation in one stretch."""

    kernel: Kernel
    steps: Steps
    launches: list[tuple[Launching, Launched | None]] = field(default_factory=list[tuple[Launching, Launched | None]])
    count: Count | None = None


@dataclass
class Site:
    """Where the program runs."""

    folder: Path
    package: str
    """Triton's folder."""
    release: str | None
    is_virtual: bool


def empty_trace(version: str, ran_on: str, notes: list[str], options: Options) -> Trace:
    trace = Trace("triton", version, "", {}, [], ran_on, notes=list(notes), skipped=options.skip)
    trace.caveat, trace.seconds = releases.caveat(version), {"capture": 0.0, "check": 0.0}
    return trace


class Gathering:
    def __init__(self, site: Site, sources: Sources, options: Options, begin: Callable[[], Trace]) -> None:
        """`begin` makes the empty trace of a stretch."""
        self.trace = begin()
        self._passes: dict[str, None] = {}
        self._site, self._sources, self._options, self._begin = site, sources, options, begin
        self._compiling: list[Compiling] = []
        self._compiled: dict[int, Compiled] = {}
        self._uses: dict[int, _Use] = {}
        self._running: _Use | None = None
        self._stretch = 0

    def handle(self, message: object) -> None:
        match message:
            case Note() if message.text not in self.trace.notes:
                self.trace.notes.append(message.text)
            case Compiling():
                self._compiling.append(message)
            case Compiled():
                self._compiled[message.compilation] = message
            case Launching():
                self._running = self._use(message.compilation)
                self._running.launches.append((message, None))
                self._running.kernel.launch_count = message.record.number
            case Launched() if self._running:
                self._running.launches[-1] = self._running.launches[-1][0], message
                self._running = None
            case Settle():
                self._running = None
                for compilation, count in message.counts.items():
                    self.handle(Counted(compilation, count))
            case Counted():
                use = self._use(message.compilation)
                use.count, use.kernel.launch_count = message.count, message.count.launches
            case _:
                pass

    def _use(self, compilation: int) -> _Use:
        if compilation not in self._uses:
            compiling, compiled = self._compiling[compilation], self._compiled.get(compilation)
            steps = Steps(self._sources.locate, lambda file: not is_library(file, self._site.package))
            steps.extend(messages.snapshots(self._site.folder, compilation))
            self._passes |= dict.fromkeys(steps.passes)
            options = compiling.specialisation | keeping.shown_options(compiling.recipe)
            kernel = Kernel(compiling.name, label_for(compiling.name, self.trace.kernels), steps.steps, options)
            kernel.aliases = steps.aliases()
            kernel.compile_seconds = compiled.seconds if compiled else 0.0
            self._uses[compilation] = _Use(kernel, steps)
            self.trace.kernels.append(kernel)
        return self._uses[compilation]

    @property
    def is_compiling(self) -> bool:
        return len(self._compiled) < len(self._compiling)

    @property
    def has_refused(self) -> bool:
        """Whether the latest compilation failed."""
        last = self._compiled.get(len(self._compiling) - 1)
        return last is not None and last.has_failed

    def activity(self) -> str | None:
        """As in "compiling `k`"."""
        if self.is_compiling:
            return f"compiling `{self._compiling[-1].name}`"
        return self._running and f"running `{self._running.kernel.label}`"

    def add_refused(self) -> str:
        """Put the latest compilation into the trace, as far as it got. Gives the pass that it ended in."""
        return self._use(len(self._compiling) - 1).steps.running

    def add_unlaunched(self) -> None:
        """For a program that only compiles."""
        for number, compiled in self._compiled.items():
            if not compiled.has_failed:
                self._use(number)

    def require_skipped_known(self) -> None:
        require_known(self._options.skip, list(self._passes))

    def note_other_processes(self) -> None:
        file = self._site.folder / messages.ELSEWHERE
        if file.exists():
            listed = ", ".join(f"`{name}`" for name in dict.fromkeys(file.read_text("utf-8").split()))
            said = f"Another process launched {listed}, which qdlab cannot check there. Launch it from the main one."
            self.trace.omissions.append(Omission("kernels", said))
            file.unlink()

    def judge(self, checks: Checks | None, observer: Observer, longest: float, said: str = "") -> None:
        """`said` is the program's standard error."""
        start, room = time.monotonic(), keeping.ROOM
        server = process.Server(self._site.release, start + longest)
        for compilation, use in self._uses.items():
            if use.count:
                function = use.kernel.function(use.kernel.name)
                function.threads, function.dynamic_shared = use.count.threads, use.count.shared
            if checks:
                observer.progress(f"Checking `{use.kernel.label}`")
                room -= self._judge(compilation, checks, server, room, said)
        self.trace.seconds["check"] = time.monotonic() - start

    def _judge(self, compilation: int, checks: Checks, server: process.Server, room: int, said: str) -> int:
        """Gives the bytes of the launches that it has put into the trace."""
        use, compiled = self._uses[compilation], self._compiled.get(compilation)
        content = cache(self._content)
        kernel, records = use.kernel, [_record(*pair, content) for pair in use.launches]
        if compiled is None or compiled.has_failed:
            info = not_compiled()
            if use.steps.is_invalid:
                words, _, _ = process.first_error(said)
                info.invalid = Fault("invalid", f"is invalid: {self._sources.scrub(words)}")
            checks.judge(kernel, Executor(info))
            return 0
        if not records:
            why = use.count and use.count.obstacle
            obstacle = f"no launch was recorded, because {why}" if why else "nothing launches it"
            checks.judge(kernel, Executor(KernelInfo(obstacle=obstacle)))
            return 0
        origin = Origin(self._compiling[compilation].recipe, server, self._site.is_virtual)
        with closing(CompilingExecutor(kernel, records, origin, self.trace.main)) as executor:
            executor.info.kernels = len(self._uses)
            executor.prepare_launches()
            for launching, _ in use.launches:
                if found := launching.interpreted:
                    places = {storage: self._sources.locate(*place) for storage, place in found.places.items()}
                    executor.add_written(launching.record.number, list(map(content, found.digests)), places)
            count = use.count or Count(launches=len(records))
            executor.unchecked = launches.sift(kernel, executor, checks, count, self._options)
            checks.judge(kernel, executor)
            return keeping.keep(kernel, records, executor.info.steps, room)

    def _content(self, digest: str) -> bytes:
        return (messages.storages_folder(self._site.folder, self._stretch) / digest).read_bytes()

    def next_stretch(self) -> Trace:
        """Gives the trace of the one that has ended."""
        ended, self.trace = structs.replace(self.trace, sources=dict(self._sources.texts)), self._begin()
        shutil.rmtree(messages.storages_folder(self._site.folder, self._stretch), ignore_errors=True)
        self._uses, self._stretch = {}, self._stretch + 1
        return ended


def _record(before: Launching, after: Launched | None, content: Callable[[str], bytes]) -> Recorded:
    record = dataclasses.replace(before.record, before=list(map(content, before.digests)))
    if after:
        record.after = list(map(content, after.digests))
        record.printed, record.seconds = after.printed, after.seconds
    return record

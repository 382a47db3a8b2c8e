"""Follow Triton in a process that qdlab did not start, such as pytest's."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Final

from qdlab.compilers.following import Attached, Link
from qdlab.compilers.triton import releases
from qdlab.options import Options

if TYPE_CHECKING:
    from qdlab.execute.protocol import Checks
    from qdlab.trace import Trace

_POLL: Final = 0.5


def _release(options: Options) -> str | None:
    choice = options.get("triton")
    return None if choice is None else releases.folder_for(choice, lambda _text: None)


def prepare(options: Options) -> None:
    os.environ.pop("TRITON_INTERPRET", None)  # it takes effect as Triton is imported
    if folder := _release(options):
        sys.path.insert(0, folder)


def attach(link: Link, options: Options) -> Attached:
    from qdlab.compilers.triton.worker.guest import Guest

    return Guest(link, options)


def follow(link: Link, options: Options, checks: "Checks") -> "Iterator[Trace]":
    from qdlab.compilers.python.sources import Sources
    from qdlab.compilers.triton import capture
    from qdlab.compilers.triton.gathering import Gathering, Site, empty_trace
    from qdlab.compilers.triton.messages import Settle
    from qdlab.observer import Observer
    from qdlab.trace import Failure, Trace

    try:
        version, package, (settings, ran_on, notes) = link.channel.recv()
    except (EOFError, OSError):
        return
    capture.warm_checks(release := _release(options))
    version, sources = releases.described(version, options.get("triton")), Sources({}, link.home)

    begin = partial(empty_trace, version, ran_on, notes, options)
    site = Site(link.folder, package, release, is_virtual=settings.virtual_sm is not None)
    gathering, heard = Gathering(site, sources, options, begin), time.monotonic()

    def judged() -> Trace:
        trace = gathering.trace
        first = (op.where.file for kernel in trace.kernels for step in kernel.steps[:1] for op in step.ops if op.where)
        trace.main = next(first, "")
        gathering.note_other_processes()
        gathering.judge(checks, Observer(), options.timeout)
        return gathering.next_stretch()

    stopped = "ended"
    while True:
        try:
            message = link.channel.recv() if link.channel.poll(_POLL) else None
        except (EOFError, OSError):
            break
        if message is not None:
            gathering.handle(message)
            if isinstance(message, Settle):
                yield judged()
            heard = time.monotonic()
        elif os.getppid() != link.pid:  # a fork of it may hold the socket open
            break
        elif gathering.activity() and time.monotonic() > heard + options.timeout:
            os.kill(link.pid, signal.SIGKILL)
            stopped = f"was stopped at the limit of {options.timeout:g} s (--timeout)"
            break
    if (activity := gathering.activity()) or gathering.trace.kernels:
        doing = f" while {activity}" if activity else ""
        kind = "compiler-crash" if gathering.is_compiling and stopped == "ended" else "crash"
        if gathering.is_compiling:
            doing += f", in `{gathering.add_refused()}`"
        gathering.trace.failure = Failure(kind, f"The process {stopped}{doing}")
        yield judged()

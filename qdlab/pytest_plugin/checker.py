"""The process that checks one compiler's kernels for one pytest process, and outlives it if it crashes."""

import contextlib
import importlib
import json
import os
import pickle
import re
import shutil
import sys
import zlib
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Final, cast

from msgspec.structs import replace

from qdlab import api, tracefile
from qdlab.checks import triage, verdict
from qdlab.compilers.following import Follower, Link
from qdlab.errors import QdlabError, own_bug
from qdlab.execute.protocol import Checks, Executor, Triaged
from qdlab.pytest_plugin.orders import STRETCH, Orders, Stretch
from qdlab.pytest_plugin.results import Result, account
from qdlab.text import printable
from qdlab.trace import Kernel, Trace
from qdlab.views import plain

_LONGEST_NAME: Final = 120


def serve() -> None:
    control, channel = (Connection(int(descriptor)) for descriptor in sys.argv[2:4])
    orders: Orders = control.recv()
    try:
        _Checker(orders, control).run(Link(channel, orders.folder, orders.pid, orders.home))
    finally:
        shutil.rmtree(orders.folder, ignore_errors=True)


class _Checker:
    def __init__(self, orders: Orders, control: Connection) -> None:
        self._orders, self._control = orders, control

    def run(self, link: Link) -> None:
        follower = cast(Follower, importlib.import_module(self._orders.follower))
        last = None
        for trace in follower.follow(link, self._orders.options, Checks(self._judge, self._triage)):
            last = self._result(trace)
            with contextlib.suppress(OSError):
                if self._is_awaited():
                    self._control.send(last)
                    last = None
        self._leave_word(last)

    def _is_awaited(self) -> bool:
        return os.getppid() == self._orders.pid

    def _stretch(self) -> Stretch:
        return pickle.loads((self._orders.folder / STRETCH).read_bytes())

    def _judge(self, kernel: Kernel, executor: Executor) -> None:
        if not self._stretch().expectation.is_unchecked:
            verdict.judge_kernel(kernel, executor)

    def _triage(self, kernel: Kernel, executor: Executor, launch: int) -> Triaged:
        if self._stretch().expectation.is_unchecked:
            return Triaged(is_suspect=False)
        return triage.triage(kernel, executor, launch)

    def _result(self, trace: Trace) -> Result:
        stretch = self._stretch()
        verdict.judge_program(trace, checked=not stretch.expectation.is_unchecked, strict=self._orders.options.strict)
        result = Result(
            stretch=stretch.name,
            is_import=stretch.when == "import",
            verdict=trace.verdict,
            complete=trace.complete,
            guilty=trace.guilty.name if trace.guilty else None,
            message=printable(trace.message),
            ran_on=trace.ran_on,
            notes=list(map(printable, trace.notes)),
            kernels=plain.summary(trace)["kernels"],
            files={},
        )
        files = [Path(self._orders.traces, _file_name(stretch) + suffix) for suffix in (".qdtrace", ".html")]
        if stretch.fails_with(result) or not self._is_awaited():
            if mishap := self._write(trace, stretch, *files):
                result["notes"].append(mishap)
            else:
                result["files"] = {"trace": str(files[0]), "page": str(files[1])}
        else:
            for file in files:  # from an earlier run, in which it failed
                with contextlib.suppress(OSError):
                    file.unlink()
        return result

    def _write(self, trace: Trace, stretch: Stretch, file: Path, page: Path) -> str | None:
        """Gives the reason, if it cannot."""
        try:
            trace = _of_this_test(trace, stretch)
            file.parent.mkdir(parents=True, exist_ok=True)
            api.save(trace, file, no_arrays=self._orders.options.no_arrays)
            api.html(trace, page, no_arrays=self._orders.options.no_arrays)
        except OSError as error:
            return f"Cannot write to {file.parent}: {error.strerror}."
        except QdlabError as error:
            return str(error)
        except Exception as error:  # the test keeps its verdict
            return f"{own_bug(error, 'writing the trace')}."
        return None

    def _leave_word(self, result: Result | None) -> None:
        """pytest's process has gone. Under pytest-xdist, its controller waits for this."""
        stretch = self._stretch()
        if stretch.last_word:
            with contextlib.suppress(QdlabError):
                tracefile.write_whole(stretch.last_word, json.dumps(result).encode())
        elif result:
            print(f"\npytest ended in {printable(stretch.name)}\n{account(result)}", file=sys.stderr)


def _file_name(stretch: Stretch) -> str:
    """Ids that differ only in what a file's name cannot hold, or in case, get different checksums."""
    plain_name = re.sub(r"[^A-Za-z0-9_]+", "-", stretch.name.replace(".py", "")).strip("-") or "conftest"
    checksum = zlib.crc32(f"{stretch.name} {stretch.when}".encode(errors="replace"))
    return f"{plain_name[-_LONGEST_NAME:]}-{checksum:08x}"


def _of_this_test(trace: Trace, stretch: Stretch) -> Trace:
    """A follower may keep the sources of every test so far, and a trace is made to be shared."""
    kernels = sorted(trace.kernels, key=lambda kernel: kernel is not trace.worst)
    parts = dict.fromkeys(part for kernel in kernels for step in kernel.steps for part in step.parts)
    places = [op.where for part in parts for op in part.ops]
    places += [where for kernel in kernels for where in kernel.locations]
    places.append(trace.failure.where if trace.failure else None)
    sources = {where.file: trace.sources.get(where.file, "") for where in places if where}
    return replace(trace, main=next(iter(sources), stretch.name), sources=sources)

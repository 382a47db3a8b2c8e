"""Start the process that holds LLVM, keep it warm, and ask it things under a time limit."""

import atexit
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Final

_BOOT: Final = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from qdlab.compilers.llvm.server import serve; serve(int(sys.argv[2]))"
)


class Refused(Exception):
    """LLVM's message about the IR."""


class Crashed(Exception):
    """LLVM's last words, or how it died."""


class Engine:
    def __init__(self) -> None:
        self.deadline = 0.0
        self.loaded: set[int] = set()
        """The keys of the images that the process holds."""
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self._channel = Connection(ours.detach())
        self._said = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        path = [*(folder for folder in sys.path if folder not in ("", os.getcwd())), str(Path(__file__).parents[3])]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, json.dumps(path), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # when this closes, the whole group ends
                stdout=subprocess.DEVNULL,
                stderr=self._said,
                start_new_session=True,
            )

    def ask(self, verb: str, *arguments: object) -> Any:
        """Raises Refused, Crashed or TimeoutError. After the last two, the next request starts a new process."""
        self.revive()
        try:
            self._channel.send((verb, arguments))
            if not self._channel.poll(max(self.deadline - time.monotonic(), 0)):
                raise TimeoutError
            refusal, answer = self._channel.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            self._said.seek(0)
            said = [line for line in self._said.read(1 << 20).decode(errors="replace").splitlines() if "ERROR" in line]
            self.close()
            how = f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
            raise Crashed(said[-1][:300] if said else how) from None
        except BaseException:
            self.close()
            raise
        if refusal is not None:
            raise Refused(refusal)
        return answer

    def revive(self) -> None:
        if self._process.poll() is not None:
            self.close()
            self._start()

    def close(self) -> None:
        if not self._said.closed:
            with self._process, contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._channel.close()
        self._said.close()
        self.loaded.clear()


_idle: list[Engine] = []


def warm() -> None:
    """Have an engine starting up, without waiting for it."""
    if not _idle:
        _idle.append(Engine())


@contextlib.contextmanager
def borrow() -> Generator[Engine]:
    try:
        engine = _idle.pop()
    except IndexError:
        engine = Engine()
    try:
        yield engine
    finally:
        if engine.loaded:
            engine.deadline = time.monotonic() + 10
            with contextlib.suppress(Crashed, TimeoutError):
                engine.ask("forget")
            engine.loaded.clear()
        _idle.append(engine)


@atexit.register
def close_all() -> None:
    while _idle:
        _idle.pop().close()
